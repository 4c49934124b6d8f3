//! Making an `NvDsBatchMeta` of one frame, as `nvstreamdemux` leaves on a buffer.

use std::ptr;
use std::time::{SystemTime, UNIX_EPOCH};

use cudaipc::{Identity, Meta, Rectangle};
use glib::translate::{IntoGlib, ToGlibPtr};

use super::ffi::{self, Api, BatchMeta, ObjectMeta, Text};
use super::objects::{self, Object};
use super::origin::{self, Origin};
use super::{FRAME, is_detection};
use crate::meta::LeftBehind;
use crate::meta::fields::Fields;

/// Where a frame goes in DeepStream.
pub struct Placement {
    /// The number of the muxer's pad that it reaches. The muxers take our word for it.
    pub pad_index: Option<u32>,
    /// How many frames came before it.
    pub number: i32,
    pub size: [u32; 2],
    /// Where its picture lies in the batch. The old muxer scales pictures, but not their boxes.
    pub in_batch: Rectangle,
}

pub fn can_attach() -> bool {
    Api::get().is_some()
}

/// Gives a buffer that has its timestamp a batch meta, with an object for each detection in `metas`.
pub fn attach(
    buffer: &mut gst::BufferRef,
    metas: &[Meta],
    identity: Identity,
    placement: &Placement,
    left_behind: LeftBehind,
) -> Option<()> {
    let api = Api::get()?;
    let mut objects = objects::from_plain(metas, placement.size, left_behind);
    let [left, top, width, height] = placement.in_batch.map(|it| it as f32);
    let [across, down] = [width / placement.size[0] as f32, height / placement.size[1] as f32];
    for Object { rectangle: [x, y, width, height], .. } in &mut objects {
        (*x, *y) = (left + *x * across, top + *y * down);
        (*width, *height) = (*width * across, *height * down);
    }
    let crossed = metas.iter().find(|meta| meta.name == FRAME).map(Fields::of);
    let own = crossed.unwrap_or_default();
    let source_id = placement.pad_index.or(own.required("source_id")).unwrap_or(0);
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as u64);
    let made = (!objects.is_empty()).then(|| objects::fingerprint(&objects));

    // SAFETY: the calls are those with which DeepStream's own elements make a batch. The buffer is
    // writable and owns the batch from the start, and nobody else has either yet.
    unsafe {
        let batch = (api.nvds_create_batch_meta)(1).as_mut()?;
        let (copy, release) = (api.nvds_batch_meta_copy_func, api.nvds_batch_meta_release_func);
        (batch.base.copy, batch.base.release, batch.max_frames) = (Some(copy), Some(release), 1);
        let batch = ptr::from_mut(batch);
        (*batch).base.batch = batch;
        let raw = buffer.as_mut_ptr();
        let meta =
            (api.gst_buffer_add_nvds_meta)(raw, batch.cast(), ptr::null_mut(), copy, release);
        meta.as_mut()?.type_ = ffi::BATCH_GST_META;

        let frame = (api.nvds_acquire_frame_meta_from_pool)(batch).as_mut()?;
        (frame.source_id, frame.pad_index, frame.batch_id) = (source_id, source_id, 0);
        (frame.surfaces, frame.source_size) = (1, placement.size);
        frame.pts = buffer.pts().into_glib();
        frame.number = own.required("frame_number").unwrap_or(placement.number);
        frame.ntp_timestamp = own.required("ntp_timestamp").unwrap_or_else(now);
        // A tracker only predicts on the frames that no detector has seen.
        frame.is_inferred = (crossed.is_some() || metas.iter().any(is_detection)).into();
        let frame = ptr::from_mut(frame);
        (api.nvds_add_frame_meta_to_batch)(batch, frame);

        let user = (api.nvds_acquire_user_meta_from_pool)(batch).as_mut()?;
        (user.base.type_, user.data) =
            (Origin::meta_type(), Origin { identity, objects: made }.into_raw());
        user.base.copy = Some(origin::copy_as_user);
        user.base.release = Some(origin::release_as_user);
        (api.nvds_add_user_meta_to_frame)(frame, user);

        let made = objects.iter().map(|it| make(api, batch, it)).collect::<Option<Vec<_>>>()?;
        // Each goes to the front of the list.
        for (object, &meta) in objects.iter().zip(&made).rev() {
            let parent = object.parent.map_or(ptr::null_mut(), |parent| made[parent]);
            (api.nvds_add_obj_meta_to_frame)(frame, meta, parent);
        }
    }
    Some(())
}

