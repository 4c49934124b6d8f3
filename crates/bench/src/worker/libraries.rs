//! The calls into the CUDA driver and `libgstcuda`, which are looked up at run time.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use anyhow::{Context, Result, ensure};
use gst::ffi::{GstContext, GstMemory};

/// An opaque pointer: a context, stream, module or function.
pub type Handle = usize;

/// What `cuIpcGetMemHandle` gives.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub [u8; 64]);

macro_rules! library {
    ($library:ident = $file:literal; $(fn $name:ident($($type:ty),*) $(-> $result:ty)?;)+) => {
        pub struct $library {
            $(pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)+
            _library: libloading::Library,
        }

        impl $library {
            pub fn load() -> Result<Self> {
                // SAFETY: the library's initializers may run at any time, each symbol has the
                // signature of its header, and the library lives as long as the pointers.
                unsafe {
                    let library = libloading::Library::new($file).context($file)?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes()).context($file)?,)+
                        _library: library,
                    })
                }
            }
        }
    };
}

/// A `CUresult`.
#[repr(transparent)]
#[must_use]
pub struct Status(c_uint);

impl Status {
    pub fn to(self, purpose: &str) -> Result<()> {
        ensure!(self.0 == 0, "cannot {purpose}: CUDA error {}", self.0);
        Ok(())
    }
}

library! {
    Driver = "libcuda.so.1";
    fn cuCtxPushCurrent_v2(Handle) -> Status;
    fn cuCtxPopCurrent_v2(*mut Handle) -> Status;
    fn cuStreamCreate(*mut Handle, c_uint) -> Status;
    fn cuStreamSynchronize(Handle) -> Status;
    fn cuStreamWaitValue32_v2(Handle, u64, u32, c_uint) -> Status;
    fn cuMemFreeHost(usize) -> Status;
    fn cuStreamWriteValue32_v2(Handle, u64, u32, c_uint) -> Status;
    fn cuMemGetInfo_v2(*mut usize, *mut usize) -> Status;
    fn cuMemAlloc_v2(*mut u64, usize) -> Status;
    fn cuMemFree_v2(u64) -> Status;
    fn cuMemAllocHost_v2(*mut usize, usize) -> Status;
    fn cuMemHostRegister_v2(*mut c_void, usize, c_uint) -> Status;
    fn cuMemHostUnregister(*mut c_void) -> Status;
    fn cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint) -> Status;
    fn cuMemsetD32Async(u64, u32, usize, Handle) -> Status;
    fn cuMemcpyDtoHAsync_v2(usize, u64, usize, Handle) -> Status;
    fn cuIpcGetMemHandle(*mut IpcHandle, u64) -> Status;
    fn cuIpcOpenMemHandle_v2(*mut u64, IpcHandle, c_uint) -> Status;
    fn cuIpcCloseMemHandle(u64) -> Status;
    fn cuModuleLoadData(*mut Handle, *const c_char) -> Status;
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
    fn cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
        *mut *mut c_void, *mut *mut c_void
    ) -> Status;
}

library! {
    GstCuda = "libgstcuda-1.0.so.0";
    fn gst_cuda_load_library() -> c_int;
    fn gst_cuda_memory_init_once();
    fn gst_cuda_context_new(c_uint) -> Handle;
    fn gst_cuda_context_get_handle(Handle) -> Handle;
    fn gst_context_new_cuda_context(Handle) -> *mut GstContext;
    fn gst_is_cuda_memory(*const GstMemory) -> c_int;
    fn gst_cuda_memory_get_stream(*const GstMemory) -> Handle;
    fn gst_cuda_memory_sync(*const GstMemory);
    fn gst_cuda_stream_get_handle(Handle) -> Handle;
}
