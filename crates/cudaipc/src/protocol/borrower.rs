//! The subscriber's state machine: checks what a publisher sends, and decides what to deliver next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::convert::size;
use super::wire::{self, FromPublisher};
use crate::error::require;
use crate::{Delivery, Error, Event, Format, Layout, Result, limits, printable};

/// A mapped region, as far as the protocol cares.
pub trait Mapped: Clone {
    /// The fence word at `index`, if it has one.
    fn word(&self, index: u32) -> Option<u32>;
}

/// A frame that has been announced and checked.
pub struct Announced<M> {
    pub message: wire::Frame,
    pub format: Arc<Format>,
    pub layout: Layout,
    pub region: M,
    fence_page: Option<M>,
}

impl<M: Mapped> Announced<M> {
    fn is_complete(&self) -> bool {
        match (&self.fence_page, self.message.fence) {
            (Some(page), Some(fence)) => page.word(fence.index) == Some(fence.value),
            _ => true,
        }
    }

    fn published(&self) -> Duration {
        Duration::from_nanos(self.message.published)
    }
}

/// What a publisher's messages come to, in the order that it sent them.
pub enum Delivered<M> {
    Frame(Box<Announced<M>>),
    Event(Event),
    End,
    Goodbye,
    Refusal { reason: String, retry: bool },
}

/// What a subscriber does next.
pub enum Step<M> {
    Deliver(Delivered<M>),
    /// Release this frame unseen.
    Skip(u64),
    /// Wait: the GPU is still writing the next frame, which has this sequence number.
    AwaitFence(u64),
    /// Wait for the publisher.
    AwaitMessage,
}

/// What a message calls for at once, ahead of whatever is queued.
#[derive(Debug, PartialEq)]
pub enum Reaction {
    None,
    /// Say hello.
    Greeted(wire::Greeting),
    Welcomed(Delivery),
    Demoted,
    /// Say `EndSeen`.
    SawEnd,
}

pub struct Borrower<M> {
    window: u32,
    is_greeted: bool,
    delivery: Option<Delivery>,
    /// Each with its size.
    regions: BTreeMap<u64, (M, usize)>,
    format: Option<Arc<Format>>,
    /// Each with the size of its message.
    queue: VecDeque<(Delivered<M>, usize)>,
    queued_bytes: usize,
    queued_frames: u32,
    /// The sequence number after the last one announced.
    unread: u64,
    /// The sequence number after the last one delivered.
    undelivered: u64,
    /// Queued frames before this sequence number are skipped.
    fresh_from: u64,
    /// The publisher has a newer frame than any that is queued.
    is_behind: bool,
    /// The whole queue was skipped for that newer frame, and nothing was delivered since.
    gave_up_queue: bool,
    /// Nothing more will come.
    is_over: bool,
    /// The publisher has hung up, so a fence that has not fired never will.
    is_dead: bool,
    /// And there is nothing more of it to read.
    is_gone: bool,
}

impl<M: Mapped> Borrower<M> {
    pub fn new(window: u32) -> Self {
        Self {
            window,
            is_greeted: false,
            delivery: None,
            regions: BTreeMap::new(),
            format: None,
            queue: VecDeque::new(),
            queued_bytes: 0,
            queued_frames: 0,
            unread: 0,
            undelivered: 0,
            fresh_from: 0,
            is_behind: false,
            gave_up_queue: false,
            is_over: false,
            is_dead: false,
            is_gone: false,
        }
    }

    /// The terms, once the publisher has stated them.
    pub fn delivery(&self) -> Option<Delivery> {
        self.delivery
    }

    pub fn queued_frames(&self) -> u32 {
        self.queued_frames
    }

    pub fn region_count(&self) -> usize {
        self.regions.len()
    }

    /// The first sequence number that has not been announced.
    pub fn unread(&self) -> u64 {
        self.unread
    }

    /// Whether the publisher has a newer frame than any that is queued, and may yet send it.
    pub fn is_behind(&self) -> bool {
        self.is_behind && !self.is_over
    }

