//! DeepStream's frame and object metadata, at the sink.
//!
//! It is plain structs and GLib lists, so reading it takes none of DeepStream's libraries. The
//! structs below are the leading fields of those in `gstnvdsmeta.h` and `nvdsmeta.h`.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;

use cudaipc::{Meta, Value};
use glib::ffi::{GList, GRecMutex};

use super::AnyMeta;
use super::fields::{named, or_null};
use super::region::Region;

pub const API: &str = "NvDsMetaAPI";
const FRAME: &str = "deepstream-frame";

const NVDS_BATCH_GST_META: i32 = 4097;
const UNTRACKED_OBJECT_ID: u64 = u64::MAX;

type NvDsBaseMeta = [usize; 5];

#[repr(C)]
struct NvDsMeta {
    _meta: gst::ffi::GstMeta,
    meta_data: *mut NvDsBatchMeta,
    _user_data: *mut c_void,
    meta_type: i32,
}

#[repr(C)]
struct NvDsBatchMeta {
    _base: NvDsBaseMeta,
    _counts: [u32; 2],
    _pools: [usize; 6],
    frame_meta_list: *const GList,
    _batch_user_meta_list: *const GList,
    meta_mutex: GRecMutex,
}

#[repr(C)]
struct NvDsFrameMeta {
    _base: NvDsBaseMeta,
    _pad_index_and_batch_id: [u32; 2],
    frame_num: i32,
    _buf_pts: u64,
    ntp_timestamp: u64,
    source_id: u32,
    _surfaces_and_counts: [u32; 7],
    obj_meta_list: *const GList,
}

#[repr(C)]
struct NvDsObjectMeta {
    _base: NvDsBaseMeta,
    parent: *const NvDsObjectMeta,
    unique_component_id: i32,
    class_id: i32,
    object_id: u64,
    _detector_and_tracker_boxes: [f32; 8],
    confidence: f32,
    _tracker_confidence: f32,
    rect: [f32; 4],
    _drawing_params: [u64; 28],
    obj_label: [u8; 128],
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    use std::mem::offset_of;

    assert!(offset_of!(NvDsBatchMeta, frame_meta_list) == 96);
    assert!(offset_of!(NvDsBatchMeta, meta_mutex) == 112);
    assert!(offset_of!(NvDsFrameMeta, source_id) == 72);
    assert!(offset_of!(NvDsFrameMeta, obj_meta_list) == 104);
    assert!(offset_of!(NvDsObjectMeta, rect) == 104);
    assert!(offset_of!(NvDsObjectMeta, obj_label) == 344);
};

/// The frame's own meta, then a region for each object. A batch of several frames cannot cross.
pub fn collect(meta: &AnyMeta) -> Option<Vec<Meta>> {
    // SAFETY: the caller has seen that the meta's API is DeepStream's, so it is an `NvDsMeta`.
    let meta = unsafe { &*meta.as_ptr().cast::<NvDsMeta>() };
    let batch = meta.meta_data;
    if meta.meta_type != NVDS_BATCH_GST_META || batch.is_null() {
        return None;
    }
    // SAFETY: a meta of this type owns a batch, whose lists hold frames and objects. Its mutex,
    // which is what `nvds_acquire_meta_lock` takes, keeps other branches of a `tee` from changing
    // them.
    unsafe {
        glib::ffi::g_rec_mutex_lock(&raw mut (*batch).meta_mutex);
        let metas = match items::<NvDsFrameMeta>((*batch).frame_meta_list)[..] {
            [] => Some(Vec::new()),
            [frame] => Some(convert(frame, &items(frame.obj_meta_list))),
            _ => None,
        };
        glib::ffi::g_rec_mutex_unlock(&raw mut (*batch).meta_mutex);
        metas
    }
}

/// # Safety
///
/// The list holds pointers to `T`s, which stay unchanged for `'a`.
unsafe fn items<'a, T>(list: *const GList) -> Vec<&'a T> {
    // SAFETY: a link is null or points to a node, and the caller vouches for the data.
    unsafe {
        let nodes = std::iter::successors(list.as_ref(), |node| node.next.as_ref());
        nodes.filter_map(|node| node.data.cast::<T>().as_ref()).collect()
    }
}

fn convert(frame: &NvDsFrameMeta, objects: &[&NvDsObjectMeta]) -> Vec<Meta> {
    let typed = |name: &str, value: Value| Value::Typed(name.into(), value.into());
    let frame = Meta::new(FRAME)
        .with("source_id", typed("guint", frame.source_id.into()))
        .with("frame_number", frame.frame_num)
        .with("ntp_timestamp", typed("guint64", frame.ntp_timestamp.into()));

    let ids: HashMap<_, _> = objects.iter().map(|&object| ptr::from_ref(object)).zip(0..).collect();
    let regions = objects.iter().zip(0..).map(|(object, id)| {
        let label = object.obj_label.split(|&byte| byte == 0).next();
        let mut detection = named([
            ("class_id", object.class_id.into()),
            ("confidence", object.confidence.into()),
            ("component_id", object.unique_component_id.into()),
        ]);
        if object.object_id != UNTRACKED_OBJECT_ID {
            detection.push(("track_id".into(), typed("guint64", object.object_id.into())));
        }
        Meta::from(Region {
            type_: or_null(label.map(|label| String::from_utf8_lossy(label).into_owned())),
            id,
            parent_id: ids.get(&object.parent).copied().unwrap_or(-1),
            rectangle: object.rect.map(|at| at.round() as i64),
            params: named([("detection", Value::Map(detection))]),
        })
    });
    std::iter::once(frame).chain(regions).collect()
}
