//! Keeps a live pipeline's sound and its other streams in step when they fall behind the clock.
//!
//! A stream that has fallen behind has a *slip*, by which its origins move. Streams that move by
//! different amounts go out of step, so here all of them move by the smallest slip among them. What a
//! stream has beyond that is its *lag*, which it reports as latency.
//!
//! Cameras with no sound each move by their own slip. A consumer that joins several would otherwise
//! have to keep the frames of all for as long as one of them lags.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;

use super::CudaIpcSink;
use crate::{bus, pipeline};

/// A stream that lags further is taken to have timestamps that have nothing to do with the others'.
const MOST_LAG: Duration = Duration::from_secs(10);

/// A stream's slip, from its first timestamp on.
type Slip = Mutex<Option<Duration>>;

#[derive(Default)]
pub struct InStep {
    slip: Arc<Slip>,
    /// The slips of the streams to stay in step with, while this one has a slip.
    others: Mutex<Option<Vec<Weak<Slip>>>>,
    has_warned: AtomicBool,
}

impl InStep {
    pub fn note(&self, slip: Duration) {
        *self.slip.lock().unwrap() = Some(slip);
    }

    /// Notes the stream's slip, and gives its lag.
    pub fn lag(
        &self,
        sink: &gst_base::BaseSink,
        slip: Duration,
        is_live: impl FnOnce() -> bool,
    ) -> Duration {
        self.note(slip);
        let known = self.others.lock().unwrap().take();
        if slip.is_zero() {
            return Duration::ZERO;
        }
        let others = known.unwrap_or_else(|| if is_live() { slips_beside(sink) } else { vec![] });
        let least = others.iter().filter_map(|it| *it.upgrade()?.lock().unwrap()).min();
        *self.others.lock().unwrap() = Some(others);

        let lag = slip.saturating_sub(least.unwrap_or(slip));
        if lag <= MOST_LAG {
            return lag;
        }
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            let text = format_args!(
                "this stream is over {MOST_LAG:?} behind another of its pipeline, so the two reach \
                 subscribers out of step. Check its timestamps, and what holds it up"
            );
            bus::warn(sink, text);
        }
        Duration::ZERO
    }
}

/// The slips of all streams that the pipeline publishes, if one of them is sound.
fn slips_beside(sink: &gst_base::BaseSink) -> Vec<Weak<Slip>> {
    let Some(pipeline) = pipeline::top_level(sink.upcast_ref()) else { return Vec::new() };
    let elements = pipeline.iterate_recurse().into_iter().flatten();
    let sinks = Vec::from_iter(elements.filter_map(|it| it.downcast::<CudaIpcSink>().ok()));
    let has_sound = |sink: &CudaIpcSink| {
        let caps = sink.sink_pad().current_caps();
        caps.is_some_and(|caps| caps.iter().any(|it| it.name().starts_with("audio/")))
    };
    if !sinks.iter().any(has_sound) {
        return Vec::new();
    }
    let runs = sinks.iter().flat_map(|sink| sink.imp().runs());
    runs.map(|run| Arc::downgrade(&run.clock.in_step.slip)).collect()
}
