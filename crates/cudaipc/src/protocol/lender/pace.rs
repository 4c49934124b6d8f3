//! How fast frames are coming, which decides how the publisher listens for releases.

use std::time::Duration;

/// A stream is steady until it has had no frame for this long.
const LULL: Duration = Duration::from_millis(250);
/// The same for a rush. Nobody is heard for this long at its end, so it is short.
const RUSH_LULL: Duration = Duration::from_millis(1);
/// Frames that are closer than this, on average, make a rush.
const RUSH_PERIOD: Duration = Duration::from_micros(100);
/// That average is over this many frames, so that a decoder's bursts make none.
const RUN: u32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tempo {
    #[default]
    Idle,
    Steady,
    /// Frames come so fast that waking a thread for each would take most of the time.
    Rush,
}

#[derive(Default)]
pub struct Pace {
    tempo: Tempo,
    last_frame: Option<Duration>,
    run_start: Duration,
    run_len: u32,
}

impl Pace {
    pub fn tempo(&self) -> Tempo {
        self.tempo
    }

    /// Notes a frame, and tells whether that changed the tempo.
    pub fn note_frame(&mut self, now: Duration) -> bool {
        let before = self.tempo;
        match self.last_frame.replace(now).map(|last| now.saturating_sub(last)) {
            Some(gap) if gap < RUSH_LULL => self.extend_run(now),
            Some(gap) if gap < LULL => self.restart(Tempo::Steady, now),
            _ => self.restart(Tempo::Idle, now),
        }
        self.tempo != before
    }

    fn extend_run(&mut self, now: Duration) {
        self.run_len += 1;
        if self.run_len == RUN {
            let is_rush = now.saturating_sub(self.run_start) < RUN * RUSH_PERIOD;
            self.restart(if is_rush { Tempo::Rush } else { Tempo::Steady }, now);
        } else if self.tempo == Tempo::Idle {
            self.tempo = Tempo::Steady;
        }
    }

    fn restart(&mut self, tempo: Tempo, now: Duration) {
        (self.tempo, self.run_start, self.run_len) = (tempo, now, 0);
    }

    /// Slows the tempo if the frames have stopped, and tells when to call again.
    pub fn expire(&mut self, now: Duration) -> Option<Duration> {
        let last = self.last_frame?;
        if self.tempo == Tempo::Rush && now >= last + RUSH_LULL {
            self.tempo = Tempo::Steady;
        }
        if now >= last + LULL {
            self.tempo = Tempo::Idle;
        }
        match self.tempo {
            Tempo::Idle => None,
            Tempo::Steady => Some(last + LULL),
            Tempo::Rush => Some(last + RUSH_LULL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Notes `count` frames that are `gap` apart, and gives the tempo after each.
    fn play(pace: &mut Pace, now: &mut Duration, count: u32, gap: Duration) -> Vec<Tempo> {
        let frame = |_| {
            *now += gap;
            pace.note_frame(*now);
            pace.tempo()
        };
        (0..count).map(frame).collect()
    }

    #[test]
    fn bursts_and_frames_that_are_merely_quick_make_no_rush() {
        let (mut pace, mut now) = (Pace::default(), Duration::ZERO);
        assert_eq!(play(&mut pace, &mut now, 2, RUSH_LULL), [Tempo::Idle, Tempo::Steady]);
        for _ in 0..10 {
            now += RUSH_LULL;
            assert!(!play(&mut pace, &mut now, RUN, Duration::ZERO).contains(&Tempo::Rush));
        }
        now += RUSH_LULL;
        assert!(!play(&mut pace, &mut now, 10 * RUN, RUSH_PERIOD).contains(&Tempo::Rush));
    }

    #[test]
    fn a_rush_ends_when_the_frames_slow_down() {
        let (mut pace, mut now) = (Pace::default(), Duration::ZERO);
        assert_eq!(play(&mut pace, &mut now, RUN + 1, RUSH_PERIOD / 2).pop(), Some(Tempo::Rush));
        assert_eq!(play(&mut pace, &mut now, RUN, RUSH_PERIOD * 2).pop(), Some(Tempo::Steady));
    }

    #[test]
    fn a_rush_that_stops_is_soon_over_and_then_the_stream_is_idle() {
        let (mut pace, mut now) = (Pace::default(), Duration::ZERO);
        play(&mut pace, &mut now, RUN + 1, Duration::ZERO);
        assert_eq!((pace.expire(now), pace.tempo()), (Some(now + RUSH_LULL), Tempo::Rush));
        assert_eq!((pace.expire(now + RUSH_LULL), pace.tempo()), (Some(now + LULL), Tempo::Steady));
        assert_eq!((pace.expire(now + LULL), pace.tempo()), (None, Tempo::Idle));
    }
}
