//! Which part of a source goes to which part of an output. Pairs are across, then down.

use cudaipc::Result;

use crate::options::check_sides;
use crate::{Fit, MAX_SIDE};

/// A start and an end in each direction, in pixels. Pixel 0 spans from 0 to 1.
pub type Area = [[f64; 2]; 2];

pub fn intersection(area: Area, bounds: Area) -> Area {
    [0, 1].map(|axis| area[axis].map(|at| at.clamp(bounds[axis][0], bounds[axis][1])))
}

/// Below this size, positions would be lost in rounding.
fn is_empty(area: Area) -> bool {
    area.iter().any(|[start, end]| end - start < 1e-6)
}

/// The width and the height, where one unit is as long in both directions.
fn displayed(area: Area, pixel_aspect: [u32; 2]) -> [f64; 2] {
    [0, 1].map(|axis| (area[axis][1] - area[axis][0]) * f64::from(pixel_aspect[axis]))
}

/// The size of an output for which the user has given both sides, one or none.
pub fn output_size(
    wanted: [Option<u32>; 2],
    area: Area,
    pixel_aspect: [u32; 2],
) -> Result<[u32; 2]> {
    let [width, height] = displayed(area, pixel_aspect);
    let whole = |side: f64| (side.round() as u32).max(1);
    let in_proportion = |side: f64| match whole(side) {
        _ if is_empty(area) => Ok(1),
        side @ ..=MAX_SIDE => Ok(side),
        _ => Err(invalid!(
            "a picture or crop of {width} x {height} is too thin to keep its aspect ratio; give \
             both width and height"
        )),
    };
    let size = match wanted {
        [Some(across), Some(down)] => [across, down],
        [Some(across), None] => [across, in_proportion(f64::from(across) * height / width)?],
        [None, Some(down)] => [in_proportion(f64::from(down) * width / height)?, down],
        [None, None] => area.map(|[start, end]| whole(end - start)),
    };
    check_sides(Some(size[0]), Some(size[1])).map(|()| size)
}

/// A part of a source, and the whole pixels of the output that it is scaled to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub from: Area,
    /// It may stick out of the output. It is empty if `from` is.
    pub to: Area,
}

impl Placement {
    /// An odd pixel of padding or of overhang goes to the right or the bottom.
    pub fn new(from: Area, pixel_aspect: [u32; 2], fit: Fit, size: [u32; 2]) -> Self {
        let (shown, size) = (displayed(from, pixel_aspect), size.map(f64::from));
        if is_empty(from) {
            return Self { from, to: Area::default() };
        }
        let [across, down] = [0, 1].map(|axis| size[axis] / shown[axis]);
        let scaled = match fit {
            Fit::Stretch => size,
            Fit::Letterbox => shown.map(|side| side * across.min(down)),
            Fit::Crop => shown.map(|side| side * across.max(down)),
        };
        let to = [0, 1].map(|axis| {
            let side = scaled[axis].round_ties_even().max(1.0);
            let start = ((size[axis] - side) / 2.0).trunc();
            [start, start + side]
        });
        Self { from, to }
    }

    /// The scale and the offset that take a position in the output to the source.
    pub fn mapping(&self, axis: usize) -> (f64, f64) {
        let ([start, end], [first, last]) = (self.from[axis], self.to[axis]);
        let scale = (end - start) / (last - first).max(1.0);
        (scale, start - first * scale)
    }
}
