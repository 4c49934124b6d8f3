//! The memory that a publisher's frames are written or copied into.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::packing::Packing;
use super::{Outgoing, Publisher, Shared};
use crate::cuda::{Context, Device, Stream};
use crate::memory::SPARE_FOR;
use crate::sync::Mutex;
use crate::{
    Allocator, Format, Layout, Lease, MemoryKind, Pool, PublisherNotice, Result, View, background,
};

/// The most sizes of frame that keep their memory.
const POOLS: usize = 16;

/// Chooses a publisher's kind of memory, and keeps pools of it for frames of any format.
pub struct Supply {
    publisher: Weak<Shared>,
    kind: Option<MemoryKind>,
    default_gpu: u32,
    /// The last allocator that was chosen for each GPU, with the context that it was chosen for.
    allocators: Mutex<Vec<(Context, Allocator)>>,
    pools: Arc<Mutex<Pools>>,
    pub(super) packing: Mutex<Packing>,
}

#[derive(Default)]
struct Pools {
    /// Each with the size of its regions and when it was last used. The last was used last.
    by_age: Vec<(Pool, usize, Instant)>,
    is_trim_due: bool,
}

impl Supply {
    /// With no `kind`, frames on a GPU get the best kind that works, and others get host memory.
    /// Frames that are on no GPU and need one for their `kind` go to `default_gpu`.
    pub fn new(publisher: &Publisher, kind: Option<MemoryKind>, default_gpu: u32) -> Self {
        let (allocators, pools, packing) = Default::default();
        let publisher = Arc::downgrade(&publisher.shared);
        Self { publisher, kind, default_gpu, allocators, pools, packing }
    }

    /// One for host memory, which has nothing to tell a publisher.
    pub(super) fn on_host() -> Self {
        let (publisher, allocators, pools, packing) = Default::default();
        Self { publisher, kind: Some(MemoryKind::Host), default_gpu: 0, allocators, pools, packing }
    }

    /// The allocator for frames that are made in `context`, or on the host.
    pub fn allocator(&self, context: Option<&Context>) -> Result<Allocator> {
        let context = match (self.kind, context) {
            (Some(MemoryKind::Host), _) | (None, None) => return Ok(Allocator::host()),
            (_, Some(context)) => context.clone(),
            (Some(_), None) => Context::primary(Device::with_ordinal(self.default_gpu)?)?,
        };
        let mut allocators = self.allocators.lock();
        if let Some((_, allocator)) = allocators.iter().find(|(known, _)| *known == context) {
            return Ok(allocator.clone());
        }
        let (allocator, passed_over) = match self.kind {
            Some(kind) => (Allocator::new(kind, &context)?, Vec::new()),
            None => Allocator::auto(&context)?,
        };
        let kind = allocator.kind();
        log::debug!("frames of {context:?} go into {kind} memory");
        if let Some(publisher) = self.publisher.upgrade().filter(|_| !passed_over.is_empty()) {
            let causes = passed_over.iter().map(|(kind, cause)| format!("{kind}: {cause}"));
            let passed_over = causes.collect::<Vec<_>>().join("; ");
            publisher.notify(PublisherNotice::ChoseMemory { kind, passed_over });
        }
        allocators.retain(|(known, _)| known.device() != context.device());
        allocators.push((context, allocator.clone()));
        Ok(allocator)
    }

    /// Memory for one frame that is made in `context`, in the layout that suits the memory.
    pub fn lease(&self, format: &Format, context: Option<&Context>) -> Result<Lease> {
        let allocator = self.allocator(context)?;
        let layout = allocator.layout(format);
        self.lease_as(allocator, layout, layout.size(format.extents()))
    }

    /// Memory for a frame of `size` bytes, in a layout that the caller has chosen.
    pub fn lease_as(&self, allocator: Allocator, layout: Layout, size: usize) -> Result<Lease> {
        // Sizes are rounded up, so that frames whose shape varies share a few pools.
        let least_step = if allocator.kind().is_on_host() { 64 << 10 } else { 2 << 20 };
        let step = (size.checked_next_power_of_two().unwrap_or(0) / 16).max(least_step);
        let class = size.max(1).checked_next_multiple_of(step).unwrap_or(size);

        let mut pools = self.pools.lock();
        let known =
            pools.by_age.iter().position(|it| it.1 == class && *it.0.allocator() == allocator);
        let pool = match known {
            Some(index) => pools.by_age.remove(index).0,
            None => Pool::new(allocator, layout, class),
        };
        if pools.by_age.len() == POOLS {
            pools.by_age.remove(0);
        }
        pools.by_age.push((pool.clone(), class, Instant::now()));
        pools.plan_trim(&self.pools);
        drop(pools);
        pool.lease_as(layout, size)
    }

    /// Copies a frame into `lease`. A frame on a GPU comes with the stream that it is written on,
    /// and `input` is kept until its copy has ended. A copy from or to the host ends here.
    ///
    /// # Safety
    /// `from` must hold planes of `format`, which stay valid for as long as `input` is alive.
    pub unsafe fn copy_in(
        mut lease: Lease,
        format: &Arc<Format>,
        from: &View,
        stream: Option<&Stream>,
        input: impl Any + Send + Sync,
    ) -> Result<Outgoing> {
        let region = lease.region().clone();
        let needs_upload = stream.is_none() && !region.kind().is_on_host();
        let upload =
            region.context().filter(|_| needs_upload).map(Context::own_stream).transpose()?;
        // SAFETY: the caller answers for `from`, and the frame keeps `input` and the lease until the
        // stream has passed the copy, even if this fails part of the way.
        let copied = unsafe { lease.copy_from(from, format.extents(), stream.or(upload.as_ref())) };
        let frame = Outgoing::leased(format.clone(), lease);
        let Some(used) = stream.or(upload.as_ref()) else { return copied.map(|()| frame) };
        let mut frame = frame.written_on(used).made_from(input);
        copied?;
        if needs_upload || !region.kind().is_on_gpu() {
            frame.take_fence(|stream| Ok(stream.synchronize().map(|()| None)?))?;
        }
        Ok(frame)
    }
}

impl Pools {
    /// Pools that have gone unused are dropped, all but the last one used.
    fn plan_trim(&mut self, this: &Arc<Mutex<Self>>) {
        if self.by_age.len() > 1 && !std::mem::replace(&mut self.is_trim_due, true) {
            let this = Arc::downgrade(this);
            background::after(SPARE_FOR.saturating_sub(self.by_age[0].2.elapsed()), move || {
                let Some(this) = this.upgrade() else { return };
                let mut pools = this.lock();
                let unused = pools.by_age.partition_point(|it| it.2.elapsed() >= SPARE_FOR);
                let surplus = unused.min(pools.by_age.len() - 1);
                pools.by_age.drain(..surplus);
                pools.is_trim_due = false;
                pools.plan_trim(&this);
            });
        }
    }
}
