//! The publisher's end of one socket. Nothing here blocks.
//!
//! An error from here is the system's, and the call may be tried again. A peer that breaks the
//! protocol is no error: it is expelled, and whatever else it sends is discarded.

use std::collections::VecDeque;

use crate::error::require;
use crate::os::{self, Interest, Received, Socket};
use crate::protocol::framing::Decoder;
use crate::protocol::lender::Lender;
use crate::service::Watched;
use crate::{Error, Explain, Result, limits};

pub(super) struct Connection {
    id: u64,
    socket: Watched<Socket>,
    /// `None` once the peer has broken the protocol.
    decoder: Option<Decoder>,
    awaits_room: bool,
    has_sent_eof: bool,
}

impl Connection {
    pub(super) fn new(id: u64, socket: Watched<Socket>) -> Self {
        let decoder = Some(Decoder::new(limits::REQUEST_BYTES));
        Self { id, socket, decoder, awaits_room: false, has_sent_eof: false }
    }

    /// Writes what the socket takes. A hang-up is left for `read` to find, after the last releases.
    pub(super) fn write(&mut self, lender: &mut Lender) -> Result<bool> {
        self.awaits_room = false;
        while let Some((bytes, handle)) = lender.transmit(self.id) {
            match self.socket.send(bytes, handle)? {
                Some(count @ 1..) => lender.transmitted(self.id, count),
                full_or_gone => {
                    self.awaits_room = full_or_gone.is_some();
                    return Ok(true);
                }
            }
        }
        if !self.has_sent_eof && lender.ends_with_eof(self.id) {
            self.socket.stop_sending()?;
            self.has_sent_eof = true;
        }
        Ok(true)
    }

    /// Reads once, so that no peer can keep us from the others. Tells whether the peer is still there.
    pub(super) fn read(&mut self, lender: &mut Lender) -> Result<bool> {
        match self.decode(lender) {
            Err(fault @ Error::Protocol(_)) => {
                self.decoder = None;
                lender.expel(self.id, fault.cause());
                Ok(true)
            }
            outcome => outcome,
        }
    }

    fn decode(&mut self, lender: &mut Lender) -> Result<bool> {
        let mut handles = VecDeque::new();
        let Some(decoder) = &mut self.decoder else {
            return Ok(self.socket.receive(&mut [0; 4096], &mut handles)? != Received::HangUp);
        };
        match self.socket.receive(decoder.space(), &mut handles)? {
            Received::Bytes(count) => decoder.fill(count),
            Received::Nothing => {}
            Received::HangUp => {
                require!(decoder.unread().is_empty(), "it hung up in the middle of a message");
                return Ok(false);
            }
        }
        require!(handles.is_empty(), "it sent a descriptor, which no subscriber does");
        let now = os::now();
        while let Some((message, _)) = decoder.next()? {
            lender.handle(self.id, message, now)?;
        }
        Ok(true)
    }

    /// Whether its messages wake nobody, and are left for the next frame's thread to read.
    pub(super) fn is_deferred(&self) -> bool {
        self.socket.interest() == Interest::HangUp
    }

    /// Has the service thread wake for what this connection needs now.
    pub(super) fn watch(&mut self, defers_reads: bool) -> Result<()> {
        self.socket.set_interest(match (self.awaits_room, defers_reads) {
            (true, _) => Interest::InputOrRoom,
            (false, true) => Interest::HangUp,
            (false, false) => Interest::Input,
        })
    }

    /// Keeps the service thread from spinning on a call that fails, until the next `watch`.
    pub(super) fn pause(&mut self) {
        let _ = self.socket.set_interest(Interest::InputOnce);
    }
}
