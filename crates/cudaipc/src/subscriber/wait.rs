//! Waiting for one subscriber.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::connection::POLL_INTERVAL;
use super::{Item, Subscriber};
use crate::os::{self, BorrowedHandle, EventFd};
use crate::sync::Mutex;
use crate::{Error, Frame, Result, limits};

/// What to wait for before [`Subscriber::try_recv`] is worth calling again, for an event loop of
/// the caller's own: whichever of these comes first.
#[derive(Clone, Copy, Debug)]
pub struct Wait<'a> {
    /// This is readable. It changes when the subscriber reconnects.
    pub descriptor: Option<BorrowedHandle<'a>>,
    /// This is always false, since what a socket does not take is sent in the background.
    pub writable: bool,
    /// This much time has passed. It may be zero.
    pub timeout: Option<Duration>,
}

impl<'a> Wait<'a> {
    pub(crate) fn new(descriptor: Option<BorrowedHandle<'a>>, timeout: Option<Duration>) -> Self {
        Self { descriptor, writable: false, timeout }
    }
}

/// Ends a subscriber's waits from another thread.
#[derive(Clone)]
pub struct Interrupter(Arc<Switch>);

struct Switch {
    is_set: AtomicBool,
    eventfd: EventFd,
    /// Keeps the flag and the eventfd in step.
    changing: Mutex<()>,
}

impl Interrupter {
    pub(crate) fn new() -> Result<Self> {
        let (is_set, changing) = Default::default();
        Ok(Self(Arc::new(Switch { is_set, eventfd: EventFd::new()?, changing })))
    }

    /// While set, [`Subscriber::recv`] ends with [`Error::Interrupted`].
    pub fn set(&self, interrupted: bool) {
        let _changing = self.0.changing.lock();
        self.0.is_set.store(interrupted, Ordering::SeqCst);
        if interrupted { self.0.eventfd.notify() } else { _ = self.0.eventfd.drain() }
    }

    /// Whether it is set.
    pub fn is_set(&self) -> bool {
        self.0.is_set.load(Ordering::SeqCst)
    }

    pub(crate) fn handle(&self) -> BorrowedHandle<'_> {
        os::borrow(&self.0.eventfd)
    }
}

/// What is left of `timeout`, which began at `start`.
pub(super) fn time_left(start: Duration, timeout: Option<Duration>) -> Option<Duration> {
    timeout.map(|timeout| timeout.saturating_sub(os::now() - start))
}

impl Subscriber {
    /// What to wait for after [`try_recv`](Self::try_recv) gave `None`.
    pub fn wait(&self) -> Wait<'_> {
        let now = os::now();
        let mut wait = match &self.connection {
            _ if self.is_held_by_gates() => Wait::new(None, Some(POLL_INTERVAL)),
            _ if self.next.is_some() => Wait::new(None, Some(Duration::ZERO)),
            Some(connection) => connection.wait(now),
            None => self.search.wait(now),
        };
        if let Some(join) = self.join.as_ref().filter(|_| self.next.is_none()) {
            wait = join.wait(wait, now);
        }
        let left = self.search.since.and_then(|it| time_left(it, self.options.connection_timeout));
        let timeouts = [wait.timeout, left, self.gates.due_in(now), self.silence.due_in(now)];
        wait.timeout = timeouts.into_iter().flatten().min();
        wait
    }

    /// The next item. Ends with [`Error::Timeout`] or [`Error::Interrupted`] if none comes; after
    /// any other error the connection is closed, and the next call makes a new one.
    pub fn recv(&mut self, timeout: Option<Duration>) -> Result<Item> {
        let start = os::now();
        loop {
            if self.interrupter.is_set() {
                return Err(Error::Interrupted);
            } else if let Some(item) = self.try_recv()? {
                return Ok(item);
            }
            let left = time_left(start, timeout);
            if left == Some(Duration::ZERO) {
                return Err(Error::Timeout);
            } else if os::now() - start < self.options.busy_poll {
                continue;
            }
            let wait = self.wait();
            let sleep = wait.timeout.into_iter().chain(left).min();
            if sleep != Some(Duration::ZERO) {
                os::wait(wait.descriptor.into_iter().chain([self.interrupter.handle()]), sleep)?;
            }
        }
    }

    /// The next frame, passing over events and notices, or `None` at the end of the stream.
    pub fn next_frame(&mut self, timeout: Option<Duration>) -> Result<Option<Frame>> {
        self.next_frame_with(timeout, drop)
    }

    /// The same, but the events and notices go to `on_other`.
    pub fn next_frame_with(
        &mut self,
        timeout: Option<Duration>,
        mut on_other: impl FnMut(Item),
    ) -> Result<Option<Frame>> {
        // A flood of events must not keep the call past its time-out for long.
        let (start, mut late_items) = (os::now(), 0);
        while late_items <= limits::QUEUED_EVENTS {
            let left = time_left(start, timeout);
            match self.recv(left)? {
                Item::Frame(frame) => return Ok(Some(frame)),
                Item::End => return Ok(None),
                other => on_other(other),
            }
            late_items += usize::from(left == Some(Duration::ZERO));
        }
        Err(Error::Timeout)
    }
}
