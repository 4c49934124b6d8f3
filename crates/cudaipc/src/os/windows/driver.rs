//! What differs in the CUDA driver from one system to another.

use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::sync::LazyLock;

use cudarc::driver::sys::CUmemAllocationHandleType;

use super::handle::Handle;
use super::users::User;

/// The CUDA driver's library.
pub(crate) const DRIVER: &str = "nvcuda.dll";

/// The library of `NvBufSurface`, which only Linux has.
pub(crate) const SURFACE_LIBRARIES: [&str; 0] = [];

/// Whether the driver may keep queued work from the GPU until it is asked about that work. Under
/// WDDM it does.
pub(crate) const DRIVER_BATCHES_WORK: bool = true;

pub(crate) const DRIVER_HANDLE_TYPE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_WIN32;

/// A handle as the driver exports it.
pub(crate) type DriverHandle = usize;

/// `OBJECT_ATTRIBUTES`, with numbers for its pointers.
#[derive(Default)]
#[repr(C)]
struct ObjectAttributes {
    length: u32,
    root_directory: usize,
    name: usize,
    attributes: u32,
    security_descriptor: usize,
    quality_of_service: usize,
}

/// An allocation's `win32HandleMetaData`, which keeps other users from it.
pub(crate) fn driver_handle_attributes() -> *mut c_void {
    static ATTRIBUTES: LazyLock<ObjectAttributes> = LazyLock::new(|| ObjectAttributes {
        length: size_of::<ObjectAttributes>() as u32,
        security_descriptor: User::this().map_or(0, |user| user.only.lpSecurityDescriptor as usize),
        ..ObjectAttributes::default()
    });
    std::ptr::from_ref(&*ATTRIBUTES).cast_mut().cast()
}

/// Takes over a handle that the CUDA driver has exported.
///
/// # Safety
/// Nothing else may own it.
pub(crate) unsafe fn from_driver(raw: DriverHandle) -> Handle {
    // SAFETY: passed on to the caller.
    unsafe { Handle::from_raw_handle(raw as _) }
}

/// A handle as the CUDA driver takes it.
pub(crate) fn to_driver(handle: &Handle) -> usize {
    handle.as_raw_handle() as usize
}
