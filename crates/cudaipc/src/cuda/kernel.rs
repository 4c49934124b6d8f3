//! Our own kernels, which the driver compiles from PTX on first use.

use std::ffi::CStr;
use std::ptr::null_mut;

use super::driver::{DriverError, Handle};
use super::{Context, Stream};
use crate::os::PerProcess;
use crate::sync::Mutex;

/// A kernel that takes one argument. Each context that runs it is kept for the life of the process.
pub struct Kernel {
    ptx: &'static CStr,
    name: &'static CStr,
    loaded: PerProcess<Mutex<Vec<(Context, Handle)>>>,
}

impl Kernel {
    /// The entry point `name` in `ptx`.
    pub const fn new(ptx: &'static CStr, name: &'static CStr) -> Self {
        Self { ptx, name, loaded: PerProcess::new(Mutex::default) }
    }

    /// Queues the kernel on `stream`.
    ///
    /// # Safety
    /// `T` must be the type that the kernel takes, and the GPU must be able to reach all memory that
    /// the kernel uses until it has ended.
    pub unsafe fn launch<T>(
        &self,
        stream: &Stream,
        grid: [u32; 3],
        block: [u32; 3],
        argument: &T,
    ) -> Result<(), DriverError> {
        let entered = stream.context().enter()?;
        let driver = entered.driver;
        let (function, stream) = (self.function(stream.context())?, stream.handle);
        let ([gx, gy, gz], [bx, by, bz]) = (grid, block);
        let mut argument = std::ptr::from_ref(argument).cast_mut().cast();
        let (list, extra) = (&raw mut argument, null_mut());
        // SAFETY: the driver copies the argument. The caller answers for the rest.
        unsafe { driver.cuLaunchKernel(function, gx, gy, gz, bx, by, bz, 0, stream, list, extra) }
    }

    fn function(&self, context: &Context) -> Result<Handle, DriverError> {
        let mut loaded = self.loaded.get().lock();
        if let Some((_, function)) = loaded.iter().find(|(known, _)| known == context) {
            return Ok(*function);
        }
        let (entered, mut module, mut function) = (context.enter()?, 0, 0);
        // SAFETY: the context is current, both texts end in NUL, and the pointers are valid.
        unsafe {
            entered.driver.cuModuleLoadData(&mut module, self.ptx.as_ptr())?;
            entered.driver.cuModuleGetFunction(&mut function, module, self.name.as_ptr())?;
        }
        loaded.push((context.clone(), function));
        Ok(function)
    }
}
