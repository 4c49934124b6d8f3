//! Making one analytics meta of a frame's results, since GStreamer's elements read only one, and
//! read no regions of interest.

use std::collections::{BTreeMap, HashSet};

use cudaipc::{Meta, Value};

use super::graph::{Graph, LISTS, MAX_ENTRIES, RELATIONS};
use super::{NAME, ffi};
use crate::meta::fields::{self, Fields, named};
use crate::meta::{LeftBehind, region};

/// Replaces the analytics metas with one, which also has a detection for each region of interest.
pub fn merge(metas: &mut Vec<Meta>, left_behind: LeftBehind) {
    let parts: Vec<_> = metas.extract_if(.., |meta| meta.name == NAME).collect();
    let (mut entries, mut relations) = (Vec::new(), Vec::new());
    for part in &parts {
        let fits = |graph: &Graph| entries.len() + graph.entries.len() <= MAX_ENTRIES;
        let Some(graph) = Graph::from_plain(part, left_behind).filter(fits) else {
            left_behind(NAME);
            continue;
        };
        let ids: BTreeMap<_, _> = graph.entries.keys().zip(entries.len() as u32..).collect();
        for ((from, to), bits) in &graph.relations {
            for (name, _) in RELATIONS.into_iter().filter(|(_, bit)| bits & bit != 0) {
                let (from, to) = (ids[from].into(), ids[to].into());
                relations.push(Value::Map(named([
                    ("from", from),
                    ("to", to),
                    ("type", name.into()),
                ])));
            }
        }
        entries.extend(graph.entries.values().map(|(list, fields)| (*list, fields.0.to_vec())));
    }
    // With no analytics library, detections become regions again.
    if ffi::Api::get().is_some() {
        let known: HashSet<_> = entries.iter().map(|(_, it)| Fields(it).rectangle()).collect();
        let regions = metas.iter().filter(|meta| meta.name == region::NAME).map(Fields::of);
        let new = regions.filter(|it| !known.contains(&it.rectangle())).filter_map(detection);
        entries.extend(new.map(|fields| ("detections", fields)));
    }
    if entries.len() > MAX_ENTRIES {
        left_behind(&format!("{NAME} past {MAX_ENTRIES} items"));
        entries.truncate(MAX_ENTRIES);
    } else if entries.is_empty() && parts.is_empty() {
        return;
    }

    let mut lists = BTreeMap::from(LISTS.map(|name| (name, Vec::new())));
    for (id, (list, mut fields)) in (0u32..).zip(entries) {
        fields.retain(|(name, _)| name != "id");
        fields.push(("id".into(), id.into()));
        lists.entry(list).or_default().push(Value::Map(fields));
    }
    let merged = Meta::new(NAME).with("relations", relations);
    metas.push(lists.into_iter().fold(merged, |meta, (name, items)| meta.with(name, items)));
}

fn detection(region: Fields) -> Option<Vec<(String, Value)>> {
    let parameter = region.required::<Fields>("params").and_then(|it| it.required("detection"));
    let confidence: Option<f64> =
        [Some(region), parameter].into_iter().find_map(|it| it?.required("confidence"));
    let label: Option<&str> = ["label", "type"].into_iter().find_map(|name| region.required(name));
    // A label past the allowance would cost the frame all of its detections.
    let label = label.filter(|label| fields::quark(Some(label)).is_some());
    let others = [("label", fields::or_null(label)), ("confidence", fields::or_null(confidence))];
    Some(fields::rectangle(region.rectangle()?).chain(named(others)).collect())
}
