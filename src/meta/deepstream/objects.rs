//! Between DeepStream's objects and plain regions of interest or analytics.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use cudaipc::{Meta, Value};

use crate::meta::LeftBehind;
use crate::meta::analytics::{self, Graph};
use crate::meta::fields::{Fields, FromPlain, named};
use crate::meta::region::{self, Region};

/// The most objects that a frame gets from a peer, and the most classes that each of them gets.
const MOST_OBJECTS: usize = 4096;
const MOST_CLASSES: usize = 64;
/// The most ancestors that an object may have, which rules out cycles.
const MOST_ANCESTORS: usize = 16;

const CLASSIFICATION: &str = "classification";
/// The `gie-unique-id` of a primary and of a first secondary model in NVIDIA's samples.
const DETECTOR_ID: i32 = 1;
const CLASSIFIER_ID: i32 = 2;
/// The class of an object that only holds the classes of a whole frame, as `nvinfer` makes one.
const NO_CLASS: i32 = -1;

#[derive(Clone, Debug, Default)]
pub struct Object {
    pub label: String,
    pub rectangle: [f32; 4],
    pub class_id: i32,
    pub confidence: f32,
    pub component_id: i32,
    pub track_id: Option<u64>,
    /// Its place among the frame's objects.
    pub parent: Option<usize>,
    pub classes: Vec<Class>,
}

/// One result of a classifier.
#[derive(Clone, Debug)]
pub struct Class {
    pub label: String,
    pub confidence: f32,
    pub class_id: u32,
    pub label_id: u32,
    pub component_id: i32,
}

/// A number that tells whether DeepStream has changed the objects. Its copies change their order
/// and lose their parents, so neither counts.
pub fn fingerprint(objects: &[Object]) -> u64 {
    fn hash(value: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        hasher.finish()
    }
    let object = |it: &Object| {
        let rectangle = it.rectangle.map(f32::to_bits);
        let class = |it: &Class| {
            hash((fitted(&it.label), it.confidence.to_bits(), it.class_id, it.component_id))
        };
        let classes = it.classes.iter().map(class).fold(0, u64::wrapping_add);
        let verdict = (fitted(&it.label), it.confidence.to_bits(), it.class_id, it.component_id);
        hash((rectangle, verdict, it.track_id, classes))
    };
    objects.iter().map(object).fold(0, u64::wrapping_add)
}

/// As much of a label as DeepStream has room for.
pub fn fitted(label: &str) -> &str {
    &label[..label.floor_char_boundary(127)]
}

pub fn to_plain(objects: &[Object]) -> impl Iterator<Item = Meta> {
    objects.iter().zip(0..).map(|(object, id)| {
        let mut detection = named([
            ("class_id", object.class_id.into()),
            ("confidence", object.confidence.into()),
            ("component_id", object.component_id.into()),
        ]);
        let typed = |id: u64| Value::Typed("guint64".into(), Value::from(id).into());
        detection.extend(object.track_id.map(|id| ("track_id".into(), typed(id))));
        let mut params = named([("detection", Value::Map(detection))]);
        if !object.classes.is_empty() {
            let list = |field: fn(&Class) -> Value| object.classes.iter().map(field).collect();
            let lists = named([
                ("labels", Value::List(list(|it| it.label.as_str().into()))),
                ("confidences", Value::List(list(|it| it.confidence.into()))),
                ("class_ids", Value::List(list(|it| it.class_id.into()))),
                ("label_ids", Value::List(list(|it| it.label_id.into()))),
                ("component_ids", Value::List(list(|it| it.component_id.into()))),
            ]);
            params.push((CLASSIFICATION.into(), Value::Map(lists)));
        }
        Meta::from(Region {
            type_: object.label.as_str().into(),
            id,
            parent_id: object.parent.map_or(-1, |parent| parent as i32),
            rectangle: object.rectangle.map(|at| at.round() as i64),
            params,
        })
    })
}

