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

    /// Whether it could not be mapped, so that its frames need a `Download`.
    fn is_absent(&self) -> bool {
        false
    }
}

/// A frame that has been announced and checked.
pub struct QueuedFrame<M> {
    pub message: wire::Frame,
    pub format: Arc<Format>,
    pub layout: Layout,
    pub region: M,
    /// With its page.
    fence: Option<(M, wire::Fence)>,
    /// Its number among the frames that were meant for this subscriber.
    position: u64,
    /// Its download has failed.
    is_lost: bool,
}

/// A word that is used again counts up, so one that is past the value has had it.
fn has_fired((page, fence): &(impl Mapped, wire::Fence)) -> bool {
    page.word(fence.index).is_some_and(|word| word.wrapping_sub(fence.value).cast_signed() >= 0)
}

impl<M: Mapped> QueuedFrame<M> {
    fn is_complete(&self) -> bool {
        !self.region.is_absent() && self.fence.as_ref().is_none_or(has_fired)
    }

    fn awaits_download(&self) -> bool {
        self.region.is_absent() && !self.is_lost
    }

    /// Tells whether the frame is complete, even after it has been released.
    pub fn watch_fence(&self) -> impl Fn() -> bool + use<M> {
        let fence = self.fence.clone();
        move || fence.as_ref().is_none_or(has_fired)
    }

    fn published(&self) -> Duration {
        Duration::from_nanos(self.message.published)
    }
}

/// What a publisher's messages come to, in the order that it sent them.
pub enum Delivered<M> {
    Frame(Box<QueuedFrame<M>>),
    Event(Event),
    End,
    Goodbye,
    Failure(String),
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
    /// Say `EndSeen`, once no download is awaited.
    SawEnd,
    /// A download has ended, or has failed for this reason.
    Downloaded(Option<String>),
}

/// How far the publisher's messages have got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Greeted,
    /// It has sent its last message.
    Finished,
}

/// The state of the socket's receiving side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Input {
    Open,
    /// The publisher has hung up or failed, so a fence that has not fired may never fire.
    HungUp,
    /// The socket has also returned EOF.
    Eof,
}

pub struct Borrower<M> {
    window: u32,
    stage: Stage,
    input: Input,
    delivery: Option<Delivery>,
    /// Each with its size.
    regions: BTreeMap<u64, (M, usize)>,
    format: Option<Arc<Format>>,
    /// Each with the size of its message.
    queue: VecDeque<(Delivered<M>, usize)>,
    queued_bytes: usize,
    queued_frames: u32,
    /// The same in small buffers.
    queued_weight: u32,
    /// The sequence number after the last one announced.
    unread: u64,
    /// How many frames were not meant for us.
    omitted: u64,
    /// The positions after that of the last frame announced, and of the last one delivered.
    unannounced: u64,
    undelivered: u64,
    /// Queued frames before this sequence number are skipped.
    fresh_from: u64,
    /// The publisher has a newer frame than any that is queued.
    is_behind: bool,
    /// The whole queue was skipped for that newer frame, and nothing was delivered since.
    gave_up_queue: bool,
}

