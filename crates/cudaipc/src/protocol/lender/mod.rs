//! The publisher's state machine: who is subscribed, what each is sent, and what each holds.
//!
//! The ledger is reference counting. Every loan holds a [`PublishedFrame`], which holds the frame's
//! memory, so that memory is free exactly when its last loan is back.

mod account;
mod activity;
mod backlog;
mod downloads;
mod recent;
mod stream;
mod waiting;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use account::{Account, Phase};
use activity::Activity;
use backlog::Entry;
pub use downloads::{Download, HostCopy};
use recent::Recent;
pub use waiting::{Need, REPORT_AFTER, Verdict};

use super::rate::{Decimator, FrameTime};
use super::wire::{self, FromSubscriber};
use crate::error::require;
use crate::os::BorrowedHandle;
use crate::{
    Delivery, Format, MemoryKind, Peer, PeerStats, PublisherNotice, PublisherStats,
    PublisherStatus, Result, limits, printable,
};

/// A region, as far as the protocol cares.
pub trait Shareable: Send + Sync {
    fn id(&self) -> u64;
    fn describe(&self) -> wire::Region;
    fn handle(&self) -> Option<BorrowedHandle<'_>>;
}

/// A published frame.
pub struct PublishedFrame {
    pub sequence: u64,
    /// Its message, which is the same for every subscriber.
    pub bytes: Arc<Vec<u8>>,
    pub format: Arc<Format>,
    pub time: FrameTime,
    pub region: Arc<dyn Shareable>,
    pub fence_page: Option<Arc<dyn Shareable>>,
    /// Its producer has little such memory, so it is not kept for late joiners.
    pub is_scarce: bool,
    /// It cannot be decoded without the frames before it.
    pub is_delta: bool,
    /// Keeps the memory from being used again.
    pub owner: Arc<dyn Any + Send + Sync>,
    pub download: Download,
}

/// A published event.
pub struct PublishedEvent {
    bytes: Arc<Vec<u8>>,
    sticky_key: Option<String>,
}

struct Packet {
    bytes: Arc<Vec<u8>>,
    region: Option<Arc<dyn Shareable>>,
}

impl Packet {
    fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes: Arc::new(bytes), region: None }
    }
}

/// What the caller must deal with once it holds no lock, since it runs the user's code or blocks.
#[derive(Default)]
pub struct PendingEffects {
    /// Frames that nobody needs any more.
    pub to_drop: Vec<Arc<PublishedFrame>>,
    pub notices: Vec<PublisherNotice>,
    /// Frames to copy to host memory, for as long as anybody needs them.
    pub downloads: Vec<Weak<PublishedFrame>>,
}

/// What one subscriber asks of a publisher that negotiates.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapsRequest {
    /// Who it is.
    pub peer: Peer,
    /// The GStreamer caps that it accepts, unless it accepts anything. They are a peer's text.
    pub caps: Option<String>,
    /// It converts other frames itself, so it is not to be refused for them.
    pub converts: bool,
    /// It gets no frames until it is admitted.
    pub is_held: bool,
}

pub struct Lender {
    /// What the log calls the stream, since a process may have many.
    pub name: Arc<str>,
    greeting: wire::Greeting,
    stall_timeout: Option<Duration>,
    accounts: BTreeMap<u64, Account>,
    connections: u64,
    sticky: Vec<Arc<PublishedEvent>>,
    recent: Recent,
    format: Option<Arc<Format>>,
    next_sequence: u64,
    has_ended: bool,
    /// Why the stream has failed, until it starts again.
    failure: Option<String>,
    /// Goes up whenever the subscribers, or what they accept, change.
    audience_version: u64,
    /// The statistics, less those that [`status`](Self::status) derives.
    pub totals: PublisherStats,
    pub activity: Activity,
    pub pending: PendingEffects,
    /// Those who join get no frames until they are [admitted](Self::admit).
    pub holds_newcomers: bool,
    /// A subscriber has asked for a key frame, and none has been published since.
    pub is_key_requested: bool,
}

