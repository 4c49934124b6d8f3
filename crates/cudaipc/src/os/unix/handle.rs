//! What the OS calls an open socket or piece of memory, and the limit on how many there may be.

use std::io;
pub(crate) use std::os::fd::AsFd as AsHandle;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Remedy;

pub(crate) type Handle = OwnedFd;
pub(crate) type BorrowedHandle<'a> = BorrowedFd<'a>;

pub(crate) fn borrow(handle: &impl AsHandle) -> BorrowedHandle<'_> {
    handle.as_fd()
}

/// The number by which another language knows a handle.
pub fn handle_number(handle: BorrowedHandle<'_>) -> isize {
    handle.as_raw_fd() as isize
}

/// What tells the file behind another library's handle from one that later has the same number.
pub(crate) fn file_of(raw: u64) -> Option<(u64, u64)> {
    let mut status = std::mem::MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: any number may be asked about, and zeros are a valid status.
    let (outcome, status) =
        unsafe { (libc::fstat(raw.try_into().ok()?, status.as_mut_ptr()), status.assume_init()) };
    (outcome == 0).then_some((status.st_dev, status.st_ino))
}

/// Passes a new descriptor on, and raises the limit if it is near. A stream takes about a dozen, so
/// the usual soft limit of 1024 would allow fewer than a hundred streams.
pub(super) fn opened(handle: Handle) -> Handle {
    let soft_limit = getrlimit(Resource::Nofile).current;
    if soft_limit.is_some_and(|limit| handle.as_raw_fd() as u64 > limit / 4 * 3) {
        raise_limit();
    }
    handle
}

/// Doubles the soft limit on descriptors as far as the hard one allows, and tells whether it rose.
pub(super) fn raise_limit() -> bool {
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else { return false };
    let raised = soft.saturating_mul(2).min(maximum.unwrap_or(u64::MAX));
    let has_risen = raised > soft
        && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok();
    if has_risen {
        log::info!("raised this process's soft limit on file descriptors to {raised}");
    }
    has_risen
}

/// What the user can do about a failed system call.
pub(crate) fn remedy(error: &io::Error) -> Option<Remedy> {
    match error.raw_os_error()? {
        libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS => Some(Remedy::RaiseDescriptorLimit),
        libc::ENOMEM | libc::ENOSPC => Some(Remedy::FreeHostMemory),
        _ => None,
    }
}
