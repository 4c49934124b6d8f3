//! Caps negotiation across the socket, for subscribers that do not convert.

use gst::prelude::*;
use gst_video::VideoInfo;

use crate::support::{
    Feed, KEEP, Local, Memory, SMALL, Socket, assert_mentions, number, on_host_and_gpu, until,
};

const WISH: &str = "format=RGBA,width=96,height=80";

/// Elements that make NV12, and anything else if they are asked to.
fn converter(memory: Memory, properties: &str) -> String {
    format!("{} ! videoconvert ! videoscale ! {}", Memory::Host.camera(properties), memory.upload())
}

fn wanting(memory: Memory, socket: &Socket, fields: &str) -> Local {
    let filter = format!("capsfilter name=filter caps=\"{},{fields}\"", memory.caps());
    memory.play(&format!("{} io-mode=import ! {filter} ! {KEEP}", socket.source()))
}

fn width(sample: &gst::Sample) -> u32 {
    VideoInfo::from_caps(sample.caps().unwrap()).unwrap().width()
}

on_host_and_gpu!(
    fn a_sole_subscriber_gets_what_it_asks_for_from_the_first_frame(memory: Memory) {
        let maker = format!("videotestsrc pattern=ball num-buffers=5 ! {}", memory.upload());
        for upstream in [converter(memory, "num-buffers=5"), maker] {
            let socket = Socket::new();
            let producer =
                memory.play(&format!("{upstream} ! {} allow-copy=false", socket.lossless_sink()));
            let uncut = memory.play(&format!("{upstream} ! {},{WISH} ! {KEEP}", memory.caps()));
            assert_eq!(wanting(memory, &socket, WISH).hashes(), uncut.hashes(), "{upstream}");
            producer.await_eos();
        }
    }

    fn each_sole_late_joiner_gets_what_it_asks_for(memory: Memory) {
        let socket = Socket::new();
        let producer =
            memory.play(&format!("{} ! {}", converter(memory, "is-live=true"), socket.sink()));
        producer.await_stat("sink", "sent", 2);
        for wanted in [96, 128] {
            let consumer = wanting(memory, &socket, &format!("format=RGBA,width={wanted}"));
            assert_eq!(width(&consumer.pull().unwrap()), wanted);
            drop(consumer);
            producer.await_subscribers(0);
        }
        assert_eq!(producer.errors(), [""; 0]);
    }

    fn subscribers_that_want_the_same_are_all_served_across_a_restart(memory: Memory) {
        let socket = Socket::new();
        let consumers = [(); 2].map(|()| wanting(memory, &socket, WISH));
        for (run, awaited) in [(1, 2), (2, 0)] {
            let upstream = converter(memory, "is-live=true");
            let _producer = memory
                .play(&format!("{upstream} ! {} wait-for-subscribers={awaited}", socket.sink()));
            for consumer in &consumers {
                consumer.await_stat("source", "connections", run);
                let received = consumer.stat("source", "received");
                until("new frames arrive", || {
                    assert_eq!(width(&consumer.pull().unwrap()), 96);
                    consumer.stat("source", "received") > received + 2
                });
            }
        }
    }

    fn the_stream_goes_back_to_its_own_caps_when_its_subscriber_leaves(memory: Memory) {
        let upstream = converter(memory, "is-live=true");
        let uncut = memory.play(&format!("{upstream} ! {KEEP}"));
        let own = uncut.pull().unwrap().caps_owned();
        for awaited in [0, 1] {
            let socket = Socket::new();
            let sink = format!("{} wait-for-subscribers={awaited}", socket.sink());
            let producer = memory.play(&format!("{upstream} ! {sink}"));
            let caps = || producer.element("sink").static_pad("sink").unwrap().current_caps();
            producer.await_stat("sink", "sent", 1 - awaited);
            assert_eq!(width(&wanting(memory, &socket, WISH).pull().unwrap()), 96);
            until("the caps are its own", || caps() == own);
        }
    }

    fn a_newcomer_does_not_spoil_a_change_that_an_earlier_subscriber_waits_for(memory: Memory) {
        let socket = Socket::new();
        let sink = format!("{} sync=false async=false", socket.sink());
        let upstream = format!("videoconvert name=in ! videoscale ! {}", memory.upload());
        let feed = Feed::bare(memory.pipeline(&format!("{upstream} ! {sink}"))).begun(SMALL);
        let first = wanting(memory, &socket, WISH);
        feed.local.await_subscribers(1);
        let _newcomer = memory.consume(&socket, "");
        feed.local.await_subscribers(2);
        feed.send(0..3);
        assert_eq!(width(&first.pull().unwrap()), 96);
    }

    fn of_wishes_that_conflict_the_earliest_possible_one_wins(memory: Memory) {
        let socket = Socket::new();
        let camera = Memory::Host.camera("is-live=true");
        let sink = format!("{} wait-for-subscribers=3", socket.lossless_sink());
        let producer =
            memory.play(&format!("{camera} ! videoscale ! {} ! {sink}", memory.upload()));
        let [impossible, earlier, later] = [(1, "format=RGBA"), (2, "width=160"), (3, "width=32")]
            .map(|(count, wish)| {
                let consumer = wanting(memory, &socket, wish);
                if count < 3 {
                    producer.await_subscribers(count);
                }
                consumer
            });
        assert_mentions(&impossible.error(), &["nothing upstream"]);
        assert_mentions(&later.error(), &["other subscribers"]);
        assert_eq!(width(&earlier.pull().unwrap()), 160);
    }

    fn a_subscriber_that_changes_its_mind_does_not_change_a_later_ones_stream(memory: Memory) {
        let socket = Socket::new();
        let producer =
            memory.play(&format!("{} ! {}", converter(memory, "is-live=true"), socket.sink()));
        let first = wanting(memory, &socket, "width=64");
        first.await_stat("source", "received", 1);
        let later = memory.consume(&socket, "");
        later.await_stat("source", "received", 3);
        let caps: gst::Caps = format!("{},width=128", memory.caps()).parse().unwrap();
        first.element("filter").set_property("caps", caps);
        assert_mentions(&first.error(), &["other subscribers"]);
        assert_eq!(producer.errors(), [""; 0]);
    }

    fn a_consumer_may_change_its_mind_in_mid_stream(memory: Memory) {
        let socket = Socket::new();
        let producer =
            memory.play(&format!("{} ! {}", converter(memory, "is-live=true"), socket.sink()));
        let consumer = wanting(memory, &socket, "width=64");
        for wanted in [64, 128, 32, 64] {
            let caps: gst::Caps = format!("{},width={wanted}", memory.caps()).parse().unwrap();
            consumer.element("filter").set_property("caps", caps);
            until("the width changes", || width(&consumer.pull().unwrap()) == wanted);
        }
        assert_eq!(producer.errors(), [""; 0]);
    }

    fn with_renegotiate_off_the_subscriber_fails_and_the_stream_goes_on(memory: Memory) {
        let socket = Socket::new();
        let producer = memory.play(&format!(
            "{} ! {} renegotiate=false",
            converter(memory, "is-live=true"),
            socket.sink()
        ));
        assert_mentions(
            &wanting(memory, &socket, WISH).error(),
            &["renegotiate=false", "NV12", "RGBA"],
        );
        assert_eq!(width(&memory.consume(&socket, "").pull().unwrap()), 64);
        assert_eq!(producer.errors(), [""; 0]);
    }

    fn a_subscriber_fails_alone_if_upstream_cannot_change(memory: Memory) {
        let socket = Socket::new();
        let producer = memory.play(&format!(
            "{} ! {} wait-for-subscribers=1",
            memory.camera("is-live=true"),
            socket.sink()
        ));
        assert_mentions(
            &wanting(memory, &socket, WISH).error(),
            &["upstream", "NV12", "RGBA", "add videoconvert after the source"],
        );
        assert_eq!(width(&memory.consume(&socket, "").pull().unwrap()), 64);
        assert_eq!(producer.errors(), [""; 0]);
    }

    fn a_newcomer_that_cannot_be_served_fails_alone_with_both_caps(memory: Memory) {
        let socket = Socket::new();
        let first = memory.consume(&socket, "");
        let sink = format!("{} sync=true", socket.lossless_sink());
        let producer = memory.play(&format!("{} ! {sink}", converter(memory, "is-live=true")));
        first.await_stat("source", "received", 1);
        let error = wanting(memory, &socket, WISH).error();
        assert_mentions(
            &error,
            &["other subscribers", "NV12", "width=(int)64", "RGBA", "width=(int)96"],
        );

        producer.await_stat("sink", "sent", producer.stat("sink", "sent") + 3);
        producer.pipeline.send_event(gst::event::Eos::new());
        let samples = first.samples();
        assert!(samples.iter().all(|sample| width(sample) == 64));
        assert_eq!(samples.len() as u64, producer.stat("sink", "sent"));
    }

    fn a_stream_that_outgrows_what_was_negotiated_goes_on_without_its_subscriber(memory: Memory) {
        let socket = Socket::new();
        let consumer = wanting(memory, &socket, "format=BGRA,width=64");
        let sink = format!("{} async=false", socket.lossless_sink());
        let mut feed = Feed::bare(
            memory.pipeline(&format!("videoconvert name=in ! {} ! {sink}", memory.upload())),
        )
        .begun(SMALL);
        feed.send([0]);
        assert_eq!(width(&consumer.pull().unwrap()), 64);
        feed.set_caps(&SMALL.replace("64", "128"));
        feed.send(1..3);
        assert_mentions(&consumer.error(), &["width=(int)128", "width=(int)64"]);
        assert_eq!(feed.local.stat("sink", "sent"), 3);
    }

    fn a_field_that_the_publisher_leaves_open_is_the_consumers_to_choose(memory: Memory) {
        let socket = Socket::new();
        let consumer = wanting(memory, &socket, "pixel-aspect-ratio=1/1");
        let feed = Feed::new(memory, &socket.lossless_sink());
        feed.send([4]);
        assert_eq!(number(&consumer.pull().unwrap()), 4);
    }
);
