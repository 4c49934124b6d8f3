//! Descriptors that a forked child must not keep open.
//!
//! A child that goes on without `exec`, as Python's worker processes do, inherits our sockets and
//! locks. Peers would then not see this process die, and its address would stay taken.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

/// One bit for each descriptor number. A fork handler can take no lock.
static MARKED: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// In a forked child, this descriptor is `/dev/null`.
pub(super) struct Unshared(OwnedFd);

impl Unshared {
    pub fn new(descriptor: impl Into<OwnedFd>) -> Self {
        static REGISTERED: Once = Once::new();
        // SAFETY: the handler makes only calls that are safe after a fork.
        REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(let_go)) });
        let this = Self(descriptor.into());
        this.mark().inspect(|(word, bit)| _ = word.fetch_or(*bit, Ordering::SeqCst));
        this
    }

    fn mark(&self) -> Option<(&'static AtomicU64, u64)> {
        let number = self.0.as_raw_fd() as usize;
        Some((MARKED.get(number / 64)?, 1 << (number % 64)))
    }
}

impl Drop for Unshared {
    fn drop(&mut self) {
        self.mark().inspect(|(word, bit)| _ = word.fetch_and(!bit, Ordering::SeqCst));
    }
}

impl AsFd for Unshared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Replaces the descriptors, since their owners in the child still mean to close those numbers.
unsafe extern "C" fn let_go() {
    // SAFETY: these calls are async-signal-safe, and each marked number belongs to an `Unshared`.
    unsafe {
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        for (index, word) in MARKED.iter().enumerate() {
            let mut bits = word.swap(0, Ordering::SeqCst);
            while bits != 0 {
                let number = index as u32 * 64 + bits.trailing_zeros();
                libc::dup3(null, number as libc::c_int, libc::O_CLOEXEC);
                bits &= bits - 1;
            }
        }
        libc::close(null);
    }
}
