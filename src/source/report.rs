//! What the source tells its application: `stats` and messages.

use cudaipc::{Copies, Loss, SubscriberNotice, SubscriberStats};
use gst::prelude::*;

use super::{CAT, CudaIpcSrc};
use crate::bus;

#[derive(Default)]
pub struct Stats {
    pub subscriber: SubscriberStats,
    /// Frames that the subscriber gave us, and that a flush kept from the pad.
    pub flushed: u64,
    pub copies: Copies,
}

impl Stats {
    pub fn to_structure(&self) -> gst::Structure {
        let stats = &self.subscriber;
        let mut structure = gst::Structure::builder("application/x-cudaipcsrc-stats")
            .field("memory", stats.memory.map_or("none", |kind| kind.name()))
            .field("received", stats.received.saturating_sub(self.flushed))
            .field("dropped", stats.dropped.saturating_add(self.flushed))
            .field("regions-mapped", stats.regions_mapped)
            .field("connections", stats.connections)
            .field("latency", stats.latency.as_nanos() as u64)
            .build();
        bus::add_copies(&mut structure, &self.copies);
        structure
    }
}

pub fn tell(source: &CudaIpcSrc, notice: &SubscriberNotice) {
    let post = |name: &str, field: &str, value: String| {
        let structure = gst::Structure::builder(name).field(field, value).build();
        let _ = source.post_message(gst::message::Element::builder(structure).src(source).build());
    };
    match notice {
        SubscriberNotice::Waiting(_) => bus::inform(source, notice),
        SubscriberNotice::Connected(delivery) => {
            gst::info!(CAT, obj = source, "{notice}");
            post("cudaipc-connected", "delivery", delivery.to_string());
        }
        SubscriberNotice::Lost(Loss::Stopped) => {
            bus::inform(source, notice);
            post("cudaipc-disconnected", "reason", "stopped".into());
        }
        SubscriberNotice::Lost(Loss::Crashed) => {
            bus::warn(source, notice);
            post("cudaipc-disconnected", "reason", "crashed".into());
        }
        _ => bus::warn(source, notice),
    }
}
