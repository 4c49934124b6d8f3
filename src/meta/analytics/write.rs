//! Adds a relation meta.

use std::collections::BTreeMap;

use super::NAME;
use super::ffi::{Api, InitParams, Mtd, Oriented, Relations};
use super::graph::{Detection, Entry, Graph, N_TO_N};
use crate::meta::LeftBehind;

/// Enough for any entry and its header, but for the labels of a class.
const ENTRY_SIZE: usize = 128;
const LABEL_SIZE: usize = 8;

pub fn graph(
    api: &Api,
    graph: &Graph,
    buffer: &mut gst::BufferRef,
    left_behind: LeftBehind,
) -> Option<()> {
    let size = |entry: &Entry| match entry {
        Entry::Class(classes) => ENTRY_SIZE + classes.len() * LABEL_SIZE,
        _ => ENTRY_SIZE,
    };
    // Sized once, since the meta grows by copying. These are also the steps by which it grows.
    let mut params = InitParams {
        initial_relation_order: graph.entries.len() + 5,
        initial_buf_size: graph.entries.values().map(size).sum::<usize>() + 1024,
    };
    // SAFETY: the buffer is writable, and the parameters are only read.
    let raw = unsafe {
        (api.gst_buffer_add_analytics_relation_meta_full)(buffer.as_mut_ptr(), &mut params)
    };
    if raw.is_null() {
        return None;
    }

    let mut ids = BTreeMap::new();
    for (id, entry) in &graph.entries {
        // SAFETY: the meta is on the buffer, which is borrowed mutably.
        ids.insert(id, unsafe { add(api, raw, entry) }?);
    }
    // The two arrived together, and 1.24 asserts that a relation is one that it knows.
    let known = if Oriented::get().is_some() { !0 } else { !N_TO_N };
    for ((from, to), bits) in &graph.relations {
        if bits & !known != 0 {
            left_behind(&format!("{NAME}.relations"));
        }
        // SAFETY: both ids are of entries that were just added.
        unsafe {
            (api.gst_analytics_relation_meta_set_relation)(raw, bits & known, ids[from], ids[to])
        };
    }
    Some(())
}

/// Adds an entry and returns its id.
///
/// # Safety
///
/// `raw` is a relation meta that nothing else is using.
unsafe fn add(api: &Api, raw: Relations, entry: &Entry) -> Option<u32> {
    let mut mtd = Mtd::default();
    // SAFETY: the arrays have the length given, and `mtd` is used only once it has been filled in.
    let added = unsafe {
        match (entry, Oriented::get()) {
            (
                &Entry::Detection(Detection { label, rectangle, rotation, confidence }),
                Some(api),
            ) => {
                let [x, y, w, h] = rectangle;
                let add = api.gst_analytics_relation_meta_add_oriented_od_mtd;
                add(raw, label, x, y, w, h, rotation, confidence, &mut mtd)
            }
            (Entry::Detection(detection), None) => {
                let [x, y, w, h] = detection.upright();
                let add = api.gst_analytics_relation_meta_add_od_mtd;
                add(raw, detection.label, x, y, w, h, detection.confidence, &mut mtd)
            }
            (Entry::Class(classes), _) => {
                let (labels, levels): (Vec<_>, Vec<_>) = classes.iter().copied().unzip();
                let add = api.gst_analytics_relation_meta_add_cls_mtd;
                add(raw, classes.len(), levels.as_ptr(), labels.as_ptr(), &mut mtd)
            }
            (Entry::Track(track), _) => {
                let add = api.gst_analytics_relation_meta_add_tracking_mtd;
                let added = add(raw, track.id, track.first_seen, &mut mtd);
                if added != 0 {
                    (api.gst_analytics_tracking_mtd_update_last_seen)(&mut mtd, track.last_seen);
                    if track.lost {
                        (api.gst_analytics_tracking_mtd_set_lost)(&mut mtd);
                    }
                }
                added
            }
        }
    };
    (added != 0).then_some(mtd.id)
}
