//! Analytics results as checked Rust values, and their plain form.

use std::collections::BTreeMap;

use cudaipc::{Meta, Value};
use glib::ffi::GQuark;
use gst::ffi::GST_CLOCK_TIME_NONE;

use super::NAME;
use crate::meta::fields::{self, Fields, named};

/// GStreamer keeps a byte for every pair of entries, and visits each when it copies the meta.
pub const MAX_ENTRIES: usize = 2048;
pub const MAX_RELATIONS: usize = 16_384;

/// A relation that GStreamer knows from 1.26.
pub const N_TO_N: u32 = 1 << 4;
const RELATIONS: [(&str, u32); 4] =
    [("is-part-of", 1 << 1), ("contains", 1 << 2), ("relates-to", 1 << 3), ("n-to-n", N_TO_N)];

const LISTS: [&str; 3] = ["detections", "classes", "tracks"];

#[derive(Default)]
pub struct Graph {
    pub entries: BTreeMap<u32, Entry>,
    /// The relation bits from one entry to another. Both are in `entries`.
    pub relations: BTreeMap<(u32, u32), u32>,
}

pub enum Entry {
    Detection(Detection),
    /// Labels, each with its confidence.
    Class(Vec<(GQuark, f32)>),
    Track(Track),
}

#[derive(Default)]
pub struct Detection {
    pub label: GQuark,
    pub rectangle: [i32; 4],
    /// Radians about the centre.
    pub rotation: f32,
    pub confidence: f32,
}

#[derive(Default)]
pub struct Track {
    pub id: u64,
    pub first_seen: u64,
    pub last_seen: u64,
    pub lost: bool,
}

impl Graph {
    pub fn to_plain(&self) -> Meta {
        let mut meta = Meta::new(NAME);
        for list in LISTS {
            let entries = self.entries.iter().filter(|(_, entry)| entry.list() == list);
            meta =
                meta.with(list, entries.map(|(&id, entry)| entry.to_plain(id)).collect::<Vec<_>>());
        }
        let relations = self.relations.iter().flat_map(|(&(from, to), &bits)| {
            RELATIONS.into_iter().filter(move |(_, bit)| bits & bit != 0).map(move |(name, _)| {
                Value::Map(named([("from", from.into()), ("to", to.into()), ("type", name.into())]))
            })
        });
        meta.with("relations", relations.collect::<Vec<_>>())
    }

    pub fn from_plain(meta: &Meta) -> Option<Self> {
        let list = |name| Fields::of(meta).or::<Vec<Fields>>(name, Vec::new());
        let (lists, relations) =
            ([list(LISTS[0])?, list(LISTS[1])?, list(LISTS[2])?], list("relations")?);
        if lists.iter().map(Vec::len).sum::<usize>() > MAX_ENTRIES
            || relations.len() > MAX_RELATIONS
        {
            return None;
        }

        let mut graph = Self::default();
        for (list, read) in lists.into_iter().zip([Entry::detection, Entry::class, Entry::track]) {
            for fields in list {
                let id = fields.or("id", graph.entries.len() as u32)?;
                if graph.entries.insert(id, read(fields)?).is_some() {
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

impl Entry {
    /// The field that lists entries of this kind.
    pub fn list(&self) -> &'static str {
        match self {
            Entry::Detection(_) => LISTS[0],
            Entry::Class(_) => LISTS[1],
            Entry::Track(_) => LISTS[2],
        }
    }

    fn to_plain(&self, id: u32) -> Value {
        let mut plain = named([("id", id.into())]);
        match self {
            Entry::Detection(detection) => {
                plain.push(("label".into(), fields::label(detection.label)));
                plain.extend(fields::rectangle(detection.rectangle));
                plain.extend(named([
                    ("rotation", detection.rotation.into()),
                    ("confidence", detection.confidence.into()),
                ]));
            }
            Entry::Class(classes) => {
                let plain_pairs =
                    classes.iter().map(|&(label, level)| (fields::label(label), level.into()));
                let (labels, confidences): (Vec<Value>, Vec<Value>) = plain_pairs.unzip();
                plain.extend(named([
                    ("labels", labels.into()),
                    ("confidences", confidences.into()),
                ]));
            }
            Entry::Track(track) => plain.extend(named([
                ("track_id", track.id.into()),
                ("first_seen", fields::time(track.first_seen)),
                ("last_seen", fields::time(track.last_seen)),
                ("lost", track.lost.into()),
            ])),
        }
        Value::Map(plain)
    }

    fn detection(fields: Fields) -> Option<Self> {
        Some(Entry::Detection(Detection {
            rectangle: fields.rectangle()?,
            rotation: fields.or("rotation", 0.0).filter(|angle: &f32| angle.is_finite())?,
            confidence: fields.or("confidence", 1.0)?,
            label: fields::quark(fields.optional("label")?)?,
        }))
    }

    fn class(fields: Fields) -> Option<Self> {
        let labels: Vec<Option<&str>> = fields.required("labels")?;
        let confidences: Vec<f32> = fields.required("confidences")?;
        if labels.len() != confidences.len() {
            return None;
        }
        let labels = labels.into_iter().map(fields::quark).collect::<Option<Vec<_>>>()?;
        Some(Entry::Class(labels.into_iter().zip(confidences).collect()))
    }

    fn track(fields: Fields) -> Option<Self> {
        Some(Entry::Track(Track {
            id: fields.required("track_id")?,
            first_seen: fields.or("first_seen", GST_CLOCK_TIME_NONE)?,
            last_seen: fields.or("last_seen", GST_CLOCK_TIME_NONE)?,
            lost: fields.or("lost", false)?,
        }))
    }
}

impl Detection {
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
