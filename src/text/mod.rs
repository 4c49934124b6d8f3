//! Caps and structures as text, in GStreamer's syntax.
//!
//! GStreamer's own parser is not made for text from another process. It recurses without limit,
//! also through escaped strings and the base64 inside a sample, it answers a bad name, range or
//! enum with a critical, and it loads plugins to look for types. So the syntax is read here, and
//! GStreamer sees only values that have been checked. It is written here too, because older
//! versions lose nested values and every version prints a pointer as if it meant something.

mod names;
mod read;
mod sample;
mod scalar;
mod tags;
mod types;
mod write;

#[cfg(test)]
pub(crate) mod tests;

pub(crate) use names::Names;
pub(crate) use scalar::{date_time_to_string, fraction, parse_date_time};
pub(crate) use types::{are_alike, from_name as type_from_name, is_printable, sendable};

use read::Reader;

/// Room for a tag list with cover art, which doubles in size as text.
const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 16;
const MAX_VALUES: usize = 65_536;
/// Setting a field searches those before it, so filling a structure takes quadratic time.
pub(crate) const MAX_FIELDS: usize = 1024;

/// Apart from the names in metas, so that a flood of those cannot stop caps from crossing.
static NAMES: Names = Names::new(16_384);

/// Reads caps from a peer.
pub fn parse_caps(text: &str) -> Option<gst::Caps> {
    Reader::new(&NAMES).caps(text)
}

/// Reads a structure from a peer.
pub fn parse_structure(text: &str) -> Option<gst::Structure> {
    Reader::new(&NAMES).structure(text)
}

/// Reads what [`value_to_string`] wrote for a value of that type.
pub(crate) fn parse_value(text: &str, type_: glib::Type, names: &Names) -> Option<glib::Value> {
    Reader::new(names).content(text, type_)
}

/// Writes caps, without any field that means nothing in another process.
pub fn caps_to_string(caps: &gst::CapsRef) -> String {
    write::caps(caps, 0, write::Unwritable::Skip).unwrap_or_default()
}

/// Writes a structure, unless a field means nothing in another process: a pointer or an object.
pub fn structure_to_string(structure: &gst::StructureRef) -> Option<String> {
    write::structure(structure, 0).filter(|text| text.len() <= MAX_BYTES)
}

/// Writes one value, with neither its type nor quotes around it.
pub(crate) fn value_to_string(value: &glib::Value) -> Option<String> {
    write::content(value, 0)
}
