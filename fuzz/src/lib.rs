//! What the fuzz targets share.

use std::sync::Once;

use gst::glib::{LogLevels, log_set_always_fatal};

/// A message of ours around any body.
pub fn message(kind: u16, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes()[..], &kind.to_le_bytes(), &[0, 0], body].concat()
}

/// Starts GStreamer with no plugins, and makes its warnings and criticals count as crashes.
pub fn init_gstreamer() {
    static INIT: Once = Once::new();
    INIT.call_once(|| {
        // SAFETY: libFuzzer's only other thread watches memory, and never reads the environment.
        unsafe { std::env::set_var("GST_REGISTRY_DISABLE", "yes") };
        gst::init().unwrap();
        log_set_always_fatal(LogLevels::LEVEL_CRITICAL | LogLevels::LEVEL_WARNING);
    });
}
