//! The source's life cycle, its events, its queries and its URI.
//!
//! The element is a `GstPushSrc` for the sake of that type's properties and queries. It runs the
//! pad's task itself, because it pushes its own stream start, caps, segments and flushes. So the
//! base class sees no activation, state change or event, and never starts a task of its own.
//!
//! The lock order is the pad's stream lock, then `stream`, then any one of the others. Only the
//! first two are held while calling other elements or the application.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use cudaipc::Address;
use glib::translate::{IntoGlib, try_from_glib};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst::{ClockTime, EventType, StateChange};
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

use super::report::Status;
use super::settings::{PROPERTIES, Settings};
use super::stream::Stream;
use super::task::Task;
use super::{CAT, report};
use crate::bus::{self, Error, Result};
use crate::caps;
use crate::enums::Media;
use crate::memory::context::Contexts;

const URI_PREFIX: &str = "cudaipc://";

#[derive(Default)]
pub struct CudaIpcSrc {
    pub(super) settings: Mutex<Settings>,
    /// Locked by the streaming thread for as long as it runs.
    stream: Mutex<Option<Stream>>,
    task: Task,
    pub(super) status: Mutex<Status>,
    pub(super) is_opened_by_uri: AtomicBool,
    pub(super) contexts: Contexts,
}

#[glib::object_subclass]
impl ObjectSubclass for CudaIpcSrc {
    const NAME: &str = "GstRsCudaIpcSrc";
    type Type = super::CudaIpcSrc;
    type ParentType = gst_base::PushSrc;
    type Interfaces = (gst::URIHandler,);
}

impl CudaIpcSrc {
    fn activate(&self) -> Result<()> {
        let (source, settings) = (self.obj(), self.settings.lock().unwrap().clone());
        gst::debug!(CAT, imp = self, "starting with {settings:?}");
        let stream = Stream::new(&source, &settings)?;
        let (interrupter, is_live) = (stream.interrupter(), source.is_live());
        *self.status.lock().unwrap() = Status::default();
        *self.stream.lock().unwrap() = Some(stream);
        self.task.change(|it| (it.interrupter, it.is_live) = (Some(interrupter), is_live));
        self.start_task()
    }

    fn deactivate(&self) {
        gst::debug!(CAT, imp = self, "stopping");
        self.task.change(|it| it.interrupter = None);
        let _ = self.obj().src_pad().stop_task();
        self.task.change(|it| (it.is_flushing, it.pending) = Default::default());
        let stream = self.stream.lock().unwrap().take();
        stream.into_iter().for_each(|mut stream| stream.stop(&self.obj()));
        self.contexts.clear();
    }

    fn is_active(&self) -> bool {
        self.task.read(|it| it.interrupter.is_some())
    }

    fn gives_any(&self) -> bool {
        self.settings.lock().unwrap().get::<Media>("media") == Media::Any
    }

    fn is_live(&self) -> bool {
        let running = self.task.read(|it| it.interrupter.is_some().then_some(it.is_live));
        running.unwrap_or_else(|| self.obj().is_live())
    }

    /// Starts or resumes the task, if the pad is active.
    fn start_task(&self) -> Result<()> {
        let source = self.obj().downgrade();
        let iterate = move || drop(source.upgrade().inspect(|source| source.imp().iterate()));
        if self.is_active() && self.obj().src_pad().start_task(iterate).is_err() {
            return Err(Error::Library("start a streaming thread"));
        }
        Ok(())
    }

    fn iterate(&self) {
        let (source, mut stream) = (self.obj(), self.stream.lock().unwrap());
        let goes_on = self.task.wait_playing().is_ok_and(|pending| {
            stream.as_mut().is_some_and(|stream| stream.advance(&source, pending))
                // A probe may have flushed the pad from this very thread.
                || self.task.read(|it| it.pending.was_flushed)
        });
        if !goes_on {
            gst::debug!(CAT, imp = self, "pausing the task");
            let _ = source.src_pad().pause_task();
        }
    }

    /// Starts or stops a flush. One from the application is `pushed` downstream.
    fn flush(&self, type_: EventType, pushed: Option<gst::Event>) -> bool {
        let pad = self.obj().src_pad().clone();
        let push = || pushed.is_none_or(|event| pad.push_event(event));
        self.task.change(|it| it.is_flushing = true);
        if type_ == EventType::FlushStart {
            return push();
        }
        let _stream_lock = pad.stream_lock();
        self.task.change(|it| {
            (it.is_flushing, it.pending.was_flushed, it.pending.eos) = (false, true, None);
            it.pending.events.clear();
        });
        push() & self.start_task().is_ok()
    }
}

impl ObjectImpl for CudaIpcSrc {
    fn constructed(&self) {
        self.parent_constructed();
        let source = self.obj();
        source.set_live(true);
        source.set_format(gst::Format::Time);
        source.set_automatic_eos(false);
        let activate = |_: &gst::Pad, parent: Option<&gst::Object>, mode, is_active| {
            let source = parent.and_then(|parent| parent.downcast_ref::<super::CudaIpcSrc>());
            match source.filter(|_| mode == gst::PadMode::Push) {
                Some(source) if is_active => source.imp().activate().map_err(|error| {
                    source.imp().deactivate();
                    gst::loggable_error!(CAT, "{}", error.post(source))
                }),
                Some(source) => {
                    source.imp().deactivate();
                    Ok(())
                }
                None => Err(gst::loggable_error!(CAT, "the source works only in push mode")),
            }
        };
        // SAFETY: nobody else has the pad yet.
        unsafe { source.src_pad().set_activatemode_function(activate) };
    }

