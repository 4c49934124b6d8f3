//! Pushing events in the order that GStreamer needs: stream start, caps, segment, and the rest.
//! Caps are known only with a frame, so events wait for the first.

use gst::prelude::*;
use gst::{ClockTime, FormattedSegment};

use super::CAT;

pub struct Downstream {
    pad: gst::Pad,
    pub segment: FormattedSegment<ClockTime>,
    /// Downstream has not seen `segment`.
    is_segment_new: bool,
    /// The events that came before the first caps.
    waiting: Vec<gst::Event>,
}

impl Downstream {
    pub fn new(pad: gst::Pad) -> Self {
        Self { pad, segment: FormattedSegment::new(), is_segment_new: true, waiting: Vec::new() }
    }

    pub fn push(&self, event: gst::Event) {
        gst::debug!(CAT, obj = self.pad, "pushing {event:?}");
        // A pad that takes no events takes no buffers either, and then says why.
        self.pad.push_event(event);
    }

    /// Starts a stream, unless it is the one that a restarted publisher was already sending.
    pub fn start_stream(&self, id: &str, flags: gst::StreamFlags) {
        if self.pad.stream_id().as_deref() != Some(id) {
            let event = gst::event::StreamStart::builder(id).flags(flags);
            self.push(event.group_id(gst::GroupId::next()).build());
        }
    }

    /// A publisher that is not GStreamer starts no stream.
    fn ensure_stream(&self) {
        if self.pad.sticky_event::<gst::event::StreamStart>(0).is_none()
            && let Some(source) = self.pad.parent_element()
        {
            let id = self.pad.create_stream_id(&source, None::<&str>);
            self.start_stream(&id, gst::StreamFlags::empty());
        }
    }

    pub fn set_caps(&mut self, caps: &gst::Caps) {
        self.ensure_stream();
        if self.pad.current_caps().as_ref() != Some(caps) {
            self.push(gst::event::Caps::new(caps));
        }
        self.push_waiting();
    }

    pub fn set_segment(&mut self, segment: FormattedSegment<ClockTime>) {
        (self.segment, self.is_segment_new) = (segment, true);
        if self.pad.has_current_caps() {
            self.push_waiting();
        }
    }

    pub fn send(&mut self, event: gst::Event) {
        self.waiting.push(event);
        if self.pad.has_current_caps() || self.waiting.len() > cudaipc::limits::QUEUED_EVENTS {
            self.push_waiting();
        }
    }

    pub fn push_header(&mut self, header: gst::Buffer) -> Result<(), gst::FlowError> {
        self.push_waiting();
        self.pad.push(header).map(drop)
    }

    pub fn flush(&mut self, resets_time: bool) {
        self.waiting.retain(|event| event.is_sticky());
        if self.pad.has_current_caps() {
            self.push(gst::event::FlushStart::new());
            self.push(gst::event::FlushStop::new(resets_time));
        }
    }

    /// Pushes whatever has to come before a buffer or the end of the stream.
    pub fn push_waiting(&mut self) {
        // Any flush takes the segment off the pad.
        let is_lost = self.pad.sticky_event::<gst::event::Segment>(0).is_none();
        if std::mem::take(&mut self.is_segment_new) || is_lost {
            self.ensure_stream();
            self.push(gst::event::Segment::new(&self.segment));
        }
        std::mem::take(&mut self.waiting).into_iter().for_each(|event| self.push(event));
    }
}
