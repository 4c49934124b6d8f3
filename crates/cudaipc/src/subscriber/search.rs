//! Looking for a publisher. An absent one costs next to nothing, since the kernel tells when its
//! socket appears, and the tries in between grow further apart.

use std::sync::Arc;
use std::time::Duration;

use super::Wait;
use crate::os::{self, EventFd, Socket};
use crate::retry::{Backoff, RETRY};
use crate::service::WatchedPath;
use crate::{Address, Error, Result};

/// The longest pause while the address is watched. Some file systems tell of no changes.
const WATCHED_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Search {
    /// Since when there has been no publisher that serves us.
    pub(super) since: Option<Duration>,
    /// The last try found nobody, and whether the caller has been told of that.
    is_absent: bool,
    is_reported: bool,
    next_try: Duration,
    backoff: Backoff,
    denied_since: Option<Duration>,
    /// The eventfd is notified when the socket file changes.
    watch: Option<(Arc<EventFd>, WatchedPath)>,
}

impl Search {
    /// Connects, if it is time to try and a publisher is there.
    pub(super) fn connect(&mut self, address: &Address, now: Duration) -> Result<Option<Socket>> {
        self.since.get_or_insert(now);
        if self.watch.as_ref().is_some_and(|(changed, _)| changed.drain()) {
            self.backoff = Backoff::default();
        } else if now < self.next_try {
            return Ok(None);
        }
        // A socket that has just been made is private for a moment, until it gets its permissions.
        let has_tried = !self.next_try.is_zero();
        let socket = match Socket::connect(address) {
            Err(Error::AccessDenied(_))
                if has_tried && now < *self.denied_since.get_or_insert(now) + *RETRY.end() =>
            {
                Ok(None)
            }
            socket => socket.inspect(|_| self.denied_since = None),
        };
        self.is_absent = matches!(socket, Ok(None));
        // The watch is made again for each try, since the directory may have been replaced.
        self.watch = if self.is_absent { self.watch(address) } else { None };
        let longest = if self.watch.is_some() { WATCHED_PAUSE } else { *RETRY.end() };
        self.next_try = now + self.backoff.next(*RETRY.start()..=longest);
        socket
    }

    fn watch(&self, address: &Address) -> Option<(Arc<EventFd>, WatchedPath)> {
        let path = address.path()?;
        let changed = match &self.watch {
            Some((changed, _)) => changed.clone(),
            None => Arc::new(EventFd::new().ok()?),
        };
        let to_notify = changed.clone();
        Some((changed, WatchedPath::new(path, move || to_notify.notify()).ok()?))
    }

    /// Whether to tell the caller now that there is no publisher. That is done once for each search.
    pub(super) fn is_absence_news(&mut self) -> bool {
        self.is_absent && !std::mem::replace(&mut self.is_reported, true)
    }

    /// Notes that a publisher serves us, or that the caller has been told why none does.
    pub(super) fn end(&mut self) {
        (self.since, self.is_reported) = (None, false);
    }

    /// Notes the loss of a connection. Only one that has lasted makes the next tries quick again.
    pub(super) fn note_loss(&mut self, now: Duration) {
        if now > self.next_try + *RETRY.end() {
            self.backoff = Backoff::default();
        }
    }

    pub(super) fn wait(&self, now: Duration) -> Wait<'_> {
        let descriptor = self.watch.as_ref().map(|(changed, _)| os::borrow(&**changed));
        let timeout = self.since.map_or(Duration::ZERO, |_| self.next_try.saturating_sub(now));
        Wait::new(descriptor, Some(timeout))
    }
}
