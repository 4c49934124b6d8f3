//! Choosing the memory that downstream is given.

use std::sync::atomic::Ordering;

use cudaipc::Accepts;
use cudaipc::cuda::{Context, Device};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_base::prelude::*;

use super::CudaIpcSrc;
use crate::bus::Error;
use crate::caps::{self, Feature};

/// What downstream takes, in each kind of memory that we can give it.
#[derive(Default, PartialEq)]
pub struct Offers(Vec<(Feature, gst::Caps)>);

impl Offers {
    pub fn query(source: &CudaIpcSrc) -> Self {
        let is_opened_by_uri = source.imp().is_opened_by_uri.load(Ordering::Relaxed);
        let pad = source.src_pad();
        let taken = is_opened_by_uri.then(|| taken_behind_typefind(pad)).flatten();
        let taken = taken.unwrap_or_else(|| pad.peer_query_caps(None));
        let taken = super::mux::correct(pad, taken, is_opened_by_uri);

        let needs_naming = |it: Feature| match it {
            // decodebin takes any memory, and only then links to what may not.
            Feature::Cuda => is_opened_by_uri,
            // An element that takes anything would not know a descriptor from pixels.
            Feature::Nvmm => true,
            Feature::System => false,
        };
        let is_wanted =
            |it: &Feature| it.is_available() && (!needs_naming(*it) || it.is_named_in(&taken));
        let offer = |it: Feature| {
            (it, taken.intersect_with_mode(&it.caps(), gst::CapsIntersectMode::First))
        };
        Self(
            Feature::ALL
                .into_iter()
                .filter(is_wanted)
                .map(offer)
                .filter(|it| !it.1.is_empty())
                .collect(),
        )
    }

    /// The memory that a frame on a GPU would be given in, formats aside.
    pub fn for_gpu(&self) -> Option<Feature> {
        self.0.first().map(|(feature, _)| *feature)
    }

    /// What to ask of the publisher, who is not to mind the `ignored` fields.
    pub fn accepts(&self, ignored: &[&str]) -> Accepts {
        let all: gst::Caps = self.0.iter().map(|(_, caps)| caps.clone()).collect();
        let text = caps::to_text(&caps::without(&all, ignored));
        if text.len() <= cudaipc::limits::CAPS_BYTES
            && text.matches(';').count() < caps::MOST_STRUCTURES
        {
            Accepts::Caps(text)
        } else {
            Accepts::Anything
        }
    }

    /// The memory that needs the least copying comes first.
    fn nearest_first(&self, is_on_gpu: bool) -> impl Iterator<Item = &(Feature, gst::Caps)> {
        let mut offers: Vec<_> = self.0.iter().collect();
        offers.sort_by_key(|(feature, _)| (*feature == Feature::System) == is_on_gpu);
        offers.into_iter()
    }

    pub fn structures(
        &self,
        is_on_gpu: bool,
    ) -> impl Iterator<Item = (Feature, &gst::StructureRef)> {
        self.nearest_first(is_on_gpu).flat_map(|(it, caps)| caps.iter().map(|taken| (*it, taken)))
    }

    /// `caps` in the memory that needs the least copying, if downstream takes them.
    pub fn choose(&self, pad: &gst::Pad, caps: &gst::Caps, is_on_gpu: bool) -> Option<gst::Caps> {
        self.nearest_first(is_on_gpu).find_map(|(feature, taken)| {
            let caps = feature.apply(caps);
            let mut completed = Some(caps.intersect(taken)).filter(|it| !it.is_empty())?;
            if pad.peer_query_accept_caps(&caps) {
                return Some(caps);
            }
            // Downstream insists on a field that the publisher leaves open.
            completed.fixate();
            Some(completed)
        })
    }
}

/// What follows the decodebin that `pad` is linked to. Its typefind passes no caps query on.
fn taken_behind_typefind(pad: &gst::Pad) -> Option<gst::Caps> {
    let mut input = pad.peer()?;
    while let Some(ghost) = input.downcast_ref::<gst::GhostPad>() {
        input = ghost.target()?;
    }
    let is_typefind = |it: &gst::Element| it.factory().is_some_and(|it| it.name() == "typefind");
    Some(input.parent_element().filter(is_typefind)?.static_pad("src")?.peer_query_caps(None))
}

/// The context to map frames in: GStreamer's if they may become `CUDAMemory`, and else the primary
/// one, which DeepStream uses.
pub fn context_for(source: &CudaIpcSrc, device: Device) -> cudaipc::Result<Context> {
    let may_be_cuda = match Offers::query(source).for_gpu() {
        Some(Feature::System) => {
            source.imp().is_opened_by_uri.load(Ordering::Relaxed) && Feature::Cuda.is_available()
        }
        feature => feature == Some(Feature::Cuda),
    };
    if !may_be_cuda {
        return Context::primary(device);
    }
    match source.imp().contexts.ensure(source.src_pad(), Some(device)) {
        Ok(context) => Ok(context.core),
        Err(Error::Core(error)) => Err(error),
        Err(error) => Err(cudaipc::Error::NoDevice(error.to_string())),
    }
}
