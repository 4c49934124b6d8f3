//! `cudaipc._native`: memory, sockets and the C protocols for arrays.
//!
//! The public API is the Python package beside this crate, and `_native.pyi` is the contract
//! between the two. Every wait here has a time limit and releases the GIL; Python repeats it, and so
//! sees signals.

mod arguments;
mod array;
mod block;
mod buffer;
mod dlpack;
mod errors;
mod gpu;
mod local;
mod metas;
mod private;
mod publisher;
mod shape;
mod source;
mod subscriber;
mod transfer;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("DEFAULT_ADDRESS", cudaipc::Address::DEFAULT)?;
    module.add("Buffer", buffer::base_class(module.py())?)?;
    module.add_class::<block::Block>()?;
    module.add_class::<shape::Shape>()?;
    module.add_class::<source::Source>()?;
    module.add_class::<publisher::Publisher>()?;
    module.add_class::<subscriber::Details>()?;
    module.add_class::<subscriber::Subscriber>()?;
    module.add_function(wrap_pyfunction!(subscriber::receive, module)?)
}