/// Gives a buffer only what the old `nvstreammux` needs to keep its identity with its frame.
pub fn attach_identity(buffer: &mut gst::BufferRef, identity: Identity) -> Option<()> {
    let (add, raw) = (Api::get()?.gst_buffer_add_nvds_meta, buffer.as_mut_ptr());
    let data = Origin { identity, objects: None }.into_raw();
    // SAFETY: the buffer is writable, and the functions are for such data.
    let meta = unsafe { add(raw, data, ptr::null_mut(), origin::copy, origin::release).as_mut() }?;
    meta.type_ = Origin::meta_type();
    meta.copy_as_user = Some(origin::copy_as_user);
    meta.release_as_user = Some(origin::release_as_user);
    Some(())
}

/// As much of the text as fits, with a NUL after it.
fn label(text: &str) -> [u8; 128] {
    let mut label = [0; 128];
    let text = objects::fitted(text);
    label[..text.len()].copy_from_slice(text.as_bytes());
    label
}

/// An object that `nvdsosd` draws as it does one from `nvinfer`.
///
/// # Safety
/// Nobody else uses `batch`.
unsafe fn make(api: &Api, batch: *mut BatchMeta, object: &Object) -> Option<*mut ObjectMeta> {
    // SAFETY: the pool gives null or an element that is ours until the batch is released.
    let meta = unsafe { (api.nvds_acquire_obj_meta_from_pool)(batch).as_mut() }?;
    (meta.component_id, meta.class_id) = (object.component_id, object.class_id);
    (meta.object_id, meta.confidence) =
        (object.track_id.unwrap_or(ffi::UNTRACKED), object.confidence);
    (meta.rect, meta.detector_box) = (object.rectangle, object.rectangle);
    (meta.border_width, meta.border_color) = (3, [1.0, 0.0, 0.0, 1.0]);
    meta.label = label(&object.label);
    let labels = std::iter::once(&object.label).chain(object.classes.iter().map(|it| &it.label));
    let shown = labels.map(|it| objects::fitted(it)).collect::<Vec<_>>().join(" ");
    meta.text = Text {
        // DeepStream frees it with `g_free`.
        text: shown.trim().to_glib_full(),
        position: [object.rectangle[0] as u32, (object.rectangle[1] - 10.0) as u32],
        font: c"Serif".as_ptr(),
        font_size: 11,
        color: [1.0; 4],
        has_background: 1,
        background: [0.0, 0.0, 0.0, 1.0],
    };
    for classes in object.classes.chunk_by(|a, b| a.component_id == b.component_id).rev() {
        // SAFETY: as above.
        unsafe {
            let classifier = (api.nvds_acquire_classifier_meta_from_pool)(batch).as_mut()?;
            classifier.component_id = classes[0].component_id;
            for class in classes.iter().rev() {
                let info = (api.nvds_acquire_label_info_meta_from_pool)(batch).as_mut()?;
                (info.label, info.confidence) = (label(&class.label), class.confidence);
                (info.class_id, info.label_id) = (class.class_id, class.label_id);
                (api.nvds_add_label_info_meta_to_classifier)(classifier, info);
            }
            (api.nvds_add_classifier_meta_to_object)(meta, classifier);
        }
    }
    Some(meta)
}
