//! What the sink tells its application: `stats`, signals and warnings.

use std::sync::{Arc, Mutex, Once};

use cudaipc::unstable::RateLimit;
use cudaipc::{Peer, PeerStats, PublisherNotice, PublisherStatus, StreamState};
use glib::subclass::Signal;
use gst::prelude::*;

use super::{CAT, CudaIpcSink};
use crate::bus;

const CONNECTED: &str = "subscriber-connected";
const DISCONNECTED: &str = "subscriber-disconnected";

pub fn signals() -> Vec<Signal> {
    let signal = |name| Signal::builder(name).param_types([gst::Structure::static_type()]).build();
    vec![signal(CONNECTED), signal(DISCONNECTED)]
}

/// Passes the publisher's notices on, once the sink has `opened`.
pub fn listener(
    sink: &CudaIpcSink,
    opened: Arc<Once>,
) -> Box<dyn Fn(PublisherNotice) + Send + Sync> {
    let sink = sink.downgrade();
    let refusals = Mutex::new(RateLimit::default());
    Box::new(move |notice| {
        opened.wait();
        let Some(sink) = sink.upgrade() else { return };
        let announce = |signal, who: &Peer| {
            gst::info!(CAT, obj = sink, "{notice}");
            sink.emit_by_name::<()>(signal, &[&peer(who)]);
            sink.notify("num-subscribers");
        };
        match &notice {
            PublisherNotice::Joined(who) => announce(CONNECTED, who),
            PublisherNotice::Left(who) => announce(DISCONNECTED, who),
            // Anyone who can connect can cause these, and must not be able to flood the bus.
            PublisherNotice::Refused { .. }
            | PublisherNotice::Stranger(_)
            | PublisherNotice::Downloading(_)
                if !refusals.lock().unwrap().allows(cudaipc::now()) =>
            {
                gst::warning!(CAT, obj = sink, "{notice}")
            }
            _ if notice.is_warning() => bus::warn(&sink, &notice),
            _ => bus::inform(&sink, &notice),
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

pub fn stats(status: &PublisherStatus) -> gst::Structure {
    let PublisherStatus { stats, former_subscribers, state, frame_age, .. } = status;
    let subscriber = |stats: &PeerStats| {
        let mut structure = peer(&stats.peer);
        structure.set("delivery", stats.delivery.to_string());
        structure.set("sent", stats.sent);
        structure.set("dropped", stats.dropped);
        structure.set("dropped-events", stats.dropped_events);
        structure.set("held", stats.held);
        let holds_up = matches!(state, StreamState::HeldUp(peers) if peers.contains(&stats.peer));
        structure.set("holds-up", holds_up);
        structure.set("latency", stats.latency.as_nanos() as u64);
        structure
    };
    let mut structure = gst::Structure::builder("application/x-cudaipcsink-stats")
        .field("state", state.name())
        .field("state-detail", state.to_string())
        .field("frame-age", frame_age.and_then(|age| gst::ClockTime::try_from(age).ok()))
        .field("memory", stats.memory.map_or("none", |kind| kind.name()))
        .field("sent", stats.sent)
        .field("fenced", stats.fenced)
        .field("dropped", stats.dropped)
        .field("regions", stats.regions)
        .field("region-bytes", stats.region_bytes)
        .field("subscribers", gst::Array::new(stats.subscribers.iter().map(subscriber)))
        .field("former-subscribers", gst::Array::new(former_subscribers.iter().map(subscriber)))
        .build();
    bus::add_copies(&mut structure, &stats.copies);
    structure
}
