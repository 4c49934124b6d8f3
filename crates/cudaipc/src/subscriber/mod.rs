//! The end that reads the frames.

mod accepts;
mod connection;
mod frame;
mod item;
mod link;
mod nvcodec;
mod observe;
mod pacer;
mod session;
mod wait;
mod window;

use std::sync::Arc;
use std::time::Duration;

pub use accepts::Accepts;
use connection::{Connection, Polled};
pub use frame::{Frame, Readers};
pub use item::{Item, Loss, SubscriberNotice};
pub use observe::observe;
pub use wait::{Interrupter, Wait};

use crate::cuda::{Context, Device, Uuid};
use crate::os::{self, Socket};
use crate::{Address, Delivery, Error, Result, SubscriberStats, Trust, limits};

/// Gives the context in which to read frames that are on a GPU.
pub type ContextSource = Arc<dyn Fn(Device) -> Result<Context> + Send + Sync>;

/// How a [`Subscriber`] behaves.
#[derive(Clone)]
pub struct SubscriberOptions {
    /// The most frames on loan at a time, whether queued or held. The default is 16.
    pub window: u32,
    /// `Lossless`, the default, takes what the publisher offers. `Latest` never holds it up.
    pub delivery: Delivery,
    /// Under `latest` delivery, how far the next frame may lag behind the newest before the
    /// subscriber skips ahead. The default is 50 ms, so that bursts and jitter cost no frames.
    pub patience: Duration,
    /// Whether to wait for the next publisher when one goes away. The default is to.
    pub reconnect: bool,
    /// How long to wait for a publisher, each time. The default is for ever.
    pub connection_timeout: Option<Duration>,
    /// Whose frames to take.
    pub trust: Trust,
    /// The formats that the caller can use.
    pub accepts: Accepts,
    /// How long to spin for the next frame before sleeping. It trades a core for a few tens of
    /// microseconds. The default is not to.
    pub busy_poll: Duration,
    /// What the publisher calls this subscriber. The default is the name of the process.
    pub name: Option<String>,
    /// Where to map GPU memory. The default is the GPU's primary context.
    pub context: Option<ContextSource>,
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self {
            window: 16,
            delivery: Delivery::Lossless,
            patience: Self::PATIENCE,
            reconnect: true,
            connection_timeout: None,
            trust: Trust::default(),
            accepts: Accepts::Anything,
            busy_poll: Duration::ZERO,
            name: None,
            context: None,
        }
    }
}

impl SubscriberOptions {
    /// The default [`patience`](Self::patience).
    pub const PATIENCE: Duration = Duration::from_millis(50);

    fn context_for(&self, gpu: Uuid) -> Result<Context> {
        let device = Device::with_uuid(gpu)?;
        match &self.context {
            Some(source) => source(device),
            None => Context::primary(device),
        }
    }
}

/// Receives the frames of whichever publisher is at an address.
///
/// It has no thread of its own: it connects, reads and reconnects only while it is being called.
/// Frames stay valid after it is dropped.
pub struct Subscriber {
    address: Address,
    options: SubscriberOptions,
    connection: Option<Connection>,
    search: Option<Search>,
    /// The stream has ended, so losing its publisher is no news.
    has_ended: bool,
    /// Frames given back unused, and those missed before them, since the last one that was used.
    skipped: u64,
    stats: SubscriberStats,
    interrupter: Interrupter,
}

/// The time without a publisher.
struct Search {
    since: Duration,
    next_try: Duration,
    is_reported: bool,
}

impl Subscriber {
    /// A subscriber that is not connected yet.
    pub fn new(address: &Address, options: SubscriberOptions) -> Result<Self> {
        if !(1..=limits::WINDOW).contains(&options.window) {
            return Err(Error::Invalid(format!(
                "a window (buffer-size) of {} frames is not possible; choose from 1 to {}",
                options.window,
                limits::WINDOW
            )));
        }
        options.accepts.check()?;
        Ok(Self {
            address: address.clone(),
            options,
            connection: None,
            search: None,
            has_ended: false,
            skipped: 0,
            stats: SubscriberStats::default(),
            interrupter: Interrupter::new()?,
        })
    }

    /// The next item. Ends with [`Error::Timeout`] or [`Error::Interrupted`] if none comes; after
    /// any other error the connection is closed, and the next call makes a new one.
    pub fn recv(&mut self, timeout: Option<Duration>) -> Result<Item> {
        Self::recv_any(&mut [self], timeout).and_then(|(_, item)| item)
    }

    /// The next frame, passing over events and notices, or `None` at the end of the stream.
    pub fn next_frame(&mut self, timeout: Option<Duration>) -> Result<Option<Frame>> {
        let start = os::now();
        loop {
            match self.recv(timeout.map(|timeout| timeout.saturating_sub(os::now() - start)))? {
                Item::Frame(frame) => return Ok(Some(frame)),
                Item::End => return Ok(None),
                Item::Event(_) | Item::Notice(_) => {}
            }
        }
    }

    /// The next item, if there is one now. If not, [`wait`](Self::wait) tells when to try again.
    pub fn try_recv(&mut self) -> Result<Option<Item>> {
        let outcome = self.advance();
        if outcome.is_err() {
            self.disconnect();
            self.search = None;
        }
        outcome
    }

