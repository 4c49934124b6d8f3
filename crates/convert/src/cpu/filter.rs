//! Resampling components: first down, over dense runs of a plane, and then across.

use std::array::from_fn;
use std::ops::{Range, RangeInclusive};

use multiversion::multiversion;

use crate::table::{Axis, Job, Recipe, Sampling};

/// The samples that one output position takes, as in the kernel.
struct Window {
    centre: f32,
    radius: f32,
    samples: RangeInclusive<i32>,
    total: f32,
}

impl Window {
    fn new(axis: &Axis, index: i32) -> Self {
        // In doubles this rounds as the kernel's fused multiply-add does.
        let centre = (f64::from(index) * f64::from(axis.scale) + f64::from(axis.offset)) as f32;
        let (centre, radius) = (centre.clamp(axis.first as f32, axis.last as f32), axis.radius);
        let first = axis.first.max((centre - radius).floor() as i32 + 1);
        let last = axis.last.min((centre + radius).ceil() as i32 - 1);
        let mut window = Self { centre, radius, samples: first..=last, total: 1.0 };
        window.total = (first..=last).map(|sample| window.weight(sample)).sum();
        window
    }

    fn weight(&self, sample: i32) -> f32 {
        (self.radius - (sample as f32 - self.centre).abs()).max(0.0) / self.total
    }
}

/// Columns are filtered this many at a time.
const LANES: usize = 8;

/// The windows of all columns for one component, each padded to the same length.
#[derive(Default)]
struct Taps {
    /// What they were made for.
    key: Option<(Axis, Range<i32>, usize)>,
    len: usize,
    /// Whether each column is the next word, as it is.
    is_copy: bool,
    /// The samples that any window takes.
    span: Range<usize>,
    /// The words from the start of the span to each window's first sample.
    starts: Vec<[u32; LANES]>,
    /// For each group of columns, the weights of each tap.
    weights: Vec<[f32; LANES]>,
}

impl Taps {
    /// For samples that are `step` words apart.
    fn prepare(&mut self, axis: &Axis, columns: Range<i32>, step: usize) {
        let key = Some((*axis, columns.clone(), step));
        if self.key == key {
            return;
        }
        let window = |x: i32| Window::new(axis, x.min(columns.end - 1));
        let (first, last) =
            (*window(columns.start).samples.start(), *window(columns.end).samples.end());
        self.len = columns.clone().map(|x| window(x).samples.count()).max().unwrap_or(1);
        self.span = first as usize..last as usize + 1;
        self.is_copy = (self.len, step, axis.scale, self.span.len()) == (1, 1, 1.0, columns.len());
        self.starts.clear();
        self.weights.clear();
        for x in columns.clone().step_by(LANES) {
            let windows: [_; LANES] = from_fn(|lane| window(x + lane as i32));
            // A window at the end is padded at its start, so that it stays within the span.
            let starts =
                windows.each_ref().map(|it| (*it.samples.start()).min(last + 1 - self.len as i32));
            self.starts.push(starts.map(|start| (start - first) as u32 * step as u32));
            let weights = |tap| from_fn(|lane| windows[lane].weight(starts[lane] + tap));
            self.weights.extend((0..self.len as i32).map(weights));
        }
        self.key = key;
    }
}

/// A run of words in each line of a plane, which serves one component or several interleaved ones.
#[derive(Clone, Copy, Default)]
struct Run {
    /// The addresses of its start and its end in the first line.
    start: u64,
    end: u64,
    /// The first component that it serves.
    component: usize,
}

#[derive(Default)]
pub struct Sampler {
    taps: [Taps; 3],
    runs: Vec<Run>,
    /// For each component that is read, its run and the address of its first sample in that.
    places: [Option<(usize, u64)>; 3],
    /// A run that has been filtered down.
    line: Vec<f32>,
    samples: [Vec<f32>; 3],
}

fn word_bytes(sampling: &Sampling) -> u64 {
    if sampling.mask > 0xff { 2 } else { 1 }
}

fn step_words(sampling: &Sampling) -> usize {
    (u64::from(sampling.step) / word_bytes(sampling)) as usize
}

impl Sampler {
    pub fn prepare(&mut self, job: &Job, recipe: &Recipe) {
        self.runs.clear();
        for (component, sampling) in recipe.components.iter().enumerate() {
            let columns = recipe.left..recipe.right;
            self.samples[component].resize(columns.len().next_multiple_of(LANES), 0.0);
            self.places[component] = None;
            if sampling.mask == 0 {
                continue;
            }
            let taps = &mut self.taps[component];
            taps.prepare(&recipe.across[component.min(1)], columns, step_words(sampling));
            let address = |sample| job.starts[component] + sample as u64 * u64::from(sampling.step);
            let start = address(taps.span.start);
            let end = address(taps.span.end - 1) + word_bytes(sampling);

            match self.runs.last_mut().filter(|it| interleave(job, recipe, it.component, component))
            {
                Some(run) => (run.start, run.end) = (run.start.min(start), run.end.max(end)),
                None => self.runs.push(Run { start, end, component }),
            }
            self.places[component] = Some((self.runs.len() - 1, start));
        }
    }

