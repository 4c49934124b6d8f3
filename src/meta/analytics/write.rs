//! Adds a relation meta.

use std::collections::BTreeMap;

use gst::ffi::GST_CLOCK_TIME_NONE;

use super::NAME;
use super::ffi::{Api, InitParams, Mtd, Oriented, Relations};
use super::graph::{Detection, Graph, N_TO_N};
use crate::meta::LeftBehind;
use crate::meta::fields::{self, Fields};

/// Enough for any entry and its header, but for the labels of a class.
const ENTRY_SIZE: usize = 128;
const LABEL_SIZE: usize = 8;

pub fn graph(
    api: &Api,
    graph: &Graph,
    buffer: &mut gst::BufferRef,
    left_behind: LeftBehind,
) -> Option<()> {
    let size = |(_, entry): &(_, Fields)| {
        ENTRY_SIZE
            + entry.required::<Vec<Option<&str>>>("labels").map_or(0, |it| it.len()) * LABEL_SIZE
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
    for (id, &(list, entry)) in &graph.entries {
        // SAFETY: the meta is on the buffer, which is borrowed mutably.
        let Some(added) = (unsafe { add(api, raw, list, entry) }) else {
            // SAFETY: as above, and the meta is not used again.
            unsafe { gst::ffi::gst_buffer_remove_meta(buffer.as_mut_ptr(), raw.cast()) };
            return None;
        };
        ids.insert(id, added);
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

/// Adds an entry and returns its id, unless it is invalid.
///
/// # Safety
///
/// `raw` is a relation meta that nothing else is using.
unsafe fn add(api: &Api, raw: Relations, list: &str, entry: Fields) -> Option<u32> {
    let mut mtd = Mtd::default();
    // SAFETY: the arrays have the length given, and `mtd` is used only once it has been filled in.
    let added = unsafe {
        match (list, Oriented::get()) {
            ("detections", Some(api)) => {
                let found = Detection::from_plain(entry)?;
                let [x, y, w, h] = found.rectangle;
                let add = api.gst_analytics_relation_meta_add_oriented_od_mtd;
                add(raw, found.label, x, y, w, h, found.rotation, found.confidence, &mut mtd)
            }
            ("detections", None) => {
                let found = Detection::from_plain(entry)?;
                let [x, y, w, h] = found.upright();
                let add = api.gst_analytics_relation_meta_add_od_mtd;
                add(raw, found.label, x, y, w, h, found.confidence, &mut mtd)
            }
            ("classes", _) => {
                let labels: Vec<Option<&str>> = entry.required("labels")?;
                let levels = entry
                    .required("confidences")
                    .filter(|it: &Vec<f32>| it.len() == labels.len())?;
                let labels: Vec<_> =
                    labels.into_iter().map(fields::quark).collect::<Option<_>>()?;
                let add = api.gst_analytics_relation_meta_add_cls_mtd;
                add(raw, labels.len(), levels.as_ptr(), labels.as_ptr(), &mut mtd)
            }
            _ => {
                let seen = |name| entry.or(name, GST_CLOCK_TIME_NONE);
                let add = api.gst_analytics_relation_meta_add_tracking_mtd;
                let added = add(raw, entry.required("track_id")?, seen("first_seen")?, &mut mtd);
                if added != 0 {
                    (api.gst_analytics_tracking_mtd_update_last_seen)(&mut mtd, seen("last_seen")?);
                    if entry.or("lost", false)? {
                        (api.gst_analytics_tracking_mtd_set_lost)(&mut mtd);
                    }
                }
                added
            }
        }
    };
    (added != 0).then_some(mtd.id)
}
