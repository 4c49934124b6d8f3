//! The source's streaming thread: from the subscriber's items to events and buffers.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cudaipc::cuda::{Context, Device};
use cudaipc::{Delivery, Frame, Item, Subscriber, SubscriberNotice, SubscriberOptions, Timing};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst::{BufferFlags, ClockTime};
use gst_base::prelude::*;

use super::downstream::Downstream;
use super::offers::Offers;
use super::output::Output;
use super::settings::Settings;
use super::timeline::{self, KeepUntimed, Live, Recorded, clock_time};
use super::{CudaIpcSrc, report};
use crate::bus::{LeftBehind, Result};
use crate::caps::{Feature, Picture};
use crate::enums::IoMode;
use crate::events::{self, Crossing};
use crate::memory::context::chosen_device;
use crate::meta;

/// Marks the reference timestamp that holds a frame's original one.
static ORIGINAL: LazyLock<gst::Caps> =
    LazyLock::new(|| gst::Caps::new_empty_simple("timestamp/x-cudaipc-original"));

/// The flags that describe a buffer's content, and not its memory or its locking.
const CONTENT_FLAGS: u32 =
    !(gst::ffi::GST_MINI_OBJECT_FLAG_LAST - 1) & !gst::ffi::GST_BUFFER_FLAG_TAG_MEMORY;

/// How long to look for something newer than a frame that has waited through a pause.
const SUCCESSOR_TIME: Duration = Duration::from_millis(250);

enum Timeline {
    Live(Live),
    Recorded(Recorded),
}

pub struct Stream {
    pub subscriber: Subscriber,
    pub downstream: Downstream,
    io_mode: IoMode,
    device: Option<Device>,
    /// `None` until downstream has been asked.
    offers: Option<Offers>,
    /// With the context of the frames that it is for, unless they are in host memory.
    output: Option<(Output, Option<Context>)>,
    timeline: Timeline,
    /// An item that was received ahead of its turn.
    ahead: Option<Item>,
    untimed: Option<KeepUntimed>,
    is_discontinuous: bool,
    has_ended: bool,
    left_behind: LeftBehind,
}

impl Stream {
    pub fn new(source: &CudaIpcSrc, settings: &Settings) -> Result<Self> {
        let element = source.downgrade();
        let context = move |device| {
            element
                .upgrade()
                .map_or(Err(cudaipc::Error::Interrupted), |it| context_for(&it, device))
        };
        let options = SubscriberOptions {
            context: Some(Arc::new(context)),
            ..settings.subscriber_options()?
        };
        Ok(Self {
            subscriber: Subscriber::new(&settings.address.parse()?, options)?,
            downstream: Downstream::new(source.imp().own_events.clone()),
            io_mode: settings.io_mode,
            device: chosen_device(settings.device_id)?,
            offers: None,
            output: None,
            timeline: if source.is_live() {
                Timeline::Live(Live::default())
            } else {
                Timeline::Recorded(Recorded::default())
            },
            ahead: None,
            untimed: None,
            is_discontinuous: true,
            has_ended: false,
            left_behind: LeftBehind::default(),
        })
    }

    /// Pushes events until there is a buffer to follow them.
    pub fn next_buffer(&mut self, source: &CudaIpcSrc) -> Result<gst::Buffer> {
        self.follow_flush(source);
        while !self.has_ended {
            self.follow_downstream(source)?;
            let item = self.ahead.take().map_or_else(|| self.subscriber.recv(None), Ok);
            let buffer = match item? {
                Item::Frame(frame) => self.receive(source, frame)?,
                Item::Event(event) => {
                    self.forward(source, &event)?;
                    None
                }
                Item::Notice(notice) => {
                    self.note(source, &notice);
                    None
                }
                Item::End => {
                    self.downstream.catch_up(source.upcast_ref());
                    // Nothing is read after EOS, which would stall a publisher that plays again.
                    self.subscriber.disconnect();
                    self.has_ended = true;
                    None
                }
            };
            if let Some(buffer) = buffer {
                return Ok(buffer);
            }
            source.imp().stats.lock().unwrap().subscriber = self.subscriber.stats();
            self.follow_flush(source);
        }
        Err(gst::FlowError::Eos.into())
    }

    /// Starts afresh if the application has flushed the pad, as a probe may for any event we push.
    fn follow_flush(&mut self, source: &CudaIpcSrc) {
        if source.imp().was_flushed.swap(false, Ordering::Relaxed) {
            (self.has_ended, self.is_discontinuous) = (false, true);
            self.downstream.note_flush();
            if let Timeline::Live(live) = &mut self.timeline {
                live.note_flush();
            }
        }
    }

