//! What a publisher keeps track of for its frames: their regions, and their unfired fences.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Outgoing;
use super::outgoing::Owner;
use super::server::IDLE_AFTER;
use super::shared::Retired;
use crate::background::Deferred;
use crate::cuda::{Context, DriverError, Fence};
use crate::memory::{Exported, SharedBy};
use crate::os::{self, BorrowedHandle};
use crate::protocol::convert::nanoseconds;
use crate::protocol::lender::{Download, Lender, PublishedFrame, Shareable};
use crate::protocol::rate::FrameTime;
use crate::protocol::{framing, wire};
use crate::{Layout, Region};

/// What must not be used again while a frame is incomplete or on loan.
pub(super) struct InUse {
    fence: Option<Fence>,
    pub(super) region: Region,
    pub(super) layout: Layout,
    _owner: Option<Owner>,
}

impl InUse {
    pub(super) fn is_complete(&self) -> bool {
        self.fence.as_ref().is_none_or(Fence::has_fired)
    }
}

/// A frame that the GPU may still be writing.
pub(super) struct Unfinished {
    memory: Arc<InUse>,
    published: Duration,
    _input: Option<Owner>,
}

impl Unfinished {
    /// The context that is writing it, until its fence has fired.
    fn writer(&self) -> Option<&Context> {
        self.memory.fence.as_ref().filter(|fence| !fence.has_fired()).map(Fence::context)
    }
}

#[derive(Default)]
pub(super) struct Frames {
    /// The regions that have been published, each with its size if it holds frames.
    regions: BTreeMap<u64, Option<u64>>,
    unfinished: Vec<Unfinished>,
    /// To be dropped once the lock is released.
    pub(super) finished: Vec<Unfinished>,
    pub(super) is_polled: bool,
    /// Why the GPU never finished a frame, until another is published.
    pub(super) gpu_failure: Option<DriverError>,
}

impl Frames {
    /// Completes a frame's message, and starts to keep track of its memory.
    pub(super) fn add(
        &mut self,
        frame: Outgoing,
        mut message: wire::Frame,
        fence: Option<Fence>,
        lender: &mut Lender,
        retired: &Arc<Retired>,
        now: Duration,
    ) -> PublishedFrame {
        let Outgoing { format, region, layout, pool_size, mut owners, .. } = frame;
        let subscribers = || lender.subscriber_count().max(1) as u32;
        let sequence = lender.next_sequence();
        (message.sequence, message.published) = (sequence, nanoseconds(now));
        message.keep_at_most = pool_size.map(|size| size.saturating_sub(1) / subscribers());
        lender.activity.note_frame(now, message.keep_at_most);
        message.fence = fence.as_ref().map(|fence| wire::Fence {
            region: fence.region().exported().id,
            index: fence.index,
            value: fence.value,
        });
        let state = if fence.is_some() { "still being written" } else { "complete" };
        let name = &lender.name;
        log::trace!("{name}: publishing frame {sequence}, {state}, in region {}", message.region);

        let memory = Arc::new(InUse { fence, region, layout, _owner: owners.owner.take() });
        let _input = owners.input.take();
        if memory.fence.is_some() || _input.is_some() {
            self.unfinished.push(Unfinished { memory: memory.clone(), published: now, _input });
        }
        self.gpu_failure = None;
        // A new legacy handle may equal an old one, which subscribers must close first.
        self.retire_regions(lender, retired);
        lender.totals.fenced += u64::from(memory.fence.is_some());
        lender.totals.memory = Some(memory.region.kind());
        let mut share = |region: &Region, frames| self.share(region, frames, lender, retired);
        let is_delta = format.as_media().is_some() && message.timing().is_delta();
        PublishedFrame {
            sequence,
            bytes: Arc::new(framing::encode(&message)),
            format,
            time: FrameTime::new(message.pts, message.duration, now),
            region: share(&memory.region, true),
            fence_page: memory.fence.as_ref().map(|fence| share(fence.region(), false)),
            is_scarce: pool_size.is_some(),
            is_delta,
            owner: memory,
            download: Download::default(),
        }
    }

    /// Starts to keep track of a region, unless it is known.
    pub(super) fn share(
        &mut self,
        region: &Region,
        holds_frames: bool,
        lender: &mut Lender,
        retired: &Arc<Retired>,
    ) -> Arc<dyn Shareable> {
        self.regions.entry(region.exported().id).or_insert_with(|| {
            let bytes = holds_frames.then(|| region.size() as u64);
            region.watch(Arc::<Retired>::downgrade(retired));
            lender.totals.regions += u64::from(holds_frames);
            lender.totals.region_bytes += bytes.unwrap_or(0);
            bytes
        });
        region.exported().clone()
    }

    pub(super) fn retire_regions(&mut self, lender: &mut Lender, retired: &Retired) {
        for region in std::mem::take(&mut *retired.0.lock()) {
            log::debug!("{}: retiring region {region}", lender.name);
            if let Some(Some(bytes)) = self.regions.remove(&region) {
                lender.totals.regions -= 1;
                lender.totals.region_bytes -= bytes;
            }
            lender.retire(region);
        }
    }

    /// Lets go of the frames whose fences have fired, and counts the others.
    pub(super) fn unfinished(&mut self) -> usize {
        self.finished.extend(self.unfinished.extract_if(.., |it| it.writer().is_none()));
        self.unfinished.len()
    }

    /// The context of a frame that has taken so long that the context may have failed.
    pub(super) fn overdue(&self, now: Duration) -> Option<Context> {
        let oldest = self.unfinished.first().filter(|it| it.published + IDLE_AFTER <= now)?;
        oldest.writer().cloned()
    }

    /// Lets go of the frames of a context that has failed, where nothing runs any more.
    pub(super) fn abandon(&mut self, context: &Context, error: DriverError) {
        self.finished.extend(self.unfinished.extract_if(.., |it| it.writer() == Some(context)));
        self.gpu_failure = Some(error);
    }
}

impl Shareable for Deferred<Exported> {
    fn id(&self) -> u64 {
        self.id
    }

    fn describe(&self) -> wire::Region {
        let (legacy_handle, address) = match self.shared_by {
            SharedBy::Legacy(handle) => (handle.into(), self.memory.start().address()),
            SharedBy::Handle(_) => (Vec::new(), 0),
        };
        wire::Region {
            id: self.id,
            kind: self.memory.kind().to_wire(),
            size: self.memory.len() as u64,
            gpu: self.context.iter().flat_map(|context| context.device().uuid().0).collect(),
            legacy_handle,
            address,
            fences: false,
        }
    }

    fn handle(&self) -> Option<BorrowedHandle<'_>> {
        match &self.shared_by {
            SharedBy::Handle(handle) => Some(os::borrow(handle)),
            SharedBy::Legacy(_) => None,
        }
    }
}
