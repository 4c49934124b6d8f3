//! Publishing each source of DeepStream's batches as a stream of its own.
//!
//! Each stream is a whole [`Run`], which is given the buffers and events that `nvstreamdemux` would
//! have made for it. `streams` is locked only by the streaming thread, and before any run's lock.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex};

use cudaipc::unstable::surface::Descriptor;
use cudaipc::{Address, Meta, PublisherStatus, StreamState};
use glib::translate::IntoGlib;
use gst::EventType;
use gst::prelude::*;
use gst_base::BaseSink;
use gst_base::prelude::*;

use super::run::Run;
use super::waits::PrerollLock;
use super::{CAT, CudaIpcSink};
use crate::bus::{Error, Result};
use crate::caps::{self, Feature};
use crate::memory::nvmm;
use crate::meta::{IdentityMeta, deepstream};

/// What stands for the source id in an address.
const SOURCE_ID: &str = "%u";
/// The most that a muxer has.
const MOST_STREAMS: usize = 1024;

/// The numbers of DeepStream's event types, which are about one of the muxer's pads.
const PAD_DELETED: u32 = 401;
const STREAM_EOS: u32 = 402;
const STREAM_SEGMENT: u32 = 403;
const UPDATE_CAPS: u32 = 406;

/// What keeps the pixels of a buffer that is one frame of a batch.
pub struct Part {
    _batch: gst::Buffer,
    pub metas: Vec<Meta>,
}

pub struct Batch {
    address: String,
    /// By source id, with the totals of those that have been closed.
    runs: Mutex<(BTreeMap<u32, Arc<Run>>, PublisherStatus)>,
    streams: Mutex<BTreeMap<u32, Stream>>,
}

/// What a run has been told.
struct Stream {
    run: Arc<Run>,
    pad_index: u32,
    /// It has had its start, and no EOS since.
    is_open: bool,
    /// The surface's size and colour format that its caps are for, and the length of a frame.
    shape: Option<([u32; 3], Option<gst::ClockTime>)>,
    has_segment: bool,
}

impl Batch {
    /// There is one if the address has a place for source ids.
    pub fn at(address: &str) -> Result<Option<Self>> {
        if !address.contains(SOURCE_ID) {
            return Ok(None);
        }
        address.replace(SOURCE_ID, "0").parse::<Address>()?;
        Ok(Some(Self { address: address.into(), runs: <_>::default(), streams: <_>::default() }))
    }

    pub fn runs(&self) -> Vec<Arc<Run>> {
        self.runs.lock().unwrap().0.values().cloned().collect()
    }

    /// The totals of all streams, of which `each` gives one's. The state is that of the stream whose
    /// newest frame is the oldest, and is the end only once all have ended.
    pub fn status(&self, each: impl Fn(&Run) -> PublisherStatus) -> PublisherStatus {
        let (runs, mut total) = self.runs.lock().unwrap().clone();
        let all = Vec::from_iter(runs.values().map(|run| each(run)));
        let rank = |it: &&PublisherStatus| (it.state != StreamState::Ended, it.frame_age);
        if let Some(oldest) = all.iter().max_by_key(rank) {
            (total.state, total.frame_age) = (oldest.state.clone(), oldest.frame_age);
        }
        all.into_iter().for_each(|one| add(&mut total, one));
        total
    }

