//! What a subscriber receives.

use std::fmt;
use std::time::Duration;

use crate::discovery::mistake_in;
use crate::remedy::display_explanation;
use crate::{Address, Delivery, Event, Explain, Frame, Remedy};

/// The next thing in a stream.
#[derive(Debug)]
pub enum Item {
    /// The next frame.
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
    /// It hung up without saying why.
    Crashed,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped => "stopped",
            Self::Crashed => "hung up without saying why, as when it has crashed or was killed",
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
    /// The publisher's stream has failed, for this reason.
    PublisherFailed(String),
    /// The publisher's memory cannot be mapped for this reason, so we ask it for another kind.
    CannotMap(String),
    /// The caller holds so many frames that it now gets copies. This is said once.
    Copying,
    /// The frames are not those that the caller asked for, so they are converted. This is said once.
    Converting,
    /// Under [`WaitOn::Gpu`](crate::WaitOn), GPU work may have read a frame before it was complete.
    Incomplete {
        /// The frame's [`sequence`](Frame::sequence) number.
        sequence: u64,
        /// Why it was no longer waited for.
        reason: &'static str,
    },
    /// Something is wrong with a stream of [results](crate::Subscriber::set_results).
    Results {
        /// Where that stream is.
        address: Address,
        /// What is wrong, with any remedy.
        cause: String,
    },
    /// The stream is not raw video, so a maximum rate has no effect on it. This is said once.
    RateIgnored,
    /// No frame has come for this [time-out](crate::Subscriber::set_silence_timeout).
    Silent(Duration),
    /// A frame follows, after a silence of this length.
    Resumed(Duration),
    /// The publisher's GPU memory cannot be mapped here, so its frames come in host memory.
    OnHost {
        /// Why it cannot.
        cause: String,
        /// What would let it be mapped.
        remedy: Option<Remedy>,
    },
    /// Frames are missed, since the publisher cannot copy them to host memory for this reason.
    CannotDownload(String),
}

impl SubscriberNotice {
    /// Whether the user should hear of it. The others are for information.
    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::Waiting(_)
                | Self::Connected(_)
                | Self::Lost(Loss::Stopped)
                | Self::Converting
                | Self::Resumed(_)
        )
    }
}

impl Explain for SubscriberNotice {
    fn cause(&self) -> String {
        match self {
            Self::Waiting(address) => {
                format!("waiting for a publisher at {address}{}", mistake_in(address))
            }
            Self::Connected(delivery) => format!("connected, with {delivery} delivery"),
            Self::Lost(loss) => format!("the publisher {loss}; waiting for the next one"),
            Self::Demoted => "this subscriber held up the lossless stream for as long as the \
                              publisher allows, and now misses frames as under delivery=latest"
                .into(),
            Self::WindowFull(held) => {
                format!("all {held} frames of the window are being held, so no more can arrive")
            }
            Self::PublisherFailed(reason) => {
                format!(
                    "the publisher failed, so this subscriber waits for it to recover: {reason}"
                )
            }
            Self::CannotMap(cause) => {
                format!("connecting again for another kind of memory: {cause}")
            }
            Self::Converting => {
                "converting the frames here, since they come in another format".into()
            }
            Self::Incomplete { sequence, reason } => format!(
                "frame {sequence} may be incomplete, since {reason}; discard what was made of it"
            ),
            Self::Results { address, cause } => format!("the results at {address}: {cause}"),
            Self::RateIgnored => {
                "a maximum rate has no effect, since sound and encoded video need \
                                  every buffer"
                    .into()
            }
            Self::Silent(time) => format!("the stream is silent: no frame has come for {time:.1?}"),
            Self::Resumed(time) => format!("the stream has resumed after {time:.1?}"),
            Self::OnHost { cause, .. } => {
                format!("the frames come in host memory, since theirs cannot be mapped: {cause}")
            }
            Self::CannotDownload(cause) => {
                format!("frames are missed, since the publisher cannot download them: {cause}")
            }
            Self::Copying => "so many frames are being held that new ones are copied".into(),
        }
    }

    fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Demoted => Some(Remedy::RaiseStallTimeout),
            Self::WindowFull(_) | Self::Copying => Some(Remedy::HoldFewerFrames),
            Self::OnHost { remedy, .. } => *remedy,
            _ => None,
        }
    }
}

display_explanation!(SubscriberNotice);
