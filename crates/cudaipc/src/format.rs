//! What a frame holds: a picture, a tensor, or a buffer of other media.

use std::fmt;

use crate::{Error, Media, PixelFormat, Rectangle, Result, caps, limits, printable};

/// The size of one plane, without padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The bytes of one row.
    pub row_bytes: usize,
    /// The number of rows.
    pub rows: usize,
}

/// A picture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Video {
    /// GStreamer's name for the pixel format.
    pub pixel_format: String,
    /// Its width in pixels.
    pub width: u32,
    /// Its height in pixels.
    pub height: u32,
    /// The full description as GStreamer caps text, without a memory feature.
    pub caps: String,
}

/// The type of a tensor's elements, numbered as in DLPack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType {
    /// 0 signed, 1 unsigned, 2 floating point, 4 bfloat, 5 complex, 6 bool.
    pub code: u8,
    /// The bits of one element, a multiple of 8.
    pub bits: u8,
}

/// A dense tensor in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// The type of its elements.
    pub data_type: DataType,
    /// The length of each dimension.
    pub shape: Vec<usize>,
}

/// The two things that a frame can be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// A picture, with one to four planes.
    Video(Video),
    /// A tensor, which is one plane of one row. A buffer of [`Media`] is one too.
    Tensor(Tensor),
}

/// A checked description of a frame's content, with the size of each plane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    content: Content,
    extents: Vec<Extent>,
    media: Option<Media>,
}

impl Format {
    /// A picture in one of the [`PixelFormat`]s, with no fixed frame rate.
    pub fn video(pixel_format: &str, width: u32, height: u32) -> Result<Self> {
        Self::video_at_rate(pixel_format, width, height, (0, 1))
    }

    /// A picture in one of the [`PixelFormat`]s, at `rate.0 / rate.1` frames a second.
    pub fn video_at_rate(
        pixel_format: &str,
        width: u32,
        height: u32,
        rate: (u32, u32),
    ) -> Result<Self> {
        let known = PixelFormat::named(pixel_format).ok_or_else(|| unknown(pixel_format))?;
        let (frames, seconds) = rate;
        if seconds == 0 || frames.max(seconds) > i32::MAX as u32 {
            return Err(Error::Invalid(format!("{frames}/{seconds} is not a frame rate")));
        }
        let caps = format!(
            "video/x-raw, format=(string){pixel_format}, width=(int){width}, \
             height=(int){height}, framerate=(fraction){frames}/{seconds}"
        );
        let video = Video { pixel_format: pixel_format.into(), width, height, caps };
        Self::described(video, known.extents(width, height))
    }

    /// A picture in any pixel format, with the size of its planes.
    pub fn described(video: Video, extents: Vec<Extent>) -> Result<Self> {
        let Video { pixel_format, width, height, caps } = &video;
        let known = PixelFormat::named(pixel_format);
        let problem = if *width == 0 || *height == 0 {
            "it is empty"
        } else if caps.len() > limits::CAPS_BYTES {
            "its caps are longer than 64 KiB"
        } else if !(1..=limits::PLANES).contains(&extents.len()) {
            "it must have one to four planes"
        } else if known.is_some_and(|known| known.extents(*width, *height) != extents) {
            "its planes do not match its size"
        } else {
            return Self { content: Content::Video(video), extents, media: None }.within_limit();
        };
        let name = printable(pixel_format);
        Err(Error::Invalid(format!("cannot share a {width}x{height} {name} picture: {problem}")))
    }

    /// A dense tensor.
    pub fn tensor(data_type: DataType, shape: Vec<usize>) -> Result<Self> {
        if data_type.bits == 0 || !data_type.bits.is_multiple_of(8) {
            let bits = data_type.bits;
            return Err(Error::Invalid(format!("elements of {bits} bits are not whole bytes")));
        }
        let too_long = |length: &usize| *length > limits::REGION_BYTES;
        if shape.len() > limits::DIMENSIONS || shape.iter().any(too_long) {
            return Err(Error::Invalid(format!(
                "a tensor may have at most {} dimensions, each at most {} long",
                limits::DIMENSIONS,
                limits::REGION_BYTES
            )));
        }
        let element_bytes = usize::from(data_type.bits / 8);
        let row_bytes = shape.iter().copied().fold(element_bytes, usize::saturating_mul);
        let content = Content::Tensor(Tensor { data_type, shape });
        Self { content, extents: vec![Extent { row_bytes, rows: 1 }], media: None }.within_limit()
    }

    /// A buffer of `size` bytes. Its content is a tensor: of samples for [`Media::audio`], and else of
    /// those bytes.
    pub fn media(media: &Media, size: usize) -> Result<Self> {
        let (content, media) = (Content::Tensor(media.tensor(size)), Some(media.clone()));
        Self { content, extents: vec![Extent { row_bytes: size, rows: 1 }], media }.within_limit()
    }

