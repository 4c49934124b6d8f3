//! The rule for live time, where a publisher or a pipeline makes it hard to keep.

use std::time::Duration;

use cudaipc::{Delivery, Publisher, PublisherOptions, Timing};
use gst::prelude::*;
use gst::{ClockTime, EventView};

use crate::support::{Feed, KEEP, Local, Memory, Socket, assert_mentions, padded, until};

const STEP: Duration = Duration::from_millis(20);

/// A publisher that is not GStreamer, once its first subscriber is there.
fn publisher(socket: &Socket, delivery: Delivery) -> Publisher {
    let options = PublisherOptions { delivery, ..Default::default() };
    let publisher = Publisher::bind(&socket.to_string().parse().unwrap(), options).unwrap();
    publisher.wait_for_subscribers(1, None).unwrap();
    publisher
}

/// Publishes frame `n` of a camera that has 2 s of latency, and took frame 0 at `start`.
fn publish_late(publisher: &Publisher, start: Duration, n: u32) {
    let (pts, duration) = (Some((n * STEP).as_nanos() as u64), Some(STEP.as_nanos() as u64));
    let (origin, latency) = (Some(start + n * STEP), Duration::from_secs(2));
    let timing = Timing { pts, duration, origin, latency, ..Timing::default() };
    publisher.publish(padded(timing)).unwrap();
}

fn pts(consumer: &Local) -> Duration {
    consumer.pull().unwrap().buffer().unwrap().pts().unwrap().into()
}

#[track_caller]
fn assert_near(time: Duration, expected: Duration) {
    assert!(time.abs_diff(expected) < Duration::from_millis(2), "{time:?} is not {expected:?}");
}

fn latency(consumer: &Local) -> Duration {
    let mut query = gst::query::Latency::new();
    assert!(consumer.element("source").query(&mut query));
    query.result().1.into()
}

#[test]
fn frames_from_before_a_lone_source_started_keep_their_spacing_and_their_moment() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let publisher = publisher(&socket, Delivery::Lossless);
    let start = cudaipc::now() - Duration::from_secs(2);
    for n in 0..5 {
        publish_late(&publisher, start, n);

        let pts = pts(&consumer);
        assert_near(Duration::from(consumer.pipeline.base_time().unwrap()) + pts, start + n * STEP);
    }
    assert_eq!(consumer.element("out").base_time(), consumer.pipeline.base_time());
}

#[test]
fn beside_another_source_frames_from_before_the_start_are_dropped_unless_lossless() {
    for delivery in [Delivery::Latest, Delivery::Lossless] {
        let socket = Socket::new();
        let other = "videotestsrc is-live=true num-buffers=1 ! fakesink async=false";
        let consumer = Local::play(&format!("{} ! {KEEP} {other}", socket.source()));
        let base_time = consumer.pipeline.base_time().unwrap();
        let publisher = publisher(&socket, delivery);
        let start = Duration::from(base_time) - 3 * STEP - STEP / 2;
        until("all the frames have been taken", || cudaipc::now() > start + 4 * STEP);
        publish_late(&publisher, start, 0);
        assert_eq!(pts(&consumer), Duration::ZERO);
        (1..5).for_each(|n| publish_late(&publisher, start, n));
        let count = if delivery == Delivery::Latest { 1 } else { 4 };
        (1..=count).for_each(|n| assert_near(pts(&consumer), n * STEP / 2));
        assert_eq!(consumer.stat("source", "dropped"), u64::from(4 - count));
        assert_eq!(consumer.pipeline.base_time(), Some(base_time));
    }
}

#[test]
fn a_publisher_that_gives_only_timestamps_keeps_their_spacing() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let publisher = publisher(&socket, Delivery::Lossless);
    let frame =
        |n: u32| padded(Timing { pts: Some((n * STEP).as_nanos() as u64), ..Timing::default() });
    // They are sent as unevenly as can be: all at once.
    for frame in [0, 1, 2, 4].map(frame) {
        publisher.publish(frame).unwrap();
    }
    let first = pts(&consumer);
    [1, 2, 4].into_iter().for_each(|n| assert_near(pts(&consumer), first + n * STEP));
}

