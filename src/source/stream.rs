//! The source's streaming thread: from the subscriber's items to events and buffers.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use cudaipc::cuda::{Context, Device};
use cudaipc::{
    Delivery, Format, Frame, Item, ResultsOptions, Subscriber, SubscriberNotice, SubscriberOptions,
    Timing,
};
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst::{BufferFlags, ClockTime, FlowError};
use gst_base::prelude::*;

use super::conversion::{self, Plan};
use super::deepstream::{self, Annotator};
use super::downstream::Downstream;
use super::media::MediaOutput;
use super::offers::{Offers, context_for};
use super::output::Output;
use super::settings::Settings;
use super::task::Pending;
use super::timeline::{Content, Live, MOST_LEAD, Recorded, clock_time, set_times};
use super::{CAT, CudaIpcSrc, report};
use crate::bus::{self, Error, LeftBehind, Result};
use crate::caps::{self, Feature, VideoCaps};
use crate::enums::{IoMode, Media, WaitOn};
use crate::events::{self, ForwardedEvent};
use crate::memory::context::chosen_device;
use crate::meta::{self, IdentityMeta};
use crate::pipeline;

const UNPACED: &str = "the publisher sends frames much faster than their timestamps advance, so a \
    recording will be too short. Set is-live=false to keep the timestamps, or pace the publisher \
    (sync=true on the sink)";
const JOINED_LATE: &str = "the stream began long before this pipeline did, so a sink that keeps to \
    the clock will wait that long. Set is-live=true, or sync=false on that sink";
const SMALL_WINDOW: &str = "frames are dropped because the pipeline's latency is longer than the \
    window lasts. Raise buffer-size, or follow the source with a queue that holds that much";
const TIME_HAS_PASSED: &str = "frames are dropped because they are from before this pipeline's \
    timeline, as when a camera with much latency joins beside other sources";

enum Timeline {
    Live(Live),
    Recorded(Recorded),
}

pub struct Stream {
    subscriber: Subscriber,
    downstream: Downstream,
    io_mode: IoMode,
    device: Option<Device>,
    window: u32,
    /// What is left of `num-buffers`.
    buffers_left: Option<u32>,
    offers: Offers,
    /// With the format and the context of the frames that it is for.
    output: Option<(Output, Arc<Format>, Option<Context>)>,
    /// Present while that output is NVMM.
    annotator: Option<Annotator>,
    /// The count of raw frames, which is their number in DeepStream.
    pictures: i32,
    media: Media,
    /// In place of `output`, while the frames are not raw video.
    media_output: Option<MediaOutput>,
    results: ResultsOptions,
    /// The sequence numbers and timestamps of the last buffers, and where the very last one ends.
    pushed: VecDeque<(u64, Option<ClockTime>)>,
    end: Option<ClockTime>,
    /// Since downstream last changed what it takes.
    has_converted: bool,
    max_rate: Option<f64>,
    timeline: Timeline,
    is_first_of_publisher: bool,
    is_discontinuous: bool,
    has_ended: bool,
    warned: HashSet<&'static str>,
    left_behind: LeftBehind,
}

