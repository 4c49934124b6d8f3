//! Any other meta that can serialize itself, from GStreamer 1.24.
//!
//! `gst_meta_deserialize` trusts the lengths in its header, so the header does not cross: the sink
//! takes it apart and the source makes a new one. It is the total length and the name's length, as
//! little-endian `u32`s, then the name, a NUL and a version byte.

use std::ffi::CString;

use cudaipc::Meta;
use glib::ffi::{GByteArray, gboolean};
use glib::translate::*;
use gst::ffi::{GstBuffer, GstMeta, GstMetaInfo};

use super::fields::Fields;
use super::{AnyMeta, analytics, custom, is_about_memory};
use crate::runtime::{functions, meta_info};

pub const NAME: &str = "serialized";

const LENGTHS: usize = 2 * size_of::<u32>();

/// APIs whose deserializers a peer must not reach. The audio meta holds offsets into memory, as the
/// video meta does. The others cross in plain form, where they are checked.
const REFUSED: [&str; 7] = [
    "GstAudioMetaAPI",
    "GstReferenceTimestampMetaAPI",
    "GstVideoCaptionMetaAPI",
    "GstVideoCropMetaAPI",
    "GstVideoRegionOfInterestMetaAPI",
    "GstVideoTimeCodeMetaAPI",
    analytics::API,
];

functions! {
    /// From GStreamer 1.24.
    Api in CORE {
        fn gst_meta_serialize_simple(*const GstMeta, *mut GByteArray) -> gboolean;
        fn gst_meta_deserialize(*mut GstBuffer, *const u8, usize, *mut u32) -> *mut GstMeta;
    }
}

fn may_cross(info: &GstMetaInfo) -> bool {
    // SAFETY: a registered meta's API is a valid type.
    let api: glib::Type = unsafe { from_glib(info.api) };
    !(is_about_memory(api) || REFUSED.contains(&api.name()) || custom::is_custom(info))
}

pub fn collect(meta: &AnyMeta) -> Option<Meta> {
    let api = Api::get()?;
    // SAFETY: the meta is borrowed for this call, and the new array is owned by `bytes`.
    let bytes = unsafe {
        let bytes = glib::ByteArray::from_glib_full(glib::ffi::g_byte_array_new());
        let written = may_cross(&*(*meta.as_ptr()).info)
            && (api.gst_meta_serialize_simple)(meta.as_ptr(), bytes.to_glib_none().0) != 0;
        written.then_some(bytes)?
    };
    let name = meta.type_().name();
    let (&version, data) = bytes.get(LENGTHS + name.len() + 1..)?.split_first()?;
    Some(Meta::new(NAME).with("name", name).with("version", version).with("data", data))
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef) -> Option<()> {
    let (api, fields) = (Api::get()?, Fields::of(meta));
    let name = CString::new(name_within(meta)?).ok()?;
    let (version, data): (u8, &[u8]) = (fields.required("version")?, fields.required("data")?);
    meta_info(&name).filter(|info| may_cross(info))?;

    let length = |len: usize| u32::try_from(len).ok().map(u32::to_le_bytes);
    let total = length(LENGTHS + name.count_bytes() + 2 + data.len())?;
    let bytes = [&total, &length(name.count_bytes())?, name.as_bytes_with_nul(), &[version], data];
    let bytes = bytes.concat();
    // SAFETY: the buffer is writable, and the lengths in the header are true.
    let added = unsafe {
        (api.gst_meta_deserialize)(buffer.as_mut_ptr(), bytes.as_ptr(), bytes.len(), &mut 0)
    };
    (!added.is_null()).then_some(())
}

/// The name of the meta that this one wraps.
pub fn name_within(meta: &Meta) -> Option<&str> {
    Fields::of(meta).required("name").filter(|_| meta.name == NAME)
}

/// The structure of a custom meta, as nvcodec's own sink serializes it: as text with its NUL.
pub fn structure_within(meta: &Meta) -> Option<gst::Structure> {
    let data: &[u8] = Fields::of(meta).required("data")?;
    let structure = crate::text::parse_structure(str::from_utf8(data.strip_suffix(b"\0")?).ok()?)?;
    (structure.name() == name_within(meta)?).then_some(structure)
}
