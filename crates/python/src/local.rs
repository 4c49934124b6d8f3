//! Values that a forked child inherits but must neither use nor drop.

use crate::errors::{Result, invalid};

/// Dropping a connection or a loan in a child would speak for the parent on its socket.
pub struct Local<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn get(&self) -> Result<&T> {
        if self.process != std::process::id() {
            return Err(invalid(
                "this object was made before a fork; make another in this process",
            ));
        }
        self.value.as_ref().ok_or_else(|| invalid("this subscriber or publisher is closed"))
    }

    pub fn get_mut(&mut self) -> Result<&mut T> {
        self.get()?;
        Ok(self.value.as_mut().expect("checked above"))
    }

    /// Gives the value once, and only to the process that made it.
    pub fn take(&mut self) -> Option<T> {
        self.value.take_if(|_| self.process == std::process::id())
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        drop(self.take());
        std::mem::forget(self.value.take());
    }
}
