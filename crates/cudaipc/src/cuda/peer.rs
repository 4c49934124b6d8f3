//! Copies that go straight from one GPU to another.

use std::ptr;

use cudarc::driver::sys::{CUDA_MEMCPY3D_PEER, CUmemorytype};

use super::driver::{DriverError, Handle};
use super::{Context, Stream};
use crate::{Extent, Pointer};

const ALREADY_ENABLED: u32 = 704;

impl Context {
    /// Whether the driver says that this GPU can read the memory of that one. It may be wrong.
    pub(crate) fn claims_access_to(&self, other: &Self) -> Result<bool, DriverError> {
        let (mut can, from, to) = (0, self.device().raw(), other.device().raw());
        // SAFETY: the pointer is valid for the write.
        unsafe { self.enter()?.driver.cuDeviceCanAccessPeer(&mut can, from, to) }?;
        Ok(can != 0)
    }

    /// Lets this context reach the `cuMemAlloc` memory of one on another GPU, from now on.
    pub(crate) fn enable_access_to(&self, other: &Self) -> Result<(), DriverError> {
        // SAFETY: both contexts are alive, and 0 is the only valid value for the flags.
        match unsafe { self.enter()?.driver.cuCtxEnablePeerAccess(other.as_raw() as Handle, 0) } {
            Err(DriverError { code: ALREADY_ENABLED, .. }) => Ok(()),
            outcome => outcome,
        }
    }
}

impl Stream {
    /// Queues the copy of one plane from device memory of `source` to device memory of this
    /// stream's context. Each side is a first row and a stride.
    ///
    /// # Safety
    /// Both sides must hold `extent`, and stay valid until the copy has ended.
    pub(crate) unsafe fn copy_plane_from_peer(
        &self,
        source: &Context,
        (from, from_stride): (Pointer, usize),
        (to, to_stride): (Pointer, usize),
        Extent { row_bytes, rows }: Extent,
    ) -> Result<(), DriverError> {
        let (entered, from, to) = (self.context().enter()?, from.address(), to.address());
        let (source, target) = (source.as_raw(), self.context().as_raw());
        if rows == 1 {
            // A tensor is one row, which may be wider than a pitched copy allows.
            let (source, target) = (source as Handle, target as Handle);
            // SAFETY: passed on to the caller.
            return unsafe {
                entered.driver.cuMemcpyPeerAsync(to, target, from, source, row_bytes, self.handle)
            };
        }
        let copy = CUDA_MEMCPY3D_PEER {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: ptr::null(),
            srcDevice: from,
            srcArray: ptr::null_mut(),
            srcContext: source.cast(),
            srcPitch: from_stride,
            srcHeight: rows,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: ptr::null_mut(),
            dstDevice: to,
            dstArray: ptr::null_mut(),
            dstContext: target.cast(),
            dstPitch: to_stride,
            dstHeight: rows,
            WidthInBytes: row_bytes,
            Height: rows,
            Depth: 1,
        };
        // SAFETY: passed on to the caller.
        unsafe { entered.driver.cuMemcpy3DPeerAsync(&copy, self.handle) }
    }
}
