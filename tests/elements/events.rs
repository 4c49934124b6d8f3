//! Events cross in order with the frames.

use std::sync::{Arc, Mutex};

use gst::event::{
    CustomDownstream, CustomDownstreamSticky, FlushStart, FlushStop, Gap, Segment, StreamStart, Tag,
};
use gst::prelude::*;
use gst::{ClockTime, EventView};

use crate::support::{Feed, KEEP, Local, Memory, Socket, on_host_and_gpu, until};

/// What reaches `out`, with its times if they are to be kept.
fn trace(local: &Local, with_times: bool) -> Arc<Mutex<Vec<String>>> {
    local.watch("out", move |_, info| {
        let Some(event) = info.event() else {
            return Some(format!("frame {}", info.buffer()?.map_readable().unwrap()[0]));
        };
        Some(match event.view() {
            EventView::StreamStart(start) => format!("stream {}", start.stream_id()),
            EventView::Tag(tags) => format!("{:?} {}", tags.tag().scope(), tags.tag()),
            EventView::Segment(segment) if with_times => format!("{:?}", segment.segment()),
            EventView::Gap(gap) if with_times => format!("gap {:?}", gap.get()),
            EventView::Gap(gap) => format!("gap of {:?}", gap.get().1),
            EventView::FlushStop(stop) if with_times => format!("flush {}", stop.resets_time()),
            EventView::Segment(_) => return None,
            EventView::FlushStart(_) | EventView::FlushStop(_) if !with_times => return None,
            EventView::CustomDownstream(_) | EventView::CustomDownstreamSticky(_) => {
                format!("{} {}", event.type_().name(), event.structure()?)
            }
            _ => event.type_().name().to_string(),
        })
    })
}

fn title(text: &str, scope: gst::TagScope) -> gst::Event {
    let mut tags = gst::TagList::new();
    tags.make_mut().add::<gst::tags::Title>(&text, gst::TagMergeMode::Append);
    tags.make_mut().set_scope(scope);
    Tag::new(tags)
}

fn note(name: &str, n: u32) -> gst::Structure {
    gst::Structure::builder(name).field("n", n).field("text", "a, \"b\"; é").build()
}

fn segment(base: u64) -> gst::Event {
    let mut segment = gst::FormattedSegment::<ClockTime>::new();
    segment.set_base(ClockTime::from_seconds(base));
    Segment::new(&segment)
}

fn script(feed: &Feed) {
    feed.event(title("film", gst::TagScope::Global));
    feed.send([0]);
    feed.event(CustomDownstream::new(note("cue", 1)));
    feed.event(title("scene", gst::TagScope::Stream));
    feed.send([1]);
    feed.event(
        Gap::builder(ClockTime::from_mseconds(40)).duration(ClockTime::from_mseconds(20)).build(),
    );
    feed.event(CustomDownstreamSticky::new(note("lens", 2)));
    feed.send([3]);
    feed.event(FlushStart::new());
    feed.event(FlushStop::new(true));
    feed.event(segment(5));
    feed.send([4]);
    feed.event(StreamStart::new("second"));
    feed.event(segment(9));
    feed.send([5]);
    feed.event(CustomDownstream::new(note("cue", 3)));
    feed.end();
}

