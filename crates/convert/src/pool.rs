//! Memory that is used again from call to call.
//!
//! GPU memory comes back at once, while work may still be using it. Its next use is queued behind
//! that work, so a CPU that runs ahead of the GPU needs no more memory than one that waits.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::{PrivateMemory, drop_after, order_after_context};
use cudaipc::{Pointer, Readers, Result};

/// The most buffers that stay unused after a call.
const MOST_SPARE: usize = 8;
/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD: usize = 2;

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Buffer>>>);

struct Buffer {
    /// Present until dropped.
    memory: Option<PrivateMemory>,
    context: Option<Context>,
    /// The handle of the only stream that has used it since it was taken, if there is only one.
    stream: Option<usize>,
}

impl Buffer {
    fn memory(&self) -> &PrivateMemory {
        self.memory.as_ref().expect("present until dropped")
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(context) = &self.context {
            drop_after(&Readers::Context, context, self.memory.take());
        }
    }
}

/// Memory that goes back to its pool when dropped.
pub struct Pooled {
    /// Present until dropped.
    buffer: Option<Buffer>,
    pool: Pool,
}

impl Pool {
    fn spare(&self) -> MutexGuard<'_, Vec<Buffer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least `size` bytes, on the host unless there is a context. GPU memory is for `stream`
    /// alone. With no stream, the caller must put its use behind all work in the context.
    pub fn take(
        &self,
        context: Option<&Context>,
        size: usize,
        stream: Option<&Stream>,
    ) -> Result<Pooled> {
        let mut spare = self.spare();
        let fits = |it: &Buffer| it.context.as_ref() == context && it.memory().size() >= size;
        let fitting = spare.iter().enumerate().filter(|(_, it)| fits(it));
        let best = fitting.min_by_key(|(_, it)| it.memory().size()).map(|(index, _)| index);
        let found = best.map(|index| spare.remove(index));
        // A new buffer takes the place of one that was of no use.
        let kept = if found.is_some() { MOST_SPARE } else { spare.len().saturating_sub(1) };
        let surplus = spare.len().saturating_sub(kept);
        spare.drain(..surplus);
        drop(spare);

        let stream = stream.filter(|_| context.is_some());
        let handle = stream.map(|it| it.as_raw() as usize).filter(|handle| *handle != PER_THREAD);
        let mut buffer = match found {
            Some(buffer) => {
                if let Some(stream) = stream.filter(|_| handle.is_none() || buffer.stream != handle)
                {
                    order_after_context(stream)?;
                }
                buffer
            }
            None => {
                let memory = Some(PrivateMemory::new(context, size.max(1))?);
                Buffer { memory, context: context.cloned(), stream: None }
            }
        };
        buffer.stream = handle;
        Ok(Pooled { buffer: Some(buffer), pool: self.clone() })
    }
}

impl Pooled {
    /// Puts its next use behind all work in the context, and not only behind its stream's.
    pub fn forget_stream(&mut self) {
        self.buffer.as_mut().expect("present until dropped").stream = None;
    }

    pub fn start(&self) -> Pointer {
        self.buffer.as_ref().expect("present until dropped").memory().start()
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        self.pool.spare().extend(self.buffer.take());
    }
}
