//! Making sure that no subscriber reads a frame before the GPU has written it.

use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use crate::cuda::{Fence, FencePage, Stream};
use crate::memory::SPARE_FOR;
use crate::{Explain, PublisherNotice, Result, os};

#[derive(Default)]
pub(super) struct Fences {
    /// One for each context, with when it was last used.
    pages: Vec<(Arc<FencePage>, Duration)>,
    is_written_by_cpu: bool,
}

impl Fences {
    /// A fence behind the work on `stream`, or `None` if that work has ended.
    pub(super) fn behind(
        &mut self,
        stream: &Stream,
        shared: &Arc<Shared>,
    ) -> Result<Option<Fence>> {
        let _entered = stream.context().enter();
        match stream.is_idle() {
            Ok(true) => return Ok(None),
            Err(error) if error.is_fatal() => return Err(error.into()),
            Ok(false) | Err(_) => {}
        }
        let now = os::now();
        let known = self.pages.iter().position(|(page, _)| page.context == *stream.context());
        let page = match known {
            Some(index) => self.pages.swap_remove(index).0,
            None => {
                self.pages.retain(|(_, used)| now < *used + SPARE_FOR);
                FencePage::new(stream.context())?
            }
        };
        self.pages.push((page.clone(), now));
        let (fence, failure) = (page.queue(stream)?, page.failure());
        if std::mem::replace(&mut self.is_written_by_cpu, failure.is_some()) != failure.is_some() {
            shared.notify(match failure {
                Some(error) => PublisherNotice::SlowFences(error.cause()),
                None => PublisherNotice::FastFences,
            });
        }
        Ok(Some(fence))
    }
}
