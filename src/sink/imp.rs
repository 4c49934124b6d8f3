//! The sink as GStreamer sees it.
//!
//! Lock order: the pad's stream lock, the base class's preroll lock, [`Run`]'s `stream`, and then any
//! one of the others, under which nothing calls out of the plugin. Only a holder of the stream lock
//! takes `stream`, so a wait may keep it while it releases the preroll lock. No query takes either.

use std::sync::{Arc, LazyLock, Mutex};

use cudaipc::{PublisherStatus, StreamState};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

use super::batch::Batch;
use super::negotiation::Restriction;
use super::run::Run;
use super::settings::{PROPERTIES, Settings};
use super::waits::{PrerollLock, is_paused, target_state};
use super::{CAT, report};
use crate::bus::{self, Result};
use crate::enums::Media;
use crate::memory::context::Contexts;
use crate::{caps, pipeline};

#[derive(Default)]
pub struct CudaIpcSink {
    settings: Mutex<Settings>,
    /// There is one while the sink is PAUSED or PLAYING.
    run: Mutex<Option<Arc<Run>>>,
    /// In its place if the address has `%u`.
    batch: Mutex<Option<Arc<Batch>>>,
    /// The statistics of the last run, for after it has stopped.
    last_status: Mutex<PublisherStatus>,
    /// Keeps an older look at the state from overwriting a newer one.
    noting_pause: Mutex<()>,
    contexts: Contexts,
}

#[glib::object_subclass]
impl ObjectSubclass for CudaIpcSink {
    const NAME: &str = "GstRsCudaIpcSink";
    type Type = super::CudaIpcSink;
    type ParentType = gst_base::BaseSink;

    fn class_init(class: &mut Self::Class) {
        class.upcast_ref_mut::<gst::Element>().as_mut().set_state = Some(set_state);
    }
}

/// A sink that waits for a buffer may be paused with no call of `change_state`.
unsafe extern "C" fn set_state(
    element: *mut gst::ffi::GstElement,
    state: gst::ffi::GstState,
) -> gst::ffi::GstStateChangeReturn {
    let class = glib::Class::<gst_base::BaseSink>::from_type(gst_base::BaseSink::static_type());
    let parent = class.and_then(|it| it.as_ref().parent_class.set_state).expect("it has one");
    // SAFETY: GStreamer calls this for one of our sinks, which its caller keeps alive.
    unsafe {
        // A reference of our own would sink a floating element.
        let sink = (*element.cast::<<CudaIpcSink as ObjectSubclass>::Instance>()).imp();
        let outcome = parent(element, state);
        sink.note_pause();
        outcome
    }
}

impl CudaIpcSink {
    fn run(&self) -> Option<Arc<Run>> {
        self.run.lock().unwrap().clone()
    }

    fn batch(&self) -> Option<Arc<Batch>> {
        self.batch.lock().unwrap().clone()
    }

    /// The run, or one for each source of the batches.
    pub(super) fn runs(&self) -> Vec<Arc<Run>> {
        self.batch().map_or_else(|| Vec::from_iter(self.run()), |batch| batch.runs())
    }

    /// The statistics that `each` gives of a run, for the whole sink, unless that is stopped.
    fn status(&self, each: impl Fn(&Run) -> PublisherStatus) -> Option<PublisherStatus> {
        self.batch().map(|batch| batch.status(&each)).or_else(|| self.run().map(|run| each(&run)))
    }

    fn open(&self) -> Result<()> {
        let (sink, address) = (self.obj(), self.obj().property::<String>("address"));
        if let Some(batch) = Batch::at(&address)? {
            *self.batch.lock().unwrap() = Some(Arc::new(batch));
            return Ok(());
        }
        let keep = |run| *self.run.lock().unwrap() = Some(run);
        Run::open(&sink, &address, sink.property("renegotiate"), keep).map(drop)
    }

    /// Does something for the stream, and posts its error.
    fn with_run(&self, action: impl FnOnce(&Run) -> Result<()>) -> Result<(), gst::FlowError> {
        action(&*self.run().ok_or(gst::FlowError::Flushing)?).map_err(|it| it.post(&*self.obj()))
    }

    fn close(&self) {
        let Some(mut status) = self.status(Run::close) else { return };
        (status.stats.subscribers, status.former_subscribers) = Default::default();
        status.frame_age = None;
        if !matches!(status.state, StreamState::Failed(_)) {
            status.state = StreamState::Ended;
        }
        *self.last_status.lock().unwrap() = status;
        *self.run.lock().unwrap() = None;
        *self.batch.lock().unwrap() = None;
    }

