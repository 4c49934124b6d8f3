//! Telling a stream that has failed from one that has ended. Elements follow an error with EOS, and
//! applications with a stop, so only the bus knows the difference.

use std::sync::{Arc, Mutex};

use gst::prelude::*;

use crate::pipeline;

/// The first error of the sink, or of an element upstream of it.
#[derive(Clone, Default)]
pub struct Failure(pub Arc<Mutex<Option<String>>>);

impl Failure {
    pub fn note(&self, error: &gst::message::Error) {
        let source = error.src().map(|source| source.name()).unwrap_or_default();
        self.0.lock().unwrap().get_or_insert_with(|| format!("{source}: {}", error.error()));
    }

    /// Notes the errors upstream of `sink`, until the result is dropped.
    pub fn watch(&self, sink: &gst::Element) -> Option<Watch> {
        let (bus, failure, sink) =
            (pipeline::top_level(sink)?.bus()?, self.clone(), sink.downgrade());
        bus.enable_sync_message_emission();
        let handler = bus.connect_sync_message(Some("error"), move |_, message| {
            if let (gst::MessageView::Error(error), Some(sink)) = (message.view(), sink.upgrade())
                && error.src().is_some_and(|source| is_upstream(source, &sink))
            {
                failure.note(error);
            }
        });
        Some(Watch(bus, Some(handler)))
    }
}

pub struct Watch(gst::Bus, Option<glib::SignalHandlerId>);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.disconnect(self.1.take().expect("it is dropped once"));
        self.0.disable_sync_message_emission();
    }
}

fn is_upstream(source: &gst::Object, sink: &gst::Element) -> bool {
    let (mut pads, mut seen) = (sink.sink_pads(), Vec::new());
    while let Some(pad) = pads.pop() {
        let Some(owner) = pad.peer().and_then(|peer| peer.parent()) else { continue };
        if source.has_as_ancestor(&owner) {
            return true;
        } else if !seen.contains(&owner) {
            // Inside a bin, the owner of the peer is the bin's own pad.
            pads.extend(owner.downcast_ref::<gst::Pad>().cloned());
            pads.extend(owner.downcast_ref().map(gst::Element::sink_pads).unwrap_or_default());
            seen.push(owner);
        }
    }
    false
}
