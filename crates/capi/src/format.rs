//! What a frame holds, and where its planes are.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;

use cudaipc::{
    Content, DataType, Error, Format, Layout, Media, PixelFormat, Pointer, Result, limits,
};

use crate::argument::{self, c_string};

/// The most planes in a frame.
pub const CUDAIPC_MAX_PLANES: usize = 4;
const _: () = assert!(CUDAIPC_MAX_PLANES == limits::PLANES);

// Programs copy a received format and pass it back, `size` and all, so this struct cannot grow.
/// A picture, or a dense tensor in row-major order. A buffer of other media arrives as a tensor with
/// `caps`: of samples by channels if it is plain interleaved sound, and else usually of bytes.
#[repr(C)]
pub struct cudaipc_format {
    /// sizeof(cudaipc_format)
    pub size: usize,
    /// GStreamer's name for the pixel format, such as "NV12", in any letter case. Null for a tensor.
    pub pixel_format: *const c_char,
    /// A picture's width in pixels.
    pub width: u32,
    /// A picture's height in pixels.
    pub height: u32,
    /// For a publisher, the frames in every `rate_seconds`. Zero for no fixed rate.
    pub rate_frames: u32,
    /// Zero means one.
    pub rate_seconds: u32,
    /// For a subscriber, the GStreamer caps of a picture or of other media, and else null. A publisher
    /// gives caps in cudaipc_frame_options.
    pub caps: *const c_char,
    /// A tensor's type as in DLPack: 0 signed, 1 unsigned, 2 float, 4 bfloat, 5 complex, 6 bool.
    pub type_code: u8,
    /// The bits of one element of a tensor.
    pub type_bits: u8,
    /// The length of `shape`.
    pub dimensions: u32,
    /// The length of each dimension of a tensor.
    pub shape: *const usize,
}

/// One plane of a picture. A tensor is one plane of one row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cudaipc_plane {
    /// Its first row: for the GPU or the CPU, as its frame's `location` says.
    pub data: *mut c_void,
    /// Its first row for the CPU, or null if the CPU cannot reach it.
    pub host_data: *mut c_void,
    /// The bytes from one row to the next.
    pub pitch: usize,
    /// The bytes of one row, without padding.
    pub row_bytes: usize,
    /// The number of rows.
    pub rows: usize,
}

pub(crate) fn planes(
    format: &Format,
    layout: &Layout,
    start: Pointer,
    host_start: Option<Pointer>,
) -> [cudaipc_plane; CUDAIPC_MAX_PLANES] {
    std::array::from_fn(|index| {
        let plane = layout.planes().get(index);
        let extent = format.extents().get(index);
        let first_row = |start: Option<Pointer>| {
            let address = start.zip(plane).map(|(start, plane)| start.plus(plane.offset).address());
            address.unwrap_or(0) as *mut c_void
        };
        cudaipc_plane {
            data: first_row(Some(start)),
            host_data: first_row(host_start),
            pitch: plane.map_or(0, |plane| plane.stride),
            row_bytes: extent.map_or(0, |extent| extent.row_bytes),
            rows: extent.map_or(0, |extent| extent.rows),
        }
    })
}

/// The name of a pixel format in GStreamer's letter case. The core refuses one that it does not know.
pub(crate) unsafe fn pixel_format<'a>(pointer: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: passed on to the caller.
    let text = unsafe { argument::text(pointer, "pixel_format") }?;
    Ok(text.map(|text| PixelFormat::typed(text).map_or(text, |known| known.name)))
}

pub(crate) unsafe fn read(pointer: *const cudaipc_format) -> Result<Format> {
    if pointer.is_null() {
        return Err(argument::null("format"));
    }
    // SAFETY: the struct and what it points to are valid, as the header asks.
    let (given, pixel_format, shape) = unsafe {
        let given = argument::read(pointer)?;
        let pixel_format = pixel_format(given.pixel_format)?;
        let shape = argument::array(given.shape, given.dimensions as usize, "shape")?;
        (given, pixel_format, shape)
    };
    let data_type = DataType { code: given.type_code, bits: given.type_bits };
    let rate = (given.rate_frames, given.rate_seconds.max(1));
    match (pixel_format, data_type.bits) {
        (Some(name), 0) => Format::video_at_rate(name, given.width, given.height, rate),
        (None, 1..) => Format::tensor(data_type, shape.into()),
        _ => Err(Error::Invalid(
            "a format needs either pixel_format, for a picture, or type_bits, for a tensor".into(),
        )),
    }
}

/// A format for C, with what it points to.
pub(crate) struct Described {
    pub public: cudaipc_format,
    _text: [Option<CString>; 2],
    _shape: Vec<usize>,
}

impl Described {
    pub fn new(format: &Format) -> Self {
        let video = format.as_video();
        let caps = video.map(|it| it.caps.as_str()).or(format.as_media().map(Media::caps));
        let text = [video.map(|it| it.pixel_format.as_str()), caps].map(|it| it.map(c_string));
        let [pixel_format, caps] =
            text.each_ref().map(|it| it.as_deref().map_or(ptr::null(), CStr::as_ptr));
        let (data_type, shape) = match format.content() {
            Content::Tensor(tensor) => (tensor.data_type, tensor.shape.clone()),
            Content::Video(_) => (DataType { code: 0, bits: 0 }, Vec::new()),
        };
        let public = cudaipc_format {
            size: size_of::<cudaipc_format>(),
            pixel_format,
            width: video.map_or(0, |video| video.width),
            height: video.map_or(0, |video| video.height),
            rate_frames: 0,
            rate_seconds: 0,
            caps,
            type_code: data_type.code,
            type_bits: data_type.bits,
            dimensions: shape.len() as u32,
            shape: if shape.is_empty() { ptr::null() } else { shape.as_ptr() },
        };
        Self { public, _text: text, _shape: shape }
    }
}
