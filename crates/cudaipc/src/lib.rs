//! Share GPU and host frames between processes with no copy.
mod meta;
pub use meta::{Meta, Value};
