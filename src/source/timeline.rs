//! Putting the publisher's times on this pipeline's timeline.
//!
//! # The rule for live time
//!
//! Each frame has an *origin*: the moment on the machine's clock that its timestamp stands for. A
//! live source stamps the frame with its own running time at that moment, and reports as latency
//! how long after their origins the frames are sent. Every other time that comes with the frame
//! keeps its distance from the timestamp, divided by the publisher's playback rate.
//!
//! The origins of a stream that stays over 500 ms late follow the moment of sending. `sink::in_step`
//! keeps such a stream in step with its sound.
//!
//! Timestamps never go back. If a publisher's first frame is from before running time zero, or from
//! before the last frame, the running time jumps ahead to make room. Beside other sources it must
//! not, and such frames are dropped, or under lossless delivery stamped at half their spacing.
//!
//! Sound and encoded video go by their decoding times. Sound from before the timeline is always
//! dropped, and encoded video never is: it is stamped closer together until it has caught up.

use std::sync::LazyLock;
use std::time::Duration;

use cudaipc::unstable::Lateness;
use cudaipc::{Meta, SubscriberOptions, Timing, Value};
use gst::prelude::*;
use gst::{ClockTime, FormattedSegment};
use gst_base::prelude::*;

use crate::pipeline;

/// The most latency that a publisher is believed to have.
const LONGEST_LATENCY: Duration = Duration::from_secs(60);
/// How much later than its publisher's latency a frame may be sent, and keep its exact origin.
pub const MOST_LATENESS: Duration = Duration::from_millis(500);
/// How far from the moment of publishing an origin may be, if it is inferred from timestamps.
const MOST_JITTER: Duration = Duration::from_millis(100);
/// Two readings of the clocks differ by a little. Ignoring that keeps frames evenly spaced.
const READING_NOISE: u64 = 1_000_000;
/// How far a stream may be ahead of the clock before the application is warned.
pub const MOST_LEAD: Duration = Duration::from_secs(1);

/// By how much encoded frames from before the timeline's start are moved together to fit in.
const SQUEEZE: u32 = 16;

/// Marks the reference timestamp that holds a frame's original one.
const ORIGINAL: &str = "timestamp/x-cudaipc-original";
/// The flags that describe a buffer's content, and not its memory or its locking.
const CONTENT_FLAGS: u32 =
    !(gst::ffi::GST_MINI_OBJECT_FLAG_LAST - 1) & !gst::ffi::GST_BUFFER_FLAG_TAG_MEMORY;

/// What a buffer holds, which decides what becomes of it if its time has passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// It is dropped if it may be.
    Picture { may_drop: bool },
    /// It is dropped, since it must never be shifted.
    Sound,
    /// It is shifted, since later buffers depend on it.
    Coded,
}

/// Gives a buffer its `timing`, and a meta with the `original` timestamp unless a relay has.
pub fn set_times(
    source: &gst_base::BaseSrc,
    buffer: &mut gst::BufferRef,
    timing: &Timing,
    original: &Timing,
) {
    static CAPS: LazyLock<gst::Caps> = LazyLock::new(|| gst::Caps::new_empty_simple(ORIGINAL));
    let made_up = source.does_timestamp().then(|| source.current_running_time()).flatten();
    buffer.set_dts(clock_time(timing.dts).or(made_up));
    buffer.set_pts(clock_time(timing.pts).or(made_up.and(buffer.dts())));
    buffer.set_duration(clock_time(timing.duration));
    buffer.set_offset(timing.offset.unwrap_or(gst::ffi::GST_BUFFER_OFFSET_NONE));
    buffer.set_offset_end(timing.offset_end.unwrap_or(gst::ffi::GST_BUFFER_OFFSET_NONE));
    buffer.set_flags(gst::BufferFlags::from_bits_retain(timing.flags & CONTENT_FLAGS));
    let is_relayed =
        buffer.iter_meta::<gst::ReferenceTimestampMeta>().any(|it| *it.reference() == **CAPS);
    if let Some(pts) = clock_time(original.pts).filter(|_| !is_relayed) {
        gst::ReferenceTimestampMeta::add(buffer, &CAPS, pts, clock_time(original.duration));
    }
}

/// Whether [`set_times`] has added this meta.
pub fn is_original_timestamp(meta: &Meta) -> bool {
    matches!(meta.get("reference"), Some(Value::Text(caps)) if caps.starts_with(ORIGINAL))
}

/// A time from a publisher. GStreamer keeps the largest value for "none".
pub fn clock_time(nanoseconds: Option<u64>) -> Option<ClockTime> {
    nanoseconds.filter(|time| *time <= ClockTime::MAX.nseconds()).map(ClockTime::from_nseconds)
}

/// The last frame or gap that was stamped.
#[derive(Clone, Copy)]
struct Stamp {
    origin: Duration,
    time: i64,
}

