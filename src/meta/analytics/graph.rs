//! A peer's analytics results: entries, and the relations between them.

use std::collections::BTreeMap;

use cudaipc::Meta;
use glib::ffi::GQuark;

use crate::meta::LeftBehind;
use crate::meta::fields::{self, Fields};

/// GStreamer keeps a byte for every pair of entries, and visits each when it copies the meta.
pub const MAX_ENTRIES: usize = 2048;
pub const MAX_RELATIONS: usize = 16_384;

pub const IS_PART_OF: u32 = 1 << 1;
pub const CONTAINS: u32 = 1 << 2;
/// A relation that GStreamer knows from 1.26.
pub const N_TO_N: u32 = 1 << 4;
pub const RELATIONS: [(&str, u32); 4] = [
    ("is-part-of", IS_PART_OF),
    ("contains", CONTAINS),
    ("relates-to", 1 << 3),
    ("n-to-n", N_TO_N),
];

pub const LISTS: [&str; 3] = ["detections", "classes", "tracks"];
/// For the items of those lists and of the relations, as in [`crate::meta::SCHEMAS`].
const SCHEMAS: [(&str, &str, &str); 4] = [
    ("analytics.detections", "x y width height", "id label confidence rotation"),
    ("analytics.classes", "labels confidences", "id"),
    ("analytics.tracks", "track_id", "id first_seen last_seen lost"),
    ("analytics.relations", "from to type", ""),
];

/// The ids and relations are checked. Whoever uses an entry checks its values.
#[derive(Default)]
pub struct Graph<'a> {
    /// Each with the name of its list.
    pub entries: BTreeMap<u32, (&'static str, Fields<'a>)>,
    /// The relation bits from one entry to another. Both are in `entries`.
    pub relations: BTreeMap<(u32, u32), u32>,
}

impl<'a> Graph<'a> {
    pub fn from_plain(meta: &'a Meta, left_behind: LeftBehind) -> Option<Self> {
        let list = |name| Fields::of(meta).or::<Vec<Fields>>(name, Vec::new());
        let (lists, relations) =
            ([list(LISTS[0])?, list(LISTS[1])?, list(LISTS[2])?], list("relations")?);
        if lists.iter().map(Vec::len).sum::<usize>() > MAX_ENTRIES
            || relations.len() > MAX_RELATIONS
        {
            return None;
        }

        for (list, schema) in lists.iter().chain([&relations]).zip(SCHEMAS) {
            list.iter().try_for_each(|fields| fields.check(schema, left_behind))?;
        }

        let mut graph = Self::default();
        for (list, name) in lists.into_iter().zip(LISTS) {
            for fields in list {
                let id = fields.or("id", graph.entries.len() as u32)?;
                if graph.entries.insert(id, (name, fields)).is_some() {
                    return None;
                }
            }
        }
        for fields in relations {
            let end = |name| fields.required(name).filter(|id| graph.entries.contains_key(id));
            let name: &str = fields.required("type")?;
            let (_, bit) = RELATIONS.into_iter().find(|&(known, _)| known == name)?;
            *graph.relations.entry((end("from")?, end("to")?)).or_default() |= bit;
        }
        Some(graph)
    }
}

pub struct Detection {
    pub label: GQuark,
    pub rectangle: [i32; 4],
    /// Radians about the centre.
    pub rotation: f32,
    pub confidence: f32,
}

impl Detection {
    pub fn from_plain(fields: Fields) -> Option<Self> {
        Some(Self {
            rectangle: fields.rectangle()?,
            rotation: fields.or("rotation", 0.0).filter(|angle: &f32| angle.is_finite())?,
            confidence: fields.or("confidence", 1.0)?,
            label: fields::quark(fields.optional("label")?)?,
        })
    }

    /// The upright box around this one, for versions that know no rotation.
    pub fn upright(&self) -> [i32; 4] {
        let [x, y, width, height] = self.rectangle.map(f64::from);
        let (sin, cos) = f64::from(self.rotation).sin_cos();
        let wide = width * cos.abs() + height * sin.abs();
        let high = width * sin.abs() + height * cos.abs();
        [x + (width - wide) / 2.0, y + (height - high) / 2.0, wide, high]
            .map(|at| at.round() as i32)
    }
}