impl<M: Mapped> Borrower<M> {
    pub fn new(window: u32) -> Self {
        Self {
            window,
            stage: Stage::New,
            input: Input::Open,
            delivery: None,
            regions: BTreeMap::new(),
            format: None,
            queue: VecDeque::new(),
            queued_bytes: 0,
            queued_frames: 0,
            queued_weight: 0,
            unread: 0,
            omitted: 0,
            unannounced: 0,
            undelivered: 0,
            fresh_from: 0,
            is_behind: false,
            gave_up_queue: false,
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
        self.is_behind && self.stage != Stage::Finished
    }

    /// Whether there is room to take in more.
    pub fn wants_input(&self) -> bool {
        !self.is_at_eof()
            && self.queue.len() < limits::QUEUED_EVENTS
            && self.queued_bytes < limits::QUEUED_BYTES
    }

    /// Whether the next step needs nothing more from the publisher. A `latest` subscriber always
    /// looks for something fresher.
    pub fn has_enough(&self) -> bool {
        self.delivery == Some(Delivery::Lossless)
            && self.frames().next().is_some_and(QueuedFrame::is_complete)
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
            // The downloads of the last frames may follow a publisher's last word.
            FromPublisher::Download(download) => return self.take_download(download),
            FromPublisher::Region(region) if self.awaits_download() => {
                return self.add_region(&region, map).map(|()| reaction);
            }
            _ if self.stage == Stage::Finished => return Ok(reaction),
            FromPublisher::Wake(_) => return Ok(reaction),
            FromPublisher::Refusal(wire::Refusal { reason, retry }) => {
                self.stage = Stage::Finished;
                Delivered::Refusal { reason: printable(&reason), retry }
            }
            FromPublisher::Greeting(greeting) => {
                require!(self.stage == Stage::New, "it greeted twice");
                self.stage = Stage::Greeted;
                return Ok(Reaction::Greeted(greeting));
            }
            _ if self.stage == Stage::New => {
                return Err(Error::Protocol("it did not greet".into()));
            }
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
            FromPublisher::Omitted(omitted) => {
                self.omitted = omitted.total;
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
                self.stage = Stage::Finished;
                Delivered::Goodbye
            }
            FromPublisher::Failure(failure) => {
                (self.stage, self.input) = (Stage::Finished, Input::HungUp);
                Delivered::Failure(printable(&failure.reason))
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
                [self.unread, self.unannounced, self.undelivered] = [terms.first; 3];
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

    fn check(&mut self, message: wire::Frame) -> Result<QueuedFrame<M>> {
        let sequence = message.sequence;
        require!((self.unread..u64::MAX).contains(&sequence), "frame {sequence} is out of order");
        // The last frame of a stream may exceed the window by one.
        let has_room = self.queued_weight <= self.window * limits::SMALL_BUFFERS;
        require!(has_room, "it sent more frames than the window holds");
        let format = self.format_of(&message)?;
        let region = |id| {
            let unknown = || Error::Protocol(format!("frame {sequence} names unknown region {id}"));
            self.regions.get(&id).cloned().ok_or_else(unknown)
        };
        let (mapped, len) = region(message.region)?;
        let layout = message.layout()?;
        require!(layout.fits(format.extents(), len), "frame {sequence} lies outside its region");
        let fence = message.fence.map(|fence| {
            let (page, _) = region(fence.region)?;
            require!(
                page.word(fence.index).is_some(),
                "frame {sequence} has a fence outside its page"
            );
            Ok((page, fence))
        });
        let fence = fence.transpose()?;
        let position = sequence.saturating_sub(self.omitted);
        (self.unread, self.unannounced) = (sequence + 1, position + 1);
        self.queued_frames += 1;
        self.queued_weight += format.weight();
        self.is_behind = false;
        Ok(QueuedFrame { message, format, layout, region: mapped, fence, position, is_lost: false })
    }

    /// Whether a frame in the queue has yet to be downloaded.
    pub fn awaits_download(&self) -> bool {
        self.frames().any(QueuedFrame::awaits_download)
    }

    /// Puts a frame's copy in its place, unless the frame has been skipped or needs none.
    fn take_download(&mut self, download: wire::Download) -> Result<Reaction> {
        let wire::Download { sequence, region, planes, failure } = download;
        let frame = self.queue.iter_mut().find_map(|(delivered, _)| match delivered {
            Delivered::Frame(frame) if frame.message.sequence == sequence => Some(frame),
            _ => None,
        });
        let Some(frame) = frame.filter(|it| it.awaits_download()) else {
            return Ok(Reaction::None);
        };
        if let Some(failure) = failure {
            frame.is_lost = true;
            return Ok(Reaction::Downloaded(Some(printable(&failure))));
        }
        let known = self.regions.get(&region).filter(|(mapped, _)| !mapped.is_absent());
        let unknown = || format!("the download of frame {sequence} names unknown region {region}");
        let (mapped, len) = known.ok_or_else(|| Error::Protocol(unknown()))?;
        let layout = wire::Frame { planes, ..wire::Frame::default() }.layout()?;
        let fits = layout.fits(frame.format.extents(), *len);
        require!(fits, "the download of frame {sequence} lies outside its region");
        (frame.region, frame.layout) = (mapped.clone(), layout);
        (frame.fence, frame.message.fence) = (None, None);
        Ok(Reaction::Downloaded(None))
    }

    fn format_of(&mut self, frame: &wire::Frame) -> Result<Arc<Format>> {
        let format = self.format.as_mut();
        let format =
            format.ok_or_else(|| Error::Protocol("it sent a frame before a format".into()))?;
        if let Some(media) = format.as_media()
            && format.extents()[0].row_bytes != size(frame.size)
        {
            let resized = Format::media(media, size(frame.size));
            *format = Arc::new(resized.map_err(|error| Error::Protocol(error.to_string()))?);
        }
        Ok(format.clone())
    }

    /// Notes that the publisher is gone.
    pub fn hang_up(&mut self) {
        (self.stage, self.input) = (Stage::Finished, Input::Eof);
    }

    /// Notes that the publisher has hung up, while some of what it sent is still unread.
    pub fn expect_no_fences(&mut self) {
        self.input = self.input.max(Input::HungUp);
    }

    pub fn is_at_eof(&self) -> bool {
        self.input == Input::Eof
    }

    fn frames(&self) -> impl DoubleEndedIterator<Item = &QueuedFrame<M>> {
        self.queue.iter().filter_map(|(delivered, _)| match delivered {
            Delivered::Frame(frame) => Some(&**frame),
            _ => None,
        })
    }

    /// Decides the next step. A `latest` subscriber skips ahead once it lags by more than
    /// `patience`; up to that, bursts and jitter cost it nothing.
    pub fn step(&mut self, patience: Duration, now: Duration) -> Step<M> {
        if self.delivery == Some(Delivery::Latest) {
            self.mark_stale_frames(patience, now);
        }
        let skip = match self.queue.front() {
            None => return Step::AwaitMessage,
            Some((Delivered::Frame(frame), _)) => {
                let sequence = frame.message.sequence;
                let is_stale = sequence < self.fresh_from;
                let is_complete = frame.is_complete();
                if !is_stale && !is_complete && self.input == Input::Open {
                    if !frame.region.is_absent() {
                        return Step::AwaitFence(sequence);
                    } else if !frame.is_lost && self.wants_input() {
                        // With a full queue, the download could never be read.
                        return Step::AwaitMessage;
                    }
                }
                let skip = is_stale || !is_complete;
                self.gave_up_queue &= skip;
                skip.then_some(sequence)
            }
            Some(_) => None,
        };
        skip.map_or(Step::Deliver(self.pop()), Step::Skip)
    }

    /// After [`Step::AwaitFence`], the frame that is waited for.
    pub fn awaited(&self) -> &QueuedFrame<M> {
        self.frames().next().expect("a frame is waited for")
    }

    /// After [`Step::AwaitFence`], takes that frame although it is incomplete.
    pub fn take_awaited(&mut self) -> Delivered<M> {
        self.gave_up_queue = false;
        self.pop()
    }

    fn pop(&mut self) -> Delivered<M> {
        let (delivered, len) = self.queue.pop_front().expect("there is a front");
        self.queued_bytes -= len;
        if let Delivered::Frame(frame) = &delivered {
            self.queued_frames -= 1;
            self.queued_weight -= frame.format.weight();
        }
        delivered
    }

    fn mark_stale_frames(&mut self, patience: Duration, now: Duration) {
        let is_candidate = |frame: &&QueuedFrame<M>| frame.message.sequence >= self.fresh_from;
        let Some(oldest) = self.frames().find(is_candidate) else { return };
        // Sound and encoded video are no use without what came before, so they are never stale.
        if oldest.format.as_media().is_some_and(|media| !media.is_pictures()) {
            return;
        }
        let Some(newest) = self.frames().rev().find(|frame| frame.is_complete()) else { return };
        let (sequence, published) = (newest.message.sequence, newest.published());
        // The queue is never given up twice in a row, or a publisher that is always ahead would
        // starve us.
        let may_give_up = self.is_behind() && !self.gave_up_queue;
        if may_give_up && sequence + 1 == self.unread && now.saturating_sub(published) > patience {
            self.fresh_from = self.unread;
            self.gave_up_queue = true;
        } else if published.saturating_sub(oldest.published()) > patience {
            self.fresh_from = sequence;
        }
    }

    /// Notes that a frame was delivered, and gives how many before it were missed.
    pub fn missed_before(&mut self, frame: &QueuedFrame<M>) -> u64 {
        frame.position.saturating_sub(std::mem::replace(&mut self.undelivered, frame.position + 1))
    }

    /// How many announced frames were missed after the last one delivered.
    pub fn missed_at_end(&self) -> u64 {
        self.unannounced.saturating_sub(self.undelivered)
    }

    /// Empties the queue, and gives the sequence numbers of the frames in it.
    pub fn abandon(&mut self) -> Vec<u64> {
        let sequences = self.frames().map(|frame| frame.message.sequence).collect();
        self.queue.clear();
        (self.queued_frames, self.queued_weight, self.queued_bytes) = (0, 0, 0);
        sequences
    }
}
