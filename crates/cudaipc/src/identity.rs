//! Which frame a picture is, through relays and filters, and where its boxes lie in that frame.

use std::fmt;

use crate::{Format, Meta, Value};

/// Names a frame. Its first publisher gives it, and no other frame has it, even after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FrameId {
    /// A random number for one run of that publisher.
    pub stream: u64,
    /// It rises with each frame of that stream.
    pub number: u64,
}

impl FrameId {
    /// Whether this is `other`, or a later frame of its stream.
    pub(crate) fn has_reached(self, other: Self) -> bool {
        self.stream == other.stream && self.number >= other.number
    }
}

impl fmt::Display for FrameId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.stream, self.number)
    }
}

/// A rectangle in pixels: x, y, width and height.
pub type Rectangle = [f64; 4];

/// What a picture keeps of its original frame, whatever it is converted or scaled to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Identity {
    /// The original frame.
    pub id: FrameId,
    /// The part of the original that the whole picture shows. It is `None` if that was no picture.
    pub shown: Option<Rectangle>,
}

impl Identity {
    /// The identity of a frame that is itself the original.
    pub(crate) fn original(id: FrameId, format: &Format) -> Self {
        Self { id, shown: format.picture() }
    }

    /// The identity of what is left once the crop among `metas` has been cut out of `format`.
    #[must_use]
    pub fn cropped(self, format: &Format, metas: &[Meta]) -> Self {
        let crop = metas.iter().find(|meta| meta.name == "crop").and_then(|it| read(&it.fields));
        match (crop, format.picture(), self.shown) {
            (Some(crop), Some(picture), Some(shown)) => {
                Self { shown: Some(moved(crop, picture, shown)), ..self }
            }
            _ => self,
        }
    }
}

/// Moves and scales the boxes of regions of interest, of analytics detections and of crops, as the
/// rectangle `from` becomes `to`. If either is unknown, they stay.
pub fn move_boxes(metas: &mut [Meta], from: Option<Rectangle>, to: Option<Rectangle>) {
    let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) else { return };
    for meta in metas {
        match (meta.name.as_str(), field(&mut meta.fields, "detections")) {
            ("analytics", Some(Value::List(detections))) => {
                for detection in detections {
                    if let Value::Map(fields) = plain(detection) {
                        move_box(fields, from, to);
                    }
                }
            }
            ("region-of-interest" | "crop", _) => move_box(&mut meta.fields, from, to),
            _ => {}
        }
    }
}

const SIDES: [&str; 4] = ["x", "y", "width", "height"];

fn moved([x, y, width, height]: Rectangle, from: Rectangle, to: Rectangle) -> Rectangle {
    let across = |length: f64| length * to[2] / from[2];
    let down = |length: f64| length * to[3] / from[3];
    [to[0] + across(x - from[0]), to[1] + down(y - from[1]), across(width), down(height)]
}

/// Whole numbers stay whole. It is the edges that are rounded, so boxes that touched still do.
fn move_box(fields: &mut [(String, Value)], from: Rectangle, to: Rectangle) {
    let Some(exact @ [x, y, width, height]) = read(fields).map(|it| moved(it, from, to)) else {
        return;
    };
    let [left, top, right, bottom] = [x, y, x + width, y + height].map(f64::round);
    let rounded = [left, top, right - left, bottom - top];
    for (index, name) in SIDES.into_iter().enumerate() {
        match field(fields, name) {
            Some(Value::Int(number)) => *number = (rounded[index] as i64).into(),
            Some(Value::Float(number)) => *number = exact[index],
            _ => {}
        }
    }
}

fn read(fields: &[(String, Value)]) -> Option<Rectangle> {
    let [x, y, width, height] =
        SIDES.map(|name| match fields.iter().find(|(key, _)| key == name)?.1.plain() {
            Value::Int(number) => Some(*number as f64),
            Value::Float(number) => Some(*number),
            _ => None,
        });
    Some([x?, y?, width?, height?])
}

fn field<'a>(fields: &'a mut [(String, Value)], name: &str) -> Option<&'a mut Value> {
    fields.iter_mut().find(|(key, _)| key == name).map(|(_, value)| plain(value))
}

fn plain(value: &mut Value) -> &mut Value {
    match value {
        Value::Typed(_, value) => plain(value),
        value => value,
    }
}
