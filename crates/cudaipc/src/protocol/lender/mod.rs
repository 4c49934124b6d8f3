//! The publisher's state machine: who is subscribed, what each is sent, and what each holds.
//!
//! The ledger is reference counting. Every loan holds an [`Offer`], and an offer holds the frame's
//! memory, so that memory is free exactly when its last loan is back.

mod account;
mod backlog;
mod pace;
mod stream;
mod waiting;
mod wakeups;

use std::any::Any;
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use account::{Account, Phase};
use backlog::Entry;
pub use pace::{Pace, Tempo};
pub use waiting::{Need, Verdict};

use super::wire::{self, FromSubscriber};
use crate::error::require;
use crate::{
    Delivery, Format, Peer, PeerStats, PublisherNotice, PublisherStats, Result, limits, printable,
};

/// A region, as far as the protocol cares.
pub trait Shareable: Send + Sync {
    fn id(&self) -> u64;
    fn describe(&self) -> wire::Region;
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}

/// A published frame.
pub struct Offer {
    pub sequence: u64,
    /// Its message, which is the same for every subscriber.
    pub bytes: Arc<Vec<u8>>,
    pub format: Arc<Format>,
    pub region: Arc<dyn Shareable>,
    pub fence_page: Option<Arc<dyn Shareable>>,
    /// Whether its memory can be spared to keep it for late joiners.
    pub can_wait: bool,
    /// Keeps the memory from being used again.
    pub _owner: Arc<dyn Any + Send + Sync>,
}

/// A published event.
pub struct Announcement {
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

/// What the caller must deal with once it holds no lock, since both run the user's code.
#[derive(Default)]
pub struct Fallout {
    /// Offers to drop.
    pub spent: Vec<Arc<Offer>>,
    pub notices: Vec<PublisherNotice>,
}

pub struct Lender {
    greeting: wire::Greeting,
    stall_timeout: Option<Duration>,
    accounts: BTreeMap<u64, Account>,
    connections: u64,
    sticky: Vec<Arc<Announcement>>,
    newest: Option<Arc<Offer>>,
    format: Option<Arc<Format>>,
    has_ended: bool,
    /// Goes up whenever the subscribers, or what they accept, change.
    audience_version: u64,
    /// The figures, less those that [`stats`](Self::stats) derives.
    pub totals: PublisherStats,
    pub fallout: Fallout,
}

impl Lender {
    pub fn new(
        greeting: wire::Greeting,
        delivery: Delivery,
        stall_timeout: Option<Duration>,
    ) -> Self {
        Self {
            greeting,
            stall_timeout,
            accounts: BTreeMap::new(),
            connections: 0,
            sticky: Vec::new(),
            newest: None,
            format: None,
            has_ended: false,
            audience_version: 0,
            totals: PublisherStats { delivery, ..PublisherStats::default() },
            fallout: Fallout::default(),
        }
    }

    /// Opens an account for a new connection, and gives its id.
    pub fn connect(
        &mut self,
        pid: u32,
        uid: u32,
        admission: Result<(), String>,
        now: Duration,
    ) -> u64 {
        let mut strangers = self.accounts.iter_mut().filter(|(_, account)| {
            matches!(account.phase, Phase::Greeted { .. } | Phase::Closing { .. })
        });
        if let Some((&oldest, _)) = strangers.next()
            && strangers.count() + 1 >= limits::HANDSHAKES
        {
            self.refuse(oldest, "too many connections are waiting to be served".into(), true, now);
            self.set_phase(oldest, Phase::Closing { by: now });
        }

        self.connections += 1;
        let id = self.connections;
        let peer = Peer { id, pid, uid, name: String::new() };
        let mut account = Account::new(PeerStats { peer, ..PeerStats::default() }, now);
        if admission.is_ok() {
            account.say(&self.greeting);
        }
        self.accounts.insert(id, account);
        if let Err(reason) = admission {
            self.refuse(id, reason, false, now);
        }
        id
    }

