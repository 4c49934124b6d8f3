//! Reads the `cudaipcsink` of GStreamer's nvcodec plugin. `docs/protocol.md` lists what differs.

mod link;

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use link::Link;

use super::connection::{DYING_NAP, DYING_TIME, Polled};
use super::frame::{Creditor, Details, Frame, Loan, Mapping};
use super::window::{self, FullWindow};
use super::{Item, Loss, SubscriberNotice, SubscriberOptions, Wait};
use crate::cuda::{Context, Device};
use crate::error::require;
use crate::memory::{Import, Ticket};
use crate::os::{self, Received, Socket};
use crate::protocol::nvcodec::{Handle, Offered, Reader, Said};
use crate::{Address, Delivery, Error, MemoryKind, Result, SubscriberStats, limits};

/// How long a sink that has hung up gets to remove its socket, which shows that it did not crash.
const STOP_TIME: Duration = Duration::from_millis(500);
/// How often to look for room in a full window. Making room wakes nobody.
const ROOM_INTERVAL: Duration = Duration::from_millis(2);
/// How often to look whether the socket is still there.
const FILE_INTERVAL: Duration = Duration::from_millis(50);

enum Phase {
    Open(Arc<Link>),
    /// A legacy handle failed to open at that time, as it does when its sink is dying.
    Suspected(Arc<Link>, Duration, Option<Error>),
    /// It hung up at that time. A sink that stops says so only to those who are asking for a frame.
    HungUp(Duration),
    /// It may stay for its loans, and would give a new connection its last frame again.
    Ended,
}

pub(super) struct Session {
    phase: Phase,
    reader: Reader,
    descriptors: VecDeque<OwnedFd>,
    address: Address,
    /// Together, these tell this sink from all others.
    pid: Option<u32>,
    socket_file: Option<u64>,
    /// The context in which its memory was found to open.
    context: Option<Context>,
    regions: u64,
    full_window: FullWindow,
    /// How long until the next poll is due, whatever the socket does.
    nap: Option<Duration>,
}

impl Session {
    /// `start` is what has already been read from the socket.
    pub fn new(socket: Arc<Socket>, start: &[u8], address: &Address) -> Self {
        let mut reader = Reader::default();
        reader.inbox.extend(start);
        Self {
            phase: Phase::Open(Arc::new(Link::new(socket))),
            reader,
            descriptors: VecDeque::new(),
            address: address.clone(),
            pid: None,
            socket_file: address.socket_file(),
            context: None,
            regions: 0,
            full_window: FullWindow::default(),
            nap: None,
        }
    }

