//! Pushing events in the order that GStreamer needs: stream start, caps, segment, and the rest.
//!
//! Caps are known only with a frame, so events wait for the first. And the base class pushes a
//! stream start and a segment of its own, which are kept from downstream.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use gst::prelude::*;
use gst::{ClockTime, EventType, FormattedSegment};
use gst_base::prelude::*;

use crate::bus::{Error, Result};

/// The sequence numbers of the stream start and the segment that are ours.
#[derive(Clone, Default)]
pub struct OwnEvents(Arc<Mutex<[Option<gst::Seqnum>; 2]>>);

impl OwnEvents {
    fn slot(event: &gst::EventRef) -> Option<usize> {
        [EventType::StreamStart, EventType::Segment]
            .iter()
            .position(|type_| *type_ == event.type_())
    }

    /// Makes `pad` swallow all others.
    pub fn guard(&self, pad: &gst::Pad) {
        let own = self.clone();
        pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
            let is_foreign = |event: &gst::Event| {
                Self::slot(event)
                    .is_some_and(|slot| own.0.lock().unwrap()[slot] != Some(event.seqnum()))
            };
            if info.event().is_some_and(is_foreign) {
                gst::PadProbeReturn::Handled
            } else {
                gst::PadProbeReturn::Ok
            }
        });
    }
}

pub struct Downstream {
    own: OwnEvents,
    stream_id: Option<String>,
    has_caps: bool,
    segment: FormattedSegment<ClockTime>,
    /// Downstream has not seen `segment`.
    owes_segment: bool,
    /// The events that came before the first caps.
    waiting: VecDeque<gst::Event>,
    has_pushed_buffer: bool,
    /// The base class has a copy of `segment`, which must not make it end the stream.
    has_lent_segment: bool,
}

impl Downstream {
    pub fn new(own: OwnEvents) -> Self {
        Self {
            own,
            stream_id: None,
            has_caps: false,
            segment: FormattedSegment::new(),
            owes_segment: true,
            waiting: VecDeque::new(),
            has_pushed_buffer: false,
            has_lent_segment: false,
        }
    }

    fn push(&self, source: &gst_base::BaseSrc, event: gst::Event) {
        if let Some(slot) = OwnEvents::slot(&event) {
            self.own.0.lock().unwrap()[slot] = Some(event.seqnum());
        }
        // A pad that takes no events takes no buffers either, and then says why.
        source.src_pad().push_event(event);
    }

    /// Starts a stream, unless it is the one that a restarted publisher was already sending.
    pub fn start_stream(
        &mut self,
        source: &gst_base::BaseSrc,
        id: String,
        flags: gst::StreamFlags,
    ) {
        if self.stream_id.as_ref() != Some(&id) {
            let event =
                gst::event::StreamStart::builder(&id).flags(flags).group_id(gst::GroupId::next());
            self.push(source, event.build());
            self.stream_id = Some(id);
        }
    }

    /// For a publisher that is not GStreamer, and so starts no stream.
    pub fn ensure_stream(&mut self, source: &gst_base::BaseSrc) {
        if self.stream_id.is_none() {
            let id = source.src_pad().create_stream_id(source, None::<&str>);
            self.start_stream(source, id.into(), gst::StreamFlags::empty());
        }
    }

    pub fn set_caps(&mut self, source: &gst_base::BaseSrc, caps: &gst::Caps) -> Result<()> {
        self.ensure_stream(source);
        if source.set_caps(caps).is_err() {
            let is_flushing = source.src_pad().pad_flags().contains(gst::PadFlags::FLUSHING);
            return Err(Error::Flow(if is_flushing {
                gst::FlowError::Flushing
            } else {
                gst::FlowError::NotNegotiated
            }));
        }
        self.has_caps = true;
        self.catch_up(source);
        Ok(())
    }

    pub fn set_segment(
        &mut self,
        source: &gst_base::BaseSrc,
        segment: FormattedSegment<ClockTime>,
    ) {
        (self.segment, self.owes_segment) = (segment, true);
        if self.has_caps {
            self.catch_up(source);
        }
    }

    pub fn send(&mut self, source: &gst_base::BaseSrc, event: gst::Event) {
        self.waiting.push_back(event);
        if self.has_caps || self.waiting.len() > cudaipc::limits::QUEUED_EVENTS {
            self.catch_up(source);
        }
    }

    pub fn flush(&mut self, source: &gst_base::BaseSrc, resets_time: bool) {
        self.waiting.retain(|event| event.is_sticky());
        if self.has_caps {
            self.push(source, gst::event::FlushStart::new());
            self.push(source, gst::event::FlushStop::new(resets_time));
            self.owes_segment = true;
        }
    }

    /// Pushes whatever is owed. It comes before each buffer, and before the end of the stream.
    pub fn catch_up(&mut self, source: &gst_base::BaseSrc) {
        self.ensure_stream(source);
        if std::mem::take(&mut self.owes_segment) {
            self.push(source, gst::event::Segment::new(&self.segment));
        }
        while let Some(event) = self.waiting.pop_front() {
            self.push(source, event);
        }
    }

    /// For when the application has flushed the pad, which loses its segment.
    pub fn note_flush(&mut self) {
        (self.owes_segment, self.has_pushed_buffer) = (true, false);
    }

    /// The base class stores its own segment on the pad before the first buffer, even though
    /// downstream never sees it. For that moment it has a copy of ours, so that the two agree.
    pub fn before_buffer(&mut self, source: &gst_base::BaseSrc) {
        self.catch_up(source);
        let is_first = !std::mem::replace(&mut self.has_pushed_buffer, true);
        if is_first {
            set_base_segment(source, &self.segment);
        } else if self.has_lent_segment {
            set_base_segment(source, &FormattedSegment::new());
        }
        self.has_lent_segment = is_first;
    }
}

/// `gst_base_src_new_segment` came with 1.18, and would also have the segment pushed.
fn set_base_segment(source: &gst_base::BaseSrc, segment: &FormattedSegment<ClockTime>) {
    let _lock = source.object_lock();
    // SAFETY: subclasses may write this field while they hold the stream lock and the object lock.
    unsafe { (*source.as_ptr()).segment = *glib::translate::ToGlibPtr::to_glib_none(segment).0 };
}
