//! Joins the publisher's state machine to its sockets. Nothing here blocks.
//!
//! Waking a thread costs more than all else that a frame needs, so there is one rule for it. While
//! frames are flowing, a subscriber that has room for the next frame wakes nobody, and the thread
//! that publishes reads its releases after sending that frame. Any other subscriber wakes the
//! service thread, and so do all of them once the stream is idle or when its memory is scarce.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::connection::Connection;
use super::frames::Frames;
use super::{Outgoing, Shared};
use crate::cuda::{Fence, poll_until};
use crate::os::{self, Interest, Listener};
use crate::protocol::lender::{Lender, Need, Verdict};
use crate::protocol::wire;
use crate::retry::{Backoff, RETRY, RateLimit};
use crate::service::{Watched, WatchedPath};
use crate::{Access, Address, Error, Explain, PublisherNotice, Result};

/// A stream is idle once it has had no frame for this long.
pub(super) const IDLE_AFTER: Duration = Duration::from_millis(250);
/// About what it takes a sleeping thread to run again. Frames that are closer make a burst.
const WAKE_TIME: Duration = Duration::from_micros(100);
/// If a frame follows its reservation within this time, the next reservation wakes the subscribers.
/// It leaves room for queueing a fence, which can take longer than a wake-up.
const PROMPT_FRAME: Duration = WAKE_TIME.saturating_mul(3);

pub(super) struct Server {
    pub(super) lender: Lender,
    pub(super) frames: Frames,
    pub(super) address: Address,
    pub(super) is_closed: bool,
    pub(super) is_interrupted: bool,
    /// A [`Permit`](super::Permit) exists.
    pub(super) is_reserved: bool,
    /// How many threads sleep in [`Shared::wait`].
    pub(super) waiters: usize,
    shared: Weak<Shared>,
    access: Access,
    listener: Option<(Watched<Listener>, Option<WatchedPath>)>,
    connections: BTreeMap<u64, Connection>,
    last_frame: Option<Duration>,
    /// Whether the thread that publishes the next frame may be left to read the releases.
    defers_reads: bool,
    reserved_at: Option<Duration>,
    /// The last frame followed its reservation closely enough to wake subscribers at the next one.
    wakes_early: bool,
    timer_at: Option<Duration>,
    /// When to try again what the system has refused.
    retry_at: Option<Duration>,
    backoff: Backoff,
    warnings: RateLimit,
    /// Accepting has failed, and has not worked since. That is told once.
    cannot_accept: bool,
}

impl Server {
    pub(super) fn new(
        shared: Weak<Shared>,
        lender: Lender,
        address: Address,
        access: Access,
    ) -> Self {
        Self {
            lender,
            frames: Frames::default(),
            address,
            is_closed: false,
            is_interrupted: false,
            is_reserved: false,
            waiters: 0,
            shared,
            access,
            listener: None,
            connections: BTreeMap::new(),
            last_frame: None,
            defers_reads: false,
            reserved_at: None,
            wakes_early: false,
            timer_at: None,
            retry_at: None,
            backoff: Backoff::default(),
            warnings: RateLimit::default(),
            cannot_accept: false,
        }
    }

    fn shared(&self) -> Arc<Shared> {
        self.shared.upgrade().expect("the caller holds its lock")
    }

    /// A callback for the service thread. It keeps a closed publisher until its loans are back.
    fn callback<F: Fn(&mut Self)>(&self, action: F) -> impl Fn() + use<F> {
        let shared = self.shared();
        move || shared.in_background(&action)
    }

    pub(super) fn listen(&mut self, address: &Address) -> Result<()> {
        let listener = Listener::bind(address, &self.access)?;
        let listener = Watched::new(listener, self.callback(Self::accept))?;
        // The pause lets whoever is deleting the whole directory finish.
        let on_change = self.callback(|server| server.retry_in(*RETRY.end()));
        let path = address.path().and_then(|path| WatchedPath::new(path, on_change).ok());
        self.listener = Some((listener, path));
        log::debug!("listening at {address}, with {} delivery", self.lender.totals.delivery);
        Ok(())
    }

    fn accept(&mut self) {
        if let Err(error) = self.try_to_accept() {
            // Without this, the service thread would spin until the retry.
            if let Some((listener, _)) = &mut self.listener {
                let _ = listener.set_interest(Interest::InputOnce);
            }
            if !std::mem::replace(&mut self.cannot_accept, true) {
                self.lender.pending.notices.push(PublisherNotice::CannotAccept(error.to_string()));
            }
            let pause = self.backoff.next(RETRY);
            self.retry_in(pause);
        }
    }

