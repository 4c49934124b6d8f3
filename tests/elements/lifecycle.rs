//! Either end may start, stop or crash at any time.

use gst::State::{Null, Paused, Playing, Ready};
use gst::prelude::*;
use rustix::process::Signal;

use crate::support::{
    Feed, KEEP, Local, Memory, Remote, Socket, assert_mentions, number, on_host_and_gpu,
    picture_hash, until,
};

fn live_producer(memory: Memory, socket: &Socket) -> Remote {
    Remote::launch(&format!("{} ! {}", memory.camera("is-live=true"), socket.sink()))
}

/// How each publisher so far has gone away.
fn losses(consumer: &Local) -> Vec<String> {
    consumer.messages(|message| match message {
        gst::MessageView::Element(it) => {
            it.structure().filter(|it| it.has_name("cudaipc-disconnected"))?.get("reason").ok()
        }
        _ => None,
    })
}

fn is_gone(socket: &Socket) -> bool {
    std::fs::read_dir(socket.path().parent().unwrap()).unwrap().next().is_none()
}

fn interrupt(mut remote: Remote) {
    until("it is running", || remote.output().contains("Setting pipeline to PLAYING"));
    remote.signal(Signal::INT);
    remote.wait();
    assert_mentions(&remote.output(), &["Freeing pipeline"]);
}

