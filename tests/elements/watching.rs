//! A sink's state, and a source's messages about silence.

use gst::prelude::*;

use crate::support::{
    Feed, KEEP, Local, Memory, SMALL, Socket, eventually, flowing, number, until,
};

#[track_caller]
fn await_state(producer: &Local, state: &str) -> gst::Structure {
    eventually(&format!("the sink is {state}"), || {
        let stats = producer.element("sink").property::<gst::Structure>("stats");
        (stats.get("state") == Ok(state)).then_some(stats)
    })
}

fn age(stats: &gst::Structure) -> Option<gst::ClockTime> {
    stats.get("frame-age").unwrap()
}

#[test]
fn the_sinks_state_follows_its_pipeline() {
    for is_live in [true, false] {
        let socket = Socket::new();
        let sink = format!("{} wait-for-subscribers=1", socket.sink());
        let producer =
            Local::play(&format!("videotestsrc is-live={is_live} ! valve name=valve ! {sink}"));
        await_state(&producer, "waiting-for-subscribers");
        let _consumer = Local::play(&format!("{} ! fakesink", socket.source()));
        await_state(&producer, "flowing");
        producer.set_state(gst::State::Paused);
        await_state(&producer, "paused");
        producer.set_state(gst::State::Playing);
        await_state(&producer, "flowing");

        producer.element("valve").set_property("drop", true);
        assert!(age(&await_state(&producer, "no-frames")) >= Some(gst::ClockTime::SECOND));
        if is_live {
            producer.set_state(gst::State::Paused);
            await_state(&producer, "paused");
            producer.set_state(gst::State::Playing);
            await_state(&producer, "no-frames");
        }
        producer.set_state(gst::State::Null);
        assert_eq!(age(&await_state(&producer, "ended")), None);
    }
}

#[test]
fn a_sink_names_the_subscriber_that_holds_it_up() {
    let socket = Socket::new();
    let producer = Local::play(&format!("videotestsrc ! {}", socket.lossless_sink()));
    let _stuck = Local::play(&format!("{} ! {KEEP} max-buffers=1", socket.source()));
    let stats = await_state(&producer, "held-up");
    let detail: String = stats.get("state-detail").unwrap();
    assert!(detail.contains(&std::process::id().to_string()), "{detail}");
    assert_eq!(crate::support::subscribers(&producer.element("sink"))[0].get("holds-up"), Ok(true));
}

/// The name and the duration of each message about silence so far.
fn silences(consumer: &Local) -> Vec<(String, gst::ClockTime)> {
    consumer.messages(|message| {
        let gst::MessageView::Element(message) = message else { return None };
        let structure = message.structure()?;
        Some((structure.name().to_string(), structure.get("duration").ok()?))
    })
}

#[test]
fn a_source_posts_a_silence_once_and_its_end_before_the_next_frame() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    assert_eq!(silences(&consumer), []);
    let timeout = gst::ClockTime::from_mseconds(20);
    consumer.element("source").set_property("silence-timeout", 20u32);
    until("it is silent", || !silences(&consumer).is_empty());
    consumer.note("the stream is silent");

    feed.send([1]);
    assert_eq!(number(&consumer.pull().unwrap()), 1);
    let told = silences(&consumer);
    assert_eq!(told[0], ("cudaipc-silent".into(), timeout));
    assert!(told[1].0 == "cudaipc-resumed" && told[1].1 >= timeout, "{told:?}");
}

#[test]
fn a_stream_with_no_publisher_is_silent_too() {
    let socket = Socket::new();
    let consumer = Local::play(&format!("{} silence-timeout=20 ! {KEEP}", socket.source()));
    until("it is silent", || !silences(&consumer).is_empty());
    let feed = Feed::new(Memory::Host, &socket.lossless_sink()).begun(SMALL);
    feed.send([0]);
    consumer.pull().unwrap();
    assert_eq!(silences(&consumer)[1].0, "cudaipc-resumed");
}