    pub fn render(&self, lock: &PrerollLock, buffer: &gst::Buffer) -> Result<()> {
        let (sink, streams) = (lock.sink(), &mut *self.streams.lock().unwrap());
        let caps = sink.sink_pad().current_caps().ok_or(gst::FlowError::NotNegotiated)?;
        let frames = deepstream::frames(buffer).filter(|_| Feature::of(&caps) == Feature::Nvmm);
        let mut frames = frames.ok_or_else(|| {
            Error::Format(format!(
                "the address has {SOURCE_ID}, which needs NVMM buffers with DeepStream's batch meta; \
                 put the sink after nvstreammux, or take {SOURCE_ID} out"
            ))
        })?;
        frames.sort_by_key(|frame| frame.batch_id);
        for frame in frames {
            if frame.surfaces > 1 {
                return Err(Error::Format(
                    "each frame has several surfaces, as after nvdewarper; set \
                     num-surfaces-per-frame=1, or tile them with nvmultistreamtiler"
                        .into(),
                ));
            }
            let descriptor = nvmm::surface_at(buffer, frame.batch_id)?;
            let stream = match streams.entry(frame.source_id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let run = self.open(sink, frame.source_id)?;
                    let (is_open, shape, has_segment) = Default::default();
                    new.insert(Stream { run, pad_index: 0, is_open, shape, has_segment })
                }
            };
            stream.pad_index = frame.pad_index;
            let duration = stream.prepare(lock, frame.source_id, &caps, &descriptor)?;

            let (pts, identity, mut metas) = (frame.pts, frame.identity(), Vec::new());
            let left_behind = &mut |name: &str| stream.run.leave_behind(sink, name);
            frame.add_to(&mut metas, left_behind);
            cudaipc::unstable::fit_metas(&mut metas).iter().for_each(|name| left_behind(name));
            let mut part = nvmm::buffer(descriptor, Part { _batch: buffer.clone(), metas });
            let contents = part.make_mut();
            contents.set_pts(pts);
            contents.set_duration(duration);
            identity.inspect(|identity| IdentityMeta::add(contents, *identity));
            stream.run.render(lock, &part)?;
        }
        Ok(())
    }

    fn open(&self, sink: &BaseSink, source_id: u32) -> Result<Arc<Run>> {
        if self.runs.lock().unwrap().0.len() == MOST_STREAMS {
            return Err(Error::Format(format!(
                "the batches have more than {MOST_STREAMS} source ids; release the muxer's pads \
                 that are no longer used"
            )));
        }
        let address = self.address.replace(SOURCE_ID, &source_id.to_string());
        gst::info!(CAT, obj = sink, "publishing source {source_id} at {address}");
        let sink = sink.downcast_ref::<CudaIpcSink>().expect("it is our sink");
        // One stream's subscribers cannot have the caps of the whole batch changed.
        Run::open(sink, &address, false, |run| {
            drop(self.runs.lock().unwrap().0.insert(source_id, run))
        })
    }

    /// Handles an event that is in order with the buffers.
    pub fn event(&self, lock: &PrerollLock, event: &gst::Event) -> Result<()> {
        let streams = &mut *self.streams.lock().unwrap();
        let pad_index = pad_of(event);
        let mut deleted = Vec::new();
        for (&id, stream) in streams.iter_mut() {
            match (event.type_(), number(event)) {
                _ if pad_index.is_some_and(|index| index != stream.pad_index) => {}
                (EventType::Caps, _) | (_, UPDATE_CAPS) => stream.shape = None,
                (EventType::Segment, _) | (_, STREAM_SEGMENT) => stream.has_segment = false,
                (EventType::Eos, _) | (_, STREAM_EOS) => stream.end(lock)?,
                (_, PAD_DELETED) => stream.end(lock).map(|()| deleted.push(id))?,
                _ if is_custom(event) => stream.run.event(lock, event)?,
                // The rest, such as tags, are of one input, and do not say of which.
                _ => {}
            }
        }
        for id in deleted {
            let mut last = streams.remove(&id).expect("it was just seen").run.close();
            last.stats.subscribers.clear();
            (last.former_subscribers, last.stats.regions, last.stats.region_bytes) = <_>::default();
            let (runs, closed) = &mut *self.runs.lock().unwrap();
            runs.remove(&id);
            add(closed, last);
        }
        Ok(())
    }

    /// Handles a flush, or an event that overtakes the buffers.
    pub fn event_now(&self, sink: &BaseSink, event: &gst::Event) -> Result<()> {
        if event.type_() == EventType::FlushStop {
            self.streams.lock().unwrap().values_mut().for_each(|it| it.has_segment = false);
        }
        self.runs().iter().try_for_each(|run| run.event_now(sink, event))
    }
}

