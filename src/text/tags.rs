//! Tag lists as structures. The name keeps the scope, which GStreamer's own text loses.

use super::types;

const STREAM: &str = "taglist";
const GLOBAL: &str = "global-taglist";
/// Each value added to a tag copies those before it.
const MAX_VALUES_PER_TAG: usize = 256;

pub fn to_structure(tags: &gst::TagListRef) -> gst::Structure {
    let name = if tags.scope() == gst::TagScope::Global { GLOBAL } else { STREAM };
    let mut structure = gst::Structure::new_empty(name);
    for (tag, values) in tags.iter_generic() {
        match &values.cloned().collect::<Vec<_>>()[..] {
            [value] => structure.set_value(tag, value.clone()),
            values => structure.set(tag, gst::List::from_values(values.iter().cloned())),
        }
    }
    structure
}

/// Keeps the tags that this process has registered, where they have the registered type.
pub fn from_structure(structure: &gst::StructureRef) -> gst::TagList {
    let mut list = gst::TagList::new();
    let tags = list.make_mut();
    if structure.has_name(GLOBAL) {
        tags.set_scope(gst::TagScope::Global);
    }
    for (tag, value) in structure.iter().filter(|(tag, _)| gst::tags::tag_exists(*tag)) {
        let values = types::items(value).unwrap_or(std::slice::from_ref(value));
        for value in values.iter().take(MAX_VALUES_PER_TAG) {
            let blank =
                value.get::<Option<&str>>().is_ok_and(|text| text.is_none_or(str::is_empty));
            if !blank {
                // This fails for a value of the wrong type, which is left out.
                let _ = tags.add_value(tag, value, gst::TagMergeMode::Append);
            }
        }
    }
    list
}
