//! What differs in the CUDA driver from one system to another.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use cudarc::driver::sys::CUmemAllocationHandleType;
use rustix::io::{FdFlags, fcntl_setfd};

use super::handle::{Handle, opened};

/// The CUDA driver's library. Without the version, the name may find the toolkit's stub instead.
pub(crate) const DRIVER: &str = "libcuda.so.1";

/// The library of `NvBufSurface`, as JetPack and as DeepStream name it.
pub(crate) const SURFACE_LIBRARIES: [&str; 2] = ["libnvbufsurface.so.1.0.0", "libnvbufsurface.so"];

/// Whether the driver may keep queued work from the GPU until it is asked about that work.
pub(crate) const DRIVER_BATCHES_WORK: bool = false;

pub(crate) const DRIVER_HANDLE_TYPE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// A handle as the driver exports it.
pub(crate) type DriverHandle = c_int;

/// An allocation's `win32HandleMetaData`.
pub(crate) fn driver_handle_attributes() -> *mut c_void {
    std::ptr::null_mut()
}

/// Takes over a handle that the CUDA driver has exported.
///
/// # Safety
/// Nothing else may own it.
pub(crate) unsafe fn from_driver(raw: DriverHandle) -> Handle {
    // SAFETY: passed on to the caller.
    let handle = unsafe { OwnedFd::from_raw_fd(raw) };
    let _ = fcntl_setfd(&handle, FdFlags::CLOEXEC);
    opened(handle)
}

/// A handle as the CUDA driver takes it.
pub(crate) fn to_driver(handle: &Handle) -> usize {
    handle.as_raw_fd() as usize
}
