//! NVIDIA's `NvBufSurface`, in which DeepStream and Jetson keep their frames.
//!
//! On a discrete GPU a surface points to CUDA memory. On Jetson it is a *surface array*: a dma-buf,
//! which CUDA can reach only once NVIDIA's library has mapped it.

mod array;
mod descriptor;
mod library;
mod mapping;

pub use array::{SurfaceArray, has_surface_arrays};
pub use descriptor::{Batch, Descriptor, Planes, Release, Surface};
pub use mapping::{Mapping, Mappings};
