//! Copying a frame between any two places.

use crate::cuda::Stream;
use crate::{Error, Extent, Layout, Result, limits};

/// An address, with the side that can follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// An address for the CPU.
    Host(usize),
    /// A `CUdeviceptr`.
    Device(u64),
}

impl Pointer {
    /// The address as a number.
    pub fn address(self) -> u64 {
        match self {
            Self::Host(address) => address as u64,
            Self::Device(address) => address,
        }
    }

    /// The address that many bytes further on.
    #[must_use]
    pub fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Host(address) => Self::Host(address + bytes),
            Self::Device(address) => Self::Device(address + bytes as u64),
        }
    }
}

/// The first row and the stride of each plane of a frame, wherever those are.
#[derive(Clone, Copy, Debug, Default)]
pub struct View([Option<(Pointer, usize)>; limits::PLANES]);

impl View {
    /// Planes that lie after `start` as `layout` says.
    pub fn new(start: Pointer, layout: &Layout) -> Self {
        layout.planes().iter().map(|plane| (start.plus(plane.offset), plane.stride)).collect()
    }

    /// The first row and the stride of each plane.
    pub fn planes(&self) -> impl Iterator<Item = (Pointer, usize)> + Clone {
        self.0.into_iter().flatten()
    }
}

impl FromIterator<(Pointer, usize)> for View {
    fn from_iter<I: IntoIterator<Item = (Pointer, usize)>>(planes: I) -> Self {
        let mut planes = planes.into_iter().fuse();
        Self(std::array::from_fn(|_| planes.next()))
    }
}

/// Copies each plane. Between host pointers the CPU does it at once. Any other copy is queued on
/// `stream`.
///
/// # Safety
/// Both views must hold planes of those extents, must not overlap, and must stay valid until the
/// copy has ended.
pub unsafe fn copy(
    from: &View,
    to: &View,
    extents: &[Extent],
    stream: Option<&Stream>,
) -> Result<()> {
    for ((from, to), &extent) in from.planes().zip(to.planes()).zip(extents) {
        match (from, to, stream) {
            _ if extent.row_bytes == 0 || extent.rows == 0 => {}
            ((Pointer::Host(from), from_stride), (Pointer::Host(to), to_stride), _) => {
                let is_dense = from_stride == extent.row_bytes && to_stride == extent.row_bytes;
                let Extent { row_bytes, rows } = extent;
                let (len, rows) = if is_dense { (row_bytes * rows, 1) } else { (row_bytes, rows) };
                for row in 0..rows {
                    let (from, to) = (from + row * from_stride, to + row * to_stride);
                    // SAFETY: passed on to the caller.
                    unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, len) };
                }
            }
            // SAFETY: passed on to the caller.
            (_, _, Some(stream)) => unsafe { stream.copy_plane(from, to, extent) }?,
            (_, _, None) => return Err(Error::Invalid("a GPU copy needs a stream".into())),
        }
    }
    Ok(())
}