#[test]
fn capture_times_survive_an_uneven_filter_and_the_latency_covers_it() {
    for sync in [false, true] {
        let socket = Socket::new();
        let consumer = Memory::Host.consume(&socket, "");
        let camera = Memory::Host.camera("is-live=true num-buffers=12");
        let producer =
            Local::new(&format!("{camera} ! queue ! {} sync={sync}", socket.lossless_sink()));
        producer.watch("sink", |_, info| {
            (info.buffer()?.offset() % 6 == 2).then(|| std::thread::sleep(5 * STEP))
        });
        let _producer = producer.started();
        let first = pts(&consumer);
        (1..12).for_each(|n| assert_near(pts(&consumer), first + n * STEP));
        assert!(latency(&consumer) >= 5 * STEP);
    }
}

#[test]
fn every_time_is_on_the_consumers_timeline_at_any_rate() {
    for rate in [2.0, 0.5] {
        let socket = Socket::new();
        let consumer = Memory::Host.consumer(&socket, "");
        let events = consumer.watch("out", |_, info| match info.event()?.view() {
            EventView::Gap(gap) => gap.get().1,
            EventView::CustomDownstream(it) => it.structure()?.get("running-time").ok(),
            _ => None,
        });
        let consumer = consumer.started();
        let feed = Feed::new(Memory::Host, &socket.lossless_sink());
        let mut segment = gst::FormattedSegment::<ClockTime>::new();
        segment.set_rate(rate);
        feed.event(gst::event::Segment::new(&segment));
        let (second, scaled) = (ClockTime::SECOND, |time: Duration| time.div_f64(rate));
        feed.push_with(50, |buffer| buffer.set_dts(second - ClockTime::USECOND));
        let key_frame = gst_video::DownstreamForceKeyUnitEvent::builder();
        feed.event(key_frame.running_time(segment.to_running_time(2 * second)).build());
        feed.event(gst::event::Gap::builder(2 * second).duration(second).build());
        feed.end();

        let buffer = consumer.samples()[0].buffer_owned().unwrap();
        let [pts, dts, duration] =
            [buffer.pts(), buffer.dts(), buffer.duration()].map(|it| Duration::from(it.unwrap()));
        assert_eq!((duration, pts - dts), (scaled(STEP), scaled(Duration::from_micros(1))));
        let [key_frame, gap] = events.lock().unwrap()[..] else { panic!("there are two events") };
        assert_near(key_frame.into(), pts + scaled(second.into()));
        assert_eq!(Duration::from(gap), scaled(second.into()));
    }
}

#[test]
fn a_window_that_is_shorter_than_the_latency_is_reported() {
    let socket = Socket::new();
    let consumer = Local::new(&format!("{} buffer-size=4 ! fakesink sync=true", socket.source()));
    consumer.pipeline.set_latency(ClockTime::from_mseconds(900));
    let consumer = consumer.started();
    let camera = Memory::Host.camera("is-live=true");
    let _producer = Local::play(&format!("{camera} ! {}", socket.sink()));
    assert_mentions(&consumer.note("frames are dropped"), &["latency", "buffer-size"]);
}

#[test]
fn a_live_source_warns_once_of_a_publisher_that_outruns_the_clock() {
    for (is_live, warnings) in [(true, 1), (false, 0)] {
        let socket = Socket::new();
        let consumer = Local::play(&format!("{} is-live={is_live} ! fakesink", socket.source()));
        let camera = "videotestsrc num-buffers=100 ! video/x-raw,width=16,height=16,framerate=5/1";
        let _producer = Local::play(&format!("{camera} ! {}", socket.lossless_sink()));
        consumer.await_eos();
        assert_eq!(consumer.notes("is-live=false").len(), warnings);
    }
}

#[test]
fn a_source_that_is_not_live_warns_a_clocked_sink_of_joining_late() {
    for (sync, first, warnings) in [(true, 500, 1), (false, 500, 0), (true, 0, 0)] {
        let socket = Socket::new();
        let feed = Feed::new(Memory::Host, &socket.sink());
        feed.send([first]);
        let consumer =
            Local::play(&format!("{} is-live=false ! fakesink sync={sync}", socket.source()));
        until("the frame prerolls", || consumer.pipeline.current_state() == gst::State::Playing);
        assert_eq!(consumer.notes("is-live=true").len(), warnings);
    }
}
