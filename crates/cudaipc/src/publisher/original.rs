//! What a filter keeps of the frame that it has read.

use std::sync::Arc;
use std::time::Duration;

use crate::{Event, Format, Frame, Identity, Meta, SubscriberOptions, Timing};

/// All that a frame has beside its pixels. It holds no loan, so it may outlive the frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Original {
    /// What the frame holds.
    pub format: Arc<Format>,
    /// Its times and flags.
    pub timing: Timing,
    /// Its metadata.
    pub metas: Vec<Meta>,
    /// Its id, and the part of the first frame that it shows.
    pub identity: Identity,
    /// The segment and the tags of its stream.
    pub events: Option<Arc<Vec<Event>>>,
    /// The moment from which the filter has delayed it.
    pub since: Duration,
}

impl Original {
    /// One that has only a format.
    pub fn new(format: Arc<Format>) -> Self {
        let (timing, metas, identity, events, since) = Default::default();
        Self { format, timing, metas, identity, events, since }
    }

    /// That of a received frame.
    pub fn of(frame: &Frame) -> Self {
        // A frame that was published long ago came from a publisher that stands still.
        let queued = frame.received().saturating_sub(SubscriberOptions::PATIENCE);
        Self {
            format: frame.format().clone(),
            timing: *frame.timing(),
            metas: frame.metas().to_vec(),
            identity: frame.identity(),
            events: frame.events().cloned(),
            since: frame.published().max(queued),
        }
    }

    /// Leaves out the times, and the segment that they lie in, for a filter that gives its own.
    pub fn forget_times(&mut self) {
        let Timing { duration, flags, .. } = self.timing;
        self.timing = Timing { duration, flags, ..Timing::default() };
        if let Some(events) = self.events.as_mut().map(Arc::make_mut) {
            events.retain(|event| event.sticky_key.as_deref() != Some(Event::SEGMENT_KEY));
        }
    }
}
