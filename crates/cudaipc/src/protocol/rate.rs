//! Choosing evenly spaced frames, at no more than a given rate.

use std::time::Duration;

/// A frame's place in time, by which it is chosen.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameTime {
    /// Its timestamp, or the moment of publishing if it has none.
    pub time: Duration,
    pub duration: Option<Duration>,
}

impl FrameTime {
    pub fn new(pts: Option<u64>, duration: Option<u64>, published: Duration) -> Self {
        let duration = duration.filter(|it| *it > 0).map(Duration::from_nanos);
        Self { time: pts.map_or(published, Duration::from_nanos), duration }
    }
}

/// Of frames that last `duration`, one in this many is taken to keep them `interval` apart.
/// Durations are rounded to nanoseconds, so a thousandth of one is let pass.
pub fn frame_step(interval: Duration, duration: Duration) -> u32 {
    ((interval.div_duration_f64(duration) - 0.001).ceil() as u32).max(1)
}

/// Takes every Nth frame of a stream that tells its frames' duration, whatever their jitter. Of any
/// other stream, it takes each frame that comes at least the interval after the last one taken.
#[derive(Clone, Copy, Default)]
pub struct Decimator {
    interval: Duration,
    /// The time of the last frame that was taken.
    last: Option<Duration>,
    /// When the next is due at exactly the rate. This holds a stream whose durations are wrong to it.
    due: Duration,
}

impl Decimator {
    /// With an interval of zero it takes every frame.
    pub fn new(interval: Duration) -> Self {
        Self { interval, ..Self::default() }
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn takes(&mut self, FrameTime { time, duration }: FrameTime) -> bool {
        if self.interval.is_zero() {
            return true;
        }
        let jitter = duration.map_or(Duration::ZERO, |duration| duration / 2);
        let gap =
            duration.map_or(self.interval, |it| it.saturating_mul(frame_step(self.interval, it)));
        match self.last {
            // A time that goes back, as after a seek, starts anew.
            Some(last) if time < last => self.due = time,
            Some(last) if time + jitter < last.saturating_add(gap).max(self.due) => return false,
            _ => {}
        }
        self.due = self.due.max(time.saturating_sub(jitter)) + self.interval;
        self.last = Some(time);
        true
    }
}
