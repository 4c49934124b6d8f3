//! What an object is ready for. Threads wait for its event, and pollers are told of each change.

use std::os::windows::io::{AsHandle as _, AsRawHandle};
use std::ptr::null;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use windows_sys::Win32::System::Threading::{CreateEventW, ResetEvent, SetEvent};

use super::handle::{AsHandle, BorrowedHandle, Handle, opened};
use super::poller::Watches;
use crate::sync::Mutex;
use crate::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Readiness {
    /// A read would give something, if only the end.
    pub(super) has_input: bool,
    pub(super) has_room: bool,
    pub(super) has_hung_up: bool,
}

pub(super) struct Signal {
    pub(super) id: u64,
    /// It is set while there is input.
    event: Handle,
    /// It is taken before a poller's lock.
    state: Mutex<(Readiness, Vec<Weak<Watches>>)>,
}

/// An event that stays set until it is reset.
pub(super) fn new_event() -> Result<Handle> {
    // SAFETY: it is given no pointers, and the handle is new.
    unsafe { opened(CreateEventW(null(), 1, 0, null())) }.map_err(Error::os("create an event"))
}

impl Signal {
    pub(super) fn new() -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Self { id, event: new_event()?, state: Mutex::default() })
    }

    /// Gives what it was ready for before.
    pub(super) fn set(&self, new: Readiness) -> Readiness {
        let (readiness, pollers) = &mut *self.state.lock();
        let old = std::mem::replace(readiness, new);
        if new.has_input != old.has_input {
            let change = if new.has_input { SetEvent } else { ResetEvent };
            // SAFETY: the event is open.
            unsafe { change(self.event.as_raw_handle()) };
        }
        // Input that follows input is news to some.
        if new != old || new.has_input {
            pollers.retain(|it| it.upgrade().map(|poller| poller.tell(self.id, new)).is_some());
        }
        old
    }

    /// Tells whether it had input before.
    pub(super) fn set_input(&self, has_input: bool) -> bool {
        self.set(Readiness { has_input, ..Readiness::default() }).has_input
    }

    /// Tells `poller` what it is ready for, now and after each change.
    pub(super) fn report_to(&self, poller: &Arc<Watches>) {
        let (readiness, pollers) = &mut *self.state.lock();
        pollers.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(poller));
        pollers.push(Arc::downgrade(poller));
        poller.tell(self.id, *readiness);
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.state.lock().1.iter().filter_map(Weak::upgrade).for_each(|it| it.forget(self.id));
    }
}

impl AsHandle for Signal {
    fn handle(&self) -> BorrowedHandle<'_> {
        BorrowedHandle { handle: self.event.as_handle(), signal: Some(self) }
    }
}
