//! The clock that all processes on a machine share.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::os::PerProcess;

/// The machine's monotonic time. It is the same in every process, whatever its time namespace.
pub fn now() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    let nanoseconds = time.tv_sec * 1_000_000_000 + time.tv_nsec - clock_offset();
    Duration::from_nanos(nanoseconds.try_into().unwrap_or(0))
}

/// The nanoseconds by which this process's own monotonic clock is ahead of [`now`].
pub fn clock_offset() -> i64 {
    static NAMESPACE_OFFSET: PerProcess<i64> = PerProcess::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        monotonic_offset(&offsets).unwrap_or(0)
    });
    *NAMESPACE_OFFSET.get()
}

fn monotonic_offset(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(str::parse::<i64>);
    Some(numbers.next()?.ok()? * 1_000_000_000 + numbers.next()?.ok()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_offset_of_a_time_namespace_is_read_in_nanoseconds() {
        let offsets = "monotonic         -2   500000000\nboottime           7         0\n";
        assert_eq!(super::monotonic_offset(offsets), Some(-1_500_000_000));
    }
}
