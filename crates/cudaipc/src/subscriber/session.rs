//! Joins the subscriber's state machine to the socket of one publisher. Nothing here blocks.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use super::connection::{DYING_NAP, DYING_TIME, Polled};
use super::frame::{Creditor, Details, Frame, Loan, Mapping};
use super::link::Link;
use super::pacer::Pacer;
use super::window::{self, FullWindow};
use super::{Accepts, Item, Loss, SubscriberNotice, SubscriberOptions, Wait};
use crate::cuda::Uuid;
use crate::error::require;
use crate::memory::{Import, Ticket};
use crate::os::{self, Received, Socket};
use crate::protocol::borrower::{Announced, Borrower, Delivered, Mapped, Reaction, Step};
use crate::protocol::convert::size;
use crate::protocol::framing::{self, Decoder};
use crate::protocol::metas;
use crate::protocol::wire::{self, FromPublisher};
use crate::{Delivery, Error, MemoryKind, Result, SubscriberStats, limits};

/// The most reads for one look at the queue, so that a flood cannot keep us from returning.
const READS_AT_ONCE: usize = 256;

impl Mapped for Arc<Mapping> {
    fn word(&self, index: u32) -> Option<u32> {
        self.import.memory.word(index)
    }
}

pub(super) struct Session {
    link: Arc<Link>,
    decoder: Decoder,
    descriptors: VecDeque<OwnedFd>,
    borrower: Borrower<Arc<Mapping>>,
    greeting: Option<wire::Greeting>,
    /// News that goes ahead of the queue.
    notices: VecDeque<SubscriberNotice>,
    /// Why we stopped reading, to be told once what came before it is delivered.
    fault: Option<Error>,
    /// When a legacy handle failed to open, while it is unknown whether its publisher is dying.
    suspected_at: Option<Duration>,
    pacer: Pacer,
    full_window: FullWindow,
    /// The last poll found nothing, so the next has to be waited for.
    is_drained: bool,
}

impl Session {
    /// `start` is what has already been read from the socket.
    pub fn new(socket: Arc<Socket>, start: &[u8], options: &SubscriberOptions) -> Result<Self> {
        let mut decoder = Decoder::new(limits::MESSAGE_BYTES);
        decoder.extend(start);
        decoder.read_preamble()?;
        Ok(Self {
            link: Arc::new(Link::new(socket)),
            decoder,
            descriptors: VecDeque::new(),
            borrower: Borrower::new(options.window),
            greeting: None,
            notices: VecDeque::new(),
            fault: None,
            suspected_at: None,
            pacer: Pacer::default(),
            full_window: FullWindow::default(),
            is_drained: false,
        })
    }

    pub fn delivery(&self) -> Option<Delivery> {
        self.borrower.delivery()
    }

    pub fn negotiates(&self) -> bool {
        self.greeting.as_ref().is_some_and(|greeting| greeting.features & wire::NEGOTIATES != 0)
    }

    pub fn missed_at_end(&self) -> u64 {
        self.borrower.missed_at_end()
    }

    pub fn knows_of_newer_frame(&self) -> bool {
        self.missed_at_end() > 0 || self.borrower.is_behind()
    }

    pub fn tell_accepts(&self, accepts: &Accepts) {
        if self.greeting.is_some() {
            self.link.send(&wire::Accepts { caps: accepts.to_caps() });
        }
    }