    fn takes_any(&self) -> bool {
        self.obj().property::<Media>("media") == Media::Any
    }

    fn accepts(&self, caps: &gst::CapsRef) -> bool {
        if !caps::is_other_media(caps) {
            return caps.is_subset(&caps::available());
        } else if let Some(run) = self.run().filter(|_| !self.takes_any()) {
            let name = caps.structure(0).map_or("nothing", |it| it.name().as_str());
            let text = format!("the sink is offered {name}, which it takes only with media=any");
            run.warn_once(self.obj().upcast_ref(), &text);
        }
        self.takes_any()
    }

    /// Tells observers whether the sink is paused. One that still waits for its first buffer is not.
    fn note_pause(&self) {
        let (runs, sink) = (self.runs(), self.obj());
        let top = pipeline::top_level(sink.upcast_ref());
        let _noting = self.noting_pause.lock().unwrap();
        let is_resuming =
            top.as_ref().is_some_and(|it| target_state(it.upcast_ref()) == gst::State::Playing);
        let has_started = sink.current_state() >= gst::State::Paused;
        let paused = has_started && is_paused(sink.upcast_ref()) && !is_resuming;
        runs.iter().for_each(|run| run.publisher.set_paused(paused));
    }

    fn interrupt(&self) {
        self.runs().iter().for_each(|run| run.publisher.set_interrupted(true));
    }
}

impl ObjectImpl for CudaIpcSink {
    fn constructed(&self) {
        self.parent_constructed();
        // Neither keep a frame from its pool, nor hold one back for work that we do not do.
        self.obj().set_enable_last_sample(false);
        // GStreamer has that property from 1.16.
        if self.obj().find_property("processing-deadline").is_some() {
            self.obj().set_property("processing-deadline", 0u64);
        }
    }

    fn properties() -> &'static [glib::ParamSpec] {
        &PROPERTIES
    }

    fn signals() -> &'static [glib::subclass::Signal] {
        static SIGNALS: LazyLock<Vec<glib::subclass::Signal>> = LazyLock::new(report::signals);
        &SIGNALS
    }

    fn set_property(&self, id: usize, value: &glib::Value, property: &glib::ParamSpec) {
        let is_change = self.property(id, property).compare(value).is_none_or(|it| it.is_ne());
        self.settings.lock().unwrap().set(property, value);
        if let Ok(media) = value.get() {
            caps::set_media(self.obj().sink_pad(), media);
        }
        if is_change && (self.run().is_some() || self.batch().is_some()) {
            let text = "has no effect until the sink is set to READY and started again";
            bus::warn(&*self.obj(), format_args!("the new value of {} {text}", property.name()));
        }
    }

    fn property(&self, _: usize, property: &glib::ParamSpec) -> glib::Value {
        match property.name() {
            "num-subscribers" => self
                .runs()
                .iter()
                .map(|it| it.publisher.subscriber_count() as u32)
                .sum::<u32>()
                .into(),
            "stats" => {
                let status = self.status(|run| run.publisher.status());
                report::stats(&status.unwrap_or_else(|| self.last_status.lock().unwrap().clone()))
                    .into()
            }
            _ => self.settings.lock().unwrap().get(property),
        }
    }
}

impl GstObjectImpl for CudaIpcSink {}

impl ElementImpl for CudaIpcSink {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: LazyLock<gst::subclass::ElementMetadata> = LazyLock::new(|| {
            gst::subclass::ElementMetadata::new(
                "CUDA IPC sink",
                "Sink/Video",
                "Shares GPU or host frames with other processes, with no copy",
                "The cudaipc developers",
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 1]> =
            LazyLock::new(|| [caps::pad_template("sink", gst::PadDirection::Sink, Media::Video)]);
        &*TEMPLATES
    }

    fn change_state(
        &self,
        change: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        use gst::StateChange::{PausedToPlaying, PausedToReady, ReadyToPaused};

        gst::debug!(CAT, imp = self, "changing state: {change}");
        // Each run has a publisher of its own. `start` and `stop` would come only to and from NULL.
        if change == ReadyToPaused {
            self.close();
            if let Err(error) = self.open() {
                let _ = error.post(&*self.obj());
                return Err(gst::StateChangeError);
            }
        }
        let outcome = self.parent_change_state(change);
        match (change, outcome) {
            // A sync handler, as in gst-launch, can stop the pipeline before we hear of the error.
            // On the way to NULL, `stop` comes after every thread upstream has ended.
            (PausedToReady, Ok(_))
                if pipeline::top_level(self.obj().upcast_ref())
                    .is_some_and(|it| target_state(it.upcast_ref()) == gst::State::Null) => {}
            (ReadyToPaused, Err(_)) | (PausedToReady, _) => self.close(),
            // After a very short spell of playing, the base class may let a wait begin while paused.
            (PausedToPlaying, Ok(gst::StateChangeSuccess::Async)) => self.interrupt(),
            _ => {}
        }
        outcome
    }

    fn send_event(&self, event: gst::Event) -> bool {
        if event.type_() == gst::EventType::Latency {
            self.runs().iter().for_each(|run| run.clock.note_latency_event());
            // A sink that has had no buffer since its pause hears nothing else of the pause's end.
            self.note_pause();
        }
        self.parent_send_event(event)
    }

    fn post_message(&self, message: gst::Message) -> bool {
        if let gst::MessageView::Error(error) = message.view() {
            self.runs().iter().for_each(|run| run.failure.note(error));
        } else if message.type_() == gst::MessageType::StateChanged {
            self.note_pause();
        }
        self.parent_post_message(message)
    }

    fn set_context(&self, context: &gst::Context) {
        self.contexts.offer(context);
        self.parent_set_context(context);
    }
}

impl BaseSinkImpl for CudaIpcSink {
    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.close();
        self.contexts.clear();
        Ok(())
    }

