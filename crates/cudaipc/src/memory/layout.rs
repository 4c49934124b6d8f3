//! Where the planes of a frame lie in a region.

use crate::{Error, Extent, Result, limits};

/// Where one plane lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plane {
    /// The bytes from the start of the region to its first row.
    pub offset: usize,
    /// The bytes from one row to the next.
    pub stride: usize,
}

/// Where each plane of a frame lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    planes: [Plane; limits::PLANES],
    count: usize,
}

impl Layout {
    /// A layout of up to four planes.
    pub fn new(planes: impl IntoIterator<Item = Plane>) -> Result<Self> {
        let mut layout = Self::default();
        for plane in planes {
            let too_many = || Error::Invalid("a frame has at most four planes".into());
            *layout.planes.get_mut(layout.count).ok_or_else(too_many)? = plane;
            layout.count += 1;
        }
        Ok(layout)
    }

    /// The planes one after another, with no padding.
    pub fn packed(extents: &[Extent]) -> Self {
        Self::stacked(extents, |extent| extent.row_bytes)
    }

    /// The planes one after another, all with one stride that is a multiple of `alignment`. This is
    /// how GStreamer lays out CUDA memory.
    pub fn pitched(extents: &[Extent], alignment: usize) -> Self {
        let widest = extents.iter().map(|extent| extent.row_bytes).max().unwrap_or(0);
        Self::stacked(extents, |_| widest.next_multiple_of(alignment))
    }

    fn stacked(extents: &[Extent], stride: impl Fn(&Extent) -> usize) -> Self {
        let mut layout = Self { count: extents.len().min(limits::PLANES), ..Self::default() };
        let mut offset = 0usize;
        for (plane, extent) in layout.planes.iter_mut().zip(extents) {
            *plane = Plane { offset, stride: stride(extent) };
            offset = offset.saturating_add(plane.stride.saturating_mul(extent.rows));
        }
        layout
    }

    /// Each plane's place.
    pub fn planes(&self) -> &[Plane] {
        &self.planes[..self.count]
    }

    /// The bytes from the start of the region to the end of the last row's padding.
    pub fn size(&self, extents: &[Extent]) -> usize {
        let end = |(plane, extent): (&Plane, &Extent)| {
            plane.offset.saturating_add(plane.stride.saturating_mul(extent.rows))
        };
        self.planes().iter().zip(extents).map(end).max().unwrap_or(0)
    }

    /// Whether planes of those sizes, laid out this way, lie within `len` bytes with no row running
    /// into the next.
    pub fn fits(&self, extents: &[Extent], len: usize) -> bool {
        let fits = |(plane, extent): (&Plane, &Extent)| {
            let last_row = plane.stride.saturating_mul(extent.rows.saturating_sub(1));
            (extent.row_bytes..=len).contains(&plane.stride)
                && plane.offset.saturating_add(last_row).saturating_add(extent.row_bytes) <= len
        };
        self.count == extents.len() && self.planes().iter().zip(extents).all(fits)
    }
}
