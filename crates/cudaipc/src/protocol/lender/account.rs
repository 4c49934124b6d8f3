//! One connection as the publisher sees it: its loans, its regions, and what it is yet to be sent.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::backlog::{Backlog, Entry};
use super::{Offer, Packet, Shareable};
use crate::error::require;
use crate::protocol::{framing, wire};
use crate::{Delivery, Error, Format, PeerStats, Result, limits};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It has not said who it is yet.
    Greeted {
        since: Duration,
    },
    Subscribed,
    /// It gets nothing more, but may still return loans.
    Leaving,
    /// It is closed once it has been sent its last message, or at that time at the latest.
    Closing {
        by: Duration,
    },
}

/// How long the publisher has been waiting for a subscriber.
#[derive(Clone, Copy)]
pub struct Stall {
    pub since: Duration,
    pub reported: bool,
    /// When its wait was interrupted, unless that has been taken up again.
    pub halted: Option<Duration>,
}

pub struct Account {
    pub phase: Phase,
    pub stats: PeerStats,
    pub accepts: Option<String>,
    /// It spins for frames, and needs no waking.
    pub polls: bool,
    pub backlog: Backlog,
    pub stall: Option<Stall>,
    /// How many times it has been sent `End` and has not confirmed that.
    unconfirmed_ends: u64,
    /// It has been sent `Behind` since its last frame.
    told_behind: bool,
    outbox: VecDeque<Packet>,
    /// The bytes of the first packet that have gone out.
    written: usize,
    loans: VecDeque<Arc<Offer>>,
    /// The regions that it maps, kept alive until it says otherwise.
    regions: BTreeMap<u64, Arc<dyn Shareable>>,
    format: Option<Arc<Format>>,
}

impl Account {
    pub fn new(stats: PeerStats, now: Duration) -> Self {
        Self {
            phase: Phase::Greeted { since: now },
            stats,
            accepts: None,
            polls: false,
            backlog: Backlog::default(),
            stall: None,
            unconfirmed_ends: 0,
            told_behind: false,
            outbox: VecDeque::from([Packet::plain(framing::preamble())]),
            written: 0,
            loans: VecDeque::new(),
            regions: BTreeMap::new(),
            format: None,
        }
    }

    pub fn is_subscribed(&self) -> bool {
        self.phase == Phase::Subscribed
    }

    pub fn is_lossless(&self) -> bool {
        self.stats.delivery == Delivery::Lossless
    }

    pub fn held(&self) -> u32 {
        self.loans.len() as u32
    }

