//! The leading fields of the structs in `gstnvdsmeta.h` and `nvdsmeta.h`, and what makes them.

use std::ffi::{c_char, c_void};

use glib::ffi::{GList, GRecMutex};

use crate::runtime::functions;

pub const BATCH_GST_META: i32 = 4097;
/// The new `nvstreammux` keeps a frame's GStreamer metas on a buffer, in a user meta of this type.
pub const BUFFER_AS_USER_META: i32 = 4100;
pub const FIRST_USER_META: i32 = 8193;
pub const UNTRACKED: u64 = u64::MAX;

pub type CopyFunction = unsafe extern "C" fn(*mut c_void, *mut c_void) -> *mut c_void;
pub type ReleaseFunction = unsafe extern "C" fn(*mut c_void, *mut c_void);

#[repr(C)]
pub struct GstMeta {
    _meta: gst::ffi::GstMeta,
    pub data: *mut c_void,
    _user_data: *mut c_void,
    pub type_: i32,
    _copy_and_release: [usize; 2],
    /// For the user meta that the old `nvstreammux` makes of it.
    pub copy_as_user: Option<CopyFunction>,
    pub release_as_user: Option<ReleaseFunction>,
}

#[repr(C)]
pub struct Base {
    pub batch: *mut BatchMeta,
    pub type_: i32,
    _context: usize,
    pub copy: Option<CopyFunction>,
    pub release: Option<ReleaseFunction>,
}

#[repr(C)]
pub struct BatchMeta {
    pub base: Base,
    pub max_frames: u32,
    _frames: u32,
    _pools: [usize; 6],
    pub frames: *const GList,
    _user_metas: *const GList,
    pub mutex: GRecMutex,
}

#[repr(C)]
pub struct FrameMeta {
    _base: Base,
    pub pad_index: u32,
    pub batch_id: u32,
    pub number: i32,
    pub pts: u64,
    pub ntp_timestamp: u64,
    pub source_id: u32,
    pub surfaces: i32,
    pub source_size: [u32; 2],
    _surface_and_count: [u32; 3],
    pub is_inferred: i32,
    pub objects: *const GList,
    pub display_metas: *const GList,
    pub user_metas: *const GList,
}

#[repr(C)]
pub struct ObjectMeta {
    _base: Base,
    pub parent: *const ObjectMeta,
    pub component_id: i32,
    pub class_id: i32,
    pub object_id: u64,
    pub detector_box: [f32; 4],
    _tracker_box: [f32; 4],
    pub confidence: f32,
    _tracker_confidence: f32,
    pub rect: [f32; 4],
    pub border_width: u32,
    pub border_color: [f64; 4],
    _background: [u64; 7],
    pub mask: *const f32,
    _rest_of_mask: [u32; 4],
    pub text: Text,
    pub label: [u8; 128],
    pub classifiers: *const GList,
    pub user_metas: *const GList,
}

#[repr(C)]
pub struct Text {
    pub text: *mut c_char,
    pub position: [u32; 2],
    pub font: *const c_char,
    pub font_size: u32,
    pub color: [f64; 4],
    pub has_background: i32,
    pub background: [f64; 4],
}

#[repr(C)]
pub struct ClassifierMeta {
    _base: Base,
    _labels: u32,
    pub component_id: i32,
    pub labels: *const GList,
}

#[repr(C)]
pub struct LabelInfo {
    _base: Base,
    _classes: u32,
    pub label: [u8; 128],
    pub long_label: *const c_char,
    pub class_id: u32,
    pub label_id: u32,
    pub confidence: f32,
}

#[repr(C)]
pub struct UserMeta {
    pub base: Base,
    pub data: *mut c_void,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    use std::mem::offset_of;

    assert!(offset_of!(BatchMeta, frames) == 96 && offset_of!(BatchMeta, mutex) == 112);
    assert!(offset_of!(FrameMeta, source_id) == 72 && offset_of!(FrameMeta, objects) == 104);
    assert!(offset_of!(ObjectMeta, rect) == 104 && offset_of!(ObjectMeta, mask) == 216);
    assert!(offset_of!(ObjectMeta, text) == 240 && offset_of!(ObjectMeta, label) == 344);
    assert!(offset_of!(LabelInfo, long_label) == 176 && offset_of!(LabelInfo, confidence) == 192);
};

functions! {
    /// `libnvdsgst_meta`, and `libnvds_meta`, which that links.
    Api in DEEPSTREAM_META {
        fn gst_buffer_add_nvds_meta(
            *mut gst::ffi::GstBuffer, *mut c_void, *mut c_void, CopyFunction, ReleaseFunction,
        ) -> *mut GstMeta;
        fn nvds_batch_meta_copy_func(*mut c_void, *mut c_void) -> *mut c_void;
        fn nvds_batch_meta_release_func(*mut c_void, *mut c_void);
        fn nvds_create_batch_meta(u32) -> *mut BatchMeta;
        fn nvds_acquire_frame_meta_from_pool(*mut BatchMeta) -> *mut FrameMeta;
        fn nvds_acquire_obj_meta_from_pool(*mut BatchMeta) -> *mut ObjectMeta;
        fn nvds_acquire_classifier_meta_from_pool(*mut BatchMeta) -> *mut ClassifierMeta;
        fn nvds_acquire_label_info_meta_from_pool(*mut BatchMeta) -> *mut LabelInfo;
        fn nvds_acquire_user_meta_from_pool(*mut BatchMeta) -> *mut UserMeta;
        fn nvds_add_frame_meta_to_batch(*mut BatchMeta, *mut FrameMeta);
        fn nvds_add_obj_meta_to_frame(*mut FrameMeta, *mut ObjectMeta, *mut ObjectMeta);
        fn nvds_add_classifier_meta_to_object(*mut ObjectMeta, *mut ClassifierMeta);
        fn nvds_add_label_info_meta_to_classifier(*mut ClassifierMeta, *mut LabelInfo);
        fn nvds_add_user_meta_to_frame(*mut FrameMeta, *mut UserMeta);
    }
}
