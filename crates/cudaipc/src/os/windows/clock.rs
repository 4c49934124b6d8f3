//! The clock that all processes on a machine share.

use std::time::Duration;

use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};

/// The machine's monotonic time, from the performance counter. It is the same in every process.
pub fn now() -> Duration {
    let (mut ticks, mut frequency) = (0, 1);
    // SAFETY: the pointers are valid for the writes, and neither call can fail.
    unsafe {
        QueryPerformanceCounter(&mut ticks);
        QueryPerformanceFrequency(&mut frequency);
    }
    let (ticks, frequency) = (ticks as u64, frequency as u64);
    Duration::new(ticks / frequency, (ticks % frequency * 1_000_000_000 / frequency) as u32)
}

/// The nanoseconds by which this process's own performance counter is ahead of [`now`].
pub fn clock_offset() -> i64 {
    0
}
