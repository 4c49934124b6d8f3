//! Loads `libnvbufsurface`, which comes with JetPack and with DeepStream.

use std::ffi::{c_int, c_uint};
use std::io;
use std::sync::OnceLock;

use super::{Batch, Release};
use crate::{Error, Result, os};

/// `NvBufSurfaceCreateParams`. The older releases end before `reserved`.
#[repr(C)]
#[derive(Default)]
pub(super) struct CreateParams {
    pub(super) gpu: u32,
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) size: u32,
    pub(super) is_contiguous: bool,
    pub(super) color_format: u32,
    pub(super) layout: u32,
    pub(super) memory_type: u32,
    pub(super) reserved: [usize; 4],
}

macro_rules! entry_points {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)+) => {
        #[allow(non_snake_case)]
        pub(super) struct Library {
            $(pub(super) $name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)+
        }

        #[allow(non_snake_case, dead_code, reason = "a function's presence may be all we need")]
        impl Library {
            fn open(name: &str) -> Option<Self> {
                // SAFETY: the library's initializers may run at any time, it is never unloaded, and
                // each symbol is given the signature that `nvbufsurface.h` declares.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(name).ok()?));
                    Some(Self {
                        $($name: library.get(stringify!($name).as_bytes()).ok().map(|it| *it),)+
                    })
                }
            }

            $(
                /// # Safety
                /// The arguments must be what NVIDIA's header asks for.
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> io::Result<()> {
                    // SAFETY: passed on to the caller.
                    match self.$name.map(|call| unsafe { call($($argument),*) }) {
                        Some(0) => Ok(()),
                        Some(_) => Err(io::Error::other(concat!(stringify!($name), " failed"))),
                        None => Err(io::Error::new(
                            io::ErrorKind::Unsupported,
                            concat!("this libnvbufsurface is too old to have ", stringify!($name)),
                        )),
                    }
                }
            )+
        }
    };
}

entry_points! {
    fn NvBufSurfaceCreate(batch: *mut *mut Batch, count: u32, params: *mut CreateParams);
    fn NvBufSurfaceDestroy(batch: *mut Batch);
    fn NvBufSurfaceMapEglImage(batch: *mut Batch, index: c_int);
    fn NvBufSurfaceUnMapEglImage(batch: *mut Batch, index: c_int);
    fn NvBufSurfaceMapCudaBuffer(batch: *mut Batch, index: c_int);
    fn NvBufSurfaceUnMapCudaBuffer(batch: *mut Batch, index: c_int);
    fn NvBufSurfaceMapNvmmBuffer(batch: *mut Batch, index: c_int);
    fn NvBufSurfaceMap(batch: *mut Batch, index: c_int, plane: c_int, access: c_uint);
    fn NvBufSurfaceUnMap(batch: *mut Batch, index: c_int, plane: c_int);
    fn NvBufSurfaceSyncForCpu(batch: *mut Batch, index: c_int, plane: c_int);
    fn NvBufSurfaceSyncForDevice(batch: *mut Batch, index: c_int, plane: c_int);
    fn Raw2NvBufSurface(
        bytes: *const u8, index: c_uint, plane: c_uint, width: c_uint, height: c_uint,
        batch: *mut Batch
    );
}

impl Library {
    pub(super) fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        let library =
            LIBRARY.get_or_init(|| os::SURFACE_LIBRARIES.into_iter().find_map(Self::open));
        library.as_ref().ok_or_else(|| Error::Os {
            action: "use Jetson's surface arrays",
            source: io::Error::other(
                "libnvbufsurface was not found; install nvidia-l4t-multimedia-utils, or start the \
                 container with --runtime nvidia",
            ),
        })
    }

    /// This function came together with the larger structures.
    pub(super) fn release(&self) -> Release {
        self.NvBufSurfaceMapNvmmBuffer.map_or(Release::Before8, |_| Release::Since8)
    }
}

/// Turns a failed call into the error for what it was to do.
pub(super) fn cannot(action: &'static str) -> impl Fn(io::Error) -> Error {
    move |source| Error::Os { action, source }
}