impl Stream {
    pub fn new(source: &CudaIpcSrc, settings: &Settings) -> Result<Self> {
        let element = source.downgrade();
        let chosen = chosen_device(settings.get("cuda-device-id"))?;
        let context = move |device| match chosen {
            // Downstream must not be offered a context on a GPU that the frames only come from.
            Some(chosen) if chosen != device => Context::primary(device),
            _ => context_for(&element.upgrade().ok_or(cudaipc::Error::Interrupted)?, device),
        };
        let options = SubscriberOptions {
            context: Some(Arc::new(context)),
            ..settings.subscriber_options()?
        };
        let window = options.window;
        if window < settings.get::<u32>("buffer-size") {
            bus::warn(source, format_args!("buffer-size counts as {window}, which is the most"));
        }
        let mut subscriber = Subscriber::new(&settings.address().parse()?, options)?;
        subscriber.set_silence_timeout(settings.silence_timeout());
        subscriber.set_ignore_eos(settings.get("ignore-eos"));
        let max_rate = Some(settings.get("max-rate")).filter(|rate| *rate != 0.0);
        subscriber.set_max_rate(max_rate)?;
        subscriber.set_wait_on(settings.get::<WaitOn>("wait-on").into());
        let results = settings.results()?;
        subscriber.set_results(results.clone())?;
        source.src_pad().mark_reconfigure();
        Ok(Self {
            subscriber,
            downstream: Downstream::new(source.src_pad().clone()),
            io_mode: settings.get("io-mode"),
            device: chosen,
            window,
            buffers_left: source.property::<i32>("num-buffers").try_into().ok(),
            offers: Offers::default(),
            output: None,
            annotator: None,
            pictures: 0,
            media: settings.get("media"),
            media_output: None,
            results,
            pushed: VecDeque::new(),
            end: None,
            has_converted: false,
            max_rate,
            timeline: if source.is_live() {
                Timeline::Live(Live::default())
            } else {
                Timeline::Recorded(Recorded::default())
            },
            is_first_of_publisher: true,
            is_discontinuous: true,
            has_ended: false,
            warned: HashSet::new(),
            left_behind: LeftBehind::default(),
        })
    }

    pub fn interrupter(&self) -> cudaipc::Interrupter {
        self.subscriber.interrupter()
    }

    /// Lets downstream's GPU work run on, and tells of the frames that it may find incomplete.
    pub fn stop(&mut self, source: &CudaIpcSrc) {
        for notice in self.subscriber.stop_waiting() {
            self.note(source, &notice);
        }
    }

    /// Handles one item, and tells whether the task should go on.
    pub fn advance(&mut self, source: &CudaIpcSrc, pending: Pending) -> bool {
        if pending.was_flushed {
            // The flush may have kept new caps from the pad.
            (self.has_ended, self.is_discontinuous, self.output) = (false, true, None);
            (self.media_output, self.end) = (None, None);
        }
        if pending.has_new_addresses
            && let Err(error) = self.switch(source)
        {
            bus::warn(source, format_args!("the source goes on as it was: {error}"));
        }
        if pending.has_new_addresses || pending.was_paused || pending.was_flushed {
            // The count starts again, since a time in which the source did not read is no silence.
            let timeout = source.imp().settings.lock().unwrap().silence_timeout();
            self.subscriber.set_silence_timeout(timeout);
        }
        if pending.wants_key_frame {
            self.subscriber.request_key_frame();
        }
        if let Timeline::Live(live) = &mut self.timeline {
            if pending.was_flushed {
                live.note_flush();
            }
            if pending.was_paused && self.subscriber.delivery() == Some(Delivery::Latest) {
                live.note_resume();
            }
        }
        if self.has_ended {
            return false;
        }
        pending.events.into_iter().for_each(|event| self.downstream.send(event));
        let is_over = pending.eos.is_some() || self.buffers_left == Some(0);
        let outcome = if is_over { Err(FlowError::Eos.into()) } else { self.receive(source) };
        self.update_statistics(source);
        let Err(error) = outcome else { return true };

        let pad = source.src_pad();
        match error {
            Error::Core(cudaipc::Error::Interrupted) => return true,
            Error::Flow(FlowError::NotNegotiated) if pad.needs_reconfigure() => return true,
            Error::Flow(FlowError::Flushing) => return false,
            _ => gst::debug!(CAT, obj = source, "ending the stream: {:?}", error.to_string()),
        }
        // Nothing is read from here on, which would stall a lossless publisher.
        self.subscriber.disconnect();
        self.stop(source);
        self.has_ended = true;
        match error {
            Error::Flow(FlowError::Eos) => {}
            Error::Flow(flow) => gst::element_error!(
                source,
                gst::StreamError::Failed,
                ("Internal data stream error."),
                ["streaming stopped, reason {flow}"]
            ),
            error => drop(error.post(source)),
        }
        self.downstream.push_waiting();
        self.downstream.push(pending.eos.unwrap_or_else(gst::event::Eos::new));
        false
    }

