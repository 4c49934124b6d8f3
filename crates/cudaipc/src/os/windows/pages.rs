//! Host memory that another process can map: an unnamed file mapping, whose size cannot change.

use std::os::windows::io::AsRawHandle;
use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;

use windows_sys::Win32::Foundation::{
    DuplicateHandle, ERROR_ACCESS_DENIED, ERROR_INVALID_HANDLE, INVALID_HANDLE_VALUE,
};
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_READ, FILE_MAP_WRITE, MEM_COMMIT, MEMORY_BASIC_INFORMATION,
    MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile, PAGE_READWRITE, UnmapViewOfFile, VirtualQuery,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::handle::{Handle, checked, code, opened};
use crate::error::require;
use crate::os::Protection;
use crate::{Error, Result};

/// A shared mapping.
pub(crate) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and is reached only through raw pointers and atomics.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

fn access(protection: Protection) -> u32 {
    match protection {
        Protection::ReadOnly => FILE_MAP_READ,
        Protection::Writable => FILE_MAP_READ | FILE_MAP_WRITE,
    }
}

impl Pages {
    /// Zeroed pages that we can write, and the handle to share them by, which allows no more than
    /// `protection`.
    pub(crate) fn create(len: usize, protection: Protection) -> Result<(Arc<Self>, Handle)> {
        let (high, low) = ((len as u64 >> 32) as u32, len as u32);
        // SAFETY: it is given no pointers, and the handle is new.
        let file = unsafe {
            opened(CreateFileMappingW(
                INVALID_HANDLE_VALUE,
                null(),
                PAGE_READWRITE,
                high,
                low,
                null(),
            ))
        };
        let file = file.map_err(Error::os("create shared memory"))?;
        let pages = Self::map(&file, len, Protection::Writable);
        let pages = pages.map_err(Error::os("map shared memory"))?;
        let (file, access, mut shared) = (file.as_raw_handle(), access(protection), null_mut());
        // SAFETY: the pointer is valid for the write, and the duplicate is new.
        let shared = unsafe {
            let us = GetCurrentProcess();
            checked(DuplicateHandle(us, file, us, &mut shared, access, 0, 0))
                .and_then(|()| opened(shared))
        };
        Ok((Arc::new(pages), shared.map_err(Error::os("restrict shared memory"))?))
    }

    /// Maps a peer's pages, once sure that all of them exist, since a read of any other would fault.
    pub(crate) fn import(file: &Handle, len: usize, protection: Protection) -> Result<Arc<Self>> {
        let pages = Self::map(file, len, protection);
        let is_refused = |error| matches!(code(error), ERROR_ACCESS_DENIED | ERROR_INVALID_HANDLE);
        require!(
            !pages.as_ref().is_err_and(is_refused),
            "a region's handle is no file mapping of {len} bytes"
        );
        let pages = pages.map_err(Error::os("map shared memory"))?;
        let mut range = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: the pointer is valid for a write of that size.
        unsafe { VirtualQuery(pages.as_ptr().cast(), &mut range, size_of_val(&range)) };
        require!(
            range.State == MEM_COMMIT && range.RegionSize >= len,
            "a region of {len} bytes has pages that are not committed"
        );
        Ok(Arc::new(pages))
    }

    fn map(file: &Handle, len: usize, protection: Protection) -> std::io::Result<Self> {
        // SAFETY: a new mapping at an address that the kernel chooses disturbs no other memory.
        let view = unsafe { MapViewOfFile(file.as_raw_handle(), access(protection), 0, 0, len) };
        let start = NonNull::new(view.Value.cast()).ok_or_else(std::io::Error::last_os_error)?;
        Ok(Self { start, len })
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every borrow of it has ended.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.as_ptr().cast() }) };
    }
}

/// `len`, rounded up to the size of a page, which is the same on every Windows.
pub(crate) fn whole_pages(len: usize) -> usize {
    len.next_multiple_of(4096)
}