impl Lender {
    pub fn new(
        name: &str,
        greeting: wire::Greeting,
        delivery: Delivery,
        stall_timeout: Option<Duration>,
    ) -> Self {
        Self {
            name: name.into(),
            greeting,
            stall_timeout,
            accounts: BTreeMap::new(),
            connections: 0,
            sticky: Vec::new(),
            recent: Recent::default(),
            format: None,
            next_sequence: 0,
            has_ended: false,
            failure: None,
            audience_version: 0,
            totals: PublisherStats { delivery, ..PublisherStats::default() },
            activity: Activity::default(),
            pending: PendingEffects::default(),
            holds_newcomers: false,
            is_key_requested: false,
        }
    }

    /// Opens an account for a new connection, and gives its id. A connection may take any time to
    /// say hello, since a subscriber acts only when it is called.
    pub fn connect(&mut self, pid: u32, uid: u32, admission: Result<(), String>) -> u64 {
        let is_stranger = |phase| matches!(phase, Phase::Greeted | Phase::Closing);
        let mut strangers = self.accounts.iter().filter(|(_, it)| is_stranger(it.phase));
        if let Some((&oldest, _)) = strangers.next()
            && strangers.count() + 1 >= limits::HANDSHAKES
        {
            self.refuse(oldest, "too many connections are waiting to be served".into(), true);
            self.set_phase(oldest, Phase::Closed);
        }

        self.connections += 1;
        let id = self.connections;
        let account =
            self.accounts.entry(id).or_insert(Account::new(self.name.clone(), id, pid, uid));
        match admission {
            Ok(()) => account.send(&self.greeting),
            Err(reason) => self.refuse(id, reason, false),
        }
        id
    }

    /// Takes in a message. After an error, the caller must [`expel`](Self::expel) the peer.
    pub fn handle(&mut self, id: u64, message: FromSubscriber, now: Duration) -> Result<()> {
        let Some(account) = self.accounts.get_mut(&id) else {
            return Ok(());
        };
        match (account.phase, message) {
            (Phase::Closing | Phase::Closed, _) => {}
            (Phase::Greeted, FromSubscriber::Hello(hello)) => self.welcome(id, hello, now)?,
            (Phase::Greeted, _) => require!(false, "its first message was no hello"),
            (_, FromSubscriber::Hello(_)) => require!(false, "it said hello twice"),
            (_, FromSubscriber::Release(release)) => {
                let skipped = u64::from(release.skipped);
                require!(skipped <= release.sequences.len() as u64, "it skipped more than it had");
                for &sequence in &release.sequences {
                    self.pending.to_drop.push(account.release(sequence)?);
                }
                let peer = &account.stats.peer;
                log::trace!("{}: {peer} released frames {:?}", self.name, release.sequences);
                account.stats.sent -= skipped;
                account.stats.dropped += skipped;
                if release.latency != 0 {
                    account.stats.latency = Duration::from_nanos(release.latency);
                }
            }
            (_, FromSubscriber::Unmapped(message)) => account.unmapped(message.region)?,
            (_, FromSubscriber::Accepts(message)) => {
                account.set_accepts(message)?;
                self.audience_version += 1;
            }
            (_, FromSubscriber::EndSeen(_)) => account.confirm_end(),
            (_, FromSubscriber::KeyRequest(_)) => self.is_key_requested = true,
            (_, FromSubscriber::CannotMap(message)) => self.note_unmappable(id, message)?,
            (_, FromSubscriber::Leave(leave)) => {
                account.void_from(leave.unread, &mut self.pending.to_drop);
                self.set_phase(id, Phase::Leaving);
            }
        }
        Ok(())
    }

