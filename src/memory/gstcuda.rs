//! GStreamer's CUDA library. It is looked up at run time, so that one binary serves every version:
//! 1.22 brought the library, and 1.24 streams and wrapping.

use std::ffi::c_void;
use std::ptr;

use cudaipc::cuda::{self, Device};
use glib::ffi::{GDestroyNotify, GType, gboolean};
use glib::translate::*;
use gst::prelude::*;

use crate::bus::{Error, Result};
use crate::runtime::functions;

functions! {
    /// What 1.22 has.
    Base in CUDA {
        fn gst_cuda_load_library() -> gboolean;
        fn gst_cuda_memory_init_once();
        fn gst_cuda_context_get_type() -> GType;
        fn gst_cuda_context_new(u32) -> *mut gst::ffi::GstObject;
        fn gst_cuda_context_get_handle(*mut gst::ffi::GstObject) -> *mut c_void;
        fn gst_cuda_buffer_pool_get_type() -> GType;
        fn gst_cuda_buffer_pool_new(*mut gst::ffi::GstObject) -> *mut gst::ffi::GstBufferPool;
        fn gst_is_cuda_memory(*const gst::ffi::GstMemory) -> gboolean;
    }
}

functions! {
    /// What 1.24 adds.
    Sharing in CUDA {
        fn gst_cuda_stream_new(*mut gst::ffi::GstObject) -> *mut gst::ffi::GstMiniObject;
        fn gst_cuda_stream_get_handle(*mut gst::ffi::GstMiniObject) -> *mut c_void;
        fn gst_cuda_memory_get_stream(*const CudaMemory) -> *mut gst::ffi::GstMiniObject;
        fn gst_cuda_memory_get_user_data(*const CudaMemory) -> *mut c_void;
        fn gst_cuda_memory_is_from_fixed_pool(*const CudaMemory) -> gboolean;
        fn gst_buffer_pool_config_get_cuda_stream(
            *const gst::ffi::GstStructure,
        ) -> *mut gst::ffi::GstMiniObject;
        fn gst_buffer_pool_config_set_cuda_stream(
            *mut gst::ffi::GstStructure,
            *mut gst::ffi::GstMiniObject,
        );
        fn gst_cuda_allocator_alloc_wrapped(
            *mut c_void,
            *mut gst::ffi::GstObject,
            *mut gst::ffi::GstMiniObject,
            *const gst_video::ffi::GstVideoInfo,
            u64,
            *mut c_void,
            GDestroyNotify,
        ) -> *mut CudaMemory;
    }
}

const MAP_CUDA: u32 = gst::ffi::GST_MAP_FLAG_LAST << 1;
pub const NEED_DOWNLOAD: u32 = gst::ffi::GST_MEMORY_FLAG_LAST;

pub fn is_available() -> bool {
    Base::get().is_some()
}

/// Whether our memory can be presented as `GstCudaMemory` with no copy.
pub fn can_wrap() -> bool {
    Sharing::get().is_some()
}

/// Whether this GStreamer can allocate CUDA memory in a format. 1.22 aborts if it is asked to try.
pub fn can_allocate(format: &str) -> bool {
    let since_minor = match format {
        "GRAY8" | "GRAY16_LE" | "xRGB" | "xBGR" | "AYUV" | "ABGR64_LE" | "RGBA64_LE" | "YVYU"
        | "NV16" | "NV61" | "NV24" | "A444_16LE" => return false,
        "ARGB64" => 28,
        "VUYA" => 26,
        "P012_LE" | "I420_12LE" | "Y444_10LE" | "Y444_12LE" | "GBR_10LE" | "GBR_12LE"
        | "GBR_16LE" => 24,
        _ => 0,
    };
    gst::version().1 >= since_minor
}

fn base() -> &'static Base {
    Base::get().expect("only reached with an object from the library")
}

/// A `GstCudaContext`, and the same context as the core knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct CudaContext {
    pub object: gst::Object,
    pub core: cuda::Context,
}

impl CudaContext {
    pub fn type_() -> Option<glib::Type> {
        // SAFETY: this only registers a type.
        Base::get().map(|library| unsafe { from_glib((library.gst_cuda_context_get_type)()) })
    }

    pub fn create(device: Device) -> Result<Self> {
        let failed = || Error::Library("create a CUDA context");
        let library = Base::get().ok_or_else(failed)?;
        // SAFETY: the driver is loaded first, as the library asks, and the new reference is ours.
        let object: Option<gst::Object> = unsafe {
            if (library.gst_cuda_load_library)() == glib::ffi::GFALSE {
                return Err(failed());
            }
            from_glib_full((library.gst_cuda_context_new)(device.ordinal()))
        };
        Self::adopt(object.ok_or_else(failed)?)
    }

    pub fn adopt(object: gst::Object) -> Result<Self> {
        if Self::type_().is_none_or(|type_| !object.type_().is_a(type_)) {
            return Err(Error::Library("give a CUDA context"));
        }
        // SAFETY: the object is a `GstCudaContext`, whose handle lives as long as it does.
        let core = unsafe {
            (base().gst_cuda_memory_init_once)();
            let handle = (base().gst_cuda_context_get_handle)(object.as_ptr());
            cuda::Context::from_raw(handle, object.clone())?
        };
        Ok(Self { object, core })
    }

