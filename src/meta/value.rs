//! Structure fields to plain values and back.
//!
//! Each kind of plain value has a natural GType. A field of any other type is sent as
//! [`Value::Typed`], so that it comes back equal.

use cudaipc::{Value, limits};
use glib::{Type, prelude::*};

use super::fields::{Fields, FromPlain, or_null};
use super::{LeftBehind, NAMES};
use crate::text::{self, MAX_FIELDS};

/// Lists and structures within each other. With their type names they stay within the wire's depth.
const MAX_SENT_DEPTH: usize = 8;

/// A structure's type name is this, then the structure's name.
const STRUCTURE: &str = "GstStructure:";
/// The name of a structure made from a map that came with none.
const UNNAMED: &str = "map";

/// The structure's fields in plain form. `owner` names it to `left_behind`.
pub fn collect_fields(
    structure: &gst::StructureRef,
    owner: &str,
    left_behind: LeftBehind,
) -> Vec<(String, Value)> {
    let fields = structure.iter().filter_map(|(name, value)| {
        let plain = to_plain(value, 0);
        if plain.is_none() {
            left_behind(&format!("{owner}.{name}"));
        }
        Some((name.to_string(), plain?))
    });
    fields.collect()
}

/// Sets the fields that are valid. `owner` names the structure to `left_behind`.
pub fn apply_fields(
    fields: Fields,
    structure: &mut gst::StructureRef,
    owner: &str,
    left_behind: LeftBehind,
) {
    for (name, value) in fields.0 {
        if set_field(structure, name, value, 0).is_none() {
            left_behind(&format!("{owner}.{name:.64}"));
        }
    }
}

pub fn to_plain(value: &glib::Value, depth: usize) -> Option<Value> {
    let type_ = value.type_();
    let exact = match type_ {
        Type::BOOL => return value.get::<bool>().ok().map(Value::from),
        Type::I32 => return value.get::<i32>().ok().map(Value::from),
        Type::F64 => return value.get::<f64>().ok().map(Value::from),
        Type::STRING => return value.get::<Option<&str>>().ok().map(or_null),
        Type::I8 => Value::Int(value.get::<i8>().ok()?.into()),
        Type::U8 => value.get::<u8>().ok()?.into(),
        Type::U32 => value.get::<u32>().ok()?.into(),
        Type::I64 => value.get::<i64>().ok()?.into(),
        Type::U64 => value.get::<u64>().ok()?.into(),
        Type::I_LONG => Value::Int(value.get::<glib::ILong>().ok()?.0.into()),
        Type::U_LONG => Value::Int(value.get::<glib::ULong>().ok()?.0.into()),
        Type::F32 => value.get::<f32>().ok()?.into(),
        _ => return compound_to_plain(value, depth),
    };
    Some(Value::Typed(type_.name().into(), exact.into()))
}

fn compound_to_plain(value: &glib::Value, depth: usize) -> Option<Value> {
    let nested = |item: &glib::Value| to_plain(item, depth + 1).filter(|_| depth < MAX_SENT_DEPTH);
    let list = |items: &[glib::SendValue]| {
        items.iter().map(|item| nested(item)).collect::<Option<_>>().map(Value::List)
    };

    let exact = if let Ok(buffer) = value.get::<&gst::BufferRef>() {
        return Some(buffer.map_readable().ok()?.as_slice().into());
    } else if let Ok(array) = value.get::<gst::ArrayRef>() {
        return list(&array);
    } else if let Ok(structure) = value.get::<&gst::StructureRef>() {
        let fields = structure.iter().map(|(name, item)| Some((name.to_string(), nested(item)?)));
        let map = Value::Map(fields.collect::<Option<_>>()?);
        return Some(match structure.name().as_str() {
            UNNAMED => map,
            name => Value::Typed(format!("{STRUCTURE}{name}"), map.into()),
        });
    } else if let Ok(items) = value.get::<gst::ListRef>() {
        list(&items)?
    } else if let Ok(items) = value.get::<&glib::ValueArray>() {
        Value::List(items.iter().map(nested).collect::<Option<_>>()?)
    } else if let Ok(strings) = value.get::<Vec<String>>() {
        Value::List(strings.into_iter().map(Value::from).collect())
    } else if let Ok(bytes) = value.get::<glib::Bytes>() {
        bytes[..].into()
    } else if let Ok(bytes) = value.get::<glib::ByteArray>() {
        bytes[..].into()
    } else if let Ok(fraction) = value.get::<gst::Fraction>() {
        Value::List(vec![fraction.numer().into(), fraction.denom().into()])
    } else if let Ok(mask) = value.get::<gst::Bitmask>() {
        mask.0.into()
    } else {
        text::value_to_string(value)?.into()
    };
    Some(Value::Typed(value.type_().name().into(), exact.into()))
}

