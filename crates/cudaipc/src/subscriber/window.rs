//! Counting the frames that the caller holds, and telling it when those are too many.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::connection::Polled;
use super::{Item, SubscriberNotice};
use crate::Format;
use crate::limits::SMALL_BUFFERS;

/// How long the caller holds a full window before it is told.
const TELL_AFTER: Duration = Duration::from_secs(2);

/// A frame's place in the window, which it has until the caller drops it.
pub(super) struct Slot {
    total: Arc<AtomicU32>,
    weight: u32,
    /// Keeping this frame beside the others could stop the stream.
    pub(super) is_crowded: bool,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.total.fetch_sub(self.weight, Ordering::Relaxed);
    }
}

pub(super) struct Window {
    size: u32,
    /// What the slots take, in small buffers. Each of them has a clone.
    total: Arc<AtomicU32>,
    full: Full,
}

#[derive(Clone, Copy)]
enum Full {
    No,
    TellAt(Duration),
    Told,
}

impl Window {
    pub(super) fn new(size: u32) -> Self {
        Self { size, total: Arc::default(), full: Full::No }
    }

    fn held(&self) -> u32 {
        Arc::strong_count(&self.total) as u32 - 1
    }

    /// Whether keeping the next frame beside those that are held could stop the stream.
    pub(super) fn is_crowded(&self, keep_at_most: Option<u32>) -> bool {
        // The last quarter of the window is left for frames to pass through.
        let may_keep = (self.size - self.size.div_ceil(4)).min(keep_at_most.unwrap_or(u32::MAX));
        self.total.load(Ordering::Relaxed) >= may_keep * SMALL_BUFFERS
    }

    pub(super) fn take_slot(&mut self, format: &Format, keep_at_most: Option<u32>) -> Slot {
        let (weight, is_crowded) = (format.weight(), self.is_crowded(keep_at_most));
        self.total.fetch_add(weight, Ordering::Relaxed);
        self.full = Full::No;
        Slot { total: self.total.clone(), weight, is_crowded }
    }

    /// Gives the notice, once for each time that the window stays full.
    pub(super) fn check(&mut self, now: Duration) -> Polled {
        match self.full {
            _ if self.total.load(Ordering::Relaxed) < self.size * SMALL_BUFFERS => {
                self.full = Full::No
            }
            Full::No => self.full = Full::TellAt(now + TELL_AFTER),
            Full::TellAt(at) if at <= now => {
                self.full = Full::Told;
                return Polled::Item(Item::Notice(SubscriberNotice::WindowFull(self.held())));
            }
            Full::TellAt(_) | Full::Told => {}
        }
        Polled::Nothing
    }

    /// How long until the notice is due, if it is to come.
    pub(super) fn due_in(&self, now: Duration) -> Option<Duration> {
        if let Full::TellAt(at) = self.full { Some(at.saturating_sub(now)) } else { None }
    }
}
