//! The source's life cycle, its queries and its URI.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use cudaipc::{Address, Interrupter};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_src::CreateSuccess;
use gst_base::subclass::prelude::*;

use super::downstream::OwnEvents;
use super::report::Stats;
use super::settings::Settings;
use super::stream::Stream;
use super::unlock::Cause;
use crate::bus::Error;
use crate::caps;
use crate::memory::context::Contexts;

const URI_PREFIX: &str = "cudaipc://";

#[derive(Default)]
pub struct CudaIpcSrc {
    settings: Mutex<Settings>,
    /// Locked for as long as the streaming thread waits for a frame.
    stream: Mutex<Option<Stream>>,
    interrupter: Mutex<Option<Interrupter>>,
    /// The last outcome of `create`, until the base class has accepted it. Since 1.24 that discards
    /// one which it gets during a pause, and asks again.
    offered: Mutex<Option<Result<gst::Buffer, gst::FlowError>>>,
    /// Both in nanoseconds.
    publisher_latency: AtomicU64,
    pub(super) pipeline_latency: AtomicU64,
    /// What downstream takes may have changed.
    pub(super) is_reconfigured: AtomicBool,
    pub(super) is_opened_by_uri: AtomicBool,
    /// The application has flushed the pad, or sent EOS.
    pub(super) was_flushed: AtomicBool,
    pub(super) stats: Mutex<Stats>,
    pub(super) contexts: Contexts,
    pub(super) own_events: OwnEvents,
}

#[glib::object_subclass]
impl ObjectSubclass for CudaIpcSrc {
    const NAME: &str = "GstRsCudaIpcSrc";
    type Type = super::CudaIpcSrc;
    type ParentType = gst_base::PushSrc;
    type Interfaces = (gst::URIHandler,);
}

impl CudaIpcSrc {
    pub(super) fn publisher_latency(&self) -> Duration {
        Duration::from_nanos(self.publisher_latency.load(Ordering::Relaxed))
    }

    pub(super) fn set_publisher_latency(&self, latency: Duration) {
        let latency = latency.as_nanos() as u64;
        if self.publisher_latency.swap(latency, Ordering::Relaxed) != latency {
            self.announce_latency();
        }
    }

    fn announce_latency(&self) {
        let _ = self.obj().post_message(gst::message::Latency::builder().src(&*self.obj()).build());
    }

    fn interrupt(&self, interrupted: bool) {
        self.interrupter
            .lock()
            .unwrap()
            .iter()
            .for_each(|interrupter| interrupter.set(interrupted));
    }

    fn withdraw_offer(&self) {
        let offered = self.offered.lock().unwrap().take();
        self.stats.lock().unwrap().flushed += u64::from(offered.is_some_and(|it| it.is_ok()));
    }

    fn next_buffer(&self) -> Result<gst::Buffer, gst::FlowError> {
        let mut stream = self.stream.lock().unwrap();
        let stream = stream.as_mut().ok_or(gst::FlowError::Flushing)?;
        let buffer = stream.next_buffer(&self.obj());
        self.stats.lock().unwrap().subscriber = stream.subscriber.stats();
        // Whatever ends the stream, the base class follows it with EOS, which needs a stream.
        buffer.map_err(|error| {
            let flow = error.post(&*self.obj());
            stream.downstream.ensure_stream(self.obj().upcast_ref());
            flow
        })
    }
}

impl ObjectImpl for CudaIpcSrc {
    fn constructed(&self) {
        self.parent_constructed();
        let source = self.obj();
        source.set_live(true);
        source.set_format(gst::Format::Time);
        source.set_automatic_eos(false);
        self.own_events.guard(source.src_pad());
    }

    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: LazyLock<Vec<glib::ParamSpec>> = LazyLock::new(Settings::properties);
        &PROPERTIES
    }

    fn set_property(&self, _: usize, value: &glib::Value, property: &glib::ParamSpec) {
        match property.name() {
            "is-live" => self.obj().set_live(value.get().expect("GObject has checked the type")),
            name => self.settings.lock().unwrap().set(name, value),
        }
        if property.name() == "processing-deadline" {
            self.announce_latency();
        }
    }

    fn property(&self, _: usize, property: &glib::ParamSpec) -> glib::Value {
        match property.name() {
            "is-live" => self.obj().is_live().into(),
            "stats" => self.stats.lock().unwrap().to_structure().into(),
            name => self.settings.lock().unwrap().get(name),
        }
    }
}

impl GstObjectImpl for CudaIpcSrc {}

