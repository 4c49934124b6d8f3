//! A pipeline in this process.

use std::sync::{Arc, Mutex};

use gst::prelude::*;

use super::{eventually, picture_hash};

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
        pipeline.bus().unwrap().set_sync_handler(move |_, message| {
            seen.upgrade().inspect(|seen| seen.lock().unwrap().push(message.clone()));
            gst::BusSyncReply::Drop
        });
        Self { pipeline, messages }
    }

    pub fn play(description: &str) -> Self {
        let local = Self::new(description);
        let _ = local.pipeline.set_state(gst::State::Playing);
        local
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

    /// The next sample from `out`, or `None` at EOS.
    #[track_caller]
    pub fn pull(&self) -> Option<gst::Sample> {
        let out: gst_app::AppSink = self.element("out").downcast().unwrap();
        eventually("a sample or EOS arrives", || {
            let sample = out.try_pull_sample(gst::ClockTime::from_mseconds(50));
            let has_ended = || {
                !self.messages(|it| matches!(it, gst::MessageView::Eos(_)).then_some(())).is_empty()
            };
            if sample.is_none() {
                assert_eq!(self.errors(), [""; 0]);
            }
            (sample.is_some() || out.is_eos() && has_ended()).then_some(sample)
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
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}
