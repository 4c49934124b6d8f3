//! Samples, such as cover art, and their segments.
//!
//! A sample is `buffer:caps:segment:info`. The buffer is in hex. The others are C strings in
//! base64, padded with `_`, or `None`.

use glib::{prelude::*, translate::*};
use gst::prelude::*;

use super::read::Reader;
use super::scalar;
use super::write::{self, Unwritable};

const NONE: &str = "None";

pub fn to_string(sample: &gst::SampleRef, depth: usize) -> Option<String> {
    let encode = |text: String| glib::base64_encode((text + "\0").as_bytes()).replace('=', "_");
    let parts = [
        Some(scalar::buffer_to_string(sample.buffer()?)),
        sample.caps().map(|caps| write::caps(caps, depth, Unwritable::Fail).map(encode)),
        sample.segment().map(|segment| segment_to_string(segment).map(encode)),
        sample.info().map(|info| write::structure(info, depth).map(encode)),
    ];
    let parts = parts.into_iter().map(|part| part.unwrap_or_else(|| Some(NONE.into())));
    Some(parts.collect::<Option<Vec<_>>>()?.join(":"))
}

pub fn parse(reader: &mut Reader, text: &str) -> Option<gst::Sample> {
    let decode = |part: &str| {
        let mut bytes = glib::base64_decode(&part.replace('_', "="));
        bytes.pop_if(|last| *last == 0)?;
        String::from_utf8(bytes).ok()
    };
    let parts = text.splitn(5, ':').map(|part| (part != NONE).then_some(part));
    let [buffer, caps, segment, info] = parts.collect::<Vec<_>>().try_into().ok()?;

    let mut sample = gst::Sample::builder().build();
    let parts = sample.get_mut()?;
    parts.set_buffer(Some(&scalar::parse_buffer(buffer?)?));
    if let Some(caps) = caps {
        parts.set_caps(Some(&reader.caps(&decode(caps)?)?));
    }
    if let Some(segment) = segment {
        parts.set_segment(Some(&parse_segment(reader, &decode(segment)?)?));
    }
    if let Some(info) = info {
        parts.set_info(Some(reader.structure(&decode(info)?)?));
    }
    Some(sample)
}

pub fn segment_to_string(segment: &gst::Segment) -> Option<String> {
    let quoted = segment.to_value().serialize().ok()?;
    Some(quoted.trim_matches('"').into())
}

pub fn parse_segment(reader: &mut Reader, text: &str) -> Option<gst::Segment> {
    let fields = reader.structure(text)?;
    let position = |name: &str| fields.get::<u64>(name).ok();
    let rate = |name: &str| fields.get::<f64>(name).ok().filter(|rate| rate.is_normal());
    let segment = gst::ffi::GstSegment {
        flags: fields.get::<gst::SegmentFlags>("flags").ok()?.into_glib(),
        rate: rate("rate")?,
        applied_rate: rate("applied-rate")?,
        format: fields.get::<gst::Format>("format").ok()?.into_glib(),
        base: position("base")?,
        offset: position("offset")?,
        start: position("start")?,
        stop: position("stop")?,
        time: position("time")?,
        position: position("position")?,
        duration: position("duration")?,
        _gst_reserved: [std::ptr::null_mut(); 4],
    };
    // SAFETY: the pointer is to a whole segment, which is copied.
    Some(unsafe { from_glib_none(&raw const segment) })
}