    fn welcome(&mut self, id: u64, hello: wire::Hello, now: Duration) -> Result<()> {
        if hello.observer {
            let report = wire::Report::from(self.status_at(now));
            self.accounts.entry(id).and_modify(|account| account.send(&report));
            self.set_phase(id, Phase::Closing);
            return Ok(());
        }
        let (window, widest) = (hello.window, limits::WINDOW);
        require!(
            (1..=widest).contains(&window),
            "its window of {window} is not from 1 to {widest}"
        );
        if let Some(reason) = self.reason_to_refuse().or_else(|| self.unreadable_by(hello.features))
        {
            self.refuse(id, reason, false);
            return Ok(());
        }

        let account = self.accounts.get_mut(&id).expect("the caller found it");
        account.stats.peer.name = printable(&hello.name.chars().take(64).collect::<String>());
        account.set_accepts(wire::Accepts { caps: hello.accepts, converts: hello.converts })?;
        if hello.features & wire::SubscriberFeature::ReadsOmitted as u64 != 0 {
            account.decimator = Decimator::new(Duration::from_nanos(hello.min_interval));
            account.is_held = self.holds_newcomers && !self.has_ended;
        }
        account.stats.window = window;
        (account.polls, account.features) = (hello.polls, hello.features);
        account.stats.delivery = if hello.latest { Delivery::Latest } else { self.totals.delivery };
        let PeerStats { peer, delivery, .. } = &account.stats;
        let name = &self.name;
        log::debug!("{name}: {peer} gets {delivery} delivery, with a window of {window} frames");
        let first = self.recent.frames().first().map_or(self.next_sequence, |frame| frame.sequence);
        account.send(&wire::Terms { lossless: account.is_lossless(), first });

        self.sticky.iter().for_each(|event| account.backlog.push(Entry::Event(event.clone())));
        for frame in self.recent.frames() {
            account.queue(frame, &mut self.pending.to_drop);
        }
        if self.has_ended {
            account.backlog.push(Entry::End);
        }
        self.set_phase(id, Phase::Subscribed);
        Ok(())
    }

    fn reason_to_refuse(&self) -> Option<String> {
        let (most, most_former) = (limits::SUBSCRIBERS, limits::FORMER_SUBSCRIBERS);
        if self.subscriber_count() >= most {
            Some(format!("it has its limit of {most} subscribers; stop one"))
        } else if self.in_phase(Phase::Leaving).count() >= most_former {
            Some(format!("{most_former} former subscribers still hold its frames; drop those"))
        } else {
            None
        }
    }

    /// Why a subscriber with those features cannot read the stream, if it cannot.
    fn unreadable_by(&self, features: u64) -> Option<String> {
        let media = self.format.as_ref()?.as_media()?;
        (features & wire::SubscriberFeature::ReadsMedia as u64 == 0).then(|| {
            let name = media.name();
            format!("the stream is {name}, and version 0.1 reads only raw video; update this end")
        })
    }

