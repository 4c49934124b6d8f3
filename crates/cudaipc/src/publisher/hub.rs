//! Joins the publisher's state machine to its sockets. Nothing here blocks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::Connection;
use super::outgoing::{Lent, Owner, Ready};
use crate::memory::Watcher;
use crate::os::{self, Bell, Listener, Poller};
use crate::protocol::convert::nanoseconds;
use crate::protocol::framing;
use crate::protocol::lender::{Lender, Need, Offer, Pace, Shareable, Tempo, Verdict};
use crate::{Error, PublisherNotice, Region, Result};

/// The tokens of what is no connection. Those count up from 1.
const LISTENER: u64 = 0;
const BELL: u64 = u64::MAX;

/// How often to look at fences that somebody here is waiting for.
const SWEEP_INTERVAL: Duration = Duration::from_millis(1);
/// How long to stop accepting after a failure, such as having no descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// A subscriber that is nudged longer ahead than this wakes for nothing.
const NUDGE_LEAD: Duration = Duration::from_micros(100);

/// What other threads may touch without the hub's lock.
pub(super) struct Mailbox {
    pub poller: Poller,
    /// Wakes the service thread.
    pub bell: Bell,
    retired: Mutex<Vec<u64>>,
}

impl Watcher for Mailbox {
    fn retire(&self, region: u64) {
        self.retired.lock().push(region);
        self.bell.ring();
    }
}

/// A frame that the GPU may still be writing.
struct Unfinished {
    lent: Arc<Lent>,
    _input: Option<Owner>,
}

pub(super) struct Hub {
    pub lender: Lender,
    pub mailbox: Arc<Mailbox>,
    pub is_interrupted: bool,
    /// `None` once the publisher is closed.
    listener: Option<Listener>,
    accept_again_at: Option<Duration>,
    /// Accepting has failed, and not worked since. That is told once.
    cannot_accept: bool,
    connections: BTreeMap<u64, Connection>,
    pace: Pace,
    /// When the coming frame was heralded.
    heralded_at: Option<Duration>,
    /// The last frame followed its herald closely.
    nudging_pays: bool,
    /// The regions that we watch, each with the bytes that it adds to the figures.
    regions: BTreeMap<u64, Option<u64>>,
    unfinished: Vec<Unfinished>,
    finished: Vec<Unfinished>,
}

impl Hub {
    pub fn new(listener: Listener, lender: Lender) -> Result<Self> {
        let mailbox =
            Mailbox { poller: Poller::new()?, bell: Bell::new()?, retired: Mutex::default() };
        mailbox.poller.add(&listener, LISTENER)?;
        mailbox.poller.add(&mailbox.bell, BELL)?;
        Ok(Self {
            lender,
            mailbox: Arc::new(mailbox),
            is_interrupted: false,
            listener: Some(listener),
            accept_again_at: None,
            cannot_accept: false,
            connections: BTreeMap::new(),
            pace: Pace::default(),
            heralded_at: None,
            nudging_pays: false,
            regions: BTreeMap::new(),
            unfinished: Vec::new(),
            finished: Vec::new(),
        })
    }

    pub fn herald(&mut self) {
        if self.pace.tempo() == Tempo::Steady {
            if std::mem::take(&mut self.nudging_pays) {
                self.flush_after(Lender::nudge);
            }
            self.heralded_at = Some(os::now());
        }
    }

