//! Waiting for descriptors and for time, and waking a thread that does.

use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{self, EventfdFlags, PollFd, PollFlags, Timespec, epoll};
use rustix::io::Errno;
use rustix::thread::{current_timer_slack, set_current_timer_slack};

use crate::{Error, Result};

/// A descriptor that is readable from when it is rung until it is silenced.
pub(crate) struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> Result<Self> {
        event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(Self)
            .map_err(Error::os("create an eventfd"))
    }

    pub fn ring(&self) {
        // This fails only if it is ringing already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        // This fails only if it is silent already.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor to wait on until it is readable or, if asked, writable.
pub(crate) fn watch(descriptor: BorrowedFd<'_>, writable: bool) -> PollFd<'_> {
    let also = if writable { PollFlags::OUT } else { PollFlags::empty() };
    PollFd::from_borrowed_fd(descriptor, PollFlags::IN | also)
}

/// Sleeps until a watched descriptor is ready, a signal arrives or the time is up.
pub(crate) fn wait(watched: &mut [PollFd<'_>], timeout: Option<Duration>) -> Result<()> {
    // The kernel's usual slack of 50 µs would triple the shortest naps.
    let is_short = timeout.is_some_and(|timeout| timeout < Duration::from_millis(1));
    let slack = is_short.then(current_timer_slack).and_then(Result::ok);
    if slack.is_some() {
        let _ = set_current_timer_slack(NonZeroU64::new(1_000));
    }
    let outcome = event::poll(watched, timespec(timeout).as_ref());
    if let Some(slack) = slack {
        let _ = set_current_timer_slack(NonZeroU64::new(slack));
    }
    match outcome {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(Error::os("wait for a peer")(error)),
    }
}

/// Sleeps for about that long, however short.
pub(crate) fn nap(time: Duration) {
    let _ = wait(&mut [], Some(time));
}

fn timespec(timeout: Option<Duration>) -> Option<Timespec> {
    timeout?.try_into().ok()
}

/// What a [`Poller`] wakes for. It always does for a hang-up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interest {
    HangUp,
    Input,
    InputOrRoom,
}

/// Waits on a changing set of descriptors, each known by a token.
pub(crate) struct Poller(OwnedFd);

impl Poller {
    pub fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(Self).map_err(Error::os("create an epoll"))
    }

    /// Starts to watch for input.
    pub fn add(&self, descriptor: impl AsFd, token: u64) -> Result<()> {
        epoll::add(&self.0, descriptor, epoll::EventData::new_u64(token), epoll::EventFlags::IN)
            .map_err(Error::os("watch a socket"))
    }

    /// Changes what to watch for.
    pub fn change(&self, descriptor: impl AsFd, token: u64, interest: Interest) -> Result<()> {
        let flags = match interest {
            Interest::HangUp => epoll::EventFlags::RDHUP,
            Interest::Input => epoll::EventFlags::IN,
            Interest::InputOrRoom => epoll::EventFlags::IN | epoll::EventFlags::OUT,
        };
        epoll::modify(&self.0, descriptor, epoll::EventData::new_u64(token), flags)
            .map_err(Error::os("watch a socket"))
    }

    /// Stops watching. Closing is not enough while a forked child still has the descriptor.
    pub fn remove(&self, descriptor: impl AsFd) {
        let _ = epoll::delete(&self.0, descriptor);
    }

    /// Sleeps like [`wait`], and replaces `ready` with the tokens of what is ready.
    pub fn wait(&self, timeout: Option<Duration>, ready: &mut Vec<u64>) {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 64];
        ready.clear();
        if let Ok((events, _)) = epoll::wait(&self.0, &mut events, timespec(timeout).as_ref()) {
            ready.extend(events.iter().map(|event| { event.data }.u64()));
        }
    }
}
