//! The subscriber's half of a connection that loans share. It closes after the last of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::frame::Creditor;
use crate::os::Socket;
use crate::protocol::convert::nanoseconds;
use crate::protocol::{framing, wire};

pub(super) struct Link {
    pub socket: Arc<Socket>,
    /// The frames that the caller has been given and has not dropped.
    held: AtomicU32,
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
}

impl Link {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self { socket, held: AtomicU32::new(0), outbox: Mutex::default() }
    }

    pub fn held(&self) -> u32 {
        self.held.load(Ordering::Relaxed)
    }

    /// Counts one more frame as held, and gives how many were before.
    pub fn hold(&self) -> u32 {
        self.held.fetch_add(1, Ordering::Relaxed)
    }

    pub fn send_bytes(&self, bytes: &[u8]) {
        let mut outbox = self.outbox.lock();
        outbox.encode_releases();
        outbox.bytes.extend_from_slice(bytes);
        send_some(&mut outbox.bytes, &self.socket);
    }

    pub fn send(&self, message: &impl wire::Kind) {
        self.send_bytes(&framing::encode(message));
    }

    /// From now on, sends releases `batch` at a time. Whatever is due goes out now.
    pub fn set_batch(&self, batch: usize) {
        let mut outbox = self.outbox.lock();
        outbox.batch = batch;
        outbox.flush_if_due(&self.socket);
    }

    /// How many bytes wait for room in the socket.
    pub fn backlog(&self) -> usize {
        self.outbox.lock().bytes.len()
    }
}

impl Outbox {
    fn encode_releases(&mut self) {
        if !self.release.sequences.is_empty() {
            framing::append(&self.release, &mut self.bytes);
            prost::Message::clear(&mut self.release);
        }
    }

    fn flush_if_due(&mut self, socket: &Socket) {
        if self.release.sequences.len() >= self.batch {
            self.encode_releases();
        }
        send_some(&mut self.bytes, socket);
    }
}

/// Takes from `bytes` what the socket has room for.
pub(super) fn send_some(bytes: &mut Vec<u8>, socket: &Socket) {
    if !bytes.is_empty() {
        // A publisher that is gone needs nothing back. Reading finds that out.
        let sent = socket.send(bytes, None).ok().flatten().unwrap_or(bytes.len());
        bytes.drain(..sent);
    }
}

impl Creditor for Link {
    fn let_go(&self) {
        self.held.fetch_sub(1, Ordering::Relaxed);
    }

    fn release(&self, sequence: u64, latency: Option<Duration>) {
        let mut outbox = self.outbox.lock();
        outbox.release.sequences.push(sequence);
        match latency {
            Some(latency) => outbox.release.latency = nanoseconds(latency),
            None => outbox.release.skipped += 1,
        }
        outbox.flush_if_due(&self.socket);
    }

    fn unmapped(&self, region: u64) {
        self.send(&wire::Unmapped { region });
    }
}
