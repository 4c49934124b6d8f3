//! What the producer puts into the stream, and who gets it.

use std::sync::Arc;

use super::account::{Account, Phase};
use super::backlog::Entry;
use super::{Lender, Need, PublishedEvent, PublishedFrame};
use crate::protocol::{framing, wire};
use crate::{Error, Event, Result, limits, printable};

/// The most subscribers that are woken ahead of a frame, and the most loans that each may have.
/// With more subscribers, the first would be asleep again before its frame was sent. One with more
/// loans may have stalled, and the messages would fill its socket.
const MOST_WOKEN: usize = 4;

impl Lender {
    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Has the subscribers start to wake for a frame that is about to be published.
    pub fn wake_subscribers(&mut self) {
        if self.subscriber_count() <= MOST_WOKEN && !self.has_ended {
            let gets_all = |it: &Account| !it.is_held && it.decimator.interval().is_zero();
            let sleeps = |it: &Account| it.is_ready() && it.held() < MOST_WOKEN as u32 && !it.polls;
            for account in self.accounts.values_mut().filter(|it| gets_all(it) && sleeps(it)) {
                account.send(&wire::Wake {});
            }
        }
    }

    /// Publishes a frame. The caller has waited for [`Need::Frame`].
    pub fn publish_frame(&mut self, frame: PublishedFrame) {
        let frame = Arc::new(frame);
        self.next_sequence += 1;
        self.totals.sent += 1;
        (self.has_ended, self.failure) = (false, None);
        self.is_key_requested &= frame.is_delta;
        let last = self.format.replace(frame.format.clone());
        if last.is_none_or(|last| !frame.format.is_described_by(&last)) {
            log::debug!("{}: publishing {}", self.name, frame.format);
            for id in self.ids(|phase| phase == Phase::Subscribed) {
                if let Some(reason) = self.unreadable_by(self.accounts[&id].features) {
                    self.refuse(id, reason, false);
                }
            }
        }
        for account in self.accounts.values_mut().filter(|account| account.is_subscribed()) {
            account.queue(&frame, &mut self.pending.to_drop);
        }
        self.recent.push(frame, &mut self.pending.to_drop);
    }

    /// Counts a frame that could not be published. Subscribers see the gap in the numbers.
    pub fn drop_frame(&mut self) {
        self.next_sequence += 1;
        self.totals.dropped += u64::from(self.subscriber_count() == 0);
        let subscribers = self.accounts.values_mut().filter(|account| account.is_subscribed());
        subscribers.for_each(|account| account.stats.dropped += 1);
    }

    /// Stops offering any frame to late joiners.
    pub fn forget_newest(&mut self) {
        self.recent.clear(&mut self.pending.to_drop);
    }

    /// Starts the stream anew for late joiners: no old frame, no end, and none of the sticky events
    /// with those keys.
    pub fn restart(&mut self, is_obsolete: impl Fn(&str) -> bool) {
        self.forget_newest();
        (self.has_ended, self.failure) = (false, None);
        // The wait at an end is over, but not that for a subscriber that still has no room.
        for account in self.accounts.values_mut() {
            account.end_stall_unless(&[Need::Frame, Need::Event]);
        }
        self.sticky.retain(|event| !event.sticky_key.as_deref().is_some_and(&is_obsolete));
    }

    /// Publishes an event. The caller has waited for [`Need::Event`].
    pub fn publish_event(&mut self, event: Event) -> Result<()> {
        log::debug!("{}: publishing the event {}", self.name, printable(&event.name));
        let event = wire::Event::from(event);
        framing::check_size(&event, "the event")?;
        let bytes = Arc::new(framing::encode(&event));
        let event = Arc::new(PublishedEvent { bytes, sticky_key: event.sticky_key });
        if event.sticky_key.is_some() {
            self.keep_sticky(&event)?;
        }
        self.queue_for_all(&Entry::Event(event));
        Ok(())
    }

    fn keep_sticky(&mut self, event: &Arc<PublishedEvent>) -> Result<()> {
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
            // Only events that cannot wait, such as flushes, take a lossless queue past its limit.
            let factor = if account.is_lossless() { 2 } else { 1 };
            while account.backlog.exceeds(factor) && account.backlog.discard_event(&self.sticky) {
                account.stats.dropped_events += 1;
            }
        }
    }

    /// Ends the stream, unless it has ended or failed.
    pub fn end(&mut self) {
        if self.failure.is_none() && !std::mem::replace(&mut self.has_ended, true) {
            log::debug!("{}: ending the stream", self.name);
            self.queue_for_all(&Entry::End);
            for account in self.accounts.values_mut().filter(|account| account.is_subscribed()) {
                account.send_all();
            }
        }
    }

    /// Tells the subscribers that the stream has failed. Until it starts again it has no clean end.
    pub fn fail(&mut self, reason: &str) {
        if self.failure.is_none() {
            log::debug!("{}: the stream has failed: {}", self.name, printable(reason));
            (self.has_ended, self.failure) = (false, Some(printable(reason)));
            self.dismiss_subscribers();
        }
    }

    /// Stops publishing. The accounts stay open until their loans are back.
    pub fn close(&mut self) {
        self.activity.is_closed = true;
        self.dismiss_subscribers();
        for id in self.ids(|phase| phase != Phase::Leaving) {
            self.set_phase(id, Phase::Closed);
        }
    }

    fn dismiss_subscribers(&mut self) {
        self.forget_newest();
        for id in self.ids(|phase| phase == Phase::Subscribed) {
            let account = self.accounts.get_mut(&id).expect("it was just listed");
            account.send_all();
            account.void_from(u64::MAX, &mut self.pending.to_drop);
            account.ends_with_eof = self.failure.is_some();
            match self.failure.clone() {
                Some(reason) => account.send(&wire::Failure { reason }),
                None => account.send(&wire::Goodbye {}),
            }
            self.set_phase(id, Phase::Leaving);
        }
    }

    fn ids(&self, is_wanted: impl Fn(Phase) -> bool) -> Vec<u64> {
        self.accounts.iter().filter(|(_, it)| is_wanted(it.phase)).map(|(id, _)| *id).collect()
    }
}
