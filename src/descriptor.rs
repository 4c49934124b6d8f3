//! What GStreamer looks for in the plugin's library.
//!
//! GStreamer refuses a plugin that names a newer version than its own. The bindings' macro would
//! name 1.16, whose types we use, although the plugin links nothing newer than 1.14.

use std::ffi::c_char;

use glib::translate::{FromGlibPtrBorrow, IntoGlib};
use gst::ffi::{GstPlugin, GstPluginDesc};

struct Descriptor(GstPluginDesc);

// SAFETY: it points only to constants.
unsafe impl Sync for Descriptor {}

macro_rules! from_cargo {
    ($name:literal) => {
        concat!(env!($name), "\0").as_ptr().cast::<c_char>()
    };
}

static DESCRIPTOR: Descriptor = Descriptor(GstPluginDesc {
    major_version: 1,
    minor_version: 14,
    name: c"rscudaipc".as_ptr(),
    description: from_cargo!("CARGO_PKG_DESCRIPTION"),
    plugin_init: Some(init),
    version: from_cargo!("CARGO_PKG_VERSION"),
    // GStreamer before 1.20 does not know "MPL-2.0".
    license: c"MPL".as_ptr(),
    source: from_cargo!("CARGO_PKG_NAME"),
    package: from_cargo!("CARGO_PKG_NAME"),
    origin: c"Unknown package origin".as_ptr(),
    release_datetime: std::ptr::null(),
    _gst_reserved: [std::ptr::null_mut(); 4],
});

unsafe extern "C" fn init(plugin: *mut GstPlugin) -> glib::ffi::gboolean {
    let outcome = std::panic::catch_unwind(|| {
        // SAFETY: GStreamer lends the plugin for this call.
        let plugin = unsafe { gst::Plugin::from_glib_borrow(plugin) };
        crate::plugin_init(&plugin)
    });
    if let Ok(Err(error)) = &outcome {
        gst::error!(gst::CAT_PLUGIN_LOADING, "cannot register the plugin: {error}");
    }
    matches!(outcome, Ok(Ok(()))).into_glib()
}

/// Registers the plugin in a program that links it.
pub fn plugin_register_static() -> Result<(), glib::BoolError> {
    let it = &DESCRIPTOR.0;
    // SAFETY: the texts are static C strings.
    let is_registered = unsafe {
        gst::ffi::gst_plugin_register_static(
            it.major_version,
            it.minor_version,
            it.name,
            it.description,
            it.plugin_init,
            it.version,
            it.license,
            it.source,
            it.package,
            it.origin,
        )
    };
    (is_registered != 0)
        .then_some(())
        .ok_or_else(|| glib::bool_error!("cannot register the plugin"))
}

// SAFETY: these two are the names that GStreamer derives from the library's.
#[unsafe(no_mangle)]
extern "C" fn gst_plugin_rscudaipc_get_desc() -> *const GstPluginDesc {
    &DESCRIPTOR.0
}

#[unsafe(no_mangle)]
extern "C" fn gst_plugin_rscudaipc_register() {
    let _ = plugin_register_static();
}
