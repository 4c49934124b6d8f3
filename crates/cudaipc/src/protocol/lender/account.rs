//! One connection as the publisher sees it: its loans, its regions, and what it is yet to be sent.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::backlog::{Backlog, Entry};
use super::{Packet, PublishedFrame, Shareable};
use crate::error::require;
use crate::protocol::rate::Decimator;
use crate::protocol::{framing, wire};
use crate::{Delivery, Error, Format, Peer, PeerStats, Result, limits, printable};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// It has not said who it is yet.
    #[default]
    Greeted,
    Subscribed,
    /// It gets nothing more, but may still return loans.
    Leaving,
    /// It is closed once it has been sent its last message.
    Closing,
    /// It is closed now, whether or not its socket has room for its last message.
    Closed,
}

/// How long the publisher has been waiting for a subscriber.
#[derive(Clone, Copy)]
pub struct Stall {
    pub since: Duration,
    pub reported: bool,
    /// When its wait was interrupted, unless that has been taken up again.
    pub paused_at: Option<Duration>,
}

#[derive(Default)]
pub struct Account {
    /// What the log calls the stream.
    stream: Arc<str>,
    pub phase: Phase,
    pub stats: PeerStats,
    pub accepts: wire::Accepts,
    pub decimator: Decimator,
    /// It gets no frames until it is admitted.
    pub is_held: bool,
    /// How many frames were not meant for it, and how many of those it has been told of.
    omitted: u64,
    omitted_told: u64,
    /// It spins for frames, and needs no waking.
    pub polls: bool,
    pub features: u64,
    /// The feature bits of the kinds of memory whose frames are downloaded for it.
    pub unmappable: u64,
    /// The loans that it has yet to be sent a `Download` for.
    pub awaited_downloads: Vec<u64>,
    /// Its last message is followed by the end of the byte stream.
    pub ends_with_eof: bool,
    pub backlog: Backlog,
    pub stall: Option<Stall>,
    /// How many times it has been sent `End` and has not confirmed that.
    unconfirmed_ends: u64,
    /// A frame has found its window full since it was last sent one.
    pub is_behind: bool,
    outbox: VecDeque<Packet>,
    /// The bytes of the first packet that have gone out.
    written: usize,
    loans: VecDeque<Arc<PublishedFrame>>,
    /// The loans, in small buffers.
    weight: u32,
    /// The last frame that was meant for it was a buffer of media.
    gets_media: bool,
    /// The regions that it maps, kept alive until it says otherwise.
    regions: BTreeMap<u64, Arc<dyn Shareable>>,
    format: Option<Arc<Format>>,
}

impl Account {
    pub fn new(stream: Arc<str>, id: u64, pid: u32, uid: u32) -> Self {
        let peer = Peer { id, pid, uid, name: String::new() };
        let outbox = VecDeque::from([Packet::plain(framing::preamble())]);
        let stats = PeerStats { peer, ..PeerStats::default() };
        Self { stream, stats, outbox, ..Self::default() }
    }

    pub fn set_accepts(&mut self, accepts: wire::Accepts) -> Result<()> {
        let text = accepts.caps.as_deref().unwrap_or("anything");
        let len = text.len();
        require!(len <= limits::CAPS_BYTES, "its caps take {len} bytes, and the limit is 64 KiB");
        log::debug!("{}: {} accepts {}", self.stream, self.stats.peer, printable(text));
        self.accepts = accepts;
        Ok(())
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

    pub fn loans(&self) -> impl Iterator<Item = &Arc<PublishedFrame>> {
        self.loans.iter()
    }

    pub fn loan(&self, sequence: u64) -> Option<&Arc<PublishedFrame>> {
        self.loans.get(self.loans.binary_search_by_key(&sequence, |frame| frame.sequence).ok()?)
    }

    /// Its window, in small buffers.
    fn capacity(&self) -> u32 {
        self.stats.window * limits::SMALL_BUFFERS
    }

    pub fn is_half_empty(&self) -> bool {
        self.weight < self.stats.window / 2 * limits::SMALL_BUFFERS
    }

    /// Whether no further frame can wait for it. One picture may, and as many buffers of media as its
    /// window has room for, since those can be more than its socket holds.
    pub fn is_backed_up(&self) -> bool {
        let has_room = self.gets_media && self.weight + self.backlog.weight < self.capacity();
        self.backlog.has_frame() && !has_room
    }

    /// Whether everything meant for it has been written to its socket.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && self.backlog.front().is_none()
    }

    /// Whether it is owed nothing, and the next frame would go out at once.
    pub fn is_ready(&self) -> bool {
        self.is_subscribed() && self.is_flushed() && self.weight < self.capacity()
    }

    /// Whether the stream has an end that it has yet to confirm.
    pub fn owes_end(&self) -> bool {
        self.unconfirmed_ends > 0 || self.backlog.has_end()
    }

    pub fn confirm_end(&mut self) {
        self.unconfirmed_ends = self.unconfirmed_ends.saturating_sub(1);
    }

    /// Sends a message ahead of the backlog.
    pub fn send(&mut self, message: &impl wire::Kind) {
        self.outbox.push_back(Packet::plain(framing::encode(message)));
    }

    pub fn retire(&mut self, region: u64) {
        if self.regions.contains_key(&region) && self.is_subscribed() {
            self.send(&wire::Retire { region });
        }
    }

