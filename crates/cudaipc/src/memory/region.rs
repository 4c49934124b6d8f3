//! One shareable allocation of this process.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::{Attachments, Memory, cleanup_queue};
use crate::background::Deferred;
use crate::cuda::{Context, LegacyHandle};
use crate::os::{Handle, PerProcess};
use crate::sync::Mutex;
use crate::{MemoryKind, Pointer};

/// An allocation that can be lent to subscribers. Each maps it once, and keeps it mapped until the
/// last clone of this value is gone.
#[derive(Clone)]
pub struct Region(Arc<Inner>);

struct Inner {
    exported: Arc<Deferred<Exported>>,
    watchers: Mutex<Vec<Weak<dyn Watcher>>>,
}

/// The part of a region that a publisher keeps until every subscriber has unmapped it.
pub(crate) struct Exported {
    /// Never used twice in a process, unlike handles and addresses.
    pub id: u64,
    // Dropped before the memory that they may refer to.
    attachments: Attachments,
    pub memory: Memory,
    pub shared_by: SharedBy,
    pub context: Option<Context>,
}

/// What another process maps a region by.
pub(crate) enum SharedBy {
    Handle(Handle),
    Legacy(LegacyHandle),
}

/// Is told when a region's last clone is gone. That may happen on any thread.
pub(crate) trait Watcher: Send + Sync {
    fn retire(&self, region: u64);
}

/// The regions that we allocated, by the address of their first byte.
static ALLOCATED: PerProcess<Mutex<BTreeMap<u64, Weak<Inner>>>> = PerProcess::new(Mutex::default);

impl Region {
    pub(super) fn new(memory: Memory, shared_by: SharedBy, context: Option<Context>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        log::debug!("region {id} has {} bytes of {} memory", memory.len(), memory.kind());
        let queue = cleanup_queue(context.as_ref()).clone();
        let exported =
            Exported { id, attachments: Attachments::default(), memory, shared_by, context };
        let exported = Arc::new(Deferred::new(exported, &queue));
        Self(Arc::new(Inner { exported, watchers: Mutex::default() }))
    }

    /// Lets [`find`](Self::find) find it.
    pub(super) fn indexed(self) -> Self {
        let mut allocated = ALLOCATED.get().lock();
        allocated.retain(|_, region| region.strong_count() > 0);
        allocated.extend(self.starts().map(|start| (start, Arc::downgrade(&self.0))));
        drop(allocated);
        self
    }

    /// Pinned memory may have one address for the CPU and another for the GPU.
    fn starts(&self) -> impl Iterator<Item = u64> {
        [Some(self.start()), self.host_start()].into_iter().flatten().map(Pointer::address)
    }

    /// The region from an [`Allocator`](crate::Allocator) that `pointer` points into, and how far.
    pub(crate) fn find(pointer: Pointer) -> Option<(Self, usize)> {
        let address = pointer.address();
        let allocated = ALLOCATED.get().lock();
        let mut below = allocated.range(..=address).rev();
        let (start, region) = below.find_map(|(start, it)| Some((*start, Self(it.upgrade()?))))?;
        drop(allocated);
        let offset = (address - start) as usize;
        (offset < region.size()).then_some((region, offset))
    }

    /// Its kind of memory.
    pub fn kind(&self) -> MemoryKind {
        self.memory().kind()
    }

    /// Its size in bytes, which may be more than was asked for.
    pub fn size(&self) -> usize {
        self.memory().len()
    }

    /// Its first byte: for the GPU if that can reach it, and else for the CPU.
    pub fn start(&self) -> Pointer {
        self.memory().start()
    }

    /// Its first byte for the CPU, if that can reach it.
    pub fn host_start(&self) -> Option<Pointer> {
        self.memory().host_start().map(|start| Pointer::Host(start as usize))
    }

    /// The context that it was made in, unless it is host memory.
    pub fn context(&self) -> Option<&Context> {
        self.0.exported.context.as_ref()
    }

    /// The region's one value of type `T`, made on first use and dropped, in the background, before
    /// the memory is freed. It must not hold the region.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.0.exported.attachments.get()
    }

    /// Lets it be freed without a wait for its whole context.
    pub(crate) fn mark_unused_by_gpu(&self) {
        if let Memory::Virtual(mapping) = self.memory() {
            mapping.may_be_in_use.store(false, Ordering::Relaxed);
        }
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.0.exported.memory
    }

    pub(crate) fn exported(&self) -> &Arc<Deferred<Exported>> {
        &self.0.exported
    }

    pub(crate) fn watch(&self, watcher: Weak<dyn Watcher>) {
        let mut watchers = self.0.watchers.lock();
        watchers.retain(|watcher| watcher.strong_count() > 0);
        watchers.push(watcher);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        for watcher in self.watchers.lock().iter().filter_map(Weak::upgrade) {
            watcher.retire(self.exported.id);
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({}: {} bytes of {} memory)", self.0.exported.id, self.size(), self.kind())
    }
}
