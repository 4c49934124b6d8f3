//! The sink's properties.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cudaipc::{Access, Address};
use glib::{ParamSpec, SendValue, Value};
use gst::prelude::*;

use crate::enums::{Delivery, IpcMode, Media};

pub static PROPERTIES: LazyLock<Vec<ParamSpec>> = LazyLock::new(|| {
    vec![
        glib::ParamSpecString::builder("address")
            .nick("Address")
            .blurb("Path of the socket to listen on, or @name; %u is a batch's source id")
            .default_value(Address::DEFAULT)
            .mutable_ready()
            .build(),
        glib::ParamSpecInt::builder("cuda-device-id")
            .nick("CUDA device ID")
            .blurb("GPU to propose memory on (-1 = the pipeline's)")
            .minimum(-1)
            .default_value(-1)
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder_with_default("ipc-mode", IpcMode::Auto)
            .nick("IPC mode")
            .blurb("Kind of memory to share frames in")
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder_with_default("delivery", Delivery::Latest)
            .nick("Delivery")
            .blurb("What happens when a subscriber cannot keep up")
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder_with_default("media", Media::Video)
            .nick("Media")
            .blurb("What the sink takes; set it before linking")
            .mutable_ready()
            .build(),
        glib::ParamSpecBoolean::builder("metas-only")
            .nick("Metas only")
            .blurb("Publish each frame's metas as its results, and no pixels")
            .mutable_ready()
            .build(),
        glib::ParamSpecUInt::builder("wait-for-subscribers")
            .nick("Wait for subscribers")
            .blurb("Subscribers to wait for before the first frame")
            .maximum(cudaipc::limits::SUBSCRIBERS as u32)
            .mutable_ready()
            .build(),
        glib::ParamSpecBoolean::builder("allow-copy")
            .nick("Allow copy")
            .blurb("Copy frames that cannot be shared as they are, instead of failing")
            .default_value(true)
            .mutable_ready()
            .build(),
        glib::ParamSpecBoolean::builder("renegotiate")
            .nick("Renegotiate")
            .blurb("Ask upstream for the caps that the subscribers want")
            .default_value(true)
            .mutable_ready()
            .build(),
        glib::ParamSpecDouble::builder("stall-timeout")
            .nick("Stall timeout")
            .blurb("Seconds until a stalled lossless subscriber is demoted to latest (0 = never)")
            .minimum(0.0)
            .mutable_ready()
            .build(),
        glib::ParamSpecUInt::builder("permissions")
            .nick("Permissions")
            .blurb("Mode of the socket, such as 0660; whoever may write to it may subscribe")
            .maximum(0o777)
            .default_value(Access::default().permissions)
            .mutable_ready()
            .build(),
        glib::ParamSpecString::builder("group")
            .nick("Group")
            .blurb("Group of the socket, by name or number; makes the default permissions 0660")
            .mutable_ready()
            .build(),
        glib::ParamSpecUInt::builder("num-subscribers")
            .nick("Number of subscribers")
            .blurb("Subscribers that are connected now")
            .read_only()
            .build(),
        glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
            .nick("Statistics")
            .blurb("Frames sent, dropped and copied, regions, and statistics for each subscriber")
            .read_only()
            .build(),
    ]
});

/// The properties that have been set. The others have the defaults of [`PROPERTIES`].
#[derive(Default)]
pub struct Settings(BTreeMap<&'static str, SendValue>);

impl Settings {
    pub fn set(&mut self, property: &ParamSpec, value: &Value) {
        self.0.insert(property.name(), crate::text::sendable(value.clone()));
        // An unset string means the default.
        self.0.retain(|_, value| value.get() != Ok(None::<&str>));
    }

    pub fn get(&self, property: &ParamSpec) -> Value {
        match self.0.get(property.name()) {
            Some(value) => Value::clone(value),
            None if property.name() == "permissions" => {
                let group = self.0.get("group").and_then(|group| group.get().ok());
                Access::parse(None, group).expect("there is no mode to parse").permissions.into()
            }
            None => property.default_value().clone(),
        }
    }
}
