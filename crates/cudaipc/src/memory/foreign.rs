//! Lending GPU memory that somebody else allocated, such as a decoder's surfaces.

use std::time::{Duration, Instant};

use super::{Memory, SharedBy};
use crate::cuda::{Context, ForeignAllocation};
use crate::{MemoryKind, Region, Result};

/// Makes `legacy` regions of `cuMemAlloc` memory, and remembers them, so that subscribers open each
/// allocation once.
///
/// Nothing tells us when such memory is freed. A region is therefore retired when it has gone
/// unused for a while, or when a new allocation shows that its own is gone.
#[derive(Default)]
pub struct Exports {
    known: Vec<Known>,
}

struct Known {
    allocation: ForeignAllocation,
    region: Region,
    used: Instant,
}

impl Exports {
    const UNUSED_FOR: Duration = Duration::from_secs(10);

    /// The region around `address`, and how far into it that is. The memory must stay allocated
    /// while a frame in it is on loan, which is what the frame's owner is for.
    pub fn region_at(&mut self, context: &Context, address: u64) -> Result<(Region, usize)> {
        let failed = |error| MemoryKind::Legacy.failed(error);
        let allocation = ForeignAllocation::around(context, address).map_err(failed)?;
        let offset = (address - allocation.address) as usize;
        let now = Instant::now();
        self.known
            .retain(|known| known.allocation == allocation || now - known.used < Self::UNUSED_FOR);
        if let Some(known) = self.known.iter_mut().find(|known| known.allocation == allocation) {
            known.used = now;
            return Ok((known.region.clone(), offset));
        }

        self.known.retain(|known| {
            ForeignAllocation::around(context, known.allocation.address) == Ok(known.allocation)
        });
        let handle = SharedBy::Legacy(allocation.export(context).map_err(failed)?);
        let memory = Memory::Foreign(allocation.address, allocation.len);
        let region = Region::new(memory, handle, Some(context.clone()));
        self.known.push(Known { allocation, region: region.clone(), used: now });
        Ok((region, offset))
    }
}
