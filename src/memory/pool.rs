//! The pool that the sink proposes, so that frames are born shareable.
//!
//! It keeps no buffers. The core's pool keeps the regions, and gets each back when the last user of
//! its memory is gone, whichever buffer that memory has ended up in.

use std::sync::{Condvar, Mutex};

use cudaipc::{Allocator, Lease, Pool};
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::gstcuda::{self, CudaContext, CudaStream};
use super::wrappers::{Shelf, Surface};
use crate::bus::{Error, Result};
use crate::caps::Picture;

/// A pool of `allocator`'s regions for `picture`: as `GstCudaMemory` if there is a context, and
/// else as system memory. Errors are posted on `element`.
pub fn new(
    element: &gst::Element,
    allocator: Allocator,
    context: Option<CudaContext>,
    picture: &Picture,
) -> Result<gst::BufferPool> {
    let stream = context.as_ref().and_then(CudaStream::new);
    let (pool, supply): (gst::BufferPool, _) = match &context {
        Some(context) => {
            let pool = glib::Object::new::<CudaPool>();
            let parent = pool.upcast_ref::<gstcuda::CudaBufferPool>().as_ptr();
            // SAFETY: the field is public and still null, and the parent class drops the reference.
            unsafe {
                (*parent).context = glib::translate::ToGlibPtr::to_glib_full(&context.object)
            };
            (pool.clone().upcast(), pool.imp().0.clone())
        }
        None => {
            let pool = glib::Object::new::<HostPool>();
            (pool.clone().upcast(), pool.imp().0.clone())
        }
    };
    supply.state.lock().unwrap().origin =
        Some(Origin { element: element.downgrade(), allocator, context });

    let mut config = pool.config();
    config.set_params(Some(&picture.caps), picture.info.size() as u32, 0, 0);
    config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
    // With a stream to write on, elements leave the waiting to us, and we leave it to the fence.
    stream.inspect(|stream| stream.set_in(&mut config));
    pool.set_config(config).map_err(|_| Error::Library("configure a buffer pool"))?;
    Ok(pool)
}

/// A pool of regions in the layout that GStreamer expects of that kind of memory.
pub fn regions(allocator: Allocator, picture: &Picture, is_for_cpu: bool) -> Pool {
    if is_for_cpu {
        Pool::new(allocator, picture.default_layout(), picture.info.size())
    } else {
        Pool::for_format(allocator, &picture.format)
    }
}

struct Origin {
    element: glib::WeakRef<gst::Element>,
    allocator: Allocator,
    context: Option<CudaContext>,
}

struct Configured {
    picture: Picture,
    regions: Pool,
    stream: Option<CudaStream>,
    /// The most buffers that may be out, or 0.
    limit: u32,
}

#[derive(Default)]
struct State {
    origin: Option<Origin>,
    configured: Option<Configured>,
    outstanding: u32,
}

/// What both pool types do.
#[derive(Default)]
pub struct Supply {
    state: Mutex<State>,
    changed: Condvar,
}

impl Supply {
    fn configure(&self, config: &gst::BufferPoolConfigRef) -> Option<()> {
        let (caps, size, _, limit) = config.params()?;
        let picture = Picture::from_caps(&caps?).ok()?;
        let mut state = self.state.lock().unwrap();
        let Origin { allocator, context, .. } = state.origin.as_ref()?;
        let regions = match context {
            // An element may ask for more than the picture needs.
            None if size as usize > picture.info.size() => {
                Pool::new(allocator.clone(), picture.default_layout(), size as usize)
            }
            _ => regions(allocator.clone(), &picture, context.is_none()),
        };
        let stream = CudaStream::from_config(config);
        state.configured = Some(Configured { picture, regions, stream, limit });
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
            let State { origin: Some(origin), configured: Some(configured), outstanding } =
                &mut *state
            else {
                return Err(gst::FlowError::NotNegotiated);
            };
            if pool.is_flushing() {
                return Err(gst::FlowError::Flushing);
            } else if configured.limit == 0 || *outstanding < configured.limit {
                let buffer = buffer(origin, configured).inspect(|_| *outstanding += 1);
                let buffer = buffer.map_err(|error| (error, origin.element.upgrade()));
                drop(state);
                return buffer.map_err(|(error, element)| {
                    element.map_or(gst::FlowError::Error, |element| error.post(&element))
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
        state.outstanding -= 1;
        if state.configured.as_ref().is_some_and(|configured| configured.limit > 0) {
            self.changed.notify_all();
        }
    }

    fn wake(&self) {
        let _state = self.state.lock().unwrap();
        self.changed.notify_all();
    }
}

fn buffer(origin: &Origin, configured: &Configured) -> Result<gst::Buffer> {
    let Configured { picture, regions, stream, .. } = configured;
    let lease = regions.lease()?;
    let layout = *lease.layout();
    let memory = match &origin.context {
        None => gst::Memory::from_mut_slice(HostLease(lease)),
        Some(context) => {
            let (address, size) = (lease.region().start().address(), lease.size());
            let stream = stream.as_ref();
            let surface =
                Surface { context, stream, picture, address, layout, size, is_read_only: false };
            lease.region().attachment::<Shelf>().wrap(&surface, lease)?
        }
    };
    picture.buffer(memory, &layout)
}

struct HostLease(Lease);

impl AsMut<[u8]> for HostLease {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut().expect("the pool for system memory has host pages")
    }
}

/// The two types differ only in their parent.
macro_rules! pool_type {
    ($name:ident, $imp:ident, $gtype:literal, $parent:ty $(, $ancestor:ty)?) => {
        glib::wrapper! {
            pub struct $name(ObjectSubclass<$imp>) @extends $parent, $($ancestor,)? gst::Object;
        }

        #[derive(Default)]
        pub struct $imp(std::sync::Arc<Supply>);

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
                &["GstBufferPoolOptionVideoMeta"]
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

pool_type!(HostPool, HostPoolImp, "GstRsCudaIpcHostPool", gst::BufferPool);
pool_type!(CudaPool, CudaPoolImp, "GstRsCudaIpcCudaPool", gstcuda::CudaBufferPool, gst::BufferPool);