    /// Follows the properties that may change while playing.
    fn switch(&mut self, source: &CudaIpcSrc) -> Result<()> {
        let settings = source.imp().settings.lock().unwrap().clone();
        let (address, results) = (settings.address().parse()?, settings.results()?);
        if results != self.results {
            self.subscriber.set_results(results.clone())?;
            self.results = results;
        }
        if address != *self.subscriber.address() {
            gst::info!(CAT, obj = source, "switching to {address}");
            self.subscriber.set_address(&address);
            if let Timeline::Recorded(recorded) = &mut self.timeline {
                recorded.note_switch();
            }
        }
        Ok(())
    }

    fn receive(&mut self, source: &CudaIpcSrc) -> Result<()> {
        self.negotiate(source)?;
        gst::trace!(CAT, obj = source, "waiting for the publisher");
        match self.subscriber.recv(None)? {
            Item::Frame(frame) => self.push_frame(source, frame)?,
            Item::Event(event) => self.forward(source, &event),
            Item::Notice(notice) => self.note(source, &notice),
            Item::End => {
                // This counts the frames that were missed at the end.
                self.subscriber.disconnect();
                return Err(FlowError::Eos.into());
            }
        }
        Ok(())
    }

    fn update_statistics(&self, source: &CudaIpcSrc) {
        source.imp().status.lock().unwrap().update(&self.subscriber);
    }

    fn warn_once(&mut self, source: &CudaIpcSrc, text: &'static str) {
        if self.warned.insert(text) {
            bus::warn(source, text);
        }
    }

    /// Tells the publisher what downstream takes, whenever that may have changed.
    fn negotiate(&mut self, source: &CudaIpcSrc) -> Result<()> {
        if source.src_pad().check_reconfigure() {
            let offers = Offers::query(source);
            self.has_converted &= offers == self.offers;
            let converts = self.io_mode != IoMode::Import && conversion::can_meet(&offers);
            let accepts = offers.accepts(self.max_rate.map(|_| "framerate").as_slice());
            gst::debug!(CAT, obj = source, "downstream takes {accepts}; can convert: {converts}");
            (self.offers, self.output) = (offers, None);
            // In this order the publisher never sees a request that it would refuse in between.
            if converts {
                self.subscriber.set_converts(true);
            }
            self.subscriber.set_accepts(accepts)?;
            self.subscriber.set_converts(converts);
        }
        Ok(())
    }

    fn note(&mut self, source: &CudaIpcSrc, notice: &SubscriberNotice) {
        if let SubscriberNotice::Connected(_) = notice {
            (self.is_discontinuous, self.is_first_of_publisher) = (true, true);
            match &mut self.timeline {
                Timeline::Live(live) => live.note_publisher(),
                Timeline::Recorded(recorded) => {
                    if let Some(segment) = recorded.note_publisher() {
                        self.downstream.set_segment(segment);
                    }
                }
            }
        }
        self.update_statistics(source);
        let is_meant = |pushed: u64| matches!(notice, SubscriberNotice::Incomplete { sequence, .. } if *sequence == pushed);
        report::tell(
            source,
            notice,
            self.pushed.iter().find(|it| is_meant(it.0)).and_then(|it| it.1),
        );
    }

