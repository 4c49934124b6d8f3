//! A live source may be paused and stopped wherever its streaming thread is.
//!
//! The base class does most to upset that from GStreamer 1.24 on.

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
fn a_gap_waits_for_the_end_of_a_pause() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    let came_while_paused = consumer.watch("source", |pad, info| {
        let (_, state, next) = pad.parent_element()?.state(gst::ClockTime::ZERO);
        (info.event()?.type_() == EventType::Gap).then_some(state != Playing && next != Playing)
    });
    for round in 1..50 {
        consumer.reach(Paused);
        feed.event(gst::event::Gap::builder(gst::ClockTime::from_seconds(round)).build());
        feed.send([round as u32]);
        consumer.reach(Playing);
        consumer.pull().unwrap();
    }
    assert_eq!(*came_while_paused.lock().unwrap(), [false; 49]);
}

#[test]
fn a_paused_source_takes_other_events_and_lets_its_publisher_end() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    consumer.pause_while_reading(&feed);
    let marks = consumer.watch("source", |_, info| info.event()?.has_name("late").then_some(()));
    feed.event(mark("late"));
    until("the event arrives", || !marks.lock().unwrap().is_empty());
    promptly(move || feed.end());
    consumer.reach(Playing);
    consumer.await_eos();
}

#[test]
fn an_error_during_a_pause_ends_the_stream() {
    let socket = Socket::new();
    let consumer = Memory::Host.consumer(&socket, "connection-timeout=1");
    let events = consumer.watch("source", |_, info| Some(info.event()?.type_()));
    consumer.set_state(Playing);
    consumer.note("waiting");
    consumer.reach(Paused);
    consumer.error();
    consumer.reach(Playing);
    until("the stream ends", || events.lock().unwrap().contains(&EventType::Eos));
    assert_eq!(consumer.errors().iter().filter(|it| it.contains("no publisher")).count(), 1);
}

#[test]
fn a_source_can_be_stopped_or_ended_just_as_it_starts_to_play() {
    let socket = Socket::new();
    let consumer = Memory::Host.consumer(&socket, "");
    let (ended, has_ended) = std::sync::mpsc::channel();
    consumer.watch("source", move |_, info| {
        (info.event()?.type_() == EventType::Eos).then(|| ended.send(()))
    });
    let pipeline = consumer.pipeline.clone();
    promptly(move || {
        for round in 0..2000 {
            pipeline.set_state(Playing).unwrap();
            if round % 2 == 0 {
                assert!(pipeline.send_event(gst::event::Eos::new()));
                // The base class itself can crash if it is stopped while it takes up an EOS.
                has_ended.recv().unwrap();
            }
            pipeline.set_state(Null).unwrap();
        }
    });
    assert_eq!(consumer.errors(), [""; 0]);
}

/// A consumer that sits out a pause with its first frame in hand and its window full, the offsets
/// of the frames that it gives, and its producer, which has a newer frame but stands still.
fn outrun(socket: &Socket, window: u32) -> (Local, Arc<Mutex<Vec<u64>>>, Remote) {
    let source = format!("{} buffer-size={window}", socket.source());
    let consumer = Local::play(&format!("{source} ! fakesink name=out async=false"));
    let offsets = consumer.watch("out", |_, info| Some(info.buffer()?.offset()));
    let mut producer = None;
    let launch = format!("videotestsrc is-live=true ! {} wait-for-subscribers=1", socket.sink());
    let start = || producer = Some(Remote::launch(&launch));
    consumer.while_pushing(EventType::StreamStart, start, || consumer.reach(Paused));
    let (producer, address) = (producer.unwrap(), socket.to_string().parse().unwrap());
    until("the window is full", || cudaipc::observe(&address, PATIENCE).unwrap().dropped > 0);
    producer.signal(Signal::STOP);
    age();
    (consumer, offsets, producer)
}

#[test]
fn a_frame_that_a_pause_has_outdated_is_dropped_however_late_the_newest_comes() {
    for window in [1, 16] {
        let socket = Socket::new();
        let (consumer, offsets, producer) = outrun(&socket, window);
        consumer.reach(Playing);
        let first = || offsets.lock().unwrap().first().copied();
        until("the source decides", || consumer.stat("source", "dropped") > 0 || first().is_some());
        assert_eq!(first(), None, "with a window of {window}");
        producer.signal(Signal::CONT);
        assert!(eventually("a frame comes", first) >= u64::from(window));
    }
}

#[test]
fn a_source_whose_publisher_died_in_a_pause_resumes_with_a_later_frame_than_that_in_hand() {
    let socket = Socket::new();
    let (consumer, offsets, producer) = outrun(&socket, 16);
    drop(producer);
    consumer.reach(Playing);
    assert!(eventually("a frame comes", || offsets.lock().unwrap().first().copied()) > 0);
}
