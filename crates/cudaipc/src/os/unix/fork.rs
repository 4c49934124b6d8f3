//! Surviving a `fork` that no `exec` follows, as in Python's worker processes.
//!
//! The child has none of our threads, and inherits our locks in whatever state they were. So it
//! starts with new global state ([`PerProcess`]), leaves the parent's objects alone
//! ([`ProcessLocal`]), and closes the parent's sockets ([`CloseOnFork`]). Frames in host memory
//! that the parent holds become private copies, since the parent may return them at any time.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering};

use super::{handle, pages};
use crate::{Error, Result};

/// How many forks lie between this process and the one that loaded the library.
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// One bit for each descriptor that a child closes. A fork handler can take no lock.
static MARKED: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

fn generation() -> u32 {
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLERS.load(Ordering::Relaxed) && !HAS_HANDLERS.swap(true, Ordering::SeqCst) {
        // SAFETY: the handlers cannot unwind, and the child's takes no lock.
        unsafe {
            libc::pthread_atfork(Some(pages::before_fork), Some(pages::in_parent), Some(in_child))
        };
    }
    GENERATION.load(Ordering::Relaxed)
}

/// Descriptors are replaced and not closed, since their owners still mean to close those numbers.
unsafe extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    pages::in_child();
    // SAFETY: these calls are async-signal-safe, and each marked number is a `CloseOnFork`.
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

/// A static that is made on first use, and again in a forked child.
pub struct PerProcess<T: 'static> {
    /// The value with the generation that it was made in. It is never freed.
    current: AtomicPtr<(u32, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    /// `make` may run on several threads at once, and then all but one of its values are dropped.
    pub const fn new(make: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), make }
    }

    /// This process's value.
    pub fn get(&self) -> &'static T {
        loop {
            let (known, generation) = (self.current.load(Ordering::Acquire), generation());
            // SAFETY: the pointer is null, or to a box that is never freed.
            if let Some((_, value)) = unsafe { known.as_ref() }.filter(|it| it.0 == generation) {
                return value;
            }
            let new = Box::into_raw(Box::new((generation, (self.make)())));
            let stored =
                self.current.compare_exchange(known, new, Ordering::AcqRel, Ordering::Acquire);
            if stored.is_err() {
                // SAFETY: no other thread has seen the box.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

/// A value that a forked child can neither use nor drop. Doing so would speak for the parent on its
/// socket, or wait for a lock that one of the parent's threads holds.
pub struct ProcessLocal<T> {
    /// Present until dropped.
    value: Option<T>,
    generation: u32,
}

impl<T> ProcessLocal<T> {
    /// Ties `value` to this process.
    pub fn new(value: T) -> Self {
        Self { value: Some(value), generation: generation() }
    }

    /// The value, unless this is a forked child.
    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.generation == generation()).ok_or_else(|| {
            Error::Invalid(
                "this object was made before a fork; make another in this process".into(),
            )
        })
    }

    /// The value, unless this is a forked child.
    pub fn into_inner(mut self) -> Option<T> {
        self.value.take_if(|_| self.generation == generation())
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        std::mem::forget(self.value.take_if(|_| self.generation != generation()));
    }
}

/// A descriptor that is `/dev/null` in a forked child. Otherwise peers would not see the parent
/// die, and its address would stay taken.
pub(super) struct CloseOnFork(OwnedFd);

impl CloseOnFork {
    pub(super) fn new(descriptor: impl Into<OwnedFd>) -> Self {
        generation();
        let this = Self(handle::opened(descriptor.into()));
        if let Some((word, bit)) = this.mark() {
            word.fetch_or(bit, Ordering::SeqCst);
        }
        this
    }

    fn mark(&self) -> Option<(&'static AtomicU64, u64)> {
        let number = self.0.as_raw_fd() as usize;
        Some((MARKED.get(number / 64)?, 1 << (number % 64)))
    }
}

impl Drop for CloseOnFork {
    fn drop(&mut self) {
        if let Some((word, bit)) = self.mark() {
            word.fetch_and(!bit, Ordering::SeqCst);
        }
    }
}

impl AsFd for CloseOnFork {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
