//! Reads the `cudaipcsink` of GStreamer's nvcodec plugin. `docs/protocol.md` lists what differs.

mod loans;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use loans::Loans;

use super::connection::{DYING_TIME, Fault, POLL_INTERVAL, Polled};
use super::frame::{Details, Frame};
use super::link::Link;
use super::mapping::{Loan, Mapping, ReleaseSink};
use super::window::Window;
use super::{Item, Loss, SubscriberNotice, SubscriberOptions, Wait};
use crate::cuda::{Context, Device};
use crate::error::require;
use crate::memory::{Closing, Import, Memory};
use crate::os::{self, Received};
use crate::protocol::nvcodec::{Handle, Message, Reader, SinkFrame};
use crate::retry::RETRY;
use crate::{Address, Delivery, Error, Result, SubscriberStats, limits};

enum Phase {
    Open(Arc<Loans>),
    /// A handle failed to open, as it does when its sink is dying.
    Faulted(Arc<Loans>, Fault),
    /// It hung up at that time. A sink that stops says so only to those who are asking for a frame,
    /// but it also removes its socket file, which one that crashes does not.
    HungUp(Duration),
    /// It may stay for its loans, and would give a new connection its last frame again.
    Ended,
}

pub(super) struct Session {
    phase: Phase,
    reader: Reader,
    descriptors: VecDeque<os::Handle>,
    /// A frame whose legacy handle equals one that is still being closed.
    held_back: Option<SinkFrame>,
    address: Address,
    /// Together, these tell this sink from all others.
    pid: Option<u32>,
    socket_file: Option<u64>,
    /// The context in which its memory was found to open.
    context: Option<Context>,
    regions: u64,
    window: Window,
    /// How long until the next poll is due, whatever the socket does.
    sleep: Option<Duration>,
}

impl Session {
    /// `start` is what has already been read from the socket.
    pub(super) fn new(link: Link, start: &[u8], options: &SubscriberOptions) -> Self {
        let (address, mut reader) = (link.address().clone(), Reader::default());
        reader.inbox.extend(start);
        Self {
            phase: Phase::Open(Arc::new(Loans::new(link))),
            reader,
            descriptors: VecDeque::new(),
            held_back: None,
            pid: None,
            socket_file: address.socket_file(),
            address,
            context: None,
            regions: 0,
            window: Window::new(options.window),
            sleep: None,
        }
    }

