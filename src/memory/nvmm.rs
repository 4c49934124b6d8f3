//! DeepStream's `memory:NVMM`, where a buffer holds an `NvBufSurface` descriptor and not pixels.

use std::any::Any;
use std::mem::MaybeUninit;
use std::sync::{Arc, LazyLock};

use cudaipc::cuda::{Context, Device};
use cudaipc::unstable::surface::{Batch, Descriptor, Planes, Release, Surface, has_surface_arrays};
use cudaipc::{Layout, PixelFormat, Plane};
use gst::ffi::GstMemory;
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_video::{VideoColorMatrix, VideoColorRange, VideoInfo};

use crate::bus::{Error, Result};
use crate::caps::VideoCaps;

pub const GPU_ID: &str = "gpu-id";
pub const MEMORY_TYPE: &str = "nvbuf-memory-type";
pub const DEVICE_MEMORY: &str = "nvbuf-mem-cuda-device";
pub const SURFACE_ARRAY: &str = "nvbuf-mem-surface-array";
/// DeepStream's fields in caps. They are true only of one pipeline's buffers, and so do not cross.
pub const LOCAL_FIELDS: [&str; 5] =
    [GPU_ID, MEMORY_TYPE, "batch-size", "num-surfaces-per-frame", "block-linear"];

/// `NvBufSurfaceColorFormat` for BT.601, BT.601 in full range, BT.709, BT.709 in full range, and
/// BT.2020. Where DeepStream has no such variant, the nearest stands in.
const COLOR_FORMATS: &[(&str, [u32; 5])] = &[
    ("NV12", [6, 7, 33, 34, 36]),
    ("I420", [2, 4, 31, 32, 35]),
    ("P010_10LE", [29, 37, 38, 39, 40]),
    ("Y444", [18, 71, 72, 73, 74]),
    ("UYVY", [10, 11, 89, 90, 91]),
    ("YUY2", [14, 15, 14, 15, 14]),
    ("GRAY8", [1, 88, 1, 88, 1]),
    ("RGBA", [19; 5]),
    ("BGRA", [20; 5]),
    ("RGBx", [23; 5]),
    ("BGRx", [24; 5]),
    ("RGB", [27; 5]),
    ("BGR", [28; 5]),
];

/// Before DeepStream 8.0, the values above this one may be unknown.
const LAST_OLD_COLOR_FORMAT: u32 = 40;

/// The pixel formats that cross as NVMM.
pub fn pixel_formats() -> impl Iterator<Item = &'static str> {
    COLOR_FORMATS.iter().map(|(name, _)| *name)
}

/// The pixel format of a surface, if it is one of those.
pub fn pixel_format(surface: &Surface) -> Option<&'static str> {
    COLOR_FORMATS
        .iter()
        .find(|(_, variants)| variants.contains(&surface.color_format))
        .map(|it| it.0)
}

/// The nearest colour format that the release knows.
pub fn color_format(info: &VideoInfo, release: Release) -> Result<u32> {
    Ok(color_formats(info, release)?[variant(info)])
}

fn color_formats(info: &VideoInfo, release: Release) -> Result<[u32; 5]> {
    let name = info.format().to_str();
    let found = COLOR_FORMATS.iter().find(|(known, _)| name == *known);
    let (_, variants) = found.ok_or_else(|| Error::Format(format!("NVMM has no {name}")))?;
    let is_known = |it: &u32| release == Release::Since8 || *it <= LAST_OLD_COLOR_FORMAT;
    let nearest = |at: usize| [variants[at], variants[at % 2]].into_iter().find(is_known);
    Ok(std::array::from_fn(|at| nearest(at).unwrap_or(variants[0])))
}

/// Each variant of [`COLOR_FORMATS`] as GStreamer's range, matrix, transfer and primaries.
const COLORIMETRIES: [&str; 5] = ["bt601", "1:4:16:4", "bt709", "1:3:5:1", "bt2020"];

fn variant(info: &VideoInfo) -> usize {
    let is_full = usize::from(info.colorimetry().range() == VideoColorRange::Range0_255);
    match info.colorimetry().matrix() {
        VideoColorMatrix::Bt709 => 2 + is_full,
        VideoColorMatrix::Bt2020 => 4,
        _ => is_full,
    }
}

/// The frame that a descriptor points to.
#[derive(Debug, PartialEq)]
pub struct Described {
    pub descriptor: Descriptor,
    /// How its planes lie after its CUDA address. A surface array has none.
    pub layout: Option<Layout>,
    /// What the surface says of its colours, if the caps say nothing or something else.
    pub colorimetry: Option<&'static str>,
}

impl Described {
    /// Plain `cuMemAlloc` memory, which has a legacy handle. Pinned and unified memory has none.
    pub fn is_device_memory(&self) -> bool {
        matches!(self.descriptor.batch.memory_type, Batch::DEFAULT | Batch::DEVICE)
    }
}