    fn try_to_accept(&mut self) -> Result<()> {
        let Some((listener, _)) = &mut self.listener else { return self.listen_again() };
        if let Some(socket) = listener.accept()? {
            let peer = socket.credentials()?;
            let id = self.lender.connect(peer.pid, peer.uid, listener.admit(&peer));
            let socket = Watched::new(socket, self.callback(move |server| server.read(id)));
            let socket = socket.inspect_err(|_| self.lender.forget(id))?;
            self.connections.insert(id, Connection::new(id, socket));
            self.cannot_accept = false;
            self.flush_all();
        }
        self.listener.as_mut().map_or(Ok(()), |(it, _)| it.set_interest(Interest::Input))
    }

    fn listen_again(&mut self) -> Result<()> {
        if !self.is_closed {
            self.listen(&self.address.clone())?;
            self.cannot_accept = false;
            self.lender.pending.notices.push(PublisherNotice::Rebound(self.address.clone()));
        }
        Ok(())
    }

    /// Takes the permit. If the frame is likely to follow at once, the subscribers start to wake
    /// now, so that their wake-up overlaps the work that the frame still needs here.
    pub(super) fn reserve(&mut self) {
        let now = os::now();
        if std::mem::take(&mut self.wakes_early) && !self.is_within(WAKE_TIME, now) {
            self.change(Lender::wake_subscribers);
        }
        (self.is_reserved, self.reserved_at) = (true, Some(os::now()));
    }

    fn is_within(&self, time: Duration, now: Duration) -> bool {
        self.last_frame.is_some_and(|last| now < last + time)
    }

    pub(super) fn publish(
        &mut self,
        frame: Outgoing,
        message: wire::Frame,
        fence: Option<Fence>,
    ) -> u64 {
        let (now, shared) = (os::now(), self.shared());
        let (is_flowing, is_burst) =
            (self.is_within(IDLE_AFTER, now), self.is_within(WAKE_TIME, now));
        self.wakes_early = self.reserved_at.take().is_some_and(|at| now < at + PROMPT_FRAME);
        (self.is_reserved, self.last_frame) = (false, Some(now));
        self.defers_reads = is_flowing && !frame.is_awaited;
        // The producer may be waiting for this memory, with no release to come and remind us.
        let needs_polling = fence.is_some() && (frame.is_awaited || frame.has_input());

        let sequence = self.lender.next_sequence();
        let frame = self.frames.add(frame, message, fence, &mut self.lender, &shared.retired, now);
        self.lender.publish_frame(frame);
        if self.is_closed {
            self.lender.forget_newest();
        }
        self.for_each(|server, id| _ = server.serve(id, Connection::write));
        self.for_each(|server, id| {
            // In a burst, one read takes the releases of several frames.
            let can_skip = is_burst && server.lender.room_for_next_frame(id) == Some(true);
            let is_deferred = server.connections.get(&id).is_some_and(Connection::is_deferred);
            if is_deferred && !can_skip { server.read(id) } else { server.flush(id) }
        });

        let is_gpu_done = self.frames.unfinished() == 0;
        if !is_gpu_done && (needs_polling || self.is_closed) {
            self.poll_fences();
        }
        if self.defers_reads || !is_gpu_done {
            self.set_timer(now + IDLE_AFTER, now);
        }
        sequence
    }

    /// Whether the GPU is writing at most `frames`. If it is not, waiters are woken as they finish.
    pub(super) fn is_gpu_within(&mut self, frames: usize) -> bool {
        let is_within = self.frames.unfinished() <= frames;
        if !is_within {
            self.poll_fences();
        }
        is_within
    }

    fn poll_fences(&mut self) {
        if std::mem::replace(&mut self.frames.is_polled, true) {
            return;
        }
        let shared = self.shared();
        poll_until(move || Self::check_fences(&shared));
    }

    /// Tells whether the GPU has finished every frame, or failed to.
    pub(super) fn check_fences(shared: &Arc<Shared>) -> bool {
        // The driver is asked outside the lock.
        let overdue = shared.server.lock().frames.overdue(os::now());
        let failure = overdue.and_then(|context| Some((context.failure()?, context)));
        shared.in_background(|server| {
            if let Some((error, context)) = failure {
                server.frames.abandon(&context, error);
                server.change(|lender| lender.fail(&error.cause()));
            }
            server.frames.is_polled = server.frames.unfinished() > 0;
            !server.frames.is_polled
        })
    }

