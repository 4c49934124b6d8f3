//! Waiting for descriptors and for time, and waking a thread that does.

use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{self, EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::thread::{current_timer_slack, set_current_timer_slack};
use smallvec::SmallVec;

use super::fork::CloseOnFork;
use crate::os::Interest;
use crate::{Error, Result};

/// A wait on a condition variable that is shorter than this would overrun by far. None does here.
pub(crate) const SHORTEST_CONDVAR_WAIT: Duration = Duration::ZERO;

/// A descriptor that is readable from when it is notified until it is drained.
pub(crate) struct EventFd(CloseOnFork);

impl EventFd {
    pub(crate) fn new() -> Result<Self> {
        let eventfd = event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self(CloseOnFork::new(eventfd.map_err(Error::os("create an eventfd"))?)))
    }

    pub(crate) fn notify(&self) {
        // This fails only if it is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Tells whether it had been notified.
    pub(crate) fn drain(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until one of `handles` is readable, a signal arrives or the time is up.
pub(crate) fn wait<'a>(
    handles: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Result<()> {
    let watch = |handle| PollFd::from_borrowed_fd(handle, PollFlags::IN);
    let mut watched: SmallVec<[_; 2]> = handles.into_iter().map(watch).collect();
    // The kernel's usual slack of 50 µs would triple the shortest sleeps.
    let is_short = timeout.is_some_and(|timeout| timeout < Duration::from_millis(1));
    let slack = is_short.then(current_timer_slack).and_then(Result::ok);
    if slack.is_some() {
        let _ = set_current_timer_slack(NonZeroU64::new(1_000));
    }
    let outcome = event::poll(&mut watched, timespec(timeout).as_ref());
    if let Some(slack) = slack {
        let _ = set_current_timer_slack(NonZeroU64::new(slack));
    }
    match outcome {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(Error::os("wait for a peer")(error)),
    }
}

fn timespec(timeout: Option<Duration>) -> Option<Timespec> {
    timeout?.try_into().ok()
}

impl Interest {
    fn flags(self) -> EventFlags {
        match self {
            Self::HangUp => EventFlags::RDHUP,
            Self::Input => EventFlags::IN,
            Self::InputOrRoom => EventFlags::IN | EventFlags::OUT,
            Self::InputOnce => EventFlags::IN | EventFlags::ONESHOT,
            Self::NewInput => EventFlags::IN | EventFlags::ET,
        }
    }
}

/// Waits on a changing set of descriptors, each known by a token.
pub(crate) struct Poller(CloseOnFork);

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC);
        Ok(Self(CloseOnFork::new(epoll.map_err(Error::os("create an epoll"))?)))
    }

    pub(crate) fn add(&self, handle: impl AsFd, token: u64, interest: Interest) -> Result<()> {
        epoll::add(&self.0, handle, EventData::new_u64(token), interest.flags())
            .map_err(Error::os("watch a socket"))
    }

    /// Changes what to watch for, and starts to watch if it does not yet.
    pub(crate) fn change(&self, handle: impl AsFd, token: u64, interest: Interest) -> Result<()> {
        match epoll::modify(&self.0, &handle, EventData::new_u64(token), interest.flags()) {
            Err(Errno::NOENT) => self.add(handle, token, interest),
            outcome => outcome.map_err(Error::os("watch a socket")),
        }
    }

    /// Stops watching. Closing is not enough while a forked child still has the descriptor.
    pub(crate) fn remove(&self, handle: impl AsFd) {
        let _ = epoll::delete(&self.0, handle);
    }

    /// Sleeps as [`wait`] does, and gives the tokens of what is ready.
    pub(crate) fn wait(&self, mut timeout: Option<Duration>) -> SmallVec<[u64; 8]> {
        // epoll itself would round the time up to a whole millisecond.
        if timeout.is_some_and(|it| !it.is_zero()) && wait([self.0.as_fd()], timeout).is_ok() {
            timeout = Some(Duration::ZERO);
        }
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 256];
        match epoll::wait(&self.0, &mut events, timespec(timeout).as_ref()) {
            Ok((events, _)) => events.iter().map(|event| { event.data }.u64()).collect(),
            Err(_) => SmallVec::new(),
        }
    }
}
