//! Presents shared memory as `GstCudaMemory`.
//!
//! Wrappers outlive the frames in them, because elements cache textures, staging memory and encoder
//! registrations on them. Each region has a cache of idle ones.

use std::any::Any;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, Weak};

use cudaipc::Layout;
use glib::ffi::gboolean;
use glib::translate::*;

use super::gstcuda::{CudaContext, CudaMemory, CudaStream, NEED_DOWNLOAD, Sharing};
use crate::bus::{Error, Result};
use crate::caps::{self, VideoCaps};

/// A frame on a GPU, as a wrapper describes it.
pub struct Surface<'a> {
    pub context: &'a CudaContext,
    pub stream: Option<&'a CudaStream>,
    pub video: &'a VideoCaps,
    pub address: u64,
    /// From `address`.
    pub layout: Layout,
    /// A whole number of rows of the first plane.
    pub size: usize,
    pub is_read_only: bool,
}

/// What makes two wrappers interchangeable. A wrapper keeps its context and stream alive, so their
/// addresses cannot be used again meanwhile.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    context: usize,
    stream: usize,
    address: u64,
    layout: Layout,
    video: (gst_video::VideoFormat, u32, u32),
}

/// A wrapper's user data.
struct Wrapper {
    key: Key,
    cache: Weak<WrapperCache>,
    /// The loan or lease, while the wrapper is in use.
    claim: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The idle wrappers of one region.
#[derive(Default)]
pub struct WrapperCache(Mutex<Vec<(Key, gst::Memory)>>);

impl WrapperCache {
    /// A publisher chooses the layouts, and could go on choosing new ones.
    const MOST: usize = 64;

    /// Memory for `surface` that keeps `claim` until no buffer uses it any more.
    pub fn wrap(
        self: &Arc<Self>,
        surface: &Surface<'_>,
        claim: impl Any + Send,
    ) -> Result<gst::Memory> {
        let info = &surface.video.info;
        let key = Key {
            context: surface.context.core.as_raw() as usize,
            stream: surface.stream.map_or(0, |stream| stream.as_ptr() as usize),
            address: surface.address,
            layout: surface.layout,
            video: (info.format(), info.width(), info.height()),
        };
        let idle = {
            let mut idle = self.0.lock().unwrap();
            idle.iter().rposition(|(known, _)| *known == key).map(|index| idle.remove(index).1)
        };
        let memory = idle.map_or_else(|| self.create(key, surface), Ok)?;
        // SAFETY: the memory is one of our wrappers, and nobody else has it.
        unsafe {
            let raw = memory.as_mut_ptr();
            ((*raw).offset, (*raw).size) = (0, (*raw).maxsize);
            if surface.is_read_only {
                // Without the download, CPU readers would see the wrapper's last picture.
                (*raw).mini_object.flags |= gst::ffi::GST_MEMORY_FLAG_READONLY | NEED_DOWNLOAD;
            }
            *wrapper_of(raw.cast()).claim.lock().unwrap() = Some(Box::new(claim));
        }
        Ok(memory)
    }

    fn create(self: &Arc<Self>, key: Key, surface: &Surface<'_>) -> Result<gst::Memory> {
        unsafe extern "C" fn free(wrapper: *mut c_void) {
            // SAFETY: this is the box that was given with this function.
            drop(unsafe { Box::from_raw(wrapper.cast::<Wrapper>()) });
        }

        let failed = || Error::Library("wrap CUDA memory");
        let library = Sharing::get().ok_or_else(failed)?;
        let info: *const gst_video::ffi::GstVideoInfo = surface.video.info.to_glib_none().0;
        // SAFETY: the pointer is to the picture's own plain data.
        let mut info = unsafe { *info };
        (info.offset, info.stride) = caps::offsets_and_strides(&surface.layout)?;
        info.size = surface.size;
        // GStreamer moves rows as wide as the first plane's when it downloads or copies, which cuts
        // off the chroma of an odd width. Let it believe that pixels fill the stride.
        let mut widened = info;
        widened.width = info.stride[0] / surface.video.info.comp_pstride(0).max(1);

        let wrapper = Wrapper { key, cache: Arc::downgrade(self), claim: Mutex::default() };
        // SAFETY: the arguments are valid, the memory owns the box from here on, and nobody else
        // has the memory yet.
        unsafe {
            let memory = (library.gst_cuda_allocator_alloc_wrapped)(
                std::ptr::null_mut(),
                glib::object::ObjectType::as_ptr(&surface.context.object),
                surface.stream.map_or(std::ptr::null_mut(), CudaStream::as_ptr),
                &widened,
                surface.address,
                Box::into_raw(Box::new(wrapper)).cast(),
                Some(free),
            );
            let memory = memory.as_mut().ok_or_else(failed)?;
            memory.info = info;
            memory.memory.mini_object.dispose = Some(dispose);
            Ok(from_glib_full(&raw mut memory.memory))
        }
    }
}

/// # Safety
/// `memory` must be a live wrapper of ours.
unsafe fn wrapper_of<'a>(memory: *const CudaMemory) -> &'a Wrapper {
    let library = Sharing::get().expect("a wrapper exists");
    // SAFETY: its user data is the box from `create`.
    unsafe { &*(library.gst_cuda_memory_get_user_data)(memory).cast() }
}

/// Runs when the last reference goes. Copies of a buffer share its memory, so only here do we know
/// that nobody uses the frame. Returning false revives the memory.
unsafe extern "C" fn dispose(memory: *mut gst::ffi::GstMiniObject) -> gboolean {
    // SAFETY: this hook is set only on our wrappers.
    let wrapper = unsafe { wrapper_of(memory.cast()) };
    let claim = wrapper.claim.lock().unwrap().take();
    let Some(cache) = wrapper.cache.upgrade().filter(|_| claim.is_some()) else {
        return glib::ffi::GTRUE;
    };
    let mut idle = cache.0.lock().unwrap();
    // SAFETY: a dispose hook may take a new reference.
    idle.push((wrapper.key, unsafe { from_glib_none(memory.cast::<gst::ffi::GstMemory>()) }));
    let evicted = (idle.len() > WrapperCache::MOST).then(|| idle.remove(0));
    drop(idle);
    // The claim goes last, so that the next frame in this region finds the wrapper.
    drop((evicted, cache, claim));
    glib::ffi::GFALSE
}
