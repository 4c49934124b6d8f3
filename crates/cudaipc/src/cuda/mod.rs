//! The CUDA driver: devices, contexts and streams. It is loaded on first use, so a machine with no
//! GPU needs none.

mod buffer;
mod completion;
mod context;
mod device;
mod driver;
mod fence;
mod memory;
mod stream;
mod strided;

pub use buffer::Buffer;
pub use context::{Context, Entered};
pub use device::{Device, Uuid};
pub use driver::{DriverError, driver_version};
pub use stream::Stream;
pub use strided::Axis;

pub(crate) use completion::Completion;
pub(crate) use fence::{Fence, FencePage};
pub(crate) use memory::{
    Allocation, ForeignAllocation, LegacyHandle, Opened, Registration, Virtual,
};
