//! A publisher's region in this process, and the loans on it.

use std::sync::Arc;
use std::time::Duration;

use crate::cuda::Context;
use crate::memory::{Attachments, Closing, Memory, cleanup_queue};
use crate::os::Pages;
use crate::protocol::borrower::Mapped;

/// Where loans go back to. Neither call may block.
pub(super) trait ReleaseSink: Send + Sync {
    /// Returns a loan. `latency` is `None` for a frame that was never used.
    fn release(&self, sequence: u64, latency: Option<Duration>);
    /// Tells that a region has been unmapped.
    fn unmapped(&self, region: u64);
}

/// A region, mapped for as long as it is announced or has a frame on loan.
pub(super) struct Mapping {
    /// Present until dropped, unless it is [absent](Self::absent).
    contents: Option<(Attachments, Arc<Memory>)>,
    pub(super) context: Option<Context>,
    /// What the publisher said. The mapping may be larger.
    pub(super) size: usize,
    /// The region's id, and who lent it. A copy has neither.
    origin: Option<(u64, Arc<dyn ReleaseSink>)>,
}

impl Mapping {
    pub(super) fn new(
        memory: Arc<Memory>,
        context: Option<Context>,
        size: usize,
        origin: Option<(u64, Arc<dyn ReleaseSink>)>,
    ) -> Arc<Self> {
        Arc::new(Self { contents: Some((Attachments::default(), memory)), context, size, origin })
    }

    /// Stands for a region that cannot be mapped here. No frame is ever delivered in it.
    pub(super) fn absent(size: usize, origin: (u64, Arc<dyn ReleaseSink>)) -> Arc<Self> {
        Arc::new(Self { contents: None, context: None, size, origin: Some(origin) })
    }

    pub(super) fn attachments(&self) -> &Attachments {
        &self.contents.as_ref().expect("present until dropped").0
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.contents.as_ref().expect("present until dropped").1
    }

    pub(super) fn is_copy(&self) -> bool {
        self.origin.is_none()
    }
}

impl Drop for Mapping {
    /// Unmapping may wait for the GPU, so it happens in the background. The publisher is told last.
    fn drop(&mut self) {
        let closing = self.contents.as_ref().map(|(_, memory)| Closing::of(memory));
        let (contents, origin) = (self.contents.take(), self.origin.take());
        cleanup_queue(self.context.as_ref()).push(move || {
            drop((contents, closing));
            if let Some((region, sink)) = origin {
                sink.unmapped(region);
            }
        });
    }
}

impl Mapped for Arc<Mapping> {
    fn word(&self, index: u32) -> Option<u32> {
        self.contents.as_ref()?.1.pages()?.word(index)
    }

    fn is_absent(&self) -> bool {
        self.contents.is_none()
    }
}

/// Returns its frame when dropped.
pub(super) struct Loan {
    pub(super) mapping: Arc<Mapping>,
    pub(super) sequence: u64,
    pub(super) latency: Option<Duration>,
    /// This clone is what gives a forked child a copy of the pages.
    pages: Option<Arc<Pages>>,
}

impl Loan {
    pub(super) fn new(mapping: Arc<Mapping>, sequence: u64, latency: Duration) -> Self {
        let pages = mapping.memory().pages().cloned();
        Self { mapping, sequence, latency: Some(latency), pages }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pages = None;
        if let Some((_, sink)) = &self.mapping.origin {
            sink.release(self.sequence, self.latency);
        }
    }
}