fn set_field(
    structure: &mut gst::StructureRef,
    name: &str,
    value: &Value,
    depth: usize,
) -> Option<()> {
    if structure.n_fields() >= MAX_FIELDS {
        return None;
    }
    let value = from_plain(value, depth)?;
    NAMES.intern(name)?;
    structure.set_value(name, text::sendable(value));
    Some(())
}

pub fn from_plain(value: &Value, depth: usize) -> Option<glib::Value> {
    if depth > limits::META_DEPTH {
        return None;
    }
    Some(match value {
        Value::Null => None::<&str>.to_value(),
        Value::Bool(bool) => bool.into(),
        Value::Int(_) | Value::Float(_) => numbers(std::slice::from_ref(value))?.pop()?.into(),
        Value::Text(_) => <&str>::from_plain(value)?.into(),
        Value::Bytes(bytes) => gst::Buffer::from_mut_slice(bytes.clone()).into(),
        Value::List(list) => match numbers(list).or_else(|| items(value, depth))? {
            items if text::are_alike(&items) => gst::Array::from_values(items).into(),
            items => mixed_array(&items),
        },
        Value::Map(_) => structure(UNNAMED, value, depth)?,
        Value::Typed(name, value) => typed(name, value, depth)?,
    })
}

/// Untyped numbers, in the first of the natural types that holds them all.
fn numbers(values: &[Value]) -> Option<Vec<glib::SendValue>> {
    fn all<'a, T: FromPlain<'a> + ToSendValue>(
        values: &'a [Value],
    ) -> Option<Vec<glib::SendValue>> {
        values.iter().map(|value| Some(T::from_plain(value)?.to_send_value())).collect()
    }

    if values.iter().all(|value| matches!(value, Value::Int(_))) {
        all::<i32>(values).or_else(|| all::<i64>(values)).or_else(|| all::<u64>(values))
    } else if values.iter().all(|value| matches!(value, Value::Int(_) | Value::Float(_))) {
        all::<f64>(values)
    } else {
        None
    }
}

fn items(list: &Value, depth: usize) -> Option<Vec<glib::SendValue>> {
    let Value::List(items) = list else { return None };
    let item = |item| from_plain(item, depth + 1).filter(text::is_printable).map(text::sendable);
    items.iter().map(item).collect()
}

/// A `GValueArray`, which unlike GStreamer's arrays may mix types.
fn mixed_array(items: &[glib::SendValue]) -> glib::Value {
    glib::ValueArray::from_values(items.iter().map(|item| (**item).clone())).into()
}

fn structure(name: &str, map: &Value, depth: usize) -> Option<glib::Value> {
    let mut structure = NAMES.structure(name)?;
    for (name, value) in Fields::from_plain(map)?.0 {
        set_field(&mut structure, name, value, depth + 1)?;
    }
    Some(structure.into())
}

fn typed(name: &str, value: &Value, depth: usize) -> Option<glib::Value> {
    fn exact<'a, T: FromPlain<'a> + Into<glib::Value>>(value: &'a Value) -> Option<glib::Value> {
        T::from_plain(value).map(T::into)
    }

    if let Some(name) = name.strip_prefix(STRUCTURE) {
        return structure(name, value, depth);
    }
    match name {
        "gchar" => exact::<i8>(value),
        "guchar" => exact::<u8>(value),
        "gint" => exact::<i32>(value),
        "guint" => exact::<u32>(value),
        "gint64" => exact::<i64>(value),
        "guint64" => exact::<u64>(value),
        "glong" => Some(glib::ILong(FromPlain::from_plain(value)?).into()),
        "gulong" => Some(glib::ULong(FromPlain::from_plain(value)?).into()),
        "gfloat" => exact::<f32>(value),
        "gdouble" => exact::<f64>(value),
        "GstFraction" => exact::<gst::Fraction>(value),
        "GstBitmask" => Some(gst::Bitmask(u64::from_plain(value)?).into()),
        "GStrv" => Some(Vec::<&str>::from_plain(value)?.to_value()),
        "GBytes" => Some(glib::Bytes::from(<&[u8]>::from_plain(value)?).into()),
        "GByteArray" => Some(glib::ByteArray::from(<&[u8]>::from_plain(value)?).into()),
        "GValueArray" => Some(mixed_array(&items(value, depth)?)),
        "GstValueList" => {
            let items = items(value, depth).filter(|items| text::are_alike(items))?;
            Some(gst::List::from_values(items).into())
        }
        _ => match (text::type_from_name(name), value) {
            (Some(type_), Value::Text(text)) => text::parse_value(text, type_, &NAMES),
            _ => from_plain(value, depth + 1),
        },
    }
}
