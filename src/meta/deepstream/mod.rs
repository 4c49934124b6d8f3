//! DeepStream's frame, object and classifier metadata.
//!
//! It is plain structs and GLib lists, so the sink reads it with none of DeepStream's libraries.
//! The source needs them to make it.

mod ffi;
mod objects;
mod origin;
mod read;
mod write;

pub use read::{frames, is_ours};
pub use write::{Placement, attach, attach_identity, can_attach};

const API: &str = "NvDsMetaAPI";
const FRAME: &str = "deepstream-frame";

/// Whether a meta holds what DeepStream has objects for.
pub fn is_detection(meta: &cudaipc::Meta) -> bool {
    meta.name == super::region::NAME || meta.name == super::analytics::NAME
}
