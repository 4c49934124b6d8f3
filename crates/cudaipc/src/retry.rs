//! Spacing out retries and repeated warnings.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The shortest and the longest pause before something that has failed is tried again.
pub(crate) const RETRY: RangeInclusive<Duration> =
    Duration::from_millis(2)..=Duration::from_millis(500);

/// Pauses that grow with each attempt.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    /// The pause before the next attempt.
    pub(crate) fn next(&mut self, limits: RangeInclusive<Duration>) -> Duration {
        self.0 = (self.0 * 5 / 4).clamp(*limits.start(), *limits.end());
        self.0
    }
}

/// Lets a repeated warning through once a second.
#[derive(Default)]
pub struct RateLimit(Option<Duration>);

impl RateLimit {
    const INTERVAL: Duration = Duration::from_secs(1);

    /// Whether to give the warning at the time `now`.
    pub fn allows(&mut self, now: Duration) -> bool {
        let is_due = self.0.is_none_or(|last| now >= last + Self::INTERVAL);
        if is_due {
            self.0 = Some(now);
        }
        is_due
    }
}
