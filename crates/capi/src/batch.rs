//! The result of a conversion.

use std::ffi::c_void;
use std::ptr;

use cudaipc::unstable::ProcessLocal;
use cudaipc_convert::{Batch, Row};

use crate::argument;
use crate::settings::{CUDAIPC_LOCATION_GPU, CUDAIPC_LOCATION_HOST, cudaipc_location};
use crate::status::{cudaipc_status, guard};

/// Where one row of a batch came from. Pairs are x, then y.
#[repr(C)]
pub struct cudaipc_batch_row {
    /// The index of its frame in the call's list.
    pub frame: usize,
    /// A position in the row, times `scale` plus `offset`, is that in the frame's own pixels.
    pub scale: [f64; 2],
    /// See `scale`.
    pub offset: [f64; 2],
    /// The part of the frame that was converted, as x1, y1, x2, y2.
    pub bounds: [f64; 4],
}

/// One array with a row for each frame or crop. It lasts until it is freed, whatever becomes of its
/// frames or its converter. Only the library makes these, and later versions may add fields.
#[repr(C)]
pub struct cudaipc_batch {
    /// Its first element. The caller may write to it too.
    pub data: *mut c_void,
    /// The number of rows, and then the dimensions that the layout names.
    pub shape: [usize; 4],
    /// The bytes of one step in each dimension. They leave no gaps, unless those of `out` do.
    pub strides: [usize; 4],
    /// Its type, as in cudaipc_format.
    pub type_code: u8,
    /// The bits of one element.
    pub type_bits: u8,
    /// Which side can follow `data`.
    pub location: cudaipc_location,
    /// The number of its GPU in this process, or -1 on the host.
    pub device: i32,
    /// Its CUcontext, or null on the host.
    pub context: *mut c_void,
    /// Where each of its `shape[0]` rows came from.
    pub rows: *const cudaipc_batch_row,
}

/// What a pointer to a `cudaipc_batch` really points to.
#[repr(C)]
struct Held {
    public: cudaipc_batch,
    batch: ProcessLocal<Batch>,
    _rows: Vec<cudaipc_batch_row>,
}

pub(crate) fn hand_out(batch: Batch) -> *mut cudaipc_batch {
    let row = |&Row { source: frame, scale, offset, bounds, .. }: &Row| cudaipc_batch_row {
        frame,
        scale,
        offset,
        bounds,
    };
    let rows: Vec<_> = batch.rows().iter().map(row).collect();
    let (context, data_type) = (batch.context(), batch.dtype().data_type());
    let public = cudaipc_batch {
        data: batch.start().address() as *mut c_void,
        shape: batch.shape(),
        strides: batch.strides(),
        type_code: data_type.code,
        type_bits: data_type.bits,
        location: if context.is_some() { CUDAIPC_LOCATION_GPU } else { CUDAIPC_LOCATION_HOST },
        device: context.map_or(-1, |context| context.device().ordinal() as i32),
        context: context.map_or(ptr::null_mut(), |context| context.as_raw()),
        rows: rows.as_ptr(),
    };
    Box::into_raw(Box::new(Held { public, batch: ProcessLocal::new(batch), _rows: rows })).cast()
}

/// Changes the four numbers at `box`, which are x1, y1, x2, y2 in one row of a batch, to the same in
/// its frame's own pixels. What lies in the padding is cut off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_batch_to_frame(
    batch: *const cudaipc_batch,
    row: usize,
    r#box: *mut f64,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, and every batch comes from `hand_out`.
    guard(|| unsafe {
        let batch = argument::object(batch.cast::<Held>(), "batch")?.batch.get()?;
        let corners = r#box.cast::<[f64; 4]>().as_mut().ok_or_else(|| argument::null("box"))?;
        batch.to_frame(row, *corners).map(|in_frame| *corners = in_frame)
    })
}

/// Frees a batch, which may be null. It never blocks, and work that is already queued on the batch's
/// stream may still read it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_batch_free(batch: *const cudaipc_batch) {
    // SAFETY: every batch comes from `hand_out`.
    unsafe { argument::free(batch.cast::<Held>().cast_mut()) }
}
