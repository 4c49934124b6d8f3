//! What a subscriber receives.

use std::fmt;

use crate::{Address, Delivery, Event, Frame};

/// The next thing in a stream.
#[derive(Debug)]
pub enum Item {
    /// A complete frame.
    Frame(Frame),
    /// Something that the publisher sent between frames.
    Event(Event),
    /// The stream has ended. The publisher may still start another, as after a seek.
    End,
    /// News of the connection.
    Notice(SubscriberNotice),
}

/// How a publisher went away without ending its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It said goodbye.
    Stopped,
    /// It hung up without a word.
    Crashed,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped => "stopped",
            Self::Crashed => "crashed or was killed",
        })
    }
}

/// News of the connection. None of it stops the subscriber.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubscriberNotice {
    /// There is no publisher at this address yet. It is said once for each wait.
    Waiting(Address),
    /// A publisher has taken us on, with this delivery. Nothing from an earlier one follows.
    Connected(Delivery),
    /// The publisher went away.
    Lost(Loss),
    /// We held a lossless publisher up for too long, and now get `latest` delivery.
    Demoted,
    /// The caller has held this many frames for a while, and no more can come until it drops one.
    WindowFull(u32),
}

impl fmt::Display for SubscriberNotice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting(address) => write!(f, "waiting for a publisher at {address}"),
            Self::Connected(delivery) => write!(f, "connected, with {delivery} delivery"),
            Self::Lost(loss) => write!(f, "the publisher {loss}; waiting for the next one"),
            Self::Demoted => f.write_str(
                "this subscriber held up the lossless stream for the publisher's whole \
                 stall-timeout, and now misses frames as under delivery=latest",
            ),
            Self::WindowFull(held) => write!(
                f,
                "all {held} frames of the window are being held, so no more can arrive; drop some, \
                 keep copies instead, or raise buffer-size"
            ),
        }
    }
}
