//! `GstAudioClippingMeta`: how much of an encoded audio buffer is padding.

use cudaipc::Meta;
use gst::format::Default as Samples;
use gst::{ClockTime, GenericFormattedValue};
use gst_audio::AudioClippingMeta;

use super::fields::Fields;

pub const NAME: &str = "audio-clipping";

pub fn collect(meta: &AudioClippingMeta) -> Option<Meta> {
    let unit = match meta.start() {
        GenericFormattedValue::Default(_) => "samples",
        GenericFormattedValue::Time(_) => "nanoseconds",
        _ => return None,
    };
    let (start, end) = (meta.start().value().max(0), meta.end().value().max(0));
    Some(Meta::new(NAME).with("unit", unit).with("start", start).with("end", end))
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef) -> Option<()> {
    let fields = Fields::of(meta);
    let amount = |name| fields.required::<u64>(name).filter(|it| *it <= i64::MAX as u64);
    let (start, end) = (amount("start")?, amount("end")?);
    match fields.required("unit")? {
        "samples" => {
            AudioClippingMeta::add(buffer, Samples::from_u64(start), Samples::from_u64(end))
        }
        "nanoseconds" => {
            let time = ClockTime::from_nseconds;
            AudioClippingMeta::add(buffer, time(start), time(end))
        }
        _ => return None,
    };
    Some(())
}
