//! Values that hold no other values, and ranges of them.

use glib::{Type, Value, prelude::*, translate::*};
use gst::prelude::*;

use super::types;

/// Types that `gst_value_serialize` and `gst_value_deserialize` handle well, whatever the text.
fn is_left_to_gstreamer(type_: Type) -> bool {
    let numbers = [Type::I32, Type::U32, Type::I64, Type::U64, Type::I_LONG, Type::U_LONG];
    numbers.contains(&type_)
        || [Type::BOOL, Type::U8, gst::Bitmask::static_type(), glib::Date::static_type()]
            .contains(&type_)
}

pub fn parse(text: &str, type_: Type) -> Option<Value> {
    match type_ {
        Type::STRING => Some(text.into()),
        Type::I8 => text.parse::<i8>().ok().map(Value::from),
        Type::F32 => text.parse::<f32>().ok().map(Value::from),
        Type::F64 => text.parse::<f64>().ok().map(Value::from),
        Type::ENUM | Type::FLAGS => None,
        _ if is_left_to_gstreamer(type_) => Value::deserialize(text, type_).ok(),
        _ if type_ == gst::Buffer::static_type() => parse_buffer(text).map(Value::from),
        _ if type_ == gst::Fraction::static_type() => parse_fraction(text).map(Value::from),
        _ if type_ == gst::DateTime::static_type() => parse_partial_date_time(text),
        _ if type_ == glib::DateTime::static_type() => parse_date_time(text).map(Value::from),
        _ if type_ == glib::Bytes::static_type() => {
            Some(glib::Bytes::from_owned(glib::base64_decode(text)).into())
        }
        _ if type_.is_a(Type::ENUM) => parse_enum(text, type_),
        _ if type_.is_a(Type::FLAGS) => parse_flags(text, type_),
        _ if type_.is_a(types::flag_set()) => parse_flag_set(text, type_),
        _ => None,
    }
}

/// Reads a word that came without a type, trying types in GStreamer's order.
pub fn guess(text: &str) -> Option<Value> {
    let fraction = gst::Fraction::static_type();
    [Type::I32, Type::F64, fraction, types::flag_set(), Type::BOOL, Type::STRING]
        .into_iter()
        .find_map(|type_| parse(text, type_))
}

pub fn to_string(value: &Value) -> Option<String> {
    let type_ = value.type_();
    let by_gstreamer = || value.serialize().ok().map(String::from);
    match type_ {
        Type::STRING => value.get().ok(),
        Type::I8 => value.get::<i8>().ok().map(|number| number.to_string()),
        Type::F32 => value.get::<f32>().ok().map(|number| format!("{number:?}")),
        Type::F64 => value.get::<f64>().ok().map(|number| format!("{number:?}")),
        _ if is_null(value) => None,
        _ if type_ == glib::DateTime::static_type() => date_time_to_string(&value.get().ok()?),
        _ if type_ == glib::Bytes::static_type() => {
            Some(glib::base64_encode(&value.get::<glib::Bytes>().ok()?).into())
        }
        _ if type_ == gst::Buffer::static_type() => buffer_to_string(value.get().ok()?),
        _ if type_.is_a(Type::ENUM) => Some(glib::EnumValue::from_value(value)?.1.nick().into()),
        _ if is_left_to_gstreamer(type_)
            || [gst::Fraction::static_type(), gst::DateTime::static_type()].contains(&type_)
            || type_.is_a(Type::FLAGS)
            || type_.is_a(types::flag_set()) =>
        {
            by_gstreamer()
        }
        _ => None,
    }
}

fn is_null(value: &Value) -> bool {
    // SAFETY: the value has just been seen to hold a boxed type.
    value.type_().is_a(Type::BOXED)
        && unsafe { glib::gobject_ffi::g_value_get_boxed(value.to_glib_none().0).is_null() }
}

/// Reads hex. On a bad digit, older GStreamer uses the buffer after freeing it.
pub fn parse_buffer(text: &str) -> Option<gst::Buffer> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    let bytes = pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?));
    bytes.collect::<Option<Vec<_>>>().map(gst::Buffer::from_mut_slice)
}