/// The timeline of a live source.
#[derive(Default)]
pub struct Live {
    /// The running time less the machine's time, in nanoseconds.
    offset: Option<i64>,
    last: Option<Stamp>,
    /// The publisher's segment, and its timestamp for `last` if that was in this segment.
    segment: FormattedSegment<ClockTime>,
    last_timestamp: Option<u64>,
    /// When the source connected or resumed, until the first stamp after that.
    joined: Option<Duration>,
    is_new_publisher: bool,
    /// A flush since the last stamp may have started the running time anew.
    was_flushed: bool,
    lateness: Lateness,
    /// The latency of `last`.
    latency: Duration,
    /// By how much the publisher's timestamps have lately outrun twice the clock's pace.
    pub lead: Duration,
}

impl Live {
    pub fn note_publisher(&mut self) {
        self.set_segment(FormattedSegment::new());
        (self.joined, self.is_new_publisher) = (Some(cudaipc::now()), true);
    }

    pub fn note_resume(&mut self) {
        self.joined = Some(cudaipc::now());
    }

    pub fn note_flush(&mut self) {
        self.was_flushed = true;
    }

    pub fn set_segment(&mut self, segment: FormattedSegment<ClockTime>) {
        (self.segment, self.last_timestamp) = (segment, None);
    }

    /// How long a span of the publisher's timestamps lasts.
    fn scale(&self, span: u64) -> u64 {
        (span as f64 / self.segment.rate().abs()) as u64
    }

    /// The times of a frame or gap on our timeline, or `None` if it has to be dropped.
    pub fn stamp(
        &mut self,
        element: &gst::Element,
        mut timing: Timing,
        published: Duration,
        content: Content,
    ) -> Option<Timing> {
        timing.latency = timing.latency.min(LONGEST_LATENCY);
        timing.duration = timing.duration.map(|duration| self.scale(duration));
        let is_picture = matches!(content, Content::Picture { .. });
        let timestamp =
            if is_picture { timing.pts.or(timing.dts) } else { timing.dts.or(timing.pts) };
        let (Some(timestamp), Some((running, now))) = (timestamp, read_clocks(element)) else {
            return Some(Timing { pts: None, dts: None, ..timing });
        };
        // The parts of one encoded frame have one time, and with no decoding times they may go back.
        let back = self.last_timestamp.and_then(|last| last.checked_sub(timestamp));
        if content == Content::Coded && back.is_some_and(|it| Duration::from_nanos(it) < MOST_LEAD)
        {
            let [pts, dts] = [timing.pts, timing.dts].map(|time| self.convert(time?));
            return Some(Timing { pts, dts, latency: self.latency, ..timing });
        }
        let reordering = timing.pts.map_or(0, |pts| pts.saturating_sub(timestamp));
        timing.origin = timing.origin.map(|it| it.saturating_sub(Duration::from_nanos(reordering)));
        let reordering = self.scale(reordering).min(LONGEST_LATENCY.as_nanos() as u64) as i64;
        let published = published.min(now);
        let step = self.last_timestamp.map(|last| self.scale(timestamp.abs_diff(last)));
        let step = step.map(Duration::from_nanos);
        let mut origin = timing.origin.map(|origin| origin.min(now)).unwrap_or_else(|| {
            let origin = infer_origin(self.last.map(|last| last.origin).zip(step), published);
            timing.latency += self.lateness.cover(published.saturating_sub(origin), now);
            origin
        });
        // A publisher that stands still gives its last picture, which has to be shown now.
        let joined = self.joined.take();
        if let Some(joined) =
            joined.filter(|it| is_picture && origin + timing.latency + MOST_LATENESS < *it)
        {
            origin = joined - timing.latency;
        }
        let elapsed = origin.saturating_sub(self.last.map_or(origin, |last| last.origin));
        let step = step.unwrap_or_default().min(MOST_JITTER);
        self.lead = (self.lead + step).saturating_sub(2 * elapsed);

        if std::mem::take(&mut self.was_flushed) {
            self.last.take_if(|last| last.time > (running.nseconds() + READING_NOISE) as i64);
        }
        let measured = running.nseconds() as i64 - now.as_nanos() as i64;
        let known = self.offset.filter(|known| known.abs_diff(measured) < READING_NOISE);
        let offset = self.offset.insert(known.unwrap_or(measured));
        let mut time = origin.as_nanos() as i64 + *offset;
        let mut pts = time + reordering;

        let is_new_publisher = std::mem::take(&mut self.is_new_publisher);
        let after_last = |step: Duration| {
            self.last.map_or(0, |last| last.time + (step.as_nanos() as i64).max(1))
        };
        if time < after_last(Duration::ZERO) {
            let duration =
                timing.duration.map_or(SubscriberOptions::PATIENCE, Duration::from_nanos);
            let duration = duration.min(MOST_LATENESS);
            let jump = after_last(duration) - time;
            // A joiner's group of pictures may be seconds long, which must not show as a jump.
            if is_new_publisher
                && (content != Content::Coded || self.last.is_none())
                && pipeline::is_only(element, gst::ElementFlags::SOURCE)
                && pipeline::move_base_time(element, -jump).is_some()
            {
                (time, pts, *offset) = (time + jump, pts + jump, *offset + jump);
            } else {
                let squeeze = match content {
                    Content::Coded => SQUEEZE,
                    Content::Picture { may_drop } if !may_drop || joined.is_some() => 2,
                    Content::Picture { .. } | Content::Sound => return None,
                };
                time = after_last(elapsed.min(duration) / squeeze);
                pts = pts.max(time + reordering / i64::from(squeeze));
            }
        }
        (self.last, self.last_timestamp) = (Some(Stamp { origin, time }), Some(timestamp));
        let dts = timing.dts.and_then(|dts| self.convert(dts.min(timestamp)));
        self.latency = timing.latency;
        Some(Timing { pts: timing.pts.and(Some(pts as u64)), dts, ..timing })
    }