    /// Tells the publisher what downstream takes, whenever that may have changed.
    fn follow_downstream(&mut self, source: &CudaIpcSrc) -> Result<()> {
        let imp = source.imp();
        let is_outdated = imp.is_reconfigured.swap(false, Ordering::Relaxed)
            | source.src_pad().check_reconfigure();
        if is_outdated || self.offers.is_none() {
            let offers = self.offers.insert(Offers::query(source));
            self.subscriber.set_accepts(offers.accepts())?;
            self.output = None;
        }
        // Frames wait here for as long as the pipeline's latency keeps a sink from taking them.
        let latency = Duration::from_nanos(imp.pipeline_latency.load(Ordering::Relaxed));
        self.subscriber.set_patience(SubscriberOptions::PATIENCE.saturating_add(latency));
        Ok(())
    }

    fn note(&mut self, source: &CudaIpcSrc, notice: &SubscriberNotice) {
        if let SubscriberNotice::Connected(_) = notice {
            self.is_discontinuous = true;
            match &mut self.timeline {
                Timeline::Live(live) => live.note_joining(),
                Timeline::Recorded(recorded) => {
                    let segment = recorded.note_joining();
                    segment
                        .into_iter()
                        .for_each(|it| self.downstream.set_segment(source.upcast_ref(), it));
                }
            }
        }
        report::tell(source, notice);
    }

    fn forward(&mut self, source: &CudaIpcSrc, event: &cudaipc::Event) -> Result<()> {
        let Some(crossing) = Crossing::from_core(event) else {
            self.left_behind.note(source, &format!("the event {}", event.name));
            return Ok(());
        };
        if let Crossing::Gap { .. } = crossing {
            // It would preroll a paused sink, and be stamped with a time to come.
            self.sit_out_pause(source)?;
        }
        let (downstream, base) = (&mut self.downstream, source.upcast_ref());
        match (crossing, &mut self.timeline) {
            (Crossing::StreamStart { id, flags }, _) => downstream.start_stream(base, id, flags),
            (Crossing::Segment(_), Timeline::Live(_)) => {}
            (Crossing::Segment(segment), Timeline::Recorded(recorded)) => {
                downstream.set_segment(base, recorded.segment(segment));
            }
            (Crossing::Tags(tags), _) => downstream.send(base, gst::event::Tag::new(tags)),
            (Crossing::Gap { start, duration, origin }, timeline) => {
                let start = match timeline {
                    Timeline::Live(live) => {
                        let origin = origin.unwrap_or_else(cudaipc::now);
                        live.stamp(source.upcast_ref(), origin, source.imp().publisher_latency())
                    }
                    Timeline::Recorded(_) => Some(start),
                };
                let gap =
                    start.map(|start| gst::event::Gap::builder(start).duration(duration).build());
                gap.into_iter().for_each(|gap| downstream.send(base, gap));
            }
            (Crossing::Flush { resets_time }, timeline) => {
                self.is_discontinuous = true;
                // A live timeline goes on, whatever the publisher's does.
                let recorded = if let Timeline::Recorded(it) = timeline { Some(it) } else { None };
                let resets_time =
                    recorded.filter(|_| resets_time).map(Recorded::note_flush).is_some();
                downstream.flush(base, resets_time);
            }
            (Crossing::Custom(type_, structure), _) => {
                downstream.send(base, events::custom(type_, structure))
            }
        }
        Ok(())
    }

    /// The buffer for a frame, unless the frame is of no use.
    fn receive(&mut self, source: &CudaIpcSrc, mut frame: Frame) -> Result<Option<gst::Buffer>> {
        self.is_discontinuous |= frame.dropped() > 0;
        match self.is_still_fresh(source) {
            Ok(true) => {}
            stale_or_flushing => {
                self.skip(frame);
                return stale_or_flushing.map(|_| None);
            }
        }
        let output = match self.output_for(source, &frame) {
            Ok(Some(output)) => output,
            Ok(None) => {
                self.is_discontinuous = true;
                return Ok(self.subscriber.decline(frame).map(|()| None)?);
            }
            Err(error) => {
                self.skip(frame);
                return Err(error);
            }
        };

        let (timing, published, metas) = (*frame.timing(), frame.published(), frame.take_metas());
        let (mut buffer, copied) = output.buffer(frame)?;
        if let Some(reason) = copied
            && { source.imp().stats.lock().unwrap().copies.count(reason.name) }
        {
            reason.warn(source);
        }
        let contents = buffer.make_mut();
        meta::apply(&metas, contents, &mut |name| self.left_behind.note(source, name));
        self.follow_flush(source);
        self.stamp(source, contents, &timing, published);
        self.downstream.before_buffer(source.upcast_ref());
        Ok(Some(buffer))
    }

    fn skip(&mut self, frame: Frame) {
        self.is_discontinuous = true;
        self.subscriber.skip(frame);
    }

