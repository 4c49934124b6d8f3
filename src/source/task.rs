//! How other threads steer the streaming thread.
//!
//! That thread waits in two places only: here while a live source is paused, and in the subscriber
//! for the next item. Every change ends both waits, and the thread then looks at what has changed.

use std::sync::{Condvar, Mutex};

use cudaipc::Interrupter;

#[derive(Default)]
pub struct Task {
    control: Mutex<Control>,
    changed: Condvar,
}

#[derive(Default)]
pub struct Control {
    /// `None` while the pad is not active.
    pub interrupter: Option<Interrupter>,
    /// What `is-live` was when the pad became active.
    pub is_live: bool,
    pub is_playing: bool,
    pub is_flushing: bool,
    pub pending: Pending,
}

/// What has happened since the streaming thread last looked.
#[derive(Default)]
pub struct Pending {
    pub was_flushed: bool,
    pub was_paused: bool,
    /// `address`, `silence-timeout` or a property of the results has changed.
    pub has_new_addresses: bool,
    pub wants_key_frame: bool,
    /// The application's events, to be pushed in order with the frames.
    pub events: Vec<gst::Event>,
    pub eos: Option<gst::Event>,
}

impl Task {
    pub fn read<T>(&self, read: impl FnOnce(&Control) -> T) -> T {
        read(&self.control.lock().unwrap())
    }

    pub fn change(&self, change: impl FnOnce(&mut Control)) {
        let mut control = self.control.lock().unwrap();
        control.interrupter.iter().for_each(|interrupter| interrupter.set(true));
        change(&mut control);
        self.changed.notify_all();
    }

    /// Waits while a live source is paused. Its frames stay with the subscriber meanwhile, which
    /// skips those that have become stale by the time that we ask.
    pub fn wait_playing(&self) -> Result<Pending, gst::FlowError> {
        let mut control = self.control.lock().unwrap();
        loop {
            let Some(interrupter) = control.interrupter.as_ref().filter(|_| !control.is_flushing)
            else {
                return Err(gst::FlowError::Flushing);
            };
            if control.is_playing || !control.is_live || control.pending.eos.is_some() {
                if interrupter.is_set() {
                    interrupter.set(false);
                }
                return Ok(std::mem::take(&mut control.pending));
            }
            control = self.changed.wait(control).unwrap();
        }
    }
}
