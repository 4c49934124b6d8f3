//! `GstVideoRegionOfInterestMeta`.

use cudaipc::{Meta, Value};
use gst_video::VideoRegionOfInterestMeta;

use super::fields::{self, Fields, FromPlain};
use super::{LeftBehind, NAMES, value};

pub const NAME: &str = "region-of-interest";

const OWN_FIELDS: [&str; 8] = ["type", "id", "parent_id", "x", "y", "width", "height", "params"];
const DETECTION: &str = "detection";

/// Adding a parameter walks the list of those before it.
const MAX_PARAMS: usize = 256;

/// A region in plain form.
pub struct Region {
    pub type_: Value,
    pub id: i32,
    pub parent_id: i32,
    pub rectangle: [i64; 4],
    /// The fields of each parameter structure, under its name.
    pub params: Vec<(String, Value)>,
}

impl From<Region> for Meta {
    fn from(region: Region) -> Self {
        let mut meta = Meta::new(NAME)
            .with("type", region.type_)
            .with("id", region.id)
            .with("parent_id", region.parent_id);
        meta.fields.extend(fields::rectangle(region.rectangle));
        meta.with("params", Value::Map(region.params))
    }
}

pub fn collect(meta: &gst::MetaRef<VideoRegionOfInterestMeta>, left_behind: LeftBehind) -> Meta {
    let params = meta.params().map(|param| {
        (param.name().to_string(), Value::Map(value::collect_fields(param, NAME, left_behind)))
    });
    let (x, y, width, height) = meta.rect();
    Meta::from(Region {
        // SAFETY: the meta is borrowed for this call. The bindings' getter refuses a type of 0.
        type_: fields::label(unsafe { (*meta.as_ptr()).roi_type }),
        id: meta.id(),
        parent_id: meta.parent_id(),
        // Detectors store a negative origin in these unsigned fields.
        rectangle: [x, y, width, height].map(|at| at.cast_signed().into()),
        params: params.collect(),
    })
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef, left_behind: LeftBehind) -> Option<()> {
    let fields = Fields::of(meta);
    let type_field = if fields.raw("type").is_some() { "type" } else { "label" };
    let label = fields.or(type_field, "")?;
    let (id, parent_id) = (fields.optional("id")?, fields.optional("parent_id")?);
    let params = fields.or("params", Fields::default())?;
    let [x, y, width, height] = fields.rectangle()?;

    // Any other field, such as a confidence, joins the `detection` parameter. So does a label that
    // cannot be interned, under names that must not depend on the allowance.
    let type_ = NAMES.intern(label).map_or("", |_| label);
    let _ = [DETECTION, "label"].map(glib::Quark::from_str);
    let is_own = |name: &str| name == type_field || OWN_FIELDS.contains(&name);
    let mut others = Vec::from_iter(meta.fields.iter().filter(|it| !is_own(&it.0)).cloned());
    others.extend((type_ != label).then(|| ("label".into(), label.into())));
    let needs_param = !others.is_empty() && params.raw(DETECTION).is_none();
    let added = needs_param.then(|| (DETECTION.into(), Value::Map(Vec::new())));

    // The meta cannot express the part of a box that lies above or left of the picture.
    let [left, top, right, bottom] =
        [x, y, x + width, y + height].map(|at| at.max(0).unsigned_abs());
    let rectangle = (left, top, right - left, bottom - top);
    let mut region = VideoRegionOfInterestMeta::add(buffer, type_, rectangle);
    if let Some(id) = id {
        region.set_id(id);
    }
    if let Some(parent_id) = parent_id {
        region.set_parent_id(parent_id);
    }
    for (index, (name, param)) in added.iter().chain(params.0).enumerate() {
        let param = Fields::from_plain(param).filter(|_| index < MAX_PARAMS);
        match param.and_then(|param| Some((param, NAMES.structure(name)?))) {
            Some((param, mut structure)) => {
                value::apply_fields(param, &mut structure, NAME, left_behind);
                if name == DETECTION {
                    value::apply_fields(Fields(&others), &mut structure, NAME, left_behind);
                    others.clear();
                }
                region.add_param(structure);
            }
            None => left_behind(&format!("{NAME}.params")),
        }
    }
    Some(())
}
