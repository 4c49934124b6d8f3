//! The structures of `nvbufsurface.h`.
//!
//! The fields that we use have been at the same offsets in every release. The structures grew at
//! their ends in DeepStream 8.0 and JetPack 7, and are declared here in that larger size.

#![allow(missing_docs, reason = "NVIDIA's header describes the fields")]

use super::library::Library;

/// `NvBufSurface`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Batch {
    pub gpu: u32,
    pub capacity: u32,
    pub filled: u32,
    is_contiguous: u8,
    pub memory_type: u32,
    /// The address of the first [`Surface`].
    pub surfaces: usize,
    rest: [usize; 5],
}

impl Batch {
    /// A surface array on Jetson, and device memory elsewhere.
    pub const DEFAULT: u32 = 0;
    pub const DEVICE: u32 = 2;
    pub const SURFACE_ARRAY: u32 = 4;

    /// The structure that `bytes` hold, if they have the size of one.
    pub fn read(bytes: &[u8]) -> Option<(Self, Release)> {
        let (release, mut batch) = (Release::with_batch_size(bytes.len())?, Self::default());
        // SAFETY: it is at least as large, and any bytes are a valid `Batch`.
        unsafe { (&raw mut batch).cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        Some((batch, release))
    }
}

/// `NvBufSurfaceParams`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Surface {
    pub width: u32,
    pub height: u32,
    pub pitch: u32,
    pub color_format: u32,
    pub layout: u32,
    /// The dma-buf of a surface array.
    pub(super) handle: u64,
    pub size: u32,
    pub data: u64,
    pub planes: Planes,
    rest_of_planes: [usize; 16],
    pub(super) mapped: Mapped,
    rest: [usize; 10],
}

impl Surface {
    pub const PITCH_LINEAR: u32 = 0;
    pub const BLOCK_LINEAR: u32 = 1;
}

/// The start of `NvBufSurfacePlaneParams`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Planes {
    pub count: u32,
    pub width: [u32; 4],
    pub height: [u32; 4],
    pub pitch: [u32; 4],
    pub offset: [u32; 4],
    pub size: [u32; 4],
    pub bytes_per_pixel: [u32; 4],
}

/// The start of `NvBufSurfaceMappedAddr`. The older releases reserve the last two.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Mapped {
    pub(super) planes: [usize; 4],
    pub(super) egl_image: usize,
    nvmm: usize,
    pub(super) cuda: usize,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<Batch>() == 72 && offset_of!(Batch, surfaces) == 24);
    assert!(offset_of!(Surface, data) == 40 && offset_of!(Surface, planes) == 48);
    assert!(size_of::<Surface>() == 416 && offset_of!(Surface, mapped) == 280);
};

/// Which of the two sizes the structures have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Before8,
    Since8,
}

impl Release {
    pub fn with_batch_size(size: usize) -> Option<Self> {
        [Self::Before8, Self::Since8].into_iter().find(|it| it.batch_size() == size)
    }

    /// That of the library on this machine, or the older if there is none.
    pub fn installed() -> Self {
        Library::get().map_or(Self::Before8, Library::release)
    }

    pub fn batch_size(self) -> usize {
        if self == Self::Before8 { 64 } else { size_of::<Batch>() }
    }

    fn surface_size(self) -> usize {
        if self == Self::Before8 { 384 } else { size_of::<Surface>() }
    }
}

/// A copy of one surface's description, as a batch of its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Descriptor {
    pub batch: Batch,
    pub surface: Surface,
    pub release: Release,
}

impl Descriptor {
    /// Copies the surface at `index`, if the batch has one there.
    ///
    /// # Safety
    /// The batch must point to as many surfaces of that release as it says, or be null.
    pub unsafe fn read(batch: Batch, release: Release, index: u32) -> Option<Self> {
        if index >= batch.capacity || batch.surfaces == 0 {
            return None;
        }
        let (size, mut surface) = (release.surface_size(), Surface::default());
        let from = (batch.surfaces + index as usize * size) as *const u8;
        // SAFETY: the caller vouches for the source, and any bytes are a valid `Surface`.
        unsafe { (&raw mut surface).cast::<u8>().copy_from(from, size) };
        Some(Self { batch, surface, release }.alone())
    }

    /// Describes a surface in device memory.
    pub fn on_device(gpu: u32, surface: Surface, release: Release) -> Self {
        let batch = Batch { gpu, memory_type: Batch::DEVICE, ..Batch::default() };
        Self { batch, surface, release }.alone()
    }

    fn alone(mut self) -> Self {
        (self.batch.capacity, self.batch.filled, self.batch.surfaces) = (1, 1, 0);
        self
    }

    /// The batch as C takes it. It is valid until this value moves.
    pub fn as_raw(&mut self) -> *mut Batch {
        self.batch.surfaces = &raw mut self.surface as usize;
        &raw mut self.batch
    }
}
