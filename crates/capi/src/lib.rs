//! `libcudaipc`, the core for C and C++. `include/cudaipc.h` is generated from this crate, so its
//! items have their C names and their comments speak to C programmers.

#![allow(non_camel_case_types)]
#![allow(clippy::missing_safety_doc, reason = "the top of the header states the one contract")]

mod argument;
mod batch;
mod converter;
mod format;
mod frame;
mod frame_options;
mod loan;
mod logging;
mod notice;
mod publisher;
mod receive;
mod send;
mod settings;
mod status;
mod subscriber;
mod value;

use std::ffi::c_char;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn cudaipc_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
