//! A CUDA context: the primary one, or one that somebody else owns.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Device;
use super::driver::{Driver, DriverError, Handle};
use crate::Result;
use crate::janitor::Deferred;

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
    /// Dropping the owner may destroy the context, which waits for the GPU.
    _owner: Deferred<Box<dyn Any + Send + Sync>>,
}

impl Context {
    /// The primary context of a GPU, which the CUDA runtime, PyTorch and DeepStream use. Like the
    /// runtime, we keep it for the life of the process.
    pub fn primary(device: Device) -> Result<Self> {
        static RETAINED: Mutex<Vec<Context>> = Mutex::new(Vec::new());
        let mut retained = RETAINED.lock();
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
        Ok(Self(Arc::new(Inner {
            driver,
            handle,
            device,
            pitch_alignment: device.texture_alignment()?,
            spare_events: Mutex::default(),
            _owner: Deferred::new(Box::new(owner)),
        })))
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

    /// Undoes something that was made in this context. There is nobody to tell of a failure.
    pub(super) fn clean_up(&self, undo: impl FnOnce(&Driver) -> Result<(), DriverError>) {
        if let Ok(entered) = self.enter() {
            entered.driver.ignore_captures_elsewhere();
            let _ = undo(entered.driver);
        }
    }

    pub(super) fn spare_events(&self) -> &Mutex<Vec<Handle>> {
        &self.0.spare_events
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Ok(_entered) = Entered::new(self.driver, self.handle) {
            for event in self.spare_events.get_mut().drain(..) {
                // SAFETY: the event is ours, and nothing else refers to it.
                let _ = unsafe { self.driver.cuEventDestroy_v2(event) };
            }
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
            let _ = unsafe { self.driver.cuCtxPopCurrent_v2(&mut 0) };
        }
    }
}