on_host_and_gpu!(
    fn events_come_as_they_do_uncut(memory: Memory) {
        for is_live in [false, true] {
            let socket = Socket::new();
            let consumer = memory.consumer(&socket, &format!("is-live={is_live}"));
            let cut = trace(&consumer, !is_live);
            let consumer = consumer.started();
            let whole =
                memory.pipeline(&format!("identity name=in ! {} ! {KEEP}", memory.upload()));
            let uncut = trace(&whole, !is_live);
            script(&Feed::bare(whole).begun(crate::support::SMALL));
            script(&Feed::new(memory, &socket.lossless_sink()));
            consumer.await_eos();
            assert!(uncut.lock().unwrap().len() >= 14);
            assert_eq!(*cut.lock().unwrap(), *uncut.lock().unwrap());
        }
    }

    fn a_late_joiner_gets_the_newest_sticky_events_and_no_others(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &socket.sink());
        feed.event(title("film", gst::TagScope::Global));
        feed.event(title("old scene", gst::TagScope::Stream));
        feed.event(CustomDownstreamSticky::new(note("lens", 1)));
        feed.send([0]);
        feed.event(StreamStart::new("second"));
        feed.event(segment(9));
        feed.event(CustomDownstreamSticky::new(note("lens", 2)));
        feed.event(CustomDownstream::new(note("cue", 3)));
        feed.send([1]);

        let late = memory.consumer(&socket, "is-live=false");
        let seen = trace(&late, true);
        let sample = late.started().pull().unwrap();
        let base = sample.segment().unwrap().downcast_ref::<ClockTime>().unwrap().base();
        assert_eq!(base, Some(ClockTime::from_seconds(9)));
        let seen = seen.lock().unwrap();
        let expected = ["stream second", "caps", "Segment", "film", "lens, n=(uint)2", "frame 1"];
        assert!(
            seen.len() == expected.len()
                && seen.iter().zip(expected).all(|(seen, part)| seen.contains(part)),
            "{seen:#?}"
        );
    }

    fn events_survive_the_frames_that_are_dropped_around_them(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &socket.sink());
        let slow =
            memory.pipeline(&format!("{} buffer-size=2 ! {KEEP} max-buffers=1", socket.source()));
        let seen = trace(&slow, false);
        let slow = slow.started();
        feed.local.await_subscribers(1);
        for n in 0..30 {
            feed.event(CustomDownstream::new(note("cue", n)));
            feed.send([n]);
        }
        feed.end();
        assert!(slow.samples().len() < 30);
        let seen = seen.lock().unwrap();
        let cues = seen.iter().filter(|it| it.contains("cue")).cloned();
        assert!(cues.eq((0..30).map(|n| format!("custom-downstream {}", note("cue", n)))));
    }
);

#[test]
fn a_caps_field_that_holds_an_object_is_left_behind_with_a_warning() {
    let socket = Socket::new();
    let (consumer, feed) = crate::support::flowing(Memory::Host, &socket);
    let mut caps: gst::Caps = crate::support::SMALL.parse().unwrap();
    caps.make_mut().set("owner", gst::Bin::new());
    caps.make_mut().set("lens", "wide");
    feed.event(gst::event::Caps::new(&caps));
    feed.send([1]);
    assert!(consumer.pull().unwrap().caps().unwrap().structure(0).unwrap().has_field("lens"));
    assert_eq!(feed.local.notes("cannot cross").len(), 1);
    feed.local.note("the caps field owner");
}

#[test]
fn an_event_that_holds_a_pointer_is_left_behind_with_one_warning() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    for n in 0..3 {
        feed.event(CustomDownstream::new(
            gst::Structure::builder("private").field("it", gst::Bin::new()).build(),
        ));
        feed.send([n]);
    }
    until("the frames arrive", || consumer.stat("source", "received") == 3);
    assert_eq!(feed.local.notes("the event private cannot cross").len(), 1);
}

#[test]
fn a_tag_that_the_consumer_cannot_hold_is_left_behind_with_a_warning() {
    let socket = Socket::new();
    let consumer = crate::support::Remote::launch(&format!("{} ! fakesink", socket.source()));
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    let (name, type_) = (c"known-here-only".as_ptr(), glib::gobject_ffi::G_TYPE_STRING);
    // SAFETY: the strings are static, and a tag needs no function to merge its values.
    unsafe {
        gst::ffi::gst_tag_register(name, gst::ffi::GST_TAG_FLAG_META, type_, name, name, None)
    };
    let mut tags = gst::TagList::new();
    tags.make_mut().add_generic("known-here-only", "a", gst::TagMergeMode::Append).unwrap();
    feed.event(Tag::new(tags));
    feed.send([0]);
    feed.end();
    crate::support::assert_mentions(&consumer.finish(), &["a tag that", "is left behind"]);
}

#[test]
fn the_applications_events_go_downstream_in_order_with_the_frames() {
    let socket = Socket::new();
    let (consumer, feed) = crate::support::flowing(Memory::Host, &socket);
    let (seen, source) = (trace(&consumer, false), consumer.element("source"));
    assert!(source.send_event(CustomDownstream::new(note("cue", 1))));
    until("it needs no frame to follow it", || seen.lock().unwrap().len() == 1);
    feed.send([1]);
    consumer.pull().unwrap();
    assert!(source.send_event(title("film", gst::TagScope::Global)));
    assert!(source.send_event(gst::event::Eos::new()));
    consumer.await_eos();
    let seen = seen.lock().unwrap();
    let is_expected =
        seen.iter().zip(["cue", "frame 1", "film", "eos"]).all(|(a, b)| a.contains(b));
    assert!(seen.len() == 4 && is_expected, "{seen:?}");
}
