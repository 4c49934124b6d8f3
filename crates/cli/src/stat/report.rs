//! What one look at a publisher found. These structs are the JSON output.

use std::collections::BTreeMap;
use std::time::Instant;

use cudaipc::{Address, MemoryKind, PeerStats, PublisherStatus, StreamState};
use serde::{Serialize, Serializer};

use super::places::Answer;
use crate::failure::Failure;

#[derive(Serialize)]
pub struct Report {
    #[serde(serialize_with = "as_text")]
    pub address: Address,
    #[serde(flatten)]
    outcome: Outcome,
}

fn as_text<S: Serializer>(address: &Address, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Statistics(Box<Statistics>),
    Failure(Failure),
}

#[derive(Serialize)]
pub struct Statistics {
    #[serde(skip)]
    at: Instant,
    pub state: &'static str,
    pub state_detail: String,
    pub frame_age_seconds: Option<f64>,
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
    pub former_subscribers: Vec<Subscriber>,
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
    pub holds_up: bool,
    pub latency_seconds: Option<f64>,
}

impl Report {
    /// The rate is that since the `earlier` report of the same address, if there is one.
    pub fn new((address, status): Answer, earlier: &[Self]) -> Self {
        let earlier = earlier.iter().find(|it| it.address == address).and_then(Self::statistics);
        let outcome = match status {
            Ok(status) => {
                Outcome::Statistics(Box::new(Statistics::new(status, Instant::now(), earlier)))
            }
            Err(error) => Outcome::Failure(Failure::at(&address)(error)),
        };
        Self { address, outcome }
    }

    pub fn statistics(&self) -> Option<&Statistics> {
        match &self.outcome {
            Outcome::Statistics(statistics) => Some(statistics),
            Outcome::Failure(_) => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            Outcome::Statistics(_) => None,
            Outcome::Failure(failure) => Some(failure),
        }
    }
}

impl Statistics {
    fn new(status: PublisherStatus, at: Instant, earlier: Option<&Self>) -> Self {
        let own_rate = status.frames_per_second();
        let PublisherStatus { stats, former_subscribers, state, frame_age, .. } = status;
        let subscriber = |stats| Subscriber::new(stats, &state);
        // A count that has fallen is a new publisher's.
        let rate = |earlier: &Self| {
            Some(stats.sent.checked_sub(earlier.sent)? as f64 / (at - earlier.at).as_secs_f64())
        };
        Self {
            at,
            frames_per_second: earlier.and_then(rate).or(own_rate),
            state: state.name(),
            state_detail: state.to_string(),
            frame_age_seconds: frame_age.map(|age| age.as_secs_f64()),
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
            subscribers: stats.subscribers.into_iter().map(subscriber).collect(),
            former_subscribers: former_subscribers.into_iter().map(subscriber).collect(),
        }
    }
}

impl Subscriber {
    fn new(stats: PeerStats, state: &StreamState) -> Self {
        Self {
            holds_up: matches!(state, StreamState::HeldUp(peers) if peers.contains(&stats.peer)),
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
            let mut status = PublisherStatus::default();
            status.stats.sent = sent;
            Statistics::new(status, start + Duration::from_secs(seconds), earlier)
        };
        let first = look(100, 0, None);
        assert_eq!(first.frames_per_second, None);
        assert_eq!(look(160, 2, Some(&first)).frames_per_second, Some(30.0));
        assert_eq!(look(5, 2, Some(&first)).frames_per_second, None);
    }
}
