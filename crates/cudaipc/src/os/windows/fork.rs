//! What guards against a `fork` elsewhere. Windows has none.

use std::sync::OnceLock;

use crate::Result;

/// A static that is made on first use.
pub struct PerProcess<T: 'static> {
    value: OnceLock<&'static T>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    /// `make` runs once.
    pub const fn new(make: fn() -> T) -> Self {
        Self { value: OnceLock::new(), make }
    }

    /// This process's value.
    pub fn get(&self) -> &'static T {
        self.value.get_or_init(|| {
            // Each of our threads is started through one of these.
            super::process::stay_loaded();
            Box::leak(Box::new((self.make)()))
        })
    }
}

/// A value that only this process can use.
pub struct ProcessLocal<T>(T);

impl<T> ProcessLocal<T> {
    /// Ties `value` to this process.
    pub fn new(value: T) -> Self {
        Self(value)
    }

    /// The value.
    pub fn get(&self) -> Result<&T> {
        Ok(&self.0)
    }

    /// The value.
    pub fn into_inner(self) -> Option<T> {
        Some(self.0)
    }
}
