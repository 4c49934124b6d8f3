//! Reading the frames of an `NvDsBatchMeta`.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr;

use cudaipc::{Identity, Meta, Value};
use glib::ffi::GList;

use super::ffi::{self, BatchMeta, ClassifierMeta, FrameMeta, LabelInfo, ObjectMeta, UserMeta};
use super::objects::{self, Class, Object};
use super::origin::Origin;
use super::{API, FRAME, is_detection};
use crate::meta::{AnyMeta, IdentityMeta, LeftBehind, collect_plain};

/// What DeepStream knows of one frame of a batch.
pub struct Frame {
    pub source_id: u32,
    /// The number of the muxer's pad, by which its events name the stream.
    pub pad_index: u32,
    /// The place of its surface in the batch.
    pub batch_id: u32,
    /// More than 1 after a dewarper.
    pub surfaces: i32,
    pub pts: Option<gst::ClockTime>,
    own: Meta,
    objects: Vec<Object>,
    origin: Option<Origin>,
    /// Buffers with the GStreamer metas that the frame had before the muxer.
    earlier: Vec<gst::Buffer>,
    has_more: bool,
}

fn as_deepstream<'a>(meta: &AnyMeta<'a>) -> Option<&'a ffi::GstMeta> {
    // SAFETY: a meta of DeepStream's API is an `NvDsMeta`.
    (meta.api().name() == API).then(|| unsafe { &*meta.as_ptr().cast::<ffi::GstMeta>() })
}

/// Whether it is a batch meta, or one that the source has added for DeepStream's sake.
pub fn is_ours(meta: &AnyMeta) -> bool {
    as_deepstream(meta)
        .is_some_and(|it| [ffi::BATCH_GST_META, Origin::meta_type()].contains(&it.type_))
}

/// The frames of the buffer's batch meta, if it has one.
pub fn frames(buffer: &gst::BufferRef) -> Option<Vec<Frame>> {
    let is_batch = |it: &&ffi::GstMeta| it.type_ == ffi::BATCH_GST_META && !it.data.is_null();
    let meta =
        buffer.iter_meta::<gst::Meta>().filter_map(|it| as_deepstream(&it)).find(is_batch)?;
    let batch = meta.data.cast::<BatchMeta>();
    // SAFETY: a meta of this type owns a batch, whose lists hold what the header says. Its mutex,
    // which is what `nvds_acquire_meta_lock` takes, keeps other branches of a `tee` from changing
    // them.
    unsafe {
        glib::ffi::g_rec_mutex_lock(&raw mut (*batch).mutex);
        let frames = items((*batch).frames).into_iter().map(|it| Frame::read(it)).collect();
        glib::ffi::g_rec_mutex_unlock(&raw mut (*batch).mutex);
        Some(frames)
    }
}

/// # Safety
/// The list holds pointers to `T`s, which stay unchanged for `'a`.
unsafe fn items<'a, T>(list: *const GList) -> Vec<&'a T> {
    // SAFETY: a link is null or points to a node, and the caller vouches for the data.
    unsafe {
        let nodes = std::iter::successors(list.as_ref(), |node| node.next.as_ref());
        nodes.filter_map(|node| node.data.cast::<T>().as_ref()).collect()
    }
}

fn text(label: &[u8]) -> String {
    String::from_utf8_lossy(label.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// # Safety
/// The object's batch is locked.
unsafe fn classes(object: &ObjectMeta) -> Vec<Class> {
    let mut classes = Vec::new();
    // SAFETY: the lists hold what the header says, and a long label is null or a C string.
    unsafe {
        for classifier in items::<ClassifierMeta>(object.classifiers) {
            classes.extend(items::<LabelInfo>(classifier.labels).into_iter().map(|it| Class {
                label: match it.long_label.is_null() {
                    true => text(&it.label),
                    false => text(CStr::from_ptr(it.long_label).to_bytes()),
                },
                confidence: it.confidence,
                class_id: it.class_id,
                label_id: it.label_id,
                component_id: classifier.component_id,
            }));
        }
    }
    // Each copy that DeepStream makes turns its lists round.
    classes.sort_by_key(|it| (it.component_id, it.label_id));
    classes
}

impl Frame {
    /// # Safety
    /// The frame's batch is locked.
    unsafe fn read(frame: &FrameMeta) -> Self {
        // SAFETY: the lists hold what the header says.
        let (objects, user_metas) =
            unsafe { (items::<ObjectMeta>(frame.objects), items::<UserMeta>(frame.user_metas)) };
        let mut has_more = !frame.display_metas.is_null()
            || objects.iter().any(|it| !it.user_metas.is_null() || !it.mask.is_null());
        let (mut origin, mut earlier) = (None, Vec::new());
        for meta in user_metas.into_iter().filter(|it| !it.data.is_null()) {
            // SAFETY: the type says what the data is.
            unsafe {
                match meta.base.type_ {
                    ffi::BUFFER_AS_USER_META => {
                        earlier.push(gst::Buffer::from_glib_none(meta.data.cast()))
                    }
                    type_ if type_ == Origin::meta_type() => origin = Some(*meta.data.cast()),
                    _ => has_more = true,
                }
            }
        }

        let places: HashMap<_, _> = objects.iter().map(|&it| ptr::from_ref(it)).zip(0..).collect();
        let object = |it: &ObjectMeta| Object {
            label: text(&it.label),
            rectangle: it.rect,
            class_id: it.class_id,
            confidence: it.confidence,
            component_id: it.component_id,
            track_id: Some(it.object_id).filter(|id| *id != ffi::UNTRACKED),
            parent: places.get(&it.parent).copied(),
            // SAFETY: passed on to the caller.
            classes: unsafe { classes(it) },
        };
        let typed = |name: &str, value: Value| Value::Typed(name.into(), value.into());
        Self {
            source_id: frame.source_id,
            pad_index: frame.pad_index,
            batch_id: frame.batch_id,
            surfaces: frame.surfaces,
            pts: crate::source::timeline::clock_time(Some(frame.pts)),
            own: Meta::new(FRAME)
                .with("source_id", typed("guint", frame.source_id.into()))
                .with("frame_number", frame.number)
                .with("ntp_timestamp", typed("guint64", frame.ntp_timestamp.into())),
            objects: objects.into_iter().map(object).collect(),
            origin,
            earlier,
            has_more,
        }
    }

    pub fn identity(&self) -> Option<Identity> {
        let earlier = || self.earlier.iter().find_map(|buffer| IdentityMeta::of(buffer));
        self.origin.map(|origin| origin.identity).or_else(earlier)
    }

    /// Adds the frame's own meta and a region for each object to the `metas` of its buffer.
    ///
    /// The source gives its detections in both forms, and only one must go on: the plain one, which
    /// may say more, unless DeepStream has changed the objects.
    pub fn add_to(self, metas: &mut Vec<Meta>, left_behind: LeftBehind) {
        self.earlier.iter().for_each(|buffer| metas.extend(collect_plain(buffer, left_behind)));
        metas.retain(|meta| meta.name != FRAME);
        metas.push(self.own);
        if self.has_more {
            left_behind("DeepStream's display, mask or user metadata");
        }
        if let Some(made) = self.origin.and_then(|origin| origin.objects) {
            if made == objects::fingerprint(&self.objects) && metas.iter().any(is_detection) {
                return;
            }
            metas.retain(|meta| !is_detection(meta));
        }
        metas.extend(objects::to_plain(&self.objects));
    }
}
