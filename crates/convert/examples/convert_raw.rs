//! Converts one picture on standard input, with no padding, to standard output.
//!
//! ```sh
//! convert_raw NV12 1920 1080 width=640 height=640 fit=letterbox dtype=float16
//! convert_raw RGB 1920 1080 to=I420 width=640 to-caps=colorimetry=bt709
//! ```
//!
//! The options are those of a converter, with commas in lists. `caps=` adds a field to the source's
//! caps, and `crop=` adds a crop. `to=` makes a picture in that format, and `to-caps=` adds to its caps.

use std::error::Error;
use std::io::{Read, Write, stdin, stdout};

use cudaipc::{Format, Layout};
use cudaipc_convert::{Call, Converter, Crop, Destination, Options, PictureConverter, Source};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn video(name: &str, width: u32, height: u32, fields: &[&str]) -> Result<Format> {
    let plain = Format::video(name, width, height)?;
    let mut video = plain.as_video().ok_or("not a picture")?.clone();
    video.caps.extend(fields.iter().flat_map(|field| [", ", field]));
    Ok(Format::described(video, plain.extents().to_vec())?)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, width, height, settings @ ..] = &arguments[..] else {
        return Err("usage: convert_raw FORMAT WIDTH HEIGHT [OPTION=VALUE...]".into());
    };
    let (mut options, mut to) = (Options::default(), None);
    let (mut caps, mut to_caps, mut crops) = (Vec::new(), Vec::new(), Vec::new());
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("an option has no value")?;
        match key {
            "crop" => {
                let area = value.split(',').map(|number| Ok(number.parse()?));
                crops.push(Crop::new(0, area.collect::<Result<Vec<f64>>>()?[..].try_into()?));
            }
            "caps" => caps.push(value),
            "to" => to = Some(value),
            "to-caps" => to_caps.push(value),
            _ => options.set(key, value)?,
        }
    }

    let (width, height) = (width.parse()?, height.parse()?);
    let (format, mut bytes) = (video(name, width, height, &caps)?, Vec::new());
    stdin().read_to_end(&mut bytes)?;
    let source = Source::from_bytes(&format, &Layout::packed(format.extents()), &bytes)?;

    let Some(to) = to else {
        let mut call = Call::default();
        call.crops = Some(&crops[..]).filter(|crops| !crops.is_empty());
        let batch = Converter::new(options)?.convert(&[Some(source)], call)?;
        return Ok(stdout().write_all(batch.bytes().ok_or("not in host memory")?)?);
    };
    let format =
        video(to, options.width.unwrap_or(width), options.height.unwrap_or(height), &to_caps)?;
    let layout = Layout::packed(format.extents());
    let mut picture = vec![0; layout.size(format.extents())];
    let destination = Destination::from_bytes(&format, &layout, &mut picture)?;
    PictureConverter::new(options.antialias).convert(&source, destination, None)?;
    Ok(stdout().write_all(&picture)?)
}
