//! `cudaipc._native`: the core, and the C protocols for arrays.
//!
//! The public API is the Python package beside this crate, and `_native.pyi` is the contract
//! between the two. Every wait here has a time limit and releases the GIL; Python repeats it, and so
//! sees signals. No lock is held while the GIL is taken, since an exiting Python may never give it.

mod array;
mod block;
mod buffer;
mod converter;
mod discovery;
mod dlpack;
mod errors;
mod foreign;
mod formats;
mod gpu;
mod logger;
mod metas;
mod pickle;
mod publisher;
mod subscriber;
mod transfer;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cudaipc::{Delivery, PixelFormat};
use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let _ = log::set_logger(&logger::Logger);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("DEFAULT_ADDRESS", cudaipc::Address::DEFAULT)?;
    module.add("Buffer", buffer::base_class(module.py())?)?;
    module.add_class::<block::Block>()?;
    module.add_class::<converter::Converter>()?;
    module.add_class::<discovery::Follower>()?;
    module.add_class::<publisher::Publisher>()?;
    module.add_class::<subscriber::Selector>()?;
    module.add_class::<subscriber::Subscriber>()?;
    module.add_function(wrap_pyfunction!(buffer::address_of, module)?)?;
    module.add_function(wrap_pyfunction!(discovery::streams, module)?)?;
    module.add_function(wrap_pyfunction!(gpu::adopt_context, module)?)?;
    module.add_function(wrap_pyfunction!(gpu::call_in_context, module)?)?;
    module.add_function(wrap_pyfunction!(gpu::stream_on, module)?)?;
    module.add_function(wrap_pyfunction!(gpu::prepare_for_exit, module)?)?;
    module.add_function(wrap_pyfunction!(catch_up, module)?)
}

/// Does what had to wait for a call from Python, and gives the log records from `level` up.
#[pyfunction]
fn catch_up(py: Python<'_>, level: i64) -> logger::Records {
    gpu::release_due(py);
    logger::take(level)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn delivery_named(name: &str) -> errors::Result<Delivery> {
    let mut all = [Delivery::Latest, Delivery::Lossless].into_iter();
    all.find(|delivery| delivery.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        errors::invalid(format!("delivery must be \"latest\" or \"lossless\", not {name:?}"))
    })
}

/// GStreamer's spelling of the name. The core refuses one that is not known.
fn pixel_format_named(name: String) -> String {
    PixelFormat::typed(&name).map_or(name, |known| known.name.into())
}

/// Python has checked that the time is not negative.
fn seconds(time: f64) -> Duration {
    Duration::try_from_secs_f64(time.min(u32::MAX.into())).unwrap_or_default()
}
