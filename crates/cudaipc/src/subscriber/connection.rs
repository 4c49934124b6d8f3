//! A connection to whatever publisher answered at the address: one of ours, or nvcodec's sink.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::{Accepts, Item, Loss, SubscriberOptions, Wait, nvcodec, session};
use crate::error::require;
use crate::os::{Received, Socket};
use crate::{Address, Delivery, Result, SubscriberStats, protocol};

/// How long a dying publisher's socket may outlast its legacy handles, and how often to look.
pub(super) const DYING_TIME: Duration = Duration::from_secs(1);
pub(super) const DYING_NAP: Duration = Duration::from_millis(5);

/// What one look at a connection found.
pub(super) enum Polled {
    Item(Item),
    Nothing,
    Lost(Loss),
}

pub(super) enum Connection {
    /// Both kinds of publisher speak first, and this one has not yet.
    Silent(Arc<Socket>, Address),
    Ours(Box<session::Session>),
    Nvcodec(Box<nvcodec::Session>),
}

impl Connection {
    pub fn new(socket: Socket, address: &Address) -> Self {
        Self::Silent(Arc::new(socket), address.clone())
    }

    pub fn poll(
        &mut self,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Result<Polled> {
        let (socket, address) = match self {
            Self::Ours(session) => return session.poll(options, stats),
            Self::Nvcodec(session) => return session.poll(options, stats),
            Self::Silent(socket, address) => (socket.clone(), address),
        };
        // Enough to tell them apart and to quote a stranger, and less than either's first message.
        let (mut start, mut descriptors) = ([0; 8], VecDeque::new());
        let start = match socket.receive(&mut start, &mut descriptors)? {
            Received::Bytes(count) => &start[..count],
            Received::Nothing => return Ok(Polled::Nothing),
            Received::HangUp => return Ok(Polled::Lost(Loss::Crashed)),
        };
        require!(descriptors.is_empty(), "it began with a descriptor; check the address");
        *self = if protocol::nvcodec::is_sink(start) {
            Self::Nvcodec(Box::new(nvcodec::Session::new(socket, start, address)))
        } else {
            Self::Ours(Box::new(session::Session::new(socket, start, options)?))
        };
        self.poll(options, stats)
    }

    pub fn wait(&self, now: Duration) -> Wait<'_> {
        match self {
            Self::Silent(socket, _) => {
                Wait { descriptor: Some(socket.as_fd()), writable: false, timeout: None }
            }
            Self::Ours(session) => session.wait(now),
            Self::Nvcodec(session) => session.wait(),
        }
    }

    fn ours(&self) -> Option<&session::Session> {
        if let Self::Ours(session) = self { Some(session) } else { None }
    }

    pub fn delivery(&self) -> Option<Delivery> {
        match self {
            Self::Silent(..) => None,
            Self::Ours(session) => session.delivery(),
            Self::Nvcodec(_) => Some(Delivery::Latest),
        }
    }

    pub fn negotiates(&self) -> bool {
        self.ours().is_some_and(session::Session::negotiates)
    }

    pub fn missed_at_end(&self) -> u64 {
        self.ours().map_or(0, session::Session::missed_at_end)
    }

    pub fn knows_of_newer_frame(&self) -> bool {
        self.ours().is_some_and(session::Session::knows_of_newer_frame)
    }

    pub fn tell_accepts(&self, accepts: &Accepts) {
        self.ours().into_iter().for_each(|session| session.tell_accepts(accepts));
    }
}
