//! `GstReferenceTimestampMeta`.

use cudaipc::Meta;
use glib::{prelude::*, translate::*};
use gst::ffi::{GST_CLOCK_TIME_NONE, GstCaps, GstMeta, GstStructure};

use super::fields::{self, Fields};
use super::{LeftBehind, NAMES, value};
use crate::text;

pub const NAME: &str = "reference-timestamp";

/// The meta as of GStreamer 1.28. Before that it ends after `duration`.
#[repr(C)]
struct Layout {
    meta: GstMeta,
    reference: *mut GstCaps,
    timestamp: u64,
    duration: u64,
    info: *mut GstStructure,
}

/// Where the meta keeps its `info`, if it has one.
///
/// # Safety
///
/// `meta` points to a live reference timestamp meta.
unsafe fn info_of(meta: *mut Layout) -> Option<*mut *mut GstStructure> {
    // SAFETY: GStreamer says how large it made the meta.
    unsafe { ((*(*meta).meta.info).size >= size_of::<Layout>()).then(|| &raw mut (*meta).info) }
}

pub fn is_for_peers(meta: &gst::ReferenceTimestampMeta) -> bool {
    meta.reference().structure(0).is_none_or(|it| it.name() != super::LATENCY_REFERENCE)
}

pub fn collect(meta: &gst::MetaRef<gst::ReferenceTimestampMeta>, left_behind: LeftBehind) -> Meta {
    let raw = meta.as_ptr().cast::<Layout>().cast_mut();
    // SAFETY: the meta is borrowed for this call, and only read. Its `info` is null or a structure.
    let (timestamp, duration, info) = unsafe {
        let info = info_of(raw).map(|info| *info).filter(|info| !info.is_null());
        let info = info.map(|info| gst::StructureRef::from_glib_borrow(info));
        ((*raw).timestamp, (*raw).duration, info)
    };
    let mut plain = Meta::new(NAME)
        .with("reference", text::caps_to_string(meta.reference()))
        .with("timestamp", fields::time(timestamp))
        .with("duration", fields::time(duration));
    match info.map(|info| value::to_plain(&info.to_owned().into(), 0)) {
        Some(Some(info)) => plain = plain.with("info", info),
        Some(None) => left_behind(&format!("{NAME}.info")),
        None => {}
    }
    plain
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef, left_behind: LeftBehind) -> Option<()> {
    let fields = Fields::of(meta);
    let time = |time| (time != GST_CLOCK_TIME_NONE).then(|| gst::ClockTime::from_nseconds(time));
    let timestamp = time(fields.required("timestamp")?)?;
    let duration = fields.optional("duration")?.and_then(time);
    let caps = text::parse_value(fields.required("reference")?, gst::Caps::static_type(), &NAMES)?;
    let mut added =
        gst::ReferenceTimestampMeta::add(buffer, &caps.get().ok()?, timestamp, duration);

    if let Some(info) = fields.raw("info") {
        let info = value::from_plain(info, 0).and_then(|info| info.get::<gst::Structure>().ok());
        // SAFETY: the meta was just added.
        match (unsafe { info_of(added.as_mut_ptr().cast()) }, info) {
            // SAFETY: the slot is empty in a new meta, which frees what is put there.
            (Some(slot), Some(info)) => unsafe { *slot = info.into_glib_ptr() },
            _ => left_behind(&format!("{NAME}.info")),
        }
    }
    Some(())
}
