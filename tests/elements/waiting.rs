//! `wait-for-subscribers` holds the stream back, and changes nothing else about the pipeline.

use gst::ClockTime;
use gst_base::prelude::*;

use crate::support::{Local, Memory, Remote, Socket, until};

/// With and without another sink, which decides when ours waits.
const BRANCHES: [&str; 3] = [
    "SINK",
    "tee name=t t. ! queue ! SINK t. ! queue ! fakesink",
    "tee name=t t. ! queue ! videoconvert ! fakesink t. ! queue ! SINK",
];

/// How long a producer waits before its subscriber comes.
const WAIT: ClockTime = ClockTime::from_mseconds(200);

/// A producer that plays, and has waited for a while.
fn waiting(socket: &Socket, camera: &str, branches: &str) -> (Local, gst_base::BaseSink) {
    let branches = branches.replace("SINK", &format!("{} sync=true", socket.lossless_sink()));
    let producer = Local::new(&format!("{} ! {branches}", Memory::Host.camera(camera)));
    producer.reach(gst::State::Playing);
    until("time has passed", || producer.pipeline.current_running_time() > Some(WAIT));
    let sink = producer.element("sink").downcast().unwrap();
    (producer, sink)
}

#[test]
fn a_recorded_stream_arrives_whole_and_only_a_lone_sink_makes_up_for_the_wait() {
    for branches in BRANCHES {
        let socket = Socket::new();
        let (producer, sink) = waiting(&socket, "num-buffers=5", branches);
        let start = sink.base_time().unwrap();
        assert_eq!(Memory::Host.consume(&socket, "").samples().len(), 5, "{branches}");
        producer.await_eos();
        let delay = sink.base_time().unwrap() - start;
        if branches == "SINK" {
            assert!(delay >= WAIT);
        } else {
            assert_eq!(delay, ClockTime::ZERO, "it is out of step with the other sink");
        }
        assert_eq!(sink.base_time(), producer.pipeline.base_time());
        assert_eq!(sink.ts_offset(), 0, "that property is the application's");
    }
}

#[test]
fn a_live_stream_is_not_delayed_and_has_its_latency() {
    for branches in BRANCHES {
        let socket = Socket::new();
        let (producer, sink) = waiting(&socket, "is-live=true", branches);
        let start = sink.base_time();
        let _consumer = Memory::Host.consume(&socket, "");
        producer.await_stat("sink", "sent", 1);
        assert_eq!(sink.base_time(), start, "{branches}");
        until("the latency is at least a frame", || sink.latency().mseconds() >= 20);
    }
}

#[test]
fn each_run_from_ready_waits_anew_at_the_address_that_it_has_then() {
    let (first, second) = (Socket::new(), Socket::new());
    let (producer, sink) = waiting(&first, "num-buffers=5", "SINK");
    for socket in [&first, &second] {
        assert_eq!(Memory::Host.consume(socket, "").samples().len(), 5);
        producer.reach(gst::State::Ready);
        assert_eq!((sink.ts_offset(), socket.path().exists()), (0, false));
        sink.set_property("address", second.to_string());
        producer.reach(gst::State::Playing);
        assert_eq!(producer.stat("sink", "sent"), 0);
    }
}

#[test]
fn two_sinks_behind_a_tee_each_wait_for_their_own() {
    let sockets = [Socket::new(), Socket::new()];
    let other = format!("rscudaipcsink address={} wait-for-subscribers=1", sockets[1]);
    let branches = format!("tee name=t t. ! queue ! SINK t. ! queue ! {other} delivery=lossless");
    let _producer = waiting(&sockets[0], "num-buffers=5", &branches);
    for socket in &sockets {
        assert_eq!(Memory::Host.consume(socket, "").samples().len(), 5);
    }
}

#[test]
fn a_producer_behind_decodebin_exits_after_waiting_for_its_subscriber() {
    let (socket, directory) = (Socket::new(), tempfile::tempdir().unwrap());
    let clip = directory.path().join("clip.mkv").display().to_string();
    let frames = "videotestsrc num-buffers=5 ! video/x-raw,format=I420";
    Remote::launch(&format!("{frames} ! matroskamux ! filesink location={clip}")).finish();
    for _ in 0..5 {
        let consumer = Memory::Host.consume(&socket, "");
        Remote::launch(&format!(
            "filesrc location={clip} ! decodebin ! {}",
            socket.lossless_sink()
        ))
        .finish();
        assert_eq!(consumer.samples().len(), 5);
    }
}
