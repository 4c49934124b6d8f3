//! The half of a connection to nvcodec's sink that loans share. It closes after the last of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::os::Socket;
use crate::protocol::nvcodec::{Handle, Request};
use crate::subscriber::frame::Creditor;
use crate::subscriber::link::send_some;

pub(super) struct Link {
    pub socket: Arc<Socket>,
    /// The frames that the caller has been given and has not dropped.
    pub held: AtomicU32,
    /// What the socket has not taken yet.
    outbox: Mutex<Vec<u8>>,
    /// The handle behind each mapping.
    loans: Mutex<HashMap<u64, Handle>>,
}

impl Link {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self { socket, held: 0.into(), outbox: Mutex::default(), loans: Mutex::default() }
    }

    /// Sends `request`, if any, behind whatever had found no room.
    pub fn send(&self, request: Option<Request>) {
        let mut outbox = self.outbox.lock();
        request.iter().for_each(|request| request.append(&mut outbox));
        send_some(&mut outbox, &self.socket);
    }

    /// How many bytes wait for room in the socket.
    pub fn backlog(&self) -> usize {
        self.outbox.lock().len()
    }

    /// Takes a frame on loan until `region` is unmapped.
    pub fn borrow(&self, region: u64, handle: Handle) {
        self.loans.lock().insert(region, handle);
        self.send(Some(Request::ReadDone));
    }

    pub fn loans(&self) -> u32 {
        self.loans.lock().len() as u32
    }
}

impl Creditor for Link {
    fn let_go(&self) {
        self.held.fetch_sub(1, Ordering::Relaxed);
    }

    /// Too early: the sink may free what it gets back, and never says so.
    fn release(&self, _sequence: u64, _latency: Option<Duration>) {}

    fn unmapped(&self, region: u64) {
        let handle = self.loans.lock().remove(&region);
        self.send(handle.map(Request::Release));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(Some(Request::Finished));
    }
}
