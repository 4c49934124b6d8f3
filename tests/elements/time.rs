//! Timestamps: rebased for a live source, and as they were for one that is not.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use gst::{BufferFlags, ClockTime, SeekFlags};
use gst_base::prelude::*;
use gst_video::VideoBufferFlags;
use gst_video::prelude::*;

use crate::support::{Feed, KEEP, Local, Memory, Socket, on_host_and_gpu, publish_padded, until};

const MS: i64 = 1_000_000;

fn now() -> i64 {
    cudaipc::now().as_nanos() as i64
}

fn original(buffer: &gst::BufferRef) -> Option<ClockTime> {
    let is_ours = |it: &gst::MetaRef<gst::ReferenceTimestampMeta>| {
        it.reference().structure(0).unwrap().has_name("timestamp/x-cudaipc-original")
    };
    buffer.iter_meta().find(is_ours).map(|meta| meta.timestamp())
}

/// A frame as it leaves a source.
#[derive(Clone, Copy, Debug)]
struct Arrival {
    original: ClockTime,
    pts: i64,
    running: i64,
}

fn arrivals(consumer: &Local, source: &str) -> Arc<Mutex<Vec<Arrival>>> {
    consumer.watch(source, |pad, info| {
        let buffer = info.buffer()?;
        let segment = pad.sticky_event::<gst::event::Segment>(0)?;
        let pts = segment.segment().downcast_ref::<ClockTime>()?.to_running_time(buffer.pts())?;
        let running = pad.parent_element()?.current_running_time()?.nseconds() as i64;
        Some(Arrival { original: original(buffer)?, pts: pts.nseconds() as i64, running })
    })
}

fn median(values: impl Iterator<Item = i64>) -> i64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values[values.len() / 2]
}

/// A producer, and a consumer that shows frames by a clock that is decades from the producer's.
struct Show {
    producer: Local,
    consumer: Local,
    /// The timestamps that have reached the sink.
    entries: Arc<Mutex<Vec<ClockTime>>>,
    arrivals: Arc<Mutex<Vec<Arrival>>>,
}

impl Show {
    fn new(memory: Memory, camera: &str, sink: &str) -> (Self, Socket) {
        let socket = Socket::new();
        let producer = memory.pipeline(&format!(
            "{} ! {} {sink}",
            memory.camera(camera),
            socket.lossless_sink()
        ));
        let consumer =
            memory.pipeline(&format!("{} ! {KEEP} sync=true async=true", socket.source()));
        let clock = glib::Object::builder::<gst::SystemClock>()
            .property("clock-type", gst::ClockType::Realtime)
            .build();
        consumer.pipeline.use_clock(Some(&clock));
        let entries = producer.watch("sink", |_, info| info.buffer()?.pts());
        let arrivals = arrivals(&consumer, "source");
        (
            Self { consumer: consumer.started(), producer: producer.started(), entries, arrivals },
            socket,
        )
    }

    /// Waits until `count` frames from `start` on are shown.
    fn shows(&self, start: ClockTime, count: usize) {
        let shown = std::iter::from_fn(|| self.consumer.pull());
        let wanted = shown.filter(|it| original(it.buffer().unwrap()).unwrap() >= start);
        assert_eq!(wanted.take(count).count(), count);
    }

    /// Each frame is stamped after the last, and not for the future.
    fn assert_in_order_and_not_early(&self) {
        let arrivals = self.arrivals.lock().unwrap().clone();
        assert!(arrivals.len() >= 10 && arrivals.is_sorted_by(|a, b| a.pts < b.pts));
        for arrival in &arrivals {
            assert!(arrival.pts <= arrival.running + 2 * MS, "{arrival:?} is early");
        }
    }

