//! How to wait for a fence word. The GPU's write wakes nobody, so the subscriber has to look.

use std::time::Duration;

/// Waits up to this long are spun through, since a nap would add a good part of them again.
const SPIN: Duration = Duration::from_micros(250);
const SHORTEST_NAP: Duration = Duration::from_micros(25);
const LONGEST_NAP: Duration = Duration::from_millis(5);

/// Learns how long a stream's fences take, to spin for short ones and sleep through long ones.
#[derive(Default)]
pub(super) struct Pacer {
    usual: Duration,
    /// The frame being waited for, and since when.
    waiting: Option<(u64, Duration)>,
}

impl Pacer {
    pub fn wait_for(&mut self, sequence: u64, now: Duration) {
        if self.waiting.is_none_or(|(waited_for, _)| waited_for != sequence) {
            self.waiting = Some((sequence, now));
        }
    }

    pub fn stop_waiting(&mut self, now: Duration) {
        if let Some((_, since)) = self.waiting.take() {
            // Oversleeping costs latency, so learn short waits at once and long ones slowly.
            let waited = now.saturating_sub(since);
            self.usual = waited.min(self.usual + self.usual / 4 + SHORTEST_NAP);
        }
    }

    /// How long to sleep before looking again, if a fence is being waited for.
    pub fn nap(&self, now: Duration) -> Option<Duration> {
        let waited = now.saturating_sub(self.waiting?.1);
        if self.usual.max(waited) < SPIN {
            return Some(Duration::ZERO);
        }
        let until_likely = (self.usual * 3 / 4).saturating_sub(waited);
        Some(until_likely.max(waited / 16).clamp(SHORTEST_NAP, LONGEST_NAP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Waits for a fence that takes `takes`. Gives the time spun, and how late it was seen.
    fn wait(pacer: &mut Pacer, sequence: u64, takes: Duration) -> (Duration, Duration) {
        let (mut now, mut spun) = (Duration::ZERO, Duration::ZERO);
        pacer.wait_for(sequence, now);
        while now < takes {
            let nap = pacer.nap(now).unwrap();
            spun += Duration::from_micros(nap.is_zero().into());
            now += nap.max(Duration::from_micros(1));
        }
        pacer.stop_waiting(now);
        (spun, now - takes)
    }

    #[test]
    fn long_fences_are_slept_through_and_short_ones_are_seen_at_once() {
        let mut pacer = Pacer::default();
        let mut settle = |micros| {
            (0..30)
                .map(|frame| wait(&mut pacer, frame, Duration::from_micros(micros)))
                .last()
                .unwrap()
        };
        let (spun, late) = settle(1000);
        assert_eq!(spun, Duration::ZERO);
        assert!(late < Duration::from_micros(70), "{late:?}");
        assert_eq!(settle(140).1, Duration::ZERO);
    }
}
