//! A CUDA stream, and the copies that we queue on one.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype, CUstream_flags};

use super::Context;
use super::driver::{DriverError, Handle, is_done, try_twice};
use crate::background::Deferred;
use crate::{Extent, Pointer, Result};

/// A stream in a context.
#[derive(Clone)]
pub struct Stream {
    context: Context,
    pub(super) handle: Handle,
    _created: Option<Arc<Deferred<Created>>>,
}

struct Created(Context, Handle);

impl Drop for Created {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and its last user is gone.
        self.0.clean_up(|driver| unsafe { driver.cuStreamDestroy_v2(self.1) });
    }
}

impl Stream {
    /// The legacy default stream, which is ordered with every blocking stream of the context.
    pub fn default_of(context: &Context) -> Self {
        Self { context: context.clone(), handle: 0, _created: None }
    }

    /// A new stream that is ordered with no other.
    pub fn new(context: &Context) -> Result<Self> {
        let (mut handle, flags) = (0, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the context is current, and the pointer is valid for the write.
        unsafe { context.enter()?.driver.cuStreamCreate(&mut handle, flags) }?;
        let created =
            Arc::new(Deferred::new(Created(context.clone(), handle), context.cleanup_queue()));
        Ok(Self { context: context.clone(), handle, _created: Some(created) })
    }

    /// Uses a `CUstream` that somebody else made.
    ///
    /// # Safety
    /// `handle` must be null or a stream of `context` that outlives this value and its clones.
    pub unsafe fn from_raw(context: &Context, handle: *mut c_void) -> Self {
        Self { context: context.clone(), handle: handle as Handle, _created: None }
    }

    /// The `CUstream`.
    pub fn as_raw(&self) -> *mut c_void {
        self.handle as *mut c_void
    }

    /// Its context.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Whether all work queued so far has ended.
    pub fn is_idle(&self) -> Result<bool, DriverError> {
        // SAFETY: the context is current, and the stream is alive.
        is_done(unsafe { self.context.enter()?.driver.cuStreamQuery(self.handle) })
    }

    /// Waits for all work queued so far.
    pub fn synchronize(&self) -> Result<(), DriverError> {
        // SAFETY: the context is current, and the stream is alive.
        try_twice(|| unsafe { self.context.enter()?.driver.cuStreamSynchronize(self.handle) })
    }

    /// Queues the copy of one plane. Each side is a first row and a stride.
    ///
    /// # Safety
    /// Both sides must hold `extent`, and stay valid until the copy has ended.
    pub(crate) unsafe fn copy_plane(
        &self,
        (from, from_stride): (Pointer, usize),
        (to, to_stride): (Pointer, usize),
        extent: Extent,
    ) -> Result<(), DriverError> {
        let entered = self.context.enter()?;
        if extent.rows == 1 {
            // A tensor is one row, which may be wider than a two-dimensional copy allows.
            let (to, from) = (to.address(), from.address());
            // SAFETY: passed on to the caller.
            return unsafe {
                entered.driver.cuMemcpyAsync(to, from, extent.row_bytes, self.handle)
            };
        }
        let memory_type = |pointer| match pointer {
            Pointer::Host(_) => CUmemorytype::CU_MEMORYTYPE_HOST,
            // This covers device, pinned and managed memory alike.
            Pointer::Device(_) => CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        };
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: memory_type(from),
            srcHost: from.address() as *const c_void,
            srcDevice: from.address(),
            srcArray: ptr::null_mut(),
            srcPitch: from_stride,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: memory_type(to),
            dstHost: to.address() as *mut c_void,
            dstDevice: to.address(),
            dstArray: ptr::null_mut(),
            dstPitch: to_stride,
            WidthInBytes: extent.row_bytes,
            Height: extent.rows,
        };
        // SAFETY: passed on to the caller.
        unsafe { entered.driver.cuMemcpy2DAsync_v2(&copy, self.handle) }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle && self.context == other.context
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream({:#x} in {:?})", self.handle, self.context)
    }
}