    /// Every frame from `start` on is stamped with the moment that it was due at the producer.
    fn assert_true_from(&self, start: ClockTime) {
        self.assert_in_order_and_not_early();
        let sink: gst_base::BaseSink = self.producer.element("sink").downcast().unwrap();
        let segment = sink.segment().downcast::<ClockTime>().unwrap();
        let zero = |pipeline: &gst::Pipeline| {
            let (running, now) = read_clocks(pipeline);
            now - running
        };
        let apart = zero(&self.producer.pipeline) - zero(&self.consumer.pipeline);
        let arrivals = self.arrivals.lock().unwrap().clone();
        for arrival in arrivals.iter().filter(|it| it.original >= start) {
            let due = segment.to_running_time(arrival.original).unwrap().nseconds() as i64;
            let error = arrival.pts - (due + sink.ts_offset() + apart);
            assert!(error.abs() < 3 * MS, "{arrival:?} is off by {error} ns");
        }
    }
}

/// A pipeline's running time and the machine's time, from the closest of a few readings.
fn read_clocks(pipeline: &gst::Pipeline) -> (i64, i64) {
    let read = |_| (now(), pipeline.current_running_time().unwrap().nseconds() as i64, now());
    let (_, running, now) = (0..5).map(read).min_by_key(|it| it.2 - it.0).unwrap();
    (running, now)
}

/// All that a buffer says of its time, with its segment.
fn times(sample: &gst::Sample) -> impl PartialEq + std::fmt::Debug + use<> {
    let it = sample.buffer().unwrap();
    let flags = it.flags() - BufferFlags::TAG_MEMORY;
    (
        sample.segment().cloned(),
        it.pts(),
        it.dts(),
        it.duration(),
        it.offset(),
        it.offset_end(),
        flags,
    )
}

