//! Type names, and the rules of GStreamer's lists.

use glib::Type;
use gst::prelude::*;

/// GStreamer's short names for types. The first for each type is the one to write.
fn short_names() -> [(&'static str, Type); 24] {
    [
        ("int", Type::I32),
        ("string", Type::STRING),
        ("fraction", gst::Fraction::static_type()),
        ("boolean", Type::BOOL),
        ("uint", Type::U32),
        ("float", Type::F32),
        ("double", Type::F64),
        ("buffer", gst::Buffer::static_type()),
        ("structure", gst::Structure::static_type()),
        ("date", glib::Date::static_type()),
        ("datetime", gst::DateTime::static_type()),
        ("bitmask", gst::Bitmask::static_type()),
        ("flagset", flag_set()),
        ("sample", gst::Sample::static_type()),
        ("taglist", gst::TagList::static_type()),
        ("i", Type::I32),
        ("u", Type::U32),
        ("f", Type::F32),
        ("d", Type::F64),
        ("b", Type::BOOL),
        ("bool", Type::BOOL),
        ("s", Type::STRING),
        ("str", Type::STRING),
        ("caps", gst::Caps::static_type()),
    ]
}

pub fn name_of(type_: Type) -> &'static str {
    let short = short_names().into_iter().find(|&(_, known)| known == type_);
    short.map_or_else(|| type_.name(), |(name, _)| name)
}

pub fn from_name(name: &str) -> Option<Type> {
    if let Some((_, type_)) = short_names().into_iter().find(|&(short, _)| short == name) {
        return Some(type_);
    }
    // Video caps use this type, which is not registered until someone asks for it.
    // SAFETY: a type getter has no preconditions.
    unsafe { gst_video::ffi::gst_video_multiview_flagset_get_type() };
    if name.contains('\0') { None } else { Type::from_name(name) }
}

pub fn flag_set() -> Type {
    // SAFETY: a type getter has no preconditions, and returns a valid type.
    unsafe { glib::translate::from_glib(gst::ffi::gst_flagset_get_type()) }
}

pub fn double_range() -> Type {
    // SAFETY: a type getter has no preconditions, and returns a valid type.
    unsafe { glib::translate::from_glib(gst::ffi::gst_double_range_get_type()) }
}

/// The type of a range's bounds.
pub fn bound_of(range: Type) -> Option<Type> {
    let ranges = [
        (gst::IntRange::<i32>::static_type(), Type::I32),
        (gst::IntRange::<i64>::static_type(), Type::I64),
        (double_range(), Type::F64),
        (gst::FractionRange::static_type(), gst::Fraction::static_type()),
    ];
    ranges.into_iter().find(|&(known, _)| known == range).map(|(_, bound)| bound)
}

/// The items of a list or an array.
pub fn items(value: &glib::Value) -> Option<&[glib::SendValue]> {
    let list = value.get::<gst::ListRef>().map(|list| list.as_slice());
    list.or_else(|_| value.get::<gst::ArrayRef>().map(|array| array.as_slice())).ok()
}

/// The type at the bottom of lists, arrays and ranges. An empty list has none.
pub fn element_of(value: &glib::Value) -> Option<Type> {
    match items(value) {
        Some(items) => items.iter().find_map(|item| element_of(item)),
        None => Some(bound_of(value.type_()).unwrap_or(value.type_())),
    }
}

/// Whether these values may share a list or an array. GStreamer also lets ranges and lists stand
/// beside single values, but then compares them all as if they had the type of the first.
pub fn are_alike(values: &[glib::SendValue]) -> bool {
    let mut types = values.iter().filter_map(|value| element_of(value));
    types.next().is_none_or(|first| types.all(|type_| type_ == first))
        && values.windows(2).all(|pair| pair[0].type_() == pair[1].type_())
        && values.iter().all(|value| is_printable(value))
}

/// Whether GStreamer can print the value. One in a list that it cannot, such as a null string,
/// draws a critical when the list is logged.
pub fn is_printable(value: &glib::Value) -> bool {
    let always = [
        gst::Array::static_type(),
        gst::Buffer::static_type(),
        gst::List::static_type(),
        gst::Structure::static_type(),
        glib::ValueArray::static_type(),
    ];
    // Newer versions print a `GStrv` as an array, which within another array cannot be read back.
    always.contains(&value.type_()) || (!value.is::<Vec<String>>() && value.serialize().is_ok())
}

/// Whether GStreamer can compare the value, as every operation on caps does.
pub fn is_comparable(value: &glib::Value) -> bool {
    if let Some(items) = items(value) {
        items.iter().all(|item| is_comparable(item))
    } else if let Ok(structure) = value.get::<&gst::StructureRef>() {
        structure.iter().all(|(_, field)| is_comparable(field))
    } else {
        value.can_compare(value)
    }
}

/// Readies a value made from a peer's data for a structure or a list.
pub fn sendable(value: glib::Value) -> glib::SendValue {
    debug_assert!(!value.type_().is_a(Type::OBJECT) && !value.type_().is_a(Type::POINTER));
    // SAFETY: a peer can describe only plain data and GStreamer's thread-safe types, never an
    // object or a pointer.
    unsafe { value.into_send_value() }
}
