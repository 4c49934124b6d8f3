//! A failure in the producer is never a clean end to its consumers.

use cudaipc::{Item, Subscriber, SubscriberOptions};
use gst::prelude::*;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{
    Feed, Local, Memory, PATIENCE, Remote, Socket, assert_mentions, eventually, number, until,
};

/// A producer whose messages reach the bus, as in most applications.
fn producer(description: &str) -> Local {
    let local = Local::new(description);
    local.pipeline.bus().unwrap().unset_sync_handler();
    local
}

#[test]
fn an_error_before_the_sink_follows_the_frames_that_were_made() {
    for chain in [
        "identity name=broken error-after=10 ! SINK",
        "identity name=broken error-after=10 ! queue ! SINK",
        "broken.sink bin.( identity name=broken error-after=10 ) bin.( queue name=q ! SINK ) broken. ! q.",
    ] {
        let socket = Socket::new();
        let consumer = Memory::Host.consume(&socket, "reconnect=false");
        let chain = chain.replace("SINK", &socket.lossless_sink());
        let _producer = producer(&format!("videotestsrc num-buffers=100 ! {chain}")).started();
        assert_mentions(&consumer.error(), &["failed", "broken"]);
        assert_eq!(consumer.stat("source", "received"), 9, "{chain}");
    }
}

#[test]
fn a_consumer_follows_a_producer_that_fails_with_the_next_one() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let failing = format!("videotestsrc ! identity error-after=3 ! {}", socket.lossless_sink());
    assert!(!Remote::launch(&failing).wait().success());
    consumer.note("failed");
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    feed.send([7]);
    feed.end();
    let samples = consumer.samples();
    assert_eq!((samples.len(), number(&samples[2])), (3, 7));
}

#[test]
fn an_error_is_a_failure_even_if_a_sync_handler_stops_the_pipeline_first() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "reconnect=false");
    let producer =
        producer(&format!("videotestsrc ! identity error-after=3 ! {}", socket.lossless_sink()));
    let (pipeline, sink) = (producer.pipeline.downgrade(), producer.element("sink"));
    producer.pipeline.bus().unwrap().set_sync_handler(move |_, message| {
        if let (gst::MessageView::Error(_), Some(pipeline)) = (message.view(), pipeline.upgrade()) {
            std::thread::spawn(move || pipeline.set_state(gst::State::Null));
            until("the sink has stopped", || sink.current_state() <= gst::State::Ready);
        }
        gst::BusSyncReply::Pass
    });
    let _producer = producer.started();
    assert_mentions(&consumer.error(), &["failed", "identity"]);
}

#[test]
fn the_sinks_own_error_is_a_failure_whether_eos_or_a_stop_follows_it() {
    for sends_eos in [true, false] {
        let socket = Socket::new();
        let consumer = Memory::Host.consume(&socket, "reconnect=false");
        let feed = Feed::new(Memory::Host, &socket.lossless_sink());
        assert!(feed.try_push(gst::Buffer::with_size(100).unwrap()).is_err());
        let _feed = sends_eos.then_some(feed).inspect(Feed::end);
        assert_mentions(&consumer.error(), &["failed", "100 bytes"]);
    }
}

#[test]
fn an_error_elsewhere_or_before_a_flush_does_not_spoil_a_clean_end() {
    for failing in ["other", "in"] {
        let socket = Socket::new();
        let consumer = Memory::Host.consume(&socket, "reconnect=false");
        let sink = format!("{} async=false", socket.lossless_sink());
        let description = format!("identity name=other identity name=in ! {sink}");
        let feed = Feed::bare(producer(&description)).begun(crate::support::SMALL);
        gst::element_error!(feed.local.element(failing), gst::CoreError::Failed, ("no good"));
        if failing == "in" {
            feed.event(gst::event::FlushStart::new());
            feed.event(gst::event::FlushStop::new(true));
            feed.event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
        }
        feed.send([4]);
        feed.end();
        assert_eq!(consumer.numbers(), [4]);
    }
}

#[test]
fn a_frame_that_cannot_be_allocated_is_a_counted_drop_under_latest_and_else_a_failure() {
    for (link, delivery) in [("identity", "latest"), ("tee", "latest"), ("identity", "lossless")] {
        let socket = Socket::new();
        let camera = Memory::Host.camera("is-live=true");
        let sink = format!("{} delivery={delivery}", socket.sink());
        let producer = Remote::launch(&format!("{camera} ! {link} ! {sink}"));
        let options = SubscriberOptions { window: 64, reconnect: false, ..Default::default() };
        let mut subscriber =
            Subscriber::new(&socket.to_string().parse().unwrap(), options).unwrap();
        let mut next = |timeout| match subscriber.recv(Some(timeout)) {
            Ok(Item::Frame(frame)) => Some(Ok(frame)),
            Ok(_) | Err(cudaipc::Error::Timeout) => None,
            Err(error) => Some(Err(error.to_string())),
        };
        let mut held = vec![eventually("a frame comes", || next(PATIENCE)).unwrap()];

        // Each region takes a descriptor.
        let open = std::fs::read_dir(format!("/proc/{}/fd", producer.pid())).unwrap().count();
        let limit = Rlimit { current: Some(open as u64 + 4), maximum: Some(open as u64 + 4) };
        prlimit(Pid::from_raw(producer.pid() as i32), Resource::Nofile, limit).unwrap();
        if delivery == "lossless" {
            let failure = || next(PATIENCE)?.map(|frame| held.push(frame)).err();
            assert_mentions(&eventually("it fails", failure), &["failed", "descriptors"]);
            continue;
        }
        until("the producer says that it drops frames", || {
            held.extend(next(std::time::Duration::from_millis(10)).map(Result::unwrap));
            producer.output().contains("dropping frames")
        });
        drop(held);
        until("frames come again", || next(PATIENCE).is_some_and(|it| it.unwrap().dropped() > 0));
        assert_eq!(producer.output().matches("dropping frames").count(), 1);
    }
}
