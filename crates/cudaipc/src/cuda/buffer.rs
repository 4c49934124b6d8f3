//! GPU memory that is not shared.

use super::{Context, DriverError};
use crate::Pointer;
use crate::janitor::Deferred;

/// GPU memory of this process alone. It takes no descriptor, and is freed in the background.
pub struct Buffer(Deferred<Allocated>);

struct Allocated {
    context: Context,
    address: u64,
    size: usize,
}

impl Buffer {
    /// `size` bytes, whose content is undefined.
    pub fn new(context: &Context, size: usize) -> Result<Self, DriverError> {
        let mut address = 0;
        // SAFETY: the context is current, and the pointer is valid for the write.
        unsafe { context.enter()?.driver.cuMemAlloc_v2(&mut address, size.max(1)) }?;
        Ok(Self(Deferred::new(Allocated { context: context.clone(), address, size })))
    }

    /// Its first byte.
    pub fn start(&self) -> Pointer {
        Pointer::Device(self.0.address)
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The context that it was made in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }
}

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and is freed once.
        self.context.clean_up(|driver| unsafe { driver.cuMemFree_v2(self.address) });
    }
}