    /// What has arrived is read first, so that no subscriber is blamed for our own delay.
    pub(super) fn verdict(&mut self, need: Need, now: Duration) -> Verdict {
        self.lender.stalled().into_iter().for_each(|id| self.read(id));
        let notices = self.lender.pending.notices.len();
        let verdict = self.lender.verdict(need, now);
        if self.lender.pending.notices.len() > notices {
            self.flush_all();
        }
        verdict
    }

    /// Changes the state, and sends what follows from that.
    pub(super) fn change<T>(&mut self, change: impl FnOnce(&mut Lender) -> T) -> T {
        let outcome = change(&mut self.lender);
        self.flush_all();
        outcome
    }

    pub(super) fn read_deferred(&mut self) {
        if self.defers_reads {
            self.for_each(Self::read);
        }
    }

    fn for_each(&mut self, action: impl Fn(&mut Self, u64)) {
        let mut next = 0;
        while let Some((&id, _)) = self.connections.range(next..).next() {
            action(self, id);
            next = id + 1;
        }
    }

    fn read(&mut self, id: u64) {
        if self.serve(id, Connection::read) {
            self.flush(id);
        }
    }

    fn flush_all(&mut self) {
        self.for_each(Self::flush);
    }

    /// Writes what is due, and decides what wakes the service thread for this connection.
    fn flush(&mut self, id: u64) {
        let defers_reads = self.defers_reads;
        self.serve(id, |connection, lender| {
            connection.write(lender)?;
            connection.watch(defers_reads && lender.room_for_next_frame(id).is_some())?;
            Ok(!lender.is_finished(id))
        });
    }

    /// Does one thing for a connection, which tells whether that stays open. An error on our side
    /// never closes it, since its peer may be reading frames. Tells whether all went well.
    fn serve(
        &mut self,
        id: u64,
        task: impl FnOnce(&mut Connection, &mut Lender) -> Result<bool>,
    ) -> bool {
        let Some(connection) = self.connections.get_mut(&id) else { return false };
        let outcome = task(connection, &mut self.lender);
        match &outcome {
            Ok(true) => {}
            Ok(false) => {
                self.connections.remove(&id);
                self.lender.disconnect(id);
            }
            Err(error) => {
                connection.pause();
                self.retry_after(error);
            }
        }
        outcome.unwrap_or(false)
    }

    fn retry_after(&mut self, error: &Error) {
        if self.retry_at.is_none() && self.warnings.allows(os::now()) {
            self.lender.pending.notices.push(PublisherNotice::Delayed(error.to_string()));
        }
        let pause = if self.retry_at.is_none() { self.backoff.next(RETRY) } else { *RETRY.end() };
        self.retry_in(pause);
    }

    fn retry_in(&mut self, pause: Duration) {
        let now = os::now();
        let at = self.retry_at.map_or(now + pause, |at| at.min(now + pause));
        self.retry_at = Some(at);
        self.set_timer(at, now);
    }

    fn set_timer(&mut self, at: Duration, now: Duration) {
        if self.timer_at.is_none_or(|set| at < set) {
            self.timer_at = Some(at);
            Shared::after(&self.shared, at.saturating_sub(now), Self::on_timer);
        }
    }

    pub(super) fn on_timer(&mut self) {
        let (now, shared) = (os::now(), self.shared());
        self.timer_at.take_if(|at| *at <= now);
        self.frames.retire_regions(&mut self.lender, &shared.retired);
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.listener.take_if(|(listener, _)| listener.is_unreachable());
            self.accept();
            self.for_each(Self::read);
            if self.retry_at.is_none() {
                self.backoff = Backoff::default();
            }
        }
        let idle_at = self.last_frame.map(|last| last + IDLE_AFTER).filter(|at| now < *at);
        if idle_at.is_none() {
            self.defers_reads = false;
            self.is_gpu_within(0);
        }
        self.flush_all();
        if let Some(at) = idle_at.into_iter().chain(self.retry_at).min() {
            self.set_timer(at, now);
        }
    }

    pub(super) fn close(&mut self) {
        if !std::mem::replace(&mut self.is_closed, true) {
            log::debug!("closing {}", self.address);
            self.listener = None;
            self.change(Lender::close);
            self.is_gpu_within(0);
        }
    }

    pub(super) fn has_garbage(&self) -> bool {
        !(self.lender.pending.to_drop.is_empty() && self.frames.finished.is_empty())
    }

    /// The frames that nobody needs any more, to drop once the lock is released.
    pub(super) fn take_garbage_if(&mut self, is_wanted: bool) -> Option<impl Send + use<>> {
        (is_wanted && self.has_garbage()).then(|| {
            let returned = std::mem::take(&mut self.lender.pending.to_drop);
            (returned, std::mem::take(&mut self.frames.finished))
        })
    }
}