    pub fn unmapped(&mut self, region: u64) -> Result<()> {
        let known = self.regions.remove(&region);
        require!(known.is_some(), "it unmapped region {region}, which it does not have");
        Ok(())
    }

    pub fn release(&mut self, sequence: u64) -> Result<Arc<PublishedFrame>> {
        self.stall = None;
        let index = self.loans.binary_search_by_key(&sequence, |frame| frame.sequence);
        let frame = index.ok().and_then(|index| self.loans.remove(index));
        frame.inspect(|frame| self.weight -= frame.format.weight()).ok_or_else(|| {
            Error::Protocol(format!("it released frame {sequence}, which it does not hold"))
        })
    }

    /// Takes back the frames that it will never read, those from `unread` on, and counts them as
    /// dropped.
    pub fn void_from(&mut self, unread: u64, to_drop: &mut Vec<Arc<PublishedFrame>>) {
        let read = self.loans.partition_point(|frame| frame.sequence < unread);
        self.stats.sent -= (self.loans.len() - read) as u64;
        to_drop.extend(self.loans.drain(read..).inspect(|_| self.stats.dropped += 1));
        self.weight = self.loans.iter().map(|frame| frame.format.weight()).sum();
        self.drop_waiting_frames(to_drop);
        self.backlog = Backlog::default();
    }

    /// Queues a frame, if it is meant for it. Under `latest` that replaces those that wait, if it
    /// cannot join them.
    pub fn queue(&mut self, frame: &Arc<PublishedFrame>, to_drop: &mut Vec<Arc<PublishedFrame>>) {
        self.gets_media = frame.format.as_media().is_some();
        if !self.gets_media && (self.is_held || !self.decimator.takes(frame.time)) {
            self.omitted += 1;
            return;
        } else if !self.is_lossless() && self.is_backed_up() {
            self.drop_waiting_frames(to_drop);
        }
        self.backlog.push(Entry::Frame(frame.clone(), self.omitted));
    }

    fn drop_waiting_frames(&mut self, to_drop: &mut Vec<Arc<PublishedFrame>>) {
        while let Some(frame) = self.backlog.take_frame() {
            let (stream, peer) = (&self.stream, &self.stats.peer);
            log::trace!("{stream}: {peer} has no room for frame {}, and misses it", frame.sequence);
            self.stats.dropped += 1;
            to_drop.push(frame);
        }
    }

    pub fn into_loans(self) -> VecDeque<Arc<PublishedFrame>> {
        self.loans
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
        self.is_subscribed() && self.regions.len() > limits::REGIONS
    }

    fn advance(&mut self) {
        let is_blocked = self.weight >= self.capacity();
        match self.backlog.front() {
            Some(Entry::Frame(..)) if is_blocked => {
                if !std::mem::replace(&mut self.is_behind, true) {
                    let (peer, held) = (&self.stats.peer, self.held());
                    log::trace!("{}: {peer} holds its whole window of {held} frames", self.stream);
                    if !self.is_lossless() {
                        self.send(&wire::Behind {});
                    }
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
        while (self.weight <= self.capacity() || !self.backlog.has_frame())
            && self.outbox.len() <= 2 * limits::QUEUED_EVENTS
            && bytes <= limits::QUEUED_BYTES + 2 * limits::MESSAGE_BYTES
            && self.send_next()
        {
            bytes += self.outbox.back().map_or(0, |packet| packet.bytes.len());
        }
    }

    fn send_next(&mut self) -> bool {
        match self.backlog.pop() {
            Some(Entry::Frame(frame, omitted)) => {
                if std::mem::replace(&mut self.omitted_told, omitted) != omitted {
                    self.send(&wire::Omitted { total: omitted });
                }
                self.lend(frame);
            }
            Some(Entry::Event(event)) => {
                self.outbox.push_back(Packet { bytes: event.bytes.clone(), region: None });
            }
            Some(Entry::End) => {
                self.unconfirmed_ends += 1;
                self.send(&wire::End {});
            }
            None => return false,
        }
        true
    }

    fn lend(&mut self, frame: Arc<PublishedFrame>) {
        self.introduce(&frame.region, false);
        if let Some(page) = &frame.fence_page {
            self.introduce(page, true);
        }
        if self.format.as_ref().is_none_or(|known| !frame.format.is_described_by(known)) {
            self.send(&frame.format.to_wire());
            self.format = Some(frame.format.clone());
        }
        self.outbox.push_back(Packet { bytes: frame.bytes.clone(), region: None });
        log::trace!("{}: sending frame {} to {}", self.stream, frame.sequence, self.stats.peer);
        self.weight += frame.format.weight();
        self.awaited_downloads.extend(self.needs_download(&frame).then_some(frame.sequence));
        self.loans.push_back(frame);
        self.stats.sent += 1;
        self.is_behind = false;
    }

    pub fn introduce(&mut self, region: &Arc<dyn Shareable>, fences: bool) {
        self.regions.entry(region.id()).or_insert_with(|| {
            log::debug!("{}: sending region {} to {}", self.stream, region.id(), self.stats.peer);
            let bytes = framing::encode(&wire::Region { fences, ..region.describe() });
            self.outbox.push_back(Packet { bytes: Arc::new(bytes), region: Some(region.clone()) });
            region.clone()
        });
    }
}
