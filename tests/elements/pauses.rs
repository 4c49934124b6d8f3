//! A live source may be paused and stopped wherever its streaming thread is.

use std::sync::{Arc, Mutex};

use gst::EventType;
use gst::State::{Null, Paused, Playing};
use gst::prelude::*;
use rustix::process::Signal;

use crate::support::{
    Feed, Local, Memory, PATIENCE, Remote, Socket, age, eventually, flowing, mark, number,
    on_host_and_gpu, promptly, until,
};

on_host_and_gpu!(
    fn a_source_goes_on_after_a_pause_that_is_over_before_it_notices(memory: Memory) {
        let socket = Socket::new();
        let (consumer, feed) = flowing(memory, &socket);
        consumer.while_pushing(
            EventType::CustomDownstream,
            || feed.event(mark("early")),
            || [Paused, Playing].into_iter().for_each(|state| consumer.reach(state)),
        );
        feed.send([1]);
        assert_eq!(number(&consumer.pull().unwrap()), 1);
    }

    fn a_pause_does_not_lose_the_frame_that_a_source_is_preparing(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = Feed::new(memory, &socket.lossless_sink());
        consumer.while_pushing(EventType::Caps, || feed.send([0]), || consumer.reach(Paused));
        consumer.await_stat("source", "received", 1);
        consumer.reach(Playing);
        feed.send([1]);
        (0..2).for_each(|n| assert_eq!(number(&consumer.pull().unwrap()), n));
    }

    fn pauses_lose_no_frame_and_start_no_segment(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consumer(&socket, "");
        let is_segment = |event: &&gst::Event| event.type_() == EventType::Segment;
        let segments = consumer.watch("out", move |_, it| it.event().filter(is_segment).map(drop));
        consumer.reach(Playing);
        let feed = Feed::new(memory, &socket.lossless_sink());
        for n in 0..100 {
            feed.send([n]);
            consumer.reach(Paused);
            consumer.reach(Playing);
            assert_eq!(number(&consumer.pull().unwrap()), n);
        }
        assert_eq!(segments.lock().unwrap().len(), 1);
    }
);

#[test]
fn a_paused_source_takes_nothing_and_catches_up_in_order() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    consumer.pause_while_reading(&feed);
    let seen = consumer.watch("source", |pad, info| {
        let (_, state, next) = pad.parent_element()?.state(gst::ClockTime::ZERO);
        Some((info.event().map(|event| event.type_()), state == Playing || next == Playing))
    });
    feed.event(gst::event::Gap::builder(gst::ClockTime::SECOND).build());
    feed.event(mark("late"));
    feed.send([1]);
    age();
    consumer.reach(Playing);
    assert_eq!(number(&consumer.pull().unwrap()), 1);
    let order = [Some(EventType::Gap), Some(EventType::CustomDownstream), None];
    assert!(seen.lock().unwrap().ends_with(&order.map(|it| (it, true))));
}

#[test]
fn an_error_ends_the_stream_once_whatever_pauses_follow() {
    let socket = Socket::new();
    let consumer = Memory::Host.consumer(&socket, "connection-timeout=1");
    let events = consumer.watch("source", |_, info| Some(info.event()?.type_()));
    consumer.set_state(Playing);
    consumer.note("waiting");
    [Paused, Playing].into_iter().for_each(|state| consumer.reach(state));
    until("the stream ends", || events.lock().unwrap().contains(&EventType::Eos));
    [Paused, Playing, Null].into_iter().for_each(|state| consumer.reach(state));
    assert_eq!(consumer.errors().len(), 1);
    assert!(consumer.error().contains("no publisher"));
}

#[test]
fn a_source_can_be_stopped_or_ended_just_as_it_starts_to_play() {
    let socket = Socket::new();
    let consumer = Memory::Host.consumer(&socket, "");
    let pipeline = consumer.pipeline.clone();
    promptly(move || {
        for round in 0..2000 {
            pipeline.set_state(Playing).unwrap();
            if round % 2 == 0 {
                assert!(pipeline.send_event(gst::event::Eos::new()));
            }
            pipeline.set_state(Null).unwrap();
        }
    });
    assert_eq!(consumer.errors(), [""; 0]);
}

/// Whether each frame that reaches `out` is flagged as a discontinuity, after its offset.
type Frames = Arc<Mutex<Vec<(u64, bool)>>>;

/// A consumer that was paused before its first frame and has a full window, its frames, and its
/// producer, which has a newer frame but is frozen.
fn outrun(socket: &Socket, window: u32) -> (Local, Frames, Remote) {
    let source = format!("{} buffer-size={window}", socket.source());
    let consumer = Local::play(&format!("{source} ! fakesink name=out async=false"));
    let frames = consumer.watch("out", |_, info| {
        Some((info.buffer()?.offset(), info.buffer()?.flags().contains(gst::BufferFlags::DISCONT)))
    });
    let mut producer = None;
    let launch = format!("videotestsrc is-live=true ! {} wait-for-subscribers=1", socket.sink());
    let start = || producer = Some(Remote::launch(&launch));
    consumer.while_pushing(EventType::StreamStart, start, || consumer.reach(Paused));
    let (producer, address) = (producer.unwrap(), socket.to_string().parse().unwrap());
    until("the window is full", || cudaipc::observe(&address, PATIENCE).unwrap().dropped > 0);
    producer.signal(Signal::STOP);
    age();
    (consumer, frames, producer)
}

#[test]
fn frames_that_a_pause_has_outdated_are_dropped_however_late_the_newest_comes() {
    for window in [1, 16] {
        let socket = Socket::new();
        let (consumer, frames, producer) = outrun(&socket, window);
        consumer.reach(Playing);
        age();
        assert_eq!(*frames.lock().unwrap(), [], "with a window of {window}");
        producer.signal(Signal::CONT);
        until("frames come", || frames.lock().unwrap().len() >= 3);
        let frames = frames.lock().unwrap().clone();
        assert!(frames[0].0 >= u64::from(window) && frames[0].1);
        let is_flagged_if_missing = |it: &[(u64, bool)]| it[1].1 == (it[1].0 != it[0].0 + 1);
        assert!(frames.windows(2).all(is_flagged_if_missing), "{frames:?}");
    }
}

#[test]
fn a_source_whose_publisher_died_in_a_pause_resumes_with_the_last_frame_that_it_was_sent() {
    let socket = Socket::new();
    let (consumer, frames, producer) = outrun(&socket, 16);
    drop(producer);
    consumer.reach(Playing);
    assert!(eventually("a frame comes", || frames.lock().unwrap().first().copied()).0 >= 15);
}
