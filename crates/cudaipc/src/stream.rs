//! What travels beside the pixels: times and events, and the terms on which frames are delivered.

use std::fmt;
use std::time::Duration;

/// What happens when a subscriber cannot keep up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// The subscriber misses frames, and the publisher never waits.
    #[default]
    Latest,
    /// The publisher waits, and nothing is dropped.
    Lossless,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Delivery::Latest => "latest",
            Delivery::Lossless => "lossless",
        })
    }
}

/// A frame's place in its stream. Times are in nanoseconds, and mean what they do in GStreamer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// The presentation timestamp.
    pub pts: Option<u64>,
    /// The decoding timestamp.
    pub dts: Option<u64>,
    /// How long the frame lasts.
    pub duration: Option<u64>,
    /// The frame's offset, usually its number.
    pub offset: Option<u64>,
    /// The offset at its end.
    pub offset_end: Option<u64>,
    /// The moment that `pts` stands for, on the clock of [`now`](crate::now). Where it is unset,
    /// subscribers use the moment of publishing.
    pub origin: Option<Duration>,
    /// How long after their origin the publisher sends its frames.
    pub latency: Duration,
    /// GStreamer's buffer flags.
    pub flags: u32,
}

/// Something that happens between two frames, such as new tags. This crate does not read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What kind of event this is. Subscribers skip the kinds that they do not know.
    pub name: String,
    /// Its content.
    pub body: String,
    /// If set, late joiners get this event too, until another with the same key replaces it.
    pub sticky_key: Option<String>,
}
