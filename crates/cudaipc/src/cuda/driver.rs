//! Loads the driver's entry points.
//!
//! cudarc supplies the types. Its wrappers are not used: they panic on a
//! symbol that an older driver lacks, and return an enum that a newer driver's codes do not fit.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{
    self, CUDA_MEMCPY2D, CUDA_MEMCPY3D_PEER, CUipcMemHandle, CUmemAccessDesc, CUmemAllocationProp,
};

use crate::os::{self, PerProcess};
use crate::remedy::display_explanation;
use crate::{Error, Explain, Remedy, Result, background};

/// A context, stream or event.
pub(super) type Handle = usize;

const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
const NOT_FOUND: u32 = 500;
const NOT_READY: u32 = 600;
const ILLEGAL_ADDRESS: u32 = 700;

/// A driver call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverError {
    /// The name of the call.
    pub call: &'static str,
    /// Its `CUresult`.
    pub code: u32,
}

impl DriverError {
    /// Whether the GPU has no memory left.
    pub fn is_out_of_memory(&self) -> bool {
        self.code == OUT_OF_MEMORY
    }

    /// Whether the context has failed for good, and so runs nothing any more. These are the codes
    /// after which `cuda.h` says that the process must be restarted.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(
            self.code,
            4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911
        )
    }
}

impl std::error::Error for DriverError {}

impl Explain for DriverError {
    fn cause(&self) -> String {
        let Self { call, code } = *self;
        if code == NOT_FOUND {
            return format!("this CUDA driver is too old to have {call}");
        }
        let mut name = std::ptr::null();
        // SAFETY: on success the driver gives a static C string.
        let name = unsafe {
            let known = SYMBOLS.get().is_some_and(|it| it.cuGetErrorName(code, &mut name).is_ok());
            if known { CStr::from_ptr(name) } else { c"an unknown error" }
        };
        let meaning = match code {
            NOT_INITIALIZED => {
                ". CUDA does not work in a process that was forked after its parent had used CUDA; \
                 start the process with exec or spawn"
            }
            ILLEGAL_ADDRESS => {
                ". A kernel in this process made a bad access, such as a write to a shared frame, \
                 which is read-only; restart the process, and write only to copies"
            }
            _ => "",
        };
        format!("{call} failed with {} ({code}){meaning}", name.to_string_lossy())
    }

    fn remedy(&self) -> Option<Remedy> {
        self.is_out_of_memory().then_some(Remedy::FreeGpuMemory)
    }
}

display_explanation!(DriverError);

/// Makes a call that nobody else would repeat, and makes it once more if its failure may pass.
pub(super) fn try_twice(call: impl Fn() -> Result<(), DriverError>) -> Result<(), DriverError> {
    call().or_else(|error| if error.is_fatal() { Err(error) } else { call() })
}

/// Turns the result of a query into whether the work is done.
pub(super) fn is_done(query: Result<(), DriverError>) -> Result<bool, DriverError> {
    match query {
        Err(DriverError { code: NOT_READY, .. }) => Ok(false),
        other => other.map(|()| true),
    }
}

macro_rules! entry_points {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)+) => {
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)+
        }

        #[allow(non_snake_case)]
        impl Driver {
            fn resolve() -> Option<Self> {
                // SAFETY: the driver's initializers may run at any time, and each symbol is given
                // the signature that `cuda.h` declares.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(os::DRIVER).ok()?));
                    Some(Self {
                        $($name: library.get(stringify!($name).as_bytes()).ok().map(|it| *it),)+
                    })
                }
            }

            $(
                /// # Safety
                /// The arguments must be what the CUDA documentation asks for.
                #[allow(clippy::too_many_arguments, reason = "the driver's own signature")]
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Result<(), DriverError> {
                    // SAFETY: passed on to the caller.
                    match self.$name.map_or(NOT_FOUND, |call| unsafe { call($($argument),*) }) {
                        0 => Ok(()),
                        code => Err(DriverError { call: stringify!($name), code }),
                    }
                }
            )+
        }
    };
}

