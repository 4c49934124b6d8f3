//! The elements, driven as an application would drive them, across real processes.
//!
//! Tests with `gpu` in their path need one, and run with `--ignored gpu`.

mod conversion;
mod copies;
mod devices;
mod errors;
mod events;
mod flushes;
mod gpu_decoder;
mod gpu_deepstream;
mod gpu_fences;
mod gpu_names;
mod in_step;
mod interface;
mod isolation;
mod jetson;
mod jobs;
mod lifecycle;
mod live_time;
mod many_streams;
mod media;
mod metas;
mod muxes;
mod negotiation;
mod nvmm;
mod pauses;
mod pictures;
mod placement;
mod released;
mod results;
mod sink_failures;
mod sink_pauses;
mod sink_reports;
mod start_order;
mod support;
mod time;
mod waiting;
mod watching;
