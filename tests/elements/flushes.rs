//! An application may flush either element, from any thread and at any time.

use std::sync::Once;

use gst::State::{Null, Paused, Playing};
use gst::event::{FlushStart, FlushStop, Segment};
use gst::prelude::*;
use gst::{ClockTime, EventType, PadProbeType};

use crate::support::{Feed, Local, Memory, Socket, flowing, mark, number, promptly, until};

fn flush(source: &gst::Element) {
    assert!(source.send_event(FlushStart::new()));
    assert!(source.send_event(FlushStop::new(false)));
}

fn segment() -> gst::Event {
    Segment::new(&gst::FormattedSegment::<ClockTime>::new())
}

/// Has the streaming thread run `action` in place of pushing the next such thing.
fn instead_of_next(consumer: &Local, type_: PadProbeType, action: fn(&gst::Element)) {
    let once = Once::new();
    consumer.element("source").pads()[0].add_probe(type_, move |pad, _| {
        let mut verdict = gst::PadProbeReturn::Ok;
        once.call_once(|| {
            action(&pad.parent_element().unwrap());
            verdict = gst::PadProbeReturn::Handled;
        });
        verdict
    });
}

/// Checks that frame `n` comes next, as the first of a new segment.
#[track_caller]
fn assert_resumes_with(consumer: &Local, n: u32) {
    let sample = consumer.pull().unwrap();
    assert_eq!(number(&sample), n);
    assert!(sample.buffer().unwrap().flags().contains(gst::BufferFlags::DISCONT));
    assert!(consumer.element("out").pads()[0].sticky_event::<Segment>(0).is_some());
}

#[test]
fn a_source_goes_on_after_a_flush_from_the_application_or_from_downstream() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    flush(&consumer.element("source"));
    feed.send([1]);
    assert_resumes_with(&consumer, 1);

    let pad = &consumer.element("source").pads()[0];
    assert!(pad.send_event(FlushStart::new()) && pad.send_event(FlushStop::new(false)));
    feed.send([2]);
    assert_resumes_with(&consumer, 2);
}

#[test]
fn a_source_goes_on_after_a_flush_from_its_streaming_thread() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    instead_of_next(&consumer, PadProbeType::BUFFER, flush);
    feed.send([1, 2]);
    assert_resumes_with(&consumer, 2);

    instead_of_next(&consumer, PadProbeType::EVENT_DOWNSTREAM, flush);
    feed.event(mark("mark"));
    feed.send([3]);
    assert_resumes_with(&consumer, 3);

    instead_of_next(&consumer, PadProbeType::BUFFER, |source| {
        let other = source.clone();
        assert!(promptly(move || other.send_event(FlushStart::new())));
        assert!(source.send_event(FlushStop::new(false)));
    });
    feed.send([4, 5]);
    assert_resumes_with(&consumer, 5);
}

#[test]
fn a_frame_that_a_flush_keeps_from_the_pad_is_counted() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let (feed, source) =
        (Feed::new(Memory::Host, &socket.lossless_sink()), consumer.element("source"));
    let start = || assert!(source.send_event(FlushStart::new()));
    consumer.while_pushing(EventType::Caps, || feed.send([0]), start);
    assert!(source.send_event(FlushStop::new(false)));
    feed.send([1]);
    assert_resumes_with(&consumer, 1);
    assert_eq!(["received", "dropped"].map(|it| consumer.stat("source", it)), [1, 1]);
}

#[test]
fn a_live_source_follows_a_flush_that_starts_the_running_time_anew() {
    let (socket, hour) = (Socket::new(), ClockTime::from_seconds(3600));
    let (consumer, feed) = flowing(Memory::Host, &socket);
    let source = consumer.element("source");
    let (base, clock) = (source.base_time().unwrap(), source.clock().unwrap());
    let later = glib::Object::builder::<gst::SystemClock>().build();
    later.set_calibration(later.internal_time(), clock.time() + hour, 1, 1);
    assert!(source.set_clock(Some(&later)).is_ok());
    feed.send([1]);
    assert!(consumer.pull().unwrap().buffer().unwrap().pts() > Some(hour));

    source.set_base_time(base + hour);
    flush(&source);
    feed.send([2]);
    assert!(consumer.pull().unwrap().buffer().unwrap().pts().unwrap() < hour);
}