    /// Whether there is room to take in more.
    pub fn wants_input(&self) -> bool {
        !self.is_gone
            && self.queue.len() < limits::QUEUED_EVENTS
            && self.queued_bytes < limits::QUEUED_BYTES
    }

    /// Whether the next step needs nothing more from the publisher. A `latest` subscriber always
    /// looks for something fresher.
    pub fn has_enough(&self) -> bool {
        self.delivery == Some(Delivery::Lossless)
            && self.frames().next().is_some_and(Announced::is_complete)
    }

    /// Takes in a message of `len` bytes. `map` maps the region that it announces, if it does.
    pub fn handle(
        &mut self,
        message: FromPublisher,
        len: usize,
        map: impl FnOnce(&wire::Region) -> Result<M>,
    ) -> Result<Reaction> {
        let mut reaction = Reaction::None;
        let delivered = match message {
            _ if self.is_over => return Ok(reaction),
            FromPublisher::Refusal(wire::Refusal { reason, retry }) => {
                self.is_over = true;
                Delivered::Refusal { reason: printable(&reason), retry }
            }
            FromPublisher::Greeting(greeting) => {
                require!(!std::mem::replace(&mut self.is_greeted, true), "it greeted twice");
                return Ok(Reaction::Greeted(greeting));
            }
            _ if !self.is_greeted => return Err(Error::Protocol("it did not greet".into())),
            FromPublisher::Terms(terms) => return self.agree(&terms),
            _ if self.delivery.is_none() => return Err(Error::Protocol("it gave no terms".into())),
            FromPublisher::Report(_) => return Err(Error::Protocol("it reported unasked".into())),
            FromPublisher::Region(region) => {
                return self.add_region(&region, map).map(|()| reaction);
            }
            FromPublisher::Retire(wire::Retire { region }) => {
                require!(
                    self.regions.remove(&region).is_some(),
                    "it retired unknown region {region}"
                );
                return Ok(reaction);
            }
            FromPublisher::Format(format) => {
                self.format = Some(Arc::new(Format::from_wire(format)?));
                return Ok(reaction);
            }
            FromPublisher::Behind(_) => {
                self.is_behind = true;
                return Ok(reaction);
            }
            FromPublisher::Frame(frame) => Delivered::Frame(Box::new(self.check(frame)?)),
            FromPublisher::Event(event) => Delivered::Event(event.into()),
            FromPublisher::End(_) => {
                reaction = Reaction::SawEnd;
                Delivered::End
            }
            FromPublisher::Goodbye(_) => {
                self.is_over = true;
                Delivered::Goodbye
            }
        };
        self.queued_bytes += len;
        self.queue.push_back((delivered, len));
        Ok(reaction)
    }

    fn agree(&mut self, terms: &wire::Terms) -> Result<Reaction> {
        let delivery = Delivery::lossless_if(terms.lossless);
        match (self.delivery.replace(delivery), delivery) {
            (None, _) => {
                (self.unread, self.undelivered) = (terms.first, terms.first);
                Ok(Reaction::Welcomed(delivery))
            }
            (Some(Delivery::Lossless), Delivery::Latest) => Ok(Reaction::Demoted),
            _ => Err(Error::Protocol("it changed its terms".into())),
        }
    }

    fn add_region(
        &mut self,
        region: &wire::Region,
        map: impl FnOnce(&wire::Region) -> Result<M>,
    ) -> Result<()> {
        let (id, len, most) = (region.id, size(region.size), limits::REGIONS);
        require!(!self.regions.contains_key(&id), "it announced region {id} twice");
        require!(self.regions.len() < most, "it announced more than {most} regions");
        require!((1..=limits::REGION_BYTES).contains(&len), "it announced a region of {len} bytes");
        self.regions.insert(id, (map(region)?, len));
        Ok(())
    }

