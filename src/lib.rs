//! GStreamer elements that share GPU frames between processes with no copy.