    fn unlock_stop(&self) -> Result<(), gst::ErrorMessage> {
        self.interrupt();
        Ok(())
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        let restriction = self.run().map(|run| run.restriction.clone()).unwrap_or_default();
        let caps = restriction.caps(filter);
        // Other media cannot be listed, so the answer is anything unless video is being restricted.
        let takes_any = self.takes_any() && caps == Restriction::default().caps(filter);
        Some(if takes_any { filter.cloned().unwrap_or_else(gst::Caps::new_any) } else { caps })
    }

    fn propose_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        if self.batch().is_some() {
            return Ok(());
        }
        self.with_run(|run| run.propose(self.obj().upcast_ref(), &self.contexts, query))
            .map_err(|flow| gst::loggable_error!(CAT, "cannot propose a pool: {flow}"))
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Context(query) => self.contexts.answer(query),
            // Frames in the old caps may still come after a subscriber has asked for others.
            gst::QueryViewMut::AcceptCaps(query) => {
                query.set_result(self.accepts(query.caps()));
                true
            }
            _ => BaseSinkImplExt::parent_query(self, query),
        }
    }

    fn event(&self, event: gst::Event) -> bool {
        gst::debug!(CAT, imp = self, "handling {event:?}");
        let (sink, is_eos) = (self.obj(), event.type_() == gst::EventType::Eos);
        let forward = || {
            let is_in_order = event.is_serialized() && event.type_() != gst::EventType::FlushStop;
            // SAFETY: it is such an event.
            let lock = is_in_order.then(|| unsafe { PrerollLock::held(sink.upcast_ref()) });
            let post = |error: bus::Error| error.post(&*sink);
            let outcome = match (self.batch(), &lock) {
                (Some(batch), Some(lock)) => batch.event(lock, &event).map_err(post),
                (Some(batch), None) => batch.event_now(sink.upcast_ref(), &event).map_err(post),
                (None, Some(lock)) => self.with_run(|run| run.event(lock, &event)),
                (None, None) => self.with_run(|run| run.event_now(sink.upcast_ref(), &event)),
            };
            // Upstream takes a refused event for an error, and learns of a flush from the pad.
            outcome.is_ok() || (outcome == Err(gst::FlowError::Flushing) && !is_eos)
        };
        match event.type_() {
            // A gap is sent when it is due, which the base class waits for.
            gst::EventType::Gap => self.parent_event(event.clone()) && forward(),
            _ => forward() && self.parent_event(event),
        }
    }

    fn prepare(&self, buffer: &gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        if is_paused(self.obj().upcast_ref()) && self.batch().is_none() {
            self.with_run(|run| {
                run.clock.note_preroll(self.obj().upcast_ref(), buffer);
                run.preroll(self.obj().upcast_ref(), buffer)
            })?;
        }
        Ok(gst::FlowSuccess::Ok)
    }

    fn render(&self, buffer: &gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        gst::log!(CAT, imp = self, "rendering {buffer:?}");
        let sink = self.obj();
        // SAFETY: this is for a buffer.
        let lock = unsafe { PrerollLock::held(sink.upcast_ref()) };
        match self.batch() {
            Some(batch) => batch.render(&lock, buffer).map_err(|it| it.post(&*sink))?,
            None => self.with_run(|run| run.render(&lock, buffer))?,
        }
        Ok(gst::FlowSuccess::Ok)
    }
}