impl ElementImpl for CudaIpcSrc {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: LazyLock<gst::subclass::ElementMetadata> = LazyLock::new(|| {
            gst::subclass::ElementMetadata::new(
                "CUDA IPC source",
                "Source/Video",
                "Receives GPU or host frames from another process, with no copy",
                "The cudaipc developers",
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 1]> =
            LazyLock::new(|| [caps::pad_template("src", gst::PadDirection::Src)]);
        &*TEMPLATES
    }

    fn set_context(&self, context: &gst::Context) {
        self.contexts.offer(context);
        self.parent_set_context(context);
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let change = || self.parent_change_state(transition);
        match transition {
            gst::StateChange::PlayingToPaused => Cause::Pause.during(change),
            _ => change(),
        }
    }

    fn send_event(&self, event: gst::Event) -> bool {
        // The base class would not ask `is_seekable`, and may wait for the next frame to seek.
        event.type_() != gst::EventType::Seek
            && Cause::Event.during(|| self.parent_send_event(event))
    }
}

impl BaseSrcImpl for CudaIpcSrc {
    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let settings = self.settings.lock().unwrap().clone();
        let stream = Stream::new(&self.obj(), &settings).map_err(Error::into_message)?;
        *self.stats.lock().unwrap() = Stats::default();
        *self.interrupter.lock().unwrap() = Some(stream.subscriber.interrupter());
        *self.stream.lock().unwrap() = Some(stream);
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.interrupter.lock().unwrap() = None;
        self.withdraw_offer();
        *self.stream.lock().unwrap() = None;
        self.contexts.clear();
        Ok(())
    }

    fn unlock(&self) -> Result<(), gst::ErrorMessage> {
        if !Cause::Pause.is_current() {
            self.interrupt(true);
        }
        Ok(())
    }

    fn unlock_stop(&self) -> Result<(), gst::ErrorMessage> {
        // A flush ends with an event, or else with `stop`.
        if Cause::Event.is_current() {
            self.interrupt(false);
            self.withdraw_offer();
            self.was_flushed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Nothing waits for the clock here. This call is the only sign that a buffer is accepted.
    fn times(&self, _: &gst::BufferRef) -> (Option<gst::ClockTime>, Option<gst::ClockTime>) {
        if self.obj().src_pad().pad_flags().contains(gst::PadFlags::FLUSHING) {
            self.withdraw_offer();
        } else {
            *self.offered.lock().unwrap() = None;
        }
        (None, None)
    }

    fn is_seekable(&self) -> bool {
        false
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        // The present caps first. With them alone, an element downstream could never ask for others.
        let mut all = self.obj().src_pad().current_caps().unwrap_or_else(gst::Caps::new_empty);
        all.merge(caps::available());
        Some(caps::filtered(all, filter))
    }

    /// Caps come with the frames, so negotiation waits for the next.
    fn negotiate(&self) -> Result<(), gst::LoggableError> {
        self.is_reconfigured.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// The base class would activate downstream's pool, which we never take from.
    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        (0..query.allocation_pools().count()).for_each(|_| query.remove_nth_allocation_pool(0));
        Ok(())
    }

    fn event(&self, event: &gst::Event) -> bool {
        if let gst::EventView::Latency(latency) = event.view() {
            self.pipeline_latency.store(latency.latency().nseconds(), Ordering::Relaxed);
        }
        Cause::Event.during(|| self.parent_event(event))
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Context(query) => self.contexts.answer(query),
            gst::QueryViewMut::Latency(query) if self.obj().is_live() => {
                let deadline = self.settings.lock().unwrap().processing_deadline;
                let latency =
                    deadline.saturating_add(self.publisher_latency.load(Ordering::Relaxed));
                let latency =
                    gst::ClockTime::from_nseconds(latency.min(gst::ClockTime::MAX.nseconds()));
                query.set(true, latency, gst::ClockTime::NONE);
                true
            }
            _ => BaseSrcImplExt::parent_query(self, query),
        }
    }
}

impl PushSrcImpl for CudaIpcSrc {
    fn create(&self, _: Option<&mut gst::BufferRef>) -> Result<CreateSuccess, gst::FlowError> {
        let discarded = self.offered.lock().unwrap().take();
        let outcome = discarded.unwrap_or_else(|| self.next_buffer());
        if !matches!(outcome, Err(gst::FlowError::Flushing)) {
            *self.offered.lock().unwrap() = Some(outcome.clone());
        }
        outcome.map(CreateSuccess::NewBuffer)
    }
}

impl URIHandlerImpl for CudaIpcSrc {
    const URI_TYPE: gst::URIType = gst::URIType::Src;

    fn protocols() -> &'static [&'static str] {
        &["cudaipc"]
    }

    fn uri(&self) -> Option<String> {
        let address = &self.settings.lock().unwrap().address;
        Some(format!("{URI_PREFIX}{}", glib::uri_escape_string(address, Some("/@"), false)))
    }

    fn set_uri(&self, uri: &str) -> Result<(), glib::Error> {
        let bad = |cause: &str| glib::Error::new(gst::URIError::BadUri, cause);
        if self.obj().current_state() > gst::State::Ready {
            return Err(glib::Error::new(
                gst::URIError::BadState,
                "stop the source to change its URI",
            ));
        }
        let escaped = uri.split_once("://").map(|(_, escaped)| escaped);
        let address = escaped.and_then(|escaped| glib::uri_unescape_string(escaped, None::<&str>));
        let address = address.ok_or_else(|| bad("write the URI as in cudaipc:///tmp/cam0"))?;
        address.parse::<Address>().map_err(|error| bad(&error.to_string()))?;
        self.settings.lock().unwrap().address = address.into();
        self.is_opened_by_uri.store(true, Ordering::Relaxed);
        Ok(())
    }
}
