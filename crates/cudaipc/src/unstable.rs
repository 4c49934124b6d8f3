//! What the plugin, the bindings and the converter share. Other programs should not use it: apart
//! from the methods that version 0.1 had, any of it may change in any release.

use std::sync::atomic::Ordering;
use std::time::Duration;

pub use crate::background::prepare_for_exit;
pub use crate::caps::{Field as CapsField, fields as caps_fields};
pub use crate::cuda::event::{
    blocking_streams, drop_after, order_after_context, order_before_context,
};
pub use crate::cuda::kernel::Kernel;
pub use crate::cuda::strided::{Axis, copy_strided};
pub use crate::discovery::mistake_in;
pub use crate::identity::move_boxes;
pub use crate::memory::{Exports, PrivateMemory, Route, Transfer};
pub use crate::os::{
    PerProcess, ProcessLocal, clock_offset, end_with_this_process, handle_number, has_display,
    has_terminal, system_checks, write_to_stderr,
};
pub use crate::protocol::lender::CapsRequest;
use crate::protocol::lender::Lender;
pub use crate::protocol::metas::fit_metas;
pub use crate::protocol::rate::frame_step;
pub use crate::publisher::{Lateness, Original, Supply};
pub use crate::retry::RateLimit;
pub use crate::subscriber::Convert;
use crate::{Event, MemoryKind, Peer, Pointer, Publisher, Region, Result, Subscriber};

/// NVIDIA's `NvBufSurface`, in which DeepStream and Jetson keep their frames.
pub mod surface {
    pub use crate::surface::*;
}

#[doc(hidden)]
impl Publisher {
    /// Publishes an event with no wait for a lossless subscriber whose queue is full. It is for
    /// rare events, such as the flush of a seek: past twice the limit, old events are dropped.
    pub fn send_event_now(&self, event: Event) -> Result<()> {
        self.change(|lender| lender.publish_event(event))
    }

    /// Starts the stream anew for those who join from now on, as after a seek: they get no earlier
    /// frame, end or failure, and no sticky event whose key `is_obsolete`.
    pub fn restart(&self, is_obsolete: impl Fn(&str) -> bool) {
        self.change(|lender| lender.restart(is_obsolete));
    }

    /// Counts a frame that could not be published as dropped, here and at every subscriber.
    pub fn count_drop(&self) {
        self.change(Lender::drop_frame);
    }

    /// Whether memory from a fixed pool of `pool_size` frames can be lent now without starving its
    /// producer. That needs every subscriber to be one that the publisher waits for anyway.
    pub fn can_lend_from(&self, pool_size: u32) -> bool {
        self.inspect(|it| it.waits_for_all() && it.subscriber_count() < pool_size as usize)
    }

    /// Whether every subscriber can be expected to map that kind of memory. For legacy handles this
    /// reads `/proc`, so ask again only when the audience has changed.
    pub fn can_all_map(&self, kind: MemoryKind) -> bool {
        let opens_handles = || self.audience().iter().all(|(peer, _)| peer.opens_legacy_handles());
        self.inspect(|it| it.can_all_map(kind)) && (kind != MemoryKind::Legacy || opens_handles())
    }

    /// What each subscriber asks for, oldest first.
    pub fn requests(&self) -> Vec<CapsRequest> {
        self.inspect(Lender::requests)
    }

    /// While set, those who join get no frames until they are [admitted](Self::admit), and count no
    /// drops. Subscribers of version 0.1 are never held back.
    pub fn hold_newcomers(&self, hold: bool) {
        self.change(|lender| lender.holds_newcomers = hold);
    }

    /// Has a subscriber that was held back get the frames from now on.
    pub fn admit(&self, peer: &Peer) {
        self.change(|lender| lender.admit(peer.id));
    }

    /// A number that changes whenever [`audience`](Self::audience) does. It is cheap to read.
    pub fn audience_version(&self) -> u64 {
        self.shared.audience_version.load(Ordering::Acquire)
    }
}

#[doc(hidden)]
impl Subscriber {
    /// Changes [`SubscriberOptions::patience`](crate::SubscriberOptions::patience).
    pub fn set_patience(&mut self, patience: Duration) {
        self.options.patience = patience;
    }

    /// Says whether the caller converts the frames that it does not accept. A publisher then takes
    /// the accepted caps as a preference, and does not refuse this subscriber.
    pub fn set_converts(&mut self, converts: bool) {
        self.request(self.options.accepts.clone(), converts);
    }

    /// Has frames that are not accepted converted by `converter`, and counted as copies.
    pub fn set_converter(&mut self, converter: Box<dyn Convert>) {
        self.converter = Some(converter);
        self.set_converts(true);
    }
}

#[doc(hidden)]
impl Peer {
    /// Whether it shares our container and user, which legacy handles need.
    pub fn opens_legacy_handles(&self) -> bool {
        crate::os::is_neighbour(self.pid, self.uid)
    }
}

#[doc(hidden)]
impl Region {
    /// The region from an [`Allocator`](crate::Allocator) that `pointer` points into, and how far.
    pub fn containing(pointer: Pointer) -> Option<(Self, usize)> {
        Self::find(pointer)
    }

    /// Leaves out the wait for the whole context that comes before freeing it in the background,
    /// and that would break a graph capture under way at that moment.
    ///
    /// # Safety
    /// No GPU work of this process may use the region once its last clone is gone.
    pub unsafe fn free_without_waiting(&self) {
        self.mark_unused_by_gpu();
    }
}
