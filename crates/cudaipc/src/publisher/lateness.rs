//! The latency to add for frames that are sent later than their publisher has declared.

use std::time::Duration;

/// Remembers how late the recent frames were.
#[derive(Default)]
pub struct Lateness {
    /// The most in the last period, and in the present one.
    peaks: [Duration; 2],
    period_start: Duration,
}

impl Lateness {
    /// Each change makes a pipeline configure its latency again, so it moves in whole steps. The
    /// source's default `processing-deadline` covers the remainder.
    const STEP_MS: u64 = 20;
    const PERIOD: Duration = Duration::from_secs(5);

    /// Notes that a frame is `late`, and gives the latency that covers all recent frames.
    pub fn cover(&mut self, late: Duration, now: Duration) -> Duration {
        if now.saturating_sub(self.period_start) > Self::PERIOD {
            (self.peaks, self.period_start) = ([self.peaks[1], Duration::ZERO], now);
        }
        let steps = (late.as_millis() as u64 + Self::STEP_MS / 2) / Self::STEP_MS;
        self.peaks[1] = self.peaks[1].max(Duration::from_millis(steps * Self::STEP_MS));
        self.peaks[0].max(self.peaks[1])
    }
}