    pub(super) fn wait(&self) -> Wait<'_> {
        let descriptor = match &self.phase {
            Phase::Open(loans) if self.held_back.is_none() => Some(os::borrow(loans.link.socket())),
            _ => None,
        };
        Wait::new(descriptor, self.sleep)
    }

    pub(super) fn poll(
        &mut self,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Result<Polled> {
        self.sleep = Some(Duration::ZERO);
        match &self.phase {
            Phase::Open(loans) => return self.exchange(&loans.clone(), options, stats),
            Phase::Faulted(loans, fault) => match fault.is_due_to_exit(loans.link.socket()) {
                None => self.sleep = Some(POLL_INTERVAL),
                Some(has_died) => {
                    match std::mem::replace(&mut self.phase, Phase::HungUp(os::now())) {
                        Phase::Faulted(_, fault) if !has_died => return Err(fault.0),
                        _ => {}
                    }
                }
            },
            Phase::HungUp(_) if self.pid.is_some() && self.address.lacks_its_file() => {
                return Ok(self.end());
            }
            Phase::HungUp(at) if self.pid.is_none() || os::now() - *at >= DYING_TIME => {
                return Ok(Polled::Lost(Loss::Crashed));
            }
            Phase::HungUp(_) => self.sleep = Some(POLL_INTERVAL),
            Phase::Ended if !options.reconnect || !self.is_still_there() => {
                return Ok(Polled::Lost(Loss::Stopped));
            }
            Phase::Ended => self.sleep = Some(*RETRY.end()),
        }
        Ok(Polled::Nothing)
    }

    fn is_still_there(&self) -> bool {
        self.socket_file.is_some() && self.address.socket_file() == self.socket_file
    }

    /// Lets go of the link at once, since the sink cannot stop until that closes.
    fn end(&mut self) -> Polled {
        self.phase = Phase::Ended;
        Polled::Item(Item::End)
    }

    fn exchange(
        &mut self,
        loans: &Arc<Loans>,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Result<Polled> {
        if let Some(frame) = self.held_back.take() {
            return Ok(self.deliver(frame, loans, options, stats));
        }
        // Asking no sooner than the caller does gets it the newest frame.
        let has_room = loans.count() < options.window;
        if has_room && let Some(request) = self.reader.ask() {
            loans.send(request);
        }
        require!(loans.link.backlog() <= limits::REQUEST_BYTES, "it does not read what we send");

        let mut message = self.reader.read()?;
        if message.is_none() {
            match loans.link.socket().receive(self.reader.inbox.space(), &mut self.descriptors)? {
                Received::Bytes(count) => self.reader.inbox.fill(count),
                Received::HangUp => self.phase = Phase::HungUp(os::now()),
                Received::Nothing => self.sleep = (!has_room).then_some(POLL_INTERVAL),
            }
            message = self.reader.read()?;
        }
        let expected = usize::from(match &message {
            Some(Message::Frame(frame)) => matches!(frame.handle, Handle::Mmap(_)),
            _ => false,
        });
        require!(self.descriptors.len() <= expected, "it sent a descriptor that no frame needs");

        Ok(match message {
            None if self.reader.awaits_answer() => Polled::Nothing,
            None => self.window.check(os::now()),
            Some(Message::Hello { pid }) => {
                self.pid = Some(pid);
                Polled::Item(Item::Notice(SubscriberNotice::Connected(Delivery::Latest)))
            }
            Some(Message::Frame(frame)) => self.deliver(frame, loans, options, stats),
            Some(Message::End) => self.end(),
        })
    }

    fn deliver(
        &mut self,
        frame: SinkFrame,
        loans: &Arc<Loans>,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Polled {
        if matches!(frame.handle, Handle::Legacy(handle) if Closing::blocks(&handle)) {
            (self.held_back, self.sleep) = (Some(frame), Some(POLL_INTERVAL));
            return Polled::Nothing;
        }
        let SinkFrame { handle, size, format, layout, timing, metas, sequence, missed } = frame;
        stats.dropped = stats.dropped.saturating_add(missed);
        if matches!(handle, Handle::Legacy(_)) && loans.link.socket().has_hung_up() {
            // It may have freed that memory, and the handle may now name some other.
            stats.dropped = stats.dropped.saturating_add(1);
            return Polled::Nothing;
        }
        let published = os::now();
        self.regions += 1;
        loans.add(self.regions, handle);
        let memory = match self.import(handle, size, options) {
            Ok(memory) => memory,
            Err(error) => {
                loans.unmapped(self.regions);
                stats.dropped = stats.dropped.saturating_add(1);
                self.phase = Phase::Faulted(loans.clone(), Fault(error, os::now()));
                return Polled::Nothing;
            }
        };
        stats.regions_mapped += 1;
        stats.latency = os::now() - published;

        let origin = Some((self.regions, loans.clone() as _));
        let mapping = Mapping::new(memory, self.context.clone(), size, origin);
        // All of the sink's subscribers see the same process and the same time for a frame.
        let number = timing.origin.map_or(sequence, crate::protocol::convert::nanoseconds);
        let id = crate::FrameId { stream: self.pid.unwrap_or(0).into(), number };
        let (identity, received) = (crate::Identity::original(id, &format), published);
        let slot = Some(self.window.take_slot(&format, None));
        let details = Details {
            format,
            layout,
            timing,
            published,
            metas,
            missed,
            identity,
            received,
            events: None,
        };
        Polled::Item(Item::Frame(Frame::new(
            Loan::new(mapping, sequence, stats.latency),
            details,
            slot,
        )))
    }

    /// The sink names no GPU, so its first frame is tried on each.
    fn import(
        &mut self,
        handle: Handle,
        size: usize,
        options: &SubscriberOptions,
    ) -> Result<Arc<Memory>> {
        let descriptor = self.descriptors.pop_front();
        let is_complete = descriptor.is_some() || matches!(handle, Handle::Legacy(_));
        require!(is_complete, "its frame came without a descriptor");
        let name = (self.socket_file.unwrap_or(0), self.pid.unwrap_or(0).into());
        let open = |context: &Context| match (handle, &descriptor) {
            (Handle::Legacy(handle), _) => Import::Legacy(context, handle, name).map(size),
            (Handle::Mmap(_), Some(descriptor)) => Import::Mmap(context, descriptor).map(size),
            (Handle::Mmap(_), None) => unreachable!("this was checked above"),
        };
        if let Some(context) = &self.context {
            return open(context);
        }
        let mut first_error = None;
        for device in Device::all()? {
            match options.context_for(device.uuid()).and_then(|it| Ok((open(&it)?, it))) {
                Ok((memory, context)) => {
                    self.context = Some(context);
                    return Ok(memory);
                }
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            Error::NoDevice(
                "nvcodec's sink sends GPU frames, and this process sees no GPU; give it one".into(),
            )
        }))
    }
}
