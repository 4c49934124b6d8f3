//! A connection to whatever publisher answered at the address: one of ours, or nvcodec's sink.

use std::collections::VecDeque;
use std::time::Duration;

use super::gate::Gates;
use super::link::Link;
use super::{Item, Loss, SubscriberOptions, Wait, nvcodec, session};
use crate::cuda::Device;
use crate::error::require;
use crate::os::{self, Received, Socket};
use crate::protocol::wire;
use crate::{Delivery, Error, MemoryKind, Result, SubscriberStats, protocol};

/// How long a publisher's socket may outlast its legacy handles, or a hang-up its socket file.
pub(super) const DYING_TIME: Duration = Duration::from_secs(1);
/// How often to look for something that wakes nobody when it happens.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What a connection uses of its subscriber.
pub(super) struct Client<'a> {
    pub(super) options: &'a SubscriberOptions,
    /// How far a frame may lag before it is stale.
    pub(super) patience: Duration,
    pub(super) copies_when_crowded: bool,
    /// The GPU that frames are copied to, if they are not on it.
    pub(super) device: Option<Device>,
    pub(super) hello: &'a wire::Hello,
    pub(super) stats: &'a mut SubscriberStats,
    pub(super) gates: &'a mut Gates,
}

/// What one look at a connection found.
pub(super) enum Polled {
    Item(Item),
    Nothing,
    Lost(Loss),
    Failed(String),
}

/// An error that has ended the reading of a connection, with its time.
pub(super) struct Fault(pub(super) Error, pub(super) Duration);

impl Fault {
    /// Whether it only shows that the publisher has died, or `None` if it is too early to tell. A
    /// legacy handle dies with the process that made it, a moment before that one's socket does.
    pub(super) fn is_due_to_exit(&self, socket: &Socket) -> Option<bool> {
        match self.0 {
            Error::Unsupported { kind: MemoryKind::Legacy, .. } if socket.has_hung_up() => {
                Some(true)
            }
            Error::Unsupported { kind: MemoryKind::Legacy, .. }
                if os::now() < self.1 + DYING_TIME =>
            {
                None
            }
            _ => Some(false),
        }
    }
}

pub(super) enum Connection {
    /// Both kinds of publisher speak first, and this one has not yet.
    Silent {
        link: Link,
        is_this_process: bool,
    },
    Ours(Box<session::Session>),
    Nvcodec(Box<nvcodec::Session>),
}

impl Connection {
    pub(super) fn poll(&mut self, client: &mut Client<'_>) -> Result<Polled> {
        let options = client.options;
        let (link, is_this_process) = match self {
            Self::Ours(session) => return session.poll(client),
            Self::Nvcodec(session) => return session.poll(options, client.stats),
            Self::Silent { link, is_this_process } => (link.clone(), *is_this_process),
        };
        // Enough to tell them apart and to quote a stranger, and less than either's first message.
        let (mut start, mut descriptors) = ([0; 8], VecDeque::new());
        let start = match link.socket().receive(&mut start, &mut descriptors)? {
            Received::Bytes(count) => &start[..count],
            Received::Nothing => return Ok(Polled::Nothing),
            Received::HangUp => return Ok(Polled::Lost(Loss::Crashed)),
        };
        require!(descriptors.is_empty(), "it began with a descriptor; check the address");
        *self = if protocol::nvcodec::is_sink(start) {
            Self::Nvcodec(Box::new(nvcodec::Session::new(link, start, options)))
        } else {
            Self::Ours(Box::new(session::Session::new(link, start, is_this_process, options)?))
        };
        self.poll(client)
    }

    pub(super) fn wait(&self, now: Duration) -> Wait<'_> {
        match self {
            Self::Silent { link, .. } => Wait::new(Some(os::borrow(link.socket())), None),
            Self::Ours(session) => session.wait(now),
            Self::Nvcodec(session) => session.wait(),
        }
    }

    pub(super) fn ours(&self) -> Option<&session::Session> {
        if let Self::Ours(session) = self { Some(session) } else { None }
    }

    pub(super) fn delivery(&self) -> Option<Delivery> {
        match self {
            Self::Silent { .. } => None,
            Self::Ours(session) => session.delivery(),
            Self::Nvcodec(_) => Some(Delivery::Latest),
        }
    }
}
