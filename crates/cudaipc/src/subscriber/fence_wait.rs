//! How to wait for a fence word. The GPU's write wakes nobody, so the subscriber has to look.

use std::time::Duration;

/// Waits up to this long are spun through, since a sleep would add a good part of them again.
const SPIN: Duration = Duration::from_micros(250);
const SHORTEST_SLEEP: Duration = Duration::from_micros(25);
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

/// Learns how long a stream's fences take, to spin for short ones and sleep through long ones.
#[derive(Default)]
pub(super) struct FenceWait {
    usual: Duration,
    /// The frame being waited for, and since when.
    waiting: Option<(u64, Duration)>,
}

impl FenceWait {
    pub(super) fn is_waiting_for(&self, sequence: u64) -> bool {
        self.waiting.is_some_and(|(waited_for, _)| waited_for == sequence)
    }

    pub(super) fn wait_for(&mut self, sequence: u64, now: Duration) {
        if !self.is_waiting_for(sequence) {
            self.waiting = Some((sequence, now));
        }
    }

    pub(super) fn stop_waiting(&mut self, now: Duration) {
        if let Some((_, since)) = self.waiting.take() {
            // Oversleeping costs latency, so learn short waits at once and long ones slowly.
            let waited = now.saturating_sub(since);
            self.usual = waited.min(self.usual + self.usual / 4 + SHORTEST_SLEEP);
        }
    }

    /// How long to sleep before looking again, if a fence is being waited for.
    pub(super) fn next_sleep(&self, now: Duration) -> Option<Duration> {
        let waited = now.saturating_sub(self.waiting?.1);
        if self.usual.max(waited) < SPIN {
            return Some(Duration::ZERO);
        }
        let until_likely = (self.usual * 3 / 4).saturating_sub(waited);
        Some(until_likely.max(waited / 16).clamp(SHORTEST_SLEEP, LONGEST_SLEEP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Waits for a fence that takes `takes`. Gives the time spun, and how late it was seen.
    fn wait(state: &mut FenceWait, sequence: u64, takes: Duration) -> (Duration, Duration) {
        let (mut now, mut spun) = (Duration::ZERO, Duration::ZERO);
        state.wait_for(sequence, now);
        while now < takes {
            let sleep = state.next_sleep(now).unwrap();
            spun += Duration::from_micros(sleep.is_zero().into());
            now += sleep.max(Duration::from_micros(1));
        }
        state.stop_waiting(now);
        (spun, now - takes)
    }

    #[test]
    fn long_fences_are_slept_through_and_short_ones_are_seen_at_once() {
        let mut state = FenceWait::default();
        let mut settle = |micros| {
            (0..30)
                .map(|frame| wait(&mut state, frame, Duration::from_micros(micros)))
                .last()
                .unwrap()
        };
        let (spun, late) = settle(1000);
        assert_eq!(spun, Duration::ZERO);
        assert!(late < Duration::from_micros(70), "{late:?}");
        assert_eq!(settle(140).1, Duration::ZERO);
    }
}
