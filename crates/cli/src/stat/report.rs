//! What one look at a publisher found. These structs are the JSON output.

use std::collections::BTreeMap;
use std::time::Instant;

use cudaipc::{Address, MemoryKind, PeerStats, PublisherStats};
use serde::Serialize;

use crate::failure::Failure;

pub struct Sample {
    pub stats: PublisherStats,
    pub at: Instant,
}

#[derive(Serialize)]
pub struct Report {
    pub address: String,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Figures(Figures),
    Failure(Failure),
}

#[derive(Serialize)]
pub struct Figures {
    #[serde(skip)]
    at: Instant,
    pub format: Option<String>,
    pub ipc_mode: Option<&'static str>,
    pub delivery: String,
    pub frames_per_second: Option<f64>,
    pub sent: u64,
    pub fenced: u64,
    pub dropped: u64,
    pub copied: u64,
    pub copy_reasons: BTreeMap<String, u64>,
    pub regions: u64,
    pub region_bytes: u64,
    pub subscribers: Vec<Subscriber>,
}

#[derive(Serialize)]
pub struct Subscriber {
    pub id: u64,
    pub name: String,
    pub pid: Option<u32>,
    pub uid: u32,
    pub delivery: String,
    pub sent: u64,
    pub dropped: u64,
    pub dropped_events: u64,
    pub held: u32,
    pub window: u32,
    pub latency_seconds: Option<f64>,
}

impl Report {
    pub fn new(address: &Address, sample: Result<Sample, Failure>, earlier: Option<&Self>) -> Self {
        let outcome = match sample {
            Ok(sample) => Outcome::Figures(Figures::new(sample, earlier.and_then(Self::figures))),
            Err(failure) => Outcome::Failure(failure),
        };
        Self { address: address.to_string(), outcome }
    }

    pub fn figures(&self) -> Option<&Figures> {
        match &self.outcome {
            Outcome::Figures(figures) => Some(figures),
            Outcome::Failure(_) => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            Outcome::Figures(_) => None,
            Outcome::Failure(failure) => Some(failure),
        }
    }
}

impl Figures {
    fn new(Sample { stats, at }: Sample, earlier: Option<&Self>) -> Self {
        // A count that has fallen is a new publisher's.
        let rate = |earlier: &Self| {
            Some(stats.sent.checked_sub(earlier.sent)? as f64 / (at - earlier.at).as_secs_f64())
        };
        Self {
            at,
            frames_per_second: earlier.and_then(rate),
            format: Some(stats.format).filter(|format| !format.is_empty()),
            ipc_mode: stats.memory.map(MemoryKind::name),
            delivery: stats.delivery.to_string(),
            sent: stats.sent,
            fenced: stats.fenced,
            dropped: stats.dropped,
            copied: stats.copies.total(),
            copy_reasons: stats.copies.iter().map(|(why, count)| (why.into(), count)).collect(),
            regions: stats.regions,
            region_bytes: stats.region_bytes,
            subscribers: stats.subscribers.into_iter().map(Subscriber::from).collect(),
        }
    }
}

impl From<PeerStats> for Subscriber {
    fn from(stats: PeerStats) -> Self {
        Self {
            id: stats.peer.id,
            name: stats.peer.name,
            pid: Some(stats.peer.pid).filter(|pid| *pid != 0),
            uid: stats.peer.uid,
            delivery: stats.delivery.to_string(),
            sent: stats.sent,
            dropped: stats.dropped,
            dropped_events: stats.dropped_events,
            held: stats.held,
            window: stats.window,
            latency_seconds: Some(stats.latency.as_secs_f64()).filter(|latency| *latency > 0.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_rate_is_the_new_frames_over_the_time_and_unknown_after_a_restart() {
        let start = Instant::now();
        let look = |sent, seconds, earlier| {
            let stats = PublisherStats { sent, ..PublisherStats::default() };
            Figures::new(Sample { stats, at: start + Duration::from_secs(seconds) }, earlier)
        };
        let first = look(100, 0, None);
        assert_eq!(first.frames_per_second, None);
        assert_eq!(look(160, 2, Some(&first)).frames_per_second, Some(30.0));
        assert_eq!(look(5, 2, Some(&first)).frames_per_second, None);
    }
}
