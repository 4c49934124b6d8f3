//! A plan as the kernel and the CPU read it. `../kernel/convert.cu` has the same structs.
//!
//! Each output pixel takes up to three components from its source, each filtered in its own plane.
//! A matrix mixes them into up to four channels from 0 to 1, which are then scaled and stored.

use crate::Dtype;

/// One launch: pictures that go to consecutive rows of one output.
#[derive(Default)]
pub struct Pass {
    pub target: Target,
    /// One for each row.
    pub jobs: Vec<Job>,
    pub recipes: Vec<Recipe>,
}

/// How output positions fall on a component's samples, in one direction.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Axis {
    /// Output pixel `i` is centred on sample `i * scale + offset`.
    pub scale: f32,
    pub offset: f32,
    /// That of the triangle filter, in samples. With 1 the filter is bilinear.
    pub radius: f32,
    /// The only samples that may be read.
    pub first: i32,
    pub last: i32,
}

/// How to read a component. See [`Component`](crate::components::Component).
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Sampling {
    pub pitch: u32,
    pub step: u32,
    pub shift: u32,
    /// It is 0 for a component that is not read.
    pub mask: u32,
}

/// All about a job but its addresses, so that the frames of like cameras share one.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Recipe {
    pub components: [Sampling; 3],
    /// For the first component, and for the other two.
    pub across: [Axis; 2],
    pub down: [Axis; 2],
    /// The part of the output that is picture. The rest is padding.
    pub left: i32,
    pub top: i32,
    pub right: i32,
    pub bottom: i32,
    /// For each channel, the weight of each component and a constant.
    pub matrix: [[f32; 4]; 4],
}

/// The kernel's ways to read a source. Each gives the same result as the first where it applies.
#[derive(Clone, Copy, Default)]
#[repr(u32)]
pub enum Method {
    #[default]
    Filter,
    /// Samples are bytes, the radius is 1, and there are at least two columns.
    Bilinear,
    /// Besides, the first component is dense, and the others are aligned pairs.
    BilinearNv12,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Job {
    /// The address of each component's first sample.
    pub starts: [u64; 3],
    /// An index into the recipes.
    pub recipe: u32,
    pub method: Method,
}

/// Where one channel of the first row goes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Channel {
    pub start: u64,
    /// The bytes to the next line, and to the next pixel.
    pub pitch: u32,
    pub step: u32,
    /// An element is `value * gain + bias`, or `pad`.
    pub gain: f32,
    pub bias: f32,
    pub pad: f32,
}

/// How the channels lie in memory.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(u32)]
pub enum Packing {
    #[default]
    Scattered,
    /// Each has dense lines.
    Planar,
    /// They take turns, in their order, in dense lines.
    Interleaved,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Target {
    pub channels: [Channel; 4],
    /// The bytes from one job's output to the next one's.
    pub row_stride: u64,
    pub width: i32,
    pub height: i32,
    pub channel_count: u32,
    pub dtype: Dtype,
    pub packing: Packing,
    /// For the kernel alone.
    pub lines_per_thread: i32,
}

impl Target {
    pub fn channels(&self) -> &[Channel] {
        &self.channels[..self.channel_count as usize]
    }
}

/// A pass that fits in the 4 KiB of a kernel's argument.
#[repr(C)]
pub struct InlineTable {
    pub target: Target,
    pub jobs: [Job; 64],
    pub recipes: [Recipe; 8],
}

/// A pass whose jobs and recipes are at those addresses.
#[repr(C)]
pub struct TableInMemory {
    pub target: Target,
    pub jobs: u64,
    pub recipes: u64,
}

const _: () = assert!(
    size_of::<InlineTable>() == 3872 && size_of::<TableInMemory>() == 176,
    "as in convert.cu"
);