fn refuse<T>(problem: &str) -> Result<T> {
    Err(Error::Format(format!("cannot share this NVMM buffer: {problem}")))
}

fn batch_of(buffer: &gst::BufferRef) -> Result<(Batch, Release)> {
    let map = buffer.map_readable().map_err(|_| Error::Library("map an NVMM buffer"))?;
    let problem = "it holds no NvBufSurface; insert nvvideoconvert, or on JetPack 4 set \
                   bufapi-version=true on the decoder or the camera";
    Batch::read(&map).map_or_else(|| refuse(problem), Ok)
}

/// The surface at that place in the batch that `buffer` holds.
pub fn surface_at(buffer: &gst::BufferRef, index: u32) -> Result<Descriptor> {
    let (batch, release) = batch_of(buffer)?;
    // SAFETY: NVMM caps promise that the pointer leads to surfaces, and upstream is in our process.
    let descriptor = unsafe { Descriptor::read(batch, release, index) };
    descriptor.map_or_else(|| refuse("it has no surface; insert nvvideoconvert"), Ok)
}

/// Reads and checks the descriptor in `buffer`.
pub fn describe(buffer: &gst::BufferRef, video: &VideoCaps) -> Result<Described> {
    let (batch, release) = batch_of(buffer)?;
    if batch.capacity > 1 || batch.filled > 1 {
        return refuse(
            "it is a batch; put %u in the address, as in /tmp/cam%u, or insert nvstreamdemux",
        );
    } else if batch.memory_type > Batch::SURFACE_ARRAY {
        return refuse("it is neither CUDA memory nor a surface array; insert nvvideoconvert");
    }
    let descriptor = surface_at(buffer, 0)?;
    let is_array = match batch.memory_type {
        Batch::DEFAULT => has_surface_arrays(&Context::primary(Device::with_ordinal(batch.gpu)?)?),
        memory_type => memory_type == Batch::SURFACE_ARRAY,
    };
    let (surface, VideoCaps { info, format, .. }) = (&descriptor.surface, video);
    if !is_array && surface.layout != Surface::PITCH_LINEAR {
        return refuse("it is block-linear CUDA memory; insert nvvideoconvert bl-output=false");
    }

    let Planes { count, pitch, offset, .. } = surface.planes;
    let planes = offset.into_iter().zip(pitch).take(count as usize);
    let layout = Layout::new(
        planes.map(|(at, pitch)| Plane { offset: at as usize, stride: pitch as usize }),
    )?;
    let fits = match is_array {
        true => surface.planes.hold(format.extents()),
        false => surface.data != 0 && layout.fits(format.extents(), surface.size as usize),
    };
    if !fits || surface.width < info.width() || surface.height < info.height() {
        return refuse("its surface does not match its caps; insert nvvideoconvert");
    }
    let variants = color_formats(info, release)?;
    let has_colorimetry = video.caps.structure(0).is_some_and(|caps| caps.has_field("colorimetry"));
    let agrees = has_colorimetry && variants[variant(info)] == surface.color_format;
    let is_telling = !agrees && variants[0] != variants[2];
    let colorimetry =
        variants.iter().position(|it| *it == surface.color_format).filter(|_| is_telling);
    Ok(Described {
        descriptor,
        layout: (!is_array).then_some(layout),
        colorimetry: colorimetry.map(|variant| COLORIMETRIES[variant]),
    })
}

/// A `GstMemory` that maps to its descriptor.
#[repr(C)]
struct Memory {
    memory: MaybeUninit<GstMemory>,
    descriptor: Descriptor,
    /// For a release whose surfaces are larger still.
    _room: [[u64; 32]; 2],
    /// Keeps the pixels.
    owner: Arc<dyn Any + Send + Sync>,
}

static ALLOCATOR: LazyLock<DescriptorAllocator> = LazyLock::new(glib::Object::new);

fn new_memory(descriptor: Descriptor, owner: Arc<dyn Any + Send + Sync>) -> *mut GstMemory {
    let (memory, size) = (MaybeUninit::zeroed(), descriptor.release.batch_size());
    let raw = Box::into_raw(Box::new(Memory { memory, descriptor, _room: <_>::default(), owner }));
    let (flags, parent) = (gst::ffi::GST_MEMORY_FLAG_NO_SHARE, std::ptr::null_mut());
    let allocator = ALLOCATOR.as_ptr().cast();
    // SAFETY: the box is ours, and stays where it is until the allocator frees it.
    unsafe {
        (*raw).descriptor.as_raw();
        gst::ffi::gst_memory_init(raw.cast(), flags, allocator, parent, size, 0, 0, size);
    }
    raw.cast()
}

/// A buffer with that descriptor, which keeps `owner` while in use.
pub fn buffer(descriptor: Descriptor, owner: impl Any + Send + Sync) -> gst::Buffer {
    let mut buffer = gst::Buffer::new();
    // SAFETY: the memory is new, and its one reference is ours.
    let memory =
        unsafe { glib::translate::from_glib_full(new_memory(descriptor, Arc::new(owner))) };
    buffer.make_mut().append_memory(memory);
    buffer
}

