//! What a publisher's threads share, and which of them runs the application's code.
//!
//! Dropping a frame's owner and telling a notice both run the application's code, which may block
//! or call back. So neither happens under the lock, or on a thread that other streams depend on.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Weak};
use std::time::Duration;

use super::Server;
use super::downloader::Downloader;
use crate::background::{self, Deferred, Queue};
use crate::memory::Watcher;
use crate::protocol::lender::Verdict;
use crate::retry::RETRY;
use crate::sync::{self, Mutex, MutexGuard};
use crate::{Error, PublisherNotice, Result, limits, os};

type NoticeHandler = Box<dyn Fn(PublisherNotice) + Send + Sync>;

pub(crate) struct Shared {
    pub(super) server: Mutex<Server>,
    /// Signalled when what a waiting thread waits for may have come about.
    changed: Condvar,
    pub(crate) audience_version: AtomicU64,
    /// The regions that are gone. They have a lock of their own, since they may go under the other.
    pub(super) retired: Arc<Retired>,
    pub(super) downloader: Downloader,
    on_notice: Option<Deferred<NoticeHandler>>,
    notices: Queue,
    owners: Queue,
}

pub(super) struct Retired(pub(super) Mutex<Vec<u64>>, Weak<Shared>);

impl Watcher for Retired {
    fn retire(&self, region: u64) {
        self.0.lock().push(region);
        Shared::after(&self.1, Duration::ZERO, Server::on_timer);
    }
}

impl Shared {
    pub(super) fn new(
        server: impl FnOnce(Weak<Self>) -> Server,
        on_notice: Option<NoticeHandler>,
    ) -> Arc<Self> {
        let notices = Queue::default();
        Arc::new_cyclic(|this| Self {
            server: Mutex::new(server(this.clone())),
            changed: Condvar::new(),
            audience_version: AtomicU64::new(0),
            retired: Arc::new(Retired(Mutex::default(), this.clone())),
            downloader: Downloader::new(),
            on_notice: on_notice.map(|handler| Deferred::new(handler, &notices)),
            notices,
            owners: Queue::default(),
        })
    }

    /// Runs `action` on the timer thread after `delay`, if the publisher is still there.
    pub(super) fn after(this: &Weak<Self>, delay: Duration, action: fn(&mut Server)) {
        let this = this.clone();
        background::after(delay, move || _ = this.upgrade().map(|it| it.in_background(action)));
    }

    /// For the thread that publishes, which drops the owners of returned frames itself.
    pub(super) fn with_server<T>(self: &Arc<Self>, action: impl FnOnce(&mut Server) -> T) -> T {
        let mut server = self.server.lock();
        let outcome = action(&mut server);
        self.unlock(server, true);
        outcome
    }

    /// For any other thread.
    pub(super) fn in_background<T>(self: &Arc<Self>, action: impl FnOnce(&mut Server) -> T) -> T {
        let mut server = self.server.lock();
        let outcome = action(&mut server);
        self.unlock(server, false);
        outcome
    }

    fn unlock(self: &Arc<Self>, mut server: MutexGuard<'_, Server>, may_drop_owners: bool) {
        self.tell_changes(&mut server);
        let has_waiters = server.waiters > 0;
        // A thread that waits is about to wake, and then finds the memory back in its pool.
        let garbage = server.take_garbage_if(may_drop_owners || !has_waiters);
        // An owner's destructor that published a frame would wait for its own thread's permit.
        let may_drop_owners = may_drop_owners && !server.is_reserved;
        drop(server);
        if has_waiters {
            self.changed.notify_all();
        }
        if garbage.is_some() && !may_drop_owners {
            self.owners.push(move || drop(garbage));
        }
    }

    fn tell_changes(self: &Arc<Self>, server: &mut Server) {
        self.audience_version.store(server.lender.audience_version(), Ordering::Release);
        for frame in server.lender.pending.downloads.drain(..) {
            Downloader::request(self, frame);
        }
        for notice in std::mem::take(&mut server.lender.pending.notices) {
            log::debug!("{}: {notice}", server.address);
            if self.notices.len() >= limits::QUEUED_EVENTS {
                log::warn!("the handler is too far behind to be told this: {notice}");
            } else if self.on_notice.is_some() {
                let this = self.clone();
                self.notices.push(move || {
                    let is_open = !this.server.lock().is_closed;
                    if let Some(handler) = this.on_notice.as_ref().filter(|_| is_open) {
                        handler(notice);
                    }
                });
            }
        }
    }

    pub(super) fn notify(self: &Arc<Self>, notice: PublisherNotice) {
        self.in_background(|server| server.lender.pending.notices.push(notice));
    }

    pub(super) fn count_copy(&self, reason: &str) -> bool {
        let is_first = self.server.lock().lender.totals.copies.count(reason);
        let level = if is_first { log::Level::Debug } else { log::Level::Trace };
        log::log!(level, "copied a frame, for the reason {reason}");
        is_first
    }

    /// Waits until `verdict` says to go ahead, and calls `then` before the lock is released.
    pub(super) fn wait<T>(
        self: &Arc<Self>,
        timeout: Option<Duration>,
        mut verdict: impl FnMut(&mut Server, Duration) -> Verdict,
        then: impl FnOnce(&mut Server) -> T,
    ) -> Result<T> {
        let deadline = timeout.and_then(|timeout| os::now().checked_add(timeout));
        let mut server = self.server.lock();
        let outcome = loop {
            if server.is_closed {
                break Err(Error::Invalid("this publisher is closed".into()));
            }
            let now = os::now();
            let verdict = verdict(&mut server, now);
            if server.has_garbage() {
                self.unlock(server, true);
                server = self.server.lock();
                continue;
            }
            let Verdict::Wait { until } = verdict else { break Ok(then(&mut server)) };
            if server.is_interrupted {
                server.lender.pause_stalls(now);
                break Err(Error::Interrupted);
            } else if deadline.is_some_and(|deadline| deadline <= now) {
                break Err(Error::Timeout);
            }
            self.tell_changes(&mut server);
            if background::is_exiting() {
                // The timers have stopped, so a wait in an exit handler does their work itself.
                server.read_deferred();
                server.change(|lender| lender.abandon_downloads("its process is exiting"));
                drop(server);
                std::thread::sleep(*RETRY.start());
                Server::check_fences(self);
                server = self.server.lock();
                continue;
            }
            let wake_at = until.into_iter().chain(deadline).min();
            server.waiters += 1;
            server = sync::wait(&self.changed, server, wake_at.map(|at| at.saturating_sub(now)));
            server.waiters -= 1;
        };
        self.unlock(server, true);
        outcome
    }
}
