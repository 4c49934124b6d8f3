//! `GstVideoTimeCodeMeta`.

use cudaipc::{Meta, Value};
use glib::translate::*;
use gst_video::{ValidVideoTimeCode, VideoTimeCodeFlags as Flags, VideoTimeCodeMeta};

use super::fields::{Fields, or_null};
use crate::text;

pub const NAME: &str = "timecode";

pub fn collect(meta: &gst::MetaRef<VideoTimeCodeMeta>) -> Meta {
    // The bindings take the timecode to be valid, which nothing in C ensures.
    // SAFETY: the meta is borrowed for this call, and its date is null or a live `GDateTime`.
    let (code, jam) = unsafe {
        let code = &(*meta.as_ptr()).tc;
        (code, Option::<glib::DateTime>::from_glib_none(code.config.latest_daily_jam))
    };
    let flags = Flags::from_bits_truncate(code.config.flags);
    Meta::new(NAME)
        .with("hours", code.hours)
        .with("minutes", code.minutes)
        .with("seconds", code.seconds)
        .with("frames", code.frames)
        .with("field_count", code.field_count)
        .with("fps", Value::List(vec![code.config.fps_n.into(), code.config.fps_d.into()]))
        .with("drop_frame", flags.contains(Flags::DROP_FRAME))
        .with("interlaced", flags.contains(Flags::INTERLACED))
        .with("daily_jam", or_null(jam.as_ref().and_then(text::date_time_to_string)))
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef) -> Option<()> {
    let fields = Fields::of(meta);
    let mut flags = Flags::empty();
    flags.set(Flags::DROP_FRAME, fields.or("drop_frame", false)?);
    flags.set(Flags::INTERLACED, fields.or("interlaced", false)?);
    let jam = match fields.optional("daily_jam")? {
        Some(jam) => Some(text::parse_date_time(jam)?),
        None => None,
    };
    let code = ValidVideoTimeCode::new(
        fields.required("fps").filter(|fps: &gst::Fraction| fps.numer() >= 0)?,
        jam.as_ref(),
        flags,
        fields.required("hours")?,
        fields.required("minutes")?,
        fields.required("seconds")?,
        fields.required("frames")?,
        fields.or("field_count", 0).filter(|&count| count <= 2)?,
    );
    VideoTimeCodeMeta::add(buffer, &code.ok()?);
    Some(())
}
