//! The end that has the frames.
//!
//! Lock order: a [`Supply`]'s locks, [`Fences`] or [`Filter`], then the [`Server`], then the list of retired
//! regions. No lock is held while the application's code runs.

mod connection;
mod downloader;
mod fences;
mod frames;
mod lateness;
mod notice;
mod original;
mod outgoing;
mod packing;
mod parameter_sets;
mod server;
mod shared;
mod supply;

use std::sync::Arc;
use std::time::Duration;

use fences::Fences;
pub use lateness::Lateness;
pub use notice::PublisherNotice;
pub use original::Original;
pub use outgoing::Outgoing;
use server::Server;
use shared::Shared;
pub use supply::Supply;

use crate::protocol::lender::{Lender, Need, Verdict};
use crate::protocol::wire::{self, PublisherFeature};
use crate::retry::RateLimit;
use crate::sync::Mutex;
use crate::{
    Access, Address, Delivery, Error, Event, Explain, Peer, PublisherStats, PublisherStatus,
    Result, background, limits, os,
};

/// How a [`Publisher`] behaves.
#[derive(Default)]
pub struct PublisherOptions {
    /// What happens when a subscriber cannot keep up. A subscriber may always ask for `Latest`.
    pub delivery: Delivery,
    /// How long a lossless subscriber may hold the publisher up before it is demoted to `Latest`.
    pub stall_timeout: Option<Duration>,
    /// Who may connect.
    pub access: Access,
    /// Promises to answer the caps that each subscriber accepts, as [`Publisher::audience`] gives
    /// them, with such frames or with [`Publisher::refuse`]. Without this, a subscriber that cannot
    /// use the frames fails by itself.
    pub negotiates: bool,
    /// Is called with each notice, in order, on a background thread and with no lock held. While it
    /// runs, only this publisher's later notices wait.
    pub on_notice: Option<Box<dyn Fn(PublisherNotice) + Send + Sync>>,
}

/// Lends frames to any number of subscribers. Dropping it [closes](Self::close) it.
pub struct Publisher {
    pub(crate) shared: Arc<Shared>,
    fences: Mutex<Fences>,
    filter: Mutex<Filter>,
    key_requests: Mutex<RateLimit>,
}

/// What a publisher remembers of the frames that are [like](Outgoing::like) others.
#[derive(Default)]
struct Filter {
    events: Arc<Vec<Event>>,
    lateness: Lateness,
    /// The filter has sent tags of its own, which those of its input must not replace.
    has_tags: bool,
}

impl Publisher {
    /// Starts to listen. A stale socket at the address is taken over.
    pub fn bind(address: &Address, options: PublisherOptions) -> Result<Self> {
        let negotiates = if options.negotiates { PublisherFeature::Negotiates as u64 } else { 0 };
        let features = negotiates
            | PublisherFeature::ReadsMemoryKinds as u64
            | PublisherFeature::LimitsRate as u64
            | PublisherFeature::Downloads as u64
            | PublisherFeature::ReadsKeyRequests as u64;
        let greeting =
            wire::Greeting { features, process: os::process_token(), stream: os::new_token() };
        let absolute = address.absolute();
        let lender =
            Lender::new(&absolute.to_string(), greeting, options.delivery, options.stall_timeout);
        let server = |shared| Server::new(shared, lender, absolute, options.access);
        let shared = Shared::new(server, options.on_notice);
        shared.with_server(|server| server.listen(address))?;
        let (fences, filter, key_requests) = Default::default();
        Ok(Self { shared, fences, filter, key_requests })
    }

    /// Publishes a frame, and gives its sequence number. It first waits, without a time limit, as
    /// [`reserve`](Self::reserve) does.
    pub fn publish(&self, frame: Outgoing) -> Result<u64> {
        self.wait_for_turn(None, |server| server.is_reserved = true)?;
        Permit(self).publish(frame)
    }