on_host_and_gpu!(
    fn a_source_that_starts_first_says_once_that_it_waits(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        assert_mentions(&consumer.note("waiting for a publisher"), &[&socket.to_string()]);
        let _producer = memory.play(&format!(
            "{} ! {}",
            memory.camera("num-buffers=5"),
            socket.lossless_sink()
        ));
        assert_eq!(consumer.samples().len(), 5);
        assert_eq!(consumer.notes("waiting").len(), 1);
    }

    fn a_sink_that_starts_first_waits_for_as_many_as_it_is_told(memory: Memory) {
        let socket = Socket::new();
        let sink = format!("{} wait-for-subscribers=2", socket.lossless_sink());
        let producer = memory.play(&format!("{} ! {sink}", memory.camera("num-buffers=5")));
        let first = memory.consume(&socket, "");
        producer.await_subscribers(1);
        assert_eq!(producer.stat("sink", "sent"), 0);
        let second = memory.consume(&socket, "");
        assert_eq!((first.samples().len(), second.samples().len()), (5, 5));
        producer.await_eos();
    }

    fn a_source_outlives_a_crash_and_a_stop_and_tells_them_apart(memory: Memory) {
        for is_live in [true, false] {
            let socket = Socket::new();
            let consumer = memory.consume(&socket, &format!("is-live={is_live}"));
            let crashing = live_producer(memory, &socket);
            let mut samples = vec![consumer.pull().unwrap(), consumer.pull().unwrap()];
            let held = picture_hash(&samples[0]);
            drop(crashing);
            consumer.note("crashed");
            let old = consumer.stat("source", "received") as usize;

            // This one finds a stale socket, and has other caps.
            let stopping = Feed::new(memory, &socket.lossless_sink());
            stopping.send(0..3);
            samples.extend((2..old + 3).map(|_| consumer.pull().unwrap()));
            drop(stopping);
            until("both losses are told", || losses(&consumer) == ["crashed", "stopped"]);

            assert_eq!(samples[old..].iter().map(number).collect::<Vec<_>>(), [0, 1, 2]);
            assert!(samples[old].buffer().unwrap().flags().contains(gst::BufferFlags::DISCONT));
            assert_eq!(picture_hash(&samples[0]), held);
            let running_time = |it: &gst::Sample| {
                let segment = it.segment().unwrap().downcast_ref::<gst::ClockTime>().unwrap();
                segment.to_running_time(it.buffer().unwrap().pts()).unwrap()
            };
            assert!(samples.iter().map(running_time).is_sorted_by(|a, b| a < b));
            assert_eq!(consumer.stat("source", "connections"), 2);
        }
    }

    fn without_reconnect_a_crash_is_an_error_and_a_stop_is_the_end(memory: Memory) {
        let socket = Socket::new();
        let (producer, consumer) =
            (live_producer(memory, &socket), memory.consume(&socket, "reconnect=false"));
        consumer.pull().unwrap();
        drop(producer);
        assert_mentions(&consumer.error(), &["crashed", &socket.to_string()]);

        let consumer = memory.consume(&socket, "reconnect=false");
        Feed::new(memory, &socket.lossless_sink()).send(0..3);
        assert_eq!(consumer.numbers(), [0, 1, 2]);
    }

    fn a_joiner_after_the_end_gets_the_last_frame_and_after_a_seek_the_new_stream(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &socket.sink());
        feed.send(0..3);
        feed.end();
        assert_eq!(memory.consume(&socket, "").numbers(), [2]);

        feed.event(gst::event::FlushStart::new());
        feed.event(gst::event::FlushStop::new(true));
        feed.event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
        feed.local.await_subscribers(0);
        let consumer = memory.consume(&socket, "");
        feed.local.await_subscribers(1);
        feed.send([7]);
        feed.end();
        assert_eq!(consumer.numbers(), [7]);
    }

    fn a_seek_ends_the_wait_for_a_stalled_subscriber(memory: Memory) {
        let socket = Socket::new();
        let stalled = memory.consume(&socket, "is-live=false io-mode=import buffer-size=2");
        let producer = memory.play(&format!("{} ! {}", memory.camera(""), socket.lossless_sink()));
        stalled.await_stat("source", "received", 2);
        producer.await_stat("sink", "sent", 3);
        let hour = gst::ClockTime::from_seconds(3600);
        producer.pipeline.seek_simple(gst::SeekFlags::FLUSH, hour).unwrap();
        until("the new position arrives", || {
            stalled.pull().unwrap().buffer().unwrap().pts() >= Some(hour)
        });
    }

    fn a_held_frame_outlives_both_elements(memory: Memory) {
        let socket = Socket::new();
        let (feed, consumer) =
            (Feed::new(memory, &socket.sink()), memory.consume(&socket, "io-mode=import"));
        feed.send([7]);
        let held = consumer.pull().unwrap();
        drop(consumer);
        feed.local.await_subscribers(0);
        feed.send(8..40);
        drop(feed);
        assert_eq!(number(&held), 7);
    }

    fn a_sink_changes_state_while_a_subscriber_holds_it_up(memory: Memory) {
        // With few frames it is the end of the stream that waits.
        for frames in [-1, 3] {
            let socket = Socket::new();
            let stuck = Remote::launch(&format!("{} buffer-size=4 ! fakesink", socket.source()));
            let camera = memory.camera(&format!("num-buffers={frames}"));
            let producer = memory
                .pipeline(&format!("{camera} ! {} delivery=lossless sync=false", socket.sink()));
            producer.reach(Paused);
            producer.await_subscribers(1);
            stuck.signal(Signal::STOP);
            for state in [Playing, Paused, Playing, Paused, Playing] {
                producer.reach(state);
                producer.await_stat("sink", "sent", 3);
            }
            assert!(!producer.has_ended());
            producer.reach(Null);
            assert!(is_gone(&socket));
        }
    }

    fn a_source_changes_state_while_its_publisher_is_frozen(memory: Memory) {
        let socket = Socket::new();
        let (producer, consumer) = (live_producer(memory, &socket), memory.consume(&socket, ""));
        consumer.pull().unwrap();
        producer.signal(Signal::STOP);
        for state in [Paused, Playing, Ready, Playing, Null, Playing] {
            consumer.reach(state);
        }
        producer.signal(Signal::CONT);
        consumer.pull().unwrap();
    }

    fn many_elements_go_through_null_and_playing_again_and_again(memory: Memory) {
        let sockets = [Socket::new(), Socket::new(), Socket::new()];
        let ends = sockets.each_ref().map(|socket| {
            let sink = format!("{} wait-for-subscribers=2", socket.lossless_sink());
            let producer = memory.pipeline(&format!("{} ! {sink}", memory.camera("num-buffers=4")));
            [producer, memory.consumer(socket, ""), memory.consumer(socket, "is-live=false")]
        });
        let uncut = memory.play(&format!("{} ! {KEEP}", memory.camera("num-buffers=4"))).hashes();
        for _ in 0..5 {
            ends.iter().flatten().for_each(|end| end.set_state(Playing));
            for consumer in ends.iter().flat_map(|ends| &ends[1..]) {
                assert!(uncut.iter().all(|hash| picture_hash(&consumer.pull().unwrap()) == *hash));
            }
            ends.iter().flatten().for_each(|end| end.reach(Null));
            assert!(sockets.iter().all(is_gone));
        }
    }
);