    /// Waits while a live pipeline is paused, and tells whether the stream has moved on meanwhile.
    fn sit_out_pause(&mut self, source: &CudaIpcSrc) -> Result<bool> {
        let Timeline::Live(live) = &mut self.timeline else { return Ok(false) };
        let before = cudaipc::now();
        source.wait_playing()?;
        let has_moved_on = cudaipc::now() - before > SubscriberOptions::PATIENCE
            && self.subscriber.delivery() != Some(Delivery::Lossless);
        if has_moved_on {
            live.note_joining();
        }
        Ok(has_moved_on)
    }

    /// Whether the frame in hand is still wanted, once any pause is over. It is, however old, if
    /// no frame has come after it.
    fn is_still_fresh(&mut self, source: &CudaIpcSrc) -> Result<bool> {
        if !self.sit_out_pause(source)? {
            return Ok(true);
        }
        self.ahead = match self.subscriber.recv(Some(SUCCESSOR_TIME)) {
            Err(cudaipc::Error::Timeout) => None,
            item => Some(item?),
        };
        // Mapping the regions of the frames that piled up may take all of that time.
        let is_outdated =
            matches!(self.ahead, Some(Item::Frame(_))) || self.subscriber.knows_of_newer_frame();
        Ok(!is_outdated)
    }

    /// The output for such frames, negotiated if it is new. `None` if downstream takes none.
    fn output_for(&mut self, source: &CudaIpcSrc, frame: &Frame) -> Result<Option<&mut Output>> {
        self.follow_downstream(source)?;
        let suits = |(output, context): &(Output, Option<Context>)| {
            output.picture.format == *frame.format() && context.as_ref() == frame.context()
        };
        if !self.output.as_ref().is_some_and(suits) {
            self.output = None;
            let pad = source.src_pad();
            let picture = Picture::from_format(frame.format())?;
            let offers = self.offers.get_or_insert_with(|| Offers::query(source));
            let Some(caps) = offers.choose(pad, &picture, frame.memory().is_on_gpu()) else {
                return Ok(None);
            };
            self.downstream.set_caps(source.upcast_ref(), &caps)?;
            let device = self.device.or(frame.context().map(Context::device));
            let output = Output::new(
                Picture { feature: Feature::of(&caps), caps, ..picture },
                self.io_mode,
                pad,
                &source.imp().contexts,
                device,
            )?;
            self.output = Some((output, frame.context().cloned()));
        }
        Ok(self.output.as_mut().map(|(output, _)| output))
    }

    fn stamp(
        &mut self,
        source: &CudaIpcSrc,
        buffer: &mut gst::BufferRef,
        timing: &Timing,
        published: Duration,
    ) {
        let (pts, dts, duration) =
            (clock_time(timing.pts), clock_time(timing.dts), clock_time(timing.duration));
        buffer.set_pts(pts);
        buffer.set_dts(dts);
        buffer.set_duration(duration);
        buffer.set_offset(timing.offset.unwrap_or(gst::ffi::GST_BUFFER_OFFSET_NONE));
        buffer.set_offset_end(timing.offset_end.unwrap_or(gst::ffi::GST_BUFFER_OFFSET_NONE));
        buffer.set_flags(BufferFlags::from_bits_retain(timing.flags & CONTENT_FLAGS));
        if std::mem::take(&mut self.is_discontinuous) {
            buffer.set_flags(BufferFlags::DISCONT);
        }
        let is_relayed = buffer
            .iter_meta::<gst::ReferenceTimestampMeta>()
            .any(|it| *it.reference() == **ORIGINAL);
        if let Some(pts) = pts.filter(|_| !is_relayed) {
            gst::ReferenceTimestampMeta::add(buffer, &ORIGINAL, pts, duration);
        }

        match &mut self.timeline {
            Timeline::Recorded(recorded) => recorded.note_frame(buffer),
            Timeline::Live(live) => {
                let latency = timeline::latency(timing);
                source.imp().set_publisher_latency(latency);
                let origin = timing.origin.unwrap_or(published);
                let rebased =
                    pts.or(dts).and_then(|_| live.stamp(source.upcast_ref(), origin, latency));
                let lead = pts.opt_saturating_sub(dts).unwrap_or(ClockTime::ZERO);
                buffer.set_pts(pts.and(rebased));
                buffer.set_dts(dts.and(rebased).map(|time| time.saturating_sub(lead)));
            }
        }
        let is_untimed = buffer.pts().is_none() && !source.does_timestamp();
        self.untimed = is_untimed.then(|| KeepUntimed::new(source.src_pad(), buffer.dts()));
    }
}

/// The context to map frames in: GStreamer's if they may become `CUDAMemory`, and else the primary
/// one, which DeepStream uses.
fn context_for(source: &CudaIpcSrc, device: Device) -> cudaipc::Result<Context> {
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
        Err(crate::bus::Error::Core(error)) => Err(error),
        Err(error) => Err(cudaipc::Error::NoDevice(error.to_string())),
    }
}
