//! Waiting for one subscriber or for many.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Item, Subscriber};
use crate::os::{self, Bell};
use crate::{Error, Result};

/// What to wait for before [`Subscriber::try_recv`] is worth calling again, for an event loop of
/// the caller's own: whichever of these comes first.
#[derive(Clone, Copy, Debug)]
pub struct Wait<'a> {
    /// This is readable. It changes when the subscriber reconnects.
    pub descriptor: Option<BorrowedFd<'a>>,
    /// If set, the descriptor being writable counts too.
    pub writable: bool,
    /// This much time has passed. It may be zero.
    pub timeout: Option<Duration>,
}

/// Ends a subscriber's waits from another thread.
#[derive(Clone)]
pub struct Interrupter(Arc<Switch>);

struct Switch {
    is_set: AtomicBool,
    bell: Bell,
    /// Keeps the flag and the bell in step.
    changing: Mutex<()>,
}

impl Interrupter {
    pub(super) fn new() -> Result<Self> {
        let switch = Switch { is_set: false.into(), bell: Bell::new()?, changing: Mutex::new(()) };
        Ok(Self(Arc::new(switch)))
    }

    /// While set, [`Subscriber::recv`] ends with [`Error::Interrupted`].
    pub fn set(&self, interrupted: bool) {
        let _changing = self.0.changing.lock();
        self.0.is_set.store(interrupted, Ordering::SeqCst);
        if interrupted { self.0.bell.ring() } else { self.0.bell.silence() }
    }

    fn is_set(&self) -> bool {
        self.0.is_set.load(Ordering::SeqCst)
    }
}

impl Subscriber {
    /// What to wait for after [`try_recv`](Self::try_recv) gave `None`.
    pub fn wait(&self) -> Wait<'_> {
        let now = os::now();
        let mut wait = match &self.connection {
            Some(connection) => connection.wait(now),
            None => {
                let next_try = self.search.as_ref().map_or(now, |search| search.next_try);
                Wait {
                    descriptor: None,
                    writable: false,
                    timeout: Some(next_try.saturating_sub(now)),
                }
            }
        };
        if let (Some(search), Some(limit)) = (&self.search, self.options.connection_timeout) {
            let left = limit.saturating_sub(now - search.since);
            wait.timeout = Some(wait.timeout.map_or(left, |timeout| timeout.min(left)));
        }
        wait
    }

    /// The next item or error of any of `subscribers`, with the index of the one that had it.
    /// Earlier ones come first. The outer error is a time-out or an interruption.
    pub fn recv_any(
        subscribers: &mut [&mut Subscriber],
        timeout: Option<Duration>,
    ) -> Result<(usize, Result<Item>)> {
        let start = os::now();
        let busy_poll = subscribers.iter().map(|it| it.options.busy_poll).max().unwrap_or_default();
        loop {
            for (index, subscriber) in subscribers.iter_mut().enumerate() {
                if subscriber.interrupter.is_set() {
                    return Err(Error::Interrupted);
                }
                if let Some(outcome) = subscriber.try_recv().transpose() {
                    return Ok((index, outcome));
                }
            }
            let waited = os::now() - start;
            let left = timeout.map(|timeout| timeout.saturating_sub(waited));
            if left == Some(Duration::ZERO) {
                return Err(Error::Timeout);
            }
            if waited < busy_poll { std::hint::spin_loop() } else { sleep(subscribers, left)? }
        }
    }
}

/// Sleeps until one of `subscribers` may have something, for at most `timeout`.
fn sleep(subscribers: &[&mut Subscriber], mut timeout: Option<Duration>) -> Result<()> {
    let mut watched = smallvec::SmallVec::<[_; 2]>::new();
    for subscriber in subscribers {
        let wait = subscriber.wait();
        timeout = timeout.into_iter().chain(wait.timeout).min();
        watched.push(os::watch(subscriber.interrupter.0.bell.as_fd(), false));
        watched.extend(wait.descriptor.map(|descriptor| os::watch(descriptor, wait.writable)));
    }
    if timeout == Some(Duration::ZERO) {
        return Ok(());
    }
    os::wait(&mut watched, timeout)
}
