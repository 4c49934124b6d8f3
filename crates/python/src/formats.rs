//! The format that a publisher gives to the arrays that it sends.

use std::sync::Arc;

use cudaipc::unstable::caps_fields;
use cudaipc::{DataType, Format, Layout, Media, Pointer};

use crate::array::Array;
use crate::errors::{Result, invalid};
use crate::foreign::{Foreign, Picture, planes_of};
use crate::pixel_format_named;

const BYTE: DataType = DataType { code: 1, bits: 8 };

/// What the publisher's arguments have fixed.
#[derive(Default)]
pub struct Formats {
    pixel_format: Option<String>,
    size: Option<(u32, u32)>,
    pub rate: (u32, u32),
    /// Those of pictures.
    caps: Option<String>,
    media: Option<Media>,
    /// The format of every frame, if their size is fixed.
    picture: Option<Arc<Format>>,
}

/// What a frame is sent as.
pub enum Chosen {
    Planes(Arc<Format>),
    Buffer(Media),
}

impl Formats {
    pub fn new(
        pixel_format: Option<String>,
        size: Option<(u32, u32)>,
        rate: (u32, u32),
        caps: Option<String>,
    ) -> Result<Self> {
        let text = caps.as_deref().unwrap_or("video/x-raw");
        let field = |name| caps_fields(text).find(|field| field.name == name);
        let side = |name| field(name)?.value().parse().ok();
        let in_caps = field("framerate").and_then(|it| it.fraction());
        let rate = in_caps.filter(|_| rate.0 == 0).map_or(rate, Into::into);
        if !text.trim_start().starts_with("video/x-raw") {
            let media = Some(Media::new(text)?);
            return match (pixel_format, size) {
                (None, None) => Ok(Self { rate, media, ..Self::default() }),
                _ => Err(invalid("format, width and height need caps of video/x-raw, or none")),
            };
        }
        let pixel_format = pixel_format.or_else(|| Some(field("format")?.value().into()));
        let pixel_format = pixel_format.map(pixel_format_named);
        let size = size.or_else(|| side("width").zip(side("height")));
        if size.is_some() && pixel_format.is_none() {
            return Err(invalid("width and height go together, and need a format"));
        }
        let mut formats = Self { pixel_format, size, rate, caps, ..Self::default() };
        // This checks the pixel format and the caps even where the size is still unknown.
        let name = formats.pixel_format.as_deref().unwrap_or("RGB");
        let picture = formats.sized(name, size.unwrap_or((1, 1)))?;
        formats.picture = size.map(|_| picture);
        Ok(formats)
    }

    /// Whether it says nothing of what the frames hold.
    pub fn is_open(&self) -> bool {
        self.pixel_format.is_none() && self.caps.is_none() && self.media.is_none()
    }

    fn sized(&self, name: &str, (width, height): (u32, u32)) -> Result<Arc<Format>> {
        let format = Format::video_at_rate(name, width, height, self.rate)?;
        Ok(self.caps.iter().try_fold(format, |it, caps| it.with_caps(caps))?.into())
    }

    /// The picture whose first plane, or whose whole, is `array`.
    fn picture_of(&self, name: &str, array: &Array) -> Result<Arc<Format>> {
        let side = |length: usize| u32::try_from(length).unwrap_or(u32::MAX);
        let (width, height) = match array.shape[..] {
            [_, height, width] if Format::video(name, 1, 1)?.extents().len() > 1 => (width, height),
            [height, width] | [height, width, _] => (width, height),
            ref shape => {
                return Err(invalid(format!(
                    "an array of shape {shape:?} is not a {name} picture; send one picture at a \
                     time, or leave out format= to send tensors"
                )));
            }
        };
        self.sized(name, self.size.unwrap_or((side(width), side(height))))
    }

    pub fn of_loan(&self, tensor: Option<((u8, u8), Vec<usize>)>) -> Result<Arc<Format>> {
        match (tensor, &self.picture) {
            _ if self.media.is_some() => Err(invalid(
                "only pictures and tensors are lent; send an array or bytes, which is one copy",
            )),
            (Some(((code, bits), shape)), _) if self.is_open() => {
                Ok(Format::tensor(DataType { code, bits }, shape)?.into())
            }
            (None, Some(picture)) => Ok(picture.clone()),
            _ => Err(invalid(
                "use loan(shape, dtype) for a tensor, or loan() on a publisher that has a format, \
                 a width and a height",
            )),
        }
    }

