//! What a subscriber that does not keep up costs the others.

use gst::prelude::*;
use rustix::process::Signal;

use crate::support::{
    Feed, KEEP, Local, Memory, Remote, Socket, age, assert_mentions, mark, number, on_host_and_gpu,
    until,
};

/// A consumer in another process, which stands still once it has joined.
fn frozen(socket: &Socket, producer: &Local, properties: &str) -> Remote {
    let before: u32 = producer.element("sink").property("num-subscribers");
    let remote = Remote::launch(&format!("{} {properties} ! fakesink", socket.source()));
    producer.await_subscribers(before + 1);
    remote.signal(Signal::STOP);
    remote
}

/// Sends frames, each of which must reach `consumer` before the next is sent.
#[track_caller]
fn in_step(feed: &Feed, consumer: &Local, numbers: std::ops::Range<u32>) {
    for n in numbers {
        feed.send([n]);
        assert_eq!(number(&consumer.pull().unwrap()), n);
    }
}

fn is_discont(sample: &gst::Sample) -> bool {
    sample.buffer().unwrap().flags().contains(gst::BufferFlags::DISCONT)
}

/// Pulls up to frame `last`. Checks that exactly the frames after a jump are flagged, and gives
/// how many came.
#[track_caller]
fn catch_up(consumer: &Local, mut previous: u32, last: u32) -> u64 {
    let mut count = 0;
    while previous != last {
        let sample = consumer.pull().unwrap();
        assert!(number(&sample) > previous);
        assert_eq!(is_discont(&sample), number(&sample) != previous + 1);
        (previous, count) = (number(&sample), count + 1);
    }
    count
}

fn lossless(socket: &Socket) -> String {
    format!("{} delivery=lossless", socket.sink())
}

on_host_and_gpu!(
    fn a_frozen_and_then_killed_consumer_costs_the_others_nothing(memory: Memory) {
        let socket = Socket::new();
        let (feed, healthy) = (Feed::new(memory, &socket.sink()), memory.consume(&socket, ""));
        feed.local.await_subscribers(1);
        let victim = frozen(&socket, &feed.local, "buffer-size=4");
        in_step(&feed, &healthy, 0..100);
        // Both windows, one more that is on its way back to the pool, and the two newest frames.
        assert!(feed.local.stat("sink", "regions") <= 4 + 2 * 16 + 2);
        assert!(feed.local.stat("sink", "dropped") >= 90);

        drop(victim);
        feed.local.await_subscribers(1);
        in_step(&feed, &healthy, 100..110);
        assert_eq!(healthy.stat("source", "dropped"), 0);
    }

    fn a_slow_consumer_skips_to_a_fresh_frame_and_counts_the_rest(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &socket.sink());
        let slow = memory.play(&format!("{} ! {KEEP} max-buffers=1", socket.source()));
        in_step(&feed, &slow, 0..1);
        feed.send(1..99);
        age();
        feed.send([99]);
        let delivered = catch_up(&slow, 0, 99);
        // One waited in the appsink, and one at its door.
        assert!(delivered <= 4, "it was given a backlog of {delivered}");
        assert_eq!(slow.stat("source", "received"), 1 + delivered);
        assert_eq!(slow.stat("source", "dropped"), 99 - delivered);
        until("the sink has counted the same", || {
            feed.local.stat("sink", "dropped") == 99 - delivered
        });
    }

    fn a_paused_consumer_resumes_with_a_fresh_frame(memory: Memory) {
        let frames_after_a_pause = || {
            let socket = Socket::new();
            let (feed, consumer) = (Feed::new(memory, &socket.sink()), memory.consume(&socket, ""));
            in_step(&feed, &consumer, 0..1);
            consumer.pause_while_reading(&feed);
            feed.send(1..50);
            age();
            feed.send([50]);
            consumer.reach(gst::State::Playing);
            let delivered = catch_up(&consumer, 0, 50);
            assert_eq!(consumer.stat("source", "dropped"), 50 - delivered);
            delivered
        };
        // On a busy machine, the source may get to frame 1 too late to notice the pause.
        assert!((0..3).any(|_| frames_after_a_pause() == 1), "old frames came first");
    }

    fn a_paused_consumer_of_a_still_picture_resumes_with_that(memory: Memory) {
        let socket = Socket::new();
        let (feed, consumer) = (Feed::new(memory, &socket.sink()), memory.consume(&socket, ""));
        in_step(&feed, &consumer, 0..1);
        consumer.pause_while_reading(&feed);
        feed.send([1]);
        feed.event(mark("later"));
        age();
        consumer.reach(gst::State::Playing);
        assert_eq!(catch_up(&consumer, 0, 1), 1);
    }

    fn a_late_joiner_gets_the_newest_frame_at_once(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &socket.sink());
        feed.send(0..10);
        let late = memory.consume(&socket, "");
        let sample = late.pull().unwrap();
        assert_eq!((number(&sample), is_discont(&sample)), (9, true));
        assert_eq!(late.stat("source", "dropped"), 0);
    }

    fn a_lossless_sink_waits_names_who_holds_it_up_and_loses_nothing(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &lossless(&socket));
        let victim = frozen(&socket, &feed.local, "");
        let healthy = memory.consume(&socket, "");
        feed.local.await_subscribers(2);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                feed.send(0..40);
                feed.end();
            });
            let victim = victim;
            let warning = feed.local.note("held up");
            assert_mentions(&warning, &[&format!("pid {}", victim.pid()), "stall-timeout"]);
            assert!(feed.local.stat("sink", "sent") < 40);
            victim.signal(Signal::CONT);
            victim.finish();
        });
        assert_eq!(healthy.numbers(), Vec::from_iter(0..40));
        assert_eq!(feed.local.stat("sink", "dropped"), 0);
    }

    fn stall_timeout_demotes_a_subscriber_and_both_ends_say_so(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &format!("{} stall-timeout=0.2", lossless(&socket)));
        let victim = frozen(&socket, &feed.local, "");
        feed.send(0..40);
        assert_mentions(&feed.local.note("now misses frames"), &[&format!("pid {}", victim.pid())]);
        victim.signal(Signal::CONT);
        until("the source warns", || victim.output().contains("stall-timeout"));
        feed.end();
        victim.finish();
    }

    fn a_preview_that_asks_for_latest_never_holds_up_a_recorder(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &lossless(&socket));
        let _preview = frozen(&socket, &feed.local, "delivery=latest");
        let recorder = memory.consume(&socket, "");
        feed.local.await_subscribers(2);
        feed.send(0..60);
        feed.end();
        assert_eq!(recorder.numbers(), Vec::from_iter(0..60));
        assert_eq!(feed.local.notes("held up"), [""; 0]);
    }
);
