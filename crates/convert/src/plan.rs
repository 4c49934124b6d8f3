//! Making a [`Pass`] from sources and an output.

use cudaipc::{Result, View};

use crate::Dtype;
use crate::colour::Linear;
use crate::components::Component;
use crate::geometry::Placement;
use crate::options::Levels;
use crate::source::Description;
use crate::table::{Axis, Channel, Job, Method, Packing, Pass, Recipe, Sampling, Target};

/// Where samples lie among the pixels of their picture.
#[derive(Clone, Copy)]
pub struct Grid {
    pub subsampling: [u32; 2],
    pub cositing: [bool; 2],
}

impl Grid {
    pub const PIXELS: Self = Self { subsampling: [1, 1], cositing: [false; 2] };

    /// The pixels from one sample to the next, and the position of the first sample.
    fn spacing(&self, axis: usize) -> (f64, f64) {
        let step = f64::from(self.subsampling[axis]);
        (step, if self.cositing[axis] { 0.5 } else { step / 2.0 })
    }
}

/// What to make of one source.
pub struct Step<'a> {
    pub planes: &'a View,
    pub description: &'a Description,
    pub components: [Component; 3],
    /// Each channel from the components.
    pub matrix: [Linear; 4],
    pub placement: &'a Placement,
    /// That of the output.
    pub grid: Grid,
    pub antialias: bool,
}

impl Step<'_> {
    fn axis(&self, component: &Component, axis: usize) -> Axis {
        let source =
            Grid { subsampling: component.subsampling, cositing: self.description.cositing };
        let ((from_step, from_first), (to_step, to_first)) =
            (source.spacing(axis), self.grid.spacing(axis));
        let (scale, offset) = self.placement.mapping(axis);
        let [start, end] = self.placement.from[axis];
        let stride = (to_step * scale / from_step) as f32;
        Axis {
            scale: stride,
            offset: ((to_first * scale + offset - from_first) / from_step) as f32,
            radius: if self.antialias { stride.max(1.0) } else { 1.0 },
            first: (start / from_step) as i32,
            last: (end / from_step).ceil() as i32 - 1,
        }
    }
}

fn pitch(bytes: usize) -> Result<u32> {
    u32::try_from(bytes).map_err(|_| invalid!("cannot convert with a pitch of 4 GiB or more"))
}

impl Channel {
    pub fn new(start: u64, line_stride: usize, step: usize, levels: Levels) -> Result<Self> {
        let Levels { gain, bias, pad } = levels;
        Ok(Self { start, pitch: pitch(line_stride)?, step: pitch(step)?, gain, bias, pad })
    }
}

impl Pass {
    /// Starts again, with an output of one to four channels.
    pub fn begin(&mut self, channels: &[Channel], dtype: Dtype, size: [u32; 2], row_stride: usize) {
        let (element, first) = (dtype.size() as u32, channels[0]);
        let takes_its_turn = |(channel, index): (&Channel, u32)| {
            (channel.start, channel.pitch)
                == (first.start + u64::from(index * element), first.pitch)
                && channel.step == channels.len() as u32 * element
        };
        let packing = if channels.iter().all(|channel| channel.step == element) {
            Packing::Planar
        } else if channels.iter().zip(0..).all(takes_its_turn) {
            Packing::Interleaved
        } else {
            Packing::Scattered
        };
        self.target = Target {
            row_stride: row_stride as u64,
            width: size[0] as i32,
            height: size[1] as i32,
            channel_count: channels.len() as u32,
            dtype,
            packing,
            ..Target::default()
        };
        self.target.channels[..channels.len()].copy_from_slice(channels);
        self.jobs.clear();
        self.recipes.clear();
    }

    /// Adds the next row.
    pub fn push(&mut self, step: &Step<'_>) -> Result<()> {
        let [[left, right], [top, bottom]] = step.placement.to;
        let [first, second, _] = &step.components;
        let mut recipe = Recipe {
            components: Default::default(),
            across: [step.axis(first, 0), step.axis(second, 0)],
            down: [step.axis(first, 1), step.axis(second, 1)],
            left: left.max(0.0) as i32,
            top: top.max(0.0) as i32,
            right: self.target.width.min(right as i32),
            bottom: self.target.height.min(bottom as i32),
            matrix: step.matrix.map(|linear| linear.map(|weight| weight as f32)),
        };
        let mut starts = [0; 3];
        for (index, component) in step.components.iter().enumerate() {
            if recipe.matrix.iter().any(|weights| weights[index] != 0.0) {
                let Component { plane, offset, step: sample_step, shift, mask, .. } = *component;
                let (start, stride) = step.planes.planes().nth(plane).expect("checked planes");
                starts[index] = start.plus(offset).address();
                recipe.components[index] =
                    Sampling { pitch: pitch(stride)?, step: sample_step, shift, mask };
            }
        }

        // Looking further back would be slow for a great many crops, which share nothing.
        let known = self.recipes.iter().enumerate().rev().take(8).find(|(_, it)| **it == recipe);
        let index = known.map(|(index, _)| index).unwrap_or(self.recipes.len());
        if index == self.recipes.len() {
            self.recipes.push(recipe);
        }
        self.jobs.push(Job { starts, recipe: index as u32, method: method(&recipe, starts) });
        Ok(())
    }
}

fn method(recipe: &Recipe, [_, u_start, v_start]: [u64; 3]) -> Method {
    let is_bilinear = recipe.components.iter().all(|it| it.mask == 0xff || it.mask == 0)
        && recipe.across.iter().all(|axis| axis.radius == 1.0 && axis.first < axis.last)
        && recipe.down.iter().all(|axis| axis.radius == 1.0);
    let [y, u, v] = recipe.components;
    let is_nv12 = (y.step, u.step) == (1, 2)
        && (u, u_start + 1) == (v, v_start)
        && (u_start | u64::from(u.pitch)).is_multiple_of(2);
    match (is_bilinear, is_nv12) {
        (false, _) => Method::Filter,
        (true, false) => Method::Bilinear,
        (true, true) => Method::BilinearNv12,
    }
}
