//! The bounds on what a peer may ask of us. Each is far above real use.

use std::time::Duration;

#[allow(deprecated)]
pub use crate::deprecated::HANDSHAKE_TIME;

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
/// The buffers of [`Media`](crate::Media) that count as one frame of a window, if each is small.
pub const SMALL_BUFFERS: u32 = 64;
/// The bytes of a small buffer. A larger one counts as several, up to one whole frame.
pub const SMALL_BYTES: usize = 16 << 10;
/// The most small buffers that are kept for late joiners, from the last key frame on.
pub const GROUP_BUFFERS: u32 = 768;
/// The most streams of results that one subscriber joins to its frames.
pub const RESULT_STREAMS: usize = 64;
/// The most subscribers of one publisher.
pub const SUBSCRIBERS: usize = 256;
/// The most subscribers that have left a publisher and still hold frames. Past it, none can join.
pub const FORMER_SUBSCRIBERS: usize = 1024;
/// The most frames that a publisher may have published while the GPU is still writing them.
pub const UNFINISHED_FRAMES: usize = 16;
/// The longest that a consumer's GPU work waits for a frame under [`WaitOn::Gpu`](crate::WaitOn).
pub const GATE_TIME: Duration = Duration::from_secs(2);
/// The most connections that have yet to say who they are. The oldest makes room for a new one.
pub const HANDSHAKES: usize = 64;
/// The most events that wait for one subscriber. A stream may have half as many sticky events.
pub const QUEUED_EVENTS: usize = 1024;
/// The most bytes of messages that wait for one subscriber, at either end. A stream's sticky events
/// may take half as many.
pub const QUEUED_BYTES: usize = 64 << 20;
