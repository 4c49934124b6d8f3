//! Frames and planes as strided arrays.

use cudaipc::{Content, DataType, Format, Layout, PixelFormat, Pointer};
use pyo3::exceptions::PyBufferError;

use crate::errors::Result;

/// Where the elements of an array are. It owns nothing.
#[derive(Clone, Debug)]
pub struct Array {
    pub start: Pointer,
    pub data_type: DataType,
    pub shape: Vec<usize>,
    /// In bytes.
    pub strides: Vec<isize>,
}

impl Array {
    /// In row-major order, with no gaps.
    pub fn dense(start: Pointer, data_type: DataType, shape: Vec<usize>) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut step = isize::from(data_type.bits / 8);
        for (stride, len) in strides.iter_mut().zip(&shape).rev() {
            *stride = step;
            step = step.saturating_mul((*len).max(1) as isize);
        }
        Self { start, data_type, shape, strides }
    }

    /// One array for each plane: height x width, or height x width x channels if those interleave.
    /// The planes of an unknown pixel format are rows of bytes.
    pub fn planes(format: &Format, layout: &Layout, start: Pointer) -> Vec<Self> {
        let planes = layout.planes().iter().zip(format.extents()).enumerate();
        let array = |(index, (plane, extent)): (usize, (&cudaipc::Plane, &cudaipc::Extent))| {
            let start = start.plus(plane.offset);
            let video = match format.content() {
                Content::Tensor(it) => return Self::dense(start, it.data_type, it.shape.clone()),
                Content::Video(video) => video,
            };
            let (channels, bytes) = PixelFormat::named(&video.pixel_format)
                .map_or((1, 1), |it| (it.planes[index].channels, it.planes[index].sample_bytes));
            let mut shape = vec![extent.rows, extent.row_bytes / (channels * bytes)];
            shape.extend((channels > 1).then_some(channels));
            let mut array = Self::dense(start, DataType { code: 1, bits: bytes as u8 * 8 }, shape);
            array.strides[0] = plane.stride as isize;
            array
        };
        planes.map(array).collect()
    }

    /// A frame as one array: height x width x channels if packed, or channels x height x width.
    pub fn whole(format: &Format, mut planes: Vec<Self>) -> Result<Self> {
        let mut whole = planes.remove(0);
        let Some(video) = format.as_video() else { return Ok(whole) };
        let Some(second) = planes.first() else {
            if whole.shape.len() == 2 {
                whole.shape.push(1);
                whole.strides.push(whole.item_bytes() as isize);
            }
            return Ok(whole);
        };
        let name = cudaipc::printable(&video.pixel_format);
        let refuse = |why: &str| Err(PyBufferError::new_err(format!("{name} {why}")).into());
        if planes.iter().any(|plane| plane.shape != whole.shape) {
            return refuse(
                "has planes of different sizes, so it is not one array; use frame.planes, a \
                 cudaipc.Converter, or Subscriber(address, format=\"RGB\")",
            );
        }
        let distance =
            |plane: &Self| plane.start.address() as isize - whole.start.address() as isize;
        let step = distance(second);
        let is_in_step = |(plane, index): (&Self, isize)| {
            plane.strides == whole.strides && distance(plane) == step * index
        };
        if step < 0 || !planes.iter().zip(1..).all(is_in_step) {
            return refuse("planes are unevenly spaced here; use frame.planes or frame.copy()");
        }
        whole.shape.insert(0, planes.len() + 1);
        whole.strides.insert(0, step);
        Ok(whole)
    }

    /// The array at `index` along the first dimension.
    pub fn at(&self, index: usize) -> Self {
        let offset = self.strides[0].wrapping_mul(index as isize);
        let start = match self.start {
            Pointer::Host(address) => Pointer::Host(address.wrapping_add_signed(offset)),
            Pointer::Device(address) => Pointer::Device(address.wrapping_add_signed(offset as i64)),
        };
        let (shape, strides) = (self.shape[1..].into(), self.strides[1..].into());
        Self { start, data_type: self.data_type, shape, strides }
    }

    /// The length and the stride of each dimension, but for those of length 1.
    pub fn axes(&self) -> impl Iterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|(len, _)| *len != 1)
    }

    pub fn item_bytes(&self) -> usize {
        usize::from(self.data_type.bits / 8)
    }

    /// The bytes of its elements, without gaps.
    pub fn bytes(&self) -> usize {
        self.shape.iter().copied().fold(self.item_bytes(), usize::saturating_mul)
    }

    pub fn is_dense(&self) -> bool {
        let dense = Self::dense(self.start, self.data_type, self.shape.clone());
        self.bytes() == 0 || self.axes().eq(dense.axes())
    }

    pub fn is_on_host(&self) -> bool {
        matches!(self.start, Pointer::Host(_))
    }
}
