//! `GstCustomMeta`, from GStreamer 1.20: a named structure.

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudaipc::Meta;
use glib::ffi::{gboolean, gpointer};
use gst::ffi::{GstMeta, GstMetaInfo, GstStructure};

use super::fields::Fields;
use super::{AnyMeta, LeftBehind, SCHEMAS, value};
use crate::runtime::{functions, meta_info};

/// Each registered name makes two GTypes, which are never freed.
const MAX_REGISTERED: usize = 256;
const MAX_NAME_LEN: usize = 128;

functions! {
    /// From GStreamer 1.20.
    Api in CORE {
        fn gst_meta_info_is_custom(*const GstMetaInfo) -> gboolean;
        fn gst_custom_meta_get_structure(*mut GstMeta) -> *mut GstStructure;
        fn gst_meta_register_custom(
            *const c_char, *const *const c_char, gpointer, gpointer, gpointer,
        ) -> *const GstMetaInfo;
    }
}

pub fn is_custom(info: &GstMetaInfo) -> bool {
    // SAFETY: every info comes from GStreamer's registration, which is what this call reads.
    Api::get().is_some_and(|api| unsafe { (api.gst_meta_info_is_custom)(info) != 0 })
}

/// The meta's structure, if it is a custom meta.
pub fn structure_of<'a>(meta: &'a AnyMeta) -> Option<&'a gst::StructureRef> {
    let (api, meta) = (Api::get()?, meta.as_ptr().cast_mut());
    // SAFETY: the meta is live and only read. A custom meta owns a structure for all its life.
    unsafe {
        is_custom(&*(*meta).info)
            .then(|| gst::StructureRef::from_glib_borrow((api.gst_custom_meta_get_structure)(meta)))
    }
}

pub fn collect(name: &str, structure: &gst::StructureRef, left_behind: LeftBehind) -> Option<Meta> {
    SCHEMAS.iter().all(|(reserved, ..)| *reserved != name).then(|| Meta {
        name: name.into(),
        fields: value::collect_fields(structure, name, left_behind),
    })
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef, left_behind: LeftBehind) -> Option<()> {
    let api = Api::get()?;
    let info = find_or_register(api, &meta.name).filter(|info| is_custom(info))?;
    // SAFETY: the buffer is writable and a custom meta takes no parameters. Its structure lives as
    // long as the meta, and nothing else refers to it yet.
    let structure = unsafe {
        let added = gst::ffi::gst_buffer_add_meta(buffer.as_mut_ptr(), info, ptr::null_mut());
        gst::StructureRef::from_glib_borrow_mut((api.gst_custom_meta_get_structure)(
            added.as_mut()?,
        ))
    };
    value::apply_fields(Fields::of(meta), structure, &meta.name, left_behind);
    Some(())
}

fn find_or_register(api: &Api, name: &str) -> Option<&'static GstMetaInfo> {
    static REGISTERED: Mutex<usize> = Mutex::new(0);

    let c_name = CString::new(name).ok()?;
    meta_info(&c_name).or_else(|| {
        let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        if *registered == MAX_REGISTERED || !is_free_type_name(name) {
            // Another source may have registered it meanwhile.
            return meta_info(&c_name);
        }
        *registered += 1;
        let (no_tags, none) = ([ptr::null()], ptr::null_mut());
        // SAFETY: the name is a C string, the tags end in null, and the callbacks are optional.
        unsafe {
            (api.gst_meta_register_custom)(c_name.as_ptr(), no_tags.as_ptr(), none, none, none)
                .as_ref()
        }
    })
}

/// Whether the name is valid for a type, and neither is nor is likely to become another's. Taking
/// `GstQueue` would break that element when its plugin loads.
fn is_free_type_name(name: &str) -> bool {
    let valid = (3..=MAX_NAME_LEN).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '+'));
    let of_a_library = matches!(
        name.as_bytes(),
        [b'G', b'A'..=b'Z', ..] | [b'G', b's', b't', ..] | [b'N', b'v', b'D', b's', ..]
    );
    let is_free = |name: &str| glib::Type::from_name(name).is_none();
    valid && !of_a_library && is_free(name) && is_free(&format!("{name}-api"))
}
