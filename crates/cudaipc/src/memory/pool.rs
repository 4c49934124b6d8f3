//! Regions of one size that are used again and again.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::cuda::Stream;
use crate::sync::Mutex;
use crate::{Allocator, Error, Extent, Format, Layout, Region, Result, View, background};

/// How long a spare region is kept.
pub(crate) const SPARE_FOR: Duration = Duration::from_secs(2);

/// Regions for frames of one layout. It grows on demand, and shrinks again after a burst.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    allocator: Allocator,
    layout: Layout,
    size: usize,
    spares: Mutex<Spares>,
}

#[derive(Default)]
struct Spares {
    /// Oldest first. The newest is used first, so that the surplus ages.
    regions: Vec<(Region, Instant)>,
    trim_is_due: bool,
}

impl Pool {
    /// A pool of regions of `size` bytes that hold frames laid out as `layout`.
    pub fn new(allocator: Allocator, layout: Layout, size: usize) -> Self {
        Self(Arc::new(Inner { allocator, layout, size, spares: Mutex::default() }))
    }

    /// A pool for frames of that format, in the [layout](Allocator::layout) that suits the memory.
    pub fn for_format(allocator: Allocator, format: &Format) -> Self {
        let layout = allocator.layout(format);
        Self::new(allocator, layout, layout.size(format.extents()))
    }

    /// Where its regions come from.
    pub fn allocator(&self) -> &Allocator {
        &self.0.allocator
    }

    /// A region that nobody else uses. It holds whatever was last written to it.
    pub fn lease(&self) -> Result<Lease> {
        self.lease_as(self.0.layout, self.0.size)
    }

    /// The same for a frame of another layout, whose `size` is at most the pool's.
    pub(crate) fn lease_as(&self, layout: Layout, size: usize) -> Result<Lease> {
        assert!(size <= self.0.size);
        let spare = self.0.spares.lock().regions.pop();
        let region = match spare {
            Some((region, _)) => region,
            None => self.0.allocator.allocate(self.0.size)?,
        };
        Ok(Lease { region, layout, size, pool: Arc::downgrade(&self.0) })
    }
}

impl Inner {
    fn put_back(self: &Arc<Self>, region: Region) {
        let mut spares = self.spares.lock();
        spares.regions.push((region, Instant::now()));
        self.plan_trim(&mut spares);
    }

    /// One spare always stays, so that a slow stream does not allocate for each frame.
    fn plan_trim(self: &Arc<Self>, spares: &mut Spares) {
        if spares.regions.len() > 1 && !spares.trim_is_due {
            spares.trim_is_due = true;
            let pool = Arc::downgrade(self);
            let until_old = SPARE_FOR.saturating_sub(spares.regions[0].1.elapsed());
            background::after(until_old, move || _ = pool.upgrade().map(|pool| pool.trim()));
        }
    }

    fn trim(self: &Arc<Self>) {
        let mut spares = self.spares.lock();
        let old = spares.regions.partition_point(|(_, since)| since.elapsed() >= SPARE_FOR);
        let surplus = old.min(spares.regions.len().saturating_sub(1));
        let surplus: Vec<_> = spares.regions.drain(..surplus).collect();
        spares.trim_is_due = false;
        self.plan_trim(&mut spares);
        drop(spares);
        drop(surplus);
    }
}

/// The sole use of a pool's region, which goes back to the pool on drop.
pub struct Lease {
    region: Region,
    layout: Layout,
    size: usize,
    pool: Weak<Inner>,
}

impl Lease {
    /// The leased region.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Where the frame's planes go.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes that the frame takes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The frame's bytes, if the CPU can reach them.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let start = self.region.memory().host_start()?;
        // SAFETY: the region holds `size` initialized bytes, and the lease is their only user.
        Some(unsafe { std::slice::from_raw_parts_mut(start, self.size) })
    }

    /// Fills the frame from `from`, as [`copy`](crate::copy) does.
    ///
    /// # Safety
    /// `from` must hold planes of those extents, and stay valid until the copy has ended.
    pub unsafe fn copy_from(
        &mut self,
        from: &View,
        extents: &[Extent],
        stream: Option<&Stream>,
    ) -> Result<()> {
        if !self.layout.fits(extents, self.size) {
            return Err(Error::Invalid("the frame does not fit this pool's layout".into()));
        }
        let to = View::new(self.region.host_start().unwrap_or(self.region.start()), &self.layout);
        // SAFETY: the planes fit the region, and the caller answers for `from`.
        unsafe { crate::copy(from, &to, extents, stream) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.put_back(self.region.clone());
        }
    }
}
