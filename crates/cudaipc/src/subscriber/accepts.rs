//! The formats that a subscriber can use.

use std::fmt::{self, Write};

use crate::{Error, Format, PixelFormat, Result, format, limits, printable};

/// The formats that a subscriber can use. A publisher that
/// [negotiates](crate::PublisherOptions::negotiates) may change to suit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Accepts {
    /// Whatever is published.
    #[default]
    Anything,
    /// Pictures that match in each field that is set. No others are delivered.
    Video {
        /// One of the [`PixelFormat`]s.
        pixel_format: Option<String>,
        /// The width in pixels.
        width: Option<u32>,
        /// The height in pixels.
        height: Option<u32>,
    },
    /// GStreamer caps with no memory features. Every frame is delivered, and the caller
    /// [declines](super::Subscriber::decline) those that do not match.
    Caps(String),
}

impl Accepts {
    pub(super) fn check(&self) -> Result<()> {
        let is_bad =
            |length: &Option<u32>| length.is_some_and(|it| it == 0 || it > i32::MAX as u32);
        match self {
            Self::Video { pixel_format: Some(name), .. } if PixelFormat::named(name).is_none() => {
                Err(format::unknown(name))
            }
            Self::Video { width, height, .. } if is_bad(width) || is_bad(height) => {
                Err(Error::Invalid("a width or height must be from 1 to 2147483647".into()))
            }
            Self::Caps(caps) if caps.len() > limits::CAPS_BYTES => {
                Err(Error::Invalid("the accepted caps are longer than 64 KiB; narrow them".into()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn allows(&self, format: &Format) -> bool {
        let Self::Video { pixel_format, width, height } = self else { return true };
        format.as_video().is_some_and(|video| {
            pixel_format.as_ref().is_none_or(|name| *name == video.pixel_format)
                && width.is_none_or(|width| width == video.width)
                && height.is_none_or(|height| height == video.height)
        })
    }

    pub(super) fn to_caps(&self) -> Option<String> {
        match self {
            Self::Anything => None,
            Self::Caps(caps) => Some(caps.clone()),
            Self::Video { pixel_format, width, height } => {
                let mut caps = String::from("video/x-raw");
                let _ =
                    pixel_format.iter().try_for_each(|it| write!(caps, ", format=(string){it}"));
                let _ = width.iter().try_for_each(|it| write!(caps, ", width=(int){it}"));
                let _ = height.iter().try_for_each(|it| write!(caps, ", height=(int){it}"));
                Some(caps)
            }
        }
    }
}

impl fmt::Display for Accepts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(self.to_caps().as_deref().unwrap_or("anything")))
    }
}