    fn properties() -> &'static [glib::ParamSpec] {
        &PROPERTIES
    }

    fn set_property(&self, id: usize, value: &glib::Value, property: &glib::ParamSpec) {
        let (source, name) = (self.obj(), property.name());
        let is_change = self.property(id, property).compare(value).is_none_or(|it| it.is_ne());
        match name {
            "is-live" => source.set_live(value.get().expect("GObject has checked the type")),
            _ => self.settings.lock().unwrap().set(property, value),
        }
        if let Ok(media) = value.get() {
            caps::set_media(source.src_pad(), media);
        }
        if name == "processing-deadline" {
            report::announce_latency(&source);
        } else if property.flags().contains(gst::PARAM_FLAG_MUTABLE_PLAYING) {
            self.task.change(|it| it.pending.has_new_addresses |= is_change);
        } else if is_change && self.is_active() {
            let text = "has no effect until the source is set to READY and started again";
            bus::warn(&*source, format_args!("the new value of {name} {text}"));
        }
    }

    fn property(&self, _: usize, property: &glib::ParamSpec) -> glib::Value {
        match property.name() {
            "is-live" => self.obj().is_live().into(),
            "stats" => self.status.lock().unwrap().statistics().into(),
            name => self.settings.lock().unwrap().value(name),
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
            LazyLock::new(|| [caps::pad_template("src", gst::PadDirection::Src, Media::Video)]);
        &*TEMPLATES
    }

    fn set_context(&self, context: &gst::Context) {
        self.contexts.offer(context);
        self.parent_set_context(context);
    }

    fn change_state(
        &self,
        change: StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        gst::debug!(CAT, imp = self, "changing state: {change}");
        if change == StateChange::PlayingToPaused {
            self.task.change(|it| (it.is_playing, it.pending.was_paused) = (false, true));
        } else if change == StateChange::PausedToPlaying {
            self.task.change(|it| it.is_playing = true);
            // The task pauses itself if downstream is flushing, as when that is not started yet.
            self.start_task().map_err(|_| gst::StateChangeError)?;
        }
        let class = glib::Class::<gst::Element>::from_type(gst::Element::static_type());
        let function = class.and_then(|it| it.as_ref().change_state).expect("GstElement has one");
        // SAFETY: this chains up to `GstElement`, which we are. It activates the pad.
        let success = unsafe {
            try_from_glib(function(
                self.obj().upcast_ref::<gst::Element>().as_ptr(),
                change.into_glib(),
            ))
        }?;
        let is_pause = matches!(change, StateChange::ReadyToPaused | StateChange::PlayingToPaused);
        Ok(if is_pause && self.is_live() { gst::StateChangeSuccess::NoPreroll } else { success })
    }

    fn send_event(&self, event: gst::Event) -> bool {
        use EventType::*;

        gst::debug!(CAT, imp = self, "the application sends {event:?}");
        match event.type_() {
            FlushStart | FlushStop => return self.flush(event.type_(), Some(event)),
            CustomDownstreamOob | CustomBothOob => return self.obj().src_pad().push_event(event),
            Eos => {
                self.task.change(|it| it.pending.eos = Some(event));
                return self.start_task().is_ok();
            }
            Tag | SinkMessage | CustomDownstream | CustomBoth | Protection => {
                self.task.change(|it| it.pending.events.push(event))
            }
            _ => return false,
        }
        true
    }
}

impl BaseSrcImpl for CudaIpcSrc {
    fn is_seekable(&self) -> bool {
        false
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        // The present caps first. With them alone, an element downstream could never ask for others.
        let mut all = self.obj().src_pad().current_caps().unwrap_or_else(gst::Caps::new_empty);
        all.merge(if self.gives_any() { gst::Caps::new_any() } else { caps::available() });
        Some(caps::filtered(all, filter))
    }

    fn event(&self, event: &gst::Event) -> bool {
        use gst::EventView::*;

        gst::log!(CAT, imp = self, "downstream sends {event:?}");
        match event.view() {
            FlushStart(_) | FlushStop(_) => return self.flush(event.type_(), None),
            Latency(it) => self.status.lock().unwrap().pipeline_latency = it.latency().into(),
            CustomUpstream(_) if event.has_name("GstForceKeyUnit") && self.gives_any() => {
                self.task.change(|it| it.pending.wants_key_frame = true)
            }
            Reconfigure(_) | Qos(_) => {}
            _ => return false,
        }
        true
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Context(query) => return self.contexts.answer(query),
            gst::QueryViewMut::Position(query) if query.format() == gst::Format::Time => {
                query.set(self.status.lock().unwrap().position.unwrap_or(ClockTime::ZERO))
            }
            gst::QueryViewMut::Latency(query) if self.is_live() => {
                let deadline = self.settings.lock().unwrap().get("processing-deadline");
                let latency = self.status.lock().unwrap().publisher_latency;
                let latency = ClockTime::try_from(latency + Duration::from_nanos(deadline));
                // The window is no maximum: aggregators buffer more than they report, and would
                // refuse a latency that works. The stream warns if frames really are dropped.
                query.set(true, latency.unwrap_or(ClockTime::MAX), ClockTime::NONE);
            }
            _ => return BaseSrcImplExt::parent_query(self, query),
        }
        true
    }
}

impl PushSrcImpl for CudaIpcSrc {}

impl URIHandlerImpl for CudaIpcSrc {
    const URI_TYPE: gst::URIType = gst::URIType::Src;

    fn protocols() -> &'static [&'static str] {
        &["cudaipc"]
    }

    fn uri(&self) -> Option<String> {
        let address = self.settings.lock().unwrap().address();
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
        self.obj().set_property("address", address.as_str());
        self.is_opened_by_uri.store(true, Ordering::Relaxed);
        Ok(())
    }
}
