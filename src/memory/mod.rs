//! Between GStreamer's kinds of memory and the core's regions.

pub mod context;
pub mod gstcuda;
pub mod host;
pub mod mapped;
pub mod nvmm;
pub mod pool;
pub mod surfaces;
pub mod wrappers;
