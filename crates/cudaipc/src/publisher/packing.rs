//! Copying the buffers of media into shared memory. Small ones lie one after another in a region,
//! which is used again once all of them are back.

use std::sync::Arc;

use super::parameter_sets::ParameterSets;
use super::{Outgoing, Supply};
use crate::identity::move_boxes;
use crate::{
    Allocator, Format, Frame, Identity, Layout, Lease, Media, Meta, Plane, Rectangle, Result,
    Timing,
};

/// The size of a region that buffers share. One of over a quarter of that has its own.
const SHARED_BYTES: usize = 1 << 20;
/// Buffers start at multiples of this, which suits any type of sample and any vector instruction.
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub(super) struct Packing {
    /// The region that is being filled, and how much of it is taken.
    open: Option<(Arc<Lease>, usize)>,
    /// The media of the last buffer, and the sets that its key frames need.
    stream: Option<(Media, Option<ParameterSets>)>,
}

impl Supply {
    /// A frame of `media` in host memory, which holds a copy of `bytes`.
    pub fn media(&self, media: &Media, bytes: &[u8], timing: Timing) -> Result<Outgoing> {
        let packing = &mut *self.packing.lock();
        let stream = packing.stream.take_if(|(known, _)| known == media);
        let stream = stream.unwrap_or_else(|| (media.clone(), ParameterSets::of(media)));
        let sets = packing.stream.insert(stream).1.as_mut();
        let missing = sets.and_then(|sets| sets.missing(bytes, !timing.is_delta()));
        let (place, sets) = missing.unwrap_or_default();
        let size = bytes.len() + sets.len();
        let format = Arc::new(Format::media(media, size)?);

        let lease = |size| self.lease_as(Allocator::host(), Layout::default(), size).map(Arc::new);
        let (lease, offset) = if size > SHARED_BYTES / 4 {
            (lease(size)?, 0)
        } else {
            let open = packing.open.take_if(|(_, taken)| *taken + size <= SHARED_BYTES);
            let (lease, offset) = open.map_or_else(|| lease(SHARED_BYTES).map(|it| (it, 0)), Ok)?;
            packing.open = Some((lease.clone(), (offset + size).next_multiple_of(ALIGNMENT)));
            (lease, offset)
        };
        let (region, layout) =
            (lease.region().clone(), Layout::new([Plane { offset, stride: size }])?);
        let mut to = region.memory().host_start().expect("it is host memory").wrapping_add(offset);
        for part in [&bytes[..place], &sets, &bytes[place..]] {
            // SAFETY: the lease has `size` bytes at `offset`, which no other frame has been given.
            unsafe { to.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            to = to.wrapping_add(part.len());
        }
        // SAFETY: nothing writes there again until the lease is dropped.
        let frame = unsafe { Outgoing::from_region(format, region, layout, lease) };
        Ok(frame.plentiful().with_timing(timing))
    }

    /// The results of a frame, which have no pixels. Their boxes are in the pixels of `frame`, and
    /// are sent in those of its original.
    pub fn results(&self, frame: &Frame, metas: Vec<Meta>) -> Result<Outgoing> {
        self.results_of(frame.identity(), frame.format().picture(), *frame.timing(), metas)
    }

    /// The same for a frame of that identity, [picture](Format::picture) and timing.
    pub fn results_of(
        &self,
        identity: Identity,
        picture: Option<Rectangle>,
        timing: Timing,
        mut metas: Vec<Meta>,
    ) -> Result<Outgoing> {
        // A crop belongs to one picture, and would be wrong on any other of that frame.
        metas.retain(|meta| meta.name != "crop");
        move_boxes(&mut metas, picture, identity.shown);
        let results = self.media(Media::results(), &[], Timing { flags: 0, ..timing })?;
        Ok(results.with_identity(identity).with_metas(metas))
    }
}
