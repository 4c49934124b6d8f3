//! What this process is known by, where it reports, and how it ends.

use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU32, Ordering};

/// The name that `ps` shows for this process.
pub(crate) fn process_name() -> String {
    std::fs::read_to_string("/proc/self/comm").unwrap_or_default().trim_end().into()
}

/// Writes to stderr, without the lock of `io::stderr`, which a forked child may find taken.
pub fn write_to_stderr(text: &str) {
    // SAFETY: the descriptor is only borrowed.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stderr.write_all(text.as_bytes());
}

/// Has `exit` call `handler` before all handlers that were registered so far.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // A handler cannot be taken back, and long before this many every library is loaded.
    static HANDLERS_LEFT: AtomicU32 = AtomicU32::new(1000);
    let take_one = |left: u32| left.checked_sub(1);
    if HANDLERS_LEFT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_ok() {
        // SAFETY: the handler cannot unwind, and the C library runs it before unloading this code.
        unsafe { libc::atexit(handler) };
    }
}
