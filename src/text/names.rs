//! A bound on the names that peers make this process intern, since GLib never frees a quark.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const MAX_LEN: usize = 256;

/// An allowance of new quarks, which grows by one each second so that a long run never ends it for
/// good. Names that the process already knows cost nothing.
pub struct Names {
    allowance: u64,
    used: AtomicU64,
    first_use: OnceLock<Duration>,
}

impl Names {
    pub const fn new(allowance: u64) -> Self {
        Self { allowance, used: AtomicU64::new(0), first_use: OnceLock::new() }
    }

    /// The quark for any short text.
    pub fn intern(&self, name: &str) -> Option<glib::Quark> {
        if name.len() > MAX_LEN || name.contains('\0') {
            return None;
        }
        glib::Quark::try_from_str(name)
            .or_else(|| self.take_one(cudaipc::now()).then(|| glib::Quark::from_str(name)))
    }

    pub(super) fn take_one(&self, now: Duration) -> bool {
        let most =
            self.allowance + now.saturating_sub(*self.first_use.get_or_init(|| now)).as_secs();
        self.used.fetch_update(Relaxed, Relaxed, |used| (used < most).then_some(used + 1)).is_ok()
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
