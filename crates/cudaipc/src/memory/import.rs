//! Mapping a peer's region.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::legacy;
use super::storage::{Memory, Storage};
use crate::cuda::{Context, LegacyHandle, Registration, Uuid, Virtual};
use crate::error::require;
use crate::os::{Pages, Protection};
use crate::{MemoryKind, Result};

/// What a peer gives us to map a region by.
pub(crate) enum Ticket {
    Mmap(Uuid, OwnedFd),
    Legacy {
        gpu: Uuid,
        handle: LegacyHandle,
        /// The token of the publisher's process, and the region's id there.
        name: (u64, u64),
    },
    Pinned(Uuid, OwnedFd),
    Host(OwnedFd),
}

/// A peer's region, mapped here.
pub(crate) struct Import {
    pub memory: Arc<Memory>,
    /// The context to read it in, unless it is host memory.
    pub context: Option<Context>,
}

impl Import {
    /// Maps `len` bytes, read-only wherever the driver can.
    pub fn new(
        ticket: Ticket,
        len: usize,
        context_for: impl FnOnce(Uuid) -> Result<Context>,
    ) -> Result<Self> {
        let on_gpu = |storage, context| Self {
            memory: Arc::new(Memory::new(storage)),
            context: Some(context),
        };
        match ticket {
            Ticket::Mmap(gpu, descriptor) => {
                let context = context_for(gpu)?;
                let mapping = Virtual::import(&context, descriptor.as_fd(), len)
                    .map_err(|error| MemoryKind::Mmap.failed(error))?;
                Ok(on_gpu(Storage::Imported(mapping), context))
            }
            Ticket::Legacy { gpu, handle, name } => {
                let context = context_for(gpu)?;
                let memory = legacy::open(&context, name, handle)?;
                let size = memory.len();
                require!(size >= len, "a region of {len} bytes came with a handle for {size}");
                Ok(Self { memory, context: Some(context) })
            }
            Ticket::Pinned(gpu, descriptor) => {
                let context = context_for(gpu)?;
                let pin = |protection| {
                    pinned(
                        &context,
                        Pages::import(descriptor.as_fd(), len, protection)?,
                        protection,
                    )
                };
                // A publisher whose driver cannot register read-only pages leaves them writable.
                let storage = pin(Protection::ReadOnly)
                    .or_else(|first| pin(Protection::Writable).map_err(|_| first))?;
                Ok(on_gpu(storage, context))
            }
            Ticket::Host(descriptor) => {
                let pages = Pages::import(descriptor.as_fd(), len, Protection::ReadOnly)?;
                Ok(Self { memory: Arc::new(Memory::new(Storage::Host(pages))), context: None })
            }
        }
    }
}

/// Registers `pages` with the driver.
pub(super) fn pinned(context: &Context, pages: Pages, protection: Protection) -> Result<Storage> {
    // SAFETY: `Storage::Pinned` drops the registration before the pages.
    let registration = unsafe { Registration::new(context, &pages, protection) }
        .map_err(|error| MemoryKind::Pinned.failed(error))?;
    Ok(Storage::Pinned(registration, pages))
}
