//! The adapter between a buffer's metas and the core's plain [`Meta`]s.
//!
//! Each kind of meta has a module with a `collect` for the sink and an `apply` for the source. What
//! `apply` reads comes from a peer, so it attaches nothing that it has not checked.
//! `docs/metadata.md` lists the names and fields.

mod analytics;
mod budget;
mod caption;
mod crop;
mod custom;
mod deepstream;
mod fields;
mod reference;
mod region;
mod sei;
mod serialized;
mod timecode;
mod value;

#[cfg(test)]
mod tests;

use cudaipc::Meta;
use gst::meta::tags;
use gst::prelude::*;

use crate::text::Names;
use budget::Budget;

type AnyMeta<'a> = gst::MetaRef<'a, gst::Meta>;

/// Told the name of each meta, or `meta.field`, that cannot cross.
type LeftBehind<'a> = &'a mut dyn FnMut(&str);

/// The labels and field names that peers may add to this process.
static NAMES: Names = Names::new(65_536);

/// Names with a fixed meaning, which a custom meta therefore cannot have.
const RESERVED: [&str; 8] = [
    analytics::NAME,
    caption::NAME,
    crop::NAME,
    reference::NAME,
    region::NAME,
    sei::NAME,
    serialized::NAME,
    timecode::NAME,
];

/// The buffer's metas in plain form, as far as they fit in one frame.
///
/// `left_behind` is told the name of each meta, or `meta.field`, that cannot cross.
pub fn collect(buffer: &gst::BufferRef, left_behind: &mut dyn FnMut(&str)) -> Vec<Meta> {
    let mut metas = Vec::new();
    for meta in buffer.iter_meta::<gst::Meta>() {
        if !is_about_memory(meta.api()) && collect_one(&meta, &mut metas, left_behind).is_none() {
            left_behind(meta.type_().name());
        }
    }
    let mut budget = Budget::default();
    metas.retain(|meta| {
        let fits = budget.admit(meta);
        if !fits {
            left_behind(&meta.name);
        }
        fits
    });
    metas
}

fn collect_one(meta: &AnyMeta, metas: &mut Vec<Meta>, left_behind: LeftBehind) -> Option<()> {
    if let Some(meta) = meta.downcast_ref() {
        metas.push(region::collect(meta, left_behind));
    } else if let Some(meta) = meta.downcast_ref() {
        metas.push(timecode::collect(meta));
    } else if let Some(meta) = meta.downcast_ref() {
        metas.push(crop::collect(meta));
    } else if let Some(meta) = meta.downcast_ref() {
        metas.push(caption::collect(meta)?);
    } else if let Some(meta) = meta.downcast_ref() {
        metas.push(reference::collect(meta, left_behind));
    } else if let Some(structure) = custom::structure_of(meta) {
        metas.push(custom::collect(meta.type_().name(), structure, left_behind)?);
    } else if meta.api().name() == analytics::API {
        metas.extend(analytics::collect(meta, left_behind)?);
    } else if meta.api().name() == deepstream::API {
        metas.extend(deepstream::collect(meta)?);
    } else if let Some(meta) = sei::collect(meta).or_else(|| serialized::collect(meta)) {
        metas.push(meta);
    } else if !meta.flags().contains(gst::MetaFlags::POOLED) {
        return None;
    }
    Some(())
}

/// Attaches a peer's metas. Add the buffer's `GstVideoMeta` first: a crop must lie within it.
///
/// `left_behind` is told the name of each meta, or `meta.field`, that is invalid or that this
/// version of GStreamer cannot hold. The peer chooses these names, so they come short and
/// printable.
pub fn apply(metas: &[Meta], buffer: &mut gst::BufferRef, left_behind: &mut dyn FnMut(&str)) {
    let left_behind = &mut |name: &str| {
        left_behind(&name.chars().flat_map(char::escape_debug).take(128).collect::<String>());
    };
    if metas.is_empty() {
        return;
    }
    let size = buffer.meta::<gst_video::VideoMeta>().map(|video| (video.width(), video.height()));
    let mut has_analytics = false;
    for meta in metas {
        let applied = match meta.name.as_str() {
            region::NAME => region::apply(meta, buffer, left_behind),
            timecode::NAME => timecode::apply(meta, buffer),
            crop::NAME => crop::apply(meta, buffer, size),
            caption::NAME => caption::apply(meta, buffer),
            reference::NAME => reference::apply(meta, buffer, left_behind),
            sei::NAME => sei::apply(meta, buffer),
            serialized::NAME => serialized::apply(meta, buffer).or_else(|| {
                let structure = serialized::structure_within(meta)?;
                let plain = custom::collect(structure.name(), &structure, left_behind)?;
                custom::apply(&plain, buffer, left_behind)
            }),
            // A buffer holds one relation matrix, and growing it copies it.
            analytics::NAME if std::mem::replace(&mut has_analytics, true) => None,
            analytics::NAME => analytics::apply(meta, buffer, left_behind),
            _ => custom::apply(meta, buffer, left_behind),
        };
        if applied.is_none() {
            left_behind(serialized::name_within(meta).unwrap_or(&meta.name));
        }
    }
}

/// Whether metas of this API describe or hold on to memory, of which each end has its own.
fn is_about_memory(api: glib::Type) -> bool {
    let has_tag = |tag: glib::Quark| {
        use glib::translate::IntoGlib;
        // SAFETY: both arguments are plain, non-zero handles.
        unsafe { gst::ffi::gst_meta_api_type_has_tag(api.into_glib(), tag.into_glib()) != 0 }
    };
    api == gst_video::VideoMeta::meta_api()
        || api == gst::ParentBufferMeta::meta_api()
        || has_tag(<tags::Memory as gst::meta::MetaTag>::quark())
        || has_tag(<tags::MemoryReference as gst::meta::MetaTag>::quark())
}
