//! Turns a buffer that is not raw video into a frame, by copying it into host memory.

use cudaipc::unstable::Supply;
use cudaipc::{Media, Outgoing, Publisher, Timing};
use gst::prelude::*;

use crate::bus::{CopyReason, Error, Result};
use crate::caps;
use crate::meta::audio;

/// It is always needed, so it gives no warning.
const COPY: CopyReason = CopyReason {
    name: "media",
    explanation: "buffers that are not raw video are always copied into shared memory",
};

pub struct MediaIntake {
    media: Media,
    /// It is audio whose channels lie apart, wherever its meta says.
    is_planar: bool,
}

impl MediaIntake {
    pub fn new(sink: &gst::Element, caps: &gst::Caps) -> Result<Self> {
        if !sink.property::<bool>("allow-copy") {
            return Err(COPY.forbidden_by("allow-copy is false"));
        }
        let media = Media::new(&caps::to_text(caps))?;
        let layout = caps.structure(0).and_then(|it| it.get::<&str>("layout").ok());
        let is_planar = media.name() == "audio/x-raw" && layout == Some("non-interleaved");
        Ok(Self { media, is_planar })
    }

    pub fn take(
        &self,
        publisher: &Publisher,
        supply: &Supply,
        buffer: &gst::Buffer,
        timing: Timing,
    ) -> Result<Outgoing> {
        let map = buffer.map_readable().map_err(|_| Error::Library("map a buffer"))?;
        let frame = match self.is_planar.then(|| audio::channels(buffer)).flatten() {
            Some(channels) => {
                let channels: Option<Vec<_>> = channels.into_iter().map(|it| map.get(it)).collect();
                let channels =
                    channels.ok_or(Error::Library("find the channels of planar audio"))?;
                supply.media(&self.media, &channels.concat(), timing)
            }
            None => supply.media(&self.media, &map, timing),
        }?;
        publisher.count_copy(COPY.name);
        Ok(frame)
    }
}

/// Asks upstream for a key frame, if it is time to pass on a subscriber's request.
pub fn pass_on_key_frame_request(publisher: &Publisher, pad: &gst::Pad) {
    if publisher.take_key_frame_request() {
        pad.push_event(gst_video::UpstreamForceKeyUnitEvent::builder().all_headers(true).build());
    }
}