on_host_and_gpu!(
    fn frames_are_shown_promptly_and_at_pace_whatever_the_producers_timeline(memory: Memory) {
        for (camera, sink) in [
            ("is-live=true", "sync=true"),
            ("is-live=true timestamp-offset=3600000000000", "sync=false"),
            ("", "sync=true"),
            ("timestamp-offset=3600000000000", "sync=true ts-offset=-3600000000000"),
        ] {
            let (show, _socket) = Show::new(memory, camera, sink);
            show.shows(ClockTime::ZERO, 20);
            show.assert_true_from(ClockTime::ZERO);
        }
    }

    fn frames_of_an_unpaced_producer_are_not_held_back(memory: Memory) {
        let (show, _socket) = Show::new(memory, "num-buffers=100", "sync=false");
        show.shows(ClockTime::ZERO, 100);
        show.assert_in_order_and_not_early();
    }

    fn a_producers_seeks_and_pauses_do_not_disturb_a_live_consumer(memory: Memory) {
        let (show, _socket) = Show::new(memory, "", "sync=true");
        show.shows(ClockTime::ZERO, 10);
        let hour = ClockTime::from_seconds(3600);
        show.producer.pipeline.seek_simple(SeekFlags::FLUSH, hour).unwrap();
        show.shows(hour, 10);
        show.assert_true_from(hour + 40 * ClockTime::MSECOND);
        show.producer.reach(gst::State::Paused);
        let end_of_pause = now() + 200 * MS;
        until("the producer's running time has fallen behind", || now() > end_of_pause);
        let paused_at = *show.entries.lock().unwrap().last().unwrap();
        show.producer.reach(gst::State::Playing);
        show.shows(paused_at, 10);
        show.assert_true_from(paused_at + ClockTime::NSECOND);
    }

    fn the_latency_is_the_producers_and_the_processing_deadline(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "processing-deadline=7000000");
        let latency = || {
            let mut query = gst::query::Latency::new();
            assert!(consumer.element("source").query(&mut query));
            (query.result().0, query.result().1.mseconds())
        };
        assert_eq!(latency(), (true, 7));
        let producer =
            memory.pipeline(&format!("{} ! {}", memory.camera("is-live=true"), socket.sink()));
        producer.pipeline.set_latency(ClockTime::from_mseconds(100));
        producer.set_state(gst::State::Playing);
        until("the producer's latency is added", || latency() == (true, 107));
        let is_latency =
            |it: gst::MessageView<'_>| matches!(it, gst::MessageView::Latency(_)).then(|| ());
        until("the pipeline is told", || !consumer.messages(is_latency).is_empty());
    }

    fn two_producers_stay_aligned_whatever_their_latencies(memory: Memory) {
        let sockets = [Socket::new(), Socket::new()];
        let consumer = memory.pipeline(&format!(
            "rscudaipcsrc name=a address={} ! fakesink async=false rscudaipcsrc name=b address={} ! fakesink async=false",
            sockets[0], sockets[1]
        ));
        let arrivals = ["a", "b"].map(|source| arrivals(&consumer, source));
        consumer.set_state(gst::State::Playing);
        let producers = sockets.each_ref().map(|socket| {
            let producer = memory.pipeline(&format!(
                "{} ! {} delivery=lossless render-delay=5000000000",
                memory.camera("num-buffers=40"),
                socket.sink()
            ));
            producer.pipeline.set_start_time(ClockTime::NONE);
            producer.reach(gst::State::Paused);
            producer.await_subscribers(1);
            producer
        });
        // Both film the same moments, and one takes 200 ms longer to publish them. The render
        // delay is room for a busy machine to be late in.
        let start = gst::SystemClock::obtain().time() + ClockTime::from_mseconds(50);
        for (producer, latency) in producers.iter().zip([5000, 5200]) {
            producer.pipeline.set_base_time(start);
            producer.pipeline.set_latency(ClockTime::from_mseconds(latency));
            producer.set_state(gst::State::Playing);
        }
        consumer.await_eos();
        let [a, b] = arrivals.map(|it| {
            BTreeMap::from_iter(it.lock().unwrap().iter().map(|it| (it.original, it.pts)))
        });
        assert_eq!((a.len(), b.len()), (40, 40));
        let apart = median(a.iter().map(|(original, pts)| (pts - b[original]).abs()));
        assert!(apart < 3 * MS, "they are {apart} ns apart");
    }

    fn unset_times_stay_unset_and_the_rest_of_a_buffer_survives(memory: Memory) {
        for is_live in [true, false] {
            let socket = Socket::new();
            let consumer = memory.consume(&socket, &format!("is-live={is_live}"));
            let feed = Feed::new(memory, &socket.lossless_sink());
            let time = |it: u64| Some(ClockTime::from_seconds(it));
            let flags = BufferFlags::MARKER | BufferFlags::CORRUPTED;
            let sent =
                [(None, None), (time(5), None), (time(7), time(6)), (None, time(8)), (None, None)];
            for (n, (pts, dts)) in (0..).zip(sent) {
                feed.push_with(n, |buffer| {
                    buffer.set_pts(pts);
                    buffer.set_dts(dts);
                    buffer.set_duration(pts.map(|pts| pts / 100));
                    buffer.set_offset(n.into());
                    buffer.set_offset_end(u64::MAX - u64::from(n));
                    buffer.set_flags(flags);
                    buffer.set_video_flags(VideoBufferFlags::TFF);
                });
                let sample = consumer.pull().unwrap();
                let buffer = sample.buffer().unwrap();
                assert_eq!(
                    (buffer.pts().is_some(), buffer.dts().is_some()),
                    (pts.is_some(), dts.is_some()),
                    "{n}"
                );
                assert!(buffer.video_flags().contains(VideoBufferFlags::TFF));
                assert!(is_live || (buffer.pts(), buffer.dts()) == (pts, dts));
                assert_eq!((original(buffer), buffer.duration()), (pts, pts.map(|pts| pts / 100)));
                assert_eq!(
                    (buffer.offset(), buffer.offset_end()),
                    (n.into(), u64::MAX - u64::from(n))
                );
                assert_eq!(buffer.flags() - BufferFlags::DISCONT - BufferFlags::TAG_MEMORY, flags);
            }
        }
    }

    fn a_source_that_is_not_live_gives_the_uncut_segments_and_times(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "is-live=false");
        let feeds = [socket.lossless_sink(), KEEP.into()].map(|sink| {
            let feed = Feed::new(memory, &sink);
            for (first, rate, base) in [(100, 1.0, 0), (10, 2.0, 1), (500, 0.5, 7)] {
                let mut segment = gst::FormattedSegment::<ClockTime>::new();
                segment.set_start(ClockTime::from_mseconds(20 * first));
                segment.set_stop(ClockTime::from_mseconds(20 * (first + 3)));
                segment.set_position(segment.start());
                segment.set_time(ClockTime::from_seconds(first));
                segment.set_base(ClockTime::from_seconds(base));
                segment.set_rate(rate);
                feed.event(gst::event::Segment::new(&segment));
                for n in first..first + 3 {
                    let flags =
                        if n == first { BufferFlags::DISCONT } else { BufferFlags::empty() };
                    feed.push_with(n as u32, |buffer| buffer.set_flags(flags));
                }
            }
            feed.end();
            feed
        });
        let uncut: Vec<_> = feeds[1].local.samples().iter().map(times).collect();
        assert_eq!(uncut.len(), 9);
        assert_eq!(consumer.samples().iter().map(times).collect::<Vec<_>>(), uncut);
    }
);

