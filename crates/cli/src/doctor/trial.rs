//! Passing known frames between two processes in one kind of memory, and from surface array to
//! surface array as the elements do on Jetson.

use std::env;
use std::io::ErrorKind;
use std::process::Command;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::unstable::surface::{Surface, SurfaceArray};
use cudaipc::{
    Address, Allocator, Delivery, Format, Frame, Layout, MemoryKind, Outgoing, Pointer, Pool,
};
use cudaipc::{Item, SubscriberNotice};
use cudaipc::{Publisher, PublisherOptions, Subscriber, SubscriberOptions, View, printable};

use super::process::{self, TIME_LIMIT};
use super::{Verdict, windows};
use crate::failure::{Failure, Status};
use crate::verbose;

/// More than the window, so that memory is used again.
const FRAMES: u64 = 8;
const WINDOW: u32 = 2;
const SIZE: [u32; 2] = [322, 242];
/// Starts the line on which each end says how its surface array was mapped.
const MAPPED: &str = "surface array mapped ";

#[derive(Args)]
pub struct Options {
    end: End,
    address: Address,
    #[arg(value_parser = |name: &str| MemoryKind::named(name).ok_or("no such kind of memory"))]
    kind: MemoryKind,
    device: u32,
    surfaces: Option<Surfaces>,
}

/// The layout of the surface arrays that the frames start in.
#[derive(Clone, Copy, ValueEnum)]
pub enum Surfaces {
    PitchLinear,
    BlockLinear,
}

#[derive(Clone, ValueEnum)]
enum End {
    Publish,
    Subscribe,
    PublishBusy,
    SubscribeBusy,
}

/// Both ends are children, so that the doctor outlives a driver that crashes or hangs.
pub(super) fn between_two_processes(
    kind: MemoryKind,
    device: u32,
    surfaces: Option<Surfaces>,
) -> Result<(Verdict, String), Failure> {
    let program = env::current_exe().map_err(Failure::cannot("find this program"))?;
    let directory = tempfile::tempdir().map_err(Failure::cannot("use TMPDIR"))?;
    let ends = ["publish", "subscribe"].map(|end| {
        let mut command = Command::new(&program);
        command.args(["trial", end]).arg(directory.path().join("s"));
        command.args([kind.name(), &device.to_string()]);
        command.args(surfaces.and_then(|it| Some(it.to_possible_value()?.get_name().to_owned())));
        command.args(verbose::arguments());
        command
    });
    Ok(match process::run(ends, verbose::relay) {
        Ok(ending) if ending.status.success() => {
            let route = ending.output.lines().find_map(|line| line.strip_prefix(MAPPED));
            let route = route.map_or(String::new(), |route| {
                format!(
                    ", in {kind} memory from and to surface arrays that were mapped {}",
                    printable(route)
                )
            });
            (
                Verdict::Ok,
                format!("{FRAMES} frames crossed between two processes, bit for bit{route}"),
            )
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
        End::PublishBusy => windows::publish_busy(&options.address, options.kind, options.device)?,
        End::SubscribeBusy => windows::subscribe_busy(&options.address)?,
    }
    Ok(Status::Success)
}

/// Packed planes that differ for each frame and do not repeat from row to row.
fn pattern(format: &Format, sequence: u64) -> Vec<u8> {
    let size = Layout::packed(format.extents()).size(format.extents()) as u64;
    (0..size).map(|index| ((index + sequence) % 251) as u8).collect()
}

fn format() -> cudaipc::Result<Arc<Format>> {
    Format::video("NV12", SIZE[0], SIZE[1]).map(Arc::new)
}

fn surface_array(options: &Options, layout: u32) -> Result<(SurfaceArray, Context), Failure> {
    const NV12: u32 = 6;
    let context = Context::primary(Device::with_ordinal(options.device)?)?;
    let surface = SurfaceArray::new(&context, SIZE, NV12, layout)?;
    crate::print(&format!("{MAPPED}{}\n", surface.mapping().route()))?;
    Ok((surface, context))
}

fn publish(options: &Options) -> Result<(), Failure> {
    let layout = |surfaces| match surfaces {
        Surfaces::PitchLinear => Surface::PITCH_LINEAR,
        Surfaces::BlockLinear => Surface::BLOCK_LINEAR,
    };
    let mut surface = options.surfaces.map(|it| surface_array(options, layout(it))).transpose()?;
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
        if let Some((surface, context)) = &mut surface {
            surface.upload(&bytes, extents).map_err(|error| match &error {
                cudaipc::Error::Os { source, .. } if source.kind() == ErrorKind::Unsupported => {
                    Failure::new(Status::Unsupported, format!("not tried: {error}"))
                }
                _ => error.into(),
            })?;
            // SAFETY: the surface is neither filled again nor dropped until the copy has ended.
            let frame = unsafe { surface.mapping().copy_into(lease, &format, ()) };
            let published = frame.and_then(|frame| publisher.publish(frame));
            context.synchronize().map_err(cudaipc::Error::from)?;
            published?;
            continue;
        }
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
    let surface = options.surfaces.map(|_| surface_array(options, Surface::PITCH_LINEAR));
    let mut surface = surface.transpose()?;
    for sequence in 0..FRAMES {
        let mut refusal = None;
        let frame = subscriber.next_frame_with(Some(TIME_LIMIT), |item| {
            if let Item::Notice(SubscriberNotice::OnHost { cause, .. }) = item {
                refusal = Some(Failure::new(Status::Unsupported, cause));
            }
        });
        let frame = refusal.map_or(Ok(frame), Err)??.filter(|it| it.memory() == kind);
        let read = |frame: Frame| match &mut surface {
            Some((surface, context)) => through(surface, context, &frame),
            None => frame.to_vec(),
        };
        if frame.map(read).transpose()? != Some(pattern(&format, sequence)) {
            let error = format!("frame {sequence} did not arrive intact; avoid ipc-mode={kind}");
            return Err(Failure::new(Status::Failed, error));
        }
    }
    Ok(())
}

/// Copies a frame into a surface array on the GPU, as the source does, and reads that with the CPU.
fn through(
    surface: &mut SurfaceArray,
    context: &Context,
    frame: &Frame,
) -> cudaipc::Result<Vec<u8>> {
    let (extents, stream) = (frame.format().extents(), Stream::default_of(context));
    let fits = surface.descriptor().surface.planes.hold(extents);
    let to = surface.mapping().view().filter(|_| fits).ok_or_else(|| {
        cudaipc::Error::Invalid(
            "CUDA cannot write the frame into a pitch-linear surface array".into(),
        )
    })?;
    // SAFETY: both sides hold the planes, and the copy ends before either does.
    let queued = unsafe { cudaipc::copy(&frame.view(), &to, extents, Some(&stream)) };
    stream.synchronize()?;
    queued.and_then(|()| surface.download(extents))
}
