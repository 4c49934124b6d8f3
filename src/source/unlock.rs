//! Telling why the base class calls `unlock` and `unlock_stop`.
//!
//! Only a flush may interrupt the wait for a frame. To the base class, a stop or an EOS is one too.
//! But since 1.24 it also unlocks a live source for a pause, and has the streaming thread undo that
//! before its next `create`. If the pause is over before `create` has returned, the task stops for
//! good. And the late `unlock_stop` may cancel the `unlock` of a flush, which then waits for ever.
//!
//! So both calls are ignored, and `create` runs on through a pause, as it does before 1.24.

use std::cell::Cell;

/// What this thread has asked the base class to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Pause,
    Event,
}

thread_local! {
    static CURRENT: Cell<Option<Cause>> = const { Cell::new(None) };
}

impl Cause {
    /// Calls the base class for this cause.
    pub fn during<T>(self, call: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self));
        let outcome = call();
        CURRENT.set(outer);
        outcome
    }

    pub fn is_current(self) -> bool {
        CURRENT.get() == Some(self)
    }
}