/// The objects for a peer's metas, within a picture of that size.
pub fn from_plain(metas: &[Meta], size: [u32; 2], left_behind: LeftBehind) -> Vec<Object> {
    let mut found = Found { size: size.map(|it| it as f32), ..Found::default() };
    let mut ids = HashMap::new();
    let mut parents = Vec::new();
    for fields in metas.iter().filter(|it| it.name == region::NAME).map(Fields::of) {
        let Some(at) = found.add_region(fields, left_behind) else { continue };
        // Each stream of results numbers its own regions, so the nearest before is meant.
        ids.extend(fields.required::<i32>("id").map(|id| (id, at)));
        let parent = fields.required::<i32>("parent_id").filter(|id| *id >= 0);
        found.objects[at].parent = parent.and_then(|id| ids.get(&id).copied());
        parents.extend(parent.filter(|_| found.objects[at].parent.is_none()).map(|id| (at, id)));
    }
    for (at, id) in parents {
        found.objects[at].parent = ids.get(&id).copied();
    }
    // A buffer holds one of these, and so the source has merged those of its results.
    if let Some(meta) = metas.iter().find(|it| it.name == analytics::NAME)
        && let Some(graph) = Graph::from_plain(meta, left_behind)
    {
        found.add_graph(&graph, left_behind);
    }
    let mut objects = found.objects;
    for at in 0..objects.len() {
        let mut ancestors = std::iter::successors(objects[at].parent, |it| objects[*it].parent);
        if ancestors.nth(MOST_ANCESTORS).is_some() {
            objects[at].parent = None;
        }
    }
    objects
}

#[derive(Default)]
struct Found {
    size: [f32; 2],
    objects: Vec<Object>,
    /// The objects that regions have made, by their boxes in whole pixels.
    regions: HashMap<[i32; 4], usize>,
}

impl Found {
    /// Adds an object with the box in `fields`, and gives its place.
    fn add(&mut self, fields: Fields, object: Object, left_behind: LeftBehind) -> Option<usize> {
        fields.rectangle()?;
        let [x, y, width, height] =
            ["x", "y", "width", "height"].map(|it| fields.required(it).unwrap_or(0f32));
        // DeepStream crops each object out for its secondary models, and fails past the edge.
        let [width, height] = [width.max(0.0), height.max(0.0)];
        let [left, right] = [x, x + width].map(|at| at.clamp(0.0, self.size[0]));
        let [top, bottom] = [y, y + height].map(|at| at.clamp(0.0, self.size[1]));
        self.push(
            Object { rectangle: [left, top, right - left, bottom - top], ..object },
            left_behind,
        )
    }

    fn push(&mut self, object: Object, left_behind: LeftBehind) -> Option<usize> {
        if self.objects.len() == MOST_OBJECTS {
            left_behind(&format!("a DeepStream object past {MOST_OBJECTS} in one frame"));
            return None;
        }
        self.objects.push(object);
        Some(self.objects.len() - 1)
    }

    fn add_region(&mut self, region: Fields, left_behind: LeftBehind) -> Option<usize> {
        let param = |name| region.required::<Fields>("params")?.required::<Fields>(name);
        let places = [region, param("detection").unwrap_or_default()];
        let label = first(&places, "label").or_else(|| region.required("type"));
        let object = Object {
            label: label.unwrap_or("").into(),
            class_id: first(&places, "class_id").unwrap_or(0),
            confidence: first(&places, "confidence").unwrap_or(1.0),
            component_id: first(&places, "component_id").unwrap_or(DETECTOR_ID),
            track_id: first(&places, "track_id"),
            ..Object::default()
        };
        let at = self.add(region, object, left_behind)?;
        self.regions.extend(region.rectangle().map(|rectangle| (rectangle, at)));
        if let Some(lists) = param(CLASSIFICATION) {
            self.add_classes(at, lists, left_behind);
        }
        Some(at)
    }

