//! Putting the publisher's times on this pipeline's timeline.

use std::sync::Arc;
use std::time::Duration;

use cudaipc::Timing;
use gst::prelude::*;
use gst::{ClockTime, FormattedSegment};

/// The most latency that a publisher is believed to have.
const LONGEST_LATENCY: Duration = Duration::from_secs(60);
/// Two readings of the clocks differ by a little. Ignoring that keeps frames evenly spaced.
const READING_NOISE: u64 = 1_000_000;

/// The latency that a publisher has declared.
pub fn latency(timing: &Timing) -> Duration {
    timing.latency.min(LONGEST_LATENCY)
}

/// A time from a publisher. GStreamer keeps the largest value for "none".
pub fn clock_time(nanoseconds: Option<u64>) -> Option<ClockTime> {
    nanoseconds.filter(|time| *time <= ClockTime::MAX.nseconds()).map(ClockTime::from_nseconds)
}

/// The base class makes up times for a buffer that has none. This takes them off the next again,
/// unless it is dropped first, as it is if that buffer was flushed.
pub struct KeepUntimed {
    _dts: Arc<Option<ClockTime>>,
}

impl KeepUntimed {
    pub fn new(pad: &gst::Pad, dts: Option<ClockTime>) -> Self {
        let dts = Arc::new(dts);
        let wanted = Arc::downgrade(&dts);
        pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            if let (Some(dts), Some(buffer)) = (wanted.upgrade(), info.buffer_mut()) {
                let buffer = buffer.make_mut();
                buffer.set_pts(None);
                buffer.set_dts(*dts);
            }
            gst::PadProbeReturn::Remove
        });
        Self { _dts: dts }
    }
}

/// For a live source: from the machine's clock to the running time.
#[derive(Default)]
pub struct Live {
    /// The running time less the machine's time, in nanoseconds.
    offset: Option<i64>,
    last: Option<ClockTime>,
    /// Nothing is stamped as older than this, so that a late joiner's first frame is shown.
    joined: Duration,
    /// A flush since the last stamp may have started the running time anew.
    was_flushed: bool,
}

impl Live {
    pub fn note_joining(&mut self) {
        self.joined = cudaipc::now();
    }

    pub fn note_flush(&mut self) {
        self.was_flushed = true;
    }

    /// The running time of `origin`, for something that is sent `latency` later. Each is later than
    /// the one before, unless a flush has set the running time back.
    pub fn stamp(
        &mut self,
        element: &gst::Element,
        origin: Duration,
        latency: Duration,
    ) -> Option<ClockTime> {
        let (running, now) = read_clocks(element)?;
        if std::mem::take(&mut self.was_flushed) {
            self.last.take_if(|last| *last > running + ClockTime::from_nseconds(READING_NOISE));
        }
        let measured = running.nseconds() as i64 - now.as_nanos() as i64;
        let offset = self.offset.filter(|known| known.abs_diff(measured) < READING_NOISE);
        let offset = *self.offset.insert(offset.unwrap_or(measured));

        let origin = origin.max(self.joined.saturating_sub(latency)).min(now);
        let time = ClockTime::from_nseconds((origin.as_nanos() as i64 + offset).max(0) as u64);
        let time = self.last.map_or(time, |last| time.max(last + ClockTime::NSECOND));
        Some(*self.last.insert(time))
    }
}

/// The running time and the machine's time of one moment.
fn read_clocks(element: &gst::Element) -> Option<(ClockTime, Duration)> {
    let mut reading = None;
    // Again if the thread was put aside between the two.
    for _ in 0..3 {
        let before = cudaipc::now();
        let (running, after) = (element.current_running_time()?, cudaipc::now());
        reading = Some((running, after));
        if after - before < Duration::from_nanos(READING_NOISE / 4) {
            break;
        }
    }
    reading
}

/// For a source that is not live: timestamps stay as they are, and the running time of each
/// publisher's stream follows on from that of the one before.
#[derive(Default)]
pub struct Recorded {
    segment: FormattedSegment<ClockTime>,
    /// Added to the running time of the present publisher.
    shift: ClockTime,
    /// The running time at the end of the last frame.
    reached: ClockTime,
}

impl Recorded {
    /// After an earlier publisher, gives the segment for one that sends none of its own.
    pub fn note_joining(&mut self) -> Option<FormattedSegment<ClockTime>> {
        self.shift = self.reached;
        (!self.shift.is_zero()).then(|| self.segment(FormattedSegment::new()))
    }

    pub fn note_flush(&mut self) {
        *self = Self::default();
    }

    /// The segment to push for one from the publisher.
    pub fn segment(
        &mut self,
        mut segment: FormattedSegment<ClockTime>,
    ) -> FormattedSegment<ClockTime> {
        segment.set_base(segment.base().map(|base| base.saturating_add(self.shift)));
        self.segment = segment.clone();
        segment
    }

    pub fn note_frame(&mut self, buffer: &gst::BufferRef) {
        if let Some(start) = self.segment.to_running_time(buffer.pts()) {
            let end = start.saturating_add(buffer.duration().unwrap_or(ClockTime::NSECOND));
            self.reached = self.reached.max(end);
        }
    }
}