    pub fn wait(&self, now: Duration) -> Wait<'_> {
        let timeout = self.pacer.nap(now).or(self.full_window.due_in(now));
        let timeout = self.suspected_at.map(|_| DYING_NAP).or(timeout);
        Wait {
            descriptor: self.borrower.wants_input().then(|| self.link.socket.as_fd()),
            writable: self.link.backlog() > 0,
            timeout: if self.is_drained { timeout } else { Some(Duration::ZERO) },
        }
    }

    pub fn poll(
        &mut self,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Result<Polled> {
        if !self.borrower.has_enough()
            && let Err(fault) = self.read(options, stats)
        {
            self.fault = Some(fault);
            self.borrower.hang_up();
        }
        let polled = self.next(options, stats)?;
        self.is_drained = matches!(polled, Polled::Nothing);
        if self.is_drained {
            self.link.set_batch(1);
        }
        Ok(polled)
    }

    fn read(&mut self, options: &SubscriberOptions, stats: &mut SubscriberStats) -> Result<()> {
        for _ in 0..READS_AT_ONCE {
            if !self.borrower.wants_input() {
                // The queue may be full behind a fence, and then no read would find the hang-up.
                if self.link.socket.has_hung_up() {
                    self.borrower.expect_no_fences();
                }
                break;
            }
            let space = self.decoder.space();
            let room = space.len();
            let count = match self.link.socket.receive(space, &mut self.descriptors)? {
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
            self.decode(options, stats)?;
            // One that is behind looks for a hang-up, lest it give up its queue for nothing.
            if !may_be_more && self.decoder.unread().is_empty() && !self.borrower.is_behind() {
                break;
            }
        }
        Ok(())
    }

    fn decode(&mut self, options: &SubscriberOptions, stats: &mut SubscriberStats) -> Result<()> {
        while let Some((message, len)) = self.decoder.next()? {
            let map = |region: &wire::Region| {
                let process = self.greeting.as_ref().map_or(0, |greeting| greeting.process);
                let ticket = ticket(region, process, &mut self.descriptors)?;
                let import =
                    Import::new(ticket, size(region.size), |gpu| options.context_for(gpu))?;
                stats.regions_mapped += u64::from(!region.fences);
                Ok(Mapping::new(region.id, size(region.size), import, self.link.clone()))
            };
            match self.borrower.handle(message, len, map)? {
                Reaction::None => {}
                Reaction::Greeted(greeting) => {
                    self.greeting = Some(greeting);
                    self.say_hello(options);
                }
                Reaction::Welcomed(delivery) => {
                    self.notices.push_back(SubscriberNotice::Connected(delivery))
                }
                Reaction::Demoted => self.notices.push_back(SubscriberNotice::Demoted),
                Reaction::SawEnd => self.link.send(&wire::EndSeen {}),
            }
        }
        // A descriptor comes with the first byte of its message, so one may wait for the rest.
        let expected = usize::from(!self.decoder.unread().is_empty());
        require!(self.descriptors.len() <= expected, "it sent a descriptor that no region needs");
        require!(self.link.backlog() <= limits::QUEUED_BYTES, "it does not read what we send");
        Ok(())
    }

    fn say_hello(&self, options: &SubscriberOptions) {
        let hello = wire::Hello {
            name: options.name.clone().unwrap_or_else(os::process_name).chars().take(64).collect(),
            window: options.window,
            latest: options.delivery == Delivery::Latest,
            accepts: options.accepts.to_caps(),
            polls: !options.busy_poll.is_zero(),
            ..wire::Hello::default()
        };
        self.link.send_bytes(&[framing::preamble(), framing::encode(&hello)].concat());
    }

    fn next(&mut self, options: &SubscriberOptions, stats: &mut SubscriberStats) -> Result<Polled> {
        if let Some(notice) = self.notices.pop_front() {
            return Ok(Polled::Item(Item::Notice(notice)));
        }
        let now = os::now();
        let delivered = loop {
            match self.borrower.step(options.patience, now) {
                Step::Deliver(delivered) => break delivered,
                Step::Skip(sequence) => {
                    // All at once, so that the publisher answers with its newest frame.
                    self.link.set_batch(usize::MAX);
                    self.link.release(sequence, None);
                }
                Step::AwaitFence(sequence) => {
                    self.pacer.wait_for(sequence, now);
                    return Ok(Polled::Nothing);
                }
                Step::AwaitMessage if self.borrower.is_gone() => return self.lost(now),
                Step::AwaitMessage => {
                    self.pacer.stop_waiting(now);
                    return Ok(self.full_window.check(self.link.held(), options.window, now));
                }
            }
        };
        self.pacer.stop_waiting(now);
        self.full_window = FullWindow::default();
        self.link.set_batch(self.batch_after(&delivered, options.window));
        Ok(match delivered {
            Delivered::Frame(frame) => {
                Polled::Item(Item::Frame(self.lend(*frame, options, stats, now)?))
            }
            Delivered::Event(event) => Polled::Item(Item::Event(event)),
            Delivered::End => Polled::Item(Item::End),
            Delivered::Goodbye | Delivered::Refusal { retry: true, .. } => {
                Polled::Lost(Loss::Stopped)
            }
            Delivered::Refusal { reason, retry: false } => return Err(Error::Refused(reason)),
        })
    }

    /// While a lossless subscriber has frames queued, the publisher is ahead, and releases can
    /// share a message. Scarce memory goes back at once.
    fn batch_after(&self, delivered: &Delivered<Arc<Mapping>>, window: u32) -> usize {
        let is_plentiful =
            matches!(delivered, Delivered::Frame(it) if it.message.keep_at_most.is_none());
        let can_wait = is_plentiful && self.delivery() == Some(Delivery::Lossless);
        // A publisher may have no more frames than it has regions, so keep only a small part.
        let batch = (window as usize / 4).min(self.borrower.region_count() / 3);
        if can_wait && self.borrower.queued_frames() > 0 { batch.max(1) } else { 1 }
    }

    fn lost(&mut self, now: Duration) -> Result<Polled> {
        // A legacy handle dies with the process that made it, a moment before its socket does.
        if matches!(self.fault, Some(Error::Unsupported { kind: MemoryKind::Legacy, .. })) {
            if self.link.socket.has_hung_up() {
                self.fault = None;
                return Ok(self.last_words());
            }
            if now - *self.suspected_at.get_or_insert(now) < DYING_TIME {
                return Ok(Polled::Nothing);
            }
        }
        self.fault.take().map_or(Ok(Polled::Lost(Loss::Crashed)), Err)
    }

    /// How the publisher went, going by what it sent that we could not use.
    fn last_words(&mut self) -> Polled {
        loop {
            match self.decoder.next() {
                Ok(Some((FromPublisher::End(_), _))) => return Polled::Item(Item::End),
                Ok(Some((FromPublisher::Goodbye(_), _))) => return Polled::Lost(Loss::Stopped),
                Ok(Some(_)) => {}
                Ok(None) => {
                    match self.link.socket.receive(self.decoder.space(), &mut VecDeque::new()) {
                        Ok(Received::Bytes(count)) => self.decoder.fill(count),
                        _ => return Polled::Lost(Loss::Crashed),
                    }
                }
                Err(_) => return Polled::Lost(Loss::Crashed),
            }
        }
    }

    fn lend(
        &mut self,
        frame: Announced<Arc<Mapping>>,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
        now: Duration,
    ) -> Result<Frame> {
        let Announced { message, format, layout, region, .. } = frame;
        let published = Duration::from_nanos(message.published);
        stats.latency = now.saturating_sub(published);
        let loan =
            Loan { mapping: region, sequence: message.sequence, latency: Some(stats.latency) };
        let metas = metas::decode(&message.metas)?;
        let missed = self.borrower.missed_before(message.sequence);
        stats.dropped = stats.dropped.saturating_add(missed);
        let crowds_window =
            window::is_crowded(self.link.hold(), options.window, message.keep_at_most);
        let timing = message.timing();
        Ok(Frame::new(
            loan,
            Details { format, layout, timing, published, metas, missed, crowds_window },
        ))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.greeting.is_some() {
            self.borrower
                .abandon()
                .into_iter()
                .for_each(|sequence| self.link.release(sequence, None));
            self.link.send(&wire::Leave { unread: self.borrower.unread() });
            self.link.set_batch(1);
        }
    }
}

/// What to map a region by.
fn ticket(
    region: &wire::Region,
    process: u64,
    descriptors: &mut VecDeque<OwnedFd>,
) -> Result<Ticket> {
    let lacks = |what: &str| Error::Protocol(format!("region {} came without {what}", region.id));
    let mut descriptor = || descriptors.pop_front().ok_or_else(|| lacks("a descriptor"));
    let gpu = || region.gpu[..].try_into().map(Uuid).map_err(|_| lacks("a GPU"));
    Ok(
        match MemoryKind::from_wire(region.kind)
            .ok_or_else(|| lacks("a kind that this version knows"))?
        {
            MemoryKind::Mmap => Ticket::Mmap(gpu()?, descriptor()?),
            MemoryKind::Pinned => Ticket::Pinned(gpu()?, descriptor()?),
            MemoryKind::Host => Ticket::Host(descriptor()?),
            MemoryKind::Legacy => Ticket::Legacy {
                gpu: gpu()?,
                handle: region.legacy_handle[..].try_into().map_err(|_| lacks("a handle"))?,
                name: (process, region.id),
            },
        },
    )
}