    pub fn publish(&mut self, ready: Ready) -> Result<u64> {
        let Ready { mut message, format, pool_size, input, lent } = ready;
        // The producer may be waiting for this memory, with no loan to come back and remind us.
        let needs_watching = lent.fence.is_some() && (input.is_some() || pool_size.is_some());
        if lent.fence.is_some() {
            self.unfinished.push(Unfinished { lent: lent.clone(), _input: input });
        }
        let sequence = self.lender.next_sequence();
        let subscribers = || self.lender.subscriber_count().max(1) as u32;
        let now = os::now();
        self.nudging_pays = self.heralded_at.take().is_some_and(|at| now < at + NUDGE_LEAD);
        message.sequence = sequence;
        message.keep_at_most = pool_size.map(|size| size.saturating_sub(1) / subscribers());
        message.published = nanoseconds(now);
        let bytes = match framing::encode_within_limit(&message, "the frame's metadata") {
            Ok(bytes) => Arc::new(bytes),
            Err(error) => {
                self.finished.push(Unfinished { lent, _input: None });
                self.mailbox.bell.ring();
                return Err(error);
            }
        };

        // A new legacy handle may equal an old one, which subscribers must close first.
        self.retire_regions();
        let region = self.watch(&lent.region, true);
        let fence_page = lent.fence.as_ref().map(|fence| self.watch(fence.region(), false));
        self.lender.totals.fenced += u64::from(fence_page.is_some());
        self.lender.totals.memory = Some(lent.region.kind());
        let can_wait = pool_size.is_none();
        let offer = Offer { sequence, bytes, format, region, fence_page, can_wait, _owner: lent };
        self.lender.offer(offer);
        self.serve_all(Self::write);
        if self.pace.note_frame(now) {
            // The service thread must now wake for another lull.
            self.mailbox.bell.ring();
        }
        self.serve_all(|hub, id| hub.collect(id, now));
        if self.sweep().is_some() && needs_watching {
            self.mailbox.bell.ring();
        }
        Ok(sequence)
    }

    fn watch(&mut self, region: &Region, holds_frames: bool) -> Arc<dyn Shareable> {
        self.regions.entry(region.exported().id).or_insert_with(|| {
            region.watch(Arc::<Mailbox>::downgrade(&self.mailbox));
            holds_frames.then(|| region.size() as u64).inspect(|bytes| {
                self.lender.totals.regions += 1;
                self.lender.totals.region_bytes += bytes;
            })
        });
        region.exported().clone()
    }

    fn retire_regions(&mut self) {
        let retired = std::mem::take(&mut *self.mailbox.retired.lock());
        for region in retired {
            if let Some(Some(bytes)) = self.regions.remove(&region) {
                self.lender.totals.regions -= 1;
                self.lender.totals.region_bytes -= bytes;
            }
            self.lender.retire(region);
        }
    }

    /// Lets go of the frames whose fences have fired. If others remain, tells when to look again.
    pub fn sweep(&mut self) -> Option<Duration> {
        let has_fired =
            |it: &mut Unfinished| it.lent.fence.as_ref().is_none_or(|it| it.has_fired());
        self.finished.extend(self.unfinished.extract_if(.., has_fired));
        (!self.unfinished.is_empty()).then_some(SWEEP_INTERVAL)
    }

    pub fn verdict(&mut self, need: Need, now: Duration) -> Verdict {
        let notices = self.lender.fallout.notices.len();
        let verdict = self.lender.verdict(need, now);
        if self.lender.fallout.notices.len() > notices {
            self.flush_all();
            self.mailbox.bell.ring();
        }
        verdict
    }

    /// Changes the state, and sends what follows from that.
    pub fn flush_after<T>(&mut self, change: impl FnOnce(&mut Lender) -> T) -> T {
        let outcome = change(&mut self.lender);
        self.flush_all();
        outcome
    }

    fn flush_all(&mut self) {
        self.serve_all(Self::flush);
    }

    fn serve_all(&mut self, task: impl Fn(&mut Self, u64) -> Result<bool>) {
        let mut next = 0;
        while let Some((&id, _)) = self.connections.range(next..).next() {
            self.serve(id, &task);
            next = id + 1;
        }
    }

    /// Does one thing for a connection, and ends that if it fails or hangs up.
    fn serve(&mut self, id: u64, task: impl FnOnce(&mut Self, u64) -> Result<bool>) {
        match task(self, id) {
            Ok(true) => {}
            Ok(false) => self.disconnect(id),
            Err(fault) => {
                // Tell the peer why, if its socket has room.
                self.lender.refuse(id, fault.to_string(), false, os::now());
                let _ = self.write(id);
                self.disconnect(id);
            }
        }
    }

    fn disconnect(&mut self, id: u64) {
        if let Some(connection) = self.connections.remove(&id) {
            self.mailbox.poller.remove(&connection.socket);
            self.lender.disconnect(id);
        }
    }