    fn forward(&mut self, source: &CudaIpcSrc, event: &cudaipc::Event) {
        use ForwardedEvent::*;

        gst::debug!(CAT, obj = source, "received a {:?} event", event.name);
        let left_behind = &mut |name: &str| self.left_behind.note(source, name);
        let Some(forwarded) = ForwardedEvent::from_core(event, left_behind) else {
            return left_behind(&format!("the event {}", event.name));
        };
        let downstream = &mut self.downstream;
        self.is_discontinuous |= matches!(forwarded, Flush { .. });
        match (forwarded, &mut self.timeline) {
            (StreamStart { id, flags }, _) => downstream.start_stream(&id, flags),
            (Segment(segment), Timeline::Live(live)) => live.set_segment(segment),
            (Segment(it), Timeline::Recorded(recorded)) => {
                downstream.set_segment(recorded.segment(it))
            }
            (Tags(tags), _) => downstream.send(gst::event::Tag::new(tags)),
            (Gap { start, duration, origin }, timeline) => {
                let (pts, duration) = (Some(start.nseconds()), duration.map(ClockTime::nseconds));
                let latency = source.imp().status.lock().unwrap().publisher_latency;
                let mut timing = Timing { pts, duration, origin, latency, ..Timing::default() };
                if let Timeline::Live(live) = timeline {
                    let picture = Content::Picture { may_drop: false };
                    let content = self.media_output.as_ref().map_or(picture, MediaOutput::content);
                    let stamped = live.stamp(source.upcast_ref(), timing, cudaipc::now(), content);
                    timing = stamped.unwrap_or_default();
                }
                if let Some(gap) = clock_time(timing.pts).map(gst::event::Gap::builder) {
                    downstream.send(gap.duration(clock_time(timing.duration)).build());
                }
            }
            // A live timeline goes on, so what downstream has of it stays valid.
            (Flush { .. }, Timeline::Live(_)) => {}
            (Flush { resets_time }, Timeline::Recorded(recorded)) => {
                if resets_time {
                    *recorded = Recorded::default();
                }
                downstream.flush(resets_time);
            }
            (Custom(type_, mut structure), timeline) => {
                if let Timeline::Live(live) = timeline {
                    live.convert_event(&mut structure);
                }
                downstream.send(events::custom(type_, structure));
            }
        }
    }

    fn push_frame(&mut self, source: &CudaIpcSrc, mut frame: Frame) -> Result<()> {
        let (pad, sequence, original) = (source.src_pad(), frame.sequence(), *frame.timing());
        let published = frame.published();
        self.is_discontinuous |= frame.dropped() > 0;
        let timing = match self.prepare_output(source, &frame) {
            Ok(true) => self.stamp(source, &frame),
            Ok(false) => return self.subscriber.decline(frame).map_err(conversion::advise),
            Err(error) => {
                self.subscriber.skip(frame);
                return Err(error);
            }
        };
        let Some(timing) = timing else {
            gst::debug!(CAT, obj = source, "dropping frame {sequence}: its time has passed");
            if frame.dropped() > 0 && self.output.is_some() {
                self.warn_once(source, TIME_HAS_PASSED);
            }
            self.subscriber.skip(frame);
            return Ok(());
        };

        let ((identity, mut metas), (mut buffer, copied)) =
            if let Some((output, ..)) = &mut self.output {
                let made = (output.metas(&mut frame)?, output.buffer(frame)?);
                self.subscriber.set_waiting_readers(output.waiting_readers());
                made
            } else {
                self.bridge_missed_media(&frame, clock_time(timing.pts))?;
                let output = self.media_output.as_ref().expect("there is one output or the other");
                let about = (frame.identity(), frame.take_metas());
                let (buffer, copied) = output.buffer(frame, self.io_mode)?;
                (about, (buffer, [copied, None]))
            };
        for reason in copied.into_iter().flatten() {
            gst::debug!(CAT, obj = source, "copied frame {sequence}: {}", reason.name);
            let is_first = source.imp().status.lock().unwrap().copies.count(reason.name);
            if is_first {
                reason.warn(source);
            }
        }
        let contents = buffer.make_mut();
        if let Timeline::Live(live) = &self.timeline {
            meta::convert_times(&mut metas, |time| live.convert(time));
        }
        let left_behind = &mut |name: &str| self.left_behind.note(source, name);
        if !self.results.addresses.is_empty() {
            meta::merge_analytics(&mut metas, left_behind);
        }
        meta::apply(&metas, contents, left_behind);
        IdentityMeta::add(contents, identity);
        set_times(source.upcast_ref(), contents, &timing, &original);
        if self.output.is_some() {
            if let Some(annotator) = &self.annotator {
                annotator.annotate(contents, &metas, identity, self.pictures, left_behind);
                if annotator.withholds(&metas) {
                    self.warn_once(source, deepstream::MIXED_INPUTS);
                }
            }
            // In any memory, since a converter may bring the frame to a muxer.
            deepstream::report_latency(source.upcast_ref(), contents, self.pictures, published);
            self.pictures = self.pictures.wrapping_add(1);
        }
        if std::mem::take(&mut self.is_discontinuous) {
            contents.set_flags(BufferFlags::DISCONT);
        }

        let end = buffer.pts().map(|pts| pts.saturating_add(buffer.duration().unwrap_or_default()));
        self.end = end;
        self.pushed.truncate(cudaipc::limits::WINDOW as usize);
        self.pushed.push_front((sequence, buffer.pts()));
        let mut status = source.imp().status.lock().unwrap();
        status.update(&self.subscriber);
        status.position = self.downstream.segment.to_stream_time(end).or(status.position);
        drop(status);
        self.downstream.push_waiting();
        gst::trace!(CAT, obj = source, "pushing frame {sequence} as {buffer:?}");
        self.buffers_left = self.buffers_left.map(|left| left - 1);
        Ok(pad.push(buffer).map(drop)?)
    }

