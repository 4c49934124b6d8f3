//! A bound on the names that peers make this process intern, since GLib never frees a quark.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_LEN: usize = 256;

/// An allowance of new quarks. Names that the process already knows cost nothing.
pub struct Names {
    left: AtomicUsize,
}

impl Names {
    pub const fn new(allowance: usize) -> Self {
        Self { left: AtomicUsize::new(allowance) }
    }

    /// The quark for any short text.
    pub fn intern(&self, name: &str) -> Option<glib::Quark> {
        if name.len() > MAX_LEN || name.contains('\0') {
            return None;
        }
        glib::Quark::try_from_str(name).or_else(|| {
            self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()?;
            Some(glib::Quark::from_str(name))
        })
    }

    /// An empty structure, if GStreamer takes that name without complaint.
    pub fn structure(&self, name: &str) -> Option<gst::Structure> {
        let from_gstreamer_0_10 =
            name.starts_with("video/x-raw-") || name.starts_with("audio/x-raw-");
        let valid = name.starts_with(|c: char| c.is_ascii_alphabetic()) && is_word(name);
        if !valid || from_gstreamer_0_10 {
            return None;
        }
        self.intern(name)?;
        Some(gst::Structure::new_empty(name))
    }

    /// Caps features from a list such as `memory:CUDAMemory, meta:GstVideoOverlayComposition`.
    pub fn features(&self, list: &str) -> Option<gst::CapsFeatures> {
        const MAX_FEATURES: usize = 64;

        if list == "ANY" {
            return Some(gst::CapsFeatures::new_any());
        }
        let mut features = gst::CapsFeatures::new_empty();
        for (index, feature) in list.split_terminator(',').map(str::trim).enumerate() {
            let (kind, name) = feature.split_once(':')?;
            let valid = kind.bytes().all(|c| c.is_ascii_alphabetic())
                && name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.bytes().all(|c| c.is_ascii_alphanumeric());
            if !valid || index == MAX_FEATURES {
                return None;
            }
            self.intern(feature)?;
            features.add(feature);
        }
        Some(features)
    }
}

/// Whether the character may stand in a name or value without quotes.
pub fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '+' | '/' | ':' | '.')
}

pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_word_char)
}