#[test]
fn a_source_gives_up_after_its_connection_timeout() {
    let (socket, start) = (Socket::new(), std::time::Instant::now());
    let error = Memory::Host.consume(&socket, "connection-timeout=1").error();
    assert_mentions(&error, &["no publisher", &socket.to_string()]);
    assert!(start.elapsed().as_secs() >= 1);
}

#[test]
fn a_sink_changes_state_while_it_waits_for_subscribers() {
    let socket = Socket::new();
    let producer = Local::new(&format!("videotestsrc name=camera ! {}", socket.lossless_sink()));
    let events = producer.watch("camera", |_, info| info.event().map(|_| ()));
    for round in 0..100 {
        events.lock().unwrap().clear();
        producer.reach(if round % 2 == 0 { Paused } else { Playing });
        until("the stream starts", || !events.lock().unwrap().is_empty());
        producer.reach(Null);
    }
    assert_eq!(producer.errors(), [""; 0]);
}

#[test]
fn a_sink_can_start_to_play_at_the_end_of_its_stream_while_a_subscriber_is_frozen() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &format!("{} delivery=lossless", socket.sink()));
    let stuck = Remote::launch(&format!("{} ! fakesink", socket.source()));
    feed.local.await_subscribers(1);
    stuck.signal(Signal::STOP);
    feed.send([0]);
    feed.local.reach(Paused);
    let events = feed.local.watch("sink", |_, info| info.event().map(|_| ()));
    std::thread::scope(|scope| {
        scope.spawn(|| feed.end());
        let stuck = stuck;
        until("the end reaches the sink", || !events.lock().unwrap().is_empty());
        feed.local.reach(Playing);
        assert!(!feed.local.has_ended());
        stuck.signal(Signal::CONT);
        stuck.finish();
    });
    feed.local.await_eos();
}

#[test]
fn an_application_can_end_a_source_that_has_no_publisher() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    consumer.note("waiting");
    consumer.pipeline.send_event(gst::event::Eos::new());
    consumer.await_eos();
}

#[test]
fn ctrl_c_ends_either_end_whatever_the_other_does() {
    let socket = Socket::new();
    let consume = || Remote::launch(&format!("{} ! fakesink", socket.source()));
    let produce = || Remote::launch(&format!("videotestsrc ! {}", socket.lossless_sink()));
    interrupt(consume());
    interrupt(produce());
    assert!(is_gone(&socket));

    for freezes_producer in [false, true] {
        let mut ends = [produce(), Remote::launch(&format!("-m {} ! fakesink", socket.source()))];
        until("they are connected", || ends[1].output().contains("cudaipc-connected"));
        ends.rotate_left(usize::from(freezes_producer));
        let [running, frozen] = ends;
        frozen.signal(Signal::STOP);
        interrupt(running);
        assert_eq!(is_gone(&socket), !freezes_producer);
    }
}

