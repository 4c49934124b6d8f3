//! The pool that the sink proposes, so that frames are born shareable.
//!
//! It keeps no buffers. The core's supply keeps the regions, and gets each back when the last user of
//! its memory is gone, whichever buffer that memory has ended up in.

use std::sync::{Arc, Condvar, Mutex, OnceLock};

use cudaipc::unstable::Supply;
use cudaipc::{Allocator, Layout};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_video::VideoBufferPoolConfig;

use super::gstcuda::{CudaBufferPool, CudaContext, CudaStream};
use super::host::HostAllocator;
use super::wrappers::{Surface, WrapperCache};
use crate::bus::{Error, Result};
use crate::caps::VideoCaps;

/// Where a pool's memory comes from.
pub struct Origin {
    /// Errors are posted on it.
    pub element: glib::WeakRef<gst::Element>,
    pub supply: Arc<Supply>,
    pub allocator: Allocator,
    /// With one the memory is `GstCudaMemory`, and else it is system memory.
    pub context: Option<CudaContext>,
}

pub fn new(origin: Origin, video: &VideoCaps) -> Result<gst::BufferPool> {
    let stream = origin.context.as_ref().and_then(CudaStream::new);
    let pool: gst::BufferPool = if let Some(context) = &origin.context {
        let pool = glib::Object::new::<CudaPool>();
        let parent = pool.upcast_ref::<CudaBufferPool>().as_ptr();
        // SAFETY: the field is public and still null, and the parent class drops the reference.
        unsafe { (*parent).context = glib::translate::ToGlibPtr::to_glib_full(&context.object) };
        pool.imp().0.origin.get_or_init(|| origin);
        pool.upcast()
    } else {
        let pool = glib::Object::new::<HostPool>();
        pool.imp().0.origin.get_or_init(|| origin);
        pool.upcast()
    };
    let mut config = pool.config();
    config.set_params(Some(&video.caps), video.info.size() as u32, 0, 0);
    config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
    // With a stream to write on, elements leave the waiting to us, and we leave it to the fence.
    stream.inspect(|stream| stream.set_in(&mut config));
    pool.set_config(config).map_err(|_| Error::Library("configure a buffer pool"))?;
    Ok(pool)
}

struct Config {
    video: VideoCaps,
    layout: Layout,
    size: usize,
    host: HostAllocator,
    stream: Option<CudaStream>,
    /// The most buffers that may be out, or 0.
    limit: u32,
}

/// What both pool types do.
#[derive(Default)]
pub struct Pool {
    origin: OnceLock<Origin>,
    /// The configuration, and how many buffers are out.
    state: Mutex<(Option<Config>, u32)>,
    changed: Condvar,
}

impl Pool {
    fn configure(&self, config: &gst::BufferPoolConfigRef) -> Option<()> {
        let ((caps, size, _, limit), origin) = (config.params()?, self.origin.get()?);
        let mut video = VideoCaps::from_caps(&caps?).ok()?;
        let (layout, size) = if origin.context.is_some() {
            let layout = origin.allocator.layout(&video.format);
            (layout, layout.size(video.format.extents()))
        } else {
            // A decoder writes past the edges of the picture, and may ask for more than it needs.
            if let Some(mut alignment) = config.video_alignment() {
                video.info.align(&mut alignment).ok()?;
            }
            (video.default_layout(), video.info.size().max(size as usize))
        };
        let stream = CudaStream::from_config(config);
        let host = HostAllocator::new(origin.supply.clone(), origin.allocator.clone());
        self.state.lock().unwrap().0 = Some(Config { video, layout, size, host, stream, limit });
        Some(())
    }

    fn acquire(
        &self,
        pool: &gst::BufferPool,
        params: Option<&gst::BufferPoolAcquireParams>,
    ) -> Result<gst::Buffer, gst::FlowError> {
        let may_wait =
            params.is_none_or(|it| !it.flags().contains(gst::BufferPoolAcquireFlags::DONTWAIT));
        let mut state = self.state.lock().unwrap();
        loop {
            let (Some(origin), (Some(config), outstanding)) = (self.origin.get(), &mut *state)
            else {
                return Err(gst::FlowError::NotNegotiated);
            };
            if pool.is_flushing() {
                return Err(gst::FlowError::Flushing);
            } else if config.limit == 0 || *outstanding < config.limit {
                let buffer = buffer(origin, config).inspect(|_| *outstanding += 1);
                drop(state);
                return buffer.map_err(|error| {
                    origin.element.upgrade().map_or(gst::FlowError::Error, |it| error.post(&it))
                });
            } else if !may_wait {
                return Err(gst::FlowError::Eos);
            }
            state = self.changed.wait(state).unwrap();
        }
    }

    fn release(&self, buffer: gst::Buffer) {
        drop(buffer);
        let mut state = self.state.lock().unwrap();
        state.1 -= 1;
        if state.0.as_ref().is_some_and(|config| config.limit > 0) {
            self.changed.notify_all();
        }
    }

    fn wake(&self) {
        let _state = self.state.lock().unwrap();
        self.changed.notify_all();
    }
}

fn buffer(origin: &Origin, config: &Config) -> Result<gst::Buffer> {
    let &Config { ref video, layout, size, .. } = config;
    let memory = match &origin.context {
        None => config.host.memory(size)?,
        Some(context) => {
            let lease = origin.supply.lease_as(origin.allocator.clone(), layout, size)?;
            let (address, stream) = (lease.region().start().address(), config.stream.as_ref());
            let surface =
                Surface { context, stream, video, address, layout, size, is_read_only: false };
            lease.region().attachment::<WrapperCache>().wrap(&surface, lease)?
        }
    };
    video.buffer(memory, &layout)
}

/// The two types differ only in their parent and their options.
macro_rules! pool_type {
    ($name:ident, $imp:ident, $gtype:literal, $options:expr, $parent:ty $(, $ancestor:ty)?) => {
        glib::wrapper! {
            pub struct $name(ObjectSubclass<$imp>) @extends $parent, $($ancestor,)? gst::Object;
        }

        #[derive(Default)]
        pub struct $imp(Pool);

        #[glib::object_subclass]
        impl ObjectSubclass for $imp {
            const NAME: &str = $gtype;
            type Type = $name;
            type ParentType = $parent;
        }

        impl ObjectImpl for $imp {}
        impl GstObjectImpl for $imp {}

        impl BufferPoolImpl for $imp {
            fn options() -> &'static [&'static str] {
                &$options
            }

            fn set_config(&self, config: &mut gst::BufferPoolConfigRef) -> bool {
                self.0.configure(config).is_some() && self.parent_set_config(config)
            }

            fn start(&self) -> bool {
                true
            }

            fn stop(&self) -> bool {
                true
            }

            fn acquire_buffer(
                &self,
                params: Option<&gst::BufferPoolAcquireParams>,
            ) -> Result<gst::Buffer, gst::FlowError> {
                self.0.acquire(self.obj().upcast_ref(), params)
            }

            fn reset_buffer(&self, _: &mut gst::BufferRef) {}

            fn release_buffer(&self, buffer: gst::Buffer) {
                self.0.release(buffer);
            }

            fn flush_start(&self) {
                self.0.wake();
            }
        }
    };
}

const META: &str = "GstBufferPoolOptionVideoMeta";
const ALIGNMENT: &str = "GstBufferPoolOptionVideoAlignment";

pool_type!(HostPool, HostImp, "GstRsCudaIpcHostPool", [META, ALIGNMENT], gst::BufferPool);
pool_type!(CudaPool, CudaImp, "GstRsCudaIpcCudaPool", [META], CudaBufferPool, gst::BufferPool);