entry_points! {
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuGetErrorName(code: u32, name: *mut *const c_char);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);

    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    fn cuDeviceGetUuid(uuid: *mut [u8; 16], device: c_int);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: c_int);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);

    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuCtxGetCurrent(context: *mut Handle);
    fn cuCtxGetDevice(device: *mut c_int);
    fn cuCtxSynchronize();
    fn cuCtxRecordEvent(context: Handle, event: Handle);
    fn cuCtxWaitEvent(context: Handle, event: Handle);

    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    fn cuStreamWaitValue32_v2(stream: Handle, address: u64, value: u32, flags: c_uint);
    fn cuStreamWriteValue32_v2(stream: Handle, address: u64, value: u32, flags: c_uint);

    fn cuEventCreate(event: *mut Handle, flags: c_uint);
    fn cuEventDestroy_v2(event: Handle);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventQuery(event: Handle);

    fn cuMemcpyAsync(to: u64, from: u64, len: usize, stream: Handle);
    fn cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: Handle);

    fn cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    fn cuCtxEnablePeerAccess(peer: Handle, flags: c_uint);
    fn cuMemcpy3DPeerAsync(copy: *const CUDA_MEMCPY3D_PEER, stream: Handle);
    fn cuMemcpyPeerAsync(
        to: u64, target: Handle, from: u64, source: Handle, len: usize, stream: Handle
    );

    fn cuModuleLoadData(module: *mut Handle, image: *const c_char);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuLaunchKernel(
        function: Handle, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint,
        threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint, stream: Handle,
        arguments: *mut *mut c_void, extra: *mut *mut c_void
    );

    fn cuMemGetAllocationGranularity(size: *mut usize, of: *const CUmemAllocationProp, kind: c_uint);
    fn cuMemCreate(handle: *mut u64, len: usize, of: *const CUmemAllocationProp, flags: u64);
    fn cuMemRelease(handle: u64);
    fn cuMemAddressReserve(address: *mut u64, len: usize, alignment: usize, at: u64, flags: u64);
    fn cuMemAddressFree(address: u64, len: usize);
    fn cuMemMap(address: u64, len: usize, offset: usize, handle: u64, flags: u64);
    fn cuMemUnmap(address: u64, len: usize);
    fn cuMemSetAccess(address: u64, len: usize, access: *const CUmemAccessDesc, count: usize);
    fn cuMemExportToShareableHandle(to: *mut os::DriverHandle, handle: u64, kind: c_uint, flags: u64);
    fn cuMemImportFromShareableHandle(handle: *mut u64, descriptor: usize, kind: c_uint);

    fn cuMemAlloc_v2(address: *mut u64, len: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemGetAddressRange_v2(base: *mut u64, len: *mut usize, address: u64);
    fn cuPointerGetAttribute(value: *mut c_void, attribute: c_uint, address: u64);
    fn cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: u64);
    fn cuIpcOpenMemHandle(address: *mut u64, handle: CUipcMemHandle, flags: c_uint);
    fn cuIpcOpenMemHandle_v2(address: *mut u64, handle: CUipcMemHandle, flags: c_uint);
    fn cuIpcCloseMemHandle(address: u64);

    fn cuGraphicsEGLRegisterImage(resource: *mut Handle, image: usize, flags: c_uint);
    fn cuGraphicsResourceGetMappedEglFrame(
        frame: *mut super::graphics::EglFrame, resource: Handle, index: c_uint, level: c_uint
    );
    fn cuGraphicsUnregisterResource(resource: Handle);
    fn cuMipmappedArrayGetLevel(array: *mut Handle, mipmap: Handle, level: c_uint);
    fn cuArrayGetPlane(plane: *mut Handle, array: Handle, index: c_uint);

    fn cuMemHostRegister_v2(start: *mut c_void, len: usize, flags: c_uint);
    fn cuMemHostUnregister(start: *mut c_void);
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, start: *mut c_void, flags: c_uint);
}

static SYMBOLS: OnceLock<Driver> = OnceLock::new();

impl Driver {
    /// The initialized driver. A failure is not remembered.
    pub(super) fn load() -> Result<&'static Self> {
        static IS_INITIALIZED: PerProcess<AtomicBool> = PerProcess::new(AtomicBool::default);
        let driver = match SYMBOLS.get() {
            Some(driver) => driver,
            None => {
                let missing = || Error::NoDriver(format!("{} was not found", os::DRIVER));
                let driver = Self::resolve().ok_or_else(missing)?;
                SYMBOLS.get_or_init(|| driver)
            }
        };
        if !IS_INITIALIZED.get().load(Ordering::Acquire) {
            // SAFETY: 0 is the only valid value for the flags.
            unsafe { driver.cuInit(0) }.map_err(|error| Error::NoDriver(error.cause()))?;
            background::stop_at_exit();
            IS_INITIALIZED.get().store(true, Ordering::Release);
        }
        Ok(driver)
    }

    /// Runs a call that an older driver may lack, or else its older form.
    pub(super) fn newer_or_older(
        newer: Result<(), DriverError>,
        older: impl FnOnce() -> Result<(), DriverError>,
    ) -> Result<(), DriverError> {
        match newer {
            Err(DriverError { code: NOT_FOUND, .. }) => older(),
            other => other,
        }
    }

    /// Keeps this thread's calls from breaking a graph capture that another thread has begun.
    pub(super) fn ignore_captures_elsewhere(&self) {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_uint;
        // SAFETY: `mode` is a valid mode, and receives the old one.
        let _ = unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) };
    }
}

/// Keeps a background thread's calls from breaking a graph capture of the application's.
pub(crate) fn ignore_captures_elsewhere() {
    if let Ok(driver) = Driver::load() {
        driver.ignore_captures_elsewhere();
    }
}

/// The newest CUDA version that the driver supports, such as `(13, 0)`.
pub fn driver_version() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the pointer is valid for the write.
    unsafe { Driver::load()?.cuDriverGetVersion(&mut version) }?;
    Ok((version as u32 / 1000, version as u32 % 1000 / 10))
}
