//! The sink's life cycle and its streaming thread.

use std::sync::{Arc, LazyLock, Mutex};

use cudaipc::{Publisher, PublisherOptions, PublisherStats};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

use super::clock::{self, Delay};
use super::intake::Intake;
use super::negotiation::{Negotiation, Restriction};
use super::settings::Settings;
use super::waits::{self, Waits, is_only_sink};
use super::{CAT, report};
use crate::bus::{Error, LeftBehind, Result};
use crate::caps::{self, Picture};
use crate::events::{self, Crossing};
use crate::memory::context::{Contexts, chosen_device};
use crate::meta;

/// What the streaming thread keeps. The lock on it is never held while waiting for subscribers.
struct State {
    picture: Option<Picture>,
    intake: Intake,
    negotiation: Negotiation,
    /// The subscribers that the first frame still waits for.
    awaited: usize,
    delay: Delay,
}

#[derive(Default)]
pub struct CudaIpcSink {
    settings: Mutex<Settings>,
    publisher: Mutex<Option<Arc<Publisher>>>,
    state: Mutex<Option<State>>,
    /// The figures of the last run, for after it has stopped.
    last_stats: Mutex<PublisherStats>,
    left_behind: Mutex<LeftBehind>,
    waits: Waits,
    restriction: Restriction,
    contexts: Contexts,
}

#[glib::object_subclass]
impl ObjectSubclass for CudaIpcSink {
    const NAME: &str = "GstRsCudaIpcSink";
    type Type = super::CudaIpcSink;
    type ParentType = gst_base::BaseSink;
}

impl CudaIpcSink {
    fn publisher(&self) -> Result<Arc<Publisher>> {
        Ok(self.publisher.lock().unwrap().clone().ok_or(gst::FlowError::Flushing)?)
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        action(self.state.lock().unwrap().as_mut().ok_or(gst::FlowError::Flushing)?)
    }

    fn open(&self) -> Result<()> {
        let settings = self.settings.lock().unwrap().clone();
        let needs_gpu = settings.ipc_mode.kind().is_some_and(|kind| kind.is_on_gpu());
        chosen_device(if needs_gpu { settings.device_id.max(0) } else { settings.device_id })?;
        let options = PublisherOptions {
            delivery: settings.delivery.into(),
            stall_timeout: settings.stall_timeout(),
            access: settings.access(),
            negotiates: true,
            on_notice: Some(report::listener(&self.obj())),
        };
        // Held meanwhile, so that the handler of the very first notice finds the publisher.
        let mut publisher = self.publisher.lock().unwrap();
        *publisher = Some(Arc::new(Publisher::bind(&settings.address.parse()?, options)?));
        drop(publisher);

        *self.state.lock().unwrap() = Some(State {
            picture: None,
            negotiation: Negotiation::new(self.restriction.clone(), settings.renegotiate),
            awaited: settings.wait_for_subscribers as usize,
            delay: Delay::new(settings.wait_for_subscribers > 0),
            intake: Intake::new(self.obj().upcast_ref(), settings),
        });
        Ok(())
    }

    fn close(&self) {
        let publisher = self.publisher.lock().unwrap().take();
        if let Some(publisher) = publisher {
            *self.last_stats.lock().unwrap() =
                PublisherStats { subscribers: Vec::new(), ..publisher.stats() };
        }
        let state = self.state.lock().unwrap().take();
        state.into_iter().for_each(|mut state| state.delay.end(self.obj().upcast_ref()));
    }

    /// Only for `render`, and serialized events other than a flush.
    fn across_pauses(&self, wait: impl FnMut() -> Result<()>) -> Result<()> {
        // SAFETY: the base class holds the preroll lock for those.
        unsafe { self.waits.across_pauses(self.obj().upcast_ref(), wait) }
    }

    fn interrupt(&self) {
        self.publisher().iter().for_each(|publisher| self.waits.interrupt(publisher));
    }

