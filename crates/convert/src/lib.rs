//! Converts shared frames to a model's input or to other pictures, on a GPU or the CPU.
//!
//! A [`Converter`] makes one [`Batch`] of frames of any sizes and formats. A [`PictureConverter`]
//! writes one frame into the planes of another. Both make the same kind of plan, which one fused
//! kernel runs if the output is on a GPU, and the CPU runs if it is not.
//!
//! ```
//! use cudaipc::{Format, Layout};
//! use cudaipc_convert::{Call, Converter, Options, Source};
//!
//! # fn main() -> cudaipc::Result<()> {
//! let mut options = Options::default();
//! (options.width, options.height) = (Some(640), Some(640));
//! (options.dtype, options.fit) = ("float16".parse()?, "letterbox".parse()?);
//! let mut to_input = Converter::new(options)?;
//!
//! // Usually `Source::from_frame(&frame)`.
//! let (format, bytes) = (Format::video("NV12", 1280, 720)?, vec![128; 1280 * 720 * 3 / 2]);
//! let source = Source::from_bytes(&format, &Layout::packed(format.extents()), &bytes)?;
//!
//! let batch = to_input.convert(&[None, Some(source)], Call::default())?;
//! assert_eq!(batch.shape(), [1, 3, 640, 640]);
//! assert_eq!(batch.rows()[0].source, 1);
//! assert_eq!(batch.to_frame(0, [0.0, 140.0, 320.0, 320.0])?, [0.0, 0.0, 640.0, 360.0]);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

/// An [`Error::Invalid`](cudaipc::Error::Invalid) with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { cudaipc::Error::Invalid(format!($($message)+)) };
}

mod batch;
mod boxes;
mod colour;
mod components;
mod converter;
mod cpu;
mod engine;
mod geometry;
mod gpu;
mod options;
mod out;
mod picture;
mod plan;
mod pool;
mod sampling;
mod source;
mod subscriber;
mod table;

pub use batch::{Batch, Row};
pub use boxes::picture_metas;
pub use converter::{Call, Converter, Crop};
pub use options::{Channels, Device, Dtype, Fit, Options, Order};
pub use out::Out;
pub use picture::{
    Destination, PictureConverter, can_read, can_write, picture_format, uncropped_format,
};
pub use sampling::Sampling;
pub use source::Source;
pub use subscriber::convert_for;

/// The largest width or height of a source or an output, in pixels.
pub const MAX_SIDE: u32 = 1 << 17;
/// The most rows in a batch, which is CUDA's limit for that dimension of a launch.
pub const MAX_ROWS: usize = 65535;
