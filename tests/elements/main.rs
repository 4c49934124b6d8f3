//! The elements, driven as an application would drive them, across real processes.
//!
//! Tests with `gpu` in their path need one, and run with `--ignored gpu`.

mod copies;
mod errors;
mod events;
mod flushes;
mod gpu_decoder;
mod gpu_deepstream;
mod gpu_fences;
mod gpu_names;
mod interface;
mod isolation;
mod lifecycle;
mod metas;
mod negotiation;
mod nvmm;
mod pauses;
mod pictures;
mod support;
mod time;
mod waiting;
