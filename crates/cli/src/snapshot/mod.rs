//! `snapshot`: the newest frame as a PNG or JPEG picture.

mod destination;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use cudaipc::{Address, Delivery, Frame, Subscriber, SubscriberOptions, Trust, printable};
use cudaipc_convert::{Call, Converter, Device, Order, Source};
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::{print, print_json, seconds, span};
use destination::Destination;

#[derive(Args)]
pub struct Options {
    /// The publisher's socket: a path, or @name
    address: Address,
    /// The file to write, ending in .png, .jpg or .jpeg; or - for a PNG on standard output
    file: PathBuf,
    /// How long to wait for a frame
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// Whose frames to take, besides this user's and root's: names and numbers between commas, or *
    #[arg(long, value_name = "USERS")]
    trusted_users: Option<Trust>,
}

pub fn run(options: &Options, json: bool) -> Result<Status, Failure> {
    let destination = Destination::of(&options.file, json)?;
    let address = &options.address;
    let frame = newest(options).map_err(Failure::at(address))?.ok_or_else(|| {
        Failure::new(Status::NoPublisher, format!("the stream at {address} has ended"))
    })?;
    let (format, sequence) = (frame.format().clone(), frame.sequence());
    let age = cudaipc::now().saturating_sub(frame.published());
    let name = format.as_video().map(|video| &video.pixel_format);
    let name = name.filter(|name| cudaipc_convert::can_read(name)).ok_or_else(|| {
        let remedy = "publish pictures in a common format, such as NV12 or RGBA";
        Failure::new(Status::Unsupported, format!("cannot draw {format}; {remedy}"))
    })?;
    let mut to_rgb = cudaipc_convert::Options::default();
    (to_rgb.layout, to_rgb.device) = (Order::Hwc, Device::Cpu);
    let sources = [Some(Source::from_frame(&frame))];
    let rgb = Converter::new(to_rgb)?.convert(&sources, Call::default())?;
    drop(frame);

    let [_, height, width, _] = rgb.shape().map(|len| len as u32);
    destination.write(rgb.bytes().expect("it is made on the CPU"), width, height)?;

    let file = printable(&options.file.to_string_lossy());
    if json {
        print_json(&json!({
            "file": file, "sequence": sequence, "pixel_format": name, "width": width, "height": height,
            "age_seconds": age.as_secs_f64(),
        }))?;
    } else if !matches!(destination, Destination::Stdout) {
        let age = span(age.as_secs_f64());
        print(&format!(
            "Saved frame {sequence} ({width}x{height} {name}) as {file}; it is {age} old\n"
        ))?;
    }
    Ok(Status::Success)
}

fn newest(options: &Options) -> cudaipc::Result<Option<Frame>> {
    // A subscriber would wait for a publisher that is not there.
    cudaipc::observe(&options.address, options.timeout)?;
    let settings = SubscriberOptions {
        delivery: Delivery::Latest,
        reconnect: false,
        trust: options.trusted_users.clone().unwrap_or_default(),
        name: Some("cudaipc snapshot".into()),
        ..SubscriberOptions::default()
    };
    Subscriber::new(&options.address, settings)?.next_frame(Some(options.timeout))
}
