//! Share GPU and host frames between processes with no copy.
//!
//! A [`Publisher`] listens on a Unix socket. Each [`Region`] of memory crosses that socket once;
//! after that a frame is a small message. A [`Subscriber`] holds each [`Frame`] on loan, and the
//! publisher reuses the memory only when every loan on it is back.
//!
//! The crate logs through [`log`]: connections, regions and changes of state at the debug level, and
//! each frame and release at the trace level. The logger must not block, or call this crate.
//!
//! ```
//! use std::sync::Arc;
//! use cudaipc::{Allocator, Format, Item, Outgoing, Pool, Publisher, Subscriber};
//!
//! # fn main() -> cudaipc::Result<()> {
//! # let directory = tempfile::tempdir().unwrap();
//! # let address = directory.path().join("cam0").to_str().unwrap().parse()?;
//! let publisher = Publisher::bind(&address, Default::default())?;
//!
//! let format = Arc::new(Format::video("GRAY8", 64, 48)?);
//! let pool = Pool::for_format(Allocator::host(), &format);
//! let mut lease = pool.lease()?;
//! lease.bytes_mut().expect("host memory").fill(7);
//! publisher.publish(Outgoing::leased(format, lease))?;
//!
//! // Usually in another process. A late joiner gets the newest frame at once.
//! let mut subscriber = Subscriber::new(&address, Default::default())?;
//! loop {
//!     if let Item::Frame(frame) = subscriber.recv(None)? {
//!         assert_eq!(frame.bytes().expect("host memory")[0], 7);
//!         break;
//!     }
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]
#![cfg_attr(not(fuzzing), warn(unreachable_pub))]

pub mod cuda;
pub mod limits;
pub mod unstable;

mod background;
mod caps;
mod deprecated;
mod discovery;
mod error;
mod format;
mod identity;
mod media;
mod memory;
mod meta;
mod os;
mod pixel;
#[cfg(not(fuzzing))]
#[allow(unreachable_pub, reason = "it is public for the fuzz targets")]
mod protocol;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod protocol;
mod publisher;
mod remedy;
mod retry;
mod service;
mod state;
mod stats;
mod stream;
mod subscriber;
mod surface;
mod sync;

pub use cuda::event::Readers;
#[allow(deprecated)]
pub use deprecated::{Exports, prepare_for_exit};
pub use discovery::{Change, Follower, ListedStream, Pattern, list_streams};
pub use error::{Error, Result, printable};
pub use format::{Content, DataType, Extent, Format, Tensor, Video};
pub use identity::{FrameId, Identity, Rectangle};
pub use media::{Audio, Media};
pub use memory::{Allocator, Layout, Lease, MemoryKind, Plane, Pointer, Pool, Region, View, copy};
pub use meta::{Meta, Value};
pub use os::{Access, Address, Trust, now};
pub use pixel::{PixelFormat, PlaneShape};
pub use publisher::{Outgoing, Permit, Publisher, PublisherNotice, PublisherOptions};
pub use remedy::{Explain, Remedy, SettingNames};
pub use state::StreamState;
pub use stats::{
    Copies, Peer, PeerStats, PublisherStats, PublisherStatus, ResultStats, SubscriberStats, Waits,
};
pub use stream::{Delivery, Event, Timing};
pub use subscriber::{
    Accepts, ContextSource, Frame, Interrupter, Item, Loss, ResultsOptions, Selector, Subscriber,
    SubscriberNotice, SubscriberOptions, Wait, WaitOn, observe, observe_all, observe_status,
};