    /// The same picture with the other fields of `caps`, such as their colorimetry. It keeps its own
    /// pixel format and size, and its frame rate if it has one.
    pub fn with_caps(&self, caps: &str) -> Result<Self> {
        match self.as_video() {
            Some(video) if caps::name(caps) == "video/x-raw" => self.merge(video, caps, &[]),
            _ => Err(Error::Invalid(format!(
                "the caps '{}' cannot describe {self}; those of a picture begin with video/x-raw",
                printable(caps)
            ))),
        }
    }

    /// The same picture with the caps of the one that it was made of, less what it has changed.
    /// Unless both are pictures, it is unchanged.
    pub fn like(&self, original: &Self) -> Result<Self> {
        let (Some(video), Some(original)) = (self.as_video(), original.as_video()) else {
            return Ok(self.clone());
        };
        let family = |name: &str| (name.starts_with("GRAY"), name.contains('G'));
        let keeps_colours = family(&video.pixel_format) == family(&original.pixel_format);
        let changed: &[_] = if keeps_colours { &[] } else { &["colorimetry", "chroma-site"] };
        self.merge(video, &original.caps, changed)
    }

    fn merge(&self, video: &Video, caps: &str, left_out: &[&str]) -> Result<Self> {
        let is_open = |it: &caps::Field| it.name == "framerate" && it.fraction().is_none();
        let gives_way = |it: &caps::Field| is_open(it) && caps::value(caps, it.name).is_some();
        let mut fields: Vec<_> = caps::fields(&video.caps).filter(|it| !gives_way(it)).collect();
        let own = fields.len();
        for field in caps::fields(caps).filter(|it| !left_out.contains(&it.name)) {
            if fields[..own].iter().all(|it| it.name != field.name) {
                fields.push(field);
            }
        }
        let caps = fields.iter().fold("video/x-raw".to_owned(), |all, it| all + ", " + it.text);
        Self::described(Video { caps, ..video.clone() }, self.extents.clone())
    }

    fn within_limit(self) -> Result<Self> {
        let planes = self.extents.iter().map(|plane| plane.row_bytes.saturating_mul(plane.rows));
        if planes.fold(0, usize::saturating_add) > limits::REGION_BYTES {
            return Err(Error::Invalid(format!(
                "{self} is larger than the limit of {} GiB for one frame; send it in parts",
                limits::REGION_BYTES >> 30
            )));
        }
        Ok(self)
    }

    /// The picture or the tensor.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The picture, if this is one.
    pub fn as_video(&self) -> Option<&Video> {
        match &self.content {
            Content::Video(video) => Some(video),
            Content::Tensor(_) => None,
        }
    }

    /// Its media, if it is a buffer of any.
    pub fn as_media(&self) -> Option<&Media> {
        self.media.as_ref()
    }

    /// The whole picture, if this is one.
    pub fn picture(&self) -> Option<Rectangle> {
        self.as_video().map(|video| [0.0, 0.0, video.width.into(), video.height.into()])
    }

    /// Whether one `Format` message describes both. Buffers of media may differ in size.
    pub(crate) fn is_described_by(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || if self.media.is_some() { self.media == other.media } else { self == other }
    }

    /// How many small buffers such a frame counts as in a window.
    pub(crate) fn weight(&self) -> u32 {
        let size = self.media.as_ref().map_or(usize::MAX, |_| self.extents[0].row_bytes);
        size.div_ceil(limits::SMALL_BYTES).clamp(1, limits::SMALL_BUFFERS as usize) as u32
    }

    /// The size of each plane.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }
}

pub(crate) fn unknown(pixel_format: &str) -> Error {
    let names: Vec<_> = PixelFormat::all().iter().map(|format| format.name).collect();
    Error::Invalid(format!(
        "'{}' is not a known pixel format; use one of {}",
        printable(pixel_format),
        names.join(", ")
    ))
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, bits } = self;
        match code {
            0 => write!(f, "int{bits}"),
            1 => write!(f, "uint{bits}"),
            2 => write!(f, "float{bits}"),
            4 => write!(f, "bfloat{bits}"),
            5 => write!(f, "complex{bits}"),
            6 => write!(f, "bool"),
            _ => write!(f, "DLPack type {code} of {bits} bits"),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.content, &self.media) {
            (_, Some(media)) => f.write_str(&printable(media.caps())),
            (Content::Video(video), _) => f.write_str(&printable(&video.caps)),
            (Content::Tensor(Tensor { data_type, shape }), _) => {
                let article = if data_type.to_string().starts_with("int") { "an" } else { "a" };
                write!(f, "{article} {data_type} tensor of shape {shape:?}")
            }
        }
    }
}
