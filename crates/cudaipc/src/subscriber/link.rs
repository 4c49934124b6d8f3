//! The sending side of a subscriber's socket. Its loans share it, and it closes after the last.

use std::sync::Arc;
use std::time::Duration;

use super::mapping::ReleaseSink;
use crate::os::Socket;
use crate::protocol::convert::nanoseconds;
use crate::protocol::{framing, wire};
use crate::retry::{Backoff, RETRY};
use crate::sync::Mutex;
use crate::{Address, background};

#[derive(Clone)]
pub(super) struct Link(Arc<Inner>);

struct Inner {
    socket: Socket,
    address: Address,
    outbox: Mutex<Outbox>,
}

#[derive(Default)]
struct Outbox {
    /// What the socket has not taken yet.
    bytes: Vec<u8>,
    /// Releases that are not encoded yet.
    release: wire::Release,
    /// How many of those to collect before sending them.
    batch: usize,
    backoff: Backoff,
    is_retry_due: bool,
}

impl Link {
    pub(super) fn new(socket: Socket, address: Address) -> Self {
        Self(Arc::new(Inner { socket, address, outbox: Mutex::default() }))
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.0.socket
    }

    pub(super) fn address(&self) -> &Address {
        &self.0.address
    }

    /// Sends the bytes that `append` adds, behind everything that came before.
    pub(super) fn send_with(&self, append: impl FnOnce(&mut Vec<u8>)) {
        self.change(|outbox| {
            outbox.encode_releases();
            append(&mut outbox.bytes);
        });
    }

    pub(super) fn send(&self, message: &impl wire::Kind) {
        self.send_with(|bytes| framing::append(message, bytes));
    }

    /// From now on, sends releases `batch` at a time. Whatever is due goes out now.
    pub(super) fn set_batch(&self, batch: usize) {
        self.change(|outbox| outbox.batch = batch);
    }

    /// How many bytes wait for room in the socket.
    pub(super) fn backlog(&self) -> usize {
        self.0.outbox.lock().bytes.len()
    }

    fn retry(&self) {
        self.change(|outbox| outbox.is_retry_due = false);
    }

    /// Changes the outbox, and sends what is due. What the socket does not take is tried again by
    /// a timer, because a release must arrive even if the subscriber is never called again.
    fn change(&self, change: impl FnOnce(&mut Outbox)) {
        let mut outbox = self.0.outbox.lock();
        change(&mut outbox);
        if outbox.release.sequences.len() >= outbox.batch {
            outbox.encode_releases();
        }
        if outbox.bytes.is_empty() {
            return;
        }
        // A publisher that is gone needs nothing back.
        let sent =
            self.socket().send(&outbox.bytes, None).map(|it| it.unwrap_or(outbox.bytes.len()));
        let note = |error: &_| log::debug!("{}: will try again: {error}", self.address());
        let sent = sent.inspect_err(note).unwrap_or(0);
        outbox.bytes.drain(..sent);
        if outbox.bytes.is_empty() {
            outbox.backoff = Backoff::default();
        } else if !std::mem::replace(&mut outbox.is_retry_due, true) {
            let link = Arc::downgrade(&self.0);
            let retry = |link| Self(link).retry();
            background::after(outbox.backoff.next(RETRY), move || _ = link.upgrade().map(retry));
        }
    }
}

impl Outbox {
    fn encode_releases(&mut self) {
        if !self.release.sequences.is_empty() {
            framing::append(&self.release, &mut self.bytes);
            prost::Message::clear(&mut self.release);
        }
    }
}

impl ReleaseSink for Link {
    fn release(&self, sequence: u64, latency: Option<Duration>) {
        let how = if latency.is_some() { "" } else { " unseen" };
        log::trace!("{}: releasing frame {sequence}{how}", self.address());
        self.change(|outbox| {
            outbox.release.sequences.push(sequence);
            match latency {
                Some(latency) => outbox.release.latency = nanoseconds(latency),
                None => outbox.release.skipped += 1,
            }
        });
    }

    fn unmapped(&self, region: u64) {
        log::debug!("{}: unmapped region {region}", self.address());
        self.send(&wire::Unmapped { region });
    }
}