pub fn buffer_to_string(buffer: &gst::BufferRef) -> Option<String> {
    let bytes = buffer.map_readable().ok()?;
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// A fraction that GStreamer can hold: it must be able to negate both parts.
pub fn fraction(numerator: i32, denominator: i32) -> Option<gst::Fraction> {
    (denominator != 0 && numerator != i32::MIN && denominator != i32::MIN)
        .then(|| gst::Fraction::new(numerator, denominator))
}

fn parse_fraction(text: &str) -> Option<gst::Fraction> {
    let part = |part: &str| {
        if part.eq_ignore_ascii_case("max") { Some(i32::MAX) } else { part.parse().ok() }
    };
    let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
    fraction(part(numerator)?, part(denominator)?)
}

fn parse_enum(text: &str, type_: Type) -> Option<Value> {
    let class = glib::EnumClass::with_type(type_)?;
    class
        .to_value_by_nick(text)
        .or_else(|| class.to_value_by_name(text))
        .or_else(|| class.to_value(text.parse().ok()?))
}

fn parse_flags(text: &str, type_: Type) -> Option<Value> {
    let class = glib::FlagsClass::with_type(type_)?;
    let mut bits = 0;
    for flag in text.split('+') {
        bits |= match class.value_by_name(flag).or_else(|| class.value_by_nick(flag)) {
            Some(known) => known.value(),
            None => parse(flag, Type::U32)?.get().ok()?,
        };
    }
    // GStreamer prints flags by taking known values away in this order, and objects to any rest.
    let known = class.values().iter().map(glib::FlagsValue::value);
    if known.fold(bits, |rest, flag| if rest & flag == flag { rest & !flag } else { rest }) != 0 {
        return None;
    }
    let mut value = Value::from_type(type_);
    // SAFETY: the value was just initialised with a flags type.
    unsafe { glib::gobject_ffi::g_value_set_flags(value.to_glib_none_mut().0, bits) };
    Some(value)
}

/// Reads `flags:mask`. The names that may follow say the same again.
fn parse_flag_set(text: &str, type_: Type) -> Option<Value> {
    let mut parts = text.splitn(3, ':');
    let mut hex = || u32::from_str_radix(parts.next()?, 16).ok();
    let (flags, mask) = (hex()?, hex()?);
    if parts.next().is_some_and(|names| !names.starts_with(['+', '/'])) {
        return None;
    }
    let mut value = Value::from_type(type_);
    // SAFETY: the value was just initialised with a flag set type.
    unsafe { gst::ffi::gst_value_set_flagset(value.to_glib_none_mut().0, flags, mask) };
    Some(value)
}

/// Reads an ISO 8601 date and time.
pub fn parse_date_time(text: &str) -> Option<glib::DateTime> {
    if text.len() > 64 || text.contains('\0') {
        return None;
    }
    glib::DateTime::from_iso8601(text, Some(&glib::TimeZone::utc())).ok()
}

/// Writes ISO 8601, for which GLib has a function only from 2.62.
pub fn date_time_to_string(time: &glib::DateTime) -> Option<String> {
    let (rest, zone) = (time.format("%m-%dT%H:%M:%S").ok()?, time.format("%:z").ok()?);
    Some(format!("{:04}-{rest}.{:06}{zone}", time.year(), time.microsecond()))
}

/// Reads a `GstDateTime`, which may stop after any part. Older versions assert that it exists, so
/// GLib first checks it with the missing parts filled in.
fn parse_partial_date_time(text: &str) -> Option<Value> {
    const FILLER: &str = "0001-01-01T00:00:00";

    let zone_at = text.get(16..).and_then(|rest| rest.find(['Z', '+', '-']));
    let (time, zone) = text.split_at(zone_at.map_or(text.len(), |at| at + 16));
    if !matches!(time.len(), 4 | 7 | 10 | 16 | 19..) {
        return None;
    }
    parse_date_time(&[time, FILLER.get(time.len()..).unwrap_or(""), zone].concat())?;
    gst::DateTime::from_iso8601_string(text).ok().map(Value::from)
}

/// A range from its start, its end and, for integers, perhaps a step.
pub fn range(bounds: &[glib::SendValue]) -> Option<Value> {
    fn all<T: for<'a> glib::value::FromValue<'a>>(values: &[glib::SendValue]) -> Option<Vec<T>> {
        values.iter().map(|value| value.get().ok()).collect()
    }
    fn stepped<T: Copy + Into<i64> + From<i32>>(bounds: &[T]) -> Option<(T, T, T)> {
        let (start, end, step) = match *bounds {
            [start, end] => (start, end, 1.into()),
            [start, end, step] => (start, end, step),
            _ => return None,
        };
        let [low, high, by]: [i64; 3] = [start, end, step].map(Into::into);
        (low < high && by > 0 && low % by == 0 && high % by == 0).then_some((start, end, step))
    }

    if let Some(bounds) = all::<i32>(bounds) {
        let (start, end, step) = stepped(&bounds)?;
        Some(gst::IntRange::with_step(start, end, step).into())
    } else if let Some(bounds) = all::<i64>(bounds) {
        let (start, end, step) = stepped(&bounds)?;
        Some(gst::IntRange::with_step(start, end, step).into())
    } else if let Some(&[start, end]) = all::<gst::Fraction>(bounds).as_deref() {
        (start < end).then(|| gst::FractionRange::new(start, end).into())
    } else if let Some(&[start, end]) = all::<f64>(bounds).as_deref() {
        (start < end).then(|| {
            let mut value = Value::from_type(types::double_range());
            // SAFETY: the value was just initialised as a range of doubles.
            unsafe { gst::ffi::gst_value_set_double_range(value.to_glib_none_mut().0, start, end) };
            value
        })
    } else {
        None
    }
}
