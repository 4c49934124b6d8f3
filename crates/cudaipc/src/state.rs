//! What a stream is doing, and why.

use std::fmt;

use crate::Peer;

/// What a stream is doing. If no frames come, it names the cause.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamState {
    /// The publisher does not tell, as one of version 0.1 does not.
    #[default]
    Unknown,
    /// The producer waits until there are this many subscribers.
    WaitingForSubscribers(u32),
    /// Frames are being published.
    Flowing,
    /// The producer has said that it is paused.
    Paused,
    /// The producer has given no frame yet, or none for a second and for three of its usual
    /// intervals.
    NoFrames,
    /// The publisher waits for these lossless subscribers.
    HeldUp(Vec<Peer>),
    /// The stream has ended.
    Ended,
    /// The stream has failed, for this reason.
    Failed(String),
}

impl StreamState {
    /// Every [`name`](Self::name).
    pub const NAMES: &[&str] = &[
        "unknown",
        "waiting-for-subscribers",
        "flowing",
        "paused",
        "no-frames",
        "held-up",
        "ended",
        "failed",
    ];

    /// One word for programs. `Display` gives the cause as well, for people.
    pub fn name(&self) -> &'static str {
        Self::NAMES[self.to_wire() as usize]
    }

    pub(crate) fn to_wire(&self) -> u32 {
        match self {
            Self::Unknown => 0,
            Self::WaitingForSubscribers(_) => 1,
            Self::Flowing => 2,
            Self::Paused => 3,
            Self::NoFrames => 4,
            Self::HeldUp(_) => 5,
            Self::Ended => 6,
            Self::Failed(_) => 7,
        }
    }
}

impl fmt::Display for StreamState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WaitingForSubscribers(1) => f.write_str("waiting for a subscriber"),
            Self::WaitingForSubscribers(count) => write!(f, "waiting for {count} subscribers"),
            Self::NoFrames => f.write_str("no frames from upstream"),
            Self::HeldUp(peers) => {
                f.write_str("held up")?;
                let words = std::iter::once("by").chain(std::iter::repeat("and"));
                words.zip(peers).try_for_each(|(word, peer)| write!(f, " {word} {peer}"))
            }
            Self::Failed(reason) => write!(f, "failed: {reason}"),
            Self::Unknown | Self::Flowing | Self::Paused | Self::Ended => f.write_str(self.name()),
        }
    }
}
