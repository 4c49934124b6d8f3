//! GStreamer elements that share GPU frames between processes with no copy.
//!
//! This crate adapts GStreamer to the `cudaipc` core, which has the socket and the protocol.

mod bus;
mod caps;
mod deinit;
mod enums;
mod events;
mod memory;
mod names;
mod runtime;
mod sink;
mod source;

// Public for the fuzz targets only.
#[doc(hidden)]
pub mod meta;
#[doc(hidden)]
pub mod text;

fn plugin_init(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    names::register(plugin).map(|()| deinit::watch())
}

gst::plugin_define!(
    rscudaipc,
    env!("CARGO_PKG_DESCRIPTION"),
    plugin_init,
    env!("CARGO_PKG_VERSION"),
    // GStreamer before 1.20 does not know "MPL-2.0".
    "MPL",
    env!("CARGO_PKG_NAME"),
    env!("CARGO_PKG_NAME"),
    "Unknown package origin"
);
