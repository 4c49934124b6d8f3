//! A pipeline in this process.

use std::sync::{Arc, Mutex, mpsc};

use gst::prelude::*;

use super::{Feed, PATIENCE, eventually, mark, number, picture_hash, unless_it_hangs, until};

/// It is stopped on drop. By convention its elements are named `sink`, `source` and, for an
/// `appsink`, `out`.
pub struct Local {
    pub pipeline: gst::Pipeline,
    messages: Arc<Mutex<Vec<gst::Message>>>,
}

impl Local {
    /// A pipeline that is not started yet.
    pub fn new(description: &str) -> Self {
        super::init();
        let pipeline: gst::Pipeline = gst::parse::launch(description).unwrap().downcast().unwrap();
        let messages = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::downgrade(&messages);
        let weak = pipeline.downgrade();
        pipeline.bus().unwrap().set_sync_handler(move |_, message| {
            if let (gst::MessageView::Latency(_), Some(pipeline)) = (message.view(), weak.upgrade())
            {
                std::thread::spawn(move || pipeline.recalculate_latency());
            }
            seen.upgrade().inspect(|seen| seen.lock().unwrap().push(message.clone()));
            gst::BusSyncReply::Drop
        });
        Self { pipeline, messages }
    }

    pub fn play(description: &str) -> Self {
        Self::new(description).started()
    }

    pub fn started(self) -> Self {
        self.set_state(gst::State::Playing);
        self
    }

    /// Fails if the call hangs. A change that is refused shows among the errors.
    #[track_caller]
    pub fn set_state(&self, state: gst::State) {
        assert!(self.returns_from(state), "the change to {state:?} hangs");
    }

    fn returns_from(&self, state: gst::State) -> bool {
        let pipeline = self.pipeline.clone();
        unless_it_hangs(move || pipeline.set_state(state)).is_some()
    }

    /// Changes the state, and waits until the change is complete.
    #[track_caller]
    pub fn reach(&self, state: gst::State) {
        self.set_state(state);
        let (_, reached, _) = self.pipeline.state(gst::ClockTime::try_from(PATIENCE).ok());
        assert_eq!(reached, state);
    }

    pub fn element(&self, name: &str) -> gst::Element {
        self.pipeline.by_name(name).unwrap()
    }

    /// One counter in an element's `stats`.
    pub fn stat(&self, element: &str, counter: &str) -> u64 {
        self.element(element).property::<gst::Structure>("stats").get(counter).unwrap()
    }

    /// How many frames an element has copied for a reason.
    pub fn copies(&self, element: &str, reason: &str) -> u64 {
        let stats = self.element(element).property::<gst::Structure>("stats");
        stats.get::<gst::Structure>("copy-reasons").unwrap().get(reason).unwrap_or(0)
    }

