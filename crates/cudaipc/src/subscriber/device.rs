//! Giving the caller its frames on the GPU that it has chosen.

use super::{Frame, Subscriber};
use crate::cuda::{Context, Device};
use crate::unstable::{Route, Transfer};
use crate::{Readers, Result};

/// The GPU that frames are given on.
pub(super) struct Destination {
    pub(super) device: Device,
    /// Made when the first frame needs it.
    context: Option<Context>,
    transfer: Transfer,
}

impl Subscriber {
    /// Gives pictures and tensors on that GPU, or with `None` where they are. Those that are
    /// elsewhere get there by one copy, which counts as `upload` from host memory. From another GPU
    /// it counts as `other-gpu` if it goes peer to peer, and else as `other-gpu-staged`.
    pub fn set_device(&mut self, device: Option<Device>) {
        let (context, transfer) = Default::default();
        self.destination = device.map(|device| Destination { device, context, transfer });
    }

    /// The copy of `frame` on the chosen GPU, if it needs one.
    pub(super) fn bring_to_device(&mut self, frame: &mut Frame) -> Result<Option<Frame>> {
        let Some(Destination { device, context, transfer }) = &mut self.destination else {
            return Ok(None);
        };
        let is_there = frame.context().is_some_and(|it| it.device() == *device);
        if is_there || frame.format().as_media().is_some() {
            return Ok(None);
        }
        let context = match context {
            Some(context) => context,
            none => none.insert(self.options.context_on(*device)?),
        };
        let (copy, route) = frame.copy_to(context, transfer)?;
        frame.set_readers(Readers::Streams(Vec::new()));
        self.copies.count(route.map_or("upload", Route::reason));
        Ok(Some(copy))
    }
}
