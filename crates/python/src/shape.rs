//! The format of a frame that is to be sent.

use std::sync::Arc;

use cudaipc::{DataType, Format};
use pyo3::prelude::*;

use crate::errors::{Result, invalid};
use crate::source::Source;

/// What a frame holds: a picture or a tensor.
#[pyclass(frozen, module = "cudaipc._native")]
pub struct Shape(pub Arc<Format>);

#[pymethods]
impl Shape {
    #[staticmethod]
    fn video(format: &str, width: u32, height: u32, rate: (u32, u32)) -> Result<Self> {
        Ok(Self(Arc::new(Format::video_at_rate(format, width, height, rate)?)))
    }

    /// The picture whose first plane, or whose whole, is `source`.
    #[staticmethod]
    fn size_of(format: &str, source: &Source) -> Result<(usize, usize)> {
        let planes = Format::video(format, 1, 1)?.extents().len();
        match source.array.shape[..] {
            [_, height, width] if planes > 1 => Ok((width, height)),
            [height, width] | [height, width, _] => Ok((width, height)),
            ref shape => Err(invalid(format!(
                "an array of shape {shape:?} is not a {format} picture; send one picture at a \
                 time, or leave out format= to send tensors"
            ))),
        }
    }

    #[staticmethod]
    fn tensor(shape: Vec<usize>, data_type: (u8, u8)) -> Result<Self> {
        let (code, bits) = data_type;
        Ok(Self(Arc::new(Format::tensor(DataType { code, bits }, shape)?)))
    }
}
