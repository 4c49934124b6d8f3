//! What a sink tells its application, and what the application may do meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use gst::prelude::*;

use crate::support::{
    Feed, KEEP, Local, Memory, PATIENCE, Remote, SMALL, Socket, assert_mentions, flowing, number,
    promptly, until,
};

#[test]
fn a_signal_handler_that_blocks_holds_up_no_subscriber() {
    let socket = Socket::new();
    let (first, feed) = flowing(Memory::Host, &socket);
    let ((arrive, arrived), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    feed.local.element("sink").connect("subscriber-connected", false, move |_| {
        let _ = (arrive.send(()), released.lock().unwrap().recv());
        None
    });
    let _second = Local::play(&format!("{} ! fakesink sync=false", socket.source()));
    arrived.recv_timeout(PATIENCE).unwrap();
    for n in 1..100 {
        feed.send([n]);
        assert_eq!(number(&first.pull().unwrap()), n);
    }
}

#[test]
fn a_sink_restarts_at_its_address_while_another_thread_reads_its_statistics() {
    let socket = Socket::new();
    let producer = Local::new(&format!("videotestsrc is-live=true ! {}", socket.sink()));
    let (sink, pipeline) = (producer.element("sink"), producer.pipeline.clone());
    let is_done = AtomicBool::new(false);
    let failures = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                sink.property::<gst::Structure>("stats");
            }
        });
        let restart = |_: &u32| {
            [gst::State::Paused, gst::State::Ready]
                .iter()
                .any(|it| pipeline.set_state(*it).is_err())
        };
        let failures = (0..200).filter(restart).count();
        is_done.store(true, Ordering::Relaxed);
        failures
    });
    assert_eq!((failures, producer.errors()), (0, Vec::new()));
}

#[test]
fn a_socket_that_is_deleted_is_made_again_with_a_warning() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &socket.sink());
    feed.send([3]);
    std::fs::remove_file(socket.path()).unwrap();
    assert_mentions(&feed.local.note("deleted"), &[&socket.to_string()]);
    assert!(
        feed.local.messages(|it| matches!(it, gst::MessageView::Warning(_)).then_some(())) == [()]
    );
    assert_eq!(number(&Memory::Host.consume(&socket, "").pull().unwrap()), 3);
}

#[test]
fn the_statistics_show_who_has_left_and_still_holds_frames() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "io-mode=import");
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    let former = || {
        let stats = feed.local.element("sink").property::<gst::Structure>("stats");
        let former: gst::Array = stats.get("former-subscribers").unwrap();
        let held = |it: &glib::SendValue| it.get::<gst::Structure>().unwrap().get::<u32>("held");
        Vec::from_iter(former.iter().flat_map(held))
    };
    feed.send([0]);
    let held = consumer.pull().unwrap();
    assert!(former().is_empty());
    drop(consumer);
    feed.local.await_subscribers(0);
    assert_eq!(former(), [1]);
    drop(held);
    until("the frame is back", || former().is_empty());
}

#[test]
fn a_setting_that_has_no_effect_gives_a_warning() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &format!("{} stall-timeout=2", socket.sink()));
    assert_mentions(&feed.local.note("no effect"), &["stall-timeout", "delivery=latest"]);
    let sink = feed.local.element("sink");
    for name in ["address", "delivery", "group", "permissions", "stall-timeout", "sync"] {
        sink.set_property(name, sink.property_value(name));
    }
    assert_eq!(feed.local.notes("no effect").len(), 1);
    sink.set_property("address", Socket::new().to_string());
    feed.local.note("address has no effect");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_that_the_frames_do_not_go_to_gives_a_warning() {
    crate::support::init();
    for (memory, warnings) in [(Memory::Gpu, 0), (Memory::Host, 1)] {
        let socket = Socket::new();
        let feed = Feed::new(memory, &format!("{} cuda-device-id=0", socket.sink()));
        feed.send(0..2);
        assert_eq!(feed.local.notes("cuda-device-id=0 has no effect").len(), warnings);
    }
}

#[test]
fn upstream_may_query_the_sink_while_the_sink_asks_it_for_other_caps() {
    let socket = Socket::new();
    let sink = format!("{} sync=false async=false", socket.sink());
    let feed = Feed::bare(Local::new(&format!("videoscale name=in ! {sink}"))).begun(SMALL);
    let answers = Arc::new(Mutex::new(Vec::new()));
    let (kept, pad) = (answers.clone(), feed.local.element("in").static_pad("src").unwrap());
    pad.add_probe(gst::PadProbeType::EVENT_UPSTREAM, move |pad, _| {
        let mut query = gst::query::Allocation::new(Some(&SMALL.parse().unwrap()), true);
        let answer = pad.peer_query(&mut query);
        kept.lock().unwrap().push(answer);
        gst::PadProbeReturn::Ok
    });
    let source = format!("{} io-mode=import", socket.source());
    let _consumer = Local::play(&format!("{source} ! video/x-raw,width=32 ! {KEEP}"));
    feed.local.await_subscribers(1);
    promptly(move || feed.send([0]));
    assert_eq!(answers.lock().unwrap().first(), Some(&true));
}

#[test]
fn the_log_alone_shows_who_stalls_a_stream_and_at_which_frame() {
    let socket = Socket::new();
    let stalled = Memory::Host.consume(&socket, "io-mode=import buffer-size=2");
    let line = format!("{} ! {}", Memory::Host.camera(""), socket.lossless_sink());
    let producer = Remote::launch_with(&[("GST_DEBUG", "rscudaipc*:7")], &line);
    let who = format!("pid {}, uid {})", std::process::id(), rustix::process::geteuid().as_raw());
    let verdict = format!("{who}, which holds 2 frames");
    stalled.await_stat("source", "received", 2);
    until("the log names the subscriber", || producer.output().contains(&verdict));
    assert_mentions(
        &producer.output(),
        &[
            "changing state: READY->PAUSED",
            &format!("listening at {socket}, with lossless delivery"),
            &format!("{who} gets lossless delivery, with a window of 2 frames"),
            "handling Event",
            "pts: 0:00:00.060000000",
            &format!("{socket}: sending frame 1 to subscriber"),
            &format!("{socket}: waiting for subscriber"),
        ],
    );
    assert!(!producer.output().contains("sending frame 2 "));
}
