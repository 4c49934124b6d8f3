//! The statistics that each end keeps.

use std::fmt;
use std::time::Duration;

use crate::{Delivery, MemoryKind, StreamState};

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

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (reason, more) in other.iter() {
            match self.0.iter_mut().find(|(known, _)| known == reason) {
                Some((_, count)) => *count = count.saturating_add(more),
                None => self.0.push((reason.into(), more)),
            }
        }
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

/// A publisher's statistics for one subscriber.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerStats {
    /// Who it is.
    pub peer: Peer,
    /// The delivery that it has now.
    pub delivery: Delivery,
    /// The most frames that it may have on loan.
    pub window: u32,
    /// Frames sent to it, less those that it gave back unseen.
    pub sent: u64,
    /// Frames that it missed, because they were never sent or because it gave them back unseen.
    pub dropped: u64,
    /// Events that it missed, because too many were waiting.
    pub dropped_events: u64,
    /// Frames that it has on loan now.
    pub held: u32,
    /// The time from publishing to delivery of the last frame that it reported on.
    pub latency: Duration,
}

/// A publisher's statistics.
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

/// All that a publisher can tell about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublisherStatus {
    /// Its statistics.
    pub stats: PublisherStats,
    /// The subscribers that have left, and still hold frames.
    pub former_subscribers: Vec<PeerStats>,
    /// What the stream is doing.
    pub state: StreamState,
    /// How long ago the newest frame was published, if there is one and the publisher tells.
    pub frame_age: Option<Duration>,
    /// The mean time between frames over the last second or two, while they are flowing.
    pub frame_interval: Option<Duration>,
}

impl PublisherStatus {
    /// The recent frame rate, which is 0 unless frames are flowing. It is `None` if the publisher
    /// does not tell, or has sent only one frame.
    pub fn frames_per_second(&self) -> Option<f64> {
        match self.state {
            StreamState::Unknown => None,
            StreamState::Flowing => self.frame_interval.map(|it| it.as_secs_f64().recip()),
            _ => Some(0.0),
        }
    }
}

/// A subscriber's statistics, over all of its connections.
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

/// What became of the frames that were still being written under [`WaitOn::Gpu`](crate::WaitOn).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waits {
    /// Frames that were handed over at once.
    pub on_gpu: u64,
    /// Frames that the CPU waited for, since the GPU could not be made to.
    pub on_cpu: u64,
    /// Frames that were handed over at once, and were not known to be complete when their readers ran.
    pub incomplete: u64,
}

/// What became of the results that a subscriber joins to its frames, over all streams of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResultStats {
    /// Results that were put on their frames.
    pub joined: u64,
    /// Results that came after their frames had gone on.
    pub late: u64,
    /// Results of frames that this subscriber did not get.
    pub unmatched: u64,
    /// Frames that went on without a result of their own.
    pub missing: u64,
}
