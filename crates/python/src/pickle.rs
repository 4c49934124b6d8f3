//! A copy's format and origin as plain values, which pickle can write.

use std::sync::Arc;
use std::time::Duration;

use cudaipc::unstable::Original;
use cudaipc::{DataType, Event, Extent, Format, FrameId, Media, Rectangle, Timing, Video};

use crate::errors::Result;

/// A picture's pixel format, width, height and caps.
pub type Picture = (String, u32, u32, String);
/// Any picture, the caps of any media, the type, and the shape of each plane.
pub type Described = (Option<Picture>, Option<String>, (u8, u8), Vec<Vec<usize>>);
/// The identity; the times and offsets; the origin, latency and flags; the events; and `since`.
pub type Kept = (
    (u64, u64, Option<Rectangle>),
    [Option<u64>; 5],
    (Option<Duration>, Duration, u32),
    Vec<(String, String, Option<String>)>,
    Duration,
);

pub fn format((picture, caps, (code, bits), shapes): Described, size: usize) -> Result<Format> {
    Ok(match (picture, caps) {
        (None, None) => Format::tensor(DataType { code, bits }, shapes.concat())?,
        (None, Some(caps)) => Format::media(&Media::new(&caps)?, size)?,
        (Some((pixel_format, width, height, caps)), _) => {
            let extent = |shape: &Vec<usize>| Extent {
                rows: shape[0],
                row_bytes: shape[1..].iter().product::<usize>() * usize::from(bits / 8),
            };
            let video = Video { pixel_format, width, height, caps };
            Format::described(video, shapes.iter().map(extent).collect())?
        }
    })
}

pub fn kept(Original { identity, timing, events, since, .. }: &Original) -> Kept {
    let Timing { pts, dts, duration, offset, offset_end, origin, latency, flags } = *timing;
    let events = events.iter().flat_map(|events| events.iter().cloned());
    (
        (identity.id.stream, identity.id.number, identity.shown),
        [pts, dts, duration, offset, offset_end],
        (origin, latency, flags),
        events.map(|it| (it.name, it.body, it.sticky_key)).collect(),
        *since,
    )
}

pub fn original(format: Arc<Format>, kept: Kept) -> Original {
    let ((stream, number, shown), times, (origin, latency, flags), events, since) = kept;
    let [pts, dts, duration, offset, offset_end] = times;
    let events =
        events.into_iter().map(|(name, body, sticky_key)| Event { name, body, sticky_key });
    let mut it = Original::new(format);
    (it.identity.id, it.identity.shown) = (FrameId { stream, number }, shown);
    it.timing = Timing { pts, dts, duration, offset, offset_end, origin, latency, flags };
    (it.events, it.since) = (Some(Arc::new(events.collect())), since);
    it
}
