//! Writes what the reader takes. `depth` counts the values around the one at hand.

use glib::{Type, Value, prelude::*};
use gst::prelude::*;

use super::names::is_word;
use super::{MAX_DEPTH, MAX_FIELDS, sample, scalar, tags, types};

/// What to do about a field that has no text.
#[derive(Clone, Copy, PartialEq)]
pub enum Unwritable {
    Skip,
    Fail,
}

pub fn caps(caps: &gst::CapsRef, depth: usize, unwritable: Unwritable) -> Option<String> {
    if caps.is_any() {
        return Some("ANY".into());
    } else if caps.is_empty() {
        return Some("EMPTY".into());
    }
    let structures = caps.iter_with_features().map(|(structure, features)| {
        let (name, fields) = (structure.name(), fields(structure, depth, unwritable)?);
        let features = features.to_string();
        Some(match features.as_str() {
            "" | "memory:SystemMemory" => format!("{name}{fields}"),
            _ => format!("{name}({features}){fields}"),
        })
    });
    Some(structures.collect::<Option<Vec<_>>>()?.join("; "))
}

pub fn structure(structure: &gst::StructureRef, depth: usize) -> Option<String> {
    Some(format!("{}{};", structure.name(), fields(structure, depth, Unwritable::Fail)?))
}

fn fields(structure: &gst::StructureRef, depth: usize, unwritable: Unwritable) -> Option<String> {
    let mut text = String::new();
    for (index, (name, value)) in structure.iter().enumerate() {
        match token(value, depth).filter(|_| is_word(name) && index < MAX_FIELDS) {
            Some(token) => {
                let type_ = types::name_of(types::element_of(value).unwrap_or(Type::I32));
                text.extend([", ", name.as_str(), "=(", type_, ")", &token]);
            }
            None if unwritable == Unwritable::Skip => {}
            None => return None,
        }
    }
    Some(text)
}

/// A value as it stands in a field or a list, with its brackets or quotes.
fn token(value: &Value, depth: usize) -> Option<String> {
    if depth == MAX_DEPTH {
        return None;
    }
    let (type_, depth) = (value.type_(), depth + 1);
    if let Some(items) = types::items(value) {
        let tokens = items.iter().map(|item| token(item, depth));
        let tokens = tokens.collect::<Option<Vec<_>>>()?.join(", ");
        let (open, close) = if value.is::<gst::List>() { ('{', '}') } else { ('<', '>') };
        types::are_alike(items).then(|| format!("{open} {tokens} {close}"))
    } else if value.is::<Vec<String>>() {
        let strings = value.get::<Vec<String>>().ok()?;
        token(&gst::Array::new(strings).into(), depth - 1)
    } else if value.get::<Option<&str>>().is_ok_and(|string| string.is_none()) {
        Some("NULL".into())
    } else if type_ == gst::Structure::static_type() || type_ == gst::Caps::static_type() {
        Some(format!("[{}]", content(value, depth)?))
    } else if types::bound_of(type_).is_some() {
        content(value, depth).filter(|_| depth < MAX_DEPTH)
    } else {
        content(value, depth)?.to_value().serialize().ok().map(String::from)
    }
}

/// A value as it would stand between quotes.
pub fn content(value: &Value, depth: usize) -> Option<String> {
    if let Ok(nested) = value.get::<&gst::StructureRef>() {
        structure(nested, depth)
    } else if let Ok(nested) = value.get::<&gst::CapsRef>() {
        caps(nested, depth, Unwritable::Fail)
    } else if let Ok(features) = value.get::<gst::CapsFeatures>() {
        Some(features.to_string())
    } else if let Ok(list) = value.get::<&gst::TagListRef>() {
        let list = tags::to_structure(list);
        Some(format!("{}{};", list.name(), fields(&list, depth, Unwritable::Skip)?))
    } else if let Ok(nested) = value.get::<&gst::SampleRef>() {
        sample::to_string(nested, depth)
    } else if let Ok(segment) = value.get::<gst::Segment>() {
        sample::segment_to_string(&segment)
    } else if types::bound_of(value.type_()).is_some() {
        value.serialize().ok().map(String::from)
    } else {
        scalar::to_string(value)
    }
}
