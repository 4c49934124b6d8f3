//! What the producer puts into the stream, and who gets it.

use std::sync::Arc;
use std::time::Duration;

use super::account::Phase;
use super::backlog::Entry;
use super::{Announcement, Lender, Need, Offer};
use crate::protocol::{framing, wire};
use crate::{Error, Event, Result, limits};

impl Lender {
    /// The sequence number for the next offer.
    pub fn next_sequence(&self) -> u64 {
        self.totals.sent
    }

    /// Publishes a frame. The caller has waited for [`Need::Frame`].
    pub fn offer(&mut self, offer: Offer) {
        let offer = Arc::new(offer);
        self.totals.sent += 1;
        self.has_ended = false;
        for account in self.accounts.values_mut().filter(|account| account.is_subscribed()) {
            if !account.is_lossless() {
                while let Some(missed) = account.backlog.take_frame() {
                    account.stats.dropped += 1;
                    self.totals.dropped += 1;
                    self.fallout.spent.push(missed);
                }
            }
            account.backlog.push(Entry::Frame(offer.clone()));
        }
        self.format = Some(offer.format.clone());
        self.forget_newest();
        if offer.can_wait {
            self.newest = Some(offer);
        } else {
            self.fallout.spent.push(offer);
        }
    }

    /// Stops offering the newest frame to late joiners.
    pub fn forget_newest(&mut self) {
        self.fallout.spent.extend(self.newest.take());
    }

    /// Starts the stream anew for late joiners: no old frame, no end, and none of the sticky events
    /// with those keys.
    pub fn restart(&mut self, is_obsolete: impl Fn(&str) -> bool) {
        self.forget_newest();
        self.has_ended = false;
        // The wait at an end is over, but not that for a subscriber that still has no room.
        for account in self.accounts.values_mut() {
            account.end_stall_unless(&[Need::Frame, Need::Event]);
        }
        self.sticky.retain(|event| !event.sticky_key.as_deref().is_some_and(&is_obsolete));
    }

    /// Publishes an event. The caller has waited for [`Need::Event`].
    pub fn announce(&mut self, event: Event) -> Result<()> {
        let event = wire::Event::from(event);
        let bytes = Arc::new(framing::encode_within_limit(&event, "the event")?);
        let event = Arc::new(Announcement { bytes, sticky_key: event.sticky_key });
        if event.sticky_key.is_some() {
            self.keep_sticky(&event)?;
        }
        self.queue_for_all(&Entry::Event(event));
        Ok(())
    }

    fn keep_sticky(&mut self, event: &Arc<Announcement>) -> Result<()> {
        let others = self.sticky.iter().filter(|known| known.sticky_key != event.sticky_key);
        let (count, bytes) = others.fold((1, event.bytes.len()), |(count, bytes), known| {
            (count + 1, bytes + known.bytes.len())
        });
        if count > limits::QUEUED_EVENTS / 2 || bytes > limits::QUEUED_BYTES / 2 {
            return Err(Error::Invalid(
                "the stream has too many sticky events; reuse their keys".into(),
            ));
        }
        match self.sticky.iter_mut().find(|known| known.sticky_key == event.sticky_key) {
            Some(known) => *known = event.clone(),
            None => self.sticky.push(event.clone()),
        }
        Ok(())
    }

    fn queue_for_all(&mut self, entry: &Entry) {
        for account in self.accounts.values_mut().filter(|account| account.is_subscribed()) {
            account.backlog.push(entry.clone());
            while !account.is_lossless()
                && account.backlog.is_full()
                && account.backlog.discard_event(&self.sticky)
            {
                account.stats.dropped_events += 1;
            }
        }
    }

    /// Ends the stream, unless it has ended.
    pub fn end(&mut self) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.queue_for_all(&Entry::End);
            for account in self.accounts.values_mut().filter(|account| account.is_subscribed()) {
                account.send_all();
            }
        }
    }

    /// Stops publishing. The accounts stay open until their loans are back.
    pub fn close(&mut self, now: Duration) {
        self.forget_newest();
        for account in self.accounts.values_mut() {
            match account.phase {
                Phase::Subscribed => {
                    account.send_all();
                    account.void_from(u64::MAX, &mut self.fallout.spent);
                    account.say(&wire::Goodbye {});
                    account.phase = Phase::Leaving;
                }
                Phase::Greeted { .. } => account.phase = Phase::Closing { by: now },
                Phase::Leaving | Phase::Closing { .. } => {}
            }
        }
    }
}
