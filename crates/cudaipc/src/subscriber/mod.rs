//! The end that reads the frames.

mod accepts;
mod adapt;
mod connection;
mod device;
mod fence_wait;
mod frame;
mod gate;
mod item;
mod link;
mod mapper;
mod mapping;
mod nvcodec;
mod observe;
mod options;
mod results;
mod search;
mod selector;
mod session;
mod silence;
mod wait;
mod window;

use std::sync::atomic::{AtomicU64, Ordering};

pub use accepts::Accepts;
pub use adapt::Convert;
use connection::{Client, Connection, Polled};
use device::Destination;
pub use frame::Frame;
use gate::Gates;
pub use item::{Item, Loss, SubscriberNotice};
use link::Link;
pub use observe::{observe, observe_all, observe_status};
pub use options::{ContextSource, SubscriberOptions, WaitOn};
use results::Join;
pub use results::ResultsOptions;
use search::Search;
pub use selector::Selector;
use session::Session;
use silence::Silence;
pub use wait::{Interrupter, Wait};

use crate::cuda::Context;
use crate::protocol::rate::Decimator;
use crate::protocol::wire::{self, PublisherFeature, SubscriberFeature};
use crate::retry::RateLimit;
use crate::{
    Address, Copies, Delivery, Error, Explain, MemoryKind, Readers, Result, SubscriberStats, Waits,
    limits, os,
};

/// Receives the frames of whichever publisher is at an address.
///
/// It connects, reads and reconnects only while it is being called. Frames stay valid after it is
/// dropped.
pub struct Subscriber {
    address: Address,
    pub(crate) options: SubscriberOptions,
    connection: Option<Connection>,
    search: Search,
    /// What the next publisher is told. A kind of memory that has failed to map is taken out.
    hello: wire::Hello,
    /// For publishers that send every frame, whatever the rate.
    decimator: Decimator,
    pub(crate) converter: Option<Box<dyn Convert>>,
    destination: Option<Destination>,
    progress: Progress,
    ignores_eos: bool,
    copies_when_crowded: bool,
    gates: Gates,
    join: Option<Box<Join>>,
    silence: Silence,
    /// No buffer of media can be decoded until the next key frame.
    needs_key_frame: bool,
    /// What waits behind a notice: a frame that it is about, or an end that must not overtake it.
    next: Option<Result<Item>>,
    /// Frames given back unused, and those missed before them, since the last one that was used.
    skipped: u64,
    stats: SubscriberStats,
    copies: Copies,
    warnings: RateLimit,
    interrupter: Interrupter,
    /// A number that no other subscriber has, and one that changes with what it has to wait for.
    revision: (u64, u64),
}

/// How far the present publisher's stream has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NoFrame,
    Frames,
    /// It has ended, and the caller has not been told.
    EndIgnored,
    Ended,
}

