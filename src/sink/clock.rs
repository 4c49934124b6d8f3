//! Placing a buffer's times on the clock that all processes share.

use std::time::Duration;

use cudaipc::Timing;
use gst::ClockTime;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_video::prelude::*;

use super::waits::is_only_sink;

/// How much later than the pipeline's latency a frame may be, and keep its place in time.
const LATENESS: Duration = Duration::from_millis(10);

/// The times and flags of a buffer that is being rendered.
pub fn timing(sink: &gst_base::BaseSink, buffer: &gst::BufferRef) -> Timing {
    let latency = latency(sink);
    let offset = |offset| (offset != gst::ffi::GST_BUFFER_OFFSET_NONE).then_some(offset);
    Timing {
        pts: buffer.pts().map(ClockTime::nseconds),
        dts: buffer.dts().map(ClockTime::nseconds),
        duration: buffer.duration().map(ClockTime::nseconds),
        offset: offset(buffer.offset()),
        offset_end: offset(buffer.offset_end()),
        origin: buffer.pts().and_then(|pts| origin(sink, pts)),
        latency,
        flags: buffer.flags().bits() | buffer.video_flags().bits(),
    }
}

fn latency(sink: &gst_base::BaseSink) -> Duration {
    if sink.is_sync() { sink.latency().into() } else { Duration::ZERO }
}

/// The moment that a timestamp stands for. That is its running time, as long as the pipeline keeps
/// to its clock. When it runs ahead or has fallen behind, the present has to do.
pub fn origin(sink: &gst_base::BaseSink, timestamp: ClockTime) -> Option<Duration> {
    let age = Duration::from_nanos(age(sink, timestamp)?);
    Some(cudaipc::now().saturating_sub(age.min(latency(sink) + LATENESS)))
}

/// The nanoseconds since a timestamp was due.
fn age(sink: &gst_base::BaseSink, timestamp: ClockTime) -> Option<u64> {
    let due = sink.segment().downcast_ref::<ClockTime>()?.to_running_time(timestamp)?;
    let due = due.nseconds().saturating_add_signed(sink.ts_offset());
    Some(sink.current_running_time()?.nseconds().saturating_sub(due))
}

/// The time that a stream which is not live has lost by waiting for its first subscribers. Without
/// making up for it, the sink would send that much of the stream in one burst. Beside other
/// sinks it does, since it would otherwise fall out of step with them for good.
pub struct Delay {
    is_due: bool,
    /// What has been added to the sink's `ts-offset`.
    added: i64,
}

impl Delay {
    pub fn new(waits: bool) -> Self {
        Self { is_due: waits, added: 0 }
    }

    /// Has the stream go on from now, if `buffer` is the first after the wait, and tells whether it is.
    pub fn make_up(&mut self, sink: &gst_base::BaseSink, buffer: &gst::BufferRef) -> bool {
        if !std::mem::take(&mut self.is_due) {
            return false;
        }
        let mut query = gst::query::Latency::new();
        let is_live = sink.sink_pad().peer_query(&mut query) && query.result().0;
        if !is_live && is_only_sink(sink.upcast_ref()) {
            self.added = buffer.pts().and_then(|pts| age(sink, pts)).unwrap_or(0) as i64;
            sink.set_ts_offset(sink.ts_offset().saturating_add(self.added));
        }
        true
    }

    /// For when the running time starts again.
    pub fn end(&mut self, sink: &gst_base::BaseSink) {
        sink.set_ts_offset(sink.ts_offset().saturating_sub(std::mem::take(&mut self.added)));
    }
}
