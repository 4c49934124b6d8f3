//! DeepStream's `memory:NVMM`, where a buffer holds an `NvBufSurface` descriptor and not pixels.
//!
//! The fields that we use have been at the same offsets in every release. The structures grew at
//! their ends in DeepStream 8.0.

use std::any::Any;

use cudaipc::{Layout, PixelFormat, Plane};
use gst_video::{VideoColorMatrix, VideoColorRange, VideoInfo};

use crate::bus::{Error, Result};
use crate::caps::Picture;
use crate::runtime::functions;

/// `NvBufSurface`, as far as every release has it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Batch {
    gpu: u32,
    capacity: u32,
    filled: u32,
    is_contiguous: u8,
    memory_type: u32,
    surfaces: *const Surface,
    reserved: [usize; 4],
}

/// The start of `NvBufSurfaceParams`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Surface {
    width: u32,
    height: u32,
    pitch: u32,
    color_format: u32,
    layout: u32,
    descriptor: u64,
    size: u32,
    data: u64,
    planes: Planes,
}

/// The start of `NvBufSurfacePlaneParams`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Planes {
    count: u32,
    width: [u32; 4],
    height: [u32; 4],
    pitch: [u32; 4],
    offset: [u32; 4],
    size: [u32; 4],
    bytes_per_pixel: [u32; 4],
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<Batch>() == 64 && offset_of!(Batch, surfaces) == 24);
    assert!(offset_of!(Surface, data) == 40 && offset_of!(Surface, planes) == 48);
};

/// The sizes of `NvBufSurface` before DeepStream 8.0, and from then on.
const BATCH_SIZES: [usize; 2] = [64, 72];

const MEMORY_DEFAULT: u32 = 0;
const MEMORY_DEVICE: u32 = 2;
const MEMORY_UNIFIED: u32 = 3;
const LAYOUT_PITCH: u32 = 0;

/// `NvBufSurfaceColorFormat` for BT.601, BT.601 in full range, BT.709, BT.709 in full range, and
/// BT.2020. Where DeepStream has no such variant, the nearest stands in.
const COLOR_FORMATS: &[(&str, [u32; 5])] = &[
    ("NV12", [6, 7, 33, 34, 36]),
    ("I420", [2, 4, 31, 32, 35]),
    ("P010_10LE", [29, 37, 38, 39, 40]),
    ("Y444", [18; 5]),
    ("UYVY", [10, 11, 10, 11, 10]),
    ("YUY2", [14, 15, 14, 15, 14]),
    ("GRAY8", [1; 5]),
    ("RGBA", [19; 5]),
    ("BGRA", [20; 5]),
    ("RGBx", [23; 5]),
    ("BGRx", [24; 5]),
    ("RGB", [27; 5]),
    ("BGR", [28; 5]),
];

/// The pixel formats that cross as NVMM.
pub fn pixel_formats() -> impl Iterator<Item = &'static str> {
    COLOR_FORMATS.iter().map(|(name, _)| *name)
}

fn color_formats(info: &VideoInfo) -> Result<[u32; 5]> {
    let name = info.format().to_str();
    let found = COLOR_FORMATS.iter().find(|(known, _)| name == *known);
    found.map(|(_, variants)| *variants).ok_or_else(|| Error::Format(format!("NVMM has no {name}")))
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
    pub gpu: u32,
    pub address: u64,
    pub layout: Layout,
    /// Plain `cuMemAlloc` memory, which has a legacy handle. Pinned and unified memory has none.
    pub is_device_memory: bool,
    /// What the surface says of its colours, if the caps say nothing or something else.
    pub colorimetry: Option<&'static str>,
}

/// Reads and checks the descriptor in `buffer`.
pub fn describe(buffer: &gst::BufferRef, picture: &Picture) -> Result<Described> {
    let refuse =
        |problem: &str| Err(Error::Format(format!("cannot share this NVMM buffer: {problem}")));
    let map = buffer.map_readable().map_err(|_| Error::Library("map an NVMM buffer"))?;
    if !BATCH_SIZES.contains(&map.len()) {
        return refuse("it holds no NvBufSurface; insert nvvideoconvert");
    }
    // SAFETY: the map is large enough, and any bytes are a valid `Batch`.
    let batch = unsafe { map.as_ptr().cast::<Batch>().read_unaligned() };
    if batch.capacity > 1 || batch.filled > 1 {
        return refuse("it is a batch; insert nvstreamdemux, and give each stream its own sink");
    } else if batch.capacity == 0 || batch.surfaces.is_null() {
        return refuse("it has no surface; insert nvvideoconvert");
    } else if batch.memory_type > MEMORY_UNIFIED {
        return refuse(
            "it is surface-array or system memory, which has no CUDA address; insert \
             nvvideoconvert nvbuf-memory-type=nvbuf-mem-cuda-device",
        );
    }
    // SAFETY: NVMM caps promise that the pointer leads to a surface, and upstream is in our process.
    let surface = unsafe { batch.surfaces.read_unaligned() };
    if surface.layout != LAYOUT_PITCH {
        return refuse("it is block-linear; insert nvvideoconvert bl-output=false");
    }

    let Picture { info, format, .. } = picture;
    let Planes { count, pitch, offset, .. } = surface.planes;
    let planes = offset.into_iter().zip(pitch).take(count as usize);
    let layout = Layout::new(
        planes.map(|(at, pitch)| Plane { offset: at as usize, stride: pitch as usize }),
    )?;
    if surface.data == 0
        || surface.width < info.width()
        || surface.height < info.height()
        || !layout.fits(format.extents(), surface.size as usize)
    {
        return refuse("its surface does not match its caps; insert nvvideoconvert");
    }
    let variants = color_formats(info)?;
    let has_colorimetry =
        picture.caps.structure(0).is_some_and(|caps| caps.has_field("colorimetry"));
    let agrees = has_colorimetry && variants[variant(info)] == surface.color_format;
    let is_telling = !agrees && variants[0] != variants[2];
    let colorimetry =
        variants.iter().position(|it| *it == surface.color_format).filter(|_| is_telling);
    Ok(Described {
        gpu: batch.gpu,
        address: surface.data,
        layout,
        is_device_memory: matches!(batch.memory_type, MEMORY_DEFAULT | MEMORY_DEVICE),
        colorimetry: colorimetry.map(|variant| COLORIMETRIES[variant]),
    })
}