impl Subscriber {
    /// A subscriber that is not connected yet.
    pub fn new(address: &Address, options: SubscriberOptions) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (window, widest) = (options.window, limits::WINDOW);
        if !(1..=widest).contains(&window) {
            return Err(Error::Invalid(format!(
                "a window of {window} frames is not possible; choose from 1 to {widest}"
            )));
        }
        options.accepts.check()?;
        let kinds: u64 = MemoryKind::ALL.into_iter().map(MemoryKind::feature_bit).sum();
        let features = SubscriberFeature::ListsMemoryKinds as u64
            | SubscriberFeature::ReadsOmitted as u64
            | SubscriberFeature::ReadsMedia as u64;
        let hello = wire::Hello {
            features: features | kinds,
            name: options.name.clone().unwrap_or_else(os::process_name).chars().take(64).collect(),
            window,
            latest: options.delivery == Delivery::Latest,
            accepts: options.accepts.to_caps(),
            polls: !options.busy_poll.is_zero(),
            ..wire::Hello::default()
        };
        let interrupter = Interrupter::new()?;
        Ok(Self {
            address: address.clone(),
            options,
            connection: None,
            search: Search::default(),
            hello,
            decimator: Decimator::default(),
            converter: None,
            destination: None,
            progress: Progress::NoFrame,
            ignores_eos: false,
            copies_when_crowded: false,
            gates: Gates::new(interrupter.clone()),
            join: None,
            silence: Silence::default(),
            needs_key_frame: true,
            next: None,
            skipped: 0,
            stats: SubscriberStats::default(),
            copies: Copies::default(),
            warnings: RateLimit::default(),
            interrupter,
            revision: (NEXT_ID.fetch_add(1, Ordering::Relaxed), 0),
        })
    }

    /// The next item, if there is one now. If not, [`wait`](Self::wait) tells when to try again.
    pub fn try_recv(&mut self) -> Result<Option<Item>> {
        self.revision.1 += 1;
        let outcome = self.next_in_order();
        let outcome = self.mind_silence(outcome);
        match &outcome {
            Ok(None) => {}
            Ok(Some(Item::Frame(frame))) => {
                log::trace!("{}: received {frame:?}, and missed {}", self.address, frame.dropped())
            }
            Ok(Some(Item::Event(it))) => {
                log::debug!("{}: received the event {}", self.address, crate::printable(&it.name))
            }
            Ok(Some(Item::End)) => log::debug!("{}: the stream has ended", self.address),
            Ok(Some(Item::Notice(notice))) => log::debug!("{}: {notice}", self.address),
            Err(error) => log::debug!("{}: {error}", self.address),
        }
        outcome
    }

    fn next_in_order(&mut self) -> Result<Option<Item>> {
        if let Some(notice) = self.gates.next_notice() {
            return Ok(Some(Item::Notice(notice)));
        } else if self.next.is_none() {
            match self.advance().or_else(|error| self.after_error(error)) {
                outcome @ Ok(None | Some(Item::Frame(_) | Item::Event(_))) => return outcome,
                outcome if self.next.is_some() => return outcome,
                outcome => self.next = outcome.transpose(),
            }
        }
        if self.is_held_by_gates() { Ok(None) } else { self.next.take().transpose() }
    }

    /// A caller may stop at an end, a loss or an error, so it first hears of its incomplete frames.
    fn is_held_by_gates(&self) -> bool {
        self.gates.are_pending() && !matches!(self.next, None | Some(Ok(Item::Frame(_))))
    }

    fn advance(&mut self) -> Result<Option<Item>> {
        if let Some(join) = &mut self.join {
            match join.poll(os::now()) {
                Some(Item::Frame(frame)) => return self.adapt(frame),
                None if !join.is_holding() => {}
                other => return Ok(other),
            }
        }
        if self.connection.is_none() {
            self.connect()?;
        }
        let Some(connection) = &mut self.connection else { return self.keep_searching() };
        let Self { options, hello, stats, gates, join, copies_when_crowded, .. } = self;
        let patience = join.iter().fold(options.patience, |own, it| own.saturating_add(it.delay()));
        match connection.poll(&mut Client {
            options,
            patience,
            copies_when_crowded: *copies_when_crowded,
            device: self.destination.as_ref().map(|it| it.device),
            hello,
            stats,
            gates,
        })? {
            Polled::Nothing => self.keep_searching(),
            Polled::Item(Item::Frame(frame)) => {
                self.progress = Progress::Frames;
                let Some(join) = &mut self.join else { return self.adapt(frame) };
                join.hold(frame, os::now());
                self.advance()
            }
            Polled::Item(Item::End) if self.ignores_eos => {
                self.progress = Progress::EndIgnored;
                Ok(None)
            }
            Polled::Item(item) => {
                if let Item::Notice(SubscriberNotice::Connected(_)) = item {
                    self.search.end();
                    (self.progress, self.needs_key_frame) = (Progress::NoFrame, true);
                    self.stats.connections += 1;
                } else if let Item::End = item {
                    self.progress = Progress::Ended;
                }
                Ok(Some(item))
            }
            Polled::Lost(loss) => self.after_loss(loss),
            Polled::Failed(reason) => {
                self.leave();
                if self.options.reconnect {
                    return Ok(self.warn(SubscriberNotice::PublisherFailed(reason)));
                }
                Err(Error::PublisherFailed { address: self.address.clone(), reason })
            }
        }
    }

    fn connect(&mut self) -> Result<()> {
        if let Some(socket) = self.search.connect(&self.address, os::now())? {
            let publisher = socket.credentials()?;
            self.options.trust.check(&self.address, &publisher)?;
            let is_this_process = publisher.pid == std::process::id();
            let link = Link::new(socket, self.address.clone());
            self.connection = Some(Connection::Silent { link, is_this_process });
        }
        Ok(())
    }

    fn keep_searching(&mut self) -> Result<Option<Item>> {
        let Some(since) = self.search.since else { return Ok(None) };
        if let Some(waited) = self.options.connection_timeout.filter(|it| os::now() - since >= *it)
        {
            return Err(Error::NoPublisher { address: self.address.clone(), waited });
        }
        let is_news = self.search.is_absence_news();
        Ok(is_news.then(|| Item::Notice(SubscriberNotice::Waiting(self.address.clone()))))
    }

    fn after_loss(&mut self, loss: Loss) -> Result<Option<Item>> {
        self.leave();
        if self.search.since.is_some() {
            // It never got as far as serving us.
            return self.keep_searching();
        }
        // The next publisher may have memory that the last did not.
        self.hello.features |= MemoryKind::Legacy.feature_bit();
        let gone = |loss| Err(Error::Disconnected { address: self.address.clone(), loss });
        match (self.options.reconnect, self.progress, loss) {
            (true, Progress::Ended | Progress::EndIgnored, _) => Ok(None),
            (true, ..) => Ok(self.warn(SubscriberNotice::Lost(loss))),
            (false, Progress::Ended, _) => gone(Loss::Stopped),
            (false, Progress::EndIgnored, _) | (false, _, Loss::Stopped) => {
                self.progress = Progress::Ended;
                Ok(Some(Item::End))
            }
            (false, _, Loss::Crashed) => gone(loss),
        }
    }

    /// A publisher that keeps going away without giving a frame is told of once a second.
    fn warn(&mut self, notice: SubscriberNotice) -> Option<Item> {
        let is_due = self.progress != Progress::NoFrame || self.warnings.allows(os::now());
        is_due.then_some(Item::Notice(notice))
    }

    /// A publisher that downloads no frames may have a choice between lending legacy memory and
    /// copying it, so the first handle that does not open leads to one more try.
    fn after_error(&mut self, error: Error) -> Result<Option<Item>> {
        let may_help =
            self.options.reconnect && self.publisher_has(PublisherFeature::ReadsMemoryKinds);
        self.leave();
        self.search.end();
        let Error::Unsupported { kind, .. } = error else { return Err(error) };
        let was_listed = self.hello.features & kind.feature_bit() != 0;
        self.hello.features &= !kind.feature_bit();
        if may_help && was_listed && kind == MemoryKind::Legacy {
            return Ok(Some(Item::Notice(SubscriberNotice::CannotMap(error.cause()))));
        }
        Err(error)
    }

    fn leave(&mut self) {
        let missed = self.session().map_or(0, Session::missed_at_end);
        self.stats.dropped = self.stats.dropped.saturating_add(missed);
        if self.connection.take().is_some() {
            self.search.note_loss(os::now());
        }
    }

    /// Leaves the publisher, which then never waits for this subscriber. Frames stay valid, and the
    /// next call for an item connects again.
    pub fn disconnect(&mut self) {
        if let Some(frame) = self.join.as_mut().and_then(|join| join.disconnect()) {
            self.stats.received += 1;
            self.skip(frame);
        }
        self.leave();
        self.search = Search::default();
        self.revision.1 += 1;
    }

    /// Leaves the publisher, and reads the stream at another address from now on.
    pub fn set_address(&mut self, address: &Address) {
        self.disconnect();
        self.address = address.clone();
    }

    /// Where it reads from.
    pub fn address(&self) -> &Address {
        &self.address
    }

    fn session(&self) -> Option<&Session> {
        self.connection.as_ref()?.ours()
    }

    fn publisher_has(&self, feature: PublisherFeature) -> bool {
        self.session().is_some_and(|session| session.publisher_has(feature))
    }

    pub(crate) fn has_newer_frame(&self) -> bool {
        self.session().is_some_and(Session::knows_of_newer_frame)
    }

    /// While set, the end of a stream is passed over, as suits a publisher that loops. A subscriber
    /// that does not reconnect still ends when its publisher stops.
    pub fn set_ignore_eos(&mut self, ignore: bool) {
        self.ignores_eos = ignore;
    }

    /// Chooses who waits for a frame that is still being written.
    pub fn set_wait_on(&mut self, wait_on: WaitOn) {
        self.gates.is_enabled = wait_on == WaitOn::Gpu;
    }

    /// Under [`WaitOn::Gpu`], has only these readers in a frame's context wait, and not all of that
    /// context. If they are no streams, the CPU waits.
    pub fn set_waiting_readers(
        &mut self,
        readers: impl Fn(&Context) -> Readers + Send + Sync + 'static,
    ) {
        self.gates.readers = Box::new(readers);
    }

    /// Under [`WaitOn::Gpu`], gives the writes that are under way 0.1 s, and then lets their readers
    /// run. Gives the notices of incomplete frames that have not been received. Dropping the
    /// subscriber does the same, and logs them.
    pub fn stop_waiting(&mut self) -> Vec<SubscriberNotice> {
        self.gates.open_all()
    }

    /// Its waits under [`WaitOn::Gpu`] so far.
    pub fn waits(&self) -> Waits {
        self.gates.waits
    }

    /// The delivery that the publisher gives, while there is one.
    pub fn delivery(&self) -> Option<Delivery> {
        self.connection.as_ref()?.delivery()
    }

    /// Its statistics so far.
    pub fn stats(&self) -> SubscriberStats {
        self.stats
    }

    /// The copies that it has made so far.
    pub fn copies(&self) -> &Copies {
        &self.copies
    }

    /// A handle by which another thread ends this subscriber's waits.
    pub fn interrupter(&self) -> Interrupter {
        self.interrupter.clone()
    }
}
