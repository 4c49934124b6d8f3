//! The fence of a frame: a word in a shared page that is written after the frame's last write.
//!
//! Unlike an interprocess CUDA event, it works between containers, and a publisher that dies
//! cannot leave a subscriber's stream waiting for ever.

use std::sync::Arc;

use super::{Context, DriverError, Readers, Registration, Stream};
use crate::background::Deferred;
use crate::os::{self, Pages, Protection};
use crate::retry::{Backoff, RETRY};
use crate::sync::Mutex;
use crate::{Allocator, Error, Region, Result};

const WORDS: u32 = 16 << 10;

/// The words of one publisher in one context. Each frame in flight has its own, since frames may
/// come from different streams and complete in any order.
pub(crate) struct FencePage {
    pub context: Context,
    region: Region,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Words that have been used and are free again.
    free: Vec<u32>,
    /// The first word that was never used.
    fresh: u32,
    registration: Option<Deferred<Registration>>,
    /// Why the GPU could not write the last word, and when to let it try again.
    failure: Option<(DriverError, std::time::Duration)>,
    backoff: Backoff,
}

impl FencePage {
    pub(crate) fn new(context: &Context) -> Result<Arc<Self>> {
        let region = Allocator::host().allocate(WORDS as usize * size_of::<u32>())?;
        Ok(Arc::new(Self { context: context.clone(), region, state: Mutex::default() }))
    }

    /// A fence that fires once the work now on `stream` has ended. The GPU writes its word if it
    /// can, which needs CUDA 11.7 and registered host memory. Otherwise the CPU does, a little later.
    pub(crate) fn queue(self: &Arc<Self>, stream: &Stream) -> Result<Fence> {
        let mut state = self.state.lock();
        let index = match state.free.pop() {
            Some(index) => index,
            None if state.fresh < WORDS => {
                state.fresh += 1;
                state.fresh - 1
            }
            None => return Err(Error::Invalid(format!("over {WORDS} frames are on loan"))),
        };
        let value = self.word(index).wrapping_add(1);
        if state.failure.is_none_or(|(_, retry_at)| retry_at <= os::now()) {
            let error = self.write_on_gpu(&mut state, stream, index, value).err();
            state.failure = error.map(|error| (error, os::now() + state.backoff.next(RETRY)));
        }
        if state.failure.is_some() {
            let pages = self.pages().clone();
            Readers::Streams(vec![stream.clone()]).when_ended(&self.context, move |outcome| {
                if outcome.is_ok() {
                    pages.set_word(index, value);
                }
            });
        }
        Ok(Fence { page: self.clone(), index, value })
    }

    /// Why the CPU writes the words, while it does.
    pub(crate) fn failure(&self) -> Option<DriverError> {
        self.state.lock().failure.map(|(error, _)| error)
    }

    fn write_on_gpu(
        &self,
        state: &mut State,
        stream: &Stream,
        index: u32,
        value: u32,
    ) -> Result<(), DriverError> {
        let registration = match &mut state.registration {
            Some(registration) => registration,
            none => {
                let pages = self.pages().clone();
                let registration = Registration::new(&self.context, pages, Protection::Writable)?;
                none.insert(Deferred::new(registration, self.context.cleanup_queue()))
            }
        };
        let address = registration.address + u64::from(index) * size_of::<u32>() as u64;
        let entered = self.context.enter()?;
        // SAFETY: the word is in the registered page, which the publisher keeps until the write
        // has landed. With no flags, the write follows a barrier on all earlier ones.
        unsafe { entered.driver.cuStreamWriteValue32_v2(stream.handle, address, value, 0) }?;
        if os::DRIVER_BATCHES_WORK {
            // Without a query, the write would wait for the next frame, which may never come.
            // SAFETY: the stream is alive, and its context is current.
            let _ = unsafe { entered.driver.cuStreamQuery(stream.handle) };
        }
        Ok(())
    }

    fn pages(&self) -> &Arc<Pages> {
        self.region.memory().pages().expect("host memory has pages")
    }

    fn word(&self, index: u32) -> u32 {
        self.pages().word(index).expect("the word is in the page")
    }
}

/// One queued write.
pub(crate) struct Fence {
    page: Arc<FencePage>,
    pub index: u32,
    pub value: u32,
}

impl Fence {
    pub(crate) fn region(&self) -> &Region {
        &self.page.region
    }

    pub(crate) fn context(&self) -> &Context {
        &self.page.context
    }

    pub(crate) fn has_fired(&self) -> bool {
        self.page.word(self.index) == self.value
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // A write that is still to land would pass for the word's next one.
        if self.has_fired() {
            self.page.state.lock().free.push(self.index);
        }
    }
}
