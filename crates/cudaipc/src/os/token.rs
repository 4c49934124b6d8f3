//! Numbers by which processes and streams are told apart.

use std::hash::{BuildHasher, RandomState};

use super::PerProcess;

/// A number that tells this process from every other, in any PID namespace.
pub(crate) fn process_token() -> u64 {
    static SEED: PerProcess<RandomState> = PerProcess::new(RandomState::new);
    SEED.get().hash_one(std::process::id())
}

/// A number that no other call gives, in any process.
pub(crate) fn new_token() -> u64 {
    // A forked child has its parent's random state, but another process token.
    RandomState::new().hash_one(process_token())
}