#[test]
fn a_source_that_has_ended_does_not_hold_up_a_producer_that_plays_again() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    feed.send([0]);
    feed.end();
    assert_eq!(consumer.numbers(), [0]);
    feed.local.await_subscribers(0);

    consumer.reach(gst::State::Paused);
    consumer.reach(gst::State::Playing);
    feed.event(gst::event::FlushStart::new());
    feed.event(gst::event::FlushStop::new(true));
    feed.event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
    feed.send(0..40);
    assert_eq!(consumer.stat("source", "connections"), 1);
}

#[test]
fn a_source_leaves_its_publisher_however_its_stream_ends() {
    for (ending, is_ended_by_application) in [
        ("num-buffers=3", false),
        ("! identity error-after=3", false),
        ("! identity eos-after=3", false),
        ("", true),
    ] {
        let socket = Socket::new();
        let consumer = Local::play(&format!("{} {ending} ! {KEEP}", socket.source()));
        let feed = Feed::new(Memory::Host, &socket.lossless_sink());
        feed.send([0]);
        if is_ended_by_application {
            consumer.pipeline.send_event(gst::event::Eos::new());
        }
        // Far more than its window, which a source that stayed would never empty.
        let feed = crate::support::promptly(move || {
            feed.send(1..100);
            feed
        });
        feed.local.await_subscribers(0);
        until("the stream ends", || consumer.has_ended());
        assert_eq!(consumer.errors().is_empty(), !ending.contains("error"), "{ending}");
    }
}

#[test]
fn with_ignore_eos_a_source_follows_a_producer_that_loops_and_then_the_next_one() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "ignore-eos=true");
    for _ in 0..2 {
        let feed = Feed::new(Memory::Host, &socket.lossless_sink());
        for _ in 0..2 {
            feed.send(0..3);
            feed.end();
            (0..3).for_each(|n| assert_eq!(number(&consumer.pull().unwrap()), n));
            feed.event(gst::event::FlushStart::new());
            feed.event(gst::event::FlushStop::new(true));
            feed.event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
        }
    }
    assert!(!consumer.has_ended());
}

#[test]
fn a_publishers_failure_is_never_a_clean_end() {
    let socket = Socket::new();
    let consumers = ["", "reconnect=false"].map(|it| Memory::Host.consume(&socket, it));
    let publisher = crate::support::publish_padded(&socket);
    consumers.iter().for_each(|consumer| drop(consumer.pull().unwrap()));
    publisher.fail("the camera is unplugged");
    let _ = publisher.finish(Some(crate::support::PATIENCE));
    let [patient, strict] = consumers;
    assert_mentions(&strict.error(), &["failed", "the camera is unplugged"]);
    patient.note("the camera is unplugged");
    until("the loss is told", || losses(&patient).first().is_some_and(|it| it == "failed"));

    drop(publisher);
    Feed::new(Memory::Host, &socket.lossless_sink()).send([7]);
    assert_eq!(number(&patient.pull().unwrap()), 7);
    assert!(!patient.has_ended());
}

#[test]
fn a_source_may_feed_a_pad_that_has_no_element() {
    let socket = Socket::new();
    let consumer = Local::new(&format!("{} identity", socket.source()));
    let (tell, buffers) = std::sync::mpsc::channel();
    let pad = gst::Pad::builder(gst::PadDirection::Sink)
        .chain_function(move |_, _, buffer| {
            tell.send(buffer).map(|()| gst::FlowSuccess::Ok).or(Err(gst::FlowError::Flushing))
        })
        .event_function(|_, _, _| true)
        .query_function(|_, _, query| match query.view_mut() {
            gst::QueryViewMut::Caps(it) => {
                it.set_result(&gst::Caps::new_empty_simple("video/x-raw"));
                true
            }
            _ => false,
        })
        .build();
    pad.set_active(true).unwrap();
    consumer.element("source").pads()[0].link(&pad).unwrap();
    let _consumer = consumer.started();
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    feed.send([0]);
    buffers.recv_timeout(crate::support::PATIENCE).unwrap();
}
