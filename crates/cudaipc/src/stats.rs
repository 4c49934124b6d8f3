//! The figures that each end keeps.

use std::fmt;
use std::time::Duration;

use crate::{Delivery, MemoryKind};

/// How many frames were copied, for each reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Copies(pub(crate) Vec<(String, u64)>);

impl Copies {
    /// Counts one copy, and tells whether it is the first for that reason.
    pub fn count(&mut self, reason: &str) -> bool {
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| known == reason) {
            *count += 1;
            return false;
        }
        self.0.push((reason.into(), 1));
        true
    }

    /// All copies, whatever their reason.
    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).fold(0, u64::saturating_add)
    }

    /// Each reason with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(reason, count)| (reason.as_str(), *count))
    }
}

/// A subscriber, as its publisher knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// Numbers the connections of one publisher, from 1.
    pub id: u64,
    /// Its process, or 0 if that is in a PID namespace which the publisher cannot see.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// The name that it gave, made [`printable`](crate::printable).
    pub name: String,
}

impl Peer {
    /// Whether it can be expected to open our legacy handles, which do not work between containers
    /// or users.
    pub fn opens_legacy_handles(&self) -> bool {
        crate::os::is_neighbour(self.pid, self.uid)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "subscriber {} (", self.id)?;
        if !self.name.is_empty() {
            write!(f, "{}, ", self.name)?;
        }
        if self.pid != 0 {
            write!(f, "pid {}, ", self.pid)?;
        }
        write!(f, "uid {})", self.uid)
    }
}

/// A publisher's figures for one subscriber.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerStats {
    /// Who it is.
    pub peer: Peer,
    /// The delivery that it has now.
    pub delivery: Delivery,
    /// The most frames that it may have on loan.
    pub window: u32,
    /// Frames sent to it.
    pub sent: u64,
    /// Frames that it missed, because they were never sent or because it skipped them.
    pub dropped: u64,
    /// Events that it missed, because too many were waiting.
    pub dropped_events: u64,
    /// Frames that it has on loan now.
    pub held: u32,
    /// The time from publishing to delivery of the last frame that it reported on.
    pub latency: Duration,
}

/// A publisher's figures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PublisherStats {
    /// The newest frame's format, as printable text. Empty before the first frame.
    pub format: String,
    /// The newest frame's kind of memory.
    pub memory: Option<MemoryKind>,
    /// The delivery that it offers.
    pub delivery: Delivery,
    /// Frames published.
    pub sent: u64,
    /// Frames that were announced while the GPU was still writing them.
    pub fenced: u64,
    /// Frames that subscribers missed, summed over all subscribers, past ones too.
    pub dropped: u64,
    /// Copies made before publishing.
    pub copies: Copies,
    /// Regions that have held a published frame and still exist.
    pub regions: u64,
    /// The size of those regions, in bytes.
    pub region_bytes: u64,
    /// The present subscribers.
    pub subscribers: Vec<PeerStats>,
}

/// A subscriber's figures, over all of its connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscriberStats {
    /// The newest frame's kind of memory.
    pub memory: Option<MemoryKind>,
    /// Frames delivered.
    pub received: u64,
    /// Frames published since it joined that were not delivered.
    pub dropped: u64,
    /// Regions of frames that it has mapped, those since retired too.
    pub regions_mapped: u64,
    /// Publishers that it has been connected to.
    pub connections: u64,
    /// The time from publishing to delivery of the newest frame.
    pub latency: Duration,
}