    /// What `pick` makes of the messages so far.
    pub fn messages<T>(&self, pick: impl Fn(gst::MessageView<'_>) -> Option<T>) -> Vec<T> {
        self.messages.lock().unwrap().iter().filter_map(|message| pick(message.view())).collect()
    }

    pub fn errors(&self) -> Vec<String> {
        self.messages(|message| match message {
            gst::MessageView::Error(error) => Some(error.error().to_string()),
            _ => None,
        })
    }

    /// Waits for the first error.
    #[track_caller]
    pub fn error(&self) -> String {
        eventually("there is an error", || self.errors().into_iter().next())
    }

    /// The warnings and the information so far that mention `part`.
    pub fn notes(&self, part: &str) -> Vec<String> {
        self.messages(|message| {
            let note = match message {
                gst::MessageView::Warning(warning) => warning.error(),
                gst::MessageView::Info(info) => info.error(),
                _ => return None,
            };
            Some(note.to_string()).filter(|note| note.contains(part))
        })
    }

    /// Waits for the first of those [`notes`](Self::notes).
    #[track_caller]
    pub fn note(&self, part: &str) -> String {
        eventually(&format!("a message says {part:?}"), || self.notes(part).into_iter().next())
    }

    #[track_caller]
    pub fn await_eos(&self) {
        until("the pipeline ends", || {
            assert_eq!(self.errors(), [""; 0]);
            self.has_ended()
        });
    }

    pub fn has_ended(&self) -> bool {
        !self.messages(|it| matches!(it, gst::MessageView::Eos(_)).then_some(())).is_empty()
    }

    #[track_caller]
    pub fn await_subscribers(&self, count: u32) {
        let sink = self.element("sink");
        until("the subscribers are there", || sink.property::<u32>("num-subscribers") == count);
    }

    /// Waits until a counter in an element's `stats` is at least `least`.
    #[track_caller]
    pub fn await_stat(&self, element: &str, counter: &str, least: u64) {
        until(&format!("{counter} is {least}"), || {
            assert_eq!(self.errors(), [""; 0]);
            self.stat(element, counter) >= least
        });
    }

    /// Keeps what `pick` makes of the buffers and events at an element's only pad, from now on.
    pub fn watch<T: Send + 'static>(
        &self,
        element: &str,
        pick: impl Fn(&gst::Pad, &gst::PadProbeInfo) -> Option<T> + Send + Sync + 'static,
    ) -> Arc<Mutex<Vec<T>>> {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let kept = seen.clone();
        let types = gst::PadProbeType::DATA_DOWNSTREAM | gst::PadProbeType::EVENT_FLUSH;
        self.element(element).pads()[0].add_probe(types, move |pad, info| {
            let picked = pick(pad, info);
            kept.lock().unwrap().extend(picked);
            gst::PadProbeReturn::Ok
        });
        seen
    }

    /// Runs `meanwhile` while `source` is held in pushing the event that `cause` brings about.
    #[track_caller]
    pub fn while_pushing(
        &self,
        type_: gst::EventType,
        cause: impl FnOnce(),
        meanwhile: impl FnOnce(),
    ) {
        let ((arrive, arrived), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let released = Mutex::new(released);
        self.watch("source", move |_, info| {
            if info.event()?.type_() == type_ && arrive.send(()).is_ok() {
                released.lock().unwrap().recv().unwrap_err();
            }
            None::<()>
        });
        cause();
        arrived.recv_timeout(PATIENCE).unwrap();
        meanwhile();
    }

    /// Pauses a source while its streaming thread is busy, so that it surely takes nothing more.
    #[track_caller]
    pub fn pause_while_reading(&self, feed: &Feed) {
        let (early, pause) = (|| feed.event(mark("early")), || self.reach(gst::State::Paused));
        self.while_pushing(gst::EventType::CustomDownstream, early, pause);
    }

    /// Every sample from `out`, up to EOS.
    #[track_caller]
    pub fn samples(&self) -> Vec<gst::Sample> {
        std::iter::from_fn(|| self.pull()).collect()
    }

    /// The number of every frame of a [`Feed`] from `out`, up to EOS.
    #[track_caller]
    pub fn numbers(&self) -> Vec<u32> {
        std::iter::from_fn(|| self.pull()).map(|sample| number(&sample)).collect()
    }

    /// The next sample from `out`, or `None` at EOS.
    #[track_caller]
    pub fn pull(&self) -> Option<gst::Sample> {
        let out: gst_app::AppSink = self.element("out").downcast().unwrap();
        eventually("a sample or EOS arrives", || {
            let sample = out.try_pull_sample(gst::ClockTime::from_mseconds(50));
            if sample.is_none() {
                assert_eq!(self.errors(), [""; 0]);
            }
            (sample.is_some() || out.is_eos() && self.has_ended()).then_some(sample)
        })
    }

    /// The hash of every picture from `out`, up to EOS.
    #[track_caller]
    pub fn hashes(&self) -> Vec<u64> {
        std::iter::from_fn(|| self.pull()).map(|sample| picture_hash(&sample)).collect()
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        assert!(self.returns_from(gst::State::Null) || std::thread::panicking(), "stopping hangs");
    }
}
