//! One run of the sink, from PAUSED back to READY: its publisher, and its streaming thread's work.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use cudaipc::unstable::Supply;
use cudaipc::{
    Access, Event, Explain, Outgoing, Permit, Publisher, PublisherOptions, PublisherStatus, Remedy,
};
use gst::prelude::*;
use gst_base::BaseSink;
use gst_base::prelude::*;

use super::batch::Part;
use super::failure::{Failure, Watch};
use super::intake::Intake;
use super::media::{self, MediaIntake};
use super::negotiation::{Negotiation, Restriction};
use super::waits::PrerollLock;
use super::{CAT, CudaIpcSink, clock, report};
use crate::bus::{self, Error, LeftBehind, Result};
use crate::caps::{self, Feature, VideoCaps};
use crate::enums::{Delivery, IpcMode, Media};
use crate::events::ForwardedEvent;
use crate::memory::context::{Contexts, chosen_device};
use crate::memory::{gstcuda, nvmm, pool};
use crate::meta;
use crate::pipeline;
use crate::source::timeline::is_original_timestamp;

const NO_IDENTITY: &str = "dropping the results of frames that have no id. With metas-only=true the \
    frames must come from rscudaipcsrc, through elements that keep metas, and a batch needs %u in \
    the address";

pub struct Run {
    pub publisher: Publisher,
    pub restriction: Restriction,
    pub clock: clock::Clock,
    pub failure: Failure,
    _watch: Option<Watch>,
    supply: Arc<Supply>,
    device_id: i32,
    delivery: Delivery,
    media: Media,
    is_metas_only: bool,
    left_behind: Mutex<LeftBehind>,
    stream: Mutex<Stream>,
}

/// What the streaming thread keeps.
struct Stream {
    content: Option<Content>,
    intake: Intake,
    negotiation: Negotiation,
    /// The subscribers that the first frame waits for, and whether they have come.
    awaited: usize,
    has_subscribers: bool,
    /// What is yet to be published. While the sink waits behind a `tee`, the other branches run dry
    /// and could not preroll. So for each pause it keeps one more buffer here, and takes the next.
    backlog: VecDeque<Item>,
    /// No buffer has been rendered since a flush.
    follows_flush: bool,
    /// The buffer that was published as it prerolled.
    prerolled: Option<gst::Buffer>,
}

/// What the present caps are for.
#[allow(clippy::large_enum_variant, reason = "there is one for each sink")]
enum Content {
    Video(VideoCaps),
    Media(MediaIntake),
}

enum Item {
    Buffer(gst::Buffer),
    Event(gst::Event),
}

impl Item {
    fn survives_flush(&self) -> bool {
        matches!(self, Self::Event(it) if it.is_sticky() && it.type_() != gst::EventType::Eos)
    }
}

