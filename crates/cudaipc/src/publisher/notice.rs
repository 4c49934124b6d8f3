//! What a publisher tells its owner.

use std::fmt;
use std::time::Duration;

use crate::Peer;

/// Something that happened to a subscriber. None of it stops the publisher.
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
    /// It hung up without a word, as nvcodec's own `cudaipcsrc` does.
    Stranger(Peer),
    /// It is lossless, and has held the publisher up for a while.
    Stalled { peer: Peer, waited: Duration },
    /// It held the publisher up for the whole stall time-out, and now gets `latest` delivery.
    Demoted { peer: Peer, waited: Duration },
    /// New subscribers cannot be accepted for the time being.
    CannotAccept(String),
}

impl fmt::Display for PublisherNotice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joined(peer) => write!(f, "{peer} joined"),
            Self::Left(peer) => write!(f, "{peer} left"),
            Self::Refused { peer, reason } => write!(f, "refused {peer}: {reason}"),
            Self::Stranger(peer) => write!(
                f,
                "{peer} hung up without subscribing. If that was nvcodec's own cudaipcsrc, which \
                 cannot read this stream, use rscudaipcsrc instead"
            ),
            Self::Stalled { peer, waited } => write!(
                f,
                "{peer} has held up the lossless stream for {waited:.1?}; resume or stop it, give \
                 it delivery=latest, or set stall-timeout"
            ),
            Self::Demoted { peer, waited } => write!(
                f,
                "{peer} held up the lossless stream for {waited:.1?}, and now misses frames as \
                 under delivery=latest; raise stall-timeout to wait longer"
            ),
            Self::CannotAccept(cause) => f.write_str(cause),
        }
    }
}
