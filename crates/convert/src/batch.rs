//! The result of a conversion.

use std::fmt;

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::order_before_context;
use cudaipc::{Pointer, Result};

use crate::Dtype;
use crate::geometry::Placement;
use crate::pool::Pooled;

/// Where one row of a batch came from. Pairs are x, then y.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The index of its source in the call's list.
    pub source: usize,
    /// A position in the row, times `scale` plus `offset`, is that in the frame's own pixels.
    pub scale: [f64; 2],
    /// See `scale`.
    pub offset: [f64; 2],
    /// The part of the frame that was converted, as x1, y1, x2, y2.
    pub bounds: [f64; 4],
}

impl Row {
    pub(crate) fn new(source: usize, placement: &Placement) -> Self {
        let (x, y) = (placement.mapping(0), placement.mapping(1));
        let [[left, right], [top, bottom]] = placement.from;
        Self { source, scale: [x.0, y.0], offset: [x.1, y.1], bounds: [left, top, right, bottom] }
    }

    /// Takes an x and a y in the row to the frame's own pixels, within the bounds.
    pub fn point_to_frame(&self, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| {
            let position = point[axis] * self.scale[axis] + self.offset[axis];
            position.clamp(self.bounds[axis], self.bounds[axis + 2])
        })
    }
}

/// One array with a row for each frame or crop. Unless it is in the caller's `out`, it stays valid
/// until it is dropped, whatever becomes of its frames or its converter. Dropping it does not wait.
pub struct Batch {
    /// It is absent if the batch is in the caller's `out`.
    pub(crate) memory: Option<Pooled>,
    pub(crate) start: Pointer,
    pub(crate) context: Option<Context>,
    pub(crate) dtype: Dtype,
    pub(crate) shape: [usize; 4],
    pub(crate) strides: [usize; 4],
    pub(crate) rows: Vec<Row>,
}

impl Batch {
    /// Its first element. The caller may write to the batch too.
    pub fn start(&self) -> Pointer {
        self.start
    }

    /// Its context, unless it is in host memory.
    pub fn context(&self) -> Option<&Context> {
        self.context.as_ref()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The number of rows, and then the dimensions that the layout names.
    pub fn shape(&self) -> [usize; 4] {
        self.shape
    }

    /// The bytes of one step in each dimension. They leave no gaps, unless those of `out` do.
    pub fn strides(&self) -> [usize; 4] {
        self.strides
    }

    /// Its elements, if it is in host memory of its own.
    pub fn bytes(&self) -> Option<&[u8]> {
        let (Some(_), Pointer::Host(start)) = (&self.memory, self.start) else { return None };
        // SAFETY: the memory is ours, and the conversion has written all of those bytes.
        Some(unsafe {
            std::slice::from_raw_parts(start as *const u8, self.shape[0] * self.strides[0])
        })
    }

    /// Lets every stream use a batch that was made on `stream`, as if the call had named none.
    pub fn share_from(&mut self, stream: &Stream) -> Result<()> {
        if let Some(memory) = &mut self.memory {
            memory.forget_stream();
        }
        Ok(order_before_context(stream)?)
    }

    /// Where each row came from.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Where that row came from, or an error that says how many there are.
    pub fn row(&self, row: usize) -> Result<&Row> {
        let count = self.rows.len();
        self.rows.get(row).ok_or_else(|| invalid!("there is no row {row} in a batch of {count}"))
    }

    /// Takes a box of x1, y1, x2, y2 in a row to the same in its frame's own pixels. What lies in
    /// the padding is cut off.
    pub fn to_frame(&self, row: usize, [x1, y1, x2, y2]: [f64; 4]) -> Result<[f64; 4]> {
        let row = self.row(row)?;
        let ([x1, y1], [x2, y2]) = (row.point_to_frame([x1, y1]), row.point_to_frame([x2, y2]));
        Ok([x1, y1, x2, y2])
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} of shape {:?} at {:x?})", self.dtype, self.shape, self.start)
    }
}
