//! The parts of `libgstanalytics` in use. Between versions only `const` has changed in them.

use std::ffi::{c_char, c_void};

use glib::ffi::{GQuark, gboolean};
use gst::ffi::{GstBuffer, GstClockTime};

use crate::runtime::functions;

/// An opaque `GstAnalyticsRelationMeta`.
pub type Relations = *mut c_void;
pub type MtdType = usize;
pub const MTD_TYPE_ANY: MtdType = 0;

/// A handle on one entry of a relation meta.
#[repr(C)]
#[derive(Default)]
pub struct Mtd {
    pub id: u32,
    meta: Relations,
}

#[repr(C)]
pub struct InitParams {
    pub initial_relation_order: usize,
    pub initial_buf_size: usize,
}

functions! {
    /// From GStreamer 1.24.
    Api in ANALYTICS {
        fn gst_buffer_add_analytics_relation_meta_full(
            *mut GstBuffer, *mut InitParams,
        ) -> Relations;
        fn gst_analytics_relation_get_length(Relations) -> usize;
        fn gst_analytics_relation_meta_get_mtd(Relations, u32, MtdType, *mut Mtd) -> gboolean;
        fn gst_analytics_relation_meta_get_relation(Relations, u32, u32) -> u32;
        fn gst_analytics_relation_meta_set_relation(Relations, u32, u32, u32) -> gboolean;
        fn gst_analytics_mtd_get_mtd_type(*const Mtd) -> MtdType;
        fn gst_analytics_mtd_type_get_name(MtdType) -> *const c_char;

        fn gst_analytics_od_mtd_get_mtd_type() -> MtdType;
        fn gst_analytics_od_mtd_get_obj_type(*const Mtd) -> GQuark;
        fn gst_analytics_od_mtd_get_location(
            *const Mtd, *mut i32, *mut i32, *mut i32, *mut i32, *mut f32,
        ) -> gboolean;
        fn gst_analytics_relation_meta_add_od_mtd(
            Relations, GQuark, i32, i32, i32, i32, f32, *mut Mtd,
        ) -> gboolean;

        fn gst_analytics_cls_mtd_get_mtd_type() -> MtdType;
        fn gst_analytics_cls_mtd_get_length(*const Mtd) -> usize;
        fn gst_analytics_cls_mtd_get_quark(*const Mtd, usize) -> GQuark;
        fn gst_analytics_cls_mtd_get_level(*const Mtd, usize) -> f32;
        fn gst_analytics_relation_meta_add_cls_mtd(
            Relations, usize, *const f32, *const GQuark, *mut Mtd,
        ) -> gboolean;

        fn gst_analytics_tracking_mtd_get_mtd_type() -> MtdType;
        fn gst_analytics_tracking_mtd_get_info(
            *const Mtd, *mut u64, *mut GstClockTime, *mut GstClockTime, *mut gboolean,
        ) -> gboolean;
        fn gst_analytics_relation_meta_add_tracking_mtd(
            Relations, u64, GstClockTime, *mut Mtd,
        ) -> gboolean;
        fn gst_analytics_tracking_mtd_update_last_seen(*mut Mtd, GstClockTime) -> gboolean;
        fn gst_analytics_tracking_mtd_set_lost(*mut Mtd) -> gboolean;
    }
}

functions! {
    /// From GStreamer 1.26.
    Oriented in ANALYTICS {
        fn gst_analytics_od_mtd_get_oriented_location(
            *const Mtd, *mut i32, *mut i32, *mut i32, *mut i32, *mut f32, *mut f32,
        ) -> gboolean;
        fn gst_analytics_relation_meta_add_oriented_od_mtd(
            Relations, GQuark, i32, i32, i32, i32, f32, f32, *mut Mtd,
        ) -> gboolean;
    }
}
