//! `snapshot`: the newest frame as a PNG file.

mod colorimetry;
mod picture;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use cudaipc::{Address, Delivery, Frame, Subscriber, SubscriberOptions, Trust, printable};
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::{print, print_json, seconds};

#[derive(Args)]
pub struct Options {
    /// The publisher's socket: a path, or @name
    address: Address,
    /// The PNG file to write
    file: PathBuf,
    /// How long to wait for a frame
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// Whose frames to take, besides this user's and root's: names and numbers between commas, or *
    #[arg(long, value_name = "USERS")]
    trusted_users: Option<Trust>,
}

pub fn run(options: &Options, json: bool) -> Result<Status, Failure> {
    let address = &options.address;
    let frame = newest(options).map_err(Failure::at(address))?.ok_or_else(|| {
        Failure::new(Status::NoPublisher, format!("the stream at {address} has ended"))
    })?;
    let (format, sequence, planes) = (frame.format().clone(), frame.sequence(), frame.to_vec()?);
    drop(frame);

    let (video, rgb) = format
        .as_video()
        .and_then(|video| Some((video, picture::to_rgb(video, &planes)?)))
        .ok_or_else(|| {
            let remedy = "publish pictures in a common format, such as NV12 or RGBA";
            Failure::new(Status::Unsupported, format!("cannot draw {format}; {remedy}"))
        })?;
    let png = encode(&rgb, video.width, video.height).map_err(Failure::cannot("make a PNG"))?;
    let file = printable(&options.file.to_string_lossy());
    fs::write(&options.file, png).map_err(Failure::cannot(format!("write {file}")))?;

    let (name, width, height) = (&video.pixel_format, video.width, video.height);
    if json {
        print_json(&json!({
            "file": file, "sequence": sequence, "pixel_format": name, "width": width, "height": height,
        }))?;
    } else {
        print(&format!("Saved frame {sequence} ({width}x{height} {name}) as {file}\n"))?;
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

fn encode(rgb: &[u8], width: u32, height: u32) -> Result<Vec<u8>, png::EncodingError> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(rgb)?;
    writer.finish()?;
    Ok(bytes)
}
