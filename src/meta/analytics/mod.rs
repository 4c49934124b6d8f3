//! `GstAnalyticsRelationMeta`, from GStreamer 1.24: detections, classes, tracks and their
//! relations.

mod ffi;
mod graph;
mod read;
mod write;

use cudaipc::{Meta, Value};

use super::fields::{self, named};
use super::region::{self, Region};
use super::{AnyMeta, LeftBehind};
use graph::Entry;
pub use graph::Graph;

pub const NAME: &str = "analytics";
pub const API: &str = "GstAnalyticsRelationMetaAPI";

/// The meta in plain form. Pooled buffers keep an empty one, which gives nothing to send.
pub fn collect(meta: &AnyMeta, left_behind: LeftBehind) -> Option<Option<Meta>> {
    let graph = read::graph(ffi::Api::get()?, meta, left_behind)?;
    Some((!graph.entries.is_empty()).then(|| graph.to_plain()))
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef, left_behind: LeftBehind) -> Option<()> {
    let graph = Graph::from_plain(meta)?;
    match ffi::Api::get() {
        Some(api) => write::graph(api, &graph, buffer, left_behind)?,
        None => apply_as_regions(&graph, buffer, left_behind),
    }
    Some(())
}

/// Keeps the detections where there is no analytics library.
pub fn apply_as_regions(graph: &Graph, buffer: &mut gst::BufferRef, left_behind: LeftBehind) {
    for (&id, entry) in &graph.entries {
        let Entry::Detection(detection) = entry else {
            left_behind(&format!("{NAME}.{}", entry.list()));
            continue;
        };
        let params = named([("confidence", detection.confidence.into())]);
        let region = Region {
            type_: fields::label(detection.label),
            id: id.cast_signed(),
            parent_id: -1,
            rectangle: detection.upright().map(i64::from),
            params: named([("detection", Value::Map(params))]),
        };
        if region::apply(&region.into(), buffer, left_behind).is_none() {
            left_behind(&format!("{NAME}.{}", entry.list()));
        }
    }
    if !graph.relations.is_empty() {
        left_behind(&format!("{NAME}.relations"));
    }
}
