//! Running a pass on the CPU, a line at a time, so that all but the source and the output stays in
//! the cache. The loops are plain ones over slices, which the compiler vectorises. `multiversion`
//! compiles them for each level of SIMD and picks one at run time.

mod filter;
mod store;

use half::{bf16, f16};
use multiversion::multiversion;

use crate::Dtype;
use crate::table::{Job, Pass, Recipe, Target};
use filter::Sampler;
use store::{Element, Lines};

/// Buffers that are kept from call to call.
#[derive(Default)]
pub struct Scratch {
    sampler: Sampler,
    /// One line of one channel.
    values: Vec<f32>,
    /// One line of each channel. A float has room for any element.
    elements: [Vec<f32>; 4],
}

/// # Safety
/// The CPU must be able to read the sources of the pass, and to write its target, which must be
/// aligned for its elements and be no part of a source.
pub unsafe fn run(pass: &Pass, scratch: &mut Scratch) {
    let convert = match pass.target.dtype {
        Dtype::Uint8 => convert::<u8>,
        Dtype::Float16 => convert::<f16>,
        Dtype::Bfloat16 => convert::<bf16>,
        Dtype::Float32 => convert::<f32>,
    };
    for (row, job) in pass.jobs.iter().enumerate() {
        // SAFETY: passed on to the caller.
        unsafe { convert(&pass.target, row, job, &pass.recipes[job.recipe as usize], scratch) };
    }
}

/// # Safety
/// As for [`run`].
unsafe fn convert<T: Element>(
    target: &Target,
    row: usize,
    job: &Job,
    recipe: &Recipe,
    scratch: &mut Scratch,
) {
    let Scratch { sampler, values, elements } = scratch;
    let width = target.width as usize;
    values.resize(width, 0.0);
    let mut lines: Lines<'_, T> = elements.each_mut().map(|line| {
        line.resize(width, 0.0);
        &mut bytemuck::cast_slice_mut(line)[..width]
    });

    // The padding to the left and the right stays in the lines from here on.
    for (line, channel) in lines.iter_mut().zip(target.channels()) {
        values.fill(channel.pad);
        T::encode(values, line);
    }
    for y in (0..recipe.top).chain(recipe.bottom..target.height) {
        // SAFETY: passed on to the caller.
        unsafe { store::write(target, row, y, &lines) };
    }

    let columns = recipe.left as usize..recipe.right as usize;
    if columns.is_empty() {
        return;
    }
    let values = &mut values[..columns.len()];
    sampler.prepare(job, recipe);
    for y in recipe.top..recipe.bottom {
        // SAFETY: passed on to the caller.
        let samples = unsafe { sampler.sample(recipe, y) };
        for ((line, channel), weights) in lines.iter_mut().zip(target.channels()).zip(recipe.matrix)
        {
            mix(samples, weights, channel.gain, channel.bias, values);
            T::encode(values, &mut line[columns.clone()]);
        }
        // SAFETY: passed on to the caller.
        unsafe { store::write(target, row, y, &lines) };
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512vl", "x86_64+avx2"))]
fn mix(samples: &[Vec<f32>; 3], weights: [f32; 4], gain: f32, bias: f32, values: &mut [f32]) {
    let [first, second, third] = samples;
    for (((value, a), b), c) in values.iter_mut().zip(first).zip(second).zip(third) {
        let sum = weights[0] * a + weights[1] * b + weights[2] * c + weights[3];
        *value = sum.clamp(0.0, 1.0) * gain + bias;
    }
}
