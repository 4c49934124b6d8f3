//! Passing known frames between two processes in one kind of memory.

use std::env;
use std::process::Command;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::{Address, Allocator, Delivery, Format, Layout, MemoryKind, Outgoing, Pointer, Pool};
use cudaipc::{Publisher, PublisherOptions, Subscriber, SubscriberOptions, View, printable};

use super::Verdict;
use super::process::{self, TIME_LIMIT};
use crate::failure::{Failure, Status};

/// More than the window, so that memory is used again.
const FRAMES: u64 = 8;
const WINDOW: u32 = 2;

#[derive(Args)]
pub struct Options {
    end: End,
    address: Address,
    #[arg(value_parser = |name: &str| MemoryKind::named(name).ok_or("no such kind of memory"))]
    kind: MemoryKind,
    device: u32,
}

#[derive(Clone, ValueEnum)]
enum End {
    Publish,
    Subscribe,
}

/// Both ends are children, so that the doctor outlives a driver that crashes or hangs.
pub(super) fn between_two_processes(
    kind: MemoryKind,
    device: u32,
) -> Result<(Verdict, String), Failure> {
    let program = env::current_exe().map_err(Failure::cannot("find this program"))?;
    let directory = tempfile::tempdir().map_err(Failure::cannot("use TMPDIR"))?;
    let ends = ["publish", "subscribe"].map(|end| {
        let mut command = Command::new(&program);
        command.args(["trial", end]).arg(directory.path().join("s"));
        command.args([kind.name(), &device.to_string()]);
        command
    });
    Ok(match process::run(ends) {
        Ok(ending) if ending.status.success() => {
            (Verdict::Ok, format!("{FRAMES} frames crossed between two processes, bit for bit"))
        }
        Ok(ending) => {
            let said = printable(ending.output.trim().trim_start_matches("cudaipc: "));
            match ending.status.code() {
                Some(code) if code == Status::Unsupported as i32 => (Verdict::Note, said),
                Some(_) => (Verdict::Problem, said),
                None => (Verdict::Problem, format!("the trial crashed ({}) {said}", ending.status)),
            }
        }
        Err(error) => (Verdict::Problem, format!("the trial could not be run: {error}")),
    })
}

pub fn run(options: &Options) -> Result<Status, Failure> {
    match options.end {
        End::Publish => publish(options)?,
        End::Subscribe => subscribe(options)?,
    }
    Ok(Status::Success)
}

/// Packed planes that differ for each frame and do not repeat from row to row.
fn pattern(format: &Format, sequence: u64) -> Vec<u8> {
    let size = Layout::packed(format.extents()).size(format.extents()) as u64;
    (0..size).map(|index| ((index + sequence) % 251) as u8).collect()
}

fn format() -> cudaipc::Result<Arc<Format>> {
    Format::video("NV12", 322, 242).map(Arc::new)
}

fn publish(options: &Options) -> cudaipc::Result<()> {
    let allocator = match options.kind {
        MemoryKind::Host => Allocator::host(),
        kind => Allocator::new(kind, &Context::primary(Device::with_ordinal(options.device)?)?)?,
    };
    let stream = allocator.context().map(Stream::new).transpose()?;
    let format = format()?;
    let (pool, extents) = (Pool::for_format(allocator, &format), format.extents());

    let settings = PublisherOptions { delivery: Delivery::Lossless, ..Default::default() };
    let publisher = Publisher::bind(&options.address, settings)?;
    publisher.wait_for_subscribers(1, Some(TIME_LIMIT))?;
    for sequence in 0..FRAMES {
        publisher.wait_for_room(Some(TIME_LIMIT))?;
        let (bytes, mut lease) = (pattern(&format, sequence), pool.lease()?);
        let from = View::new(Pointer::Host(bytes.as_ptr() as usize), &Layout::packed(extents));
        // SAFETY: `bytes` holds the planes, and the frame keeps it until the copy has ended.
        unsafe { lease.copy_from(&from, extents, stream.as_ref()) }?;
        let frame = Outgoing::leased(format.clone(), lease).made_from(bytes);
        publisher.publish(stream.iter().fold(frame, Outgoing::written_on))?;
    }
    publisher.finish(Some(TIME_LIMIT))?;

    // Legacy memory does not outlive its publisher.
    let start = Instant::now();
    while publisher.subscriber_count() > 0 && start.elapsed() < TIME_LIMIT {
        sleep(Duration::from_millis(2));
    }
    Ok(())
}

fn subscribe(options: &Options) -> Result<(), Failure> {
    let settings = SubscriberOptions { window: WINDOW, reconnect: false, ..Default::default() };
    let mut subscriber = Subscriber::new(&options.address, settings)?;
    let (format, kind) = (format()?, options.kind);
    for sequence in 0..FRAMES {
        let frame = subscriber.next_frame(Some(TIME_LIMIT))?.filter(|it| it.memory() == kind);
        if frame.map(|frame| frame.to_vec()).transpose()? != Some(pattern(&format, sequence)) {
            let error = format!("frame {sequence} did not arrive intact; avoid ipc-mode={kind}");
            return Err(Failure::new(Status::Failed, error));
        }
    }
    Ok(())
}
