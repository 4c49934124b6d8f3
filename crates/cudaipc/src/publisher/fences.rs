//! Making sure that no subscriber reads a frame before the GPU has written it.

use std::sync::Arc;

use crate::Result;
use crate::cuda::{Context, Fence, FencePage, Stream};

#[derive(Default)]
pub(super) struct Fences {
    /// For the context of the last frame that needed a fence.
    page: Option<Arc<FencePage>>,
    /// A context in which the GPU cannot signal: before CUDA 11.7, or with no registered memory.
    cannot_signal: Option<Context>,
}

impl Fences {
    /// A fence behind the work on `stream`, or `None` if that work has ended. Where the GPU cannot
    /// signal, this waits for it.
    pub fn behind(&mut self, stream: &Stream) -> Result<Option<Fence>> {
        let _entered = stream.context().enter()?;
        if stream.is_idle()? {
            return Ok(None);
        }
        if self.cannot_signal.as_ref() != Some(stream.context()) {
            match self.queue(stream) {
                Ok(Some(fence)) => return Ok(Some(fence)),
                Ok(None) => {}
                Err(_) => self.cannot_signal = Some(stream.context().clone()),
            }
        }
        stream.synchronize()?;
        Ok(None)
    }

    fn queue(&mut self, stream: &Stream) -> Result<Option<Fence>> {
        let page = match self.page.take().filter(|page| page.context() == stream.context()) {
            Some(page) => page,
            None => FencePage::new(stream.context())?,
        };
        Ok(self.page.insert(page).queue(stream)?)
    }
}
