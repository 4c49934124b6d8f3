//! Between the crate's types and their messages. What comes from a peer is checked here.

use std::time::Duration;

use smallvec::SmallVec;

use super::wire;
use crate::error::require;
use crate::{
    Content, Copies, DataType, Delivery, Error, Event, Extent, Format, FrameId, Identity, Layout,
    Media, MemoryKind, Peer, PeerStats, Plane, PublisherStats, PublisherStatus, Result,
    StreamState, Timing, Video, limits, printable,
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

    /// The bit of `Hello.features` which says that a subscriber maps this kind.
    pub(crate) fn feature_bit(self) -> u64 {
        1 << self.to_wire()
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
        if let Some(media) = self.as_media() {
            message.media = Some(wire::Media { caps: media.caps().into() });
            return message;
        }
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
        let format = match (message.video, message.tensor, message.media) {
            (Some(wire::Video { pixel_format, width, height, caps, extents }), None, None) => {
                let extents = pairs(&extents)?.map(|(row_bytes, rows)| Extent { row_bytes, rows });
                Self::described(Video { pixel_format, width, height, caps }, extents.collect())
            }
            (None, Some(tensor), None) => {
                match (tensor.type_code.try_into(), tensor.type_bits.try_into()) {
                    (Ok(code), Ok(bits)) => Self::tensor(
                        DataType { code, bits },
                        tensor.shape.into_iter().map(size).collect(),
                    ),
                    _ => Err(Error::Invalid("its tensor has no valid type".into())),
                }
            }
            (None, None, Some(media)) => Media::new(&media.caps).and_then(|it| Self::media(&it, 0)),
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

impl From<Identity> for wire::Identity {
    fn from(Identity { id: FrameId { stream, number }, shown }: Identity) -> Self {
        let [x, y, width, height] = shown.unwrap_or_default();
        Self { stream, number, x, y, width, height }
    }
}

impl From<wire::Identity> for Identity {
    fn from(wire::Identity { stream, number, x, y, width, height }: wire::Identity) -> Self {
        let shown = [x, y, width, height];
        let is_real = shown.iter().all(|it| it.is_finite()) && width > 0.0 && height > 0.0;
        Self { id: FrameId { stream, number }, shown: is_real.then_some(shown) }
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

impl From<PublisherStatus> for wire::Report {
    fn from(status: PublisherStatus) -> Self {
        let PublisherStatus { stats, former_subscribers, state, frame_age, frame_interval } =
            status;
        let mut cause = Self::default();
        match &state {
            StreamState::WaitingForSubscribers(count) => cause.awaited_subscribers = *count,
            StreamState::HeldUp(peers) => cause.held_up_by = peers.iter().map(|it| it.id).collect(),
            StreamState::Failed(reason) => cause.failure = reason.clone(),
            _ => {}
        }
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
            former_subscribers: former_subscribers.into_iter().map(peer).collect(),
            state: state.to_wire(),
            frame_age: frame_age.map(nanoseconds),
            frame_interval: frame_interval.map_or(0, nanoseconds),
            ..cause
        }
    }
}

impl From<wire::Report> for PublisherStatus {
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
        let peers = |reports: Vec<_>, most| reports.into_iter().take(most).map(peer).collect();
        let stats = PublisherStats {
            format: printable(&report.format),
            memory: MemoryKind::from_wire(report.memory),
            delivery: Delivery::lossless_if(report.lossless),
            sent: report.sent,
            fenced: report.fenced,
            dropped: report.dropped,
            copies: Copies(copies.collect()),
            regions: report.regions,
            region_bytes: report.region_bytes,
            subscribers: peers(report.subscribers, limits::SUBSCRIBERS),
        };
        let former_subscribers = peers(report.former_subscribers, limits::FORMER_SUBSCRIBERS);
        let present = stats.subscribers.iter().map(|it| &it.peer);
        let culprits = &report.held_up_by[..report.held_up_by.len().min(limits::SUBSCRIBERS)];
        let state = match report.state {
            1 => StreamState::WaitingForSubscribers(report.awaited_subscribers),
            2 => StreamState::Flowing,
            3 => StreamState::Paused,
            4 => StreamState::NoFrames,
            5 => StreamState::HeldUp(
                present.filter(|it| culprits.contains(&it.id)).cloned().collect(),
            ),
            6 => StreamState::Ended,
            7 => StreamState::Failed(printable(&report.failure)),
            _ => StreamState::Unknown,
        };
        let frame_age = report.frame_age.map(Duration::from_nanos);
        let frame_interval =
            Some(report.frame_interval).filter(|it| *it > 0).map(Duration::from_nanos);
        Self { stats, former_subscribers, state, frame_age, frame_interval }
    }
}
