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
        register_contested(plugin, name, type_)?;
        gst::Element::register(Some(plugin), &format!("rs{name}"), gst::Rank::NONE, type_)?;
    }

    let plugin = plugin.clone();
    gst::Registry::get().connect_feature_added(move |_, feature| {
        if feature.plugin_name().as_deref() == Some("nvcodec")
            && let Some((name, type_)) = elements.iter().find(|(name, _)| feature.name() == *name)
        {
            keep_for_ever(feature.clone());
            let _ = register_contested(&plugin, name, *type_);
        }
    });
    Ok(())
}

fn register_contested(
    plugin: &gst::Plugin,
    name: &str,
    type_: glib::Type,
) -> Result<(), glib::BoolError> {
    gst::Element::register(Some(plugin), name, gst::Rank::NONE, type_)?;
    gst::Registry::get().lookup_feature(name).into_iter().for_each(keep_for_ever);
    Ok(())
}

/// An element's class points to its factory without holding a reference, so a factory that loses
/// its name must not be freed.
fn keep_for_ever(factory: gst::PluginFeature) {
    std::mem::forget(factory);
}
