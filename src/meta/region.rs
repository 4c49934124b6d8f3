//! `GstVideoRegionOfInterestMeta`.

use cudaipc::{Meta, Value};
use gst_video::VideoRegionOfInterestMeta;

use super::fields::{self, Fields, FromPlain};
use super::{LeftBehind, NAMES, value};

pub const NAME: &str = "region-of-interest";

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
    let type_ = fields.or("type", "")?;
    let (id, parent_id) = (fields.optional("id")?, fields.optional("parent_id")?);
    let params = fields.or("params", Fields::default())?;
    let [x, y, width, height] = fields.rectangle()?;
    NAMES.intern(type_)?;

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
    for (index, (name, param)) in params.0.iter().enumerate() {
        let param = Fields::from_plain(param).filter(|_| index < MAX_PARAMS);
        match param.and_then(|param| Some((param, NAMES.structure(name)?))) {
            Some((param, mut structure)) => {
                value::apply_fields(param, &mut structure, NAME, left_behind);
                region.add_param(structure);
            }
            None => left_behind(&format!("{NAME}.params")),
        }
    }
    Some(())
}
