//! A frame on its way to being published.

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::fences::Fences;
use crate::cuda::{Fence, Stream};
use crate::memory::{Exported, Handle};
use crate::protocol::lender::Shareable;
use crate::protocol::{metas, wire};
use crate::{Error, Format, Layout, Lease, Meta, Region, Result, Timing};

pub(super) type Owner = Box<dyn Any + Send + Sync>;

/// A frame to publish.
pub struct Outgoing {
    format: Arc<Format>,
    region: Region,
    layout: Layout,
    owner: Owner,
    stream: Option<Stream>,
    input: Option<Owner>,
    pool_size: Option<u32>,
    timing: Timing,
    metas: Vec<Meta>,
}

impl Outgoing {
    /// A frame that lies in `region`. The publisher drops `owner`, on any thread, once the frame is
    /// complete and every loan on it is back. Until then nobody may write to it.
    pub fn new(
        format: Arc<Format>,
        region: Region,
        layout: Layout,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self {
            format,
            region,
            layout,
            owner: Box::new(owner),
            stream: None,
            input: None,
            pool_size: None,
            timing: Timing::default(),
            metas: Vec::new(),
        }
    }

    /// A frame in memory from a pool, which gets it back after the last loan.
    pub fn leased(format: Arc<Format>, lease: Lease) -> Self {
        Self::new(format, lease.region().clone(), *lease.layout(), lease)
    }

    /// The frame is complete only when the work now queued on `stream` has ended. Subscribers wait
    /// for that, and the publisher does not.
    #[must_use]
    pub fn written_on(mut self, stream: &Stream) -> Self {
        self.stream = Some(stream.clone());
        self
    }

    /// Keeps `input`, such as the source of a copy, until the frame is complete.
    #[must_use]
    pub fn made_from(mut self, input: impl Any + Send + Sync) -> Self {
        self.input = Some(Box::new(input));
        self
    }

    /// The memory is one of only `pool_size` frames. Subscribers are told to keep few of them and to
    /// return each at once, and none is kept for late joiners. See
    /// [`Publisher::can_lend_from`](super::Publisher::can_lend_from).
    #[must_use]
    pub fn scarce(mut self, pool_size: u32) -> Self {
        self.pool_size = Some(pool_size);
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

    pub(super) fn check(self) -> Result<Checked> {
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
            ..wire::Frame::new(&self.layout, &self.timing)
        };
        Ok(Checked { message, frame: self })
    }
}

/// A frame that subscribers will accept.
pub(super) struct Checked {
    message: wire::Frame,
    frame: Outgoing,
}

impl Checked {
    pub fn fence(self, fences: &mut Fences) -> Result<Ready> {
        let Self { mut message, frame } = self;
        let Outgoing { format, region, owner, stream, input, pool_size, .. } = frame;
        let fence = stream.map(|stream| fences.behind(&stream)).transpose()?.flatten();
        message.fence = fence.as_ref().map(|fence| wire::Fence {
            region: fence.region().exported().id,
            index: fence.index,
            value: fence.value,
        });
        let input = input.filter(|_| fence.is_some());
        let lent = Arc::new(Lent { fence, region, _owner: owner });
        Ok(Ready { message, format, pool_size, input, lent })
    }
}

/// A frame that lacks only its sequence number.
pub(super) struct Ready {
    pub message: wire::Frame,
    pub format: Arc<Format>,
    pub pool_size: Option<u32>,
    pub input: Option<Owner>,
    pub lent: Arc<Lent>,
}

/// What must not be used again while a frame is incomplete or on loan.
pub(super) struct Lent {
    pub fence: Option<Fence>,
    pub region: Region,
    _owner: Owner,
}

impl Shareable for Exported {
    fn id(&self) -> u64 {
        self.id
    }

    fn describe(&self) -> wire::Region {
        wire::Region {
            id: self.id,
            kind: self.memory.kind().to_wire(),
            size: self.memory.len() as u64,
            gpu: self.context.iter().flat_map(|context| context.device().uuid().0).collect(),
            legacy_handle: match self.handle {
                Handle::Legacy(handle) => handle.into(),
                Handle::Descriptor(_) => Vec::new(),
            },
            fences: false,
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.handle {
            Handle::Descriptor(descriptor) => Some(descriptor.as_fd()),
            Handle::Legacy(_) => None,
        }
    }
}
