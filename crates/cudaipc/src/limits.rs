//! The bounds on what a peer may ask of us. Each is far above real use.

use std::time::Duration;

/// The largest message from a publisher, and so the most metadata on one frame or event, in bytes.
pub const MESSAGE_BYTES: usize = 16 << 20;
/// The largest message from a subscriber, in bytes.
pub const REQUEST_BYTES: usize = 128 << 10;
/// The longest caps text, in bytes.
pub const CAPS_BYTES: usize = 64 << 10;
/// The most values in the metadata of one frame.
pub const META_VALUES: usize = 1 << 18;
/// The deepest nesting of values in metadata.
pub const META_DEPTH: usize = 32;
/// The largest region, and so the largest frame, in bytes.
pub const REGION_BYTES: usize = 16 << 30;
/// The most regions that one subscriber maps at a time.
pub const REGIONS: usize = 4096;
/// The most planes in a frame.
pub const PLANES: usize = 4;
/// The most dimensions of a tensor.
pub const DIMENSIONS: usize = 32;
/// The most frames that one subscriber may have on loan.
pub const WINDOW: u32 = 256;
/// The most subscribers of one publisher.
pub const SUBSCRIBERS: usize = 256;
/// The most connections that have yet to say who they are. The oldest makes room for a new one.
pub const HANDSHAKES: usize = 64;
/// How long a new connection may stay silent.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// The most events that wait for one subscriber. A stream may have half as many sticky events.
pub const QUEUED_EVENTS: usize = 1024;
/// The most bytes of messages that wait for one subscriber, at either end. A stream's sticky events
/// may take half as many.
pub const QUEUED_BYTES: usize = 64 << 20;
