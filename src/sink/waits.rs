//! Waiting for subscribers in a way that never holds up a state change.
//!
//! The base class takes the preroll lock for some changes without calling `unlock` first, so a wait
//! releases that lock, as a wait for the clock does. At all other times the publisher is
//! interrupted, so that a call which would have to wait returns at once.

use std::time::Duration;

use cudaipc::Publisher;
use gst::ElementFlags;
use gst::prelude::*;
use gst_base::BaseSink;
use gst_base::prelude::*;

use super::CAT;
use crate::bus::Result;
use crate::pipeline;

/// A sink whose preroll lock this thread holds.
pub struct PrerollLock<'a>(&'a BaseSink);

impl<'a> PrerollLock<'a> {
    /// # Safety
    /// The base class must hold it, as it does for buffers and serialized events other than flushes.
    pub unsafe fn held(sink: &'a BaseSink) -> Self {
        Self(sink)
    }

    pub fn sink(&self) -> &BaseSink {
        self.0
    }

    /// Completes a state change that waits for data, and returns when the sink plays.
    pub fn preroll(&self) -> Result<gst::FlowSuccess, gst::FlowError> {
        use gst_base::ffi::gst_base_sink_do_preroll as preroll;
        // SAFETY: we hold the lock, and with no object there is no buffer to show.
        let outcome = unsafe {
            glib::translate::try_from_glib(preroll(self.0.as_ptr(), std::ptr::null_mut()))
        };
        if outcome.is_err() && target_state(self.0.upcast_ref()) < gst::State::Paused {
            // The base class now refuses events, a moment before the stop deactivates its pad.
            // Upstream would take refused caps for an error, unless the pad is flushing.
            self.0.sink_pad().set_pad_flags(gst::PadFlags::FLUSHING);
        }
        outcome
    }

    /// Makes a call to `publisher` that may wait. It waits only while the sink plays. With
    /// `yields`, a pause beside other sinks ends it with `Interrupted`.
    pub fn wait<T>(
        &self,
        publisher: &Publisher,
        yields: bool,
        call: impl Fn() -> cudaipc::Result<T>,
    ) -> Result<T> {
        let mut outcome = call();
        while let Err(cudaipc::Error::Interrupted) = outcome {
            if yields
                && is_paused(self.0)
                && !pipeline::is_only(self.0.upcast_ref(), ElementFlags::SINK)
            {
                // A sink that still played would render the very buffer that it needs to preroll.
                while is_changing_state(self.0) {
                    self.unlocked(|| std::thread::sleep(Duration::from_millis(1)))?;
                }
                // SAFETY: we hold the lock, which guards the field. After a very short spell of
                // playing, the base class takes the sink for prerolled, and would go on rendering.
                unsafe { (*self.0.as_ptr()).need_preroll |= i32::from(is_paused(self.0)) };
                break;
            }
            self.preroll()?;
            gst::log!(CAT, obj = self.0, "waiting for the subscribers or the GPU");
            publisher.set_interrupted(false);
            let unless_flushing = self.unlocked(&call);
            publisher.set_interrupted(true);
            outcome = unless_flushing?;
        }
        Ok(outcome?)
    }

    fn unlocked<T>(&self, action: impl FnOnce() -> T) -> Result<T, gst::FlowError> {
        let raw = self.0.as_ptr();
        // SAFETY: we hold the lock before and after, and it guards the field.
        unsafe {
            glib::ffi::g_mutex_unlock(&raw mut (*raw).preroll_lock);
            let outcome = action();
            glib::ffi::g_mutex_lock(&raw mut (*raw).preroll_lock);
            ((*raw).flushing == glib::ffi::GFALSE)
                .then_some(outcome)
                .ok_or(gst::FlowError::Flushing)
        }
    }
}

/// Whether the sink is meant to stay paused, and is not merely prerolling after a seek.
pub fn is_paused(sink: &BaseSink) -> bool {
    target_state(sink.upcast_ref()) == gst::State::Paused
}

/// The state that the application last asked for.
pub fn target_state(element: &gst::Element) -> gst::State {
    let _lock = element.object_lock();
    // SAFETY: the lock guards the field.
    unsafe { glib::translate::from_glib((*element.as_ptr()).target_state) }
}

/// Whether the pipeline is still passing a change of state on to its elements. Waiting for its
/// state lock instead would deadlock with a stop.
fn is_changing_state(sink: &BaseSink) -> bool {
    let Some(pipeline) = pipeline::top_level(sink.upcast_ref()) else { return false };
    // SAFETY: the lock is public, and is released at once.
    unsafe {
        let lock = &raw mut (*pipeline.as_ptr()).element.state_lock;
        let is_free = glib::ffi::g_rec_mutex_trylock(lock) != glib::ffi::GFALSE;
        if is_free {
            glib::ffi::g_rec_mutex_unlock(lock);
        }
        !is_free
    }
}
