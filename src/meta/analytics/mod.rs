//! `GstAnalyticsRelationMeta`, from GStreamer 1.24: detections, classes, tracks and their
//! relations.

mod ffi;
mod graph;
mod merge;
mod read;
mod write;

use cudaipc::{Meta, Value};

use super::LeftBehind;
use super::fields::{self, named};
use super::region::{self, Region};
use graph::Detection;
pub use graph::{CONTAINS, Graph, IS_PART_OF};
pub use merge::merge;
pub use read::collect;

pub const NAME: &str = "analytics";
pub const API: &str = "GstAnalyticsRelationMetaAPI";

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef, left_behind: LeftBehind) -> Option<()> {
    let graph = Graph::from_plain(meta, left_behind)?;
    match ffi::Api::get() {
        Some(api) => write::graph(api, &graph, buffer, left_behind)?,
        None => apply_as_regions(&graph, buffer, left_behind),
    }
    Some(())
}

/// Keeps the detections where there is no analytics library.
pub fn apply_as_regions(graph: &Graph, buffer: &mut gst::BufferRef, left_behind: LeftBehind) {
    for (&id, &(list, entry)) in &graph.entries {
        let found = (list == "detections").then(|| Detection::from_plain(entry)).flatten();
        let region = found.map(|found| Region {
            type_: fields::label(found.label),
            id: id.cast_signed(),
            parent_id: -1,
            rectangle: found.upright().map(i64::from),
            params: named([(
                "detection",
                Value::Map(named([("confidence", found.confidence.into())])),
            )]),
        });
        if region.and_then(|region| region::apply(&region.into(), buffer, left_behind)).is_none() {
            left_behind(&format!("{NAME}.{list}"));
        }
    }
    if !graph.relations.is_empty() {
        left_behind(&format!("{NAME}.relations"));
    }
}
