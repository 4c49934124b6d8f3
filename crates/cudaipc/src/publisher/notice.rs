//! What a publisher tells its owner.

use std::time::Duration;

use crate::remedy::display_explanation;
use crate::{Address, Explain, MemoryKind, Peer, Remedy};

/// Something that happened to a publisher or to one of its subscribers. None of it stops the stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are what their names say")]
pub enum PublisherNotice {
    /// It has subscribed.
    Joined(Peer),
    /// It is no longer subscribed, for whatever reason.
    Left(Peer),
    /// It was turned away, or its connection was ended for a fault.
    Refused { peer: Peer, reason: String },
    /// It hung up before it subscribed, as nvcodec's own `cudaipcsrc` does.
    Stranger(Peer),
    /// It is lossless, and has held the publisher up for a while.
    Stalled { peer: Peer, waited: Duration },
    /// It held the publisher up for the whole stall time-out, and now gets `latest` delivery.
    Demoted { peer: Peer, waited: Duration },
    /// New subscribers cannot be accepted for the time being, for this reason.
    CannotAccept(String),
    /// The system has refused a call on a subscriber's socket, which is being tried again.
    Delayed(String),
    /// The socket file was deleted, and has been made again.
    Rebound(Address),
    /// Frames are shared in this kind of memory, because better ones fail for those reasons.
    ChoseMemory { kind: MemoryKind, passed_over: String },
    /// The GPU cannot signal the end of a frame for this reason, so a thread polls for it.
    SlowFences(String),
    /// The GPU signals the end of each frame again.
    FastFences,
    /// It cannot map the stream's memory, so its frames are copied to host memory.
    Downloading(Peer),
    /// Such a copy has failed for this reason, so those who needed it miss that frame.
    CannotDownload(String),
}

impl PublisherNotice {
    /// Whether the user should hear of it. The others are for information.
    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::Joined(_) | Self::Left(_) | Self::ChoseMemory { .. } | Self::FastFences
        )
    }
}

impl Explain for PublisherNotice {
    fn cause(&self) -> String {
        match self {
            Self::Joined(peer) => format!("{peer} joined"),
            Self::Left(peer) => format!("{peer} left"),
            Self::Refused { peer, reason } => format!("refused {peer}: {reason}"),
            Self::Stranger(peer) => format!(
                "{peer} hung up without subscribing. If that was nvcodec's own cudaipcsrc, which \
                 cannot read this stream, use rscudaipcsrc instead"
            ),
            Self::Stalled { peer, waited } => {
                format!("{peer} has held up the lossless stream for {waited:.1?}")
            }
            Self::Demoted { peer, waited } => format!(
                "{peer} held up the lossless stream for {waited:.1?}, and now misses frames as \
                 under delivery=latest"
            ),
            Self::CannotAccept(cause) => cause.clone(),
            Self::Delayed(cause) => format!("a subscriber's frames are delayed: {cause}"),
            Self::Rebound(address) => {
                format!("the socket {address} was deleted, so it has been made again")
            }
            Self::ChoseMemory { kind, passed_over } => {
                format!("chose {kind} memory, since better kinds do not work here ({passed_over})")
            }
            Self::SlowFences(cause) => format!(
                "the GPU cannot signal when a frame is complete, so frames arrive up to 2 ms later \
                 while a thread polls for that: {cause}"
            ),
            Self::FastFences => "the GPU signals when a frame is complete again".into(),
            Self::Downloading(peer) => format!(
                "{peer} cannot map the stream's GPU memory, so frames are also copied to host \
                 memory (host-subscriber). Its own warning says why"
            ),
            Self::CannotDownload(cause) => {
                format!("subscribers that need host memory miss a frame: {cause}")
            }
        }
    }

    fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Stalled { .. } => Some(Remedy::EndStall),
            Self::Demoted { .. } => Some(Remedy::RaiseStallTimeout),
            _ => None,
        }
    }
}

display_explanation!(PublisherNotice);
