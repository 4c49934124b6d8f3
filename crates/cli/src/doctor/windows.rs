//! What has been seen to work only under Wine, and so is tried on each real Windows.

use std::env;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::unstable::system_checks;
use cudaipc::{
    Address, Allocator, Delivery, Error, Format, Loss, MemoryKind, Outgoing, Pattern, Pool, View,
};
use cudaipc::{
    Publisher, PublisherOptions, Subscriber, SubscriberOptions, list_streams, printable,
};

use super::process::{self, TIME_LIMIT};
use super::{Finding, Verdict};
use crate::failure::{Failure, Status};
use crate::verbose;

/// A frame whose fence has been submitted arrives long before this.
const FENCE_TIME: Duration = Duration::from_millis(200);

/// `kind` is the memory that frames on `gpu` would be shared in.
pub(super) fn findings(gpu: Option<Device>, kind: MemoryKind) -> Result<Vec<Finding>, Failure> {
    let judge = |(check, outcome): (_, cudaipc::Result<(bool, String)>)| match outcome {
        Ok((true, seen)) => Verdict::Ok.on(check, seen),
        Ok((false, seen)) => Verdict::Problem.on(check, seen),
        Err(error) => Verdict::Note.on(check, format!("not tried: {error}")),
    };
    let mut findings: Vec<_> = system_checks().into_iter().map(judge).collect();
    let directory = tempfile::tempdir().map_err(Failure::cannot("use TEMP"))?;
    let address: Address = directory.path().join("s").to_string_lossy().parse()?;
    findings.push(match life_of_a_stream(&address) {
        Ok(seen) => Verdict::Ok.on("addresses", seen),
        Err(failure) => Verdict::Problem.on("addresses", failure.error),
    });
    if let Some(gpu) = gpu.filter(|_| kind.is_on_gpu()) {
        let ends =
            ["publish-busy", "subscribe-busy"].map(|end| trial(end, &address, kind, gpu.ordinal()));
        let [publisher, subscriber] = ends;
        findings.push(match process::run([publisher?, subscriber?], verbose::relay) {
            Ok(ending) => {
                let said = printable(ending.output.trim().trim_start_matches("cudaipc: "));
                match ending.status.code() {
                    Some(0) => Verdict::Ok.on(
                        "fences",
                        "a last frame that the GPU was still writing arrived by itself",
                    ),
                    Some(code) if code == Status::Unsupported as i32 => {
                        Verdict::Note.on("fences", said)
                    }
                    _ => Verdict::Problem.on("fences", said),
                }
            }
            Err(error) => {
                Verdict::Problem.on("fences", format!("the trial could not be run: {error}"))
            }
        });
    }
    Ok(findings)
}

fn trial(end: &str, address: &Address, kind: MemoryKind, device: u32) -> Result<Command, Failure> {
    let mut command =
        Command::new(env::current_exe().map_err(Failure::cannot("find this program"))?);
    command.args(["trial", end, address.as_str(), kind.name(), &device.to_string()]);
    Ok(command)
}

fn expect(holds: bool, otherwise: &str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::new(Status::Failed, otherwise)) }
}

/// Lists a publisher in another process, contests its address, and kills it.
fn life_of_a_stream(address: &Address) -> Result<String, Failure> {
    let mut command = trial("publish", address, MemoryKind::Host, 0)?;
    let started = command.stderr(Stdio::null()).spawn();
    let mut publisher = started.map_err(Failure::cannot("start a publisher"))?;
    let joined = (|| {
        let settings = SubscriberOptions { window: 1, reconnect: false, ..Default::default() };
        let mut subscriber = Subscriber::new(address, settings)?;
        let frame = subscriber.next_frame(Some(TIME_LIMIT))?;
        let listed = list_streams(&[Pattern::new(address.as_str())?], TIME_LIMIT)?;
        expect(listed.iter().any(|it| it.status.is_ok()), "a live stream is not listed")?;
        let rival = Publisher::bind(address, PublisherOptions::default());
        expect(matches!(rival, Err(Error::AddressInUse(_))), "a second publisher is not refused")?;
        Ok::<_, Failure>((subscriber, frame))
    })();
    let start = Instant::now();
    let killed = publisher.kill().and_then(|()| publisher.wait());
    let (mut subscriber, _held) = joined?;
    killed.map_err(Failure::cannot("kill a publisher"))?;
    let loss = subscriber.next_frame(Some(TIME_LIMIT));
    let is_noticed = matches!(loss, Err(Error::Disconnected { loss: Loss::Crashed, .. }));
    expect(is_noticed, "a killed publisher is not noticed")?;
    let took = crate::span(start.elapsed().as_secs_f64());
    Publisher::bind(address, PublisherOptions::default())?;
    Ok(format!(
        "a stream was listed, kept its address from a rival, and was missed {took} after a kill"
    ))
}

/// Publishes a frame for the subscriber to start on, and then one that the GPU is still writing.
/// After that it makes no driver call, since any might submit what WDDM has held back.
pub(super) fn publish_busy(
    address: &Address,
    kind: MemoryKind,
    device: u32,
) -> Result<(), Failure> {
    let context = Context::primary(Device::with_ordinal(device)?)?;
    let (stream, format) = (Stream::new(&context)?, Arc::new(Format::video("RGBA", 1920, 1080)?));
    let pool = Pool::for_format(Allocator::new(kind, &context)?, &format);
    let settings = PublisherOptions { delivery: Delivery::Lossless, ..Default::default() };
    let publisher = Publisher::bind(address, settings)?;
    publisher.wait_for_subscribers(1, Some(TIME_LIMIT))?;
    let (source, mut last) = (pool.lease()?, pool.lease()?);
    publisher.publish(Outgoing::leased(format.clone(), pool.lease()?))?;
    until_released(&publisher);
    let from = View::new(source.region().start(), source.layout());
    for _ in 0..8 {
        // SAFETY: `source` holds the planes, and is kept until the copies have ended.
        unsafe { last.copy_from(&from, format.extents(), Some(&stream)) }?;
    }
    publisher.publish(Outgoing::leased(format, last).written_on(&stream))?;
    until_released(&publisher);
    stream.synchronize().map_err(Error::from)?;
    if publisher.stats().fenced == 0 {
        return Err(Failure::new(Status::Unsupported, "not tried: the GPU finished too soon"));
    }
    Ok(())
}

fn until_released(publisher: &Publisher) {
    let start = Instant::now();
    let is_held = || publisher.stats().subscribers.iter().any(|it| it.held > 0);
    while is_held() && start.elapsed() < TIME_LIMIT {
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(super) fn subscribe_busy(address: &Address) -> Result<(), Failure> {
    let settings = SubscriberOptions { window: 1, reconnect: false, ..Default::default() };
    let mut subscriber = Subscriber::new(address, settings)?;
    subscriber.next_frame(Some(TIME_LIMIT))?;
    let arrived = subscriber.next_frame(Some(TIME_LIMIT / 10)).is_ok_and(|it| it.is_some());
    expect(
        arrived && subscriber.stats().latency < FENCE_TIME,
        "a last frame was late, so the driver may hold fences back; unless the GPU is busy, wait \
         for each frame's stream before publishing it",
    )
}
