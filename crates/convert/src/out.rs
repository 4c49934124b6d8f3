//! An array of the caller's to write a batch into.

use std::marker::PhantomData;

use cudaipc::cuda::Context;
use cudaipc::{DataType, Pointer, Result};

use crate::Dtype;

/// An array to write a batch into. It may have more rows than the batch, and those stay as they are.
#[derive(Debug)]
pub struct Out<'a> {
    pub(crate) start: Pointer,
    pub(crate) context: Option<&'a Context>,
    form: Form<'a>,
    _elements: PhantomData<&'a mut [u8]>,
}

#[derive(Debug)]
enum Form<'a> {
    Dense { bytes: usize },
    Array { data_type: DataType, shape: &'a [usize], strides: &'a [isize] },
}

impl<'a> Out<'a> {
    /// Host memory for a dense batch. It must be aligned for the batch's type.
    pub fn from_bytes(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the bytes are borrowed for the call, and the CPU has ended by its return.
        unsafe { Self::dense(Pointer::Host(bytes.as_mut_ptr() as usize), None, bytes.len()) }
    }

    /// That many bytes for a dense batch, in host memory or on the GPU of `context`.
    ///
    /// # Safety
    /// They must be valid for writing until the conversion has ended, and be no part of a source.
    pub unsafe fn dense(start: Pointer, context: Option<&'a Context>, bytes: usize) -> Self {
        let context = context.filter(|_| matches!(start, Pointer::Device(_)));
        Self { start, context, form: Form::Dense { bytes }, _elements: PhantomData }
    }

    /// An array with strides in bytes. For a batch of one row it may lack the first dimension, and
    /// for one channel that dimension too.
    ///
    /// # Safety
    /// As for [`dense`](Self::dense), for every element.
    pub unsafe fn array(
        start: Pointer,
        context: Option<&'a Context>,
        data_type: DataType,
        shape: &'a [usize],
        strides: &'a [isize],
    ) -> Self {
        // SAFETY: passed on to the caller.
        let dense = unsafe { Self::dense(start, context, 0) };
        Self { form: Form::Array { data_type, shape, strides }, ..dense }
    }

    /// Checks that it can hold a batch, whose channels are in dimension `channel_axis`, and gives
    /// the stride of each of the batch's dimensions.
    pub(crate) fn strides(
        &self,
        dtype: Dtype,
        wanted: [usize; 4],
        channel_axis: usize,
    ) -> Result<[usize; 4]> {
        let strides = match self.form {
            Form::Dense { bytes } => {
                let needed = wanted.iter().product::<usize>() * dtype.size();
                if bytes < needed {
                    return Err(invalid!(
                        "out has {bytes} bytes, but a {dtype} batch of shape {wanted:?} needs {needed}"
                    ));
                }
                dense_strides(wanted, dtype)
            }
            Form::Array { data_type, .. } if data_type != dtype.data_type() => {
                return Err(invalid!(
                    "out holds {data_type}, but dtype is {dtype}; make them agree"
                ));
            }
            Form::Array { shape, strides, .. } => {
                array_strides(shape, strides, wanted, channel_axis)?
            }
        };
        let bits = strides.iter().fold(self.start.address(), |bits, it| bits | *it as u64);
        if matches!(self.start, Pointer::Device(_)) && self.context.is_none() {
            Err(invalid!("out is on a GPU, so it needs a context"))
        } else if self.start.address() == 0 && wanted[0] > 0 {
            Err(invalid!("the address of out is null"))
        } else if !bits.is_multiple_of(dtype.size() as u64) && wanted[0] > 0 {
            Err(invalid!("the address and strides of out must be multiples of the size of {dtype}"))
        } else {
            Ok(strides)
        }
    }
}

pub(crate) fn dense_strides([_, a, b, c]: [usize; 4], dtype: Dtype) -> [usize; 4] {
    [a * b * c, b * c, c, 1].map(|elements| elements * dtype.size())
}

fn array_strides(
    shape: &[usize],
    strides: &[isize],
    wanted: [usize; 4],
    channel_axis: usize,
) -> Result<[usize; 4]> {
    let mismatch = || invalid!("out has the shape {shape:?}, but the batch needs {wanted:?}");
    if !(2..=4).contains(&shape.len()) || strides.len() != shape.len() {
        return Err(mismatch());
    }
    let mut given = shape.iter().copied().zip(strides.iter().copied());
    let mut axes = [0, 1, 2, 3].map(|axis| {
        let is_left_out =
            (axis == 0 && shape.len() < 4) || (axis == channel_axis && shape.len() < 3);
        if is_left_out { (1, 0) } else { given.next().expect("counted") }
    });
    axes[0].0 = axes[0].0.min(wanted[0]);
    if axes.map(|(len, _)| len) != wanted {
        return Err(mismatch());
    } else if axes.iter().any(|&(len, stride)| len > 1 && stride <= 0) {
        return Err(invalid!("the strides of out must be positive, but they are {strides:?}"));
    }
    Ok(axes.map(|(len, stride)| if len > 1 { stride as usize } else { 0 }))
}
