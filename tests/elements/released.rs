//! The released elements and today's understand each other. `scripts/test-released` runs these.
//!
//! A process can load only one of the two plugins, so each test runs itself again beside the
//! released one, and that process plays the other end.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use gst::event::{CustomDownstream, CustomDownstreamSticky, Gap, Tag};
use gst::{ClockTime, EventView};
use gst_video::{VideoCaptionMeta, VideoCaptionType, VideoCropMeta, VideoRegionOfInterestMeta};

use crate::support::{Feed, KEEP, Local, Remote, SMALL, Socket, assert_mentions, init, number};

/// Tells the second process which stream to take part in, as `IPC-MODE ADDRESS`.
const STREAM: &str = "CUDAIPC_TEST_STREAM";
/// More than a window, so that releases must cross too.
const FRAMES: u32 = 40;
const WIDER: &str = "video/x-raw,format=RGBA,width=128,height=48,framerate=50/1";

fn time(n: u32) -> ClockTime {
    ClockTime::from_mseconds(20) * u64::from(n)
}

fn note(name: &str, n: u32) -> gst::Structure {
    gst::Structure::builder(name).field("n", n).field("text", "a, \"b\"; é").build()
}

fn annotate(buffer: &mut gst::BufferRef, n: u32) {
    VideoRegionOfInterestMeta::add(buffer, "face", (n, 2, 8, 9)).add_param(note("detection", n));
    VideoCaptionMeta::add(buffer, VideoCaptionType::Cea708Raw, &[0xfc, n as u8, 0x80]);
    VideoCropMeta::add(buffer, (2, 4, 32, 16));
}

fn produce(mode: &str, address: &str) {
    let sink = format!(
        "identity name=in ! rscudaipcsink name=sink address={address} ipc-mode={mode} \
         delivery=lossless wait-for-subscribers=1 sync=false async=false"
    );
    let mut feed = Feed::bare(Local::new(&sink)).begun(SMALL);
    let mut tags = gst::TagList::new();
    tags.make_mut().add::<gst::tags::Title>(&"film", gst::TagMergeMode::Append);
    feed.event(Tag::new(tags));
    feed.event(CustomDownstreamSticky::new(note("lens", 0)));
    for n in 0..FRAMES {
        if n == FRAMES / 2 {
            feed.set_caps(WIDER);
        }
        feed.push_with(n, |buffer| annotate(buffer, n));
        feed.event(CustomDownstream::new(note("cue", n)));
    }
    feed.event(Gap::builder(time(FRAMES)).duration(time(1)).build());
    feed.end();
    feed.local.await_subscribers(0);
    assert_eq!(feed.local.errors(), [""; 0]);
}

fn consume(mode: &str, address: &str) {
    let source = format!("rscudaipcsrc name=source address={address} is-live=false");
    let consumer = Local::new(&format!("{source} ! video/x-raw ! {KEEP} max-buffers=2"));
    let trace = consumer.watch("out", |_, info| {
        let Some(event) = info.event() else {
            return Some(format!("frame at {}", info.buffer()?.pts()?));
        };
        match event.view() {
            EventView::StreamStart(start) => Some(format!("stream {}", start.stream_id())),
            EventView::Tag(tags) => Some(tags.tag().get::<gst::tags::Title>()?.get().into()),
            EventView::Gap(gap) => Some(format!("gap {:?}", gap.get())),
            EventView::CustomDownstream(_) | EventView::CustomDownstreamSticky(_) => {
                Some(event.structure()?.to_string())
            }
            _ => None,
        }
    });
    let consumer = consumer.started();
    for n in 0..FRAMES {
        let sample = consumer.pull().unwrap();
        let caps: gst::Caps = if n < FRAMES / 2 { SMALL } else { WIDER }.parse().unwrap();
        assert!(sample.caps().unwrap().is_subset(&caps), "{sample:?}");
        assert_eq!(number(&sample), n);
        let buffer = sample.buffer().unwrap();
        assert_eq!(buffer.duration(), Some(time(1)));
        let region = buffer.meta::<VideoRegionOfInterestMeta>().unwrap();
        assert_eq!((region.roi_type(), region.rect()), ("face", (n, 2, 8, 9)));
        assert_eq!(region.param("detection").unwrap(), &*note("detection", n));
        assert_eq!(buffer.meta::<VideoCaptionMeta>().unwrap().data(), [0xfc, n as u8, 0x80]);
        assert_eq!(buffer.meta::<VideoCropMeta>().unwrap().rect(), (2, 4, 32, 16));
    }
    consumer.await_eos();
    // A frame in device memory is copied to give downstream system memory, and no other is.
    assert_eq!(consumer.stat("source", "copied") > 0, matches!(mode, "mmap" | "legacy"), "{mode}");

    let mut expected = vec!["stream feed".into(), "film".into(), note("lens", 0).to_string()];
    for n in 0..FRAMES {
        expected.extend([format!("frame at {}", time(n)), note("cue", n).to_string()]);
    }
    expected.push(format!("gap {:?}", (time(FRAMES), Some(time(1)))));
    assert_eq!(*trace.lock().unwrap(), expected);
}

fn produce_sound(_: &str, address: &str) {
    let sink = format!("rscudaipcsink name=sink address={address} media=any");
    let producer = Local::play(&format!("audiotestsrc is-live=true ! {sink}"));
    producer.note("version 0.1 reads only raw video");
    assert_eq!(producer.errors(), [""; 0]);
}

fn be_refused(_: &str, address: &str) {
    let consumer = Local::play(&format!("rscudaipcsrc address={address} ! fakesink"));
    assert_mentions(&consumer.error(), &["audio/x-raw", "update this end"]);
}

fn pass_frames(released_end: fn(&str, &str), todays_end: fn(&str, &str)) {
    init();
    let version = gst::Registry::get().find_plugin("rscudaipc").unwrap().version().to_string();
    if let Ok(stream) = env::var(STREAM) {
        assert!(version.contains("released"), "this is the plugin of version {version}");
        let (mode, address) = stream.split_once(' ').unwrap();
        return released_end(mode, address);
    }
    assert!(!version.contains("released"), "this is the plugin of version {version}");

    // This program loads the plugin that lies beside it.
    let plugin = PathBuf::from(env::var_os("CUDAIPC_RELEASED_PLUGIN").unwrap());
    let link = tempfile::Builder::new()
        .make_in(plugin.parent().unwrap(), |path| fs::hard_link(env::current_exe()?, path))
        .unwrap();
    for mode in ["host", "mmap", "legacy", "pinned"] {
        let socket = Socket::new();
        let mut again = Command::new(link.path());
        again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
        let other = Remote::run(again.env(STREAM, format!("{mode} {socket}")));
        todays_end(mode, &socket.to_string());
        assert!(other.finish().contains("1 passed"));
    }
}

#[test]
#[ignore = "needs the released plugin"]
fn todays_source_gets_the_frames_metas_and_events_of_the_released_sink() {
    pass_frames(produce, consume);
}

#[test]
#[ignore = "needs the released plugin"]
fn the_released_source_gets_the_frames_metas_and_events_of_todays_sink() {
    pass_frames(consume, produce);
}

#[test]
#[ignore = "needs the released plugin"]
fn the_released_source_is_told_why_it_cannot_have_sound() {
    pass_frames(be_refused, produce_sound);
}
