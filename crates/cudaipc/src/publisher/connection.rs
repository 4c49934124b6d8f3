//! The publisher's end of one socket. Nothing here blocks.

use std::collections::VecDeque;
use std::time::Duration;

use crate::error::require;
use crate::os::{Interest, Poller, Received, Socket};
use crate::protocol::framing::Decoder;
use crate::protocol::lender::Lender;
use crate::{Result, limits};

pub(super) struct Connection {
    id: u64,
    pub socket: Socket,
    decoder: Decoder,
    awaits_room: bool,
    /// What wakes the service thread.
    interest: Interest,
}

impl Connection {
    /// For a socket that is being watched for input.
    pub fn new(id: u64, socket: Socket) -> Self {
        let decoder = Decoder::new(limits::REQUEST_BYTES);
        Self { id, socket, decoder, awaits_room: false, interest: Interest::Input }
    }

    /// Writes what the socket takes. A hang-up is left for `read` to find, after the last releases.
    pub fn write(&mut self, lender: &mut Lender) -> Result<()> {
        self.awaits_room = false;
        while let Some((bytes, descriptor)) = lender.transmit(self.id) {
            match self.socket.send(bytes, descriptor)? {
                Some(count @ 1..) => lender.transmitted(self.id, count),
                full_or_gone => {
                    self.awaits_room = full_or_gone.is_some();
                    break;
                }
            }
        }
        Ok(())
    }

    /// Reads once, so that no peer can keep us from the others. False if it has hung up.
    pub fn read(&mut self, lender: &mut Lender, now: Duration) -> Result<bool> {
        let mut descriptors = VecDeque::new();
        match self.socket.receive(self.decoder.space(), &mut descriptors)? {
            Received::Bytes(count) => self.decoder.fill(count),
            Received::Nothing => {}
            Received::HangUp => {
                let is_whole = self.decoder.unread().is_empty();
                require!(is_whole, "it hung up in the middle of a message");
                return Ok(false);
            }
        }
        require!(descriptors.is_empty(), "it sent a descriptor, which no subscriber does");
        while let Some((message, _)) = self.decoder.next()? {
            lender.handle(self.id, message, now)?;
        }
        Ok(true)
    }

    /// Whether its messages wake nobody, and are left for the next frame's thread to read.
    pub fn is_muted(&self) -> bool {
        self.interest == Interest::HangUp
    }

    /// Has `poller` wake for what this connection needs now.
    pub fn watch(&mut self, poller: &Poller, mute: bool) -> Result<()> {
        let interest = match (self.awaits_room, mute) {
            (true, _) => Interest::InputOrRoom,
            (false, true) => Interest::HangUp,
            (false, false) => Interest::Input,
        };
        if std::mem::replace(&mut self.interest, interest) != interest {
            poller.change(&self.socket, self.id, interest)?;
        }
        Ok(())
    }
}
