//! Memory of any kind that is mapped in this process, whoever allocated it.

use std::any::Any;
use std::sync::Arc;

use super::{PrivateMemory, import};
use crate::background::Queue;
use crate::cuda::{Allocation, Context, Opened, Registration, Virtual};
use crate::os::{Pages, Protection, whole_pages};
use crate::sync::Mutex;
use crate::{MemoryKind, Pointer, Result};

/// Dropping it may wait for the GPU, so its owner does that on the [`cleanup_queue`].
pub(crate) enum Memory {
    Host(Arc<Pages>),
    Pinned(Registration),
    Virtual(Virtual),
    Allocated(Allocation),
    Opened(Opened),
    /// `cuMemAlloc` memory that something else in this process owns: its address and its size.
    Foreign(u64, usize),
    /// A copy of a frame that came in memory of that kind.
    Private(PrivateMemory, MemoryKind),
}

/// Where memory of that context, or host memory, is freed.
pub(crate) fn cleanup_queue(context: Option<&Context>) -> &Queue {
    context.map_or_else(|| Queue::host(), Context::cleanup_queue)
}

impl Memory {
    /// Memory that is not shared, and that can be read as memory of that kind can.
    pub(crate) fn private(kind: MemoryKind, context: Option<&Context>, len: usize) -> Result<Self> {
        match context.filter(|_| kind == MemoryKind::Pinned) {
            Some(context) => {
                let (pages, _) = Pages::create(whole_pages(len.max(1)), Protection::Writable)?;
                import::pinned(context, pages, Protection::Writable)
            }
            None => Ok(Self::Private(PrivateMemory::new(context, len)?, kind)),
        }
    }

    pub(crate) fn kind(&self) -> MemoryKind {
        match self {
            Self::Host(_) => MemoryKind::Host,
            Self::Pinned(_) => MemoryKind::Pinned,
            Self::Virtual(_) => MemoryKind::Mmap,
            Self::Allocated(_) | Self::Opened(_) | Self::Foreign(..) => MemoryKind::Legacy,
            Self::Private(_, kind) => *kind,
        }
    }

    fn extent(&self) -> (Pointer, usize) {
        match self {
            Self::Host(pages) => (Pointer::Host(pages.as_ptr() as usize), pages.len()),
            Self::Pinned(it) => (Pointer::Device(it.address), it.pages.len()),
            Self::Virtual(Virtual { address, len, .. })
            | Self::Allocated(Allocation { address, len, .. })
            | Self::Opened(Opened { address, len, .. })
            | Self::Foreign(address, len) => (Pointer::Device(*address), *len),
            Self::Private(memory, _) => (memory.start(), memory.size()),
        }
    }

    /// Its first byte: for the GPU if that can read it, and else for the CPU.
    pub(crate) fn start(&self) -> Pointer {
        self.extent().0
    }

    /// Its first byte for the CPU, if that can read it.
    pub(crate) fn host_start(&self) -> Option<*mut u8> {
        match self.start() {
            Pointer::Host(address) => Some(address as *mut u8),
            Pointer::Device(_) => self.pages().map(|pages| pages.as_ptr()),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.extent().1
    }

    /// Its shared host pages, if it has any.
    pub(crate) fn pages(&self) -> Option<&Arc<Pages>> {
        match self {
            Self::Host(pages) | Self::Pinned(Registration { pages, .. }) => Some(pages),
            _ => None,
        }
    }
}

/// Values that a caller caches on a region, at most one of each type.
#[derive(Default)]
pub(crate) struct Attachments(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Attachments {
    pub(crate) fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut values = self.0.lock();
        values.iter().find_map(|value| value.clone().downcast().ok()).unwrap_or_else(|| {
            let value = Arc::<T>::default();
            values.push(value.clone());
            value
        })
    }
}
