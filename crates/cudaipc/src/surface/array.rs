//! Surface arrays of our own, for the elements that take nothing else.

use std::io;
use std::sync::{Arc, OnceLock};

use super::library::{CreateParams, Library, cannot};
use super::{Batch, Descriptor, Mapping, Surface};
use crate::cuda::Context;
use crate::{Extent, Layout, Pointer, Result, View};

const NV12: u32 = 6;
const READ_AND_WRITE: u32 = 2;
const ALL_PLANES: i32 = -1;

/// Whether frames on this GPU are surface arrays unless something says otherwise, as on Jetson.
/// Other integrated GPUs have the library too, and so it is asked for one.
pub fn has_surface_arrays(context: &Context) -> bool {
    static CAN_MAKE: OnceLock<bool> = OnceLock::new();
    let make = || Allocation::new(context, [64, 64], NV12, Surface::PITCH_LINEAR).is_ok();
    context.device().is_integrated().unwrap_or(false) && *CAN_MAKE.get_or_init(make)
}

struct Allocation {
    library: &'static Library,
    batch: usize,
}

impl Allocation {
    fn new(context: &Context, size: [u32; 2], color_format: u32, layout: u32) -> Result<Self> {
        let (library, _entered) = (Library::get()?, context.enter()?);
        let ([width, height], gpu) = (size, context.device().ordinal());
        let memory_type = Batch::SURFACE_ARRAY;
        let mut params = CreateParams {
            gpu,
            width,
            height,
            color_format,
            layout,
            memory_type,
            ..<_>::default()
        };
        let mut batch = std::ptr::null_mut();
        // SAFETY: both pointers are valid.
        let made = unsafe { library.NvBufSurfaceCreate(&mut batch, 1, &mut params) };
        let advise = |error| {
            io::Error::other(format!("{error}; only Jetson has them, and it may be out of memory"))
        };
        made.map_err(advise).map_err(cannot("allocate a surface array"))?;
        Ok(Self { library, batch: batch as usize })
    }

    fn as_raw(&self) -> *mut Batch {
        self.batch as *mut Batch
    }

    fn descriptor(&self) -> Descriptor {
        let size = self.library.release().batch_size();
        // SAFETY: the library has made a batch of one surface, in the sizes of its release.
        let read = unsafe {
            let batch = Batch::read(std::slice::from_raw_parts(self.as_raw().cast(), size));
            batch.and_then(|(batch, release)| Descriptor::read(batch, release, 0))
        };
        read.expect("the batch has a surface")
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the batch is ours, and its mapping is gone.
        if let Err(error) = unsafe { self.library.NvBufSurfaceDestroy(self.as_raw()) } {
            log::warn!("a surface array stays in use, since {error}");
        }
    }
}

/// A surface array that is mapped for CUDA.
pub struct SurfaceArray {
    mapping: Arc<Mapping>,
    allocation: Allocation,
}

impl SurfaceArray {
    /// `color_format` and `layout` have the values of NVIDIA's header.
    pub fn new(context: &Context, size: [u32; 2], color_format: u32, layout: u32) -> Result<Self> {
        let allocation = Allocation::new(context, size, color_format, layout)?;
        // SAFETY: the surface was just made.
        let mapping = Arc::new(unsafe { Mapping::new(&allocation.descriptor(), context) }?);
        Ok(Self { mapping, allocation })
    }

    /// What an NVMM buffer holds for it.
    pub fn descriptor(&self) -> Descriptor {
        self.allocation.descriptor()
    }

    /// How CUDA reaches it.
    pub fn mapping(&self) -> &Arc<Mapping> {
        &self.mapping
    }

    /// Fills it with packed planes, with no help from CUDA.
    pub fn upload(&mut self, bytes: &[u8], extents: &[Extent]) -> Result<()> {
        let (packed, surface) = (Layout::packed(extents), self.descriptor().surface);
        assert!(surface.planes.hold(extents) && packed.fits(extents, bytes.len()));
        let from = View::new(Pointer::Host(bytes.as_ptr() as usize), &packed);
        if surface.layout == Surface::PITCH_LINEAR {
            // SAFETY: both sides hold the planes.
            return self.on_cpu(|to| unsafe { crate::copy(&from, to, extents, None) });
        }
        let Allocation { library, .. } = self.allocation;
        for (at, (plane, extent)) in packed.planes().iter().zip(extents).enumerate() {
            let width = extent.row_bytes as u32 / surface.planes.bytes_per_pixel[at].max(1);
            let (start, batch) = (bytes[plane.offset..].as_ptr(), self.allocation.as_raw());
            // SAFETY: the bytes and the surface hold a plane of that size.
            unsafe {
                library.Raw2NvBufSurface(start, 0, at as u32, width, extent.rows as u32, batch)
            }
            .map_err(cannot("fill a block-linear surface array"))?;
        }
        Ok(())
    }

    /// The packed planes of a pitch-linear surface, read with no help from CUDA.
    pub fn download(&mut self, extents: &[Extent]) -> Result<Vec<u8>> {
        let (packed, surface) = (Layout::packed(extents), self.descriptor().surface);
        assert!(surface.planes.hold(extents) && surface.layout == Surface::PITCH_LINEAR);
        let mut bytes = vec![0; packed.size(extents)];
        let to = View::new(Pointer::Host(bytes.as_mut_ptr() as usize), &packed);
        // SAFETY: both sides hold the planes.
        self.on_cpu(|from| unsafe { crate::copy(from, &to, extents, None) })?;
        Ok(bytes)
    }

    fn on_cpu(&mut self, access: impl FnOnce(&View) -> Result<()>) -> Result<()> {
        let (library, batch) = (self.allocation.library, self.allocation.as_raw());
        let failed = cannot("map a surface array for the CPU");
        // SAFETY: the batch is ours, and is mapped for as long as `access` runs.
        unsafe {
            library.NvBufSurfaceMap(batch, 0, ALL_PLANES, READ_AND_WRITE).map_err(&failed)?;
            let Surface { mapped, planes, .. } = self.descriptor().surface;
            let starts = mapped.planes.into_iter().map(Pointer::Host).take(planes.count as usize);
            let view = starts.zip(planes.pitch.map(|it| it as usize)).collect();
            let outcome = (library.NvBufSurfaceSyncForCpu(batch, 0, ALL_PLANES).map_err(&failed))
                .and_then(|()| access(&view))
                .and(library.NvBufSurfaceSyncForDevice(batch, 0, ALL_PLANES).map_err(&failed));
            outcome.and(library.NvBufSurfaceUnMap(batch, 0, ALL_PLANES).map_err(&failed))
        }
    }
}
