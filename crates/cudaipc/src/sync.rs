//! Locks. They are the standard library's, which keep no global state that a fork could corrupt.

pub(crate) use std::sync::MutexGuard;
use std::sync::{Condvar, PoisonError};
use std::time::Duration;

/// A mutex that stays usable after a panic, so that one failed call does not fail all later ones.
#[derive(Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits until `condition` is signalled, or for at most `timeout`.
pub(crate) fn wait<'a, T>(
    condition: &Condvar,
    guard: MutexGuard<'a, T>,
    timeout: Option<Duration>,
) -> MutexGuard<'a, T> {
    let timeout = timeout.unwrap_or(Duration::MAX);
    condition.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0
}
