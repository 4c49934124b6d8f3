//! Between the crate's types and their messages. What comes from a peer is checked here.

use std::time::Duration;

use smallvec::SmallVec;

use super::wire;
use crate::error::require;
use crate::{
    Content, Copies, DataType, Delivery, Error, Event, Extent, Format, Layout, MemoryKind, Peer,
    PeerStats, Plane, PublisherStats, Result, Timing, Video, limits, printable,
};

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// A size that this machine cannot address fails every later check.
pub fn size(number: u64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

fn pairs(numbers: &[u64]) -> Result<impl Iterator<Item = (usize, usize)>> {
    let (pairs, odd) = numbers.as_chunks();
    require!(odd.is_empty() && pairs.len() <= limits::PLANES, "it described its planes wrongly");
    Ok(pairs.iter().map(|&[first, second]| (size(first), size(second))))
}

impl MemoryKind {
    pub(crate) fn to_wire(self) -> u32 {
        match self {
            Self::Host => 1,
            Self::Mmap => 2,
            Self::Legacy => 3,
            Self::Pinned => 4,
        }
    }

    pub(crate) fn from_wire(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.to_wire() == number)
    }
}

impl Delivery {
    pub(crate) fn lossless_if(lossless: bool) -> Self {
        if lossless { Self::Lossless } else { Self::Latest }
    }
}

impl Format {
    pub(crate) fn to_wire(&self) -> wire::Format {
        let mut message = wire::Format::default();
        match self.content().clone() {
            Content::Video(Video { pixel_format, width, height, caps }) => {
                let extents = self.extents().iter().flat_map(|it| [it.row_bytes, it.rows]);
                let extents = extents.map(|number| number as u64).collect();
                message.video = Some(wire::Video { pixel_format, width, height, caps, extents });
            }
            Content::Tensor(tensor) => {
                message.tensor = Some(wire::Tensor {
                    type_code: tensor.data_type.code.into(),
                    type_bits: tensor.data_type.bits.into(),
                    shape: tensor.shape.iter().map(|length| *length as u64).collect(),
                });
            }
        }
        message
    }

    pub(crate) fn from_wire(message: wire::Format) -> Result<Self> {
        let format = match (message.video, message.tensor) {
            (Some(wire::Video { pixel_format, width, height, caps, extents }), None) => {
                let extents = pairs(&extents)?.map(|(row_bytes, rows)| Extent { row_bytes, rows });
                Self::described(Video { pixel_format, width, height, caps }, extents.collect())
            }
            (None, Some(tensor)) => {
                match (tensor.type_code.try_into(), tensor.type_bits.try_into()) {
                    (Ok(code), Ok(bits)) => Self::tensor(
                        DataType { code, bits },
                        tensor.shape.into_iter().map(size).collect(),
                    ),
                    _ => Err(Error::Invalid("its tensor has no valid type".into())),
                }
            }
            _ => Err(Error::Invalid("its format is neither a picture nor a tensor".into())),
        };
        format.map_err(|error| Error::Protocol(error.to_string()))
    }
}

impl wire::Frame {
    /// A frame with only its place and times filled in.
    pub fn new(layout: &Layout, timing: &Timing) -> Self {
        let Timing { pts, dts, duration, offset, offset_end, origin, latency, flags } = *timing;
        let mut planes = Vec::with_capacity(8 * limits::PLANES);
        for number in layout.planes().iter().flat_map(|it| [it.offset, it.stride]) {
            prost::encode_length_delimiter(number, &mut planes).expect("a Vec grows as needed");
        }
        let (origin, latency) = (origin.map(nanoseconds), nanoseconds(latency));
        Self {
            planes,
            pts,
            dts,
            duration,
            offset,
            offset_end,
            origin,
            latency,
            flags,
            ..Self::default()
        }
    }

    pub fn layout(&self) -> Result<Layout> {
        let (mut rest, mut numbers) =
            (&self.planes[..], SmallVec::<[_; 2 * limits::PLANES]>::new());
        while numbers.len() < numbers.inline_size() && !rest.is_empty() {
            numbers
                .push(prost::decode_length_delimiter(&mut rest).map_or(u64::MAX, |it| it as u64));
        }
        require!(rest.is_empty(), "it described its planes wrongly");
        Layout::new(pairs(&numbers)?.map(|(offset, stride)| Plane { offset, stride }))
    }

    pub fn timing(&self) -> Timing {
        let Self { pts, dts, duration, offset, offset_end, flags, .. } = *self;
        let origin = self.origin.map(Duration::from_nanos);
        let latency = Duration::from_nanos(self.latency);
        Timing { pts, dts, duration, offset, offset_end, origin, latency, flags }
    }
}

impl From<Event> for wire::Event {
    fn from(Event { name, body, sticky_key }: Event) -> Self {
        Self { name, body, sticky_key }
    }
}

impl From<wire::Event> for Event {
    fn from(wire::Event { name, body, sticky_key }: wire::Event) -> Self {
        Self { name, body, sticky_key }
    }
}

impl From<PublisherStats> for wire::Report {
    fn from(stats: PublisherStats) -> Self {
        let peer = |stats: PeerStats| wire::PeerReport {
            id: stats.peer.id,
            pid: stats.peer.pid,
            uid: stats.peer.uid,
            name: stats.peer.name,
            lossless: stats.delivery == Delivery::Lossless,
            window: stats.window,
            sent: stats.sent,
            dropped: stats.dropped,
            dropped_events: stats.dropped_events,
            held: stats.held,
            latency: nanoseconds(stats.latency),
        };
        Self {
            format: stats.format,
            memory: stats.memory.map_or(0, MemoryKind::to_wire),
            lossless: stats.delivery == Delivery::Lossless,
            sent: stats.sent,
            fenced: stats.fenced,
            dropped: stats.dropped,
            copies: stats.copies.0.into_iter().collect(),
            regions: stats.regions,
            region_bytes: stats.region_bytes,
            subscribers: stats.subscribers.into_iter().map(peer).collect(),
        }
    }
}

impl From<wire::Report> for PublisherStats {
    fn from(report: wire::Report) -> Self {
        let peer = |report: wire::PeerReport| PeerStats {
            peer: Peer {
                id: report.id,
                pid: report.pid,
                uid: report.uid,
                name: printable(&report.name),
            },
            delivery: Delivery::lossless_if(report.lossless),
            window: report.window,
            sent: report.sent,
            dropped: report.dropped,
            dropped_events: report.dropped_events,
            held: report.held,
            latency: Duration::from_nanos(report.latency),
        };
        let copies = report.copies.into_iter().map(|(reason, count)| (printable(&reason), count));
        Self {
            format: printable(&report.format),
            memory: MemoryKind::from_wire(report.memory),
            delivery: Delivery::lossless_if(report.lossless),
            sent: report.sent,
            fenced: report.fenced,
            dropped: report.dropped,
            copies: Copies(copies.collect()),
            regions: report.regions,
            region_bytes: report.region_bytes,
            subscribers: report
                .subscribers
                .into_iter()
                .take(limits::SUBSCRIBERS)
                .map(peer)
                .collect(),
        }
    }
}
