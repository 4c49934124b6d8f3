//! Telling a caller that it holds too many frames.

use std::time::Duration;

use super::connection::Polled;
use super::{Item, SubscriberNotice};

/// How long the caller holds a full window before it is told.
const TELL_AFTER: Duration = Duration::from_secs(2);

/// Whether keeping a frame beside `held` others could stop the stream.
pub(super) fn is_crowded(held: u32, window: u32, keep_at_most: Option<u32>) -> bool {
    // The last quarter of the window is left for frames to pass through.
    let may_keep = window - window.div_ceil(4);
    held >= keep_at_most.map_or(may_keep, |it| it.min(may_keep))
}

#[derive(Default)]
pub(super) enum FullWindow {
    #[default]
    No,
    TellAt(Duration),
    Told,
}

impl FullWindow {
    /// Gives the notice, once for each time that the window stays full.
    pub fn check(&mut self, held: u32, window: u32, now: Duration) -> Polled {
        match *self {
            _ if held < window => *self = Self::No,
            Self::No => *self = Self::TellAt(now + TELL_AFTER),
            Self::TellAt(at) if at <= now => {
                *self = Self::Told;
                return Polled::Item(Item::Notice(SubscriberNotice::WindowFull(held)));
            }
            Self::TellAt(_) | Self::Told => {}
        }
        Polled::Nothing
    }

    /// How long until the notice is due, if it is to come.
    pub fn due_in(&self, now: Duration) -> Option<Duration> {
        match self {
            Self::TellAt(at) => Some(at.saturating_sub(now)),
            Self::No | Self::Told => None,
        }
    }
}