    /// Waits until there is room for a frame, and keeps that room for the caller. There is room when
    /// every lossless subscriber has some, when the GPU is writing fewer than
    /// [`UNFINISHED_FRAMES`](limits::UNFINISHED_FRAMES), and when there is no other permit.
    pub fn reserve(&self, timeout: Option<Duration>) -> Result<Permit<'_>> {
        self.wait_for_turn(timeout, Server::reserve).map(|()| Permit(self))
    }

    /// Waits as [`reserve`](Self::reserve) does, but keeps nothing.
    pub fn wait_for_room(&self, timeout: Option<Duration>) -> Result<()> {
        self.wait_for_turn(timeout, |_| {})
    }

    fn wait_for_turn(&self, timeout: Option<Duration>, then: fn(&mut Server)) -> Result<()> {
        let verdict = |server: &mut Server, now| match server.verdict(Need::Frame, now) {
            Verdict::Go => Verdict::go_if(
                !server.is_reserved && server.is_gpu_within(limits::UNFINISHED_FRAMES - 1),
            ),
            wait => wait,
        };
        self.shared.wait(timeout, verdict, then)
    }

    /// Waits until there are at least `count` subscribers.
    pub fn wait_for_subscribers(&self, count: usize, timeout: Option<Duration>) -> Result<()> {
        let verdict = |server: &mut Server, _| {
            let is_met = server.lender.subscriber_count() >= count;
            server.lender.activity.awaited_subscribers = if is_met { 0 } else { count };
            Verdict::go_if(is_met)
        };
        self.shared.wait(timeout, verdict, |_| {})
    }

    /// Publishes an event, in order with the frames. It waits for a lossless subscriber that has
    /// too many events queued.
    pub fn send_event(&self, event: Event) -> Result<()> {
        self.shared.wait(None, |server, now| server.verdict(Need::Event, now), |_| {})?;
        self.filter.lock().has_tags |= event.sticky_key.as_deref() == Some(Event::STREAM_TAGS_KEY);
        self.change(|lender| lender.publish_event(event))
    }

    /// Ends the stream, and waits until the process may exit: the GPU has written every frame, and
    /// every lossless subscriber has them all. After a time-out it may be called again. If the GPU
    /// fails instead, that is an error here and a failure of the stream for the subscribers.
    pub fn finish(&self, timeout: Option<Duration>) -> Result<()> {
        let verdict = |server: &mut Server, now| {
            if !server.is_gpu_within(0) {
                return Verdict::go_if(false);
            }
            server.change(Lender::end);
            server.verdict(Need::Exit, now)
        };
        let failure = self.shared.wait(timeout, verdict, |server| server.frames.gpu_failure)?;
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Tells the subscribers that the stream has failed, and why. None of them sees a clean end
    /// after this, unless another frame is published first.
    pub fn fail(&self, reason: &str) {
        self.change(|lender| lender.fail(reason));
    }

    /// Stops publishing, and never blocks. The address is free at once, and every wait ends. Frames
    /// that are still on loan are kept until they are back.
    pub fn close(&self) {
        background::stop_at_exit();
        self.shared.with_server(Server::close);
    }

    /// While set, every wait ends with [`Error::Interrupted`]. Calls that need not wait succeed.
    /// The time from an interrupted wait to the next does not count towards a stall, although that
    /// after a time-out does.
    pub fn set_interrupted(&self, interrupted: bool) {
        self.shared.with_server(|server| server.is_interrupted = interrupted);
    }

    /// Says whether the producer is paused. That changes only the [state](PublisherStatus::state).
    pub fn set_paused(&self, paused: bool) {
        self.shared.server.lock().lender.activity.is_paused = paused;
    }

    /// Whether the producer should make a key frame now, since a subscriber has asked for one. It is
    /// true at most once a second, and a request that comes sooner is kept until then.
    pub fn take_key_frame_request(&self) -> bool {
        let is_requested = &mut self.shared.server.lock().lender.is_key_requested;
        let is_due = *is_requested && self.key_requests.lock().allows(os::now());
        *is_requested &= !is_due;
        is_due
    }

    /// Passes on the new segment and tags of a filter's input, and covers the filter's delay.
    fn follow_input(&self, frame: &mut Outgoing) -> Result<()> {
        let Some(input) = frame.input.take() else { return Ok(()) };
        let (mut filter, now) = (self.filter.lock(), os::now());
        if frame.timing.origin.is_some() {
            let delay = filter.lateness.cover(now.saturating_sub(input.since), now);
            frame.timing.latency = frame.timing.latency.saturating_add(delay);
        }
        let Some(events) = input.events else { return Ok(()) };
        let told = std::mem::replace(&mut filter.events, events.clone());
        let own = filter.has_tags.then_some(Event::STREAM_TAGS_KEY);
        drop(filter);
        let news = events.iter().filter(|it| !Arc::ptr_eq(&events, &told) && !told.contains(it));
        let mut news = news.filter(|it| it.sticky_key.as_deref() != own);
        news.try_for_each(|event| self.send_event_now(event.clone()))
    }

    /// Whether frames are downloaded for the subscribers that cannot map their memory, as they are
    /// by default. If not, those fail. Set it before any can have connected.
    pub fn set_downloads(&self, allow: bool) {
        self.change(|lender| lender.offer_downloads(allow));
    }

    /// How many subscribers there are.
    pub fn subscriber_count(&self) -> usize {
        self.inspect(Lender::subscriber_count)
    }

    /// Each subscriber, oldest first, with the GStreamer caps that it accepts unless it accepts
    /// anything. The caps are a peer's text.
    pub fn audience(&self) -> Vec<(Peer, Option<String>)> {
        self.inspect(Lender::requests).into_iter().map(|it| (it.peer, it.caps)).collect()
    }

    /// Stops serving one subscriber, and tells it why.
    pub fn refuse(&self, peer: &Peer, reason: String) {
        self.change(|lender| lender.refuse(peer.id, reason, false));
    }

    /// Counts a copy that was made to publish a frame, and tells whether it is the first for that
    /// reason.
    pub fn count_copy(&self, reason: &str) -> bool {
        self.shared.count_copy(reason)
    }

    /// Its statistics so far.
    pub fn stats(&self) -> PublisherStats {
        self.status().stats
    }

    /// Its statistics, its state, and who else holds its frames.
    pub fn status(&self) -> PublisherStatus {
        self.shared.in_background(Server::read_deferred);
        self.inspect(|lender| lender.status_at(os::now()))
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Lender) -> T) -> T {
        look(&self.shared.server.lock().lender)
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Lender) -> T) -> T {
        self.shared.with_server(|server| server.change(change))
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.close();
    }
}

/// Room for one frame, from [`Publisher::reserve`]. Dropping it gives the room up.
#[must_use]
pub struct Permit<'a>(&'a Publisher);

impl Permit<'_> {
    /// The sequence number that the frame will have.
    pub fn sequence(&self) -> u64 {
        self.0.inspect(Lender::next_sequence)
    }

    /// Publishes a frame without any wait, and gives its sequence number. It fails only if the
    /// frame is invalid or the system fails. The frame's memory then stays in use until the work on
    /// its stream has ended.
    pub fn publish(self, mut frame: Outgoing) -> Result<u64> {
        let Publisher { shared, fences, .. } = self.0;
        self.0.follow_input(&mut frame)?;
        let message = frame.to_message()?;
        let fence = frame.take_fence(|stream| fences.lock().behind(stream, shared));
        if let Err(error @ Error::Driver(cause)) = &fence
            && cause.is_fatal()
        {
            self.0.fail(&error.cause());
        }
        let fence = fence?;
        std::mem::forget(self);
        Ok(shared.with_server(|server| server.publish(frame, message, fence)))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.shared.with_server(|server| server.is_reserved = false);
    }
}