#[test]
fn times_do_not_go_back_after_a_flush_during_a_pause() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    let source = consumer.element("source");
    let (clock, pts) = (source.clock().unwrap(), || consumer.pull()?.buffer()?.pts());
    feed.send([1]);
    let before = pts().unwrap();
    consumer.reach(Paused);
    flush(&source);
    feed.send([2]);
    // The running time stands still, so this frame seems to be from before the last.
    let end_of_pause = clock.time() + 200 * ClockTime::MSECOND;
    until("the frame is old", || clock.time() > end_of_pause);
    consumer.reach(Playing);
    let after = pts().unwrap();
    assert!(after > before, "{after} follows {before}");
}

#[test]
fn frames_that_are_queued_during_a_flush_keep_their_times() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    let source = consumer.element("source");
    assert!(source.send_event(FlushStart::new()));
    // Once the streaming thread has let go, the frame stays in the socket.
    drop(source.pads()[0].stream_lock());
    feed.send([1]);
    let sent = source.current_running_time().unwrap();
    let later = || source.current_running_time().unwrap() > sent + 100 * ClockTime::MSECOND;
    until("the frame is old", later);
    assert!(source.send_event(FlushStop::new(false)));
    let pts = consumer.pull().unwrap().buffer().unwrap().pts().unwrap();
    assert!(pts < sent + 50 * ClockTime::MSECOND, "sent at {sent}, but stamped {pts}");
}

#[test]
fn a_source_refuses_a_seek_without_waiting_for_its_streaming_thread_or_flushing() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    let flushes = consumer
        .watch("out", |_, info| (info.event()?.type_() == EventType::FlushStart).then_some(()));
    let seek = || {
        for flags in [gst::SeekFlags::empty(), gst::SeekFlags::FLUSH] {
            for element in ["source", "out"].map(|name| consumer.element(name)) {
                assert!(promptly(move || element.seek_simple(flags, ClockTime::ZERO)).is_err());
            }
        }
    };
    consumer.while_pushing(EventType::CustomDownstream, || feed.event(mark("held")), seek);
    assert_eq!(flushes.lock().unwrap().len(), 0);
}

#[test]
fn the_end_of_a_flush_does_not_wait_for_a_stalled_subscriber() {
    let socket = Socket::new();
    let (consumer, feed) = flowing(Memory::Host, &socket);
    consumer.reach(Paused);
    let pad = feed.pad.clone();
    promptly(move || {
        // Far more than the socket and the queue hold.
        for _ in 0..8 * cudaipc::limits::QUEUED_EVENTS {
            assert!(pad.push_event(FlushStart::new()) && pad.push_event(FlushStop::new(true)));
        }
    });
    consumer.reach(Playing);
    feed.event(segment());
    feed.send([1]);
    assert_resumes_with(&consumer, 1);
}

#[test]
fn a_sink_that_is_stopped_while_an_event_waits_reports_no_error() {
    let socket = Socket::new();
    let producer = Local::play(&format!("pipeline.( {} )", socket.lossless_sink()));
    let pad = gst::Pad::builder(gst::PadDirection::Src).build();
    pad.set_active(true).unwrap();
    pad.link(&producer.element("sink").pads()[0]).unwrap();
    // These go out with the first buffer, whose flow is then theirs.
    for event in [gst::event::StreamStart::new("feed"), segment()] {
        pad.store_sticky_event(&event).unwrap();
    }
    let pushing = std::thread::spawn(move || pad.push(gst::Buffer::new()));
    // The sink prerolls as it begins to wait for its subscriber.
    producer.reach(Playing);
    producer.reach(Null);
    assert_eq!(pushing.join().unwrap(), Err(gst::FlowError::Flushing));
}
