//! The source's properties.

use std::time::Duration;

use cudaipc::{Address, SubscriberOptions, limits};
use glib::{ParamSpec, Value};
use gst::prelude::*;

use crate::bus::Result;
use crate::enums::{Delivery, IoMode};

#[derive(Clone, Debug)]
pub struct Settings {
    pub address: String,
    pub device_id: i32,
    pub io_mode: IoMode,
    pub processing_deadline: u64,
    buffer_size: u32,
    delivery: Delivery,
    connection_timeout: u32,
    reconnect: bool,
    trusted_users: Option<String>,
    busy_poll: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: Address::DEFAULT.into(),
            device_id: -1,
            io_mode: IoMode::Auto,
            processing_deadline: gst::ClockTime::from_mseconds(20).nseconds(),
            buffer_size: SubscriberOptions::default().window,
            delivery: Delivery::Lossless,
            connection_timeout: 0,
            reconnect: true,
            trusted_users: None,
            busy_poll: 0,
        }
    }
}

impl Settings {
    pub fn properties() -> Vec<ParamSpec> {
        let default = Self::default();
        vec![
            glib::ParamSpecString::builder("address")
                .nick("Address")
                .blurb("Path of the publisher's socket, or @name for an abstract one")
                .default_value(Address::DEFAULT)
                .mutable_ready()
                .build(),
            glib::ParamSpecInt::builder("cuda-device-id")
                .nick("CUDA device ID")
                .blurb("GPU to give frames on (-1 = the one that they are on)")
                .minimum(-1)
                .default_value(default.device_id)
                .mutable_ready()
                .build(),
            glib::ParamSpecEnum::builder_with_default("io-mode", default.io_mode)
                .nick("IO mode")
                .blurb("Whether downstream gets the shared memory or a copy")
                .mutable_ready()
                .build(),
            glib::ParamSpecUInt::builder("buffer-size")
                .nick("Buffer size")
                .blurb("Most frames on loan at a time, queued or held downstream (up to 256 count)")
                .minimum(1)
                .maximum(i32::MAX as u32)
                .default_value(default.buffer_size)
                .mutable_ready()
                .build(),
            glib::ParamSpecEnum::builder_with_default("delivery", default.delivery)
                .nick("Delivery")
                .blurb("lossless takes what the sink offers; latest never holds the sink up")
                .mutable_ready()
                .build(),
            glib::ParamSpecUInt::builder("connection-timeout")
                .nick("Connection timeout")
                .blurb("Seconds to wait for a publisher before failing (0 = for ever)")
                .maximum(i32::MAX as u32)
                .mutable_ready()
                .build(),
            glib::ParamSpecBoolean::builder("reconnect")
                .nick("Reconnect")
                .blurb("Wait for the next publisher when one crashes or stops without EOS")
                .default_value(default.reconnect)
                .mutable_ready()
                .build(),
            glib::ParamSpecBoolean::builder("is-live")
                .nick("Is live")
                .blurb("Rebase timestamps to this pipeline's running time, instead of keeping them")
                .default_value(true)
                .mutable_ready()
                .build(),
            glib::ParamSpecUInt64::builder("processing-deadline")
                .nick("Processing deadline")
                .blurb("Nanoseconds that a frame may take to get here, added to the latency")
                .default_value(default.processing_deadline)
                .mutable_playing()
                .build(),
            glib::ParamSpecString::builder("trusted-users")
                .nick("Trusted users")
                .blurb("Other users whose frames to take: names or numbers between commas, or *")
                .mutable_ready()
                .build(),
            glib::ParamSpecUInt::builder("busy-poll")
                .nick("Busy poll")
                .blurb("Microseconds to spin for the next frame before sleeping")
                .mutable_ready()
                .build(),
            glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
                .nick("Statistics")
                .blurb("Frames received, dropped and copied, and regions mapped")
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
            "io-mode" => self.io_mode = value.get().expect(CHECKED),
            "buffer-size" => self.buffer_size = value.get().expect(CHECKED),
            "delivery" => self.delivery = value.get().expect(CHECKED),
            "connection-timeout" => self.connection_timeout = value.get().expect(CHECKED),
            "reconnect" => self.reconnect = value.get().expect(CHECKED),
            "processing-deadline" => self.processing_deadline = value.get().expect(CHECKED),
            "trusted-users" => self.trusted_users = value.get().expect(CHECKED),
            "busy-poll" => self.busy_poll = value.get().expect(CHECKED),
            _ => unreachable!("{name} is no writable setting"),
        }
    }

    pub fn get(&self, name: &str) -> Value {
        match name {
            "address" => self.address.to_value(),
            "cuda-device-id" => self.device_id.to_value(),
            "io-mode" => self.io_mode.to_value(),
            "buffer-size" => self.buffer_size.to_value(),
            "delivery" => self.delivery.to_value(),
            "connection-timeout" => self.connection_timeout.to_value(),
            "reconnect" => self.reconnect.to_value(),
            "processing-deadline" => self.processing_deadline.to_value(),
            "trusted-users" => self.trusted_users.to_value(),
            "busy-poll" => self.busy_poll.to_value(),
            _ => unreachable!("{name} is no setting"),
        }
    }

    pub fn subscriber_options(&self) -> Result<SubscriberOptions> {
        let timeout = Duration::from_secs(self.connection_timeout.into());
        Ok(SubscriberOptions {
            window: self.buffer_size.min(limits::WINDOW),
            delivery: self.delivery.into(),
            reconnect: self.reconnect,
            connection_timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            trust: self.trusted_users.as_deref().unwrap_or_default().parse()?,
            busy_poll: Duration::from_micros(self.busy_poll.into()),
            ..SubscriberOptions::default()
        })
    }
}
