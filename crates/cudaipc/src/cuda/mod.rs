//! The CUDA driver: devices, contexts and streams. It is loaded on first use, so a machine with no
//! GPU needs none.

mod context;
mod device;
mod driver;
pub(crate) mod event;
mod fence;
mod gate;
mod graphics;
pub(crate) mod kernel;
mod memory;
mod peer;
mod progress;
mod stream;
pub(crate) mod strided;

pub use context::{Context, Entered};
pub use device::{Device, Uuid};
pub use driver::{DriverError, driver_version};
pub use memory::Buffer;
pub use stream::Stream;

#[allow(deprecated)]
pub use crate::deprecated::Axis;

pub(crate) use driver::ignore_captures_elsewhere;
pub(crate) use event::Readers;
pub(crate) use fence::{Fence, FencePage};
pub(crate) use gate::GateWord;
pub(crate) use graphics::{EglImage, Pixels};
pub(crate) use memory::{
    Allocation, ForeignAllocation, LegacyHandle, Opened, Registration, Virtual,
};
pub(crate) use progress::poll_until;
