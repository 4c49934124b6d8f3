//! A frame on its way to being published.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::Original;
use crate::cuda::event::drop_after;
use crate::cuda::{Fence, Stream};
use crate::identity::move_boxes;
use crate::protocol::{framing, metas, wire};
use crate::{
    Error, Event, Format, Frame, Identity, Layout, Lease, Meta, Readers, Region, Result, Timing,
};

pub(super) type Owner = Box<dyn Any + Send + Sync>;

/// A frame to publish.
pub struct Outgoing {
    pub(super) format: Arc<Format>,
    pub(super) region: Region,
    pub(super) layout: Layout,
    pub(super) owners: Owners,
    pub(super) pool_size: Option<u32>,
    /// Its producer may be waiting to get the memory back.
    pub(super) is_awaited: bool,
    pub(super) timing: Timing,
    metas: Vec<Meta>,
    identity: Option<Identity>,
    pub(super) input: Option<FilterInput>,
}

/// What a filter's publisher needs to know of the frame that the filter read.
pub(super) struct FilterInput {
    /// The segment and the tags of its stream.
    pub(super) events: Option<Arc<Vec<Event>>>,
    /// The moment from which the filter has delayed it.
    pub(super) since: Duration,
}

/// If a frame is dropped unpublished, this keeps its memory until the GPU has written it.
pub(super) struct Owners {
    pub(super) owner: Option<Owner>,
    pub(super) input: Option<Owner>,
    stream: Option<Stream>,
}

impl Drop for Owners {
    fn drop(&mut self) {
        if let Some(stream) = self.stream.take() {
            let (context, owners) =
                (stream.context().clone(), (self.owner.take(), self.input.take()));
            drop_after(&Readers::Streams(vec![stream]), &context, owners);
        }
    }
}

impl Outgoing {
    /// A frame that lies in `region`. The publisher drops `owner`, on any thread, once the frame is
    /// complete and every loan on it is back.
    ///
    /// # Safety
    /// Until `owner` is dropped, nothing but the work of [`written_on`](Self::written_on) may write
    /// to the frame.
    pub unsafe fn from_region(
        format: Arc<Format>,
        region: Region,
        layout: Layout,
        owner: impl Any + Send + Sync,
    ) -> Self {
        let owners = Owners { owner: Some(Box::new(owner)), input: None, stream: None };
        let (pool_size, timing, metas, identity, input) = Default::default();
        Self {
            format,
            region,
            layout,
            owners,
            pool_size,
            is_awaited: true,
            timing,
            metas,
            identity,
            input,
        }
    }

    /// A frame in memory from a pool, which gets it back after the last loan.
    pub fn leased(format: Arc<Format>, lease: Lease) -> Self {
        // SAFETY: only the holder of a lease writes to its region.
        unsafe { Self::from_region(format, lease.region().clone(), *lease.layout(), lease) }
            .plentiful()
    }

    /// Its producer allocates more memory when it needs some, and never waits for this to come back.
    /// The owner may then be dropped a frame late, which saves waking a thread for each release.
    #[must_use]
    pub fn plentiful(mut self) -> Self {
        self.is_awaited = self.pool_size.is_some();
        self
    }

    /// The frame is complete only when the work now queued on `stream` has ended. Subscribers wait
    /// for that, and the publisher does not.
    #[must_use]
    pub fn written_on(mut self, stream: &Stream) -> Self {
        self.owners.stream = Some(stream.clone());
        self
    }

    /// Keeps `input`, such as the source of a copy, until the frame is complete.
    #[must_use]
    pub fn made_from(mut self, input: impl Any + Send + Sync) -> Self {
        self.owners.input = Some(Box::new(input));
        self
    }

    /// The memory is one of only `pool_size` frames. Subscribers are told to keep few of them and to
    /// return each at once, and none is kept for late joiners.
    #[must_use]
    pub fn scarce(mut self, pool_size: u32) -> Self {
        (self.pool_size, self.is_awaited) = (Some(pool_size), true);
        self
    }

    /// Gives the frame its times and flags.
    #[must_use]
    pub fn with_timing(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    /// Gives the frame its metadata.
    #[must_use]
    pub fn with_metas(mut self, metas: Vec<Meta>) -> Self {
        self.metas = metas;
        self
    }

    /// Says which frame this one was made of. Without that it is an original, and gets a new id.
    #[must_use]
    pub fn with_identity(mut self, identity: Identity) -> Self {
        self.identity = Some(identity);
        self
    }

    /// Gives the frame all that `original` has beside its pixels: its [caps](Format::like), times,
    /// flags, metas, tags and identity. Boxes are scaled with the picture, and the time that the
    /// filter takes is added to the latency.
    pub fn like(self, original: &Frame) -> Result<Self> {
        self.like_original(Original::of(original))
    }

    /// The same, of a frame that may be gone.
    #[doc(hidden)]
    pub fn like_original(mut self, original: Original) -> Result<Self> {
        let Original { format, timing, metas, identity, events, since } = original;
        self.format = Arc::new(self.format.like(&format)?);
        (self.timing, self.metas) = (timing, metas);
        move_boxes(&mut self.metas, format.picture(), self.format.picture());
        self.input = Some(FilterInput { events, since });
        Ok(self.with_identity(identity))
    }

    /// Its times and flags, to change.
    pub fn timing_mut(&mut self) -> &mut Timing {
        &mut self.timing
    }

    /// Its metadata, to change.
    pub fn metas_mut(&mut self) -> &mut Vec<Meta> {
        &mut self.metas
    }

    pub(super) fn has_input(&self) -> bool {
        self.owners.input.is_some()
    }

    /// Its message, less the fields that are known only when it is sent.
    pub(super) fn to_message(&self) -> Result<wire::Frame> {
        if !self.layout.fits(self.format.extents(), self.region.size()) {
            return Err(Error::Invalid(format!(
                "{} does not fit {:?} as {:?}; check its offsets and strides",
                self.format,
                self.region,
                self.layout.planes()
            )));
        }
        let message = wire::Frame {
            region: self.region.exported().id,
            metas: metas::encode(&self.metas)?,
            identity: self.identity.map(Into::into),
            size: self.format.as_media().map_or(0, |_| self.format.extents()[0].row_bytes as u64),
            ..wire::Frame::new(&self.layout, &self.timing)
        };
        framing::check_size(&message, "the frame's metadata").map(|()| message)
    }

    /// Replaces its stream with the fence that `make` gives, or with none if the work has ended.
    pub(super) fn take_fence(
        &mut self,
        make: impl FnOnce(&Stream) -> Result<Option<Fence>>,
    ) -> Result<Option<Fence>> {
        let fence = self.owners.stream.as_ref().map(make).transpose()?.flatten();
        self.owners.stream = None;
        Ok(fence)
    }
}
