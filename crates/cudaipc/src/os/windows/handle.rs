//! What the OS calls an open pipe or piece of memory, and how its calls fail.

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{self as system, AsRawHandle, FromRawHandle, OwnedHandle, RawHandle};
use std::sync::Arc;

use windows_sys::Win32::Foundation::{
    ERROR_COMMITMENT_LIMIT, ERROR_NO_SYSTEM_RESOURCES, ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY,
    INVALID_HANDLE_VALUE,
};

use super::signal::Signal;
use crate::Remedy;

pub(crate) type Handle = OwnedHandle;

/// A handle. That of a [`Wait`](crate::Wait) is an event, for `WaitForMultipleObjects`.
#[derive(Clone, Copy)]
pub struct BorrowedHandle<'a> {
    pub(super) handle: system::BorrowedHandle<'a>,
    /// What a poller watches. Memory has none.
    pub(super) signal: Option<&'a Signal>,
}

impl AsRawHandle for BorrowedHandle<'_> {
    fn as_raw_handle(&self) -> RawHandle {
        self.handle.as_raw_handle()
    }
}

impl std::fmt::Debug for BorrowedHandle<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.handle.fmt(f)
    }
}

pub(crate) trait AsHandle {
    fn handle(&self) -> BorrowedHandle<'_>;
}

impl AsHandle for Handle {
    fn handle(&self) -> BorrowedHandle<'_> {
        BorrowedHandle { handle: system::AsHandle::as_handle(self), signal: None }
    }
}

impl AsHandle for BorrowedHandle<'_> {
    fn handle(&self) -> BorrowedHandle<'_> {
        *self
    }
}

impl<T: AsHandle> AsHandle for &T {
    fn handle(&self) -> BorrowedHandle<'_> {
        T::handle(self)
    }
}

impl<T: AsHandle> AsHandle for Arc<T> {
    fn handle(&self) -> BorrowedHandle<'_> {
        T::handle(self)
    }
}

pub(crate) fn borrow(handle: &impl AsHandle) -> BorrowedHandle<'_> {
    handle.handle()
}

/// The number by which another language knows a handle.
pub fn handle_number(handle: BorrowedHandle<'_>) -> isize {
    handle.as_raw_handle() as isize
}

/// Takes over the handle that a call has just returned, or gives that call's error.
///
/// # Safety
/// Nothing else may own it.
pub(super) unsafe fn opened(raw: RawHandle) -> io::Result<Handle> {
    if raw.is_null() || raw == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: passed on to the caller.
    Ok(unsafe { Handle::from_raw_handle(raw) })
}

/// What tells the file behind another library's handle from a later one. A mapping has no file.
pub(crate) fn file_of(_raw: u64) -> Option<(u64, u64)> {
    None
}

/// The outcome of a call that has just returned a `BOOL`.
pub(super) fn checked(has_succeeded: i32) -> io::Result<()> {
    if has_succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// An error's `WIN32_ERROR`.
pub(super) fn code(error: &io::Error) -> u32 {
    error.raw_os_error().unwrap_or(0) as u32
}

/// Text as Windows takes it.
pub(super) fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// What the user can do about a failed system call.
pub(crate) fn remedy(error: &io::Error) -> Option<Remedy> {
    let shortages = [
        ERROR_NOT_ENOUGH_MEMORY,
        ERROR_OUTOFMEMORY,
        ERROR_NO_SYSTEM_RESOURCES,
        ERROR_COMMITMENT_LIMIT,
    ];
    shortages.contains(&code(error)).then_some(Remedy::FreeHostMemory)
}
