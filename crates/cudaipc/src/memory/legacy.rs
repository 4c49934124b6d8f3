//! The legacy handles that are open in this process.
//!
//! The driver opens a handle in one context per process, and never in the process that made it.
//! Subscribers in one process therefore share one mapping, or use the publisher's own.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::storage::{Memory, Storage};
use crate::cuda::{Context, LegacyHandle, Opened};
use crate::{Error, MemoryKind, Result, janitor, os};

struct Open {
    /// The token of the publisher's process, and the region's id there.
    name: (u64, u64),
    handle: LegacyHandle,
    memory: Weak<Memory>,
}

static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

pub(super) fn note_own(id: u64, handle: LegacyHandle, memory: &Arc<Memory>) {
    let mut open = OPEN.lock();
    open.retain(|entry| entry.memory.strong_count() > 0);
    open.push(Open { name: (os::process_token(), id), handle, memory: Arc::downgrade(memory) });
}

pub(super) fn open(
    context: &Context,
    name: (u64, u64),
    handle: LegacyHandle,
) -> Result<Arc<Memory>> {
    // Handles repeat. While an old one is still being closed, its twin would open the old memory.
    janitor::catch_up();
    let mut open = OPEN.lock();
    open.retain(|entry| entry.memory.strong_count() > 0);
    let same = open.iter().filter(|entry| entry.name == name && entry.handle == handle);
    if let Some(memory) = same.filter_map(|entry| entry.memory.upgrade()).next() {
        return Ok(memory);
    }
    let opened =
        Opened::new(context, &handle).map_err(|error| match MemoryKind::Legacy.failed(error) {
            Error::Unsupported { kind, cause } => Error::Unsupported {
                kind,
                cause: format!("{cause}, as it may between containers or users"),
            },
            other => other,
        })?;
    let memory = Arc::new(Memory::new(Storage::Opened(opened)));
    open.push(Open { name, handle, memory: Arc::downgrade(&memory) });
    Ok(memory)
}