impl Stream {
    /// Sends the events that must come before a frame, and gives the frame's duration.
    fn prepare(
        &mut self,
        lock: &PrerollLock,
        source_id: u32,
        batch_caps: &gst::Caps,
        descriptor: &Descriptor,
    ) -> Result<Option<gst::ClockTime>> {
        let (pad, surface) = (lock.sink().sink_pad(), &descriptor.surface);
        let is_start = !self.is_open;
        if is_start {
            let id = format!("{}/{source_id}", pad.stream_id().unwrap_or_default());
            self.run.event(lock, &gst::event::StreamStart::new(&id))?;
            (self.is_open, self.shape, self.has_segment) = (true, None, false);
        }
        let shape = [surface.width, surface.height, surface.color_format];
        if self.shape.is_none_or(|(known, _)| known != shape) {
            // The new muxer's caps are those of its first input.
            let mut caps = caps::without(batch_caps, &nvmm::LOCAL_FIELDS);
            let fields = caps.make_mut().structure_mut(0).expect("fixed caps have a structure");
            fields.set("width", surface.width as i32);
            fields.set("height", surface.height as i32);
            fields.set_if_some("format", nvmm::pixel_format(surface));
            fields.set_if_some(
                "framerate",
                self.own::<gst::Fraction>(pad, UPDATE_CAPS, "frame-rate"),
            );
            let rate = fields.get::<gst::Fraction>("framerate").ok().filter(|it| it.numer() > 0);
            let duration = rate.and_then(|it| {
                gst::ClockTime::SECOND.mul_div_floor(it.denom() as u64, it.numer() as u64)
            });
            self.run.event(lock, &gst::event::Caps::new(&caps))?;
            self.shape = Some((shape, duration));
        }
        if !self.has_segment {
            let own = self.own::<gst::Segment>(pad, STREAM_SEGMENT, "segment");
            let segment = own.unwrap_or_else(|| lock.sink().segment());
            self.run.event(lock, &gst::event::Segment::new(&segment))?;
            self.has_segment = true;
        }
        if is_start {
            let custom = sticky_events(pad).into_iter().filter(is_custom);
            custom.into_iter().try_for_each(|event| self.run.event(lock, &event))?;
        }
        Ok(self.shape.and_then(|(_, duration)| duration))
    }

    /// A field of the muxer's last event of that type about this stream.
    fn own<T: for<'a> glib::value::FromValue<'a>>(
        &self,
        pad: &gst::Pad,
        type_: u32,
        field: &str,
    ) -> Option<T> {
        let is_meant = |it: &gst::Event| number(it) == type_ && pad_of(it) == Some(self.pad_index);
        sticky_events(pad).into_iter().rfind(is_meant)?.structure()?.get(field).ok()
    }

    fn end(&mut self, lock: &PrerollLock) -> Result<()> {
        if self.is_open {
            self.run.event(lock, &gst::event::Eos::new())?;
            self.is_open = false;
        }
        Ok(())
    }
}

fn sticky_events(pad: &gst::Pad) -> Vec<gst::Event> {
    let mut events = Vec::new();
    pad.sticky_events_foreach(|event| {
        events.push(event.clone());
        std::ops::ControlFlow::Continue(gst::EventForeachAction::Keep)
    });
    events
}

fn number(event: &gst::Event) -> u32 {
    (event.type_().into_glib() >> gst::ffi::GST_EVENT_NUM_SHIFT) as u32
}

/// The muxer's pad that one of DeepStream's events is about.
fn pad_of(event: &gst::Event) -> Option<u32> {
    let field = match number(event) {
        PAD_DELETED | STREAM_EOS | STREAM_SEGMENT => "source-id",
        UPDATE_CAPS => "stream-id",
        _ => return None,
    };
    // An event that names no pad is about none of ours.
    Some(event.structure().and_then(|it| it.get(field).ok()).unwrap_or(u32::MAX))
}

fn is_custom(event: &gst::Event) -> bool {
    use EventType::{CustomBoth, CustomDownstream, CustomDownstreamSticky};
    matches!(event.type_(), CustomDownstream | CustomDownstreamSticky | CustomBoth)
}

fn add(total: &mut PublisherStatus, one: PublisherStatus) {
    let (sum, stats) = (&mut total.stats, one.stats);
    sum.memory = stats.memory.or(sum.memory);
    sum.sent += stats.sent;
    sum.fenced += stats.fenced;
    sum.dropped += stats.dropped;
    sum.regions += stats.regions;
    sum.region_bytes += stats.region_bytes;
    sum.copies.merge(&stats.copies);
    sum.subscribers.extend(stats.subscribers);
    total.former_subscribers.extend(one.former_subscribers);
}
