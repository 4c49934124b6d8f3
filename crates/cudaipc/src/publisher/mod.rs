//! The end that has the frames.

mod connection;
mod fences;
mod hub;
mod notice;
mod outgoing;
mod service;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use fences::Fences;
use hub::Hub;
pub use notice::PublisherNotice;
pub use outgoing::Outgoing;
use service::Shared;

use crate::os::Listener;
use crate::protocol::lender::{Lender, Need, Verdict};
use crate::protocol::wire;
use crate::{Access, Address, Delivery, Error, Event, Peer, PublisherStats, Result, os};

/// How a [`Publisher`] behaves.
#[derive(Default)]
pub struct PublisherOptions {
    /// What happens when a subscriber cannot keep up. A subscriber may always ask for `Latest`.
    pub delivery: Delivery,
    /// How long a lossless subscriber may hold the publisher up before it is demoted to `Latest`.
    pub stall_timeout: Option<Duration>,
    /// Who may connect.
    pub access: Access,
    /// Promises to answer each subscriber's wishes, as [`Publisher::audience`] gives them, with
    /// frames that it accepts or with [`Publisher::refuse`]. Without this, a subscriber that cannot
    /// use the frames fails by itself.
    pub negotiates: bool,
    /// Hears what happens to subscribers, on the publisher's own thread, and with no lock held. No
    /// subscriber is heard while it runs, so it must not wait for one.
    pub on_notice: Option<Box<dyn Fn(PublisherNotice) + Send + Sync>>,
}

/// Lends frames to any number of subscribers.
///
/// Dropping it never blocks. The address is free at once; a background thread keeps the frames that
/// are still on loan until they are back.
pub struct Publisher {
    shared: Arc<Shared>,
    /// Held for the whole of `publish`, so that frames keep their order.
    fences: Mutex<Fences>,
}

impl Publisher {
    /// Starts to listen. A stale socket at the address is taken over.
    pub fn bind(address: &Address, options: PublisherOptions) -> Result<Self> {
        let features = if options.negotiates { wire::NEGOTIATES } else { 0 };
        let greeting = wire::Greeting { features, process: os::process_token() };
        let lender = Lender::new(greeting, options.delivery, options.stall_timeout);
        let hub = Hub::new(Listener::bind(address, &options.access)?, lender)?;
        Ok(Self { shared: Shared::start(hub, options.on_notice)?, fences: Mutex::default() })
    }

    /// Publishes a frame, and gives its sequence number. It waits, without a time limit, as
    /// [`wait_for_room`](Self::wait_for_room) does, but never for the GPU.
    pub fn publish(&self, frame: Outgoing) -> Result<u64> {
        let mut fences = self.fences.lock();
        let checked = frame.check()?;
        self.wait_for_room(None)?;
        let ready = checked.fence(&mut fences)?;
        self.shared.with_hub(|hub| hub.publish(ready))
    }

    /// Says that [`publish`](Self::publish) is a few microseconds away. That is never needed, but it
    /// lets subscribers wake while the caller gets the frame ready.
    pub fn herald(&self) {
        self.shared.with_hub(Hub::herald);
    }

    /// Waits until every lossless subscriber has room for a frame.
    pub fn wait_for_room(&self, timeout: Option<Duration>) -> Result<()> {
        self.wait(timeout, |hub, now| hub.verdict(Need::Frame, now))
    }

    /// Waits until there are at least `count` subscribers.
    pub fn wait_for_subscribers(&self, count: usize, timeout: Option<Duration>) -> Result<()> {
        self.wait(timeout, |hub, _| {
            let are_there = hub.lender.subscriber_count() >= count;
            if are_there { Verdict::Go } else { Verdict::Wait { until: None } }
        })
    }

    /// Publishes an event, in order with the frames.
    pub fn send_event(&self, event: Event) -> Result<()> {
        self.wait(None, |hub, now| hub.verdict(Need::Event, now))?;
        self.send_event_now(event)
    }

    /// The same, with no wait for a lossless subscriber whose queue is full. That then grows past
    /// its limit, so this is only for rare events, such as the flush of a seek.
    pub fn send_event_now(&self, event: Event) -> Result<()> {
        self.shared.with_hub(|hub| hub.flush_after(|lender| lender.announce(event)))
    }

