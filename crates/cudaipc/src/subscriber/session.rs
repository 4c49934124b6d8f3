//! Joins the subscriber's state machine to the socket of one publisher. Nothing here blocks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::connection::{Client, Fault, POLL_INTERVAL, Polled};
use super::fence_wait::FenceWait;
use super::frame::{Details, Frame};
use super::link::Link;
use super::mapper::Mapper;
use super::mapping::{Loan, Mapping, ReleaseSink};
use super::window::Window;
use super::{Item, Loss, SubscriberNotice, SubscriberOptions, Wait};
use crate::cuda::Context;
use crate::error::require;
use crate::memory::Closing;
use crate::os::{self, Handle, Received};
use crate::protocol::borrower::{Borrower, Delivered, Mapped, QueuedFrame, Reaction, Step};
use crate::protocol::framing::{self, Decoder};
use crate::protocol::metas;
use crate::protocol::wire::{self, FromPublisher, PublisherFeature};
use crate::{
    Delivery, Error, Event, FrameId, Identity, Result, SubscriberStats, limits, printable,
};

/// The most reads for one look at the queue, so that a flood cannot keep us from returning.
const READS_AT_ONCE: usize = 256;

pub(super) struct Session {
    link: Link,
    decoder: Decoder,
    descriptors: VecDeque<Handle>,
    /// A region whose legacy handle equals one that is still being closed, with its message's size.
    held_back: Option<(FromPublisher, usize)>,
    borrower: Borrower<Arc<Mapping>>,
    greeting: Option<wire::Greeting>,
    mapper: Mapper,
    /// How many times we have read `End` and not said so.
    unconfirmed_ends: usize,
    /// News that goes ahead of the queue.
    notices: VecDeque<SubscriberNotice>,
    /// Why we stopped reading, to be told once what came before it is delivered.
    fault: Option<Fault>,
    /// The segment and the tags that are in force.
    events: Option<Arc<Vec<Event>>>,
    fence_wait: FenceWait,
    window: Window,
    /// The last poll found nothing, so the next has to be waited for.
    is_drained: bool,
}

impl Session {
    /// `start` is what has already been read from the socket.
    pub(super) fn new(
        link: Link,
        start: &[u8],
        is_this_process: bool,
        options: &SubscriberOptions,
    ) -> Result<Self> {
        let mut decoder = Decoder::new(limits::MESSAGE_BYTES);
        decoder.extend(start);
        decoder.read_preamble()?;
        Ok(Self {
            link,
            decoder,
            descriptors: VecDeque::new(),
            held_back: None,
            borrower: Borrower::new(options.window),
            greeting: None,
            mapper: Mapper::new(is_this_process),
            unconfirmed_ends: 0,
            notices: VecDeque::new(),
            fault: None,
            events: None,
            fence_wait: FenceWait::default(),
            window: Window::new(options.window),
            is_drained: false,
        })
    }

    pub(super) fn delivery(&self) -> Option<Delivery> {
        self.borrower.delivery()
    }

    pub(super) fn publisher_has(&self, feature: PublisherFeature) -> bool {
        self.greeting.as_ref().is_some_and(|greeting| greeting.has(feature))
    }

    pub(super) fn missed_at_end(&self) -> u64 {
        self.borrower.missed_at_end()
    }

    pub(super) fn knows_of_newer_frame(&self) -> bool {
        self.missed_at_end() > 0 || self.borrower.is_behind()
    }

    pub(super) fn tell_accepts(&self, accepts: &wire::Accepts) {
        if self.greeting.is_some() {
            self.link.send(accepts);
        }
    }

    pub(super) fn request_key_frame(&self) {
        if self.publisher_has(PublisherFeature::ReadsKeyRequests) {
            self.link.send(&wire::KeyRequest {});
        }
    }

