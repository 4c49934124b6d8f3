//! Mapping a peer's region.

use std::sync::Arc;

use super::legacy::{self, RegionName};
use super::{Memory, try_kind};
use crate::cuda::{Context, ForeignAllocation, LegacyHandle, Registration, Virtual};
use crate::error::require;
use crate::os::{Handle, Pages, Protection};
use crate::{MemoryKind, Result};

/// What a peer gives us to map a region by, with the context to map it in.
#[derive(Clone, Copy)]
pub(crate) enum Import<'a> {
    Mmap(&'a Context, &'a Handle),
    Legacy(&'a Context, LegacyHandle, RegionName),
    /// The address of legacy memory in this very process, where its handle would not open.
    Local(&'a Context, u64),
    Pinned(&'a Context, &'a Handle),
    Host(&'a Handle),
}

impl Import<'_> {
    /// Maps `len` bytes, read-only wherever the driver can.
    pub(crate) fn map(self, len: usize) -> Result<Arc<Memory>> {
        try_kind(|| self.map_once(len))
    }

    fn map_once(self, len: usize) -> Result<Arc<Memory>> {
        Ok(Arc::new(match self {
            Self::Mmap(context, handle) => Memory::Virtual(
                Virtual::import(context, handle, len).map_err(|it| MemoryKind::Mmap.failed(it))?,
            ),
            Self::Legacy(context, handle, name) => {
                let memory = legacy::open(context, name, handle)?;
                let size = memory.len();
                require!(size >= len, "a region of {len} bytes came with a handle for {size}");
                return Ok(memory);
            }
            Self::Local(context, address) => {
                let found = ForeignAllocation::around(context, address)
                    .map_err(|it| MemoryKind::Legacy.failed(it))?;
                let is_there = found.address == address && found.len >= len;
                require!(is_there, "a region of {len} bytes came with the address of another");
                Memory::Foreign(address, len)
            }
            Self::Pinned(context, handle) => {
                let pin = |access| pinned(context, Pages::import(handle, len, access)?, access);
                // A publisher whose driver cannot register read-only pages leaves them writable.
                pin(Protection::ReadOnly)
                    .or_else(|first| pin(Protection::Writable).map_err(|_| first))?
            }
            Self::Host(handle) => Memory::Host(Pages::import(handle, len, Protection::ReadOnly)?),
        }))
    }
}

/// Registers `pages` with the driver.
pub(super) fn pinned(context: &Context, pages: Arc<Pages>, access: Protection) -> Result<Memory> {
    let registration = Registration::new(context, pages, access);
    registration.map(Memory::Pinned).map_err(|error| MemoryKind::Pinned.failed(error))
}