    fn write(&mut self, id: u64) -> Result<bool> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(true) };
        connection.write(&mut self.lender).map(|()| true)
    }

    /// Writes, and listens again to a muted subscriber that can no longer wait.
    fn flush(&mut self, id: u64) -> Result<bool> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(true) };
        connection.write(&mut self.lender)?;
        let mute = connection.is_muted() && self.lender.can_hear_later(id, self.pace.tempo());
        connection.watch(&self.mailbox.poller, mute).map(|()| true)
    }

    fn read(&mut self, id: u64, now: Duration) -> Result<bool> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(true) };
        Ok(connection.read(&mut self.lender, now)? && self.flush(id)?)
    }

    /// Follows the sending of a frame. Waking the service thread for each release would cost more
    /// than the frame did, so the subscribers whose releases can wait are muted, and read here.
    fn collect(&mut self, id: u64, now: Duration) -> Result<bool> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(true) };
        let tempo = self.pace.tempo();
        if connection.is_muted() && !self.lender.can_skip_hearing(id, tempo) {
            return self.read(id, now);
        }
        let mute = self.lender.can_hear_later(id, tempo);
        connection.watch(&self.mailbox.poller, mute).map(|()| true)
    }

    fn accept(&mut self, now: Duration) -> Result<()> {
        let Some(listener) = &self.listener else { return Ok(()) };
        let Some(socket) = listener.accept()? else { return Ok(()) };
        let peer = socket.credentials()?;
        self.cannot_accept = false;
        let id = self.lender.connect(peer.pid, peer.uid, listener.admit(&peer), now);
        let watched = self.mailbox.poller.add(&socket, id);
        self.connections.insert(id, Connection::new(id, socket));
        self.serve(id, |_, _| watched.map(|()| true));
        Ok(())
    }

    fn pause_accepting(&mut self, cause: &Error, now: Duration) {
        self.listener.iter().for_each(|listener| self.mailbox.poller.remove(listener));
        self.accept_again_at = Some(now + ACCEPT_PAUSE);
        if !std::mem::replace(&mut self.cannot_accept, true) {
            self.lender.fallout.notices.push(PublisherNotice::CannotAccept(cause.to_string()));
        }
    }

    /// Serves what is `ready`, and tells how long the service thread may then sleep.
    pub fn turn(&mut self, ready: &[u64]) -> Option<Duration> {
        let now = os::now();
        for &token in ready {
            match token {
                BELL => self.mailbox.bell.silence(),
                LISTENER => self.accept(now).unwrap_or_else(|it| self.pause_accepting(&it, now)),
                id => self.serve(id, |hub, id| hub.read(id, now)),
            }
        }
        if self.accept_again_at.take_if(|at| *at <= now).is_some()
            && let Some(Err(cause)) =
                self.listener.as_ref().map(|it| self.mailbox.poller.add(it, LISTENER))
        {
            self.pause_accepting(&cause, now);
        }

        self.retire_regions();
        let lull = self.pace.expire(now);
        let deadline = self.flush_after(|lender| lender.expire(now));
        while let Some(&id) = self.connections.keys().find(|id| self.lender.is_finished(**id, now))
        {
            self.disconnect(id);
        }
        let deadlines = deadline.into_iter().chain(self.accept_again_at).chain(lull);
        deadlines.map(|at| at.saturating_sub(now)).chain(self.sweep()).min()
    }

    /// Frees the address, and says goodbye.
    pub fn close(&mut self) {
        if let Some(listener) = self.listener.take() {
            self.mailbox.poller.remove(&listener);
        }
        self.flush_after(|lender| lender.close(os::now()));
        self.mailbox.bell.ring();
    }

    pub fn is_closed(&self) -> bool {
        self.listener.is_none()
    }

    pub fn has_connections(&self) -> bool {
        !self.connections.is_empty()
    }

    pub fn has_spent(&self) -> bool {
        !(self.lender.fallout.spent.is_empty() && self.finished.is_empty())
    }

    /// The frames that nobody needs any more, to drop once the lock is released.
    pub fn take_spent(&mut self) -> impl Sized + use<> {
        (std::mem::take(&mut self.lender.fallout.spent), std::mem::take(&mut self.finished))
    }
}
