//! Keeping clear of the limit on open descriptors.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit, as far as the hard one allows, if the `newest` descriptor is near it.
///
/// Every region has a descriptor, and stalled subscribers keep regions in use. The usual soft limit
/// of 1024 would let a few dozen of them stop the publisher.
pub(crate) fn make_room_after(newest: BorrowedFd<'_>) {
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else { return };
    if newest.as_raw_fd() as u64 > soft / 4 * 3 {
        let raised = soft.saturating_mul(2).min(maximum.unwrap_or(u64::MAX));
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum });
    }
}
