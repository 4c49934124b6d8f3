//! Reads a relation meta into its plain form.

use std::ffi::CStr;

use cudaipc::{Meta, Value};

use super::ffi::{Api, MTD_TYPE_ANY, Mtd, Oriented, Relations};
use super::graph::{LISTS, MAX_ENTRIES, MAX_RELATIONS, RELATIONS};
use super::{API, NAME};
use crate::meta::fields::{self, named};
use crate::meta::{AnyMeta, LeftBehind};

/// Pooled buffers keep an empty meta, which gives nothing to send.
pub fn collect(meta: &AnyMeta, left_behind: LeftBehind) -> Option<Option<Meta>> {
    let api = Api::get()?;
    let raw: Relations = (meta.api().name() == API).then(|| meta.as_ptr().cast_mut().cast())?;
    // SAFETY: the meta is a relation meta, borrowed for this call.
    let length = unsafe { (api.gst_analytics_relation_get_length)(raw) };
    if length > MAX_ENTRIES {
        return None;
    }

    let (mut lists, mut ids, mut relations) = (LISTS.map(|_| Vec::new()), Vec::new(), Vec::new());
    for id in 0..length as u32 {
        let mut mtd = Mtd::default();
        // SAFETY: ids count up from 0, and `mtd` is used only once it has been filled in.
        let entry = unsafe {
            let found = (api.gst_analytics_relation_meta_get_mtd)(raw, id, MTD_TYPE_ANY, &mut mtd);
            if found != 0 { entry(api, &mtd, left_behind) } else { None }
        };
        if let Some((list, fields)) = entry {
            lists[list].push(Value::Map([named([("id", id.into())]), fields].concat()));
            ids.push(id);
        }
    }
    for (from, to) in ids.iter().flat_map(|&from| ids.iter().map(move |&to| (from, to))) {
        // SAFETY: both ids are of entries in this meta.
        let bits = unsafe { (api.gst_analytics_relation_meta_get_relation)(raw, from, to) };
        relations.extend(RELATIONS.iter().filter(|(_, bit)| bits & bit != 0).map(|&(name, _)| {
            Value::Map(named([("from", from.into()), ("to", to.into()), ("type", name.into())]))
        }));
        if relations.len() > MAX_RELATIONS {
            return None;
        }
    }
    let lists = LISTS.into_iter().zip(lists).chain([("relations", relations)]);
    let plain = lists.fold(Meta::new(NAME), |meta, (name, list)| meta.with(name, list));
    Some((!ids.is_empty()).then_some(plain))
}

/// An entry's place in [`LISTS`], and its fields.
///
/// # Safety
///
/// `mtd` is a handle on an entry of a live meta.
unsafe fn entry(
    api: &Api,
    mtd: &Mtd,
    left_behind: LeftBehind,
) -> Option<(usize, Vec<(String, Value)>)> {
    // SAFETY: each getter is given an entry of its own type, and an index below that entry's
    // length.
    unsafe {
        let type_ = (api.gst_analytics_mtd_get_mtd_type)(mtd);
        if type_ == (api.gst_analytics_od_mtd_get_mtd_type)() {
            let (mut rectangle, mut rotation, mut confidence) = ([0; 4], 0.0, 0.0);
            let [x, y, w, h] = &mut rectangle;
            match Oriented::get().map(|api| api.gst_analytics_od_mtd_get_oriented_location) {
                Some(locate) => locate(mtd, x, y, w, h, &mut rotation, &mut confidence),
                None => (api.gst_analytics_od_mtd_get_location)(mtd, x, y, w, h, &mut confidence),
            };
            let label = fields::label((api.gst_analytics_od_mtd_get_obj_type)(mtd));
            let mut plain = named([("label", label)]);
            plain.extend(fields::rectangle(rectangle));
            plain.extend(named([("rotation", rotation.into()), ("confidence", confidence.into())]));
            Some((0, plain))
        } else if type_ == (api.gst_analytics_cls_mtd_get_mtd_type)() {
            let classes = (0..(api.gst_analytics_cls_mtd_get_length)(mtd)).map(|index| {
                let label = fields::label((api.gst_analytics_cls_mtd_get_quark)(mtd, index));
                (label, (api.gst_analytics_cls_mtd_get_level)(mtd, index).into())
            });
            let (labels, levels): (Vec<Value>, Vec<Value>) = classes.unzip();
            Some((1, named([("labels", labels.into()), ("confidences", levels.into())])))
        } else if type_ == (api.gst_analytics_tracking_mtd_get_mtd_type)() {
            let (mut id, mut first, mut last, mut lost) = (0, 0, 0, 0);
            (api.gst_analytics_tracking_mtd_get_info)(
                mtd, &mut id, &mut first, &mut last, &mut lost,
            );
            let (first, last) =
                (("first_seen", fields::time(first)), ("last_seen", fields::time(last)));
            Some((2, named([("track_id", id.into()), first, last, ("lost", (lost != 0).into())])))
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
