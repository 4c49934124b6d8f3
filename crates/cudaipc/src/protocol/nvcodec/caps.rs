//! The sink's caps. It writes only a few fields of its own, and none has a comma in its value.

use std::sync::Arc;

use super::fields;
use crate::error::require;
use crate::{Error, Format, PixelFormat, Result, Video, format, limits, printable};

const MEDIA_TYPE: &str = "video/x-raw";

pub struct Caps {
    pub format: Arc<Format>,
    /// The nanoseconds of one frame, if the rate is fixed. Never zero.
    pub duration: Option<u64>,
}

pub fn parse(bytes: &[u8]) -> Result<Caps> {
    require!(bytes.len() <= limits::CAPS_BYTES, "its caps are longer than 64 KiB");
    let text = fields::text(bytes, "a description")?;
    let unusable = || Error::Protocol(format!("its caps describe no picture: {}", printable(text)));
    let (_, rest) = text
        .split_once(',')
        .filter(|(kind, _)| kind.split('(').next() == Some(MEDIA_TYPE))
        .ok_or_else(unusable)?;
    let field = |name: &str| {
        let value =
            rest.split(',').find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='))?;
        Some(value.split_once(')').map_or(value, |(_type, value)| value))
    };
    let length = |name| field(name).and_then(|it| it.parse().ok()).ok_or_else(unusable);
    let (width, height) = (length("width")?, length("height")?);
    let name = field("format").ok_or_else(unusable)?;

    let caps = format!("{MEDIA_TYPE},{rest}");
    let video = Video { pixel_format: name.into(), width, height, caps };
    let format = PixelFormat::named(name)
        .ok_or_else(|| format::unknown(name))
        .and_then(|known| Format::described(video, known.extents(width, height)))
        .map_err(|error| Error::Protocol(error.to_string()))?;
    Ok(Caps { format: Arc::new(format), duration: field("framerate").and_then(duration) })
}

fn duration(rate: &str) -> Option<u64> {
    let (frames, seconds) = rate.split_once('/')?;
    let (frames, seconds): (u32, u32) = (frames.parse().ok()?, seconds.parse().ok()?);
    (u64::from(seconds) * 1_000_000_000).checked_div(frames.into()).filter(|it| *it > 0)
}