    /// Pushes what stands for the media that came before `frame`: its headers, or a gap in sound.
    fn bridge_missed_media(&mut self, frame: &Frame, pts: Option<ClockTime>) -> Result<()> {
        let Some(output) = &mut self.media_output else { return Ok(()) };
        for header in output.missed_headers(frame) {
            self.downstream.push_header(header)?;
        }
        let gap = self.end.zip(pts).filter(|(end, pts)| self.is_discontinuous && end < pts);
        if let Some((end, pts)) = gap.filter(|_| output.content() == Content::Sound) {
            self.downstream.send(gst::event::Gap::builder(end).duration(pts - end).build());
        }
        Ok(())
    }

    /// Negotiates for such frames if they are new, and tells whether downstream takes them.
    fn prepare_output(&mut self, source: &CudaIpcSrc, frame: &Frame) -> Result<bool> {
        self.negotiate(source)?;
        let (pad, format, context) = (source.src_pad(), frame.format(), frame.context());
        if let Some(media) = format.as_media() {
            if self.media != Media::Any {
                let name = media.name();
                return Err(Error::Format(format!(
                    "the publisher sends {name}; set media=any to get it"
                )));
            } else if self.media_output.as_ref().is_none_or(|it| it.media != *media) {
                let output = MediaOutput::new(media)?;
                if !pad.peer_query_accept_caps(&output.caps) {
                    return Err(Error::Format(format!(
                        "downstream does not take {format}; put a parser or a converter after the \
                         source, and if it feeds a muxer, name the muxer's pad"
                    )));
                }
                self.downstream.set_caps(&output.caps);
                (self.output, self.media_output) = (None, Some(output));
            }
        } else if !self
            .output
            .as_ref()
            .is_some_and(|it| it.1 == *format && it.2.as_ref() == context)
        {
            (self.output, self.media_output) = (None, None);
            let Some(Plan { mut caps, converts }) = self.plan(pad, frame)? else {
                return Ok(false);
            };
            let own = context.map(Context::device);
            let (mut device, is_nvmm) = (self.device.or(own), Feature::of(&caps) == Feature::Nvmm);
            if is_nvmm {
                let it =
                    deepstream::locate(pad, &caps, &self.offers, self.io_mode, self.device, own)?;
                (caps, device) = (it.0, Some(it.1));
            }
            gst::debug!(CAT, obj = source, "giving {frame:?} as {caps}; converting: {converts}");
            self.downstream.set_caps(&caps);
            let (video, contexts) = (VideoCaps::from_caps(&caps)?, &source.imp().contexts);
            self.annotator = is_nvmm.then(|| Annotator::new(source.upcast_ref(), pad, &video.info));
            let output = Output::new(video, self.io_mode, converts, pad, contexts, device)?;
            self.output = Some((output, format.clone(), context.cloned()));
        }
        if pad.pad_flags().contains(gst::PadFlags::FLUSHING) {
            (self.output, self.media_output) = (None, None);
            return Err(FlowError::Flushing.into());
        }
        Ok(true)
    }

