//! Memory of any kind that is mapped in this process, whoever allocated it.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::cuda::{Allocation, Context, ForeignAllocation, Opened, Registration, Virtual};
use crate::janitor::Deferred;
use crate::os::Pages;
use crate::{MemoryKind, Pointer};

pub(super) enum Storage {
    Host(Pages),
    /// Unregistered before it is unmapped.
    Pinned(Registration, Pages),
    /// Our own, which may still have a write queued on it.
    Created {
        idle: IdleOnDrop,
        mapping: Virtual,
    },
    /// A peer's. The loans on it have already waited for their readers.
    Imported(Virtual),
    Allocated(Allocation),
    Opened(Opened),
    Foreign(ForeignAllocation),
}

/// Waits for all work in a context when dropped, unless it is told that there is no need.
pub(super) struct IdleOnDrop {
    context: Context,
    is_needless: AtomicBool,
}

impl IdleOnDrop {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), is_needless: false.into() }
    }
}

impl Drop for IdleOnDrop {
    fn drop(&mut self) {
        if !*self.is_needless.get_mut() {
            let _ = self.context.synchronize();
        }
    }
}

/// Unmapped or freed in the background, since that may wait for the GPU.
pub(crate) struct Memory(Deferred<Storage>);

impl Memory {
    pub(super) fn new(storage: Storage) -> Self {
        Self(Deferred::new(storage))
    }

    pub fn free_without_waiting(&self) {
        if let Storage::Created { idle, .. } = &*self.0 {
            idle.is_needless.store(true, Ordering::Relaxed);
        }
    }

    pub fn kind(&self) -> MemoryKind {
        match *self.0 {
            Storage::Host(_) => MemoryKind::Host,
            Storage::Pinned(..) => MemoryKind::Pinned,
            Storage::Created { .. } | Storage::Imported(_) => MemoryKind::Mmap,
            Storage::Allocated(_) | Storage::Opened(_) | Storage::Foreign(_) => MemoryKind::Legacy,
        }
    }

    fn extent(&self) -> (Pointer, usize) {
        match &*self.0 {
            Storage::Host(pages) => (Pointer::Host(pages.as_ptr() as usize), pages.len()),
            Storage::Pinned(registration, pages) => {
                (Pointer::Device(registration.address()), pages.len())
            }
            Storage::Created { mapping: Virtual { address, len, .. }, .. }
            | Storage::Imported(Virtual { address, len, .. })
            | Storage::Allocated(Allocation { address, len, .. })
            | Storage::Opened(Opened { address, len, .. })
            | Storage::Foreign(ForeignAllocation { address, len, .. }) => {
                (Pointer::Device(*address), *len)
            }
        }
    }

    /// Its first byte: for the GPU if that can read it, and else for the CPU.
    pub fn start(&self) -> Pointer {
        self.extent().0
    }

    pub fn len(&self) -> usize {
        self.extent().1
    }

    /// Its host pages, if the CPU can read it.
    pub fn pages(&self) -> Option<&Pages> {
        match &*self.0 {
            Storage::Host(pages) | Storage::Pinned(_, pages) => Some(pages),
            _ => None,
        }
    }

    /// The fence word at `index`, if this is host memory that has one.
    pub fn word(&self, index: u32) -> Option<u32> {
        self.pages()?.word(index)
    }
}
