//! Memory for copies. Unlike a region it takes no descriptor, so a program may keep any number.

use std::alloc::{Layout, alloc, dealloc};
use std::collections::VecDeque;

use cudaipc::Pointer;
use cudaipc::cuda::{Buffer, Context};
use parking_lot::Mutex;
use pyo3::exceptions::PyMemoryError;

use crate::errors::Result;

/// What DLPack asks of an address. JAX copies or refuses an array that has much less.
const ALIGNMENT: usize = 256;
const SPARES: usize = 32;
const SPARE_BYTES: usize = 256 << 20;

/// GPU memory to use again, oldest first, since freeing it waits for the whole GPU.
static SPARE: Mutex<VecDeque<Buffer>> = Mutex::new(VecDeque::new());

/// It must be dropped only when no GPU work uses it.
pub enum Private {
    Host(usize, Layout),
    /// Present until dropped.
    Gpu(Option<Buffer>),
}

impl Private {
    /// `size` bytes with undefined content, on the host unless there is a context.
    pub fn new(context: Option<&Context>, size: usize) -> Result<Self> {
        if let Some(context) = context {
            let mut spare = SPARE.lock();
            let found = spare.iter().rposition(|it| it.size() == size && it.context() == context);
            let found = found.and_then(|index| spare.remove(index));
            drop(spare);
            return Ok(Self::Gpu(Some(found.map_or_else(|| Buffer::new(context, size), Ok)?)));
        }
        let full = || PyMemoryError::new_err(format!("cannot allocate {size} bytes for a copy"));
        let layout = Layout::from_size_align(size.max(1), ALIGNMENT).map_err(|_| full())?;
        // SAFETY: the size is not zero.
        match unsafe { alloc(layout) } as usize {
            0 => Err(full().into()),
            address => Ok(Self::Host(address, layout)),
        }
    }

    pub fn start(&self) -> Pointer {
        match self {
            Self::Host(address, _) => Pointer::Host(*address),
            Self::Gpu(buffer) => buffer.as_ref().expect("present until dropped").start(),
        }
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        match self {
            // SAFETY: `new` allocated it with this layout.
            Self::Host(address, layout) => unsafe { dealloc(*address as *mut u8, *layout) },
            Self::Gpu(buffer) => {
                let mut spare = SPARE.lock();
                spare.extend(buffer.take());
                while spare.len() > SPARES
                    || spare.iter().map(Buffer::size).sum::<usize>() > SPARE_BYTES
                {
                    spare.pop_front();
                }
            }
        }
    }
}
