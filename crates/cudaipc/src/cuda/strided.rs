//! Copying GPU memory with any strides, by a kernel that the driver compiles on first use.

use std::ptr::null_mut;

use parking_lot::Mutex;

use super::driver::{DriverError, Handle};
use super::{Context, Stream};
use crate::{Error, Result, limits};

const THREADS: u32 = 256;

/// One dimension of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Axis {
    /// How many steps it has.
    pub len: u64,
    /// The bytes of one step in the source.
    pub from_stride: i64,
    /// The bytes of one step in the destination.
    pub to_stride: i64,
}

/// The kernel's argument.
#[repr(C)]
struct Job {
    from: u64,
    to: u64,
    units: u64,
    unit_bytes: u32,
    axis_count: u32,
    /// Innermost first, starting with the units of a run.
    axes: [Axis; limits::DIMENSIONS + 1],
}

const _: () = assert!(size_of::<Job>() == 824, "strided.ptx has this size and layout");

impl Stream {
    /// Queues the copy of a run of `run_bytes` at every place along `axes`, outermost first. Its
    /// context is kept for the life of the process.
    ///
    /// # Safety
    /// The GPU must be able to reach every run on both sides until the copy has ended.
    pub unsafe fn copy_strided(
        &self,
        from: u64,
        to: u64,
        run_bytes: u64,
        axes: &[Axis],
    ) -> Result<()> {
        let bytes = axes.iter().map(|axis| axis.len).fold(run_bytes, u64::saturating_mul);
        if axes.len() > limits::DIMENSIONS || bytes > limits::REGION_BYTES as u64 {
            return Err(Error::Invalid("the array is too large for one copy".into()));
        } else if bytes == 0 {
            return Ok(());
        }
        let strides = axes.iter().map(|axis| (axis.from_stride | axis.to_stride) as u64);
        let unit = 1 << strides.fold(from | to | run_bytes | 8, |a, b| a | b).trailing_zeros();
        let run = Axis { len: run_bytes / unit, from_stride: unit as i64, to_stride: unit as i64 };
        let mut job = Job {
            from,
            to,
            units: bytes / unit,
            unit_bytes: unit as u32,
            axis_count: axes.len() as u32 + 1,
            axes: [run; _],
        };
        job.axes[1..].iter_mut().zip(axes.iter().rev()).for_each(|(slot, axis)| *slot = *axis);

        let entered = self.context().enter()?;
        let kernel = kernel(self.context())?;
        let blocks = job.units.div_ceil(THREADS.into()) as u32;
        let mut argument = (&raw mut job).cast();
        // SAFETY: the kernel takes one `Job`, which the driver copies. The caller answers for the
        // memory.
        Ok(unsafe {
            let (driver, stream) = (entered.driver, self.handle);
            let argument = &raw mut argument;
            driver.cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                THREADS,
                1,
                1,
                0,
                stream,
                argument,
                null_mut(),
            )
        }?)
    }
}

fn kernel(context: &Context) -> Result<Handle, DriverError> {
    static LOADED: Mutex<Vec<(Context, Handle)>> = Mutex::new(Vec::new());
    let mut loaded = LOADED.lock();
    if let Some((_, kernel)) = loaded.iter().find(|(known, _)| known == context) {
        return Ok(*kernel);
    }
    let entered = context.enter()?;
    let (mut module, mut kernel) = (0, 0);
    let text = concat!(include_str!("strided.ptx"), "\0");
    // SAFETY: the context is current, both texts end in NUL, and the pointers are valid.
    unsafe {
        entered.driver.cuModuleLoadData(&mut module, text.as_ptr().cast())?;
        entered.driver.cuModuleGetFunction(&mut kernel, module, c"copy_strided".as_ptr())?;
    }
    loaded.push((context.clone(), kernel));
    Ok(kernel)
}
