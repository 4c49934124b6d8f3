//! The source's properties.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use cudaipc::{Address, ResultsOptions, SubscriberOptions, limits};
use glib::{ParamSpec, SendValue, Value};
use gst::prelude::*;

use crate::bus::Result;
use crate::enums::{Delivery, IoMode, Media, WaitOn};

pub static PROPERTIES: LazyLock<Vec<ParamSpec>> = LazyLock::new(|| {
    vec![
        glib::ParamSpecString::builder("address")
            .nick("Address")
            .blurb("Path of the publisher's socket, or @name for an abstract one")
            .default_value(Address::DEFAULT)
            .mutable_playing()
            .build(),
        glib::ParamSpecEnum::builder_with_default("media", Media::Video)
            .nick("Media")
            .blurb("What the source gives; set it before linking")
            .mutable_ready()
            .build(),
        glib::ParamSpecString::builder("results")
            .nick("Results")
            .blurb("Addresses of the results to put on the frames, between commas")
            .mutable_playing()
            .build(),
        glib::ParamSpecInt::builder("results-timeout")
            .nick("Results timeout")
            .blurb("Most milliseconds that a frame waits for its results (-1 = no limit)")
            .minimum(-1)
            .default_value(ResultsOptions::default().timeout.map_or(-1, |it| it.as_millis() as i32))
            .mutable_playing()
            .build(),
        glib::ParamSpecBoolean::builder("results-hold")
            .nick("Results hold")
            .blurb("Give a frame that has no result of its own the last one")
            .mutable_playing()
            .build(),
        glib::ParamSpecBoolean::builder("deepstream-meta")
            .nick("DeepStream meta")
            .blurb("Give NVMM buffers an NvDsBatchMeta, with an object for each detection")
            .default_value(true)
            .mutable_ready()
            .build(),
        glib::ParamSpecInt::builder("cuda-device-id")
            .nick("CUDA device ID")
            .blurb("GPU to give frames on (-1 = the one that they are on)")
            .minimum(-1)
            .default_value(-1)
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder_with_default("io-mode", IoMode::Auto)
            .nick("IO mode")
            .blurb("Whether downstream gets the shared memory or a copy")
            .mutable_ready()
            .build(),
        glib::ParamSpecUInt::builder("buffer-size")
            .nick("Buffer size")
            .blurb("Most frames on loan at a time, queued or held downstream (up to 256 count)")
            .minimum(1)
            .maximum(i32::MAX as u32)
            .default_value(SubscriberOptions::default().window)
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder_with_default("delivery", Delivery::Lossless)
            .nick("Delivery")
            .blurb("lossless takes what the sink offers; latest never holds the sink up")
            .mutable_ready()
            .build(),
        glib::ParamSpecDouble::builder("max-rate")
            .nick("Maximum rate")
            .blurb("Most frames to take in a second, evenly spaced (0 = all)")
            .minimum(0.0)
            .mutable_ready()
            .build(),
        glib::ParamSpecUInt::builder("connection-timeout")
            .nick("Connection timeout")
            .blurb("Seconds to wait for a publisher before failing (0 = for ever)")
            .maximum(i32::MAX as u32)
            .mutable_ready()
            .build(),
        glib::ParamSpecUInt::builder("silence-timeout")
            .nick("Silence timeout")
            .blurb("Milliseconds with no frame after which to post cudaipc-silent (0 = never)")
            .mutable_playing()
            .build(),
        glib::ParamSpecBoolean::builder("reconnect")
            .nick("Reconnect")
            .blurb("Wait for the next publisher when one fails, crashes or stops without EOS")
            .default_value(true)
            .mutable_ready()
            .build(),
        glib::ParamSpecBoolean::builder("ignore-eos")
            .nick("Ignore EOS")
            .blurb("Wait for more frames when the publisher's stream ends")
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
            .default_value(gst::ClockTime::from_mseconds(20).nseconds())
            .mutable_playing()
            .build(),
        glib::ParamSpecString::builder("trusted-users")
            .nick("Trusted users")
            .blurb("Other users whose frames to take: names or numbers between commas, or *")
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder_with_default("wait-on", WaitOn::Cpu)
            .nick("Wait on")
            .blurb("Who waits for a frame that is still being written; gpu is sooner on a busy GPU")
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
});

/// The properties that have been set. The others have the defaults of [`PROPERTIES`].
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<&'static str, SendValue>);

impl Settings {
    pub fn set(&mut self, property: &ParamSpec, value: &Value) {
        // An unset string means the default.
        if value.get() == Ok(None::<&str>) {
            self.0.remove(property.name());
        } else {
            self.0.insert(property.name(), crate::text::sendable(value.clone()));
        }
    }

    pub fn value(&self, name: &str) -> Value {
        let property = PROPERTIES.iter().find(|it| it.name() == name).expect("it is a property");
        self.0.get(name).map_or(property.default_value(), |value| value).clone()
    }

    pub fn get<T: for<'a> glib::value::FromValue<'a> + 'static>(&self, name: &str) -> T {
        self.value(name).get_owned().expect("that is the property's type")
    }

    pub fn address(&self) -> String {
        self.get("address")
    }

    pub fn silence_timeout(&self) -> Option<Duration> {
        let timeout = Duration::from_millis(self.get::<u32>("silence-timeout").into());
        Some(timeout).filter(|timeout| !timeout.is_zero())
    }

    pub fn results(&self) -> Result<ResultsOptions> {
        let mut options =
            ResultsOptions::parse(&self.get::<Option<String>>("results").unwrap_or_default())?;
        options.timeout =
            self.get::<i32>("results-timeout").try_into().ok().map(Duration::from_millis);
        options.hold = self.get("results-hold");
        Ok(options)
    }

    pub fn subscriber_options(&self) -> Result<SubscriberOptions> {
        let timeout = Duration::from_secs(self.get::<u32>("connection-timeout").into());
        Ok(SubscriberOptions {
            window: self.get::<u32>("buffer-size").min(limits::WINDOW),
            delivery: self.get::<Delivery>("delivery").into(),
            reconnect: self.get("reconnect"),
            connection_timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            trust: self.get::<Option<String>>("trusted-users").unwrap_or_default().parse()?,
            busy_poll: Duration::from_micros(self.get::<u32>("busy-poll").into()),
            ..SubscriberOptions::default()
        })
    }
}
