//! GStreamer elements that share GPU frames between processes with no copy.

pub mod meta;
pub mod text;
