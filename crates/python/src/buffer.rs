//! The buffer protocol.
//!
//! It joined the stable ABI in Python 3.11, so PyO3 leaves it out of a wheel for 3.8. But the
//! versions before it take the same functions and the same `Py_buffer`, so they are declared here.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

use cudaipc::DataType;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use pyo3::{ffi, intern};

use crate::array::Array;
use crate::block::Block;

const GET_BUFFER: c_int = 1;
const RELEASE_BUFFER: c_int = 2;
/// Which word of Python 3.8's `PyTypeObject` is `tp_as_buffer`.
const AS_BUFFER_IN_3_8: usize = 20;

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
    /// In a view of ours, a box of the array and its block.
    internal: *mut c_void,
}

type GetBuffer = unsafe extern "C" fn(*mut ffi::PyObject, *mut View, flags: c_int) -> c_int;
type ReleaseBuffer = unsafe extern "C" fn(*mut View);

#[cfg(unix)]
fn functions(_: Python<'_>) -> PyResult<(GetBuffer, ReleaseBuffer)> {
    unsafe extern "C" {
        fn PyObject_GetBuffer(owner: *mut ffi::PyObject, view: *mut View, flags: c_int) -> c_int;
        fn PyBuffer_Release(view: *mut View);
    }
    Ok((PyObject_GetBuffer, PyBuffer_Release))
}

/// The wheel is linked to `python3.dll`, which has only the stable ABI. Python's own DLL has all.
#[cfg(windows)]
fn functions(py: Python<'_>) -> PyResult<(GetBuffer, ReleaseBuffer)> {
    use libloading::os::windows::Library;
    static FOUND: pyo3::sync::PyOnceLock<(GetBuffer, ReleaseBuffer)> =
        pyo3::sync::PyOnceLock::new();
    let find = || {
        let handle = py.import("sys")?.getattr("dllhandle")?.extract()?;
        // SAFETY: it is the handle of a library, which is not freed, and these are the signatures.
        let found = unsafe {
            let python = std::mem::ManuallyDrop::new(Library::from_raw(handle));
            python
                .get("PyObject_GetBuffer")
                .and_then(|get| Ok((*get, *python.get("PyBuffer_Release")?)))
        };
        found.map_err(|error| PyBufferError::new_err(error.to_string()))
    };
    FOUND.get_or_try_init(py, find).copied()
}

/// The address of the first element, which stays valid for as long as the memoryview is held.
#[pyfunction]
pub fn address_of(memory: Bound<'_, PyMemoryView>) -> PyResult<usize> {
    let (mut view, (get, release)) = (MaybeUninit::<View>::uninit(), functions(memory.py())?);
    // SAFETY: we hold the GIL, and the view is read and released only once it has been filled.
    unsafe {
        if get(memory.as_ptr(), view.as_mut_ptr(), SHAPE | STRIDES) != 0 {
            return Err(PyErr::fetch(memory.py()));
        }
        let start = view.assume_init_ref().start;
        release(view.as_mut_ptr());
        Ok(start)
    }
}

/// A class whose instances export the array that their `_block` and `_plane` attributes name.
pub fn base_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let mut slots = [
        ffi::PyType_Slot { slot: GET_BUFFER, pfunc: get as *mut c_void },
        ffi::PyType_Slot { slot: RELEASE_BUFFER, pfunc: release as *mut c_void },
        ffi::PyType_Slot { slot: 0, pfunc: null_mut() },
    ];
    // Python 3.8 knows no such slots.
    let is_3_8 = py.version_info() < (3, 9);
    let mut spec = ffi::PyType_Spec {
        name: c"cudaipc._native.Buffer".as_ptr(),
        basicsize: 0,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE) as _,
        slots: slots[if is_3_8 { 2 } else { 0 }..].as_mut_ptr(),
    };
    // SAFETY: the name is static, the slots end with 0, and the reference is new.
    let class = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }?;
    if is_3_8 {
        // SAFETY: that version's layout is final. The word points to the new class's own
        // `PyBufferProcs`, which holds these two functions, and no subclass has copied it yet.
        unsafe {
            let functions = class.as_ptr().cast::<*mut [*mut c_void; 2]>().add(AS_BUFFER_IN_3_8);
            functions.read().write([slots[0].pfunc, slots[1].pfunc]);
        }
    }
    Ok(class)
}

unsafe extern "C" fn get(owner: *mut ffi::PyObject, view: *mut View, flags: c_int) -> c_int {
    // SAFETY: Python holds the GIL, even if it is exiting, and passes a live object and room for a view.
    unsafe {
        Python::attach_unchecked(|py| match describe(Bound::from_borrowed_ptr(py, owner), flags) {
            Ok(described) => {
                view.write(described);
                0
            }
            Err(error) => {
                (*view).owner = null_mut();
                error.restore(py);
                -1
            }
        })
    }
}

unsafe extern "C" fn release(_owner: *mut ffi::PyObject, view: *mut View) {
    Python::try_attach(|_| {
        // SAFETY: `describe` leaked this box, and Python releases a view once.
        drop(unsafe { Box::from_raw((*view).internal.cast::<(Array, Py<Block>)>()) });
    });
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
    // A batch names a stand-in, so that the view does not keep its frames.
    let owner = owner.getattr(intern!(py, "_exporter"))?;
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
        internal: Box::into_raw(Box::new((array, block.unbind()))).cast(),
    })
}

fn struct_format(DataType { code, bits }: DataType) -> Option<&'static CStr> {
    let is_long_enough = size_of::<std::ffi::c_long>() == 8;
    Some(match (code, bits) {
        (0, 8) => c"b",
        (0, 16) => c"h",
        (0, 32) => c"i",
        (0, 64) if is_long_enough => c"l",
        (0, 64) => c"q",
        (1, 8) => c"B",
        (1, 16) => c"H",
        (1, 32) => c"I",
        (1, 64) if is_long_enough => c"L",
        (1, 64) => c"Q",
        (2, 16) => c"e",
        (2, 32) => c"f",
        (2, 64) => c"d",
        (5, 64) => c"Zf",
        (5, 128) => c"Zd",
        (6, 8) => c"?",
        _ => return None,
    })
}
