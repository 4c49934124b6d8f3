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

    let buffer = scalar::parse_buffer(buffer?)?;
    let caps = caps.map_or(Some(None), |it| reader.caps(&decode(it)?).map(Some))?;
    let segment = segment.map_or(Some(None), |it| parse_segment(reader, &decode(it)?).map(Some))?;
    let mut sample = gst::Sample::builder().buffer(&buffer);
    if let Some(caps) = &caps {
        sample = sample.caps(caps);
    }
    if let Some(segment) = &segment {
        sample = sample.segment(segment);
    }
    if let Some(info) = info {
        sample = sample.info(reader.structure(&decode(info)?)?);
    }
    Some(sample.build())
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
