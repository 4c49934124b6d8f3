//! The frames that are on loan from nvcodec's sink. The connection closes after the last of them.

use std::collections::HashMap;
use std::time::Duration;

use crate::protocol::nvcodec::{Handle, Request};
use crate::subscriber::link::Link;
use crate::subscriber::mapping::ReleaseSink;
use crate::sync::Mutex;

pub(super) struct Loans {
    pub(super) link: Link,
    /// The handle behind each mapping.
    handles: Mutex<HashMap<u64, Handle>>,
}

impl Loans {
    pub(super) fn new(link: Link) -> Self {
        Self { link, handles: Mutex::default() }
    }

    pub(super) fn send(&self, request: Request) {
        self.link.send_with(|bytes| request.append(bytes));
    }

    /// Takes a frame on loan until `region` is unmapped.
    pub(super) fn add(&self, region: u64, handle: Handle) {
        self.handles.lock().insert(region, handle);
        self.send(Request::ReadDone);
    }

    pub(super) fn count(&self) -> u32 {
        self.handles.lock().len() as u32
    }
}

impl ReleaseSink for Loans {
    /// This does nothing. The sink may free a released frame, so it is released once it is unmapped.
    fn release(&self, _sequence: u64, _latency: Option<Duration>) {}

    fn unmapped(&self, region: u64) {
        if let Some(handle) = self.handles.lock().remove(&region) {
            self.send(Request::Release(handle));
        }
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        self.send(Request::Finished);
    }
}
