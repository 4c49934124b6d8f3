//! Between GStreamer's events and the core's, whose bodies are structures as text.

use std::time::Duration;

use cudaipc::Event;
use glib::translate::*;
use gst::{ClockTime, EventType, EventView, FormattedSegment, Structure};

use crate::text;

/// An event that crosses the socket.
#[derive(Clone, Debug)]
pub enum ForwardedEvent {
    StreamStart {
        id: String,
        flags: gst::StreamFlags,
    },
    Segment(FormattedSegment<ClockTime>),
    Tags(gst::TagList),
    /// `origin` is the moment that `start` stands for, as for a frame.
    Gap {
        start: ClockTime,
        duration: Option<ClockTime>,
        origin: Option<Duration>,
    },
    Flush {
        resets_time: bool,
    },
    Custom(EventType, Structure),
}

const CUSTOM: [(EventType, &str); 5] = [
    (EventType::CustomDownstream, "custom-downstream"),
    (EventType::CustomDownstreamOob, "custom-downstream-oob"),
    (EventType::CustomDownstreamSticky, "custom-downstream-sticky"),
    (EventType::CustomBoth, "custom-both"),
    (EventType::CustomBothOob, "custom-both-oob"),
];

impl ForwardedEvent {
    /// `None` for the events that concern only their own pipeline.
    pub fn from_gst(event: &gst::Event) -> Option<Self> {
        Some(match event.view() {
            EventView::StreamStart(start) => {
                Self::StreamStart { id: start.stream_id().into(), flags: start.stream_flags() }
            }
            EventView::Segment(segment) => Self::Segment(segment.segment().downcast_ref()?.clone()),
            EventView::Tag(tags) => Self::Tags(tags.tag_owned()),
            EventView::Gap(gap) => {
                Self::Gap { start: gap.get().0, duration: gap.get().1, origin: None }
            }
            EventView::FlushStop(flush) => Self::Flush { resets_time: flush.resets_time() },
            _ if CUSTOM.iter().any(|(type_, _)| *type_ == event.type_()) => {
                Self::Custom(event.type_(), event.structure()?.to_owned())
            }
            _ => return None,
        })
    }

    /// What to call it in a warning.
    pub fn describe(&self) -> String {
        match self {
            Self::Custom(_, structure) => format!("the event {}", structure.name()),
            other => format!("a {} event", other.name()),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::StreamStart { .. } => "stream-start",
            Self::Segment(_) => "segment",
            Self::Tags(_) => "tags",
            Self::Gap { .. } => "gap",
            Self::Flush { .. } => "flush",
            Self::Custom(type_, _) => CUSTOM.iter().find(|it| it.0 == *type_).map_or("", |it| it.1),
        }
    }

    fn sticky_key(&self) -> Option<String> {
        match self {
            Self::StreamStart { .. } => Some(self.name().into()),
            Self::Segment(_) => Some(Event::SEGMENT_KEY.into()),
            Self::Tags(tags) if tags.scope() == gst::TagScope::Global => {
                Some(Event::GLOBAL_TAGS_KEY.into())
            }
            Self::Tags(_) => Some(Event::STREAM_TAGS_KEY.into()),
            Self::Custom(EventType::CustomDownstreamSticky, it) => {
                Some(format!("custom/{}", it.name()))
            }
            Self::Gap { .. } | Self::Flush { .. } | Self::Custom(..) => None,
        }
    }

    /// `None` if it holds something that cannot be written, such as a pointer.
    pub fn to_core(&self) -> Option<Event> {
        let body = Structure::builder(self.name());
        let body = match self {
            Self::StreamStart { id, flags } => {
                body.field("id", id).field("flags", flags.bits()).build()
            }
            Self::Segment(segment) => body
                .field("flags", segment.flags().bits())
                .field("rate", segment.rate())
                .field("applied-rate", segment.applied_rate())
                .field("base", segment.base())
                .field("offset", segment.offset())
                .field("start", segment.start())
                .field("stop", segment.stop())
                .field("time", segment.time())
                .field("position", segment.position())
                .field("duration", segment.duration())
                .build(),
            Self::Tags(tags) => body
                .field("tags", tags)
                .field("global", tags.scope() == gst::TagScope::Global)
                .field("values", count_values(tags))
                .build(),
            Self::Gap { start, duration, origin } => body
                .field("start", start)
                .field("duration", duration)
                .field("origin", origin.and_then(|origin| ClockTime::try_from(origin).ok()))
                .build(),
            Self::Flush { resets_time } => body.field("resets-time", resets_time).build(),
            Self::Custom(_, structure) => structure.clone(),
        };
        let body = text::structure_to_string(&body)?;
        Some(Event { name: self.name().into(), body, sticky_key: self.sticky_key() })
    }

    /// `None` if it is unknown, or would not make a valid GStreamer event.
    pub fn from_core(event: &Event, left_behind: &mut dyn FnMut(&str)) -> Option<Self> {
        let body = text::parse_structure(&event.body)?;
        let time = |name| body.get::<Option<ClockTime>>(name).ok().flatten();
        Some(match event.name.as_str() {
            "stream-start" => Self::StreamStart {
                id: body.get::<Option<String>>("id").ok()??,
                flags: gst::StreamFlags::from_bits_truncate(body.get("flags").ok()?),
            },
            "segment" => {
                let rate = |name| body.get::<f64>(name).ok().filter(|rate| rate.is_normal());
                let (start, stop) = (time("start")?, time("stop"));
                let mut segment = FormattedSegment::new();
                segment.set_flags(gst::SegmentFlags::from_bits_truncate(body.get("flags").ok()?));
                segment.set_rate(rate("rate").filter(|rate| *rate > 0.0 || stop.is_some())?);
                segment.set_applied_rate(rate("applied-rate")?);
                segment.set_base(time("base")?);
                segment.set_offset(time("offset")?);
                segment.set_start(start);
                segment.set_stop(stop.map(|stop| stop.max(start)));
                segment.set_time(time("time"));
                segment.set_position(time("position"));
                segment.set_duration(time("duration"));
                Self::Segment(segment)
            }
            "tags" => {
                let mut tags = body.get::<Option<gst::TagList>>("tags").ok()??;
                if body.get("global").ok()? {
                    tags.make_mut().set_scope(gst::TagScope::Global);
                }
                if body.get("values").is_ok_and(|sent: u32| sent > count_values(&tags)) {
                    left_behind("a tag that is unregistered here, unreadable or over a limit");
                }
                Self::Tags(tags)
            }
            "gap" => Self::Gap {
                start: time("start")?,
                duration: time("duration"),
                origin: time("origin").map(Into::into),
            },
            "flush" => Self::Flush { resets_time: body.get("resets-time").ok()? },
            name => Self::Custom(CUSTOM.iter().find(|it| it.1 == name)?.0, body),
        })
    }
}

fn count_values(tags: &gst::TagListRef) -> u32 {
    tags.iter_generic().map(|(_, values)| values.len() as u32).sum()
}

/// The event for [`ForwardedEvent::Custom`].
pub fn custom(type_: EventType, structure: Structure) -> gst::Event {
    // SAFETY: the event takes the structure, and its one reference is ours.
    unsafe {
        from_glib_full(gst::ffi::gst_event_new_custom(type_.into_glib(), structure.into_glib_ptr()))
    }
}
