//! What a picture's caps say of its samples, for those who write them to a file.

use cudaipc::{Format, Result};

use crate::colour::Colorimetry;
use crate::source::Description;

/// How a picture's samples are to be read. What its caps leave unsaid is what GStreamer assumes.
/// Two are equal only if their matrices are too.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Whether black is 0 and white is the largest value.
    pub is_full_range: bool,
    /// Whether chroma lies on the first of the pixels that share it, across and down.
    pub cositing: [bool; 2],
    /// The width and the height of a pixel, in proportion.
    pub pixel_aspect: [u32; 2],
    luma: [f64; 4],
}

impl Sampling {
    /// Fails for a format that cannot be converted.
    pub fn of(format: &Format) -> Result<Self> {
        let Description { colorimetry, cositing, pixel_aspect, components, .. } =
            Description::of(format)?;
        let Colorimetry { is_full_range, .. } = colorimetry;
        let shared = components.colours[1].subsampling;
        let cositing = [0, 1].map(|axis| cositing[axis] && shared[axis] > 1);
        Ok(Self { is_full_range, cositing, pixel_aspect, luma: colorimetry.luma() })
    }
}