    fn add_classes(&mut self, at: usize, lists: Fields, left_behind: LeftBehind) {
        let classes = &mut self.objects[at].classes;
        let Some(found) = read_classes(lists, classes.len()) else {
            return left_behind("a classification whose lists are not of one length and type");
        };
        if found.len() + classes.len() > MOST_CLASSES {
            left_behind(&format!("a class past {MOST_CLASSES} of one DeepStream object"));
        }
        classes.extend(found.into_iter().take(MOST_CLASSES - classes.len()));
    }

    fn add_graph(&mut self, graph: &Graph, left_behind: LeftBehind) {
        let mut places = HashMap::new();
        for (id, &(_, fields)) in graph.entries.iter().filter(|(_, it)| it.0 == "detections") {
            let object = Object {
                label: fields.required::<&str>("label").unwrap_or("").into(),
                confidence: fields.required("confidence").unwrap_or(1.0),
                component_id: DETECTOR_ID,
                ..Object::default()
            };
            let region = fields.rectangle().and_then(|it| self.regions.get(&it).copied());
            let at = region.or_else(|| self.add(fields, object, left_behind));
            places.extend(at.map(|at| (id, at)));
        }

        let mut owners = HashMap::new();
        for ((from, to), &bits) in &graph.relations {
            match (places.get(from), places.get(to)) {
                (Some(&part), Some(&whole)) if bits & analytics::IS_PART_OF != 0 => {
                    self.objects[part].parent = Some(whole)
                }
                (Some(&whole), Some(&part)) if bits & analytics::CONTAINS != 0 => {
                    self.objects[part].parent = Some(whole)
                }
                (Some(&at), None) => _ = owners.insert(to, at),
                (None, Some(&at)) => _ = owners.insert(from, at),
                _ => {}
            }
        }
        let mut whole_frame = None;
        for (id, &(list, fields)) in &graph.entries {
            match (list, owners.get(id).copied()) {
                ("tracks", Some(at)) => self.objects[at].track_id = fields.required("track_id"),
                ("classes", Some(at)) => self.add_classes(at, fields, left_behind),
                ("classes", None) => {
                    let rectangle = [0.0, 0.0, self.size[0], self.size[1]];
                    let (class_id, component_id) = (NO_CLASS, DETECTOR_ID);
                    let object = Object { rectangle, class_id, component_id, ..Object::default() };
                    whole_frame = whole_frame.or_else(|| self.push(object, left_behind));
                    whole_frame.inspect(|at| self.add_classes(*at, fields, left_behind));
                }
                _ => {}
            }
        }
    }
}

fn first<'a, T: FromPlain<'a>>(places: &[Fields<'a>], name: &str) -> Option<T> {
    places.iter().find_map(|fields| fields.required(name))
}

/// The classes in lists of one length, for an object that has `known` ones already.
fn read_classes(lists: Fields, known: usize) -> Option<Vec<Class>> {
    fn list<'a, T: FromPlain<'a>>(lists: Fields<'a>, name: &str, or: Vec<T>) -> Option<Vec<T>> {
        let count = or.len();
        lists.or(name, or).filter(|list| list.len() == count)
    }
    let labels: Vec<Option<&str>> = lists.required("labels")?;
    let count = labels.len();
    let confidences = list(lists, "confidences", vec![1.0; count])?;
    let class_ids = list(lists, "class_ids", vec![0; count])?;
    let label_ids = list(lists, "label_ids", (known as u32..).take(count).collect())?;
    let component_ids = list(lists, "component_ids", vec![CLASSIFIER_ID; count])?;
    let class = |at: usize| Class {
        label: labels[at].unwrap_or("").into(),
        confidence: confidences[at],
        class_id: class_ids[at],
        label_id: label_ids[at],
        component_id: component_ids[at],
    };
    Some((0..count).map(class).collect())
}