/// A descriptor with room for the largest known structures, and what keeps its pixels.
#[repr(C)]
struct Descriptor {
    batch: Batch,
    _rest_of_batch: [u64; 8],
    surface: Surface,
    _rest_of_surface: [u64; 64],
    _claim: Box<dyn Any + Send>,
}

/// The bytes of a descriptor that a buffer shows.
struct Shown(Box<Descriptor>, DescriptorSize);

// SAFETY: the only pointer leads into the same box.
unsafe impl Send for Shown {}

impl AsMut<[u8]> for Shown {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the descriptor was zeroed, padding included, and is larger than this.
        unsafe { std::slice::from_raw_parts_mut((&raw mut *self.0).cast(), self.1.0) }
    }
}

functions! {
    /// What came to the library together with the larger structures.
    DeepStream8 in NVBUFSURFACE {
        fn NvBufSurfaceMapNvmmBuffer();
    }
}

/// The size of `NvBufSurface` in the DeepStream that is downstream, whose elements refuse any other.
#[derive(Clone, Copy)]
pub struct DescriptorSize(usize);

impl DescriptorSize {
    /// The size of the buffers that downstream has proposed, or else what its library suggests.
    pub fn from_answer(query: &gst::query::Allocation) -> Self {
        let mut proposed = query.allocation_pools().map(|(_, size, ..)| size as usize);
        let by_library = || BATCH_SIZES[usize::from(DeepStream8::get().is_some())];
        Self(proposed.find(|size| BATCH_SIZES.contains(size)).unwrap_or_else(by_library))
    }
}

/// A buffer whose descriptor points to a frame on GPU `gpu`, and that keeps `claim` while in use.
pub fn wrap(
    picture: &Picture,
    shown: DescriptorSize,
    gpu: u32,
    address: u64,
    layout: &Layout,
    claim: impl Any + Send,
) -> Result<gst::Buffer> {
    let Picture { info, format, .. } = picture;
    let color_format = color_formats(info)?[variant(info)];
    let shapes = PixelFormat::named(info.format().to_str()).map_or(&[][..], |known| known.planes);
    let too_large = |_| Error::Format("NVMM cannot describe a frame of 4 GiB or more".into());
    let size = u32::try_from(layout.size(format.extents())).map_err(too_large)?;

    let mut planes = Planes { count: shapes.len() as u32, ..Planes::default() };
    for (index, (shape, plane)) in shapes.iter().zip(layout.planes()).enumerate() {
        planes.width[index] = shape.columns(info.width()) as u32;
        planes.height[index] = shape.rows(info.height()) as u32;
        planes.pitch[index] = plane.stride as u32;
        planes.offset[index] = plane.offset as u32;
        planes.size[index] = planes.pitch[index].saturating_mul(planes.height[index]);
        planes.bytes_per_pixel[index] = (shape.channels * shape.sample_bytes) as u32;
    }

    let mut descriptor = Box::<Descriptor>::new_zeroed();
    let raw = descriptor.as_mut_ptr();
    // SAFETY: zero is valid for every field but the claim, which is written before any use.
    let mut descriptor = unsafe {
        (&raw mut (*raw)._claim).write(Box::new(claim));
        descriptor.assume_init()
    };
    let Descriptor { batch, surface, .. } = &mut *descriptor;
    (surface.width, surface.height, surface.pitch) = (info.width(), info.height(), planes.pitch[0]);
    (surface.color_format, surface.size, surface.data) = (color_format, size, address);
    surface.planes = planes;
    (batch.gpu, batch.capacity, batch.filled) = (gpu, 1, 1);
    (batch.memory_type, batch.surfaces) = (MEMORY_DEVICE, &raw const *surface);
    // Not read-only: GStreamer's copy on write would copy the descriptor and drop what it points to.
    Ok(gst::Buffer::from_mut_slice(Shown(descriptor, shown)))
}
