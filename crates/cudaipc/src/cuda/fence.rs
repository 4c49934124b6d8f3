//! The "ready" fence: a word in a shared page that the GPU writes behind a frame's last write.
//!
//! Unlike an interprocess CUDA event, it works between containers, and a publisher that dies
//! cannot leave a subscriber's stream waiting for ever.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Context, DriverError, Registration, Stream};
use crate::janitor::Deferred;
use crate::os::Protection;
use crate::{Allocator, Region, Result};

const PAGE_BYTES: usize = 64 << 10;
const WORDS: u32 = (PAGE_BYTES / size_of::<u32>()) as u32;

/// The words of one publisher. Each frame in flight has its own, since frames may come from
/// different streams and complete in any order.
pub(crate) struct FencePage {
    // Unregistered before the pages go.
    registration: Deferred<Registration>,
    region: Region,
    words: Mutex<Words>,
}

#[derive(Default)]
struct Words {
    /// Words that have been used and are free again.
    free: Vec<u32>,
    /// The first word that was never used.
    fresh: u32,
}

impl FencePage {
    pub fn new(context: &Context) -> Result<Arc<Self>> {
        let region = Allocator::host().allocate(PAGE_BYTES)?;
        let pages = region.memory().pages().expect("host memory has pages");
        // SAFETY: the registration is dropped before the region, on the same background thread.
        let registration = unsafe { Registration::new(context, pages, Protection::Writable) }?;
        let registration = Deferred::new(registration);
        Ok(Arc::new(Self { registration, region, words: Mutex::default() }))
    }

    pub fn context(&self) -> &Context {
        self.registration.context()
    }

    /// Has the GPU write a word once the work now on `stream` has ended. Gives `None` if every word
    /// is in use.
    pub fn queue(self: &Arc<Self>, stream: &Stream) -> Result<Option<Fence>, DriverError> {
        let Some(index) = self.take_word() else {
            return Ok(None);
        };
        let fence = Fence { page: self.clone(), index, value: self.word(index).wrapping_add(1) };
        let address = self.registration.address() + u64::from(index) * size_of::<u32>() as u64;
        let entered = stream.context().enter()?;
        // SAFETY: the word is in the registered page, which the publisher keeps until the write
        // has landed. With no flags, the write follows a barrier on all earlier ones.
        unsafe { entered.driver.cuStreamWriteValue32_v2(stream.handle, address, fence.value, 0) }?;
        Ok(Some(fence))
    }

    fn take_word(&self) -> Option<u32> {
        let mut words = self.words.lock();
        words.free.pop().or_else(|| {
            let index = (words.fresh < WORDS).then_some(words.fresh)?;
            words.fresh += 1;
            Some(index)
        })
    }

    fn word(&self, index: u32) -> u32 {
        self.region.memory().word(index).expect("the word is in the page")
    }
}

/// One queued write.
pub(crate) struct Fence {
    page: Arc<FencePage>,
    pub index: u32,
    pub value: u32,
}

impl Fence {
    pub fn region(&self) -> &Region {
        &self.page.region
    }

    pub fn has_fired(&self) -> bool {
        self.page.word(self.index) == self.value
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // A write that is still to land would pass for the word's next one.
        if self.has_fired() {
            self.page.words.lock().free.push(self.index);
        }
    }
}
