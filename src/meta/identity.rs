//! The meta that holds a frame's identity. It has no tags, so every transform keeps it.

use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use cudaipc::Identity;
use glib::ffi::{GQuark, GTRUE, gboolean, gpointer};
use glib::translate::{IntoGlib, from_glib};
use gst::ffi::{GstBuffer, GstMeta, GstMetaInfo};

#[repr(C)]
pub struct IdentityMeta {
    meta: GstMeta,
    identity: Identity,
}

// SAFETY: it is plain data, and GStreamer's part of it never changes.
unsafe impl Send for IdentityMeta {}
// SAFETY: as above.
unsafe impl Sync for IdentityMeta {}

// SAFETY: the struct begins with a `GstMeta`, and only this file makes metas of that API.
unsafe impl gst::MetaAPI for IdentityMeta {
    type GstType = Self;

    fn meta_api() -> glib::Type {
        static API: LazyLock<glib::Type> = LazyLock::new(|| {
            let (name, mut no_tags) = (c"GstRsCudaIpcIdentityMetaAPI", [ptr::null()]);
            // SAFETY: the name is a C string, and the tags end in null.
            unsafe {
                from_glib(gst::ffi::gst_meta_api_type_register(name.as_ptr(), no_tags.as_mut_ptr()))
            }
        });
        *API
    }
}

impl IdentityMeta {
    pub fn add(buffer: &mut gst::BufferRef, identity: Identity) {
        // SAFETY: the buffer is writable.
        unsafe { add(buffer.as_mut_ptr(), &identity) };
    }

    pub fn of(buffer: &gst::BufferRef) -> Option<Identity> {
        buffer.meta::<Self>().map(|meta| meta.identity)
    }
}

unsafe fn add(buffer: *mut GstBuffer, identity: &Identity) {
    static INFO: LazyLock<&GstMetaInfo> = LazyLock::new(|| {
        let (api, name) = (<IdentityMeta as gst::MetaAPI>::meta_api(), c"GstRsCudaIpcIdentityMeta");
        let size = size_of::<IdentityMeta>();
        // SAFETY: the callbacks are for a meta of that size, and an info is never freed.
        unsafe {
            &*gst::ffi::gst_meta_register(
                api.into_glib(),
                name.as_ptr(),
                size,
                Some(init),
                None,
                Some(transform),
            )
        }
    });
    // SAFETY: the caller's buffer is writable, and `init` only reads the identity.
    unsafe {
        gst::ffi::gst_buffer_add_meta(buffer, *INFO, NonNull::from(identity).as_ptr().cast())
    };
}

unsafe extern "C" fn init(meta: *mut GstMeta, identity: gpointer, _: *mut GstBuffer) -> gboolean {
    // SAFETY: the meta has room for an identity, and `add` passes one.
    unsafe {
        let identity = identity.cast::<Identity>().as_ref().copied().unwrap_or_default();
        (&raw mut (*meta.cast::<IdentityMeta>()).identity).write(identity);
    }
    GTRUE
}

unsafe extern "C" fn transform(
    to: *mut GstBuffer,
    meta: *mut GstMeta,
    _: *mut GstBuffer,
    _: GQuark,
    _: gpointer,
) -> gboolean {
    // SAFETY: GStreamer gives a writable buffer, and a meta of this type.
    unsafe { add(to, &(*meta.cast::<IdentityMeta>()).identity) };
    GTRUE
}