    /// Every change of phase goes through here, so that joining and leaving are always told.
    fn set_phase(&mut self, id: u64, phase: Phase) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let was_subscribed = account.is_subscribed();
        account.phase = phase;
        if account.is_subscribed() != was_subscribed {
            let notice =
                if was_subscribed { PublisherNotice::Left } else { PublisherNotice::Joined };
            self.pending.notices.push(notice(account.stats.peer.clone()));
            self.audience_version += 1;
        }
    }

    /// Tells a peer why it is not served. A subscriber keeps its loans until it releases them.
    pub fn refuse(&mut self, id: u64, reason: String, retry: bool) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let phase = match account.phase {
            Phase::Greeted => Phase::Closing,
            Phase::Subscribed => Phase::Leaving,
            Phase::Leaving | Phase::Closing | Phase::Closed => return,
        };
        account.void_from(u64::MAX, &mut self.pending.to_drop);
        account.send(&wire::Refusal { reason: reason.clone(), retry });
        let peer = account.stats.peer.clone();
        self.pending.notices.push(PublisherNotice::Refused { peer, reason });
        self.set_phase(id, phase);
    }

    /// Refuses a peer that has broken the protocol. It may still be reading the frames that it has
    /// on loan, so it keeps those until it hangs up.
    pub fn expel(&mut self, id: u64, reason: String) {
        self.refuse(id, reason, false);
        let Some(account) = self.accounts.get_mut(&id) else { return };
        account.ends_with_eof = true;
        if account.held() == 0 {
            self.set_phase(id, Phase::Closed);
        }
    }

    /// Closes the account of a peer that has hung up or [`is_finished`](Self::is_finished), which
    /// returns its loans.
    pub fn disconnect(&mut self, id: u64) {
        let Some(account) = self.accounts.get(&id) else { return };
        if account.phase == Phase::Greeted {
            self.pending.notices.push(PublisherNotice::Stranger(account.stats.peer.clone()));
        }
        self.set_phase(id, Phase::Closed);
        if let Some(mut account) = self.accounts.remove(&id) {
            account.void_from(u64::MAX, &mut self.pending.to_drop);
            self.totals.dropped += account.stats.dropped;
            self.pending.to_drop.extend(account.into_loans());
        }
    }

    /// Closes an account that was never served.
    pub fn forget(&mut self, id: u64) {
        self.accounts.remove(&id);
    }

    /// Tells the subscribers that map a region that it is no longer used.
    pub fn retire(&mut self, region: u64) {
        self.accounts.values_mut().for_each(|account| account.retire(region));
    }

    /// The next bytes for a connection, and the handle that goes with them.
    pub fn transmit(&mut self, id: u64) -> Option<(&[u8], Option<BorrowedHandle<'_>>)> {
        if self.accounts.get(&id)?.has_too_many_regions() {
            let limit = limits::REGIONS;
            let reason = format!("it would map over {limit} regions; reuse memory from a pool");
            self.refuse(id, reason, false);
        }
        let account = self.accounts.get_mut(&id)?;
        account.follow_downloads(&mut self.pending.downloads);
        let (bytes, region) = account.transmit()?;
        Some((bytes, region.and_then(Shareable::handle)))
    }

    /// Notes that `count` of those bytes were written.
    pub fn transmitted(&mut self, id: u64, count: usize) {
        self.accounts.entry(id).and_modify(|account| account.transmitted(count));
    }

    /// Whether the peer is to read the end of the stream once everything has been transmitted.
    pub fn ends_with_eof(&self, id: u64) -> bool {
        self.accounts.get(&id).is_some_and(|account| account.ends_with_eof)
    }

    /// Whether a connection has nothing left to do, and is to be closed.
    pub fn is_finished(&self, id: u64) -> bool {
        self.accounts.get(&id).is_none_or(|account| match account.phase {
            Phase::Closing => account.is_flushed(),
            phase => phase == Phase::Closed,
        })
    }

    /// Whether a subscriber can be sent the next frame before its releases are read. If it can,
    /// tells whether over half of its window is free.
    pub fn room_for_next_frame(&self, id: u64) -> Option<bool> {
        let account = self.accounts.get(&id).filter(|it| it.is_ready() && !self.has_ended)?;
        Some(account.is_half_empty())
    }

    fn in_phase(&self, phase: Phase) -> impl Iterator<Item = &Account> {
        self.accounts.values().filter(move |account| account.phase == phase)
    }

    fn subscribers(&self) -> impl Iterator<Item = &Account> {
        self.in_phase(Phase::Subscribed)
    }

    pub fn subscriber_count(&self) -> usize {
        self.subscribers().count()
    }

    /// Whether the publisher waits for every subscriber, however long that takes.
    pub fn waits_for_all(&self) -> bool {
        self.totals.delivery == Delivery::Lossless
            && self.stall_timeout.is_none()
            && self.subscribers().all(Account::is_lossless)
    }

    /// Whether no subscriber has said that it cannot map that kind of memory.
    pub fn can_all_map(&self, kind: MemoryKind) -> bool {
        let is_listed = wire::SubscriberFeature::ListsMemoryKinds as u64;
        self.subscribers().all(|it| it.features & (is_listed | kind.feature_bit()) != is_listed)
    }

    pub fn audience_version(&self) -> u64 {
        self.audience_version
    }

    pub fn requests(&self) -> Vec<CapsRequest> {
        let request = |account: &Account| {
            let wire::Accepts { caps, converts } = account.accepts.clone();
            CapsRequest {
                peer: account.stats.peer.clone(),
                caps,
                converts,
                is_held: account.is_held,
            }
        };
        self.subscribers().map(request).collect()
    }

    /// Has a subscriber that was held back get the frames from now on.
    pub fn admit(&mut self, id: u64) {
        self.accounts.entry(id).and_modify(|account| account.is_held = false);
    }

    pub fn status(&self) -> PublisherStatus {
        let stats = |account: &Account| PeerStats { held: account.held(), ..account.stats.clone() };
        let dropped: u64 = self.accounts.values().map(|account| account.stats.dropped).sum();
        let former = self.in_phase(Phase::Leaving).filter(|account| account.held() > 0);
        PublisherStatus {
            former_subscribers: former.map(stats).collect(),
            stats: PublisherStats {
                format: self.format.as_ref().map(ToString::to_string).unwrap_or_default(),
                subscribers: self.subscribers().map(stats).collect(),
                dropped: self.totals.dropped + dropped,
                ..self.totals.clone()
            },
            ..PublisherStatus::default()
        }
    }
}
