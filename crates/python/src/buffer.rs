//! The buffer protocol.
//!
//! It joined the stable ABI in Python 3.11, so PyO3 leaves it out of a wheel for 3.9. But 3.9 and
//! 3.10 take the same slots and the same `Py_buffer`, so they are declared here.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use cudaipc::DataType;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::{ffi, intern};

use crate::array::Array;
use crate::block::Block;

const GET_BUFFER: c_int = 1;
const RELEASE_BUFFER: c_int = 2;

const WRITABLE: c_int = 0x1;
const FORMAT: c_int = 0x4;
const SHAPE: c_int = 0x8;
const STRIDES: c_int = 0x10;
const ROW_MAJOR: c_int = 0x20;
const COLUMN_MAJOR: c_int = 0x40;
const EITHER_ORDER: c_int = 0x80;

/// `Py_buffer`.
#[repr(C)]
struct View {
    start: usize,
    owner: *mut ffi::PyObject,
    bytes: usize,
    item_bytes: usize,
    readonly: c_int,
    dimensions: c_int,
    format: *const c_char,
    shape: *const usize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut (Array, Py<Block>),
}

/// A class whose instances export the array that their `_block` and `_plane` attributes name.
pub fn base_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let mut slots = [
        ffi::PyType_Slot { slot: GET_BUFFER, pfunc: get as *mut c_void },
        ffi::PyType_Slot { slot: RELEASE_BUFFER, pfunc: release as *mut c_void },
        ffi::PyType_Slot { slot: 0, pfunc: null_mut() },
    ];
    let mut spec = ffi::PyType_Spec {
        name: c"cudaipc._native.Buffer".as_ptr(),
        basicsize: 0,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the name is static, the slots end with 0, and the reference is new.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }
}

unsafe extern "C" fn get(owner: *mut ffi::PyObject, view: *mut View, flags: c_int) -> c_int {
    // SAFETY: Python passes a live object and room for a view.
    Python::attach(|py| unsafe {
        match describe(Bound::from_borrowed_ptr(py, owner), flags) {
            Ok(described) => {
                view.write(described);
                0
            }
            Err(error) => {
                (*view).owner = null_mut();
                error.restore(py);
                -1
            }
        }
    })
}

unsafe extern "C" fn release(_owner: *mut ffi::PyObject, view: *mut View) {
    // SAFETY: `describe` leaked this box, and Python releases a view once.
    Python::try_attach(|_| drop(unsafe { Box::from_raw((*view).internal) }));
}

fn describe(owner: Bound<'_, PyAny>, flags: c_int) -> PyResult<View> {
    let py = owner.py();
    let block = owner.getattr(intern!(py, "_block"))?.cast_into::<Block>()?;
    let array = block.get().export_to_host(owner.getattr(intern!(py, "_plane"))?.extract()?)?;
    let (wants, readonly) = (|flag| flags & flag != 0, block.get().readonly);
    let refuse = |why: &'static str| Err(PyBufferError::new_err(why));
    if wants(WRITABLE) && readonly {
        return refuse("a shared frame is read-only; write to frame.copy()");
    } else if (!wants(STRIDES) || wants(ROW_MAJOR | COLUMN_MAJOR | EITHER_ORDER))
        && !array.is_dense()
    {
        return refuse("the rows of this frame are padded; use frame.copy()");
    } else if wants(COLUMN_MAJOR) && array.axes().count() > 1 {
        return refuse("a frame is in row-major order");
    }
    let format = match (wants(FORMAT), struct_format(array.data_type)) {
        (false, _) => null(),
        (true, Some(format)) => format.as_ptr(),
        (true, None) => return refuse("the buffer protocol lacks this element type; use DLPack"),
    };
    Ok(View {
        start: array.start.address() as usize,
        owner: owner.into_ptr(),
        bytes: array.bytes(),
        item_bytes: array.item_bytes(),
        readonly: readonly.into(),
        dimensions: if wants(SHAPE) { array.shape.len() as c_int } else { 1 },
        format,
        shape: if wants(SHAPE) { array.shape.as_ptr() } else { null() },
        strides: if wants(STRIDES) { array.strides.as_ptr() } else { null() },
        suboffsets: null(),
        internal: Box::into_raw(Box::new((array, block.unbind()))),
    })
}

fn struct_format(DataType { code, bits }: DataType) -> Option<&'static CStr> {
    Some(match (code, bits) {
        (0, 8) => c"b",
        (0, 16) => c"h",
        (0, 32) => c"i",
        (0, 64) => c"l",
        (1, 8) => c"B",
        (1, 16) => c"H",
        (1, 32) => c"I",
        (1, 64) => c"L",
        (2, 16) => c"e",
        (2, 32) => c"f",
        (2, 64) => c"d",
        (5, 64) => c"Zf",
        (5, 128) => c"Zd",
        (6, 8) => c"?",
        _ => return None,
    })
}