    fn advance(&mut self) -> Result<Option<Item>> {
        let now = os::now();
        if self.connection.is_none() {
            self.connect(now)?;
        }
        let Some(connection) = &mut self.connection else {
            return self.keep_searching(now);
        };
        match connection.poll(&self.options, &mut self.stats)? {
            Polled::Nothing if self.search.is_some() => self.keep_searching(now),
            Polled::Nothing => Ok(None),
            Polled::Item(mut item) => {
                self.note(&mut item);
                match item {
                    Item::Frame(frame) if !self.options.accepts.allows(frame.format()) => {
                        self.decline(frame).map(|()| None)
                    }
                    item => Ok(Some(item)),
                }
            }
            Polled::Lost(loss) => {
                self.disconnect();
                self.after(loss, now)
            }
        }
    }

    fn note(&mut self, item: &mut Item) {
        match item {
            Item::Notice(SubscriberNotice::Connected(_)) => {
                (self.search, self.has_ended) = (None, false);
                self.stats.connections += 1;
            }
            Item::Frame(frame) => {
                self.has_ended = false;
                frame.add_missed(std::mem::take(&mut self.skipped));
                self.stats.received += 1;
                self.stats.memory = Some(frame.memory());
            }
            Item::End => self.has_ended = true,
            Item::Event(_) | Item::Notice(_) => {}
        }
    }

    fn connect(&mut self, now: Duration) -> Result<()> {
        let search =
            self.search.get_or_insert(Search { since: now, next_try: now, is_reported: false });
        if now < search.next_try {
            return Ok(());
        }
        // Quick at first, for a publisher that is starting beside us, and cheap in the long run.
        let pause =
            ((now - search.since) / 8).clamp(Duration::from_millis(2), Duration::from_millis(100));
        search.next_try = now + pause;
        if let Some(socket) = Socket::connect(&self.address)? {
            self.options.trust.check(&self.address, &socket.credentials()?)?;
            self.connection = Some(Connection::new(socket, &self.address));
        }
        Ok(())
    }

    fn keep_searching(&mut self, now: Duration) -> Result<Option<Item>> {
        let Some(search) = &mut self.search else { return Ok(None) };
        if let Some(waited) = self.options.connection_timeout.filter(|it| now - search.since >= *it)
        {
            return Err(Error::NoPublisher { address: self.address.clone(), waited });
        }
        let is_news =
            self.connection.is_none() && !std::mem::replace(&mut search.is_reported, true);
        Ok(is_news.then(|| Item::Notice(SubscriberNotice::Waiting(self.address.clone()))))
    }

    /// What follows from losing the publisher.
    fn after(&mut self, loss: Loss, now: Duration) -> Result<Option<Item>> {
        if self.search.is_some() {
            // It never got as far as serving us.
            return self.keep_searching(now);
        }
        match (self.options.reconnect, loss) {
            (true, _) if self.has_ended => Ok(None),
            (true, _) => Ok(Some(Item::Notice(SubscriberNotice::Lost(loss)))),
            (false, Loss::Stopped) if !self.has_ended => {
                self.has_ended = true;
                Ok(Some(Item::End))
            }
            (false, _) => {
                let loss = if self.has_ended { Loss::Stopped } else { loss };
                Err(Error::Disconnected { address: self.address.clone(), loss })
            }
        }
    }

    /// Leaves the publisher, which then never waits for this subscriber. Frames stay valid, and the
    /// next call for an item connects again.
    pub fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.stats.dropped = self.stats.dropped.saturating_add(connection.missed_at_end());
        }
    }

    /// Gives back a frame whose format the caller cannot use, and counts it as dropped. That is an
    /// error unless the publisher may yet change to what the caller accepts.
    pub fn decline(&mut self, frame: Frame) -> Result<()> {
        let offered = frame.format().to_string();
        self.skip(frame);
        if self.connection.as_ref().is_some_and(Connection::negotiates) {
            return Ok(());
        }
        Err(Error::NotNegotiated { offered, wanted: self.options.accepts.to_string() })
    }

    /// Gives back a frame unused, and counts it as dropped.
    pub fn skip(&mut self, frame: Frame) {
        self.stats.dropped = self.stats.dropped.saturating_add(1);
        self.stats.received = self.stats.received.saturating_sub(1);
        self.skipped = self.skipped.saturating_add(frame.dropped()).saturating_add(1);
        frame.skip();
    }

    /// Changes the formats that the caller can use, and tells the publisher.
    pub fn set_accepts(&mut self, accepts: Accepts) -> Result<()> {
        accepts.check()?;
        if accepts != self.options.accepts {
            self.connection.iter().for_each(|connection| connection.tell_accepts(&accepts));
            self.options.accepts = accepts;
        }
        Ok(())
    }

    /// Changes [`SubscriberOptions::patience`].
    pub fn set_patience(&mut self, patience: Duration) {
        self.options.patience = patience;
    }

    /// The delivery that the publisher gives, while there is one.
    pub fn delivery(&self) -> Option<Delivery> {
        self.connection.as_ref()?.delivery()
    }

    /// Whether the publisher has told of a later frame than the last one received.
    pub fn knows_of_newer_frame(&self) -> bool {
        self.connection.as_ref().is_some_and(Connection::knows_of_newer_frame)
    }

    /// Its figures so far.
    pub fn stats(&self) -> SubscriberStats {
        self.stats
    }

    /// A handle by which another thread ends this subscriber's waits.
    pub fn interrupter(&self) -> Interrupter {
        self.interrupter.clone()
    }
}
