//! `GstVideoCropMeta`.

use cudaipc::Meta;
use gst_video::VideoCropMeta;

use super::fields::{self, Fields};

pub const NAME: &str = "crop";

pub fn collect(meta: &gst::MetaRef<VideoCropMeta>) -> Meta {
    Meta { name: NAME.into(), fields: fields::rectangle(meta.rect().into()).collect() }
}

/// Elements read pixels by the crop, so it must lie within the picture, if its size is known.
pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef, picture: Option<(u32, u32)>) -> Option<()> {
    let [x, y, width, height] = Fields::of(meta).rectangle()?.map(|at| u32::try_from(at).ok());
    let (x, y, width, height) = (x?, y?, width?, height?);
    let inside = picture.is_none_or(|(right, bottom)| x + width <= right && y + height <= bottom);
    (inside && width > 0 && height > 0).then(|| {
        VideoCropMeta::add(buffer, (x, y, width, height));
    })
}
