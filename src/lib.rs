//! GStreamer elements that share GPU frames between processes with no copy.
//!
//! This crate adapts GStreamer to the `cudaipc` core, which has the socket and the protocol.

mod bus;
mod caps;
mod deinit;
mod descriptor;
mod enums;
mod events;
mod memory;
mod names;
mod pipeline;
mod provider;
mod runtime;
mod sink;
mod source;

// Public for the fuzz targets only.
#[doc(hidden)]
pub mod meta;
#[doc(hidden)]
pub mod text;

pub use descriptor::plugin_register_static;

fn plugin_init(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    static LOGGER: std::sync::LazyLock<gst::DebugCategoryLogger> = std::sync::LazyLock::new(|| {
        let (color, about) = (gst::DebugColorFlags::empty(), "CUDA IPC connections and memory");
        gst::DebugCategoryLogger::new(gst::DebugCategory::new("rscudaipc", color, Some(about)))
    });
    // The category's threshold decides, since an application may change that at any time.
    if log::set_logger(&*LOGGER).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
    provider::register(plugin)?;
    names::register(plugin).map(|()| deinit::watch())
}
