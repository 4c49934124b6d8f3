//! What the sink tells its application: `stats`, signals and warnings.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use cudaipc::{Peer, PeerStats, PublisherNotice, PublisherStats};
use glib::subclass::Signal;
use gst::prelude::*;

use super::{CAT, CudaIpcSink};
use crate::bus;

const CONNECTED: &str = "subscriber-connected";
const DISCONNECTED: &str = "subscriber-disconnected";

/// Anyone who can connect can cause refusals, and must not be able to flood the bus with them.
const REFUSAL_INTERVAL: Duration = Duration::from_millis(500);

pub fn signals() -> Vec<Signal> {
    let signal = |name| Signal::builder(name).param_types([gst::Structure::static_type()]).build();
    vec![signal(CONNECTED), signal(DISCONNECTED)]
}

/// Passes the publisher's notices on.
pub fn listener(sink: &CudaIpcSink) -> Box<dyn Fn(PublisherNotice) + Send + Sync> {
    let sink = sink.downgrade();
    let last_refusal = Mutex::new(None::<Instant>);
    Box::new(move |notice| {
        let Some(sink) = sink.upgrade() else { return };
        let announce = |signal, who: &Peer| {
            gst::info!(CAT, obj = sink, "{notice}");
            sink.emit_by_name::<()>(signal, &[&peer(who)]);
            sink.notify("num-subscribers");
        };
        match &notice {
            PublisherNotice::Joined(who) => announce(CONNECTED, who),
            PublisherNotice::Left(who) => announce(DISCONNECTED, who),
            PublisherNotice::Stalled { .. } | PublisherNotice::Demoted { .. } => {
                bus::warn(&sink, &notice)
            }
            _ => {
                let mut last = last_refusal.lock().unwrap();
                if last.is_some_and(|last| last.elapsed() < REFUSAL_INTERVAL) {
                    gst::warning!(CAT, obj = sink, "{notice}");
                } else {
                    *last = Some(Instant::now());
                    bus::warn(&sink, &notice);
                }
            }
        }
    })
}

fn peer(peer: &Peer) -> gst::Structure {
    gst::Structure::builder("subscriber")
        .field("id", peer.id)
        .field("pid", peer.pid)
        .field("uid", peer.uid)
        .field("name", &peer.name)
        .build()
}

pub fn stats(stats: &PublisherStats) -> gst::Structure {
    let subscriber = |stats: &PeerStats| {
        let mut structure = peer(&stats.peer);
        structure.set("delivery", stats.delivery.to_string());
        structure.set("sent", stats.sent);
        structure.set("dropped", stats.dropped);
        structure.set("dropped-events", stats.dropped_events);
        structure.set("held", stats.held);
        structure.set("latency", stats.latency.as_nanos() as u64);
        structure
    };
    let mut structure = gst::Structure::builder("application/x-cudaipcsink-stats")
        .field("memory", stats.memory.map_or("none", |kind| kind.name()))
        .field("sent", stats.sent)
        .field("fenced", stats.fenced)
        .field("dropped", stats.dropped)
        .field("regions", stats.regions)
        .field("region-bytes", stats.region_bytes)
        .field("subscribers", gst::Array::new(stats.subscribers.iter().map(subscriber)))
        .build();
    bus::add_copies(&mut structure, &stats.copies);
    structure
}