    /// The picture's own format, which must not contradict the publisher's.
    pub fn of_picture(&self, picture: &Picture<'_>) -> Result<Arc<Format>> {
        let Picture { format: name, size: size @ (width, height), caps, .. } = picture;
        let differs = self.pixel_format.as_ref().is_some_and(|own| own != name)
            || self.size.is_some_and(|own| own != *size);
        if differs || self.media.is_some() {
            return Err(invalid(format!(
                "the picture is {width}x{height} {name}, unlike what the publisher was given; \
                 convert it, or leave out the publisher's format and size"
            )));
        }
        Ok(self.sized(name, *size)?.with_caps(caps)?.into())
    }

    /// The publisher's own format. If it has none, that of `original` where the arrays are of its
    /// kind, in any size; and else a tensor.
    pub fn of(&self, sources: &[Foreign], original: Option<&Arc<Format>>) -> Result<Chosen> {
        let first = &sources[0].array;
        if let Some(media) = &self.media {
            return match sources.len() {
                1 => check_samples(media, first).map(|()| Chosen::Buffer(media.clone())),
                _ => Err(invalid(format!("{} is sent as one array, or as bytes", media.name()))),
            };
        } else if let Some(picture) = &self.picture {
            return Ok(Chosen::Planes(picture.clone()));
        } else if let Some(name) = &self.pixel_format {
            return self.picture_of(name, first).map(Chosen::Planes);
        }
        let holds_sources = |format: &Arc<Format>| {
            let planes = Array::planes(format, &Layout::packed(format.extents()), Pointer::Host(0));
            planes_of(sources, format, &planes).is_ok()
        };
        if let Some((original, video)) = original.and_then(|it| Some((it, it.as_video()?))) {
            // Only the original itself describes an unknown pixel format, or a padded group of pixels.
            let same_size = self.sized(&video.pixel_format, (video.width, video.height));
            let same_size = same_size.unwrap_or_else(|_| original.clone());
            let picture = Some(same_size).filter(holds_sources);
            let resized = || self.picture_of(&video.pixel_format, first).ok().filter(holds_sources);
            if let Some(picture) = picture.or_else(resized) {
                return Ok(Chosen::Planes(picture));
            }
        }
        match original.and_then(|it| it.as_media()) {
            _ if sources.len() > 1 || self.caps.is_some() => Err(invalid(
                "the pixel format of this picture is not known; give the publisher a format",
            )),
            Some(media) if media.audio().map_or(is_bytes(first), |_| is_samples(media, first)) => {
                Ok(Chosen::Buffer(media.clone()))
            }
            _ => Ok(Chosen::Planes(Format::tensor(first.data_type, first.shape.clone())?.into())),
        }
    }
}

fn is_bytes(array: &Array) -> bool {
    array.data_type == BYTE && array.shape.len() == 1
}

fn is_samples(media: &Media, array: &Array) -> bool {
    check_samples(media, array).is_ok()
}

/// Raw audio is an array of its own samples, or their bytes.
fn check_samples(media: &Media, array: &Array) -> Result<()> {
    let Some(audio) = media.audio() else { return Ok(()) };
    let (data_type, channels) = (audio.data_type, audio.channels);
    let step = channels * usize::from(data_type.bits / 8);
    let fits = match array.shape[..] {
        [length] if is_bytes(array) => length.is_multiple_of(step),
        _ if array.data_type != data_type => false,
        [_] => channels == 1,
        [outer, inner] => channels == if audio.is_planar { outer } else { inner },
        _ => false,
    };
    if fits {
        return Ok(());
    }
    let shape = match audio.is_planar {
        true => format!("[{channels}, samples]"),
        false => format!("[samples, {channels}]"),
    };
    Err(invalid(format!(
        "this audio is {data_type} {shape}, or a multiple of {step} bytes; not {} {:?}",
        array.data_type, array.shape
    )))
}
