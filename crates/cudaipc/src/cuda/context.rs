//! A CUDA context: the primary one, or one that somebody else owns.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUstream_flags;

use super::driver::{Driver, DriverError, Handle, try_twice};
use super::{Device, Stream, progress};
use crate::Result;
use crate::background::{Deferred, Queue};
use crate::os::PerProcess;
use crate::retry::{Backoff, RETRY};
use crate::sync::Mutex;

/// A CUDA context, kept alive for as long as anything of ours uses it.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    driver: &'static Driver,
    handle: Handle,
    device: Device,
    pitch_alignment: usize,
    /// Events to use again, since making one costs more than recording it.
    spare_events: Mutex<Vec<Handle>>,
    /// A non-blocking stream of our own, or 0 until one is needed.
    own_stream: Mutex<Handle>,
    /// For whatever may wait for this context, so that it holds up no other.
    cleanup_queue: Queue,
    /// Dropping the owner may destroy the context, which waits for the GPU.
    _owner: Deferred<Box<dyn Any + Send + Sync>>,
}

impl Context {
    /// The primary context of a GPU, which the CUDA runtime, PyTorch and DeepStream use. Like the
    /// runtime, we keep it for the life of the process.
    pub fn primary(device: Device) -> Result<Self> {
        static RETAINED: PerProcess<Mutex<Vec<Context>>> = PerProcess::new(Mutex::default);
        let mut retained = RETAINED.get().lock();
        if let Some(context) = retained.iter().find(|context| context.device() == device) {
            return Ok(context.clone());
        }
        let mut handle = 0;
        // SAFETY: the pointer is valid for the write, and the context is never released.
        let context = unsafe {
            Driver::load()?.cuDevicePrimaryCtxRetain(&mut handle, device.raw())?;
            Self::from_raw(handle as *mut c_void, ())?
        };
        retained.push(context.clone());
        Ok(context)
    }

    /// Uses a `CUcontext` that somebody else made.
    ///
    /// # Safety
    /// `handle` must be a context that stays alive for as long as `owner` does.
    pub unsafe fn from_raw(handle: *mut c_void, owner: impl Any + Send + Sync) -> Result<Self> {
        let (driver, handle) = (Driver::load()?, handle as Handle);
        let mut ordinal = 0;
        {
            let _entered = Entered::new(driver, handle)?;
            // SAFETY: the pointer is valid for the write.
            unsafe { driver.cuCtxGetDevice(&mut ordinal) }?;
        }
        let device = Device::with_ordinal(ordinal as u32)?;
        let cleanup_queue = Queue::default();
        Ok(Self(Arc::new(Inner {
            driver,
            handle,
            device,
            pitch_alignment: device.texture_alignment()?,
            spare_events: Mutex::default(),
            own_stream: Mutex::default(),
            _owner: Deferred::new(Box::new(owner), &cleanup_queue),
            cleanup_queue,
        })))
    }

    /// The calling thread's `CUcontext`, if it has one.
    #[doc(hidden)]
    pub fn current_raw() -> Result<Option<*mut c_void>> {
        let mut current = 0;
        // SAFETY: the pointer is valid for the write.
        unsafe { Driver::load()?.cuCtxGetCurrent(&mut current) }?;
        Ok((current != 0).then_some(current as *mut c_void))
    }

    /// The `CUcontext`.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.handle as *mut c_void
    }

    /// Its GPU.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// What row pitches are rounded up to, so that planes can be read as textures.
    pub fn pitch_alignment(&self) -> usize {
        self.0.pitch_alignment
    }

    /// Makes this the calling thread's context until the guard is dropped.
    pub fn enter(&self) -> Result<Entered<'_>, DriverError> {
        Entered::new(self.0.driver, self.0.handle)
    }

    /// Waits for all work in the context.
    pub fn synchronize(&self) -> Result<(), DriverError> {
        // SAFETY: the context is current.
        unsafe { self.enter()?.driver.cuCtxSynchronize() }
    }

    /// Waits, for however long it takes, until the context is idle or has failed.
    pub(crate) fn wait_until_idle(&self) -> Result<(), DriverError> {
        let mut backoff = Backoff::default();
        while !progress::has_ended(self.synchronize())? {
            std::thread::sleep(backoff.next(RETRY));
        }
        Ok(())
    }

    /// The error with which the context has failed for good, if it has.
    pub(crate) fn failure(&self) -> Option<DriverError> {
        self.own_stream().and_then(|stream| stream.is_idle()).err().filter(DriverError::is_fatal)
    }

    /// A stream for our own copies, which is ordered with none of the application's.
    pub(crate) fn own_stream(&self) -> Result<Stream, DriverError> {
        let mut handle = self.0.own_stream.lock();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current, and destroys the stream only when it is dropped.
        unsafe {
            if *handle == 0 {
                self.enter()?.driver.cuStreamCreate(&mut *handle, flags)?;
            }
            Ok(Stream::from_raw(self, *handle as *mut c_void))
        }
    }

    pub(crate) fn cleanup_queue(&self) -> &Queue {
        &self.0.cleanup_queue
    }

    /// Undoes something that was made in this context.
    pub(super) fn clean_up(&self, undo: impl Fn(&Driver) -> Result<(), DriverError>) {
        self.0.clean_up(undo);
    }

    pub(super) fn spare_events(&self) -> &Mutex<Vec<Handle>> {
        &self.0.spare_events
    }
}

impl Inner {
    fn clean_up(&self, undo: impl Fn(&Driver) -> Result<(), DriverError>) {
        let outcome = try_twice(|| {
            let _entered = Entered::new(self.driver, self.handle)?;
            self.driver.ignore_captures_elsewhere();
            undo(self.driver)
        });
        if let Some(error) = outcome.err().filter(|error| !error.is_fatal()) {
            log::warn!("a GPU resource stays in use, since it cannot be freed: {error}");
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        for &event in self.spare_events.lock().iter() {
            // SAFETY: the event is ours, and nothing else refers to it.
            self.clean_up(|driver| unsafe { driver.cuEventDestroy_v2(event) });
        }
        if let stream @ 1.. = *self.own_stream.lock() {
            // SAFETY: the stream is ours, and each of its users held the context.
            self.clean_up(|driver| unsafe { driver.cuStreamDestroy_v2(stream) });
        }
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.0.handle == other.0.handle
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({:#x} on {})", self.0.handle, self.0.device)
    }
}

/// Keeps a context current on this thread.
pub struct Entered<'a> {
    pub(super) driver: &'static Driver,
    pushed: bool,
    /// Borrows the context, and stays on its thread.
    _context: PhantomData<*const &'a Context>,
}

impl Entered<'_> {
    fn new(driver: &'static Driver, context: Handle) -> Result<Self, DriverError> {
        let mut current = 0;
        // SAFETY: the pointer is valid for the write, and every caller has a live context.
        unsafe {
            driver.cuCtxGetCurrent(&mut current)?;
            if current != context {
                driver.cuCtxPushCurrent_v2(context)?;
            }
        }
        Ok(Self { driver, pushed: current != context, _context: PhantomData })
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this pops what `new` pushed, on the same thread.
            let _ = try_twice(|| unsafe { self.driver.cuCtxPopCurrent_v2(&mut 0) });
        }
    }
}