    /// Each component for the picture's columns in line `y`. One that is not read has any finite values.
    ///
    /// # Safety
    /// The CPU must be able to read the source that it was prepared for.
    pub unsafe fn sample(&mut self, recipe: &Recipe, y: i32) -> &[Vec<f32>; 3] {
        for (index, run) in self.runs.iter().enumerate() {
            let sampling = &recipe.components[run.component];
            let (bytes, word) = ((run.end - run.start) as usize, word_bytes(sampling) as usize);
            if self.line.len() < bytes {
                self.line.resize(bytes, 0.0);
            }
            let line = &mut self.line[..bytes / word];

            let window = Window::new(&recipe.down[run.component.min(1)], y);
            let source = |y: i32| {
                let start = run.start + y as u64 * u64::from(sampling.pitch);
                // SAFETY: the plan keeps a window's lines and a run's samples within the plane.
                unsafe { std::slice::from_raw_parts(start as *const u8, bytes) }
            };
            let (top, bottom) = (*window.samples.start(), *window.samples.end());
            for upper in (top..=bottom).step_by(2) {
                let lower = bottom.min(upper + 1);
                let weights =
                    [window.weight(upper), if lower > upper { window.weight(lower) } else { 0.0 }];
                down([source(upper), source(lower)], weights, sampling, upper > top, line);
            }

            for (component, place) in self.places.iter().enumerate() {
                if let Some((_, start)) = place.filter(|(run, _)| *run == index) {
                    let line = &line[(start - run.start) as usize / word..];
                    let step = step_words(&recipe.components[component]);
                    across(line, step, &self.taps[component], &mut self.samples[component]);
                }
            }
        }
        &self.samples
    }
}

/// Whether two components take turns in the same lines, and can be filtered down as one.
fn interleave(job: &Job, recipe: &Recipe, first: usize, second: usize) -> bool {
    let (a, b) = (recipe.components[first], recipe.components[second]);
    let distance = job.starts[first].abs_diff(job.starts[second]);
    distance < u64::from(a.step.max(b.step))
        && distance.is_multiple_of(word_bytes(&a))
        && (a.pitch, a.shift, a.mask) == (b.pitch, b.shift, b.mask)
        && recipe.down[first.min(1)] == recipe.down[second.min(1)]
}

/// Sets `line` to the weighted sum of two lines of a source, or adds that to it.
#[multiversion(targets("x86_64+avx512bw+avx512vl", "x86_64+avx2"))]
fn down(sources: [&[u8]; 2], weights: [f32; 2], sampling: &Sampling, adds: bool, line: &mut [f32]) {
    #[inline(always)]
    fn sum<const N: usize>(
        sources: [&[u8]; 2],
        weights: [f32; 2],
        adds: bool,
        line: &mut [f32],
        read: impl Fn([u8; N]) -> i32,
    ) {
        let [upper, lower] = sources.map(|source| source.as_chunks().0);
        for ((value, a), b) in line.iter_mut().zip(upper).zip(lower) {
            let sum = weights[0] * read(*a) as f32 + weights[1] * read(*b) as f32;
            *value = if adds { *value + sum } else { sum };
        }
    }
    let (shift, mask) = (sampling.shift, sampling.mask as i32);
    match mask {
        0xff => sum(sources, weights, adds, line, |[byte]| byte.into()),
        ..0xff => sum(sources, weights, adds, line, |[byte]| i32::from(byte) >> shift & mask),
        _ => sum(sources, weights, adds, line, |word| {
            i32::from(u16::from_le_bytes(word)) >> shift & mask
        }),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn across(line: &[f32], step: usize, taps: &Taps, samples: &mut [f32]) {
    #[inline(always)]
    fn sum(line: &[f32], step: usize, len: usize, taps: &Taps, samples: &mut [f32]) {
        let room = line.len() - (len - 1) * step;
        let groups = taps.starts.iter().zip(taps.weights.chunks_exact(len));
        for (samples, (starts, weights)) in samples.as_chunks_mut().0.iter_mut().zip(groups) {
            let mut sums = [-0.0; LANES];
            for (tap, weights) in weights.iter().enumerate() {
                let line = &line[tap * step..][..room];
                let values: [f32; LANES] = from_fn(|lane| line[starts[lane] as usize]);
                sums = from_fn(|lane| sums[lane] + weights[lane] * values[lane]);
            }
            *samples = sums;
        }
    }
    match taps.len {
        _ if taps.is_copy => samples[..taps.span.len()].copy_from_slice(&line[..taps.span.len()]),
        1 => sum(line, step, 1, taps, samples),
        2 => sum(line, step, 2, taps, samples),
        len => sum(line, step, len, taps, samples),
    }
}