    /// Takes in a message. After an error, the caller must refuse and disconnect the peer.
    pub fn handle(&mut self, id: u64, message: FromSubscriber, now: Duration) -> Result<()> {
        let Some(account) = self.accounts.get_mut(&id) else {
            return Ok(());
        };
        match (account.phase, message) {
            (Phase::Closing { .. }, _) => {}
            (Phase::Greeted { .. }, FromSubscriber::Hello(hello)) => {
                self.welcome(id, hello, now)?
            }
            (Phase::Greeted { .. }, _) => require!(false, "its first message was no hello"),
            (_, FromSubscriber::Hello(_)) => require!(false, "it said hello twice"),
            (_, FromSubscriber::Release(release)) => {
                let skipped = u64::from(release.skipped);
                require!(skipped <= release.sequences.len() as u64, "it skipped more than it had");
                for sequence in release.sequences {
                    self.fallout.spent.push(account.release(sequence)?);
                }
                account.stats.dropped += skipped;
                self.totals.dropped += skipped;
                if release.latency != 0 {
                    account.stats.latency = Duration::from_nanos(release.latency);
                }
            }
            (_, FromSubscriber::Unmapped(message)) => account.unmapped(message.region)?,
            (_, FromSubscriber::Accepts(message)) => {
                account.accepts = checked_caps(message.caps)?;
                self.audience_version += 1;
            }
            (_, FromSubscriber::EndSeen(_)) => account.confirm_end(),
            (_, FromSubscriber::Leave(leave)) => {
                account.void_from(leave.unread, &mut self.fallout.spent);
                self.set_phase(id, Phase::Leaving);
            }
        }
        Ok(())
    }

    fn welcome(&mut self, id: u64, hello: wire::Hello, now: Duration) -> Result<()> {
        if hello.observer {
            let report = wire::Report::from(self.stats());
            self.accounts.entry(id).and_modify(|account| account.say(&report));
            self.set_phase(id, Phase::Closing { by: now + limits::HANDSHAKE_TIME });
            return Ok(());
        }
        let (window, widest) = (hello.window, limits::WINDOW);
        require!(
            (1..=widest).contains(&window),
            "its window of {window} is not from 1 to {widest}"
        );
        let is_member = |it: &&Account| matches!(it.phase, Phase::Subscribed | Phase::Leaving);
        if self.accounts.values().filter(is_member).count() >= limits::SUBSCRIBERS {
            let reason =
                format!("it has its limit of {} subscribers; stop one", limits::SUBSCRIBERS);
            self.refuse(id, reason, false, now);
            return Ok(());
        }

        let account = self.accounts.get_mut(&id).expect("the caller found it");
        account.accepts = checked_caps(hello.accepts)?;
        account.stats.peer.name = printable(&hello.name.chars().take(64).collect::<String>());
        account.stats.window = window;
        account.polls = hello.polls;
        account.stats.delivery = if hello.latest { Delivery::Latest } else { self.totals.delivery };
        let first = self.newest.as_ref().map_or(self.totals.sent, |offer| offer.sequence);
        account.say(&wire::Terms { lossless: account.is_lossless(), first });

        let replay = self.sticky.iter().cloned().map(Entry::Event);
        let replay = replay.chain(self.newest.clone().map(Entry::Frame));
        replay.chain(self.has_ended.then_some(Entry::End)).for_each(|it| account.backlog.push(it));
        self.set_phase(id, Phase::Subscribed);
        Ok(())
    }

    /// Every change of phase goes through here, so that joining and leaving are always told.
    fn set_phase(&mut self, id: u64, phase: Phase) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let was_subscribed = account.is_subscribed();
        account.phase = phase;
        if account.is_subscribed() != was_subscribed {
            let notice =
                if was_subscribed { PublisherNotice::Left } else { PublisherNotice::Joined };
            self.fallout.notices.push(notice(account.stats.peer.clone()));
            self.audience_version += 1;
        }
    }