#[test]
fn a_file_that_is_muxed_across_the_cut_equals_the_uncut_one() {
    let (socket, camera) =
        (Socket::new(), Memory::Host.camera("num-buffers=20 timestamp-offset=500000000"));
    let mux = format!("videoconvert ! video/x-raw,format=I420 ! avimux ! {KEEP}");
    let bytes = |local: Local| -> Vec<_> {
        local
            .samples()
            .iter()
            .flat_map(|it| it.buffer().unwrap().map_readable().unwrap().to_vec())
            .collect()
    };
    let _producer =
        crate::support::Remote::launch(&format!("{camera} ! {}", socket.lossless_sink()));
    let cut = bytes(Local::play(&format!("{} is-live=false ! {mux}", socket.source())));
    assert!(cut.len() > 20 * 64 * 48 && cut == bytes(Local::play(&format!("{camera} ! {mux}"))));
}

#[test]
fn running_time_carries_on_into_a_publisher_that_sends_no_segment() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "is-live=false");
    Feed::new(Memory::Host, &socket.lossless_sink()).send([49]);
    consumer.pull().unwrap();
    let _publisher = publish_padded(&socket);
    let sample = consumer.pull().unwrap();
    let segment = sample.segment().unwrap().downcast_ref::<ClockTime>().unwrap();
    assert_eq!(segment.to_running_time(sample.buffer().unwrap().pts()), Some(ClockTime::SECOND));
}

#[test]
fn the_wait_for_subscribers_is_not_made_up_for_in_a_burst() {
    let socket = Socket::new();
    let camera = Memory::Host.camera("num-buffers=11");
    let producer = Local::play(&format!("{camera} ! {} sync=true", socket.lossless_sink()));
    until("the whole stream is overdue", || {
        producer.pipeline.current_running_time() > Some(ClockTime::SECOND / 2)
    });
    let joined = now();
    assert_eq!(Memory::Host.consume(&socket, "").samples().len(), 11);
    assert!(now() - joined >= 200 * MS);
}

#[test]
fn a_relay_keeps_the_original_timestamp() {
    let (first, second) = (Socket::new(), Socket::new());
    let consumer = Memory::Host.consume(&second, "");
    let _relay = Local::play(&format!("{} ! {}", first.source(), second.lossless_sink()));
    let feed = Feed::new(Memory::Host, &first.lossless_sink());
    feed.send([50, 100]);
    feed.end();
    let originals: Vec<_> =
        consumer.samples().iter().map(|it| original(it.buffer().unwrap())).collect();
    assert_eq!(originals, [1, 2].map(|it| Some(ClockTime::from_seconds(it))));
}
