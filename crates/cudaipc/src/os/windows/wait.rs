//! Waiting for handles and for time, and waking a thread that does.

use std::cell::Cell;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::null;
use std::time::Duration;

use smallvec::SmallVec;
use windows_sys::Win32::Foundation::WAIT_FAILED;
use windows_sys::Win32::System::Threading::{
    CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, CreateWaitableTimerExW, INFINITE, SetWaitableTimer,
    TIMER_ALL_ACCESS, WaitForMultipleObjects,
};

use super::handle::{AsHandle, BorrowedHandle, Handle, checked, opened};
pub(crate) use super::poller::Poller;
use super::signal::Signal;
use crate::{Error, Result};

/// A wait on a condition variable that is shorter than this would overrun by far, since it lasts
/// until the next tick of a 64 Hz clock. The GPU is polled at shorter intervals.
pub(crate) const SHORTEST_CONDVAR_WAIT: Duration = Duration::from_millis(3);

/// A handle that has input from when it is notified until it is drained.
pub(crate) struct EventFd(Signal);

impl EventFd {
    pub(crate) fn new() -> Result<Self> {
        Signal::new().map(Self)
    }

    pub(crate) fn notify(&self) {
        self.0.set_input(true);
    }

    /// Tells whether it had been notified.
    pub(crate) fn drain(&self) -> bool {
        self.0.set_input(false)
    }
}

impl AsHandle for EventFd {
    fn handle(&self) -> BorrowedHandle<'_> {
        self.0.handle()
    }
}

thread_local!(static TIMER: Cell<Option<Handle>> = Cell::default());

/// Sleeps until one of `handles` has input or the time is up.
pub(crate) fn wait<'a>(
    handles: impl IntoIterator<Item = BorrowedHandle<'a>>,
    timeout: Option<Duration>,
) -> Result<()> {
    let timer = timeout.map(start_timer).transpose().map_err(Error::os("set a timer"))?;
    let mut all: SmallVec<[_; 3]> = handles.into_iter().map(|it| it.as_raw_handle()).collect();
    all.extend(timer.as_ref().map(Handle::as_raw_handle));
    // SAFETY: there are that many handles, and they stay open during the call.
    let outcome = unsafe { WaitForMultipleObjects(all.len() as u32, all.as_ptr(), 0, INFINITE) };
    let outcome = checked((outcome != WAIT_FAILED).into());
    if timer.is_some() {
        let _ = TIMER.try_with(|it| it.set(timer));
    }
    outcome.map_err(Error::os("wait for a peer"))
}

/// The time-out of a wait itself would last until the next tick.
fn start_timer(timeout: Duration) -> io::Result<Handle> {
    // SAFETY: it is given no pointers, and the handle is new.
    let new =
        |flags| unsafe { opened(CreateWaitableTimerExW(null(), null(), flags, TIMER_ALL_ACCESS)) };
    let timer = match TIMER.try_with(Cell::take).unwrap_or_default() {
        Some(timer) => timer,
        // High resolution came with Windows 10 version 1803.
        None => new(CREATE_WAITABLE_TIMER_HIGH_RESOLUTION).or_else(|_| new(0))?,
    };
    // A negative time is counted from now, in steps of 100 ns.
    let due = -(timeout.as_nanos().div_ceil(100).clamp(1, 1 << 56) as i64);
    // SAFETY: the timer is open, and the pointer is valid for the read.
    checked(unsafe { SetWaitableTimer(timer.as_raw_handle(), &due, 0, None, null(), 0) })?;
    Ok(timer)
}
