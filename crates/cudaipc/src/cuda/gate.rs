//! A word of this process's own, which GPU work can be made to wait for and which the CPU sets.

use std::sync::Arc;

use super::event::{drop_after, order_before_context};
use super::{Context, Readers, Registration, Stream, driver_version};
use crate::os::{self, Pages, Protection};
use crate::{Error, Result};

pub(crate) struct GateWord {
    pub context: Context,
    pub pages: Arc<Pages>,
    /// Present until dropped.
    registration: Option<Registration>,
}

impl GateWord {
    /// A word that is 0.
    pub(crate) fn new(context: &Context) -> Result<Self> {
        let (pages, _) = Pages::create(os::whole_pages(1), Protection::Writable)?;
        let registration = Registration::new(context, pages.clone(), Protection::Writable)?;
        Ok(Self { context: context.clone(), pages, registration: Some(registration) })
    }

    /// Has the later work of `readers` wait until the word has reached `value`. Even after an
    /// error, some of it may.
    pub(crate) fn hold_back(&self, readers: &Readers, value: u32) -> Result<()> {
        let address = self.registration.as_ref().expect("present until dropped").address;
        let entered = self.context.enter()?;
        // SAFETY: the stream is alive, and the word stays registered until the wait has ended. With
        // no flags, the comparison is "greater or equal", and allows for wrapping.
        let wait = |stream: &Stream| unsafe {
            entered.driver.cuStreamWaitValue32_v2(stream.handle, address, value, 0)
        };
        match readers {
            Readers::Streams(streams) => streams.iter().try_for_each(wait)?,
            Readers::Context if driver_version()? < (12, 5) => {
                return Err(Error::Invalid("a whole context cannot wait before CUDA 12.5".into()));
            }
            Readers::Context => {
                let stream = self.context.own_stream()?;
                wait(&stream).and_then(|()| order_before_context(&stream))?;
            }
        }
        Ok(())
    }
}

impl Drop for GateWord {
    fn drop(&mut self) {
        drop_after(&Readers::Context, &self.context, self.registration.take());
    }
}
