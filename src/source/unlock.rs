//! Which of the base class's calls to `unlock` and `unlock_stop` interrupt the wait for a frame.
//!
//! Those for a flush do, and a stop or an EOS is a flush to the base class. Since 1.24 it also
//! unlocks a live source for a pause, and has the streaming thread undo that before its next
//! `create`. Neither of these two calls is safe to obey. If the pause is over before `create` has
//! returned, the task stops for good. And the late `unlock_stop` may cancel the `unlock` of a
//! flush, which then waits for ever. So they are told apart by their threads, and ignored.

use std::sync::Mutex;
use std::thread::{self, ThreadId};

use cudaipc::Interrupter;

#[derive(Default)]
pub struct Unlocks(Mutex<State>);

#[derive(Default)]
struct State {
    interrupter: Option<Interrupter>,
    streaming: Option<ThreadId>,
    pausing: Option<ThreadId>,
    flushing: Option<ThreadId>,
}

impl Unlocks {
    pub fn set_interrupter(&self, interrupter: Option<Interrupter>) {
        self.0.lock().unwrap().interrupter = interrupter;
    }

    /// Notes that this thread has become the streaming thread, or is that no longer.
    pub fn set_streaming(&self, is_streaming: bool) {
        self.0.lock().unwrap().streaming = is_streaming.then(this_thread);
    }

    /// Runs the base class's change from PLAYING to PAUSED.
    pub fn while_pausing<T>(&self, pause: impl FnOnce() -> T) -> T {
        self.0.lock().unwrap().pausing = Some(this_thread());
        let outcome = pause();
        self.0.lock().unwrap().pausing = None;
        outcome
    }

    pub fn unlock(&self) {
        let (mut state, caller) = (self.0.lock().unwrap(), Some(this_thread()));
        if state.pausing != caller {
            state.set_flushing(caller);
        }
    }

    /// Tells whether a flush has ended.
    pub fn unlock_stop(&self) -> bool {
        let (mut state, caller) = (self.0.lock().unwrap(), Some(this_thread()));
        // A pad probe or a bus handler may flush from the streaming thread.
        let ends_flush = state.streaming != caller || state.flushing == caller;
        if ends_flush {
            state.set_flushing(None);
        }
        ends_flush
    }
}

impl State {
    fn set_flushing(&mut self, thread: Option<ThreadId>) {
        self.flushing = thread;
        self.interrupter.iter().for_each(|interrupter| interrupter.set(thread.is_some()));
    }
}

fn this_thread() -> ThreadId {
    thread::current().id()
}
