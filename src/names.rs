//! The names of the elements.
//!
//! nvcodec registers its own `cudaipcsink` and `cudaipcsrc` whenever it is loaded, and the last
//! registration wins, whatever its rank. So each element also has an `rs` name that is always ours.

use gst::prelude::*;

use crate::sink::CudaIpcSink;
use crate::source::CudaIpcSrc;

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let elements =
        [("cudaipcsink", CudaIpcSink::static_type()), ("cudaipcsrc", CudaIpcSrc::static_type())];
    for (name, type_) in elements {
        gst::Element::register(Some(plugin), name, gst::Rank::NONE, type_)?;
        gst::Element::register(Some(plugin), &format!("rs{name}"), gst::Rank::NONE, type_)?;
    }

    let plugin = plugin.clone();
    gst::Registry::get().connect_feature_added(move |_, feature| {
        if feature.plugin_name().as_deref() == Some("nvcodec")
            && let Some((name, type_)) = elements.iter().find(|(name, _)| feature.name() == *name)
        {
            let _ = gst::Element::register(Some(&plugin), name, gst::Rank::NONE, *type_);
        }
    });
    Ok(())
}