    fn check(&mut self, message: wire::Frame) -> Result<Announced<M>> {
        let sequence = message.sequence;
        require!((self.unread..u64::MAX).contains(&sequence), "frame {sequence} is out of order");
        // The last frame of a stream may exceed the window by one.
        require!(self.queued_frames <= self.window, "it sent more frames than the window holds");
        let format = self.format.clone();
        let format =
            format.ok_or_else(|| Error::Protocol("it sent a frame before a format".into()))?;
        let region = |id| {
            let unknown = || Error::Protocol(format!("frame {sequence} names unknown region {id}"));
            self.regions.get(&id).cloned().ok_or_else(unknown)
        };
        let (mapped, len) = region(message.region)?;
        let layout = message.layout()?;
        require!(layout.fits(format.extents(), len), "frame {sequence} lies outside its region");
        let fence_page = message.fence.map(|fence| {
            let (page, _) = region(fence.region)?;
            require!(
                page.word(fence.index).is_some(),
                "frame {sequence} has a fence outside its page"
            );
            Ok(page)
        });
        let fence_page = fence_page.transpose()?;
        self.unread = sequence + 1;
        self.queued_frames += 1;
        self.is_behind = false;
        Ok(Announced { message, format, layout, region: mapped, fence_page })
    }

    /// Notes that the publisher is gone.
    pub fn hang_up(&mut self) {
        (self.is_over, self.is_dead, self.is_gone) = (true, true, true);
    }

    /// Notes that the publisher has hung up, while some of what it sent is still unread.
    pub fn expect_no_fences(&mut self) {
        self.is_dead = true;
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    fn frames(&self) -> impl DoubleEndedIterator<Item = &Announced<M>> {
        self.queue.iter().filter_map(|(delivered, _)| match delivered {
            Delivered::Frame(frame) => Some(&**frame),
            _ => None,
        })
    }

    /// Decides the next step. A `latest` subscriber skips ahead once it lags by more than
    /// `patience`; up to that, bursts and jitter cost it nothing.
    pub fn step(&mut self, patience: Duration, now: Duration) -> Step<M> {
        if self.delivery == Some(Delivery::Latest) {
            self.catch_up(patience, now);
        }
        let skip = match self.queue.front() {
            None => return Step::AwaitMessage,
            Some((Delivered::Frame(frame), _)) => {
                let sequence = frame.message.sequence;
                let is_stale = sequence < self.fresh_from;
                let is_complete = frame.is_complete();
                if !is_stale && !is_complete && !self.is_dead {
                    return Step::AwaitFence(sequence);
                }
                self.queued_frames -= 1;
                let skip = is_stale || !is_complete;
                self.gave_up_queue &= skip;
                skip.then_some(sequence)
            }
            Some(_) => None,
        };
        let (delivered, len) = self.queue.pop_front().expect("there is a front");
        self.queued_bytes -= len;
        skip.map_or(Step::Deliver(delivered), Step::Skip)
    }

    fn catch_up(&mut self, patience: Duration, now: Duration) {
        let is_candidate = |frame: &&Announced<M>| frame.message.sequence >= self.fresh_from;
        let Some(oldest) = self.frames().find(is_candidate) else { return };
        let Some(newest) = self.frames().rev().find(|frame| frame.is_complete()) else { return };
        let (sequence, published) = (newest.message.sequence, newest.published());
        // Never twice in a row, or a publisher that is always ahead would starve us.
        let may_give_up = self.is_behind() && !self.gave_up_queue;
        if may_give_up && sequence + 1 == self.unread && now.saturating_sub(published) > patience {
            self.fresh_from = self.unread;
            self.gave_up_queue = true;
        } else if published.saturating_sub(oldest.published()) > patience {
            self.fresh_from = sequence;
        }
    }

    /// Notes that the frame `sequence` was delivered, and gives how many before it were missed.
    pub fn missed_before(&mut self, sequence: u64) -> u64 {
        sequence.saturating_sub(std::mem::replace(&mut self.undelivered, sequence + 1))
    }

    /// How many announced frames were missed after the last one delivered.
    pub fn missed_at_end(&self) -> u64 {
        self.unread.saturating_sub(self.undelivered)
    }

    /// Empties the queue, and gives the sequence numbers of the frames in it.
    pub fn abandon(&mut self) -> Vec<u64> {
        let sequences = self.frames().map(|frame| frame.message.sequence).collect();
        self.queue.clear();
        (self.queued_frames, self.queued_bytes) = (0, 0);
        sequences
    }
}
