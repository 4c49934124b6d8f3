//! Waiting for any number of signals, where Windows itself waits for at most 64 handles.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::handle::{AsHandle, BorrowedHandle};
use super::signal::{Readiness, Signal};
use super::wait::wait;
use crate::Result;
use crate::os::Interest;
use crate::sync::Mutex;

/// Waits on a changing set of handles, each known by a token.
pub(crate) struct Poller(Arc<Watches>);

pub(super) struct Watches {
    /// It has input while any watch is ready.
    signal: Signal,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The token and the interest for each signal's id.
    watched: HashMap<u64, (u64, Interest)>,
    /// The same for those that are ready.
    ready: BTreeMap<u64, (u64, Interest)>,
}

impl Watches {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let was_empty = state.ready.is_empty();
        change(&mut state);
        if state.ready.is_empty() != was_empty {
            self.signal.set_input(was_empty);
        }
    }

    pub(super) fn tell(&self, id: u64, readiness: Readiness) {
        self.change(|state| {
            let Some(&(token, interest)) = state.watched.get(&id) else { return };
            let is_ready = match interest {
                Interest::HangUp => readiness.has_hung_up,
                Interest::InputOrRoom => readiness.has_input || readiness.has_room,
                Interest::Input | Interest::InputOnce | Interest::NewInput => readiness.has_input,
            };
            if is_ready {
                state.ready.insert(id, (token, interest));
            } else {
                state.ready.remove(&id);
            }
        });
    }

    pub(super) fn forget(&self, id: u64) {
        self.change(|state| _ = (state.watched.remove(&id), state.ready.remove(&id)));
    }
}

impl AsHandle for Poller {
    fn handle(&self) -> BorrowedHandle<'_> {
        self.0.signal.handle()
    }
}

fn signal_of(handle: &impl AsHandle) -> &Signal {
    handle.handle().signal.expect("nobody waits for memory")
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Watches { signal: Signal::new()?, state: Mutex::default() })))
    }

    pub(crate) fn add(&self, handle: impl AsHandle, token: u64, interest: Interest) -> Result<()> {
        self.change(handle, token, interest)
    }

    /// Changes what to watch for, and starts to watch if it does not yet.
    pub(crate) fn change(&self, it: impl AsHandle, token: u64, interest: Interest) -> Result<()> {
        let signal = signal_of(&it);
        self.0.state.lock().watched.insert(signal.id, (token, interest));
        signal.report_to(&self.0);
        Ok(())
    }

    pub(crate) fn remove(&self, handle: impl AsHandle) {
        self.0.forget(signal_of(&handle).id);
    }

    /// Sleeps as [`wait`] does, and gives the tokens of what is ready.
    pub(crate) fn wait(&self, timeout: Option<Duration>) -> SmallVec<[u64; 8]> {
        if timeout != Some(Duration::ZERO) && self.0.state.lock().ready.is_empty() {
            let _ = wait([self.handle()], timeout);
        }
        let mut tokens = SmallVec::new();
        self.0.change(|State { watched, ready }| {
            ready.retain(|id, (token, interest)| {
                tokens.push(*token);
                if *interest == Interest::InputOnce {
                    watched.remove(id);
                }
                !matches!(interest, Interest::InputOnce | Interest::NewInput)
            });
        });
        tokens
    }
}
