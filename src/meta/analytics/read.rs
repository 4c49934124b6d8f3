//! Reads a relation meta.

use std::ffi::CStr;

use super::ffi::{Api, MTD_TYPE_ANY, Mtd, Oriented, Relations};
use super::graph::{Detection, Entry, Graph, MAX_ENTRIES, MAX_RELATIONS, Track};
use super::{API, NAME};
use crate::meta::{AnyMeta, LeftBehind};

pub fn graph(api: &Api, meta: &AnyMeta, left_behind: LeftBehind) -> Option<Graph> {
    let raw: Relations = (meta.api().name() == API).then(|| meta.as_ptr().cast_mut().cast())?;
    // SAFETY: the meta is a relation meta, borrowed for this call.
    let length = unsafe { (api.gst_analytics_relation_get_length)(raw) };
    if length > MAX_ENTRIES {
        return None;
    }

    let mut graph = Graph::default();
    for id in 0..length as u32 {
        let mut mtd = Mtd::default();
        // SAFETY: ids count up from 0, and `mtd` is used only once it has been filled in.
        let entry = unsafe {
            let found = (api.gst_analytics_relation_meta_get_mtd)(raw, id, MTD_TYPE_ANY, &mut mtd);
            if found != 0 { entry(api, &mtd, left_behind) } else { None }
        };
        graph.entries.extend(entry.map(|entry| (id, entry)));
    }
    for &from in graph.entries.keys() {
        for &to in graph.entries.keys() {
            // SAFETY: both ids are of entries in this meta.
            let bits = unsafe { (api.gst_analytics_relation_meta_get_relation)(raw, from, to) };
            if bits != 0 {
                graph.relations.insert((from, to), bits);
            }
        }
        if graph.relations.len() > MAX_RELATIONS {
            return None;
        }
    }
    Some(graph)
}

/// # Safety
///
/// `mtd` is a handle on an entry of a live meta.
unsafe fn entry(api: &Api, mtd: &Mtd, left_behind: LeftBehind) -> Option<Entry> {
    // SAFETY: each getter is given an entry of its own type, and an index below that entry's
    // length.
    unsafe {
        let type_ = (api.gst_analytics_mtd_get_mtd_type)(mtd);
        if type_ == (api.gst_analytics_od_mtd_get_mtd_type)() {
            let mut found = Detection::default();
            let Detection { label, rectangle: [x, y, w, h], rotation, confidence } = &mut found;
            *label = (api.gst_analytics_od_mtd_get_obj_type)(mtd);
            match Oriented::get().map(|api| api.gst_analytics_od_mtd_get_oriented_location) {
                Some(locate) => locate(mtd, x, y, w, h, rotation, confidence),
                None => (api.gst_analytics_od_mtd_get_location)(mtd, x, y, w, h, confidence),
            };
            Some(Entry::Detection(found))
        } else if type_ == (api.gst_analytics_cls_mtd_get_mtd_type)() {
            let classes = (0..(api.gst_analytics_cls_mtd_get_length)(mtd)).map(|index| {
                let label = (api.gst_analytics_cls_mtd_get_quark)(mtd, index);
                (label, (api.gst_analytics_cls_mtd_get_level)(mtd, index))
            });
            Some(Entry::Class(classes.collect()))
        } else if type_ == (api.gst_analytics_tracking_mtd_get_mtd_type)() {
            let (mut track, mut lost) = (Track::default(), 0);
            let Track { id, first_seen, last_seen, .. } = &mut track;
            (api.gst_analytics_tracking_mtd_get_info)(mtd, id, first_seen, last_seen, &mut lost);
            Some(Entry::Track(Track { lost: lost != 0, ..track }))
        } else {
            // An entry with no type was dropped by a transform, such as a crop.
            if type_ != MTD_TYPE_ANY {
                let name = (api.gst_analytics_mtd_type_get_name)(type_).as_ref();
                let name = name.map_or(c"unnamed", |name| CStr::from_ptr(name));
                left_behind(&format!("{NAME}.{}", name.to_string_lossy()));
            }
            None
        }
    }
}