    /// Whether everything meant for it has been written to its socket.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && self.backlog.front().is_none()
    }

    /// Whether it is owed nothing, and the next frame would go out at once.
    pub fn is_ready(&self) -> bool {
        self.is_subscribed() && self.is_flushed() && self.held() < self.stats.window
    }

    pub fn holds_only(&self, offer: &Arc<Offer>) -> bool {
        self.loans.iter().all(|loan| Arc::ptr_eq(loan, offer))
    }

    /// Whether the stream has an end that it has yet to confirm.
    pub fn owes_end(&self) -> bool {
        self.unconfirmed_ends > 0 || self.backlog.has_end()
    }

    pub fn confirm_end(&mut self) {
        self.unconfirmed_ends = self.unconfirmed_ends.saturating_sub(1);
    }

    /// Sends a message ahead of the backlog.
    pub fn say(&mut self, message: &impl wire::Kind) {
        self.outbox.push_back(Packet::plain(framing::encode(message)));
    }

    pub fn retire(&mut self, region: u64) {
        if self.regions.contains_key(&region) && self.is_subscribed() {
            self.say(&wire::Retire { region });
        }
    }

    pub fn unmapped(&mut self, region: u64) -> Result<()> {
        let known = self.regions.remove(&region);
        require!(known.is_some(), "it unmapped region {region}, which it does not have");
        Ok(())
    }

    pub fn release(&mut self, sequence: u64) -> Result<Arc<Offer>> {
        self.stall = None;
        let index = self.loans.iter().position(|offer| offer.sequence == sequence);
        index.and_then(|index| self.loans.remove(index)).ok_or_else(|| {
            Error::Protocol(format!("it released frame {sequence}, which it does not hold"))
        })
    }

    /// Takes back the frames that it will never read: those from `unread` on.
    pub fn void_from(&mut self, unread: u64, spent: &mut Vec<Arc<Offer>>) {
        let read = self.loans.partition_point(|offer| offer.sequence < unread);
        spent.extend(self.loans.drain(read..));
        spent.extend(std::iter::from_fn(|| self.backlog.take_frame()));
        self.backlog = Backlog::default();
    }

    /// The next bytes to write, and the region whose descriptor goes with them.
    pub fn transmit(&mut self) -> Option<(&[u8], Option<&dyn Shareable>)> {
        // One entry at a time, so that a frame can still be replaced while the socket is full.
        if self.outbox.is_empty() {
            self.advance();
        }
        let packet = self.outbox.front()?;
        let region = packet.region.as_deref().filter(|_| self.written == 0);
        Some((&packet.bytes[self.written..], region))
    }

    pub fn transmitted(&mut self, count: usize) {
        self.written += count;
        if self.outbox.front().is_some_and(|packet| packet.bytes.len() == self.written) {
            self.outbox.pop_front();
            self.written = 0;
        }
    }

    /// Whether it has been sent more regions than it may map.
    pub fn has_too_many_regions(&self) -> bool {
        self.regions.len() > limits::REGIONS
    }

    fn advance(&mut self) {
        let is_blocked = self.held() >= self.stats.window;
        match self.backlog.front() {
            Some(Entry::Frame(_)) if is_blocked => {
                if !self.is_lossless() && !std::mem::replace(&mut self.told_behind, true) {
                    self.say(&wire::Behind {});
                }
            }
            _ => _ = self.send_next(),
        }
    }

    /// Sends the backlog now, since the publisher may soon be gone. That may exceed the window by
    /// one frame.
    pub fn send_all(&mut self) {
        // A full backlog fits, but a subscriber that never reads does not collect one for each end.
        let mut bytes: usize = self.outbox.iter().map(|packet| packet.bytes.len()).sum();
        while (self.held() <= self.stats.window || !self.backlog.has_frame())
            && self.outbox.len() <= 2 * limits::QUEUED_EVENTS
            && bytes <= limits::QUEUED_BYTES + 2 * limits::MESSAGE_BYTES
            && self.send_next()
        {
            bytes += self.outbox.back().map_or(0, |packet| packet.bytes.len());
        }
    }

    fn send_next(&mut self) -> bool {
        match self.backlog.pop() {
            Some(Entry::Frame(offer)) => self.lend(offer),
            Some(Entry::Event(event)) => {
                self.outbox.push_back(Packet { bytes: event.bytes.clone(), region: None });
            }
            Some(Entry::End) => {
                self.unconfirmed_ends += 1;
                self.say(&wire::End {});
            }
            None => return false,
        }
        true
    }

    fn lend(&mut self, offer: Arc<Offer>) {
        self.introduce(&offer.region, false);
        if let Some(page) = &offer.fence_page {
            self.introduce(page, true);
        }
        if self.format.as_ref().is_none_or(|known| *known != offer.format) {
            self.say(&offer.format.to_wire());
            self.format = Some(offer.format.clone());
        }
        self.outbox.push_back(Packet { bytes: offer.bytes.clone(), region: None });
        self.loans.push_back(offer);
        self.stats.sent += 1;
        self.told_behind = false;
    }

    fn introduce(&mut self, region: &Arc<dyn Shareable>, fences: bool) {
        self.regions.entry(region.id()).or_insert_with(|| {
            let bytes = framing::encode(&wire::Region { fences, ..region.describe() });
            self.outbox.push_back(Packet { bytes: Arc::new(bytes), region: Some(region.clone()) });
            region.clone()
        });
    }
}
