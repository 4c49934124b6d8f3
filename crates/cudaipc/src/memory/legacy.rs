//! The legacy handles that are open in this process.
//!
//! The driver opens a handle in only one context of a process, so subscribers in one process share
//! a mapping. Handles also repeat: while an old one is still open, a new one with the same bytes
//! would open the old memory.

use std::sync::{Arc, Weak};

use super::Memory;
use crate::cuda::{Context, LegacyHandle, Opened};
use crate::os::PerProcess;
use crate::sync::Mutex;
use crate::{Error, MemoryKind, Result};

/// A region in all processes: the token of the publisher's process, and the region's id there.
pub(crate) type RegionName = (u64, u64);

type Open = (RegionName, LegacyHandle, Weak<Memory>);

static OPEN: PerProcess<Mutex<Vec<Open>>> = PerProcess::new(Mutex::default);
static CLOSING: PerProcess<Mutex<Vec<LegacyHandle>>> = PerProcess::new(Mutex::default);

pub(super) fn open(
    context: &Context,
    name: RegionName,
    handle: LegacyHandle,
) -> Result<Arc<Memory>> {
    let mut open = OPEN.get().lock();
    open.retain(|(.., memory)| memory.strong_count() > 0);
    let mut same = open.iter().filter(|entry| (entry.0, entry.1) == (name, handle));
    if let Some(memory) = same.find_map(|(.., memory)| memory.upgrade()) {
        return Ok(memory);
    }
    let opened =
        Opened::new(context, handle).map_err(|error| match MemoryKind::Legacy.failed(error) {
            Error::Unsupported { kind, cause } => Error::Unsupported {
                kind,
                cause: format!("{cause}, as it may between containers or users"),
            },
            other => other,
        })?;
    let memory = Arc::new(Memory::Opened(opened));
    open.push((name, handle, Arc::downgrade(&memory)));
    Ok(memory)
}

/// Marks a handle as being closed in the background, until it is dropped.
pub(crate) struct Closing(LegacyHandle);

impl Closing {
    pub(crate) fn of(memory: &Memory) -> Option<Self> {
        let Memory::Opened(opened) = memory else { return None };
        CLOSING.get().lock().push(opened.handle);
        Some(Self(opened.handle))
    }

    /// Whether opening `handle` has to wait.
    pub(crate) fn blocks(handle: &[u8]) -> bool {
        CLOSING.get().lock().iter().any(|closing| closing == handle)
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        let mut closing = CLOSING.get().lock();
        if let Some(index) = closing.iter().position(|handle| *handle == self.0) {
            closing.swap_remove(index);
        }
    }
}
