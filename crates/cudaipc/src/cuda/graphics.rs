//! Pictures that the graphics driver owns: EGL images and CUDA arrays.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype};

use super::driver::{DriverError, Handle};
use super::{Context, Stream};
use crate::{Extent, Pointer, Result, View};

/// `CUeglFrame`.
#[repr(C)]
#[derive(Default)]
pub(super) struct EglFrame {
    planes: [usize; 3],
    _size: [u32; 3],
    pitch: u32,
    count: u32,
    _channels: u32,
    frame_type: u32,
    _formats: [u32; 2],
}

const FRAME_OF_ARRAYS: u32 = 0;

/// Where the planes of such a picture are.
pub(crate) enum Pixels {
    Linear(View),
    /// A `CUarray` for each plane. Only a copy or a texture can read one.
    Arrays(Vec<Handle>),
}

impl Pixels {
    /// The planes of the first level.
    ///
    /// # Safety
    /// `mipmap` must be a `CUmipmappedArray` of `context`, which outlives the result.
    pub(crate) unsafe fn of_mipmap(
        context: &Context,
        mipmap: Handle,
        planes: u32,
    ) -> Result<Self, DriverError> {
        let (entered, mut level) = (context.enter()?, 0);
        // SAFETY: passed on to the caller, and the pointer is valid for the write.
        unsafe { entered.driver.cuMipmappedArrayGetLevel(&mut level, mipmap, 0) }?;
        let plane = |index| {
            let mut plane = level;
            if planes > 1 {
                // SAFETY: as above.
                unsafe { entered.driver.cuArrayGetPlane(&mut plane, level, index) }?;
            }
            Ok(plane)
        };
        (0..planes).map(plane).collect::<Result<_, _>>().map(Self::Arrays)
    }

    pub(crate) fn planes(&self) -> usize {
        match self {
            Self::Linear(view) => view.planes().count(),
            Self::Arrays(arrays) => arrays.len(),
        }
    }

    /// Queues the copy of each plane.
    ///
    /// # Safety
    /// Both sides must hold planes of those extents, and stay valid until the copy has ended.
    pub(crate) unsafe fn copy_to(&self, to: &View, extents: &[Extent], on: &Stream) -> Result<()> {
        let arrays = match self {
            // SAFETY: passed on to the caller.
            Self::Linear(from) => return unsafe { crate::copy(from, to, extents, Some(on)) },
            Self::Arrays(arrays) => arrays,
        };
        let entered = on.context().enter()?;
        for ((&array, (to, stride)), extent) in arrays.iter().zip(to.planes()).zip(extents) {
            let copy = CUDA_MEMCPY2D {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
                srcHost: ptr::null(),
                srcDevice: 0,
                srcArray: array as _,
                srcPitch: 0,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: match to {
                    Pointer::Host(_) => CUmemorytype::CU_MEMORYTYPE_HOST,
                    Pointer::Device(_) => CUmemorytype::CU_MEMORYTYPE_UNIFIED,
                },
                dstHost: to.address() as *mut c_void,
                dstDevice: to.address(),
                dstArray: ptr::null_mut(),
                dstPitch: stride,
                WidthInBytes: extent.row_bytes,
                Height: extent.rows,
            };
            // SAFETY: passed on to the caller.
            unsafe { entered.driver.cuMemcpy2DAsync_v2(&copy, on.handle) }?;
        }
        Ok(())
    }
}

/// An `EGLImage` that is registered with CUDA.
pub(crate) struct EglImage(Context, Handle);

impl EglImage {
    /// # Safety
    /// `image` must be an `EGLImage` that outlives the result.
    pub(crate) unsafe fn register(context: &Context, image: usize) -> Result<Self, DriverError> {
        let mut resource = 0;
        // SAFETY: passed on to the caller, and the pointer is valid for the write.
        unsafe { context.enter()?.driver.cuGraphicsEGLRegisterImage(&mut resource, image, 0) }?;
        Ok(Self(context.clone(), resource))
    }

    /// CUDA gives only the first plane's pitch, so the others are taken from `pitches`.
    pub(crate) fn pixels(&self, mut pitches: [u32; 4]) -> Result<Pixels, DriverError> {
        let (entered, mut frame) = (self.0.enter()?, EglFrame::default());
        // SAFETY: the resource is registered, and the pointer is valid for the write.
        unsafe { entered.driver.cuGraphicsResourceGetMappedEglFrame(&mut frame, self.1, 0, 0) }?;
        let planes = frame.planes.into_iter().take(frame.count as usize);
        if frame.frame_type == FRAME_OF_ARRAYS {
            return Ok(Pixels::Arrays(planes.collect()));
        }
        pitches[0] = frame.pitch;
        let plane = |(start, pitch)| (Pointer::Device(start as u64), pitch as usize);
        Ok(Pixels::Linear(planes.zip(pitches).map(plane).collect()))
    }
}

impl Drop for EglImage {
    fn drop(&mut self) {
        // SAFETY: the resource is ours, and whoever queued work on it has kept it until that ended.
        self.0.clean_up(|driver| unsafe { driver.cuGraphicsUnregisterResource(self.1) });
    }
}