    /// One of GStreamer's own pools, not yet configured.
    pub fn new_pool(&self) -> gst::BufferPool {
        // SAFETY: the context is valid, and the new reference is ours.
        unsafe { from_glib_full((base().gst_cuda_buffer_pool_new)(self.object.as_ptr())) }
    }
}

/// A reference to a `GstCudaStream`.
#[derive(Debug)]
pub struct CudaStream(gst::MiniObject);

impl CudaStream {
    pub fn new(context: &CudaContext) -> Option<Self> {
        let new = Sharing::get()?.gst_cuda_stream_new;
        // SAFETY: the context is valid, and the new reference is ours.
        unsafe { Option::from_glib_full(new(context.object.as_ptr())) }.map(Self)
    }

    pub fn from_config(config: &gst::BufferPoolConfigRef) -> Option<Self> {
        let get = Sharing::get()?.gst_buffer_pool_config_get_cuda_stream;
        // SAFETY: the structure is valid, and the new reference is ours.
        unsafe { Option::from_glib_full(get(config.as_ptr())) }.map(Self)
    }

    pub fn set_in(&self, config: &mut gst::BufferPoolConfigRef) {
        let set = Sharing::get().expect("a stream exists").gst_buffer_pool_config_set_cuda_stream;
        // SAFETY: both are valid, and the structure takes a reference of its own.
        unsafe { set(config.as_mut_ptr(), self.as_ptr()) }
    }

    pub fn as_ptr(&self) -> *mut gst::ffi::GstMiniObject {
        self.0.as_mut_ptr()
    }
}

/// The public part of `GstCudaMemory`, which is the same from 1.22 on.
#[repr(C)]
pub struct CudaMemory {
    pub memory: gst::ffi::GstMemory,
    context: *mut gst::ffi::GstObject,
    pub info: gst_video::ffi::GstVideoInfo,
}

impl CudaMemory {
    /// The memory of a buffer, if that is one CUDA memory.
    pub fn of(buffer: &gst::BufferRef) -> Option<&Self> {
        let memory = (buffer.n_memory() == 1).then(|| buffer.peek_memory(0).as_ptr())?;
        // SAFETY: the library confirms the type before the cast.
        unsafe { ((Base::get()?.gst_is_cuda_memory)(memory) != 0).then(|| &*memory.cast()) }
    }

    pub fn context(&self) -> Borrowed<gst::Object> {
        // SAFETY: the memory holds a reference to its context.
        unsafe { from_glib_borrow(self.context) }
    }

    /// The `CUstream` that it is written on, or null for the default stream.
    pub fn stream(&self) -> *mut c_void {
        // SAFETY: the memory is valid, and a null stream gives a null handle.
        Sharing::get().map_or(ptr::null_mut(), |library| unsafe {
            (library.gst_cuda_stream_get_handle)((library.gst_cuda_memory_get_stream)(self))
        })
    }

    /// Whether it is one of a decoder's few surfaces.
    pub fn is_from_fixed_pool(&self) -> bool {
        // SAFETY: the memory is valid.
        Sharing::get()
            .is_some_and(|it| unsafe { (it.gst_cuda_memory_is_from_fixed_pool)(self) != 0 })
    }

    /// Its device address, which stays valid for as long as the memory does. Mapping is what
    /// uploads the CPU's writes, and what marks the CPU's copy as outdated by ours.
    pub fn map(&self, for_writing: bool) -> Result<u64> {
        let access = if for_writing { gst::ffi::GST_MAP_WRITE } else { gst::ffi::GST_MAP_READ };
        let memory = ptr::from_ref(&self.memory).cast_mut();
        let mut map = std::mem::MaybeUninit::uninit();
        // SAFETY: the memory is valid, and `map` is read only once it has been filled.
        unsafe {
            if gst::ffi::gst_memory_map(memory, map.as_mut_ptr(), access | MAP_CUDA) == 0 {
                return Err(Error::Library("map CUDA memory"));
            }
            let address = map.assume_init_ref().data as u64;
            gst::ffi::gst_memory_unmap(memory, map.as_mut_ptr());
            Ok(address)
        }
    }
}

/// `GstCudaBufferPool`.
#[repr(C)]
pub struct GstCudaBufferPool {
    parent: gst::ffi::GstBufferPool,
    pub context: *mut gst::ffi::GstObject,
    private: *mut c_void,
}

/// `GstCudaBufferPoolClass`.
#[repr(C)]
pub struct GstCudaBufferPoolClass(gst::ffi::GstBufferPoolClass);

glib::wrapper! {
    /// nvcodec's elements use a proposed pool only if it is one of these.
    pub struct CudaBufferPool(Object<GstCudaBufferPool, GstCudaBufferPoolClass>)
        @extends gst::BufferPool, gst::Object;

    match fn {
        type_ => || (base().gst_cuda_buffer_pool_get_type)(),
    }
}

// SAFETY: buffer pools are thread-safe.
unsafe impl Send for CudaBufferPool {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaBufferPool {}
// SAFETY: the class adds no virtual functions to those of its parent.
unsafe impl<T: gst::subclass::prelude::BufferPoolImpl> glib::subclass::types::IsSubclassable<T>
    for CudaBufferPool
{
}
