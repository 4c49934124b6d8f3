//! A stream's state and frame rate. A frame only leaves its time; the rest is worked out on demand.

use std::time::Duration;

use super::Lender;
use super::account::Account;
use crate::{PublisherStatus, StreamState};

/// The shortest span over which the rate is measured, and the shortest gap that is a silence.
const SPAN: Duration = Duration::from_secs(1);

/// A slow stream is silent after this many of its intervals.
const MISSED_FRAMES: u32 = 3;

#[derive(Default)]
pub struct Activity {
    pub is_paused: bool,
    pub is_closed: bool,
    /// How many subscribers the producer has waited for since the newest frame.
    pub awaited_subscribers: usize,
    newest: Option<Duration>,
    /// If the newest frame's memory is scarce, how many such frames one subscriber may keep.
    keep_at_most: Option<u32>,
    /// The time of the frame that began the present span, and the frames since.
    span: (Duration, u32),
    /// The mean intervals of the last two spans.
    intervals: [Option<Duration>; 2],
}

impl Activity {
    pub fn note_frame(&mut self, now: Duration, keep_at_most: Option<u32>) {
        (self.awaited_subscribers, self.keep_at_most) = (0, keep_at_most);
        self.span.1 = self.span.1.saturating_add(1);
        let is_first = self.newest.replace(now).is_none();
        if is_first {
            self.span = (now, 0);
        } else if now >= self.span.0 + SPAN {
            self.intervals = [self.present_interval(), self.intervals[0]];
            self.span = (now, 0);
        }
    }

    fn present_interval(&self) -> Option<Duration> {
        self.newest?.saturating_sub(self.span.0).checked_div(self.span.1)
    }

    /// Taking the shorter of two keeps one outage from passing for a slow stream.
    fn interval(&self) -> Option<Duration> {
        self.intervals.into_iter().flatten().min().or_else(|| self.present_interval())
    }

    fn age(&self, now: Duration) -> Option<Duration> {
        self.newest.map(|newest| now.saturating_sub(newest))
    }

    fn is_silent(&self, now: Duration) -> bool {
        let longest = SPAN.max(self.interval().unwrap_or_default() * MISSED_FRAMES);
        self.age(now).is_none_or(|age| age >= longest)
    }
}

impl Lender {
    /// Its [`status`](Self::status), with what depends on the time.
    pub fn status_at(&self, now: Duration) -> PublisherStatus {
        let state = self.state(now);
        let interval = self.activity.interval().filter(|it| !it.is_zero());
        PublisherStatus {
            frame_age: self.activity.age(now),
            frame_interval: interval.filter(|_| state == StreamState::Flowing),
            state,
            ..self.status()
        }
    }

    fn state(&self, now: Duration) -> StreamState {
        let activity = &self.activity;
        let is_silent = activity.is_silent(now);
        let is_culprit = |it: &&Account| {
            // A producer that has lent its few buffers waits for them upstream, and not in here.
            let starves = is_silent && activity.keep_at_most.is_some_and(|most| it.held() > most);
            it.is_lossless() && (starves || it.waited_for(now).is_some_and(|time| time >= SPAN))
        };
        let culprits: Vec<_> =
            self.subscribers().filter(is_culprit).map(|it| it.stats.peer.clone()).collect();
        if let Some(reason) = &self.failure {
            StreamState::Failed(reason.clone())
        } else if self.has_ended || activity.is_closed {
            StreamState::Ended
        } else if activity.is_paused {
            StreamState::Paused
        } else if self.subscriber_count() < activity.awaited_subscribers {
            let count = activity.awaited_subscribers.try_into().unwrap_or(u32::MAX);
            StreamState::WaitingForSubscribers(count)
        } else if !culprits.is_empty() {
            StreamState::HeldUp(culprits)
        } else if is_silent {
            StreamState::NoFrames
        } else {
            StreamState::Flowing
        }
    }
}
