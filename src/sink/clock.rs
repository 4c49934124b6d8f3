//! Placing a buffer's times on the clock that all processes share.
//!
//! This is the publisher's half of the rule for live time, which `source::timeline` states.

use std::sync::Mutex;
use std::time::Duration;

use cudaipc::Timing;
use cudaipc::unstable::Lateness;
use gst::ClockTime;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_video::prelude::*;

use super::in_step::InStep;
use super::waits::is_paused;
use crate::pipeline;
use crate::source::timeline::{MOST_LATENESS, read_clocks};

/// How long a stream may be later than [`MOST_LATENESS`] before it is taken not to be catching up.
const CATCHING_UP: Duration = Duration::from_secs(1);
/// A lag is reported in whole steps, since each change makes consumers configure their latency again.
const LAG_STEP: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Clock {
    delays: Mutex<Delays>,
    pub in_step: InStep,
    /// What [`live_latency`] said, until the pipeline's latency is next configured.
    upstream: Mutex<Option<Option<Duration>>>,
}

#[derive(Default)]
struct Delays {
    lateness: Lateness,
    /// By how much the stream has fallen behind the clock, with no sign of catching up.
    slip: Duration,
    /// A stream that was late from its start has nothing to catch up with.
    was_on_time: bool,
    /// Since when each frame has been later than the slip allows.
    late_since: Option<Duration>,
}

impl Clock {
    /// The times and flags of a buffer that is being rendered. One that `is_media` is due at its
    /// decoding time.
    pub fn timing(
        &self,
        sink: &gst_base::BaseSink,
        buffer: &gst::BufferRef,
        is_media: bool,
    ) -> Timing {
        let (now, latency) = (cudaipc::now(), configured_latency(sink));
        let due = if is_media { buffer.dts_or_pts() } else { buffer.pts() };
        let (origin, lag) = due.and_then(|due| self.origin_and_lag(sink, due)).unzip();
        let lag = lag.unwrap_or_default();
        let whole_steps = LAG_STEP * lag.div_duration_f32(LAG_STEP) as u32;
        let latency = latency + whole_steps;
        let late = now.saturating_sub(origin.unwrap_or(now) + latency);
        let most = MOST_LATENESS
            + lag.saturating_sub(whole_steps)
            + if sink.is_sync() { Duration::ZERO } else { self.upstream(sink).unwrap_or_default() };
        let reordering = buffer.pts().zip(due).map(|(pts, due)| pts.saturating_sub(due));
        let offset = |offset| (offset != gst::ffi::GST_BUFFER_OFFSET_NONE).then_some(offset);
        Timing {
            pts: buffer.pts().map(ClockTime::nseconds),
            dts: buffer.dts().map(ClockTime::nseconds),
            duration: buffer.duration().map(ClockTime::nseconds),
            offset: offset(buffer.offset()),
            offset_end: offset(buffer.offset_end()),
            origin: origin.map(|it| it + reordering.unwrap_or_default().into()),
            latency: latency + self.delays.lock().unwrap().lateness.cover(late.min(most), now),
            flags: buffer.flags().bits() | buffer.video_flags().bits(),
        }
    }

    /// The moment that a timestamp stands for. That is its running time, as long as the stream keeps
    /// to the clock or catches up with it. Otherwise it is the nearest moment at which such a stream
    /// could be, unless that would put it [out of step](InStep).
    pub fn origin(&self, sink: &gst_base::BaseSink, timestamp: ClockTime) -> Option<Duration> {
        self.origin_and_lag(sink, timestamp).map(|(origin, _)| origin)
    }

    fn origin_and_lag(
        &self,
        sink: &gst_base::BaseSink,
        timestamp: ClockTime,
    ) -> Option<(Duration, Duration)> {
        let latency =
            if sink.is_sync() { Some(configured_latency(sink)) } else { self.upstream(sink) };
        let (age, now) = age(sink, timestamp).filter(|_| !is_paused(sink))?;
        let Some(latency) = latency else { return Some((now, Duration::ZERO)) };
        let slip = self.slip(age, latency, now);
        let lag = self.in_step.lag(sink, slip, || self.upstream(sink).is_some());
        Some((now.saturating_sub(age - slip + lag), lag))
    }

    /// Notes a timestamp of that `age`, and gives the stream's slip.
    fn slip(&self, age: Duration, latency: Duration, now: Duration) -> Duration {
        let delays = &mut *self.delays.lock().unwrap();
        let excess = age.saturating_sub(latency + MOST_LATENESS);
        if excess <= delays.slip {
            (delays.late_since, delays.slip) = (None, delays.slip.min(age.saturating_sub(latency)));
        } else if !delays.was_on_time || *delays.late_since.get_or_insert(now) + CATCHING_UP <= now
        {
            delays.slip = excess;
        }
        delays.was_on_time |= excess.is_zero();
        delays.slip
    }

    /// The sinks of a live pipeline stay paused until all have prerolled, while its clock runs. A
    /// stream that has arrived on time is not late from its start, however long that takes.
    pub fn note_preroll(&self, sink: &gst_base::BaseSink, buffer: &gst::BufferRef) {
        if let Some((age, now)) = buffer.dts_or_pts().and_then(|due| age(sink, due))
            && let Some(latency) = live_latency(sink)
            && age <= latency + MOST_LATENESS
        {
            self.in_step.note(self.slip(age, latency, now));
        }
    }

    pub fn note_latency_event(&self) {
        *self.upstream.lock().unwrap() = None;
    }

    fn upstream(&self, sink: &gst_base::BaseSink) -> Option<Duration> {
        let known = *self.upstream.lock().unwrap();
        known.unwrap_or_else(|| {
            let latency = live_latency(sink);
            *self.upstream.lock().unwrap().insert(latency)
        })
    }
}

fn configured_latency(sink: &gst_base::BaseSink) -> Duration {
    if sink.is_sync() { sink.latency().into() } else { Duration::ZERO }
}

/// The latency of the elements upstream, if they are live.
fn live_latency(sink: &gst_base::BaseSink) -> Option<Duration> {
    let mut query = gst::query::Latency::new();
    (sink.sink_pad().peer_query(&mut query) && query.result().0).then(|| query.result().1.into())
}

/// The time since a timestamp was due, and the machine's time now.
fn age(sink: &gst_base::BaseSink, timestamp: ClockTime) -> Option<(Duration, Duration)> {
    let due = sink.segment().downcast_ref::<ClockTime>()?.to_running_time_full(timestamp)?;
    let due = i64::try_from(due).ok()?.saturating_add(sink.ts_offset());
    let (running, now) = read_clocks(sink.upcast_ref())?;
    Some((
        Duration::from_nanos(running.nseconds().saturating_add_signed(due.saturating_neg())),
        now,
    ))
}

/// Has a stream that is not live go on from now, after a wait for its first subscribers. The sink
/// would otherwise send that much of the stream in one burst. Beside other sinks it does, since
/// they have kept to the clock meanwhile.
pub fn make_up_for_wait(sink: &gst_base::BaseSink, first: &gst::BufferRef) {
    if live_latency(sink).is_none()
        && !is_paused(sink)
        && pipeline::is_only(sink.upcast_ref(), gst::ElementFlags::SINK)
        && let Some((age, _)) = first.pts().and_then(|pts| age(sink, pts))
    {
        pipeline::move_base_time(sink.upcast_ref(), age.as_nanos() as i64);
    }
}
