//! Counts the heap allocations of the whole process, plugins and C libraries included, by standing
//! in for glibc's entry points.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};

/// Off in timed trials, where threads would contend for the counter.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

macro_rules! counted {
    ($($name:ident = $real:ident($($argument:ident: $type:ty),+);)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),+) -> *mut c_void {
            unsafe extern "C" {
                fn $real($($argument: $type),+) -> *mut c_void;
            }
            if IS_COUNTING.load(Relaxed) {
                ALLOCATIONS.fetch_add(1, Relaxed);
            }
            // SAFETY: this is the function that the caller meant to call.
            unsafe { $real($($argument),+) }
        }
    )+};
}

counted! {
    malloc = __libc_malloc(size: usize);
    calloc = __libc_calloc(count: usize, size: usize);
    realloc = __libc_realloc(old: *mut c_void, size: usize);
}

/// Starts or stops counting.
pub fn count(on: bool) -> Result<()> {
    IS_COUNTING.store(on, Relaxed);
    let before = allocations();
    drop(gst::Buffer::with_size(1));
    ensure!(!on || allocations() > before, "GStreamer's allocations do not reach the counter");
    Ok(())
}

pub fn allocations() -> u64 {
    ALLOCATIONS.load(Relaxed)
}

pub fn used_bytes() -> u64 {
    // SAFETY: it takes nothing, and returns plain numbers.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as u64
}