    /// Starts the stream anew for those who join from now on, as after a seek: they get no earlier
    /// frame, no earlier end, and no sticky event whose key `is_obsolete`.
    pub fn restart(&self, is_obsolete: impl Fn(&str) -> bool) {
        self.shared.with_hub(|hub| hub.flush_after(|lender| lender.restart(is_obsolete)));
    }

    /// Ends the stream, and waits until the process may exit: the GPU has written every frame, and
    /// every lossless subscriber has them all. After a time-out it may be called again.
    pub fn finish(&self, timeout: Option<Duration>) -> Result<()> {
        self.shared.with_hub(|hub| hub.flush_after(Lender::end));
        self.wait(timeout, |hub, now| match hub.sweep() {
            Some(nap) => Verdict::Wait { until: Some(now + nap) },
            None => hub.verdict(Need::Exit, now),
        })
    }

    /// While set, every wait ends with [`Error::Interrupted`]. Calls that need not wait succeed.
    /// The time from an interrupted wait to the next does not count towards a stall, although that
    /// after a time-out does.
    pub fn set_interrupted(&self, interrupted: bool) {
        self.shared.with_hub(|hub| hub.is_interrupted = interrupted);
        self.shared.changed.notify_all();
    }

    fn wait(
        &self,
        timeout: Option<Duration>,
        mut verdict: impl FnMut(&mut Hub, Duration) -> Verdict,
    ) -> Result<()> {
        let deadline = timeout.and_then(|timeout| os::now().checked_add(timeout));
        loop {
            let mut hub = self.shared.hub.lock();
            let now = os::now();
            let outcome = match verdict(&mut hub, now) {
                Verdict::Go => Some(Ok(())),
                _ if hub.is_interrupted => {
                    hub.lender.halt(now);
                    Some(Err(Error::Interrupted))
                }
                _ if deadline.is_some_and(|deadline| deadline <= now) => Some(Err(Error::Timeout)),
                // What the verdict set free may be what a subscriber is waiting for.
                _ if hub.has_spent() => None,
                Verdict::Wait { until } => {
                    match until.into_iter().chain(deadline).min() {
                        Some(at) => {
                            _ = self.shared.changed.wait_for(&mut hub, at.saturating_sub(now))
                        }
                        None => self.shared.changed.wait(&mut hub),
                    }
                    None
                }
            };
            self.shared.unlock(hub);
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }

    /// How many subscribers there are.
    pub fn subscriber_count(&self) -> usize {
        self.shared.hub.lock().lender.subscriber_count()
    }

    /// Whether memory from a fixed pool of `pool_size` frames can be lent now without starving its
    /// producer. That needs every subscriber to be one that the publisher waits for anyway.
    pub fn can_lend_from(&self, pool_size: u32) -> bool {
        let lender = &self.shared.hub.lock().lender;
        lender.waits_for_all() && lender.subscriber_count() < pool_size as usize
    }

    /// A number that changes whenever [`audience`](Self::audience) does. It is cheap to read.
    pub fn audience_version(&self) -> u64 {
        self.shared.audience_version.load(Ordering::Acquire)
    }

    /// Each subscriber, oldest first, with the GStreamer caps that it accepts unless it accepts
    /// anything. The caps are a peer's text.
    pub fn audience(&self) -> Vec<(Peer, Option<String>)> {
        self.shared.hub.lock().lender.audience()
    }

    /// Stops serving one subscriber, and tells it why.
    pub fn refuse(&self, peer: &Peer, reason: String) {
        let refuse = |lender: &mut Lender| lender.refuse(peer.id, reason, false, os::now());
        self.shared.with_hub(|hub| hub.flush_after(refuse));
    }

    /// Counts a copy that was made to publish a frame, and tells whether it is the first for that
    /// reason.
    pub fn count_copy(&self, reason: &str) -> bool {
        self.shared.hub.lock().lender.totals.copies.count(reason)
    }

    /// Its figures so far.
    pub fn stats(&self) -> PublisherStats {
        self.shared.hub.lock().lender.stats()
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.shared.close();
    }
}