/// What a [`buffer`] was given to keep, if that is a `T`.
pub fn owner<T: Any>(buffer: &gst::BufferRef) -> Option<&T> {
    let memory = buffer.iter_memories().next()?;
    let is_ours = memory.allocator().is_some_and(|it| it.is::<DescriptorAllocator>());
    // SAFETY: all memory of this allocator is a `Memory`, and the buffer keeps it.
    is_ours.then(|| unsafe { (*memory.as_ptr().cast::<Memory>()).owner.downcast_ref() })?
}

glib::wrapper! {
    /// A plain copy of a descriptor would point into the original. This allocator's copies have a
    /// surface of their own, and keep the pixels too.
    pub struct DescriptorAllocator(ObjectSubclass<AllocatorImp>) @extends gst::Allocator, gst::Object;
}

#[derive(Default)]
pub struct AllocatorImp;

#[glib::object_subclass]
impl ObjectSubclass for AllocatorImp {
    const NAME: &str = "GstRsCudaIpcNvmmAllocator";
    type Type = DescriptorAllocator;
    type ParentType = gst::Allocator;
}

impl ObjectImpl for AllocatorImp {
    fn constructed(&self) {
        unsafe extern "C" fn map(memory: *mut GstMemory, _: usize, _: u32) -> glib::ffi::gpointer {
            // SAFETY: all memory of this allocator is a `Memory`.
            unsafe { (&raw mut (*memory.cast::<Memory>()).descriptor.batch).cast() }
        }
        unsafe extern "C" fn unmap(_: *mut GstMemory) {}
        unsafe extern "C" fn copy(memory: *mut GstMemory, _: isize, _: isize) -> *mut GstMemory {
            let it = memory.cast::<Memory>();
            // SAFETY: all memory of this allocator is a `Memory`.
            unsafe { new_memory((*it).descriptor, (*it).owner.clone()) }
        }

        self.parent_constructed();
        // SAFETY: these fields are for subclasses to set, and nobody else has the object yet.
        let raw = unsafe { &mut *self.obj().upcast_ref::<gst::Allocator>().as_ptr() };
        raw.mem_map = Some(map);
        raw.mem_unmap = Some(unmap);
        raw.mem_copy = Some(copy);
        raw.mem_type = c"CudaIpcNvmm".as_ptr();
        raw.object.flags |= gst::ffi::GST_ALLOCATOR_FLAG_CUSTOM_ALLOC;
    }
}

impl GstObjectImpl for AllocatorImp {}

// SAFETY: it allocates nothing on request, and frees only what `new_memory` made.
unsafe impl AllocatorImpl for AllocatorImp {
    unsafe fn free(&self, memory: *mut GstMemory) {
        // SAFETY: this is the box from `new_memory`, and its last reference has gone.
        drop(unsafe { Box::from_raw(memory.cast::<Memory>()) });
    }
}

/// The release of the DeepStream that is downstream, whose elements refuse descriptors of another
/// size. The buffers that it has proposed tell, or else its library.
pub fn release_downstream(query: &gst::query::Allocation) -> Release {
    let mut proposed = query.allocation_pools().map(|(_, size, ..)| size as usize);
    proposed.find_map(Release::with_batch_size).unwrap_or_else(Release::installed)
}

/// A buffer whose descriptor points to a frame on GPU `gpu`, and that keeps `owner` while in use.
pub fn wrap(
    video: &VideoCaps,
    release: Release,
    gpu: u32,
    address: u64,
    layout: &Layout,
    owner: impl Any + Send + Sync,
) -> Result<gst::Buffer> {
    let VideoCaps { info, format, .. } = video;
    let color_format = color_format(info, release)?;
    let shapes = PixelFormat::named(info.format().to_str()).map_or(&[][..], |known| known.planes);
    let too_large = |_| Error::Format("NVMM cannot describe a frame of 4 GiB or more".into());
    let size = u32::try_from(layout.size(format.extents())).map_err(too_large)?;

    let mut surface = Surface::default();
    let planes = &mut surface.planes;
    planes.count = shapes.len() as u32;
    for (index, (shape, plane)) in shapes.iter().zip(layout.planes()).enumerate() {
        planes.width[index] = shape.columns(info.width()) as u32;
        planes.height[index] = shape.rows(info.height()) as u32;
        planes.pitch[index] = plane.stride as u32;
        planes.offset[index] = plane.offset as u32;
        planes.size[index] = planes.pitch[index].saturating_mul(planes.height[index]);
        planes.bytes_per_pixel[index] = (shape.channels * shape.sample_bytes) as u32;
    }
    (surface.width, surface.height, surface.pitch) = (info.width(), info.height(), planes.pitch[0]);
    (surface.color_format, surface.size, surface.data) = (color_format, size, address);
    Ok(buffer(Descriptor::on_device(gpu, surface, release), owner))
}

#[cfg(test)]
mod tests;
