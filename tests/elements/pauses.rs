//! A live source may be paused, flushed and stopped wherever its streaming thread is.

use std::sync::{Mutex, Once, mpsc};

use gst::EventType;
use gst::State::{Null, Paused, Playing};
use gst::prelude::*;

use crate::support::{Feed, Local, Memory, PATIENCE, Socket, number, on_host_and_gpu};

/// Runs `meanwhile` while the source is held in pushing the event that `cause` brings about.
fn while_pushing(
    consumer: &Local,
    type_: EventType,
    cause: impl FnOnce(),
    meanwhile: impl FnOnce(),
) {
    let ((arrive, arrived), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let pad = consumer.element("source").static_pad("src").unwrap();
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
        if info.event().is_some_and(|event| event.type_() == type_) && arrive.send(()).is_ok() {
            released.lock().unwrap().recv().unwrap_err();
        }
        gst::PadProbeReturn::Ok
    });
    cause();
    arrived.recv_timeout(PATIENCE).unwrap();
    meanwhile();
}

fn flush(source: &gst::Element) {
    assert!(source.send_event(gst::event::FlushStart::new()));
    assert!(source.send_event(gst::event::FlushStop::new(false)));
}

on_host_and_gpu!(
    fn a_source_goes_on_after_a_pause_that_is_over_before_it_notices(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = Feed::new(memory, &socket.lossless_sink());
        feed.send([0]);
        assert_eq!(number(&consumer.pull().unwrap()), 0);
        let mark = gst::event::CustomDownstream::new(gst::Structure::new_empty("mark"));
        while_pushing(
            &consumer,
            EventType::CustomDownstream,
            || feed.event(mark),
            || [Paused, Playing].into_iter().for_each(|state| consumer.reach(state)),
        );
        feed.send([1]);
        assert_eq!(number(&consumer.pull().unwrap()), 1);
    }

    fn a_pause_does_not_lose_the_frame_that_a_source_is_preparing(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = Feed::new(memory, &socket.lossless_sink());
        while_pushing(&consumer, EventType::Caps, || feed.send([0]), || consumer.reach(Paused));
        consumer.await_stat("source", "received", 1);
        consumer.reach(Playing);
        feed.send([1]);
        feed.end();
        assert_eq!(consumer.numbers(), [0, 1]);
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

    fn a_source_goes_on_after_a_flush_from_any_thread(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = Feed::new(memory, &socket.lossless_sink());
        feed.send([0]);
        assert_eq!(number(&consumer.pull().unwrap()), 0);
        let source = consumer.element("source");
        flush(&source);
        feed.send([1]);
        assert_eq!(number(&consumer.pull().unwrap()), 1);

        let (pad, once) = (source.static_pad("src").unwrap(), Once::new());
        pad.add_probe(gst::PadProbeType::BUFFER, move |pad, _| {
            let mut verdict = gst::PadProbeReturn::Ok;
            once.call_once(|| {
                flush(&pad.parent_element().unwrap());
                verdict = gst::PadProbeReturn::Drop;
            });
            verdict
        });
        feed.send([2, 3]);
        assert_eq!(number(&consumer.pull().unwrap()), 3);
    }
);

#[test]
fn a_source_can_be_stopped_or_ended_just_as_it_starts_to_play() {
    let socket = Socket::new();
    let source = Memory::Host.consumer(&socket, "");
    let (pipeline, (done, wait)) = (source.pipeline.clone(), mpsc::channel());
    std::thread::spawn(move || {
        for round in 0..2000 {
            pipeline.set_state(Playing).unwrap();
            if round % 2 == 0 {
                assert!(pipeline.send_event(gst::event::Eos::new()));
            }
            pipeline.set_state(Null).unwrap();
        }
        done.send(())
    });
    assert_eq!(wait.recv_timeout(PATIENCE), Ok(()));
    assert_eq!(source.errors(), [""; 0]);
}
