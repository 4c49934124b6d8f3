//! The thread that accepts subscribers, takes back their loans and tells the notices.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::hub::Hub;
use crate::os::Worker;
use crate::{Error, PublisherNotice, Result};

/// How long a closed publisher with no subscribers waits for a GPU that may have failed.
const LAST_FENCE_TIME: Duration = Duration::from_secs(10);

type Listener = Box<dyn Fn(PublisherNotice) + Send + Sync>;

pub(super) struct Shared {
    pub hub: Mutex<Hub>,
    /// Signalled when a subscriber has been heard from.
    pub changed: Condvar,
    pub audience_version: AtomicU64,
}

impl Shared {
    pub fn start(hub: Hub, on_notice: Option<Listener>) -> Result<Arc<Self>> {
        let shared = Arc::new(Self {
            hub: Mutex::new(hub),
            changed: Condvar::new(),
            audience_version: AtomicU64::new(0),
        });
        let for_thread = shared.clone();
        let thread = std::thread::Builder::new().name("cudaipc-publish".into());
        let serve = move || {
            for_thread.serve(on_notice.as_ref());
            Worker::unless_exiting(|| drop((for_thread, on_notice)));
        };
        thread.spawn(serve).map_err(Error::os("start a thread"))?;
        Ok(shared)
    }

    pub fn with_hub<T>(&self, action: impl FnOnce(&mut Hub) -> T) -> T {
        let mut hub = self.hub.lock();
        let outcome = action(&mut hub);
        self.unlock(hub);
        outcome
    }

    /// Releases the lock, and only then drops the owners of frames, which may call back into the
    /// publisher.
    pub fn unlock(&self, mut hub: MutexGuard<'_, Hub>) {
        self.audience_version.store(hub.lender.audience_version(), Ordering::Release);
        if !hub.lender.fallout.notices.is_empty() {
            hub.mailbox.bell.ring();
        }
        if hub.has_spent() {
            let spent = hub.take_spent();
            drop(hub);
            drop(spent);
        }
    }

    pub fn close(&self) {
        // This late, so that it comes before the exit handlers of the libraries in use so far.
        Worker::stop_at_exit();
        self.with_hub(Hub::close);
    }

    fn serve(&self, on_notice: Option<&Listener>) {
        let mailbox = self.hub.lock().mailbox.clone();
        let mut ready = Vec::new();
        let mut deserted_since = None;
        loop {
            let mut hub = self.hub.lock();
            let timeout = hub.turn(&ready);
            let is_done = hub.is_closed()
                && !hub.has_connections()
                && (hub.sweep().is_none()
                    || deserted_since.get_or_insert_with(Instant::now).elapsed() > LAST_FENCE_TIME);
            let notices = std::mem::take(&mut hub.lender.fallout.notices);
            let listener = on_notice.filter(|_| !hub.is_closed());
            let spent = hub.take_spent();
            self.unlock(hub);
            // Memory goes back to its pool first, so that a woken publisher finds it there.
            Worker::unless_exiting(|| drop(spent));
            self.changed.notify_all();
            if let Some(listener) = listener {
                Worker::unless_exiting(|| notices.into_iter().for_each(listener));
            }
            if is_done {
                return;
            }
            mailbox.poller.wait(timeout, &mut ready);
        }
    }
}