    fn await_subscribers(&self, publisher: &Publisher) -> Result<()> {
        let awaited = self.with_state(|state| Ok(state.awaited))?;
        if awaited > 0 {
            gst::info!(CAT, imp = self, "waiting for {awaited} subscribers");
            publisher.wait_for_subscribers(awaited, None)?;
            self.with_state(|state| {
                state.awaited = 0;
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Waits for the first subscribers before upstream chooses its caps, so that even the first
    /// frame can be made as they want it. Beside other sinks that wait is left to the first buffer:
    /// behind a `tee`, they could not preroll until it had ended.
    fn before_first_caps(&self, caps: Option<gst::Caps>) -> Result<()> {
        let (publisher, pad) = (self.publisher()?, self.obj().sink_pad().clone());
        if self.with_state(|state| Ok(state.picture.is_some()))? {
            return Ok(());
        }
        if self.with_state(|state| Ok(state.awaited))? > 0 && is_only_sink(self.obj().upcast_ref())
        {
            let wait = || self.await_subscribers(&publisher);
            self.waits.before_preroll(self.obj().upcast_ref(), wait)?;
        }
        self.with_state(|state| {
            match caps {
                Some(caps) => state.negotiation.review(&publisher, &pad, &caps),
                None => state.negotiation.suggest(&publisher),
            }
            Ok(())
        })
    }

    fn publish(&self, buffer: &gst::Buffer) -> Result<()> {
        let (sink, publisher) = (self.obj(), self.publisher()?);
        publisher.herald();
        self.await_subscribers(&publisher)?;
        // `Publisher::publish` would wait too, but only after the frame had been copied and timed.
        publisher.wait_for_room(None)?;
        if self.with_state(|state| Ok(state.delay.make_up(sink.upcast_ref(), buffer)))? {
            // The pipeline may have asked while upstream had no caps, and so no answer.
            let _ = sink.post_message(gst::message::Latency::builder().src(&*sink).build());
        }
        let frame = self.with_state(|state| {
            let picture = state.picture.as_mut().ok_or(gst::FlowError::NotNegotiated)?;
            state.negotiation.review(&publisher, sink.sink_pad(), &picture.caps);
            state.intake.take(&publisher, buffer, picture)
        })?;
        let metas = meta::collect(buffer, &mut |name| self.leave_behind(name));
        publisher.publish(
            frame.with_timing(clock::timing(sink.upcast_ref(), buffer)).with_metas(metas),
        )?;
        Ok(())
    }

    fn leave_behind(&self, name: &str) {
        self.left_behind.lock().unwrap().note(&*self.obj(), name);
    }

    fn forward(&self, mut crossing: Crossing, is_serialized: bool) -> Result<()> {
        let (sink, publisher) = (self.obj(), self.publisher()?);
        match &mut crossing {
            Crossing::StreamStart { .. } => publisher.restart(|key| key == events::STREAM_TAGS_KEY),
            Crossing::Segment(_) => publisher.restart(|_| false),
            Crossing::Gap { start, origin, .. } => {
                *origin = clock::origin(sink.upcast_ref(), *start)
            }
            Crossing::Flush { resets_time } => {
                publisher.restart(|key| key == events::SEGMENT_KEY);
                if *resets_time {
                    self.with_state(|state| {
                        state.delay.end(sink.upcast_ref());
                        Ok(())
                    })?;
                }
            }
            Crossing::Tags(_) | Crossing::Custom(..) => {}
        }
        let Some(event) = crossing.to_core() else {
            self.leave_behind(&crossing.describe());
            return Ok(());
        };
        let send = || Ok(publisher.send_event(event.clone())?);
        let outcome = match crossing {
            // This thread is seeking, and does not hold the preroll lock.
            Crossing::Flush { .. } => publisher.send_event_now(event).map_err(Error::from),
            _ if is_serialized => self.across_pauses(send),
            _ => self.waits.once(sink.upcast_ref(), send),
        };
        match outcome {
            Err(Error::Core(cudaipc::Error::Invalid(_))) => self.leave_behind(&crossing.describe()),
            outcome => outcome?,
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        let publisher = self.publisher()?;
        // SAFETY: the base class holds the preroll lock for EOS.
        unsafe { waits::preroll(self.obj().upcast_ref()) }?;
        self.across_pauses(|| {
            self.await_subscribers(&publisher)?;
            Ok(publisher.finish(None)?)
        })
    }

    fn propose(&self, query: &mut gst::query::Allocation) -> Result<()> {
        let (Some(caps), needs_pool) = query.get_owned() else {
            return Err(gst::FlowError::NotNegotiated.into());
        };
        let picture = Picture::from_caps(&caps)?;
        let pad = self.obj().sink_pad().clone();
        let propose =
            || self.with_state(|state| state.intake.propose(&picture, &self.contexts, &pad));
        if let Some(pool) = needs_pool.then(propose).transpose()?.flatten() {
            let size = pool.config().params().map_or(0, |(_, size, ..)| size);
            query.add_allocation_pool(Some(&pool), size, 0, 0);
        }
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        Ok(())
    }

    /// Posts an error, for the virtual functions that can only log one.
    fn loggable(&self, error: Error) -> gst::LoggableError {
        gst::loggable_error!(CAT, "{}", error.post(&*self.obj()))
    }
}

impl ObjectImpl for CudaIpcSink {
    fn constructed(&self) {
        self.parent_constructed();
        let sink = self.obj();
        // Neither keep a frame from its pool, nor hold one back for work that we do not do.
        sink.set_enable_last_sample(false);
        sink.set_processing_deadline(gst::ClockTime::ZERO);
        waits::tell_flushes_from_errors(sink.upcast_ref());
        sink.sink_pad().add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |pad, info| {
            let caps = match info.event().map(|event| event.view()) {
                Some(gst::EventView::StreamStart(_)) => None,
                Some(gst::EventView::Caps(event)) => Some(event.caps_owned()),
                _ => return gst::PadProbeReturn::Ok,
            };
            if let Some(sink) = pad.parent().and_downcast::<super::CudaIpcSink>() {
                // If this wait is interrupted, the first buffer takes it up again.
                let _ = sink.imp().before_first_caps(caps);
            }
            gst::PadProbeReturn::Ok
        });
    }

    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: LazyLock<Vec<glib::ParamSpec>> = LazyLock::new(Settings::properties);
        &PROPERTIES
    }

    fn signals() -> &'static [glib::subclass::Signal] {
        static SIGNALS: LazyLock<Vec<glib::subclass::Signal>> = LazyLock::new(report::signals);
        &SIGNALS
    }

    fn set_property(&self, _: usize, value: &glib::Value, property: &glib::ParamSpec) {
        self.settings.lock().unwrap().set(property.name(), value);
    }

    fn property(&self, _: usize, property: &glib::ParamSpec) -> glib::Value {
        match property.name() {
            "num-subscribers" => {
                self.publisher().map_or(0, |it| it.subscriber_count() as u32).into()
            }
            "stats" => {
                let last = |_| self.last_stats.lock().unwrap().clone();
                report::stats(&self.publisher().map_or_else(last, |it| it.stats())).into()
            }
            name => self.settings.lock().unwrap().get(name),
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
            LazyLock::new(|| [caps::pad_template("sink", gst::PadDirection::Sink)]);
        &*TEMPLATES
    }

    fn change_state(
        &self,
        change: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        use gst::StateChange::{PausedToPlaying, PausedToReady, ReadyToPaused};

        // Each run has a publisher of its own. `start` and `stop` would come only to and from NULL.
        if change == ReadyToPaused {
            self.open().map_err(|error| {
                self.post_error_message(error.into_message());
                gst::StateChangeError
            })?;
        }
        let outcome = self.parent_change_state(change);
        match (change, outcome) {
            (ReadyToPaused, Err(_)) | (PausedToReady, _) => self.close(),
            // After a very short spell of playing, the base class may let a wait begin while paused.
            (PausedToPlaying, Ok(gst::StateChangeSuccess::Async)) => self.interrupt(),
            _ => {}
        }
        outcome
    }

    fn set_context(&self, context: &gst::Context) {
        self.contexts.offer(context);
        self.parent_set_context(context);
    }
}

impl BaseSinkImpl for CudaIpcSink {
    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.contexts.clear();
        Ok(())
    }

    fn unlock_stop(&self) -> Result<(), gst::ErrorMessage> {
        self.interrupt();
        Ok(())
    }

    fn caps(&self, filter: Option<&gst::Caps>) -> Option<gst::Caps> {
        Some(self.restriction.caps(filter))
    }

    fn set_caps(&self, caps: &gst::Caps) -> Result<(), gst::LoggableError> {
        let set = |state: &mut State| Picture::from_caps(caps).map(|it| state.picture = Some(it));
        self.with_state(set).map_err(|error| self.loggable(error))
    }

    fn propose_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        self.propose(query).map_err(|error| self.loggable(error))
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Context(query) => self.contexts.answer(query),
            // Frames in the old caps may still come after a subscriber has asked for others.
            gst::QueryViewMut::AcceptCaps(query) => {
                query.set_result(query.caps().is_subset(&caps::available()));
                true
            }
            _ => BaseSinkImplExt::parent_query(self, query),
        }
    }

    fn event(&self, event: gst::Event) -> bool {
        let crossing = Crossing::from_gst(&event);
        let is_serialized = event.is_serialized();
        let forward = || crossing.map_or(Ok(()), |crossing| self.forward(crossing, is_serialized));
        let outcome = match event.type_() {
            gst::EventType::Eos => self.finish(),
            // A gap is sent when it is due, which the base class waits for.
            gst::EventType::Gap => {
                return self.parent_event(event)
                    && forward().map_err(|it| it.post(&*self.obj())).is_ok();
            }
            _ => forward(),
        };
        outcome.map_err(|error| error.post(&*self.obj())).is_ok() && self.parent_event(event)
    }

    fn render(&self, buffer: &gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        self.across_pauses(|| self.publish(buffer)).map_err(|error| error.post(&*self.obj()))?;
        Ok(gst::FlowSuccess::Ok)
    }
}
