//! The pixel formats whose planes can be read as arrays, under GStreamer's names.

use crate::Extent;

/// How the samples of one plane are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlaneShape {
    /// Interleaved samples in each column.
    pub channels: usize,
    /// The bytes of one sample.
    pub sample_bytes: usize,
    /// Pixels across and down that share a column and a row.
    subsampling: (usize, usize),
    /// Columns come in groups of this many.
    group: usize,
}

impl PlaneShape {
    /// The columns of this plane in a picture of that width.
    pub fn columns(&self, width: u32) -> usize {
        (width as usize).div_ceil(self.subsampling.0).next_multiple_of(self.group)
    }

    /// The rows of this plane in a picture of that height.
    pub fn rows(&self, height: u32) -> usize {
        (height as usize).div_ceil(self.subsampling.1)
    }
}

/// A pixel format, such as NV12.
#[derive(Debug, PartialEq, Eq)]
pub struct PixelFormat {
    /// GStreamer's name for it.
    pub name: &'static str,
    /// Its planes, in memory order.
    pub planes: &'static [PlaneShape],
}

impl PixelFormat {
    /// Looks a format up by its name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|format| format.name == name)
    }

    /// Looks a format up by what a user has typed, in any letter case.
    pub fn typed(text: &str) -> Option<&'static Self> {
        Self::all().iter().find(|format| format.name.eq_ignore_ascii_case(text.trim()))
    }

    /// Every known format. They include all that nvcodec has, and what `videotestsrc` makes when
    /// left to itself.
    pub fn all() -> &'static [Self] {
        FORMATS
    }

    /// The size of each plane of a picture.
    pub fn extents(&self, width: u32, height: u32) -> Vec<Extent> {
        let extent = |plane: &PlaneShape| Extent {
            row_bytes: plane.columns(width) * plane.channels * plane.sample_bytes,
            rows: plane.rows(height),
        };
        self.planes.iter().map(extent).collect()
    }
}

const fn full(channels: usize, sample_bytes: usize) -> PlaneShape {
    chroma(channels, sample_bytes, (1, 1))
}

const fn chroma(channels: usize, sample_bytes: usize, subsampling: (usize, usize)) -> PlaneShape {
    PlaneShape { channels, sample_bytes, subsampling, group: 1 }
}

const fn planar(sample_bytes: usize, subsampling: (usize, usize)) -> [PlaneShape; 3] {
    let colour = chroma(1, sample_bytes, subsampling);
    [full(1, sample_bytes), colour, colour]
}

const fn semi_planar(sample_bytes: usize, subsampling: (usize, usize)) -> [PlaneShape; 2] {
    [full(1, sample_bytes), chroma(2, sample_bytes, subsampling)]
}

macro_rules! formats {
    ($($($name:ident)+ => $planes:expr,)+) => {
        &[$($(PixelFormat { name: stringify!($name), planes: &$planes },)+)+]
    };
}

const FORMATS: &[PixelFormat] = formats! {
    GRAY8 => [full(1, 1)],
    GRAY16_LE => [full(1, 2)],
    RGB BGR => [full(3, 1)],
    RGBA BGRA ARGB ABGR RGBx BGRx xRGB xBGR VUYA AYUV => [full(4, 1)],
    ARGB64 ABGR64_LE RGBA64_LE => [full(4, 2)],
    RGB10A2_LE BGR10A2_LE => [full(1, 4)],
    YUY2 UYVY YVYU => [PlaneShape { group: 2, ..full(2, 1) }],
    NV12 NV21 => semi_planar(1, (2, 2)),
    NV16 NV61 => semi_planar(1, (2, 1)),
    NV24 => semi_planar(1, (1, 1)),
    P010_10LE P012_LE P016_LE => semi_planar(2, (2, 2)),
    I420 YV12 => planar(1, (2, 2)),
    I420_10LE I420_12LE => planar(2, (2, 2)),
    Y42B => planar(1, (2, 1)),
    I422_10LE I422_12LE => planar(2, (2, 1)),
    Y444 RGBP BGRP GBR => planar(1, (1, 1)),
    Y444_10LE Y444_12LE Y444_16LE GBR_10LE GBR_12LE GBR_16LE => planar(2, (1, 1)),
    GBRA => [full(1, 1); 4],
    A444_16LE => [full(1, 2); 4],
};
