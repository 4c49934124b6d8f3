//! Between GStreamer's kinds of memory and the core's regions.

pub mod context;
pub mod gstcuda;
pub mod mapped;
pub mod nvmm;
pub mod pool;
pub mod wrappers;
