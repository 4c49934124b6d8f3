//! Host memory that another process can map: a sealed memfd.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering, fence};

use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::error::require;
use crate::{Error, Result};

/// What subscribers can do to shared pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protection {
    ReadOnly,
    /// For drivers that can register only writable pages.
    Writable,
}

/// A shared mapping.
pub(crate) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and is reached only through raw pointers and atomics.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

impl Pages {
    /// Zeroed pages that we can write, and the descriptor to share them by.
    pub fn create(len: usize, protection: Protection) -> Result<(Self, OwnedFd)> {
        let file = fs::memfd_create("cudaipc", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(Error::os("create shared memory"))?;
        fs::ftruncate(&file, len as u64).map_err(Error::os("size shared memory"))?;
        let pages = Self::map(file.as_fd(), len, Protection::Writable)?;

        let fixed = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        let seal = |seals| fs::fcntl_add_seals(&file, seals);
        let file = match protection {
            Protection::Writable => seal(fixed).map(|()| file),
            Protection::ReadOnly => match seal(fixed | SealFlags::FUTURE_WRITE) {
                // That seal came with Linux 5.1.
                Err(Errno::INVAL) => seal(fixed).and_then(|()| reopen_read_only(&file)),
                sealed => sealed.map(|()| file),
            },
        };
        Ok((pages, file.map_err(Error::os("seal shared memory"))?))
    }

    /// Maps a peer's pages, once sure that it cannot shrink them, which would fault our reads.
    pub fn import(file: BorrowedFd<'_>, len: usize, protection: Protection) -> Result<Self> {
        let seals = fs::fcntl_get_seals(file).unwrap_or(SealFlags::empty());
        require!(seals.contains(SealFlags::SHRINK), "a region's descriptor is no sealed memfd");
        let size = fs::fstat(file).map_err(Error::os("inspect shared memory"))?.st_size;
        require!(size as u64 >= len as u64, "a region of {len} bytes came with a file of {size}");
        Self::map(file, len, protection)
    }

    fn map(file: BorrowedFd<'_>, len: usize, protection: Protection) -> Result<Self> {
        let access = match protection {
            Protection::ReadOnly => ProtFlags::READ,
            Protection::Writable => ProtFlags::READ | ProtFlags::WRITE,
        };
        // SAFETY: a new mapping at an address that the kernel chooses disturbs no other memory.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }
            .map_err(Error::os("map shared memory"))?;
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap never gives null"), len })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The 32-bit word at `index`. Whatever was written before that word is visible afterwards.
    pub fn word(&self, index: u32) -> Option<u32> {
        if index as usize >= self.len / size_of::<u32>() {
            return None;
        }
        // SAFETY: the word is aligned and inside the mapping, and a relaxed load is the one atomic
        // operation that is sound on read-only pages.
        let word = unsafe { AtomicU32::from_ptr(self.as_ptr().cast::<u32>().add(index as usize)) }
            .load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        Some(word)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every borrow of it has ended.
        let _ = unsafe { mm::munmap(self.as_ptr().cast(), self.len) };
    }
}

/// `len`, rounded up to the size of a page.
pub(crate) fn whole_pages(len: usize) -> usize {
    len.next_multiple_of(rustix::param::page_size())
}

fn reopen_read_only(file: &OwnedFd) -> Result<OwnedFd, Errno> {
    // Without write permission on the file, another user cannot reopen it for writing in turn.
    fs::fchmod(file, Mode::RUSR)?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}
