//! Host memory that another process can map: a sealed memfd.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};

use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

use super::handle;
use crate::error::require;
use crate::os::{PerProcess, Protection};
use crate::sync::Mutex;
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

impl Pages {
    /// Zeroed pages that we can write, and the descriptor to share them by.
    pub(crate) fn create(len: usize, protection: Protection) -> Result<(Arc<Self>, OwnedFd)> {
        let file = fs::memfd_create("cudaipc", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map(handle::opened)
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
        Ok((Arc::new(pages), file.map_err(Error::os("seal shared memory"))?))
    }

    /// Maps a peer's pages, once sure that it cannot shrink them, which would fault our reads.
    /// While the result has a clone, a forked child gets a copy of the pages in their place.
    pub(crate) fn import(file: &OwnedFd, len: usize, protection: Protection) -> Result<Arc<Self>> {
        let seals = match fs::fcntl_get_seals(file) {
            // It is a kind of file that has no seals, or only a path.
            Err(Errno::INVAL | Errno::BADF) => SealFlags::empty(),
            seals => seals.map_err(Error::os("inspect shared memory"))?,
        };
        require!(seals.contains(SealFlags::SHRINK), "a region's descriptor is no sealed memfd");
        let size = fs::fstat(file).map_err(Error::os("inspect shared memory"))?.st_size;
        require!(size as u64 >= len as u64, "a region of {len} bytes came with a file of {size}");
        let pages = Arc::new(Self::map(file.as_fd(), len, protection)?);
        let mut imported = IMPORTED.get().lock();
        if imported.len() == imported.capacity() {
            imported.retain(|pages| pages.strong_count() > 0);
        }
        imported.push(Arc::downgrade(&pages));
        Ok(pages)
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

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn private_copy(&self) -> Option<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the new mapping disturbs no other memory, and both are `len` bytes long.
        unsafe {
            let copy = mm::mmap_anonymous(ptr::null_mut(), self.len, access, MapFlags::PRIVATE);
            let start = NonNull::new(copy.ok()?.cast())?;
            start.copy_from_nonoverlapping(self.start, self.len);
            Some(Self { start, len: self.len })
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every borrow of it has ended.
        let _ = unsafe { mm::munmap(self.as_ptr().cast(), self.len) };
    }
}

static IMPORTED: PerProcess<Mutex<Vec<Weak<Pages>>>> = PerProcess::new(Mutex::default);

thread_local! {
    /// During a fork, the imported pages that are in use, each with its copy for the child.
    static COPIES: RefCell<Vec<(Arc<Pages>, Option<Pages>)>> = const { RefCell::new(Vec::new()) };
}

/// The copies are made before the fork, because afterwards the parent may return its frames.
pub(super) extern "C" fn before_fork() {
    let imported = IMPORTED.get().lock();
    let in_use = imported.iter().filter(|pages| pages.strong_count() > 1).filter_map(Weak::upgrade);
    let copies = in_use.map(|pages| (pages.clone(), pages.private_copy())).collect();
    let _ = COPIES.try_with(|it| it.replace(copies));
}

pub(super) extern "C" fn in_parent() {
    let _ = COPIES.try_with(RefCell::take);
}

pub(super) fn in_child() {
    for (pages, copy) in COPIES.try_with(RefCell::take).unwrap_or_default() {
        let (place, len) = (pages.as_ptr().cast(), pages.len);
        // SAFETY: the child has one thread, and the copy takes the place of equal bytes. With no
        // copy, a read faults, which is better than seeing another frame.
        unsafe {
            let move_over = |copy: &Pages| {
                mm::mremap_fixed(copy.as_ptr().cast(), len, len, MremapFlags::MAYMOVE, place).ok()
            };
            if copy.as_ref().and_then(move_over).is_none() {
                let _ = mm::mprotect(place, len, MprotectFlags::empty());
            }
        }
        std::mem::forget((pages, copy));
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
