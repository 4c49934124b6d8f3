//! `GstVideoCaptionMeta`, from GStreamer 1.16.

use cudaipc::Meta;
use glib::translate::IntoGlib;
use gst_video::VideoCaptionType;
use gst_video::ffi::{GstVideoCaptionMeta, GstVideoCaptionType};

use super::AnyMeta;
use super::fields::Fields;
use crate::runtime::functions;

pub const NAME: &str = "caption";
pub const API: &str = "GstVideoCaptionMetaAPI";

functions! {
    Api in VIDEO {
        fn gst_buffer_add_video_caption_meta(
            *mut gst::ffi::GstBuffer, GstVideoCaptionType, *const u8, usize,
        ) -> *mut GstVideoCaptionMeta;
    }
}

const TYPES: [(&str, VideoCaptionType); 4] = [
    ("cea608-raw", VideoCaptionType::Cea608Raw),
    ("cea608-s334-1a", VideoCaptionType::Cea608S3341a),
    ("cea708-raw", VideoCaptionType::Cea708Raw),
    ("cea708-cdp", VideoCaptionType::Cea708Cdp),
];

pub fn collect(meta: &AnyMeta) -> Option<Meta> {
    // SAFETY: the caller has seen the meta's API, and such a meta owns its data.
    let (type_, data) = unsafe {
        let meta = &*meta.as_ptr().cast::<GstVideoCaptionMeta>();
        let data = (!meta.data.is_null()).then(|| std::slice::from_raw_parts(meta.data, meta.size));
        (meta.caption_type, data.unwrap_or_default())
    };
    let (name, _) = TYPES.into_iter().find(|(_, known)| known.into_glib() == type_)?;
    Some(Meta::new(NAME).with("type", name).with("data", data))
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef) -> Option<()> {
    let fields = Fields::of(meta);
    let (name, data): (&str, &[u8]) = (fields.required("type")?, fields.required("data")?);
    let (_, type_) = TYPES.into_iter().find(|&(known, _)| known == name)?;
    let add = Api::get().filter(|_| !data.is_empty())?.gst_buffer_add_video_caption_meta;
    // SAFETY: the buffer is writable, and the data is copied.
    unsafe { add(buffer.as_mut_ptr(), type_.into_glib(), data.as_ptr(), data.len()) };
    Some(())
}
