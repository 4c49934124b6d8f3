//! What the source tells its pipeline and its application: latency, statistics and messages.

use std::time::Duration;

use cudaipc::{Copies, Loss, ResultStats, Subscriber, SubscriberNotice, SubscriberStats, Waits};
use gst::ClockTime;
use gst::prelude::*;

use super::{CAT, CudaIpcSrc};
use crate::bus;

/// What the streaming thread shares with queries and properties.
#[derive(Default)]
pub struct Status {
    subscriber: SubscriberStats,
    waits: Waits,
    results: ResultStats,
    pub copies: Copies,
    /// The stream time at the end of the last frame.
    pub position: Option<ClockTime>,
    pub publisher_latency: Duration,
    /// What the whole pipeline has been configured with.
    pub pipeline_latency: Duration,
}

pub fn announce_latency(source: &CudaIpcSrc) {
    let _ = source.post_message(gst::message::Latency::builder().src(source).build());
}

impl Status {
    pub fn update(&mut self, subscriber: &Subscriber) {
        (self.subscriber, self.waits) = (subscriber.stats(), subscriber.waits());
        self.results = subscriber.result_stats();
    }

    pub fn statistics(&self) -> gst::Structure {
        let stats = &self.subscriber;
        let mut structure = gst::Structure::builder("application/x-cudaipcsrc-stats")
            .field("memory", stats.memory.map_or("none", |kind| kind.name()))
            .field("received", stats.received)
            .field("dropped", stats.dropped)
            .field("regions-mapped", stats.regions_mapped)
            .field("connections", stats.connections)
            .field("gpu-waits", self.waits.on_gpu)
            .field("cpu-waits", self.waits.on_cpu)
            .field("incomplete", self.waits.incomplete)
            .field("results-joined", self.results.joined)
            .field("results-late", self.results.late)
            .field("results-unmatched", self.results.unmatched)
            .field("results-missing", self.results.missing)
            .field("latency", stats.latency.as_nanos() as u64)
            .build();
        bus::add_copies(&mut structure, &self.copies);
        structure
    }
}

/// `timestamp` is that of the buffer which the notice is about, if it is about one.
pub fn tell(source: &CudaIpcSrc, notice: &SubscriberNotice, timestamp: Option<ClockTime>) {
    use SubscriberNotice::*;

    match notice {
        _ if notice.is_warning() => bus::warn(source, notice),
        Connected(_) => gst::info!(CAT, obj = source, "{notice}"),
        _ => bus::inform(source, notice),
    }
    let (name, field, value) = match notice {
        Connected(delivery) => {
            ("cudaipc-connected", "delivery", delivery.to_string().to_send_value())
        }
        Lost(Loss::Stopped) => ("cudaipc-disconnected", "reason", "stopped".to_send_value()),
        Lost(Loss::Crashed) => ("cudaipc-disconnected", "reason", "crashed".to_send_value()),
        PublisherFailed(_) => ("cudaipc-disconnected", "reason", "failed".to_send_value()),
        Incomplete { sequence, .. } => ("cudaipc-incomplete", "sequence", sequence.to_send_value()),
        Silent(time) => ("cudaipc-silent", "duration", (time.as_nanos() as u64).to_send_value()),
        Resumed(time) => ("cudaipc-resumed", "duration", (time.as_nanos() as u64).to_send_value()),
        _ => return,
    };
    let structure = gst::Structure::builder(name)
        .field(field, value)
        .field_if_some("timestamp", timestamp)
        .build();
    let _ = source.post_message(gst::message::Element::builder(structure).src(source).build());
}
