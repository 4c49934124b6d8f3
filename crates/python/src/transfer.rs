//! Copying between two arrays of one shape, whatever their strides and wherever they are.

use cudaipc::cuda::Stream;
use cudaipc::unstable::{Axis, PrivateMemory, copy_strided};
use cudaipc::{Extent, Pointer, View};

use crate::array::Array;
use crate::errors::{Result, invalid};

/// Runs of adjacent bytes, at every place along as few axes as possible, outermost first.
struct Plan {
    run_bytes: usize,
    axes: Vec<Axis>,
}

impl Plan {
    fn new(from: &Array, to: &Array) -> Self {
        let mut axes: Vec<Axis> = Vec::new();
        for ((len, from_stride), (_, to_stride)) in from.axes().zip(to.axes()) {
            let (from_stride, to_stride) = (from_stride as i64, to_stride as i64);
            let spans = (from_stride.wrapping_mul(len as i64), to_stride.wrapping_mul(len as i64));
            let outer = axes.pop_if(|outer| (outer.from_stride, outer.to_stride) == spans);
            let len = outer.map_or(1, |outer| outer.len) * len as u64;
            axes.push(Axis { len, from_stride, to_stride });
        }
        let item = from.item_bytes() as i64;
        let run = axes.pop_if(|inner| inner.from_stride == item && inner.to_stride == item);
        Self { run_bytes: run.map_or(1, |run| run.len as usize) * from.item_bytes(), axes }
    }

    /// The extent and the two strides, if the driver's own copy can do this well.
    fn as_rows(&self) -> Option<(Extent, usize, usize)> {
        let row_bytes = self.run_bytes;
        let is_pitch = |stride| (row_bytes as i64..=i32::MAX.into()).contains(&stride);
        match self.axes[..] {
            [] => Some((Extent { row_bytes, rows: 1 }, row_bytes, row_bytes)),
            // The driver pays for each row, so a great many narrow ones are for the kernel.
            [Axis { len: len @ ..=65536, from_stride, to_stride }]
                if is_pitch(from_stride) && is_pitch(to_stride) =>
            {
                let extent = Extent { row_bytes, rows: len as usize };
                Some((extent, from_stride as usize, to_stride as usize))
            }
            _ => None,
        }
    }
}

/// Copies `from` to `to`, which have one type and, but for lengths of 1, one shape. Between two GPU
/// arrays the copy is queued on `stream`; any other has ended on return.
///
/// # Safety
/// Both arrays must be valid until the copy has ended, and must not overlap.
pub unsafe fn transfer(from: &Array, to: &Array, stream: Option<&Stream>) -> Result<()> {
    if from.bytes() == 0 {
        return Ok(());
    }
    let plan = Plan::new(from, to);
    if let (Pointer::Host(from), Pointer::Host(to)) = (from.start, to.start) {
        // SAFETY: passed on to the caller.
        unsafe { copy_on_host(from as *const u8, to as *mut u8, plan.run_bytes, &plan.axes) };
        return Ok(());
    }
    let stream = stream.ok_or_else(|| invalid("a GPU copy needs a stream"))?;
    let crosses = from.is_on_host() || to.is_on_host();
    if let Some((extent, from_stride, to_stride)) = plan.as_rows() {
        let from = View::from_iter([(from.start, from_stride)]);
        let to = View::from_iter([(to.start, to_stride)]);
        // SAFETY: passed on to the caller.
        unsafe { cudaipc::copy(&from, &to, &[extent], Some(stream)) }?;
        return Ok(if crosses { stream.synchronize() } else { Ok(()) }?);
    }
    if !crosses {
        let (from, to) = (from.start.address(), to.start.address());
        // SAFETY: passed on to the caller.
        return Ok(unsafe { copy_strided(stream, from, to, plan.run_bytes as u64, &plan.axes) }?);
    }
    // Only rows can cross, so the side that has none goes through a dense array beside it.
    let beside = if from.is_dense() { to } else { from };
    let memory =
        PrivateMemory::new((!beside.is_on_host()).then(|| stream.context()), from.bytes())?;
    let dense = Array::dense(memory.start(), from.data_type, from.shape.clone());
    // SAFETY: `memory` holds the dense array until both copies have ended.
    let copied = unsafe {
        transfer(from, &dense, Some(stream)).and_then(|()| transfer(&dense, to, Some(stream)))
    };
    stream.synchronize()?;
    copied
}

/// # Safety
/// Every run must be valid on both sides.
unsafe fn copy_on_host(from: *const u8, to: *mut u8, run_bytes: usize, axes: &[Axis]) {
    let Some((axis, inner)) = axes.split_first() else {
        // SAFETY: passed on to the caller.
        return unsafe { from.copy_to_nonoverlapping(to, run_bytes) };
    };
    for index in 0..axis.len as isize {
        let from = from.wrapping_offset(index.wrapping_mul(axis.from_stride as isize));
        let to = to.wrapping_offset(index.wrapping_mul(axis.to_stride as isize));
        // SAFETY: passed on to the caller. The constant lengths save a call for each element.
        unsafe {
            match (inner, run_bytes) {
                ([], 1) => from.copy_to_nonoverlapping(to, 1),
                ([], 2) => from.copy_to_nonoverlapping(to, 2),
                ([], 4) => from.copy_to_nonoverlapping(to, 4),
                _ => copy_on_host(from, to, run_bytes, inner),
            }
        }
    }
}
