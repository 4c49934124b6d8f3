//! Copying GPU memory with any strides, by a kernel that the driver compiles on first use.

use std::ffi::CStr;

use super::Stream;
use super::kernel::Kernel;
use crate::{Error, Result, limits};

const THREADS: u32 = 256;
const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("strided.ptx"), "\0").as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("the PTX contains a NUL"),
    };
static KERNEL: Kernel = Kernel::new(PTX, c"copy_strided");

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

/// Queues the copy of a run of `run_bytes` at every place along `axes`, outermost first.
///
/// # Safety
/// The GPU must be able to reach every run on both sides until the copy has ended.
pub unsafe fn copy_strided(
    stream: &Stream,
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
    let (units, unit_bytes, axis_count) = (bytes / unit, unit as u32, axes.len() as u32 + 1);
    let mut job = Job { from, to, units, unit_bytes, axis_count, axes: [run; _] };
    job.axes[1..].iter_mut().zip(axes.iter().rev()).for_each(|(slot, axis)| *slot = *axis);

    let blocks = units.div_ceil(THREADS.into()) as u32;
    // SAFETY: the kernel takes one `Job`. The caller answers for the memory.
    Ok(unsafe { KERNEL.launch(stream, [blocks, 1, 1], [THREADS, 1, 1], &job) }?)
}
