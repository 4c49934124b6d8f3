//! Waiting for subscribers in a way that never holds up a state change.
//!
//! The base class calls `unlock` for some changes only, and `unlock_stop` as soon as it has the
//! preroll lock, whether or not a wait has noticed. So no wait holds that lock, and an interruption
//! lasts until every wait has ended.

use std::sync::{Mutex, RwLock};

use cudaipc::Publisher;
use glib::translate::{IntoGlibPtr, ToGlibPtr};
use gst::prelude::*;
use gst_base::BaseSink;
use gst_base::prelude::*;

use crate::bus::{Error, Result};

#[derive(Default)]
pub struct Waits {
    /// Each wait holds this for reading.
    running: RwLock<()>,
    interrupting: Mutex<()>,
}

impl Waits {
    /// Ends the waits that are running.
    pub fn interrupt(&self, publisher: &Publisher) {
        let _alone = self.interrupting.lock().unwrap();
        publisher.set_interrupted(true);
        let _ended = self.running.write().unwrap();
        publisher.set_interrupted(false);
    }

    /// Runs a wait on a thread that does not hold the preroll lock.
    pub fn once(&self, sink: &BaseSink, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let _running = self.running.read().unwrap();
        if sink.sink_pad().pad_flags().contains(gst::PadFlags::FLUSHING) {
            return Err(gst::FlowError::Flushing.into());
        }
        wait()
    }

    /// Runs a wait that comes before the first buffer, on a thread that does not hold the preroll
    /// lock. The sink prerolls without a buffer first, so that the pipeline starts to play meanwhile.
    pub fn before_preroll(&self, sink: &BaseSink, wait: impl FnMut() -> Result<()>) -> Result<()> {
        let raw = sink.as_ptr();
        // SAFETY: the lock is held for the field and for both calls, which return with it held.
        unsafe {
            glib::ffi::g_mutex_lock(&raw mut (*raw).preroll_lock);
            let is_flushing = (*raw).flushing != glib::ffi::GFALSE;
            let playing = if is_flushing { Err(gst::FlowError::Flushing) } else { preroll(sink) };
            let outcome = playing.map_err(Error::from).and_then(|_| self.across_pauses(sink, wait));
            glib::ffi::g_mutex_unlock(&raw mut (*raw).preroll_lock);
            outcome
        }
    }

    /// Runs a wait, and again after each pause of the pipeline.
    ///
    /// # Safety
    /// This thread must hold the preroll lock, as it does in `render` and for serialized events.
    pub unsafe fn across_pauses(
        &self,
        sink: &BaseSink,
        mut wait: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let raw = sink.as_ptr();
        loop {
            let running = self.running.read().unwrap();
            // SAFETY: we hold the lock, and hold it again below, as for a wait on the clock.
            unsafe { glib::ffi::g_mutex_unlock(&raw mut (*raw).preroll_lock) };
            let outcome = wait();
            drop(running);
            // SAFETY: the lock guards the field.
            let is_flushing = unsafe {
                glib::ffi::g_mutex_lock(&raw mut (*raw).preroll_lock);
                (*raw).flushing != glib::ffi::GFALSE
            };
            if is_flushing {
                return Err(gst::FlowError::Flushing.into());
            } else if !matches!(outcome, Err(Error::Core(cudaipc::Error::Interrupted))) {
                return outcome;
            }
            // SAFETY: we hold the lock.
            unsafe { preroll(sink) }?;
        }
    }
}

/// Completes a state change that waits for data, and returns when the sink plays.
///
/// # Safety
/// This thread must hold the preroll lock.
pub unsafe fn preroll(sink: &BaseSink) -> Result<gst::FlowSuccess, gst::FlowError> {
    // SAFETY: the caller holds the lock, and with no object there is no buffer to show.
    unsafe {
        let flow = gst_base::ffi::gst_base_sink_do_preroll(sink.as_ptr(), std::ptr::null_mut());
        glib::translate::try_from_glib(flow)
    }
}

/// Makes an event that fails because the sink is flushing or stopping say so. The base class only
/// refuses it, which upstream takes for an error. That is rare unless events wait, as ours do.
pub fn tell_flushes_from_errors(sink: &BaseSink) {
    let pad = sink.sink_pad();
    // SAFETY: no other thread has the pad yet, and the base class has set its function.
    let base_event = unsafe { (*pad.as_ptr()).eventfunc }.expect("a sink takes events");
    let handle = move |pad: &gst::Pad, parent: Option<&gst::Object>, event: gst::Event| {
        let sink: &BaseSink =
            parent.and_then(|it| it.downcast_ref()).ok_or(gst::FlowError::Flushing)?;
        let (type_, is_serialized) = (event.type_(), event.is_serialized());
        // SAFETY: these are the arguments that the pad would give it.
        let is_taken =
            unsafe { base_event(pad.as_ptr(), parent.to_glib_none().0, event.into_glib_ptr()) };
        match type_ {
            _ if is_taken != glib::ffi::GFALSE => Ok(gst::FlowSuccess::Ok),
            _ if is_serialized && is_flushing(sink) => Err(gst::FlowError::Flushing),
            gst::EventType::Caps => Err(gst::FlowError::NotNegotiated),
            _ => Err(gst::FlowError::Error),
        }
    };
    // SAFETY: no other thread has the pad yet.
    unsafe { pad.set_event_full_function(handle) };
}

/// For a thread that does not hold the preroll lock.
fn is_flushing(sink: &BaseSink) -> bool {
    let raw = sink.as_ptr();
    // SAFETY: the lock guards the field.
    unsafe {
        glib::ffi::g_mutex_lock(&raw mut (*raw).preroll_lock);
        let is_flushing = (*raw).flushing != glib::ffi::GFALSE;
        glib::ffi::g_mutex_unlock(&raw mut (*raw).preroll_lock);
        is_flushing
    }
}

/// Whether no other element of the whole pipeline has to preroll.
pub fn is_only_sink(sink: &gst::Element) -> bool {
    let top = std::iter::successors(sink.parent(), |it| it.parent()).last();
    let Some(pipeline) = top.and_downcast::<gst::Bin>() else { return true };
    let is_other_sink = |it: gst::Element| {
        it != *sink && !it.is::<gst::Bin>() && it.element_flags().contains(gst::ElementFlags::SINK)
    };
    pipeline.iterate_recurse().find(is_other_sink).is_none()
}