    pub(super) fn wait(&self, now: Duration) -> Wait<'_> {
        let is_polled = self.fault.is_some() || self.held_back.is_some();
        let timeout = match self.fence_wait.next_sleep(now) {
            _ if !self.is_drained => Some(Duration::ZERO),
            None if is_polled => Some(POLL_INTERVAL),
            sleep => sleep.or(self.window.due_in(now)),
        };
        let wants_input = self.borrower.wants_input() && !is_polled;
        Wait::new(wants_input.then(|| os::borrow(self.link.socket())), timeout)
    }

    pub(super) fn poll(&mut self, client: &mut Client<'_>) -> Result<Polled> {
        if !self.borrower.has_enough()
            && let Err(fault) = self.read(client)
        {
            self.fault = Some(Fault(fault, os::now()));
            self.borrower.hang_up();
        }
        let polled = self.next(client)?;
        self.confirm_ends();
        self.is_drained = matches!(polled, Polled::Nothing);
        if self.is_drained {
            self.link.set_batch(1);
        }
        Ok(polled)
    }

    fn read(&mut self, client: &mut Client<'_>) -> Result<()> {
        for _ in 0..READS_AT_ONCE {
            if self.held_back.is_some() {
                self.decode(client)?;
            }
            if !self.borrower.wants_input() || self.held_back.is_some() {
                // The queue may be full behind a fence, and then no read would find the hang-up.
                if self.link.socket().has_hung_up() {
                    self.borrower.expect_no_fences();
                }
                break;
            }
            let space = self.decoder.space();
            let room = space.len();
            let count = match self.link.socket().receive(space, &mut self.descriptors)? {
                Received::Bytes(count) => count,
                Received::Nothing => break,
                Received::HangUp => {
                    self.borrower.hang_up();
                    break;
                }
            };
            // The kernel also ends a read early at a descriptor.
            let may_be_more = count == room || !self.descriptors.is_empty();
            self.decoder.fill(count);
            self.decode(client)?;
            // If we are behind, read again to detect EOF. Queued frames must not be dropped for a
            // newer one that will never come.
            if !may_be_more && self.decoder.unread().is_empty() && !self.borrower.is_behind() {
                break;
            }
        }
        Ok(())
    }

    fn decode(&mut self, client: &mut Client<'_>) -> Result<()> {
        let Client { options, hello, stats, .. } = client;
        while let Some((message, len)) = match self.held_back.take() {
            None => self.decoder.next()?,
            held_back => held_back,
        } {
            if matches!(&message, FromPublisher::Region(it) if Closing::blocks(&it.legacy_handle)) {
                self.held_back = Some((message, len));
                break;
            }
            let map = |region: &wire::Region| {
                let (greeting, descriptors) =
                    (self.greeting.unwrap_or_default(), &mut self.descriptors);
                let mapping =
                    self.mapper.map(region, greeting, descriptors, options, &self.link)?;
                stats.regions_mapped += u64::from(!region.fences && !mapping.is_absent());
                Ok(mapping)
            };
            match self.borrower.handle(message, len, map)? {
                Reaction::None => {}
                Reaction::Greeted(greeting) => {
                    self.greeting = Some(greeting);
                    let opening = [framing::preamble(), framing::encode(*hello)].concat();
                    self.link.send_with(|bytes| bytes.extend(opening));
                }
                Reaction::Welcomed(delivery) => {
                    self.notices.push_back(SubscriberNotice::Connected(delivery))
                }
                Reaction::Demoted => self.notices.push_back(SubscriberNotice::Demoted),
                Reaction::SawEnd => self.unconfirmed_ends += 1,
                Reaction::Downloaded(failure) => {
                    self.notices.extend(self.mapper.take_notice(true));
                    self.notices.extend(self.mapper.note_download(failure));
                }
            }
        }
        self.notices.extend(self.mapper.take_notice(false));
        self.confirm_ends();
        // A descriptor comes with the first byte of its message, so one may wait for the rest.
        let expected = usize::from(!self.decoder.unread().is_empty());
        require!(self.descriptors.len() <= expected, "it sent a descriptor that no region needs");
        require!(self.link.backlog() <= limits::QUEUED_BYTES, "it does not read what we send");
        Ok(())
    }

    /// The publisher may exit once it is told, so that waits for the downloads.
    fn confirm_ends(&mut self) {
        while self.unconfirmed_ends > 0 && !self.borrower.awaits_download() {
            self.unconfirmed_ends -= 1;
            self.link.send(&wire::EndSeen {});
        }
    }

    fn next(&mut self, client: &mut Client<'_>) -> Result<Polled> {
        if let Some(notice) = self.notices.pop_front() {
            return Ok(Polled::Item(Item::Notice(notice)));
        }
        let (now, options, mut gate) = (os::now(), client.options, None);
        let delivered = loop {
            match self.borrower.step(client.patience, now) {
                Step::Deliver(delivered) => break delivered,
                Step::Skip(sequence) => {
                    // They are released together, so that the publisher answers with its newest frame.
                    self.link.set_batch(usize::MAX);
                    self.link.release(sequence, None);
                }
                Step::AwaitFence(sequence) => {
                    if !self.fence_wait.is_waiting_for(sequence) {
                        log::trace!(
                            "{}: frame {sequence} is still being written",
                            self.link.address()
                        );
                        let frame = self.borrower.awaited();
                        let device = frame.region.context.as_ref().map(Context::device);
                        let is_copied = !options.accepts.allows(&frame.format)
                            || client.device.is_some_and(|wanted| Some(wanted) != device)
                            || client.copies_when_crowded
                                && self.window.is_crowded(frame.message.keep_at_most);
                        gate = client.gates.close(frame, is_copied, &self.link);
                    }
                    if gate.is_some() {
                        break self.borrower.take_awaited();
                    }
                    self.fence_wait.wait_for(sequence, now);
                    return Ok(Polled::Nothing);
                }
                Step::AwaitMessage if self.borrower.is_at_eof() => {
                    self.fence_wait.stop_waiting(now);
                    return self.lost();
                }
                Step::AwaitMessage => {
                    self.fence_wait.stop_waiting(now);
                    return Ok(self.window.check(now));
                }
            }
        };
        self.fence_wait.stop_waiting(now);
        self.link.set_batch(self.batch_after(&delivered, options.window));
        Ok(match delivered {
            Delivered::Frame(frame) => {
                Polled::Item(Item::Frame(self.deliver(*frame, client.stats, now)?.behind(gate)))
            }
            Delivered::Event(event) => {
                self.note(&event);
                Polled::Item(Item::Event(event))
            }
            Delivered::End => Polled::Item(Item::End),
            Delivered::Goodbye | Delivered::Refusal { retry: true, .. } => {
                Polled::Lost(Loss::Stopped)
            }
            Delivered::Failure(reason) => Polled::Failed(reason),
            Delivered::Refusal { reason, retry: false } => return Err(Error::Refused(reason)),
        })
    }

    fn note(&mut self, event: &Event) {
        let starts_stream = event.name == "stream-start";
        if event.describes_frames() || starts_stream {
            let events = Arc::make_mut(self.events.get_or_insert_default());
            let obsolete = if starts_stream {
                Some(Event::STREAM_TAGS_KEY)
            } else {
                event.sticky_key.as_deref()
            };
            events.retain(|known| known.sticky_key.as_deref() != obsolete);
            events.extend((!starts_stream).then(|| event.clone()));
        }
    }

    /// While a lossless subscriber has frames queued, the publisher is ahead, and releases can
    /// share a message. Scarce memory goes back at once.
    fn batch_after(&self, delivered: &Delivered<Arc<Mapping>>, window: u32) -> usize {
        let Delivered::Frame(frame) = delivered else { return 1 };
        let can_wait =
            frame.message.keep_at_most.is_none() && self.delivery() == Some(Delivery::Lossless);
        // A publisher may have no more pictures than it has regions, so keep only a small part.
        let most = frame.format.as_media().map_or(self.borrower.region_count() / 3, |_| usize::MAX);
        let batch = (window as usize / 4).min(most);
        if can_wait && self.borrower.queued_frames() > 0 { batch.max(1) } else { 1 }
    }

    fn lost(&mut self) -> Result<Polled> {
        let Some(fault) = &self.fault else { return Ok(Polled::Lost(Loss::Crashed)) };
        let Some(has_died) = fault.is_due_to_exit(self.link.socket()) else {
            return Ok(Polled::Nothing);
        };
        let error = self.fault.take().filter(|_| !has_died);
        error.map_or_else(|| Ok(self.find_end_reason()), |fault| Err(fault.0))
    }

    /// How the publisher ended, going by the messages that came after the one that we could not use.
    fn find_end_reason(&mut self) -> Polled {
        loop {
            match self.decoder.next() {
                Ok(Some((FromPublisher::End(_), _))) => return Polled::Item(Item::End),
                Ok(Some((FromPublisher::Goodbye(_), _))) => return Polled::Lost(Loss::Stopped),
                Ok(Some((FromPublisher::Failure(it), _))) => {
                    return Polled::Failed(printable(&it.reason));
                }
                Ok(Some(_)) => {}
                Ok(None) => {
                    match self.link.socket().receive(self.decoder.space(), &mut VecDeque::new()) {
                        Ok(Received::Bytes(count)) => self.decoder.fill(count),
                        _ => return Polled::Lost(Loss::Crashed),
                    }
                }
                Err(_) => return Polled::Lost(Loss::Crashed),
            }
        }
    }

    fn deliver(
        &mut self,
        frame: QueuedFrame<Arc<Mapping>>,
        stats: &mut SubscriberStats,
        now: Duration,
    ) -> Result<Frame> {
        let missed = self.borrower.missed_before(&frame);
        let QueuedFrame { message, format, layout, region, .. } = frame;
        let published = Duration::from_nanos(message.published);
        stats.latency = now.saturating_sub(published);
        let loan = Loan::new(region, message.sequence, stats.latency);
        let metas = metas::decode(&message.metas)?;
        stats.dropped = stats.dropped.saturating_add(missed);
        let original = || Identity::original(self.id_of(&message), &format);
        let identity = message.identity.map_or_else(original, Into::into);
        let slot = self.window.take_slot(&format, message.keep_at_most);
        let (timing, events) = (message.timing(), self.events.clone());
        let details = Details {
            format,
            layout,
            timing,
            published,
            metas,
            missed,
            identity,
            received: now,
            events,
        };
        Ok(Frame::new(loan, details, Some(slot)))
    }

    /// A publisher of version 0.1 names no stream, but its process never publishes twice at one moment.
    fn id_of(&self, frame: &wire::Frame) -> FrameId {
        match self.greeting.unwrap_or_default() {
            wire::Greeting { stream: 0, process, .. } => {
                FrameId { stream: process, number: frame.published }
            }
            wire::Greeting { stream, .. } => FrameId { stream, number: frame.sequence },
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.greeting.is_some() {
            for sequence in self.borrower.abandon() {
                self.link.release(sequence, None);
            }
            self.link.send(&wire::Leave { unread: self.borrower.unread() });
            self.link.set_batch(1);
            self.link.socket().stop_receiving();
        }
    }
}