    /// Any other timestamp of the publisher's on our timeline, going by the last frame.
    pub fn convert(&self, timestamp: u64) -> Option<u64> {
        let distance = (i128::from(timestamp) - i128::from(self.last_timestamp?)) as f64;
        Some(self.last?.time.saturating_add((distance / self.segment.rate()) as i64).max(0) as u64)
    }

    /// Converts the times in a request for a key frame, the one standard custom event with any.
    pub fn convert_event(&self, event: &mut gst::Structure) {
        if event.has_name("GstForceKeyUnit") {
            let field = |name| event.get::<Option<ClockTime>>(name).ok().flatten();
            let timestamp = self.segment.position_from_running_time(field("running-time"));
            let time = timestamp.and_then(|timestamp| self.convert(timestamp.nseconds()));
            // An encoder waits for the first frame at or after this time, so it must not be late.
            let time = clock_time(time.map(|time| time.saturating_sub(READING_NOISE)));
            for name in ["timestamp", "stream-time", "running-time"] {
                event.set(name, time);
            }
        }
    }
}

/// The origin of a frame whose publisher gives only timestamps. It follows the last origin by the
/// step between their timestamps, and drifts by 1% of that towards the moment of publishing.
fn infer_origin(last_and_step: Option<(Duration, Duration)>, published: Duration) -> Duration {
    let near = |it: Duration, to: Duration, most| it.clamp(to.saturating_sub(most), to + most);
    match last_and_step {
        Some((last, step)) if (last + step).abs_diff(published) < MOST_LATENESS => {
            near(near(published, last + step, step / 100), published, MOST_JITTER)
        }
        _ => published,
    }
}

/// The running time and the machine's time of one moment.
pub fn read_clocks(element: &gst::Element) -> Option<(ClockTime, Duration)> {
    let mut reading = None;
    // Read again if the thread was preempted between the two clocks.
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
    shift: i64,
    /// The source has been switched to a stream that may have begun long ago.
    has_switched: bool,
    /// The running time at the end of the last frame.
    reached: ClockTime,
}

impl Recorded {
    /// After an earlier publisher, gives the segment for one that sends none of its own.
    pub fn note_publisher(&mut self) -> Option<FormattedSegment<ClockTime>> {
        self.shift = self.reached.nseconds().try_into().unwrap_or(i64::MAX);
        (self.shift != 0).then(|| self.segment(FormattedSegment::new()))
    }

    pub fn note_switch(&mut self) {
        self.has_switched = true;
    }

    /// For the first frame after a switch, the segment in which it follows on from the last.
    pub fn close_gap(&mut self, timing: &Timing) -> Option<FormattedSegment<ClockTime>> {
        let timestamp = clock_time(timing.pts).filter(|_| std::mem::take(&mut self.has_switched));
        let gap = self.segment.to_running_time(timestamp)?.checked_sub(self.reached)?;
        let gap = i64::try_from(gap.nseconds()).ok()?;
        self.segment.offset_running_time(-gap).ok()?;
        self.shift = self.shift.saturating_sub(gap);
        Some(self.segment.clone())
    }

    /// The segment to push for one from the publisher.
    pub fn segment(
        &mut self,
        mut segment: FormattedSegment<ClockTime>,
    ) -> FormattedSegment<ClockTime> {
        match u64::try_from(self.shift).map(ClockTime::from_nseconds) {
            Ok(shift) => segment.set_base(segment.base().map(|base| base.saturating_add(shift))),
            Err(_) => _ = segment.offset_running_time(self.shift),
        }
        self.segment = segment.clone();
        segment
    }

    /// Notes a frame, and gives its running time.
    pub fn note_frame(&mut self, timing: &Timing) -> Option<ClockTime> {
        let start = self.segment.to_running_time(clock_time(timing.pts))?;
        let duration = clock_time(timing.duration).unwrap_or(ClockTime::NSECOND);
        self.reached = self.reached.max(start.saturating_add(duration));
        Some(start)
    }
}
