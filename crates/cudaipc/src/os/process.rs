//! What this process is known by.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// A number that tells this process from every other, in any PID namespace.
pub(crate) fn process_token() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id())
}

/// The name that `ps` shows for this process.
pub(crate) fn process_name() -> String {
    std::fs::read_to_string("/proc/self/comm").unwrap_or_default().trim_end().into()
}
