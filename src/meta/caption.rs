//! `GstVideoCaptionMeta`.

use cudaipc::Meta;
use gst_video::{VideoCaptionMeta, VideoCaptionType};

use super::fields::Fields;

pub const NAME: &str = "caption";

const TYPES: [(&str, VideoCaptionType); 4] = [
    ("cea608-raw", VideoCaptionType::Cea608Raw),
    ("cea608-s334-1a", VideoCaptionType::Cea608S3341a),
    ("cea708-raw", VideoCaptionType::Cea708Raw),
    ("cea708-cdp", VideoCaptionType::Cea708Cdp),
];

pub fn collect(meta: &gst::MetaRef<VideoCaptionMeta>) -> Option<Meta> {
    let (name, _) = TYPES.into_iter().find(|&(_, type_)| type_ == meta.caption_type())?;
    Some(Meta::new(NAME).with("type", name).with("data", meta.data()))
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef) -> Option<()> {
    let fields = Fields::of(meta);
    let (name, data): (&str, &[u8]) = (fields.required("type")?, fields.required("data")?);
    let (_, type_) = TYPES.into_iter().find(|&(known, _)| known == name)?;
    (!data.is_empty()).then(|| {
        VideoCaptionMeta::add(buffer, type_, data);
    })
}
