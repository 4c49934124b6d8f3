//! `cat`: a stream as Y4M on standard output.

mod y4m;

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use cudaipc::unstable::caps_fields;
use cudaipc::{Address, Delivery, Error, Frame, Item, Subscriber, SubscriberOptions, Trust};

use crate::failure::{Failure, Status};
use crate::{print, seconds, warn};
use y4m::Encoder;

#[derive(Args)]
pub struct Options {
    /// The publisher's socket: a path, or @name
    address: Address,
    /// Stop after this many frames
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The frame rate to state, such as 25, 29.97 or 30000/1001 [default: the stream's]
    #[arg(long, value_parser = rate)]
    rate: Option<[u32; 2]>,
    /// Skip to the newest frame rather than lag, or hold a lossless publisher up
    #[arg(long)]
    latest: bool,
    /// How long to wait for a publisher
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// Whose frames to take, besides this user's and root's: names and numbers between commas, or *
    #[arg(long, value_name = "USERS")]
    trusted_users: Option<Trust>,
}

fn rate(text: &str) -> Result<[u32; 2], &'static str> {
    let term = |text: &str| text.trim().parse::<i32>().ok().filter(|it| *it > 0);
    let rate = match text.split_once('/') {
        Some((frames, seconds)) => term(frames).zip(term(seconds)).map(<[i32; 2]>::from),
        None => text.trim().parse().ok().and_then(thousandths),
    };
    let rate = rate.ok_or("give frames a second, from 0.001 to 1000000, as in 25 or 30000/1001")?;
    Ok(rate.map(i32::unsigned_abs))
}

fn thousandths(rate: f64) -> Option<[i32; 2]> {
    (0.001..=1e6).contains(&rate).then(|| [(rate * 1000.0).round() as i32, 1000])
}

pub fn run(options: &Options, json: bool) -> Result<Status, Failure> {
    if json {
        return Err(Failure::new(Status::Usage, "the video and --json cannot share the output"));
    } else if io::stdout().is_terminal() {
        let error = "standard output is a terminal; pipe it, as in | ffmpeg -i - out.mp4";
        return Err(Failure::new(Status::Usage, error));
    }
    let settings = SubscriberOptions {
        delivery: if options.latest { Delivery::Latest } else { Delivery::Lossless },
        // A reader may pause, as FFmpeg does at its start. The window holds the frames meanwhile.
        patience: if options.latest { SubscriberOptions::PATIENCE } else { Duration::MAX },
        reconnect: false,
        connection_timeout: Some(options.timeout),
        trust: options.trusted_users.clone().unwrap_or_default(),
        name: Some("cudaipc cat".into()),
        ..SubscriberOptions::default()
    };
    let mut subscriber = Subscriber::new(&options.address, settings)?;
    let outcome = write_frames(&mut subscriber, options);
    // This counts the frames that were missed at the end.
    subscriber.disconnect();
    match (outcome?, subscriber.stats().dropped) {
        (0, _) => {
            let error = format!("the stream at {} has ended", options.address);
            return Err(Failure::new(Status::NoPublisher, error));
        }
        (written, missed @ 1..) if Some(written) != options.count => {
            warn(format_args!("frames written: {written}; missed: {missed}"));
        }
        _ => {}
    }
    Ok(Status::Success)
}

/// Gives how many it has written.
fn write_frames(subscriber: &mut Subscriber, options: &Options) -> Result<u64, Failure> {
    let (mut encoder, mut written, mut has_missed) = (None, 0, false);
    let tell = |item| match item {
        Item::Notice(notice) if notice.is_warning() => warn(notice),
        _ => {}
    };
    while Some(written) != options.count {
        let frame = match subscriber.next_frame_with(None, tell) {
            Ok(Some(frame)) => frame,
            Ok(None) => break,
            Err(error @ Error::Disconnected { .. }) => return Err(error.into()),
            Err(error) => return Err(Failure::at(&options.address)(error)),
        };
        if written > 0 && frame.dropped() > 0 && !std::mem::replace(&mut has_missed, true) {
            warn(
                "frames are being missed, so the video will be too short; read them faster, or \
                 publish with delivery=lossless",
            );
        }
        let encoder = match &mut encoder {
            Some(encoder) => encoder,
            None => {
                let first = encoder.insert(Encoder::new(&frame)?);
                print(&first.header(options.rate.unwrap_or_else(|| rate_of(&frame, options))))?;
                first
            }
        };
        let planes = encoder.planes(&frame)?;
        // The reader may take its time, and the publisher need not wait for this frame meanwhile.
        drop(frame);
        print("FRAME\n").and_then(|()| print(&planes))?;
        written += 1;
    }
    Ok(written)
}

/// Y4M must state a rate, which not every stream has.
fn rate_of(frame: &Frame, options: &Options) -> [u32; 2] {
    let caps = frame.format().as_video().map_or("", |video| &video.caps);
    let stated = caps_fields(caps).find(|it| it.name == "framerate").and_then(|it| it.fraction());
    stated.unwrap_or_else(|| {
        let by_duration = frame.timing().duration.and_then(|it| thousandths(1e9 / it as f64));
        let measured = || {
            let status = cudaipc::observe_status(&options.address, options.timeout).ok()?;
            thousandths(status.frames_per_second()?)
        };
        let [frames, seconds] = by_duration.or_else(measured).unwrap_or([25, 1]);
        let rate = f64::from(frames) / f64::from(seconds);
        warn(format_args!(
            "the stream states no frame rate; taking {rate}, unless --rate is given"
        ));
        [frames, seconds].map(i32::unsigned_abs)
    })
}