    /// Tells a peer why it is not served. A subscriber keeps its loans until it hangs up.
    pub fn refuse(&mut self, id: u64, reason: String, retry: bool, now: Duration) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let phase = match account.phase {
            Phase::Greeted { .. } => Phase::Closing { by: now + limits::HANDSHAKE_TIME },
            Phase::Subscribed => Phase::Leaving,
            Phase::Leaving | Phase::Closing { .. } => return,
        };
        account.void_from(u64::MAX, &mut self.fallout.spent);
        account.say(&wire::Refusal { reason: reason.clone(), retry });
        let peer = account.stats.peer.clone();
        self.fallout.notices.push(PublisherNotice::Refused { peer, reason });
        self.set_phase(id, phase);
    }

    /// Closes an account, which returns its loans.
    pub fn disconnect(&mut self, id: u64) {
        let Some(account) = self.accounts.get(&id) else { return };
        if matches!(account.phase, Phase::Greeted { .. }) {
            self.fallout.notices.push(PublisherNotice::Stranger(account.stats.peer.clone()));
        }
        self.set_phase(id, Phase::Leaving);
        if let Some(mut account) = self.accounts.remove(&id) {
            account.void_from(0, &mut self.fallout.spent);
        }
    }

    /// Tells the subscribers that map a region that it is no longer used.
    pub fn retire(&mut self, region: u64) {
        self.accounts.values_mut().for_each(|account| account.retire(region));
    }

    /// The next bytes for a connection, and the descriptor that goes with them.
    pub fn transmit(&mut self, id: u64) -> Option<(&[u8], Option<BorrowedFd<'_>>)> {
        let (bytes, region) = self.accounts.get_mut(&id)?.transmit()?;
        Some((bytes, region.and_then(Shareable::descriptor)))
    }

    /// Notes that `count` of those bytes were written.
    pub fn transmitted(&mut self, id: u64, count: usize) {
        self.accounts.entry(id).and_modify(|account| account.transmitted(count));
    }

    /// Whether a connection has nothing left to do, and is to be closed.
    pub fn is_finished(&self, id: u64, now: Duration) -> bool {
        self.accounts.get(&id).is_none_or(|account| match account.phase {
            Phase::Closing { by } => account.is_flushed() || by <= now,
            _ => false,
        })
    }

    /// Refuses the connections that have run out of time or of regions, and tells when to call
    /// again.
    pub fn expire(&mut self, now: Duration) -> Option<Duration> {
        let deadline = |account: &Account| match account.phase {
            Phase::Greeted { since } => Some(since + limits::HANDSHAKE_TIME),
            Phase::Closing { by } => Some(by),
            Phase::Subscribed | Phase::Leaving => None,
        };
        let fault = |account: &Account| match account.phase {
            Phase::Greeted { .. } if deadline(account) <= Some(now) => {
                Some((format!("it said nothing for {:?}", limits::HANDSHAKE_TIME), true))
            }
            Phase::Subscribed if account.has_too_many_regions() => {
                let limit = limits::REGIONS;
                Some((
                    format!("it would map over {limit} regions; reuse memory from a pool"),
                    false,
                ))
            }
            _ => None,
        };
        let faults = self.accounts.iter().filter_map(|(id, account)| Some((*id, fault(account)?)));
        for (id, (reason, retry)) in faults.collect::<Vec<_>>() {
            self.refuse(id, reason, retry, now);
        }
        self.accounts.values().filter_map(deadline).min()
    }

    fn subscribers(&self) -> impl Iterator<Item = &Account> {
        self.accounts.values().filter(|account| account.is_subscribed())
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

    pub fn audience_version(&self) -> u64 {
        self.audience_version
    }

    /// Each subscriber, with the caps that it accepts.
    pub fn audience(&self) -> Vec<(Peer, Option<String>)> {
        self.subscribers().map(|it| (it.stats.peer.clone(), it.accepts.clone())).collect()
    }

    pub fn stats(&self) -> PublisherStats {
        let stats = |account: &Account| PeerStats { held: account.held(), ..account.stats.clone() };
        PublisherStats {
            format: self.format.as_ref().map(ToString::to_string).unwrap_or_default(),
            subscribers: self.subscribers().map(stats).collect(),
            ..self.totals.clone()
        }
    }
}

fn checked_caps(caps: Option<String>) -> Result<Option<String>> {
    let len = caps.as_ref().map_or(0, String::len);
    require!(len <= limits::CAPS_BYTES, "its caps are {len} bytes long, and the limit is 64 KiB");
    Ok(caps)
}
