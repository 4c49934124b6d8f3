//! The adapter between a buffer's metas and the core's plain [`Meta`]s.
//!
//! Each kind of meta has a module with a `collect` for the sink and an `apply` for the source. What
//! `apply` reads comes from a peer, so it attaches nothing that it has not checked.
//! `docs/metadata.md` lists the names and fields.

mod analytics;
pub(crate) mod audio;
mod caption;
mod clipping;
mod crop;
mod custom;
pub(crate) mod deepstream;
mod fields;
mod identity;
mod reference;
mod region;
mod sei;
mod serialized;
mod timecode;
mod value;

#[cfg(test)]
mod tests;

use cudaipc::{Identity, Meta, Value};
use gst::meta::tags;
use gst::prelude::*;

use crate::text::Names;
pub use analytics::merge as merge_analytics;
use fields::Fields;
pub use identity::IdentityMeta;

type AnyMeta<'a> = gst::MetaRef<'a, gst::Meta>;

/// Told the name of each meta, or `meta.field`, that cannot cross.
type LeftBehind<'a> = &'a mut dyn FnMut(&str);

/// Marks the reference timestamp that the source adds for DeepStream's measurement of latency.
pub(crate) const LATENCY_REFERENCE: &str = "timestamp/x-cudaipc-latency";

/// The labels and field names that peers may add to this process.
static NAMES: Names = Names::new(65_536);

/// The names with a fixed meaning, which a custom meta therefore cannot have. Each has the fields
/// that it needs, and those that it may have besides, or `*` for any.
const SCHEMAS: [(&str, &str, &str); 9] = [
    (analytics::NAME, "", "detections classes tracks relations"),
    (caption::NAME, "type data", ""),
    (clipping::NAME, "unit start end", ""),
    (crop::NAME, "x y width height", ""),
    (reference::NAME, "reference timestamp", "duration info"),
    (region::NAME, "x y width height", "*"),
    (sei::NAME, "uuid data", ""),
    (serialized::NAME, "name version data", ""),
    (
        timecode::NAME,
        "hours minutes seconds frames fps",
        "field_count drop_frame interlaced daily_jam",
    ),
];

/// The buffer's metas in plain form, as far as they fit in one frame.
///
/// `left_behind` is told the name of each meta, or `meta.field`, that cannot cross.
pub fn collect(buffer: &gst::BufferRef, left_behind: &mut dyn FnMut(&str)) -> Vec<Meta> {
    read(buffer, left_behind).0
}

/// The same, with the frame's identity if it has one.
pub(crate) fn read(
    buffer: &gst::BufferRef,
    left_behind: LeftBehind,
) -> (Vec<Meta>, Option<Identity>) {
    let (mut metas, mut identity) = (collect_plain(buffer, left_behind), IdentityMeta::of(buffer));
    let mut frames = deepstream::frames(buffer).unwrap_or_default();
    if frames.len() > 1 {
        left_behind("NvDsMeta");
        identity = None;
    } else if let Some(frame) = frames.pop() {
        identity = frame.identity().or(identity);
        frame.add_to(&mut metas, left_behind);
    }
    cudaipc::unstable::fit_metas(&mut metas).iter().for_each(|name| left_behind(name));
    (metas, identity)
}

/// All but DeepStream's batch meta.
fn collect_plain(buffer: &gst::BufferRef, left_behind: LeftBehind) -> Vec<Meta> {
    let mut metas = Vec::new();
    for meta in buffer.iter_meta::<gst::Meta>() {
        // The identity crosses in a field of its own.
        let is_left_out = is_about_memory(meta.api())
            || meta.api() == IdentityMeta::meta_api()
            || deepstream::is_ours(&meta);
        if !is_left_out && collect_one(&meta, &mut metas, left_behind).is_none() {
            left_behind(meta.type_().name());
        }
    }
    metas
}

fn collect_one(meta: &AnyMeta, metas: &mut Vec<Meta>, left_behind: LeftBehind) -> Option<()> {
    if let Some(meta) = meta.downcast_ref() {
        metas.push(region::collect(meta, left_behind));
    } else if let Some(meta) = meta.downcast_ref() {
        metas.push(timecode::collect(meta));
    } else if let Some(meta) = meta.downcast_ref() {
        metas.push(crop::collect(meta));
    } else if meta.api().name() == caption::API {
        metas.push(caption::collect(meta)?);
    } else if let Some(meta) = meta.downcast_ref() {
        metas.push(clipping::collect(meta)?);
    } else if let Some(meta) = meta.downcast_ref::<gst::ReferenceTimestampMeta>() {
        metas.extend(reference::is_for_peers(meta).then(|| reference::collect(meta, left_behind)));
    } else if let Some(structure) = custom::structure_of(meta) {
        metas.push(custom::collect(meta.type_().name(), structure, left_behind)?);
    } else if meta.api().name() == analytics::API {
        metas.extend(analytics::collect(meta, left_behind)?);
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
        let schema = SCHEMAS.iter().find(|(name, ..)| *name == meta.name);
        if schema.is_some_and(|&schema| Fields::of(meta).check(schema, left_behind).is_none()) {
            continue;
        }
        let applied = match meta.name.as_str() {
            region::NAME => region::apply(meta, buffer, left_behind),
            timecode::NAME => timecode::apply(meta, buffer),
            crop::NAME => crop::apply(meta, buffer, size),
            caption::NAME => caption::apply(meta, buffer),
            clipping::NAME => clipping::apply(meta, buffer),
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

/// Converts the timestamps within metas, which only the tracks of analytics have.
pub fn convert_times(metas: &mut [Meta], convert: impl Fn(u64) -> Option<u64>) {
    let lists =
        metas.iter_mut().filter(|it| it.name == analytics::NAME).flat_map(|it| &mut it.fields);
    for (_, tracks) in lists.filter(|(name, _)| name == "tracks") {
        let Value::List(tracks) = tracks else { continue };
        for track in tracks {
            let Value::Map(track) = track else { continue };
            for (_, time) in
                track.iter_mut().filter(|it| it.0 == "first_seen" || it.0 == "last_seen")
            {
                if let Some(known) = fields::FromPlain::from_plain(time) {
                    *time = fields::or_null(convert(known));
                }
            }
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
        || api.name() == audio::API
        || api == gst::ParentBufferMeta::meta_api()
        || has_tag(<tags::Memory as gst::meta::MetaTag>::quark())
        || has_tag(<tags::MemoryReference as gst::meta::MetaTag>::quark())
}