    pub fn wait(&self) -> Wait<'_> {
        let link = if let Phase::Open(link) = &self.phase { Some(link) } else { None };
        Wait {
            descriptor: link.map(|link| link.socket.as_fd()),
            writable: link.is_some_and(|link| link.backlog() > 0),
            timeout: self.nap,
        }
    }

    pub fn poll(
        &mut self,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Result<Polled> {
        self.nap = Some(Duration::ZERO);
        if let Phase::Suspected(link, since, error) = &mut self.phase {
            if link.socket.has_hung_up() {
                self.phase = Phase::HungUp(os::now());
            } else if let Some(error) = error.take_if(|_| os::now() - *since >= DYING_TIME) {
                return Err(error);
            }
        }
        match &self.phase {
            Phase::Open(link) => return self.converse(&link.clone(), options, stats),
            Phase::Suspected(..) => self.nap = Some(DYING_NAP),
            Phase::HungUp(_) if self.pid.is_none() => return Ok(Polled::Lost(Loss::Crashed)),
            Phase::HungUp(_) if self.address.lacks_its_file() => {
                return Ok(self.end());
            }
            Phase::HungUp(at) if os::now() - *at >= STOP_TIME => {
                return Ok(Polled::Lost(Loss::Crashed));
            }
            Phase::Ended if !options.reconnect || !self.is_still_there() => {
                return Ok(Polled::Lost(Loss::Stopped));
            }
            Phase::HungUp(_) | Phase::Ended => self.nap = Some(FILE_INTERVAL),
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

    fn converse(
        &mut self,
        link: &Arc<Link>,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Result<Polled> {
        // Asking no sooner than the caller does gets it the newest frame.
        let has_room = link.loans() < options.window;
        link.send(if has_room { self.reader.ask() } else { None });
        require!(link.backlog() <= limits::REQUEST_BYTES, "it does not read what we send");

        let mut said = self.reader.read()?;
        if said.is_none() {
            match link.socket.receive(self.reader.inbox.space(), &mut self.descriptors)? {
                Received::Bytes(count) => self.reader.inbox.fill(count),
                Received::HangUp => self.phase = Phase::HungUp(os::now()),
                Received::Nothing => self.nap = (!has_room).then_some(ROOM_INTERVAL),
            }
            said = self.reader.read()?;
        }
        let expected = usize::from(match &said {
            Some(Said::Frame(frame)) => matches!(frame.handle, Handle::Mmap(_)),
            _ => false,
        });
        require!(self.descriptors.len() <= expected, "it sent a descriptor that no frame needs");

        let held = link.held.load(Ordering::Relaxed);
        Ok(match said {
            None if self.reader.awaits_answer() => Polled::Nothing,
            None => self.full_window.check(held, options.window, os::now()),
            Some(Said::Hello { pid }) => {
                self.pid = Some(pid);
                Polled::Item(Item::Notice(SubscriberNotice::Connected(Delivery::Latest)))
            }
            Some(Said::Frame(frame)) => self.lend(frame, link, options, stats)?,
            Some(Said::End) => self.end(),
        })
    }

    fn lend(
        &mut self,
        frame: Offered,
        link: &Arc<Link>,
        options: &SubscriberOptions,
        stats: &mut SubscriberStats,
    ) -> Result<Polled> {
        let Offered { handle, size, format, layout, timing, metas, sequence, missed } = frame;
        if matches!(handle, Handle::Legacy(_)) && link.socket.has_hung_up() {
            // It may have freed that memory, and the handle may now name some other.
            stats.dropped = stats.dropped.saturating_add(missed).saturating_add(1);
            return Ok(Polled::Nothing);
        }
        let published = os::now();
        self.full_window = FullWindow::default();
        self.regions += 1;
        link.borrow(self.regions, handle);
        stats.dropped = stats.dropped.saturating_add(missed);

        let import = match self.import(handle, size, options) {
            Ok(import) => import,
            Err(error) => {
                link.unmapped(self.regions);
                stats.dropped = stats.dropped.saturating_add(1);
                if !matches!(error, Error::Unsupported { kind: MemoryKind::Legacy, .. }) {
                    return Err(error);
                }
                self.phase = Phase::Suspected(link.clone(), os::now(), Some(error));
                return Ok(Polled::Nothing);
            }
        };
        stats.regions_mapped += 1;
        stats.latency = os::now() - published;

        let mapping = Mapping::new(self.regions, size, import, link.clone());
        let held = link.held.fetch_add(1, Ordering::Relaxed);
        let crowds_window = window::is_crowded(held, options.window, None);
        Ok(Polled::Item(Item::Frame(Frame::new(
            Loan { mapping, sequence, latency: Some(stats.latency) },
            Details { format, layout, timing, published, metas, missed, crowds_window },
        ))))
    }

    /// The sink names no GPU, so its first frame is tried on each.
    fn import(
        &mut self,
        handle: Handle,
        size: usize,
        options: &SubscriberOptions,
    ) -> Result<Import> {
        let descriptor = self.descriptors.pop_front();
        require!(
            descriptor.is_some() || matches!(handle, Handle::Legacy(_)),
            "its frame came without a descriptor"
        );
        let name = (self.socket_file.unwrap_or(0), self.pid.unwrap_or(0).into());
        let open = |context: Context| {
            let gpu = context.device().uuid();
            let ticket = match (handle, &descriptor) {
                (Handle::Legacy(handle), _) => Ticket::Legacy { gpu, handle, name },
                (Handle::Mmap(_), descriptor) => {
                    let copy = descriptor.as_ref().expect("checked above").try_clone();
                    Ticket::Mmap(gpu, copy.map_err(Error::os("receive a descriptor"))?)
                }
            };
            Import::new(ticket, size, |_| Ok(context))
        };
        if let Some(context) = &self.context {
            return open(context.clone());
        }
        let mut first_error = None;
        for device in Device::all()? {
            match options.context_for(device.uuid()).and_then(open) {
                Ok(import) => {
                    self.context.clone_from(&import.context);
                    return Ok(import);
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
