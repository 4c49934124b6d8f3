//! What the source tells a later sink about a frame. `nvstreammux` drops or mixes up GStreamer's
//! metas, so this travels as a user meta of the frame.

use std::ffi::c_void;

use cudaipc::Identity;
use glib::translate::IntoGlib;

use super::ffi::{FIRST_USER_META, UserMeta};

#[derive(Clone, Copy)]
pub struct Origin {
    pub identity: Identity,
    /// The fingerprint of the objects that the source made of plain metas, if it made any.
    pub objects: Option<u64>,
}

impl Origin {
    /// The number that `nvds_get_user_meta_type` gives for our name.
    pub fn meta_type() -> i32 {
        FIRST_USER_META + glib::Quark::from_str("CUDAIPC.SOURCE.ORIGIN").into_glib() as i32
    }

    pub fn into_raw(self) -> *mut c_void {
        Box::into_raw(Box::new(self)).cast()
    }
}

pub unsafe extern "C" fn copy(origin: *mut c_void, _: *mut c_void) -> *mut c_void {
    // SAFETY: DeepStream passes what `into_raw` gave, or null.
    unsafe { origin.cast::<Origin>().as_ref() }.map_or(std::ptr::null_mut(), |it| it.into_raw())
}

pub unsafe extern "C" fn release(origin: *mut c_void, _: *mut c_void) {
    if !origin.is_null() {
        // SAFETY: DeepStream passes what `into_raw` gave, once.
        drop(unsafe { Box::from_raw(origin.cast::<Origin>()) });
    }
}

pub unsafe extern "C" fn copy_as_user(meta: *mut c_void, unused: *mut c_void) -> *mut c_void {
    // SAFETY: DeepStream passes the user meta that holds an origin.
    unsafe { copy((*meta.cast::<UserMeta>()).data, unused) }
}

pub unsafe extern "C" fn release_as_user(meta: *mut c_void, unused: *mut c_void) {
    // SAFETY: as above.
    unsafe { release(std::mem::take(&mut (*meta.cast::<UserMeta>()).data), unused) }
}
