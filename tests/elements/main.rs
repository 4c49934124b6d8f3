//! The elements, driven as an application would drive them, across real processes.
//!
//! Tests with `gpu` in their path need one, and run with `--ignored gpu`.

mod gpu_decoder;
mod gpu_deepstream;
mod gpu_names;
mod support;
