//! A sink may be paused, and then sought, whatever it waits for.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gst::ClockTime;
use gst::State::{Paused, Playing};
use gst::prelude::*;

use crate::support::{KEEP, Local, Memory, Socket, until};

#[test]
fn a_pipeline_pauses_while_its_sink_waits_behind_a_tee_and_loses_no_frame() {
    let camera = Memory::Host.camera("num-buffers=30");
    let uncut = Local::play(&format!("{camera} ! {KEEP}")).hashes();
    for waits_for_room in [false, true] {
        let socket = Socket::new();
        let producer = Local::new(&format!(
            "{camera} ! tee name=t t. ! queue ! fakesink name=other signal-handoffs=true \
             t. ! queue name=ours max-size-buffers=2 ! {}",
            socket.lossless_sink()
        ));
        let rendered = Arc::new(AtomicUsize::new(0));
        let count = rendered.clone();
        producer.element("other").connect("handoff", false, move |_| {
            count.fetch_add(1, SeqCst);
            None
        });
        let consumer = Memory::Host.consumer(&socket, "io-mode=import buffer-size=2");
        if waits_for_room {
            consumer.reach(Playing);
        }
        // One buffer is in the sink, two are in its queue, and the tee is pushing another.
        let first_block = 4 + if waits_for_room { 3 } else { 0 };
        for pauses in 0..3 {
            producer.reach(Playing);
            until("the other branch runs dry", || rendered.load(SeqCst) >= first_block + pauses);
            producer.reach(Paused);
        }
        producer.reach(Playing);
        assert_eq!(consumer.started().hashes(), uncut);
        producer.await_eos();
    }
}

#[test]
fn each_seek_in_a_pause_shows_its_frame_and_playing_does_not_repeat_it() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let sink = format!("{} sync=true", socket.lossless_sink());
    let producer = Local::play(&format!("{} ! {sink}", Memory::Host.camera("")));
    let next_offset = || consumer.pull().unwrap().buffer().unwrap().offset();
    next_offset();
    producer.reach(Paused);
    (1..producer.stat("sink", "sent")).for_each(|_| _ = next_offset());
    for hours in [3, 1, 2] {
        let position = ClockTime::from_seconds(3600 * hours);
        producer.pipeline.seek_simple(gst::SeekFlags::FLUSH, position).unwrap();
        assert_eq!(next_offset(), 50 * position.seconds());
        producer.reach(Paused);
    }
    producer.reach(Playing);
    assert_eq!(next_offset(), 50 * 7200 + 1);
}
