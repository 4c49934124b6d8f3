//! The sink's properties.

use std::time::Duration;

use cudaipc::{Access, Address};
use glib::{ParamSpec, Value};
use gst::prelude::*;

use crate::enums::{Delivery, IpcMode};

#[derive(Clone, Debug)]
pub struct Settings {
    pub address: String,
    pub device_id: i32,
    pub ipc_mode: IpcMode,
    pub delivery: Delivery,
    pub wait_for_subscribers: u32,
    pub allow_copy: bool,
    pub renegotiate: bool,
    stall_timeout: f64,
    /// `None` until it is set, since `group` alone widens the default.
    permissions: Option<u32>,
    group: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: Address::DEFAULT.into(),
            device_id: -1,
            ipc_mode: IpcMode::Auto,
            delivery: Delivery::Latest,
            wait_for_subscribers: 0,
            allow_copy: true,
            renegotiate: true,
            stall_timeout: 0.0,
            permissions: None,
            group: None,
        }
    }
}

impl Settings {
    pub fn properties() -> Vec<ParamSpec> {
        let default = Self::default();
        vec![
            glib::ParamSpecString::builder("address")
                .nick("Address")
                .blurb("Path of the socket to listen on, or @name for an abstract one")
                .default_value(Address::DEFAULT)
                .mutable_ready()
                .build(),
            glib::ParamSpecInt::builder("cuda-device-id")
                .nick("CUDA device ID")
                .blurb("GPU to propose memory on (-1 = the pipeline's)")
                .minimum(-1)
                .default_value(default.device_id)
                .mutable_ready()
                .build(),
            glib::ParamSpecEnum::builder_with_default("ipc-mode", default.ipc_mode)
                .nick("IPC mode")
                .blurb("Kind of memory to share frames in")
                .mutable_ready()
                .build(),
            glib::ParamSpecEnum::builder_with_default("delivery", default.delivery)
                .nick("Delivery")
                .blurb("What happens when a subscriber cannot keep up")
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
                .default_value(default.allow_copy)
                .mutable_ready()
                .build(),
            glib::ParamSpecBoolean::builder("renegotiate")
                .nick("Renegotiate")
                .blurb(
                    "Ask upstream for other caps when no earlier subscriber uses the present ones",
                )
                .default_value(default.renegotiate)
                .mutable_ready()
                .build(),
            glib::ParamSpecDouble::builder("stall-timeout")
                .nick("Stall timeout")
                .blurb(
                    "Seconds until a stalled lossless subscriber is demoted to latest (0 = never)",
                )
                .minimum(0.0)
                .mutable_ready()
                .build(),
            glib::ParamSpecUInt::builder("permissions")
                .nick("Permissions")
                .blurb("Mode of the socket, such as 0660; whoever may write to it may subscribe")
                .maximum(0o777)
                .default_value(default.access().permissions)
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
                .blurb("Frames sent, dropped and copied, regions, and figures for each subscriber")
                .read_only()
                .build(),
        ]
    }

    pub fn set(&mut self, name: &str, value: &Value) {
        const CHECKED: &str = "GObject has checked the type";
        match name {
            "address" => {
                self.address =
                    value.get::<Option<&str>>().expect(CHECKED).unwrap_or(Address::DEFAULT).into();
            }
            "cuda-device-id" => self.device_id = value.get().expect(CHECKED),
            "ipc-mode" => self.ipc_mode = value.get().expect(CHECKED),
            "delivery" => self.delivery = value.get().expect(CHECKED),
            "wait-for-subscribers" => self.wait_for_subscribers = value.get().expect(CHECKED),
            "allow-copy" => self.allow_copy = value.get().expect(CHECKED),
            "renegotiate" => self.renegotiate = value.get().expect(CHECKED),
            "stall-timeout" => self.stall_timeout = value.get().expect(CHECKED),
            "permissions" => self.permissions = Some(value.get().expect(CHECKED)),
            "group" => self.group = value.get().expect(CHECKED),
            _ => unreachable!("{name} is no writable property"),
        }
    }

    pub fn get(&self, name: &str) -> Value {
        match name {
            "address" => self.address.to_value(),
            "cuda-device-id" => self.device_id.to_value(),
            "ipc-mode" => self.ipc_mode.to_value(),
            "delivery" => self.delivery.to_value(),
            "wait-for-subscribers" => self.wait_for_subscribers.to_value(),
            "allow-copy" => self.allow_copy.to_value(),
            "renegotiate" => self.renegotiate.to_value(),
            "stall-timeout" => self.stall_timeout.to_value(),
            "permissions" => self.access().permissions.to_value(),
            "group" => self.group.to_value(),
            _ => unreachable!("{name} is no setting"),
        }
    }

    pub fn stall_timeout(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.stall_timeout).ok().filter(|timeout| !timeout.is_zero())
    }

    pub fn access(&self) -> Access {
        let default =
            Access::parse(None, self.group.as_deref()).expect("there is no mode to parse");
        Access { permissions: self.permissions.unwrap_or(default.permissions), ..default }
    }
}
