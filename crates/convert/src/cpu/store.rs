//! Turning values into elements, and writing lines of them to the output.

use std::mem::MaybeUninit;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use multiversion::multiversion;

use crate::table::{Packing, Target};

/// One line of each channel.
pub type Lines<'a, T> = [&'a mut [T]; 4];

pub trait Element: bytemuck::Pod {
    /// Both have the same length.
    fn encode(values: &[f32], elements: &mut [Self]);
}

impl Element for u8 {
    fn encode(values: &[f32], elements: &mut [Self]) {
        // The sum has the rounded value in its low bits. A cast would not be vectorised.
        map(values, elements, |value| (value + 8_388_608.0).to_bits() as u8);
    }
}

impl Element for f16 {
    fn encode(values: &[f32], elements: &mut [Self]) {
        elements.convert_from_f32_slice(values);
    }
}

impl Element for bf16 {
    fn encode(values: &[f32], elements: &mut [Self]) {
        map(values, elements, bf16::from_f32);
    }
}

impl Element for f32 {
    fn encode(values: &[f32], elements: &mut [Self]) {
        elements.copy_from_slice(values);
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512vl", "x86_64+avx2"))]
fn map<T, F: Fn(f32) -> T>(values: &[f32], elements: &mut [T], encode: F) {
    elements.iter_mut().zip(values).for_each(|(element, value)| *element = encode(*value));
}

/// Writes line `y` of a row.
///
/// # Safety
/// The target must be valid for writing, and aligned for `T`.
pub unsafe fn write<T: Element>(target: &Target, row: usize, y: i32, lines: &Lines<'_, T>) {
    for (channel, line) in target.channels().iter().zip(lines) {
        let offset = row as u64 * target.row_stride + y as u64 * u64::from(channel.pitch);
        let start = (channel.start + offset) as *mut T;
        // SAFETY: the line is one of the target's, and its elements lie as the packing says.
        unsafe {
            match target.packing {
                Packing::Planar => start.copy_from_nonoverlapping(line.as_ptr(), line.len()),
                Packing::Interleaved => {
                    let count = target.channels().len();
                    let pixels = std::slice::from_raw_parts_mut(start.cast(), line.len() * count);
                    return interleave(lines, count, pixels);
                }
                Packing::Scattered => {
                    for (x, element) in line.iter().enumerate() {
                        start.byte_add(x * channel.step as usize).write(*element);
                    }
                }
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn interleave<T: Copy>(lines: &Lines<'_, T>, count: usize, pixels: &mut [MaybeUninit<T>]) {
    #[inline(always)]
    fn weave<T: Copy, const N: usize>([a, b, c, d]: &Lines<'_, T>, pixels: &mut [MaybeUninit<T>]) {
        let elements = a.iter().zip(b.iter()).zip(c.iter()).zip(d.iter());
        for (pixel, (((a, b), c), d)) in pixels.as_chunks_mut::<N>().0.iter_mut().zip(elements) {
            *pixel = std::array::from_fn(|channel| MaybeUninit::new(*[a, b, c, d][channel]));
        }
    }
    match count {
        2 => weave::<T, 2>(lines, pixels),
        3 => weave::<T, 3>(lines, pixels),
        _ => weave::<T, 4>(lines, pixels),
    }
}
