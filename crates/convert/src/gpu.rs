//! Running a pass with the kernel.

use std::ffi::CStr;

use cudaipc::cuda::Stream;
use cudaipc::unstable::Kernel;
use cudaipc::{Extent, Pointer, Result, View};

use crate::pool::Pool;
use crate::table::{InlineTable, Packing, Pass, TableInMemory, Target};

const PTX: &CStr = {
    let text = concat!(include_str!("../kernel/convert.ptx"), "\0");
    let Ok(text) = CStr::from_bytes_with_nul(text.as_bytes()) else { panic!("a NUL in the PTX") };
    text
};
static INLINE: Kernel = Kernel::new(PTX, c"convert_inline");
static FROM_MEMORY: Kernel = Kernel::new(PTX, c"convert_from_memory");

/// The pixels across that a thread writes, as in the kernel.
const COLUMNS: u32 = 4;
const BLOCK: [u32; 3] = [32, 4, 1];
/// A thread takes more lines, up to the most, only while this many threads remain to fill a large GPU.
const THREADS: u64 = 1 << 19;
const MOST_LINES: u64 = 8;

/// Queues the pass on `stream`.
///
/// # Safety
/// The GPU must be able to reach every address of the pass until it has ended.
pub unsafe fn launch(
    pass: &Pass,
    stream: &Stream,
    pool: &Pool,
    order: Option<&Stream>,
) -> Result<()> {
    let (mut target, rows) = (pass.target, pass.jobs.len() as u32);
    if !is_aligned(&target) {
        target.packing = Packing::Scattered;
    }
    let (across, height) = ((target.width as u32).div_ceil(COLUMNS), target.height as u32);
    let threads = u64::from(across) * u64::from(height) * u64::from(rows);
    let lines = (threads / THREADS).clamp(1, MOST_LINES) as u32;
    target.lines_per_thread = lines as i32;
    let grid = [across.div_ceil(BLOCK[0]), height.div_ceil(BLOCK[1] * lines), rows];

    if let (Some(jobs), Some(recipes)) = (padded(&pass.jobs), padded(&pass.recipes)) {
        let table = InlineTable { target, jobs, recipes };
        // SAFETY: the kernel takes that type. The caller answers for the memory.
        return Ok(unsafe { INLINE.launch(stream, grid, BLOCK, &table) }?);
    }
    let jobs_bytes = size_of_val(&pass.jobs[..]);
    let memory =
        pool.take(Some(stream.context()), jobs_bytes + size_of_val(&pass.recipes[..]), order)?;
    let (jobs, recipes) = (memory.start(), memory.start().plus(jobs_bytes));
    let table = TableInMemory { target, jobs: jobs.address(), recipes: recipes.address() };
    // SAFETY: the memory holds both lists, and the pool orders its next use behind the kernel.
    unsafe {
        upload(&pass.jobs, jobs, stream)?;
        upload(&pass.recipes, recipes, stream)?;
        Ok(FROM_MEMORY.launch(stream, grid, BLOCK, &table)?)
    }
}

/// Whether every thread's pixels start at a multiple of the size of its stores.
fn is_aligned(target: &Target) -> bool {
    let planes =
        if target.packing == Packing::Planar { target.channels() } else { &target.channels[..1] };
    let bits =
        planes.iter().fold(target.row_stride, |bits, it| bits | it.start | u64::from(it.pitch));
    bits.is_multiple_of(u64::from(COLUMNS) * target.dtype.size() as u64)
}

fn padded<T: Copy + Default, const N: usize>(items: &[T]) -> Option<[T; N]> {
    let mut array = [T::default(); N];
    array.get_mut(..items.len())?.copy_from_slice(items);
    Some(array)
}

/// # Safety
/// `to` must hold the items until the copy has ended.
unsafe fn upload<T>(items: &[T], to: Pointer, stream: &Stream) -> Result<()> {
    let row_bytes = size_of_val(items);
    let from = View::from_iter([(Pointer::Host(items.as_ptr() as usize), row_bytes)]);
    let to = View::from_iter([(to, row_bytes)]);
    // SAFETY: the driver has read pageable memory by the time that it returns.
    unsafe { cudaipc::copy(&from, &to, &[Extent { row_bytes, rows: 1 }], Some(stream)) }
}
