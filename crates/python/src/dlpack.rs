//! DLPack capsules, in both directions, with and without a version.

use std::ffi::{CStr, c_void};

use cudaipc::{DataType, Pointer, limits};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::array::Array;
use crate::block::Block;
use crate::errors::{Result, invalid};
use crate::foreign::Foreign;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

#[derive(Clone, Copy)]
#[repr(C)]
struct Tensor {
    data: usize,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Header: Sized {
    /// The capsule's name, until a consumer takes it.
    const NAME: &CStr;
}

impl Header for Unversioned {
    const NAME: &CStr = c"dltensor";
}

impl Header for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

/// What a capsule of ours points to.
#[repr(C)]
struct Exported<H> {
    header: H,
    _shape_and_strides: [Vec<i64>; 2],
    _block: Py<Block>,
}

/// A consumer calls this once, on any thread, with or without the GIL.
unsafe extern "C" fn delete<H>(header: *mut H) {
    // SAFETY: the header is the first field of a box that `capsule` leaked.
    Python::try_attach(|_| drop(unsafe { Box::from_raw(header.cast::<Exported<H>>()) }));
}

unsafe extern "C" fn delete_unless_taken<H: Header>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which still owns its tensor if it still has its name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, H::NAME.as_ptr()) == 1 {
            delete::<H>(ffi::PyCapsule_GetPointer(capsule, H::NAME.as_ptr()).cast());
        }
    }
}

fn capsule<H: Header>(py: Python<'_>, exported: Exported<H>) -> Result<Bound<'_, PyAny>> {
    let pointer = Box::into_raw(Box::new(exported)).cast();
    // SAFETY: the name is static, the destructor suits the pointer, and the reference is new.
    Ok(unsafe {
        let capsule = ffi::PyCapsule_New(pointer, H::NAME.as_ptr(), Some(delete_unless_taken::<H>));
        Bound::from_owned_ptr_or_err(py, capsule)
    }?)
}

/// A capsule for `array`, which lies in `block`.
pub fn export(
    array: Array,
    block: Bound<'_, Block>,
    versioned: bool,
    is_copy: bool,
) -> Result<Bound<'_, PyAny>> {
    let item = array.item_bytes() as isize;
    if array.strides.iter().any(|stride| stride % item != 0) {
        let message = "the rows of this frame are not whole samples apart; use frame.copy()";
        return Err(PyBufferError::new_err(message).into());
    }
    let shape: Vec<_> = array.shape.iter().map(|len| *len as i64).collect();
    let strides: Vec<_> = array.strides.iter().map(|stride| (stride / item) as i64).collect();
    let gpu = block.get().gpu();
    let tensor = Tensor {
        data: array.start.address() as usize,
        device_type: gpu.map_or(CPU, |_| CUDA),
        device_id: gpu.unwrap_or(0) as i32,
        dimensions: shape.len() as i32,
        code: array.data_type.code,
        bits: array.data_type.bits,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let flags = (READ_ONLY * u64::from(block.get().readonly)) | (IS_COPIED * u64::from(is_copy));
    let (py, context) = (block.py(), std::ptr::null_mut());
    let (_shape_and_strides, _block) = ([shape, strides], block.unbind());
    if versioned {
        let header = Versioned { version: [1, 0], context, deleter: delete, flags, tensor };
        capsule(py, Exported { header, _shape_and_strides, _block })
    } else {
        let header = Unversioned { tensor, context, deleter: delete };
        capsule(py, Exported { header, _shape_and_strides, _block })
    }
}

fn header<H: Header>(capsule: &Bound<'_, PyAny>) -> Option<*const H> {
    let (capsule, name) = (capsule.as_ptr(), H::NAME.as_ptr());
    // SAFETY: the first call takes any object, and guards the second.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, name) == 1)
            .then(|| ffi::PyCapsule_GetPointer(capsule, name).cast_const().cast())
    }
}

/// The array in a capsule. The capsule is not taken, so it goes on owning the array.
pub fn read(capsule: Bound<'_, PyAny>) -> Result<Foreign> {
    // SAFETY: a capsule of that name points to that header, which starts with its version.
    let (tensor, flags) = unsafe {
        match (header::<Versioned>(&capsule), header::<Unversioned>(&capsule)) {
            (Some(header), _) if (*header).version[0] == 1 => ((*header).tensor, (*header).flags),
            (_, Some(header)) => ((*header).tensor, 0),
            _ => return Err(invalid("__dlpack__ gave no capsule of DLPack 0 or 1")),
        }
    };
    let address = tensor.data.wrapping_add(tensor.byte_offset as usize);
    let (start, gpu) = match tensor.device_type {
        CPU | CUDA_HOST => (Pointer::Host(address), None),
        CUDA | CUDA_MANAGED => (Pointer::Device(address as u64), Some(tensor.device_id as u32)),
        other => {
            return Err(invalid(format!(
                "the array is on DLPack device type {other}; move it to a CUDA GPU or the host"
            )));
        }
    };
    let count = tensor.dimensions as usize;
    if tensor.lanes != 1 || count > limits::DIMENSIONS {
        let most = limits::DIMENSIONS;
        return Err(invalid(format!(
            "an array needs scalar elements and at most {most} dimensions"
        )));
    }
    let numbers = |start: *const i64| match start.is_null() {
        true => &[][..],
        // SAFETY: DLPack has one number for each dimension there, for as long as the capsule lives.
        false => unsafe { std::slice::from_raw_parts(start, count) },
    };
    let shape = numbers(tensor.shape).iter().map(|len| *len as usize).collect();
    let mut array = Array::dense(start, DataType { code: tensor.code, bits: tensor.bits }, shape);
    let item = array.item_bytes() as isize;
    for (stride, elements) in array.strides.iter_mut().zip(numbers(tensor.strides)) {
        *stride = (*elements as isize).wrapping_mul(item);
    }
    Ok(Foreign { array, gpu, readonly: flags & READ_ONLY != 0, owner: capsule.unbind() })
}