    /// How to give downstream such frames, or `None` if only the publisher can help.
    fn plan(&mut self, pad: &gst::Pad, frame: &Frame) -> Result<Option<Plan>> {
        let mut theirs = caps::of_format(frame.format())?;
        if let Some(rate) = self.max_rate {
            conversion::limit_rate(&mut theirs, rate, &self.offers)?;
        }
        let fitting = self.offers.choose(pad, &theirs, frame.memory().is_on_gpu());
        if self.io_mode == IoMode::Import {
            return Ok(fitting.map(Plan::lending));
        }
        let kept = pad.current_caps().filter(|_| self.has_converted || fitting.is_none());
        let kept = kept.map(|caps| caps::without_local_fields(&caps));
        let plan = conversion::plan(frame, &theirs, fitting, kept, &self.offers)?;
        self.has_converted |= plan.as_ref().is_some_and(|plan| plan.converts);
        Ok(plan)
    }

    /// The frame's times on our timeline, or `None` if there is no place for it.
    fn stamp(&mut self, source: &CudaIpcSrc, frame: &Frame) -> Option<Timing> {
        let (element, timing) = (source.upcast_ref(), *frame.timing());
        let is_first = std::mem::take(&mut self.is_first_of_publisher);
        let live = match &mut self.timeline {
            Timeline::Live(live) => live,
            Timeline::Recorded(recorded) => {
                if let Some(segment) = recorded.close_gap(&timing) {
                    self.downstream.set_segment(segment);
                }
                let start = recorded.note_frame(&timing).filter(|_| is_first);
                let now = || source.current_running_time().unwrap_or_default();
                let is_clocked = |it: &gst::Element| {
                    it.downcast_ref::<gst_base::BaseSink>().is_some_and(|sink| sink.is_sync())
                };
                if start.is_some_and(|it| Duration::from(it.saturating_sub(now())) > MOST_LEAD)
                    && pipeline::has_other(element, is_clocked)
                {
                    self.warn_once(source, JOINED_LATE);
                }
                return Some(timing);
            }
        };
        let may_drop = self.subscriber.delivery() == Some(Delivery::Latest);
        let content =
            self.media_output.as_ref().map_or(Content::Picture { may_drop }, MediaOutput::content);
        let timing = live.stamp(element, timing, frame.published(), content)?;
        if live.lead > MOST_LEAD {
            self.warn_once(source, UNPACED);
        }

        let mut status = source.imp().status.lock().unwrap();
        let has_changed =
            std::mem::replace(&mut status.publisher_latency, timing.latency) != timing.latency;
        // Frames wait here for as long as the rest of the pipeline's latency keeps them from a sink.
        let wait = status.pipeline_latency.saturating_sub(timing.latency);
        drop(status);
        self.subscriber.set_patience(SubscriberOptions::PATIENCE + wait);
        if has_changed {
            gst::debug!(CAT, obj = source, "the publisher's latency is {:?}", timing.latency);
            report::announce_latency(source);
        }
        // With a long enough queue downstream, frames do not wait here and the window is no limit.
        let window = Duration::from_nanos(timing.duration.unwrap_or(0)).saturating_mul(self.window);
        let waited = self.subscriber.stats().latency;
        let results = self.results.timeout.filter(|_| !self.results.addresses.is_empty());
        if frame.dropped() > 0
            && self.output.is_some()
            && wait + results.unwrap_or_default() > window.max(SubscriberOptions::PATIENCE)
            && waited > window / 2
        {
            self.warn_once(source, SMALL_WINDOW);
        }
        Some(timing)
    }
}
