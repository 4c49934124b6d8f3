//! Memory for copies. Unlike a region it takes no descriptor, so a program may keep any number.

use std::alloc::{Layout, alloc, dealloc};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::Instant;

use super::SPARE_FOR;
use crate::cuda::{Buffer, Context};
use crate::os::PerProcess;
use crate::sync::Mutex;
use crate::{Error, Pointer, Result, background};

/// What DLPack asks of an address. JAX copies or refuses an array that has much less.
const ALIGNMENT: usize = 256;
/// The most buffers, and the most bytes, that are kept for reuse.
const MOST_SPARE: (usize, usize) = (32, 256 << 20);

static SPARE: PerProcess<Mutex<Spares>> = PerProcess::new(Mutex::default);

/// GPU memory to use again, since freeing it waits for the whole GPU.
#[derive(Default)]
struct Spares {
    /// Oldest first, each with when it was last used.
    buffers: VecDeque<(Buffer, Instant)>,
    is_trim_due: bool,
}

impl Spares {
    /// None stays for long, since each keeps its context alive.
    fn trim(&mut self) {
        while let Some((_, since)) = self.buffers.front()
            && (since.elapsed() >= SPARE_FOR
                || self.buffers.len() > MOST_SPARE.0
                || self.buffers.iter().map(|(it, _)| it.size()).sum::<usize>() > MOST_SPARE.1)
        {
            self.buffers.pop_front();
        }
        if !self.buffers.is_empty() && !std::mem::replace(&mut self.is_trim_due, true) {
            background::after(SPARE_FOR, || {
                let mut spares = SPARE.get().lock();
                spares.is_trim_due = false;
                spares.trim();
            });
        }
    }
}

/// Memory of this process alone. It must be dropped only when no GPU work uses it.
pub struct PrivateMemory {
    start: Pointer,
    layout: Layout,
    /// The memory, if it is on a GPU.
    buffer: Option<Buffer>,
}

impl PrivateMemory {
    /// `size` bytes with undefined content, on the host unless there is a context.
    pub fn new(context: Option<&Context>, size: usize) -> Result<Self> {
        let full = || Error::os("allocate a copy")(ErrorKind::OutOfMemory);
        let layout = Layout::from_size_align(size.max(1), ALIGNMENT).map_err(|_| full())?;
        let Some(context) = context else {
            // SAFETY: the size is not zero.
            return match unsafe { alloc(layout) } as usize {
                0 => Err(full()),
                address => Ok(Self { start: Pointer::Host(address), layout, buffer: None }),
            };
        };
        let mut spare = SPARE.get().lock();
        let suits = |(it, _): &(Buffer, _)| it.size() == size && it.context() == context;
        let found = spare.buffers.iter().rposition(suits);
        let found = found.and_then(|index| spare.buffers.remove(index)).map(|(it, _)| it);
        drop(spare);
        let buffer = found.map_or_else(|| Buffer::new(context, size), Ok)?;
        Ok(Self { start: buffer.start(), layout, buffer: Some(buffer) })
    }

    /// Its first byte.
    pub fn start(&self) -> Pointer {
        self.start
    }

    /// Its size in bytes, which is at least 1.
    pub fn size(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for PrivateMemory {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take() else {
            // SAFETY: `new` allocated it with this layout.
            return unsafe { dealloc(self.start.address() as *mut u8, self.layout) };
        };
        let mut spare = SPARE.get().lock();
        spare.buffers.push_back((buffer, Instant::now()));
        spare.trim();
    }
}