impl Run {
    /// Starts a run with the sink's present properties, and has `keep` put it where the sink looks.
    pub fn open(
        sink: &CudaIpcSink,
        address: &str,
        may_renegotiate: bool,
        keep: impl FnOnce(Arc<Self>),
    ) -> Result<Arc<Self>> {
        let (kind, device_id) =
            (sink.property::<IpcMode>("ipc-mode").kind(), sink.property::<i32>("cuda-device-id"));
        let needs_gpu = kind.is_some_and(|kind| kind.is_on_gpu());
        chosen_device(if needs_gpu { device_id.max(0) } else { device_id })?;
        let delivery: Delivery = sink.property("delivery");
        let seconds: f64 = sink.property("stall-timeout");
        if delivery == Delivery::Latest && seconds > 0.0 {
            bus::warn(sink, "stall-timeout has no effect, since delivery=latest never waits");
        }
        // The handlers of the very first notice must find the run, so they wait for it.
        let opened = Arc::new(Once::new());
        let options = PublisherOptions {
            delivery: delivery.into(),
            stall_timeout: Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero()),
            access: Access {
                permissions: sink.property("permissions"),
                ..Access::parse(None, sink.property::<Option<String>>("group").as_deref())?
            },
            negotiates: true,
            on_notice: Some(report::listener(sink, opened.clone())),
        };
        let publisher = Publisher::bind(&address.parse()?, options)?;
        publisher.set_downloads(sink.property("allow-copy"));
        publisher.set_interrupted(true);
        let supply = Arc::new(Supply::new(&publisher, kind, device_id.max(0) as u32));
        let (restriction, failure) = (Restriction::default(), Failure::default());
        let stream = Stream {
            content: None,
            intake: Intake::new(sink.upcast_ref(), supply.clone()),
            negotiation: Negotiation::new(restriction.clone(), may_renegotiate),
            awaited: sink.property::<u32>("wait-for-subscribers") as usize,
            has_subscribers: false,
            backlog: VecDeque::new(),
            follows_flush: false,
            prerolled: None,
        };
        let run = Self {
            _watch: failure.watch(sink.upcast_ref()),
            clock: clock::Clock::default(),
            media: sink.property("media"),
            is_metas_only: sink.property("metas-only"),
            left_behind: Mutex::default(),
            stream: Mutex::new(stream),
            publisher,
            restriction,
            failure,
            supply,
            device_id,
            delivery,
        };
        let run = Arc::new(run);
        keep(run.clone());
        opened.call_once(|| {});
        Ok(run)
    }

    /// Frees the address at once, whoever else still has the run, and gives the last statistics.
    pub fn close(&self) -> PublisherStatus {
        self.tell_failure();
        let status = self.publisher.status();
        self.publisher.close();
        status
    }

    /// Tells the subscribers if the stream has failed, and gives whether it has.
    fn tell_failure(&self) -> bool {
        let reason = self.failure.0.lock().unwrap().clone();
        reason.inspect(|reason| self.publisher.fail(reason)).is_some()
    }

    /// Proposes a pool whose buffers need no copy, if there can be one.
    pub fn propose(
        &self,
        sink: &BaseSink,
        contexts: &Contexts,
        query: &mut gst::query::Allocation,
    ) -> Result<()> {
        self.restriction.note_renegotiation();
        let (caps, needs_pool) = query.get_owned();
        let caps = caps.ok_or(gst::FlowError::NotNegotiated)?;
        if caps::is_other_media(&caps) {
            return Ok(());
        }
        let video = VideoCaps::from_caps(&caps)?;
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        let needs_pool = needs_pool && !self.is_metas_only;
        let can_wrap = || gstcuda::can_wrap() && gstcuda::can_allocate(video.info.name());
        let context = match video.feature {
            Feature::Cuda if needs_pool && can_wrap() => {
                Some(contexts.ensure(sink.sink_pad(), chosen_device(self.device_id)?)?)
            }
            Feature::System if needs_pool => None,
            _ => return Ok(()),
        };
        let allocator = self.supply.allocator(context.as_ref().map(|context| &context.core))?;
        let (kind, element) = (allocator.kind(), sink.upcast_ref::<gst::Element>().downgrade());
        if context.as_ref().map_or(kind.is_on_host(), |_| kind.is_on_gpu()) {
            gst::debug!(CAT, obj = sink, "proposing a pool of {kind} memory for {}", video.caps);
            let origin = pool::Origin { element, supply: self.supply.clone(), allocator, context };
            let pool = pool::new(origin, &video)?;
            let size = pool.config().params().map_or(0, |(_, size, ..)| size);
            query.add_allocation_pool(Some(&pool), size, 0, 0);
        }
        Ok(())
    }

    /// Publishes the frame at which a paused sink has been left by a seek, if that needs no wait.
    pub fn preroll(&self, sink: &BaseSink, buffer: &gst::Buffer) -> Result<()> {
        let stream = &mut *self.stream.lock().unwrap();
        if stream.follows_flush
            && stream.backlog.is_empty()
            && stream.prerolled.as_ref().is_none_or(|it| it.as_ptr() != buffer.as_ptr())
            && self.publisher.subscriber_count() >= stream.awaited
            && let Ok(permit) = self.publisher.reserve(None)
        {
            stream.prerolled = Some(buffer.clone());
            self.publish(sink, stream, permit, buffer)?;
        }
        Ok(())
    }

    pub fn render(&self, lock: &PrerollLock, buffer: &gst::Buffer) -> Result<()> {
        let stream = &mut *self.stream.lock().unwrap();
        stream.follows_flush = false;
        if stream.prerolled.take().is_none_or(|it| it.as_ptr() != buffer.as_ptr()) {
            stream.backlog.push_back(Item::Buffer(buffer.clone()));
        }
        self.drain(lock, stream, true)
    }

    /// Handles an event that is in order with the buffers.
    pub fn event(&self, lock: &PrerollLock, event: &gst::Event) -> Result<()> {
        let stream = &mut *self.stream.lock().unwrap();
        let (sink, is_first) = (lock.sink(), stream.content.is_none());
        stream.backlog.push_back(Item::Event(event.clone()));
        self.drain(lock, stream, event.type_() != gst::EventType::Eos)?;
        if is_first && matches!(event.type_(), gst::EventType::StreamStart | gst::EventType::Caps) {
            // Waiting before upstream chooses its caps lets even the first frame be made as the
            // subscribers want it. But behind a `tee`, other sinks could not preroll meanwhile.
            if stream.awaited > 0 && pipeline::is_only(sink.upcast_ref(), gst::ElementFlags::SINK) {
                self.await_subscribers(lock, stream, false)?;
            }
            // Those who can convert leave the choice until all who are awaited have a say.
            let requests = self.publisher.requests();
            match &stream.content {
                _ if self.is_metas_only => {}
                _ if requests.len() < stream.awaited && requests.iter().all(|it| it.converts) => {}
                Some(Content::Video(it)) => {
                    stream.negotiation.review(&self.publisher, sink.sink_pad(), &it.caps)
                }
                None if self.media == Media::Video => {
                    stream.negotiation.suggest(&self.publisher, sink.sink_pad())
                }
                None | Some(Content::Media(_)) => {}
            }
        }
        Ok(())
    }

    /// Handles an event that must not wait: a flush, or one that overtakes the buffers.
    pub fn event_now(&self, sink: &BaseSink, event: &gst::Event) -> Result<()> {
        if event.type_() == gst::EventType::FlushStop {
            let mut stream = self.stream.lock().unwrap();
            stream.backlog.retain(Item::survives_flush);
            (stream.follows_flush, stream.prerolled) = (true, None);
            *self.failure.0.lock().unwrap() = None;
        }
        self.forward(sink, event, |event| Ok(self.publisher.send_event_now(event)?))
    }

    /// Publishes the backlog. With `yields`, a pause may leave some of it for the next call.
    fn drain(&self, lock: &PrerollLock, stream: &mut Stream, yields: bool) -> Result<()> {
        while let Some(item) = stream.backlog.pop_front() {
            let outcome = match &item {
                Item::Buffer(buffer) => self.send_buffer(lock, stream, buffer, yields),
                Item::Event(event) => self.send_event(lock, stream, event),
            };
            match outcome {
                Err(Error::Core(cudaipc::Error::Interrupted)) => {
                    gst::debug!(CAT, obj = lock.sink(), "keeping a buffer until after the pause");
                    stream.backlog.push_front(item);
                    break;
                }
                Err(Error::Flow(flow @ gst::FlowError::Flushing)) if item.survives_flush() => {
                    stream.backlog.push_front(item);
                    return Err(flow.into());
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn await_subscribers(
        &self,
        lock: &PrerollLock,
        stream: &mut Stream,
        yields: bool,
    ) -> Result<()> {
        let (publisher, awaited) = (&self.publisher, stream.awaited);
        if awaited > 0 && !stream.has_subscribers {
            gst::info!(CAT, obj = lock.sink(), "waiting for {awaited} subscribers");
            lock.wait(publisher, yields, || publisher.wait_for_subscribers(awaited, None))?;
            stream.has_subscribers = true;
        }
        Ok(())
    }

    fn send_buffer(
        &self,
        lock: &PrerollLock,
        stream: &mut Stream,
        buffer: &gst::Buffer,
        yields: bool,
    ) -> Result<()> {
        let sink = lock.sink();
        self.await_subscribers(lock, stream, yields)?;
        if std::mem::take(&mut stream.awaited) > 0 {
            clock::make_up_for_wait(sink, buffer);
            // The pipeline may have asked while upstream had no caps, and so no answer.
            let _ = sink.post_message(gst::message::Latency::builder().src(sink).build());
        }
        let permit = lock.wait(&self.publisher, yields, || self.publisher.reserve(None))?;
        self.publish(sink, stream, permit, buffer)
    }

    fn publish(
        &self,
        sink: &BaseSink,
        stream: &mut Stream,
        permit: Permit,
        buffer: &gst::Buffer,
    ) -> Result<()> {
        use Remedy::{FreeGpuMemory, FreeHostMemory, RaiseDescriptorLimit};

        match self.frame(sink, stream, buffer) {
            Ok(Some(frame)) => _ = permit.publish(frame)?,
            Ok(None) => self.publisher.count_drop(),
            Err(Error::Core(error))
                if self.delivery == Delivery::Latest
                    && matches!(
                        error.remedy(),
                        Some(FreeGpuMemory | FreeHostMemory | RaiseDescriptorLimit)
                    ) =>
            {
                self.publisher.count_drop();
                self.warn_once(sink, &format!("dropping frames while this lasts: {error}"));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// What to publish for `buffer`, unless it has to be dropped.
    fn frame(
        &self,
        sink: &BaseSink,
        stream: &mut Stream,
        buffer: &gst::Buffer,
    ) -> Result<Option<Outgoing>> {
        let content = stream.content.as_mut().ok_or(gst::FlowError::NotNegotiated)?;
        let publisher = &self.publisher;
        let timing = self.clock.timing(sink, buffer, matches!(content, Content::Media(_)));
        let (mut metas, identity) = meta::read(buffer, &mut |name| self.leave_behind(sink, name));
        metas.extend(nvmm::owner::<Part>(buffer).into_iter().flat_map(|it| it.metas.clone()));
        let frame = match (content, identity) {
            (_, None) if self.is_metas_only => {
                self.warn_once(sink, NO_IDENTITY);
                return Ok(None);
            }
            (content, Some(identity)) if self.is_metas_only => {
                metas.retain(|meta| !is_original_timestamp(meta));
                let picture = match content {
                    Content::Video(video) => video.format.picture(),
                    Content::Media(_) => None,
                };
                return Ok(Some(self.supply.results_of(identity, picture, timing, metas)?));
            }
            (Content::Video(video), _) => {
                stream.negotiation.review(publisher, sink.sink_pad(), &video.caps);
                stream.intake.take(sink.upcast_ref(), publisher, buffer, video)?.with_timing(timing)
            }
            (Content::Media(intake), _) => {
                if timing.is_delta() {
                    media::pass_on_key_frame_request(publisher, sink.sink_pad());
                }
                intake.take(publisher, &self.supply, buffer, timing)?
            }
        };
        Ok(Some(identity.into_iter().fold(frame.with_metas(metas), Outgoing::with_identity)))
    }

    fn send_event(
        &self,
        lock: &PrerollLock,
        stream: &mut Stream,
        event: &gst::Event,
    ) -> Result<()> {
        let (sink, publisher) = (lock.sink(), &self.publisher);
        match event.view() {
            gst::EventView::Caps(event) => {
                self.restriction.note_renegotiation();
                stream.intake.forget_surfaces();
                let caps = event.caps_owned();
                caps::fields_left_behind(&caps).iter().for_each(|it| self.leave_behind(sink, it));
                // What lies before the segment may be needed to decode what is in it.
                sink.set_drop_out_of_segment(!caps::is_other_media(&caps));
                stream.content = Some(if caps::is_other_media(&caps) {
                    Content::Media(MediaIntake::new(sink.upcast_ref(), &caps)?)
                } else {
                    Content::Video(VideoCaps::from_caps(&caps)?)
                });
            }
            // The application has replaced or restarted what failed.
            gst::EventView::StreamStart(_) if stream.content.is_some() => {
                *self.failure.0.lock().unwrap() = None
            }
            gst::EventView::Eos(_) if !self.tell_failure() => {
                lock.preroll()?;
                self.await_subscribers(lock, stream, false)?;
                lock.wait(publisher, false, || publisher.finish(None))?;
            }
            _ => {}
        }
        self.forward(sink, event, |it| {
            lock.wait(publisher, false, || publisher.send_event(it.clone()))
        })
    }

    fn forward(
        &self,
        sink: &BaseSink,
        event: &gst::Event,
        send: impl FnOnce(Event) -> Result<()>,
    ) -> Result<()> {
        let Some(mut event) = ForwardedEvent::from_gst(event) else { return Ok(()) };
        let restart = |obsolete| self.publisher.restart(|key| Some(key) == obsolete);
        match &mut event {
            ForwardedEvent::StreamStart { .. } => restart(Some(Event::STREAM_TAGS_KEY)),
            ForwardedEvent::Segment(_) => restart(None),
            ForwardedEvent::Flush { .. } => restart(Some(Event::SEGMENT_KEY)),
            ForwardedEvent::Gap { start, origin, .. } => *origin = self.clock.origin(sink, *start),
            ForwardedEvent::Tags(_) | ForwardedEvent::Custom(..) => {}
        }
        match event.to_core().map(send) {
            None | Some(Err(Error::Core(cudaipc::Error::Invalid(_)))) => {
                self.leave_behind(sink, &event.describe());
                Ok(())
            }
            Some(outcome) => outcome,
        }
    }

    pub fn warn_once(&self, sink: &BaseSink, text: &str) {
        if self.left_behind.lock().unwrap().is_new(text) {
            bus::warn(sink, text);
        }
    }

    pub fn leave_behind(&self, sink: &BaseSink, name: &str) {
        if self.left_behind.lock().unwrap().is_new(name) {
            LeftBehind::warn(sink, name);
        }
    }
}
