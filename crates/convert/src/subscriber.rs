//! Giving a subscriber the format and size that it has asked for, whatever is published.

use std::sync::Arc;

use cudaipc::unstable::Convert;
use cudaipc::{Accepts, Frame, Result, Subscriber};

use crate::{
    Destination, PictureConverter, Source, can_read, can_write, picture_format, picture_metas,
};

/// Has `subscriber` convert the pictures that its [`Accepts::Video`] does not allow. Each of those
/// counts as a copy with the reason `convert`. Its publisher then takes the format and size as a
/// preference, which it follows only while no other subscriber wants anything else.
pub fn convert_for(subscriber: &mut Subscriber) {
    // Upstream scalers such as videoscale and cudascale do not antialias either.
    subscriber.set_converter(Box::new(PictureConverter::new(false)));
}

impl Convert for PictureConverter {
    fn convert(&mut self, frame: &Frame, accepts: &Accepts) -> Result<Option<Frame>> {
        let (Accepts::Video { pixel_format, width, height }, Some(video)) =
            (accepts, frame.format().as_video())
        else {
            return Ok(None);
        };
        let name = pixel_format.as_deref().unwrap_or(&video.pixel_format);
        if !can_read(&video.pixel_format) || !can_write(name) {
            return Ok(None);
        }
        let source = Source::from_frame(frame);
        let format = Arc::new(picture_format(&source, Some(name), *width, *height)?);
        let video = format.as_video().expect("it is a picture");
        let metas = picture_metas(&source, frame.metas(), [video.width, video.height])?;
        let converted = frame.derive(format.clone(), metas, |planes, stream| {
            // SAFETY: the planes are new ones of that format, and the stream is waited for.
            let to = unsafe { Destination::from_planes(&format, *planes, frame.context()) }?;
            PictureConverter::convert(self, &source, to, stream)
        });
        converted.map(Some)
    }
}
