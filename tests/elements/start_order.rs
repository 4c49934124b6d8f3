//! Who came first never decides what a subscriber gets.

use std::time::Duration;

use cudaipc::{Accepts, Item, Subscriber, SubscriberOptions};
use gst::prelude::*;

use crate::support::{
    Feed, KEEP, Local, Memory, SMALL, Socket, assert_mentions, eventually, pixels, until,
};

const OWN: u32 = 64;

/// A producer that can scale its frames, which are [`OWN`] pixels wide.
fn scalable(socket: &Socket, properties: &str) -> Feed {
    let sink = format!("{} delivery=lossless sync=false async=false {properties}", socket.sink());
    Feed::bare(Local::new(&format!("videoscale name=in ! {sink}"))).begun(SMALL)
}

/// A subscriber that shows what the sink sends it, since it never really converts.
struct Watcher {
    subscriber: Subscriber,
    /// The number and the width of each frame.
    frames: Vec<(u32, u32)>,
}

impl Watcher {
    fn join(socket: &Socket, feed: &Feed, fields: &str, converts: bool) -> Self {
        let accepts = match fields {
            "" => Accepts::Anything,
            _ => Accepts::Caps(format!("video/x-raw,{fields}")),
        };
        let options = SubscriberOptions { accepts, window: 256, ..Default::default() };
        let mut subscriber =
            Subscriber::new(&socket.to_string().parse().unwrap(), options).unwrap();
        subscriber.set_converts(converts);
        let count = || feed.local.element("sink").property::<u32>("num-subscribers");
        let (before, mut watcher) = (count(), Self { subscriber, frames: Vec::new() });
        until("it has joined", || {
            watcher.read().unwrap();
            count() > before
        });
        watcher
    }

    fn read(&mut self) -> cudaipc::Result<()> {
        match self.subscriber.recv(Some(Duration::from_millis(1))) {
            Ok(Item::Frame(frame)) => {
                assert_eq!(frame.dropped(), 0);
                let number = frame.timing().pts.unwrap() / 20_000_000;
                self.frames.push((number as u32, frame.format().as_video().unwrap().width));
            }
            Ok(_) | Err(cudaipc::Error::Timeout) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Its frames since the last call, up to frame `last`.
    #[track_caller]
    fn up_to(&mut self, last: u32) -> Vec<(u32, u32)> {
        until("the last frame comes", || {
            self.read().unwrap();
            self.frames.last().is_some_and(|(number, _)| *number == last)
        });
        std::mem::take(&mut self.frames)
    }

    #[track_caller]
    fn refusal(mut self) -> String {
        eventually("it is refused", || self.read().err()).to_string()
    }
}

#[test]
fn a_newcomer_that_wants_something_else_lifts_the_restriction_and_sees_none_of_it() {
    for (fields, converts) in
        [("", true), ("", false), ("width=[16,4096]", true), ("width=96", true)]
    {
        let socket = Socket::new();
        let feed = scalable(&socket, "");
        let mut first = Watcher::join(&socket, &feed, "width=32", true);
        feed.send(0..3);
        let mut newcomer = Watcher::join(&socket, &feed, fields, converts);
        feed.send(3..6);
        assert_eq!(first.up_to(5), [(0, OWN), (1, 32), (2, 32), (3, 32), (4, OWN), (5, OWN)]);
        assert_eq!(newcomer.up_to(5), [(4, OWN), (5, OWN)], "{fields}");

        drop(newcomer);
        feed.local.await_subscribers(1);
        feed.send(6..8);
        assert_eq!(first.up_to(7), [(6, OWN), (7, 32)]);
        assert_eq!(feed.local.notes(""), [""; 0]);
    }
}

#[test]
fn a_newcomer_that_wants_the_same_picture_shares_the_restriction_at_once() {
    let socket = Socket::new();
    let feed = scalable(&socket, "");
    let mut first = Watcher::join(&socket, &feed, "width=32", true);
    feed.send(0..2);
    let mut second = Watcher::join(&socket, &feed, "width=32,height=[1,max],framerate=50/1", true);
    feed.send(2..4);
    assert_eq!(second.up_to(3), [(2, 32), (3, 32)]);
    first.up_to(3);
    drop(first);
    feed.local.await_subscribers(1);
    feed.send(4..6);
    assert_eq!(second.up_to(5), [(4, 32), (5, 32)]);
}

#[test]
fn requests_that_differ_are_not_combined_even_if_one_picture_would_satisfy_both() {
    let socket = Socket::new();
    let feed = scalable(&socket, "");
    let watchers = ["width=32", "height=16"].map(|it| Watcher::join(&socket, &feed, it, true));
    feed.send(0..3);
    for mut watcher in watchers {
        assert_eq!(watcher.up_to(2), [(0, OWN), (1, OWN), (2, OWN)]);
    }
}

#[test]
fn a_subscriber_that_converts_is_never_refused() {
    for (properties, fields) in [("renegotiate=false", "width=32"), ("", "format=NV12")] {
        let socket = Socket::new();
        let feed = scalable(&socket, properties);
        let mut watcher = Watcher::join(&socket, &feed, fields, true);
        feed.send(0..3);
        assert_eq!(watcher.up_to(2), [(0, OWN), (1, OWN), (2, OWN)]);
        assert_eq!(feed.local.notes(""), [""; 0]);
    }
}

#[test]
fn one_that_cannot_convert_keeps_its_caps_with_a_warning_until_it_leaves() {
    let socket = Socket::new();
    let feed = scalable(&socket, "");
    let mut strict = Watcher::join(&socket, &feed, "width=32", false);
    feed.send(0..2);
    let mut newcomer = Watcher::join(&socket, &feed, "", true);
    feed.send(2..4);
    assert_eq!(newcomer.up_to(3), [(2, 32), (3, 32)]);
    let [warning] = &feed.local.notes("")[..] else { panic!("there is one warning") };
    assert_mentions(warning, &["subscriber 2 (", "made for subscriber 1 (", "io-mode=import"]);

    strict.up_to(3);
    drop(strict);
    feed.local.await_subscribers(1);
    feed.send(4..6);
    assert_eq!(newcomer.up_to(5), [(4, 32), (5, OWN)]);
}

#[test]
fn one_that_cannot_convert_does_not_change_the_frames_that_an_earlier_one_converts() {
    let socket = Socket::new();
    let feed = scalable(&socket, "");
    let mut first = Watcher::join(&socket, &feed, "width=32", true);
    feed.send(0..2);
    let strict = Watcher::join(&socket, &feed, "width=16", false);
    feed.send(2..7);
    assert_mentions(&strict.refusal(), &["other subscribers", "width=(int)16"]);
    let frames = first.up_to(6);
    assert!(frames.len() == 7 && frames.iter().all(|(_, width)| [32, OWN].contains(width)));
    assert_eq!(frames[6], (6, 32));
}

#[test]
fn a_newcomer_is_admitted_in_the_end_if_upstream_ignores_the_request() {
    let socket = Socket::new();
    let feed = scalable(&socket, "");
    let mut first = Watcher::join(&socket, &feed, "width=32", true);
    feed.send(0..2);
    let pad = feed.local.element("sink").static_pad("sink").unwrap();
    pad.add_probe(gst::PadProbeType::EVENT_UPSTREAM, |_, _| gst::PadProbeReturn::Handled);
    let mut newcomer = Watcher::join(&socket, &feed, "", true);
    let mut sent = 2;
    until("the newcomer gets a frame", || {
        feed.send([sent]);
        first.up_to(sent);
        sent += 1;
        newcomer.read().unwrap();
        !newcomer.frames.is_empty()
    });
    assert!(matches!(newcomer.frames[0], (10.., 32)), "{:?}", newcomer.frames);
}

#[test]
fn a_late_joiner_gets_the_newest_frame_if_upstream_can_make_nothing_else() {
    let socket = Socket::new();
    let producer = Local::new(&format!(
        "{} ! {} wait-for-subscribers=1",
        Memory::Host.camera("num-buffers=1"),
        socket.sink()
    ));
    let is_eos =
        |info: &gst::PadProbeInfo| info.event().is_some_and(|it| it.type_() == gst::EventType::Eos);
    producer.element("sink").pads()[0].add_probe(
        gst::PadProbeType::EVENT_DOWNSTREAM,
        move |_, info| {
            if is_eos(info) { gst::PadProbeReturn::Handled } else { gst::PadProbeReturn::Ok }
        },
    );
    let _producer = producer.started();
    let first = Local::play(&format!("{} ! video/x-raw,width=64 ! {KEEP}", socket.source()));
    assert_eq!(size(&first.pull().unwrap()), (64, 48));
    assert_eq!(size(&Memory::Host.consume(&socket, "").pull().unwrap()), (64, 48));
}

const CAMERA: (u32, u32) = (320, 240);
const DETECTOR: (u32, u32) = (640, 640);

fn size(sample: &gst::Sample) -> (u32, u32) {
    let info = gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
    (info.width(), info.height())
}

/// A camera whose frames can be converted and scaled before `ending`.
fn camera(properties: &str, ending: &str) -> String {
    format!(
        "videotestsrc pattern=ball {properties} ! video/x-raw,format=NV12,width=320,height=240 ! \
         videoconvert ! videoscale ! {ending}"
    )
}

fn detector(socket: &Socket) -> Local {
    let caps = "video/x-raw,format=RGB,width=640,height=640";
    Local::play(&format!("{} ! {caps} ! {KEEP} max-buffers=2", socket.source()))
}

fn recorder(socket: &Socket) -> Local {
    let caps = "videoconvert ! video/x-raw,format=I420";
    Local::play(&format!("{} ! {caps} ! {KEEP} max-buffers=2", socket.source()))
}

/// A consumer that must get every frame from its first on, all in one size.
struct Steady {
    local: Local,
    size: (u32, u32),
    next: Option<u64>,
}

impl Steady {
    fn new(local: Local, size: (u32, u32)) -> Self {
        Self { local, size, next: None }
    }

    /// Takes a frame, if one is there.
    #[track_caller]
    fn take(&mut self) -> bool {
        assert_eq!(self.local.errors(), [""; 0]);
        let out: gst_app::AppSink = self.local.element("out").downcast().unwrap();
        let Some(sample) = out.try_pull_sample(gst::ClockTime::ZERO) else { return false };
        let offset = sample.buffer().unwrap().offset();
        assert_eq!((size(&sample), offset), (self.size, self.next.unwrap_or(offset)));
        self.next = Some(offset + 1);
        true
    }

    fn conversions(&self) -> u64 {
        self.local.copies("source", "convert")
    }

    /// Takes frames until so many have come in a row with no conversion.
    #[track_caller]
    fn await_lent_frames(&mut self) {
        let (mut conversions, mut lent) = (self.conversions(), 0);
        until("frames come with no conversion", || {
            lent += u32::from(self.take());
            if std::mem::replace(&mut conversions, self.conversions()) != conversions {
                lent = 0;
            }
            lent == 5
        });
    }
}

#[test]
fn a_detector_and_a_recorder_get_the_same_whichever_comes_first() {
    for (is_detector_first, awaited, link) in [
        (true, 0, ""),
        (true, 1, ""),
        (true, 0, "queue max-size-buffers=3 !"),
        (false, 0, ""),
        (false, 1, ""),
    ] {
        let socket = Socket::new();
        let sink = format!("{link} {} wait-for-subscribers={awaited}", socket.lossless_sink());
        let producer = Local::play(&camera("", &sink));
        let starts = [(detector as fn(&Socket) -> Local, DETECTOR), (recorder, CAMERA)];
        let start = |is_detector| {
            let (start, size) = starts[if is_detector { 0 } else { 1 }];
            Steady::new(start(&socket), size)
        };
        let mut first = start(is_detector_first);
        first.await_lent_frames();

        let (mut second, mut frames) = (start(!is_detector_first), 0);
        until("the second has frames", || {
            first.take();
            frames += u32::from(second.take());
            frames == 8
        });
        let (mut detector, recorder) =
            if is_detector_first { (first, second) } else { (second, first) };
        assert!(detector.conversions() > 0);
        assert_eq!(recorder.conversions(), 0);

        drop(recorder);
        detector.await_lent_frames();
        assert_eq!((producer.errors(), producer.notes("subscriber 1")), (vec![], vec![]));
    }
}

#[test]
fn subscribers_that_are_awaited_get_every_frame_whichever_comes_first() {
    for ending in ["SINK", "tee name=t t. ! queue ! SINK t. ! queue ! fakesink"] {
        let socket = Socket::new();
        let sink = format!("{} wait-for-subscribers=2", socket.lossless_sink());
        let producer = Local::new(&camera("num-buffers=2", &ending.replace("SINK", &sink)));
        // The detector is there before the stream starts, and the recorder comes after that.
        producer.element("sink").set_state(gst::State::Paused).unwrap();
        let detector = detector(&socket);
        producer.await_subscribers(1);
        producer.reach(gst::State::Playing);
        for (consumer, wanted) in [(recorder(&socket), CAMERA), (detector, DETECTOR)] {
            assert_eq!(Vec::from_iter(consumer.samples().iter().map(size)), [wanted; 2]);
        }
    }
}

/// A white camera, whose frames upstream could change in every way.
fn flexible(socket: &Socket, awaited: u32) -> Local {
    let producer = Local::play(&format!(
        "videotestsrc pattern=white is-live=true ! video/x-raw,{WIDE},framerate=50/1 ! videorate ! \
         videoconvert ! videoscale ! {} wait-for-subscribers={awaited}",
        socket.sink()
    ));
    producer.await_stat("sink", "sent", u64::from(awaited == 0));
    producer
}

const WIDE: &str = "format=NV12,width=160,height=90";

fn following(socket: &Socket, elements: &str) -> Local {
    Local::play(&format!("{} ! {elements} ! {KEEP}", socket.source()))
}

/// The format, the size, the pixel aspect ratio and the rate.
fn described(sample: &gst::Sample) -> String {
    let info = gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
    format!("{} {}x{} {} {}", info.name(), info.width(), info.height(), info.par(), info.fps())
}

#[test]
fn what_a_subscriber_prefers_or_can_convert_to_is_not_what_a_later_one_gets() {
    let scaling = "videoconvert ! videoscale ! video/x-raw,format=RGB,width=64,height=64";
    let importing = format!("io-mode=import ! {scaling}");
    for first in [&format!("! {scaling}"), &importing, "! video/x-raw,pixel-aspect-ratio=4/1"] {
        for awaited in [0, 1] {
            let socket = Socket::new();
            let producer = flexible(&socket, awaited);
            let detector = Local::play(&format!("{} {first} ! {KEEP}", socket.source()));
            detector.await_stat("source", "received", 3);
            let sample = following(&socket, "identity").pull().unwrap();
            assert_eq!(described(&sample), "NV12 160x90 1 50", "{first}, {awaited}");
            assert_eq!(producer.notes("cannot convert"), [""; 0]);
        }
    }
}

#[test]
fn a_subscriber_gets_the_same_picture_alone_and_beside_a_recorder() {
    for (fields, given, is_made_upstream) in [
        ("format=RGB,width=64,height=64", "RGB 64x64 16/9", true),
        ("format=RGB,width=64,height=64,pixel-aspect-ratio=1/1", "RGB 64x64 1", false),
        ("format=RGB,width=64,framerate=50/1", "RGB 64x36 1", true),
        ("width=64", "NV12 64x36 1", true),
        ("format=GRAY8", "GRAY8 160x90 1", false),
    ] {
        for awaited in [0, 1] {
            let socket = Socket::new();
            let producer = flexible(&socket, awaited);
            let detector = following(&socket, &format!("video/x-raw,{fields}"));
            let conversions = || detector.copies("source", "convert");
            let check = || {
                let sample = detector.pull().unwrap();
                assert_eq!(described(&sample), format!("{given} 50"), "{awaited}");
                // A border would be black, and GStreamer's grey has the range of the luma.
                let white = if given.starts_with("NV12") { 235 } else { 255 };
                assert!(pixels(&sample)[0].abs_diff(white) < 4, "{fields}, {awaited}");
            };
            (0..8).for_each(|_| check());
            assert_eq!(conversions() < 8, is_made_upstream, "{fields}, {awaited}");

            let recorder = following(&socket, "identity");
            assert_eq!(described(&recorder.pull().unwrap()), "NV12 160x90 1 50");
            let before = conversions();
            until("it converts", || conversions() > before);
            (8..=detector.stat("source", "received")).for_each(|_| check());
            assert_eq!(producer.notes("cannot convert"), [""; 0]);
        }
    }
}

#[test]
fn only_the_frame_rate_is_made_upstream_for_one_that_converts_and_a_newcomer_is_warned_of() {
    for (fields, given) in [
        ("framerate=25/1", "NV12 160x90 1 25"),
        ("format=RGB,width=64,height=64,framerate=25/1", "RGB 64x64 16/9 25"),
    ] {
        for awaited in [0, 1] {
            let socket = Socket::new();
            let producer = flexible(&socket, awaited);
            let detector = following(&socket, &format!("video/x-raw,{fields}"));
            assert_eq!(described(&detector.pull().unwrap()), given);
            let recorder = following(&socket, "identity");
            assert_eq!(described(&recorder.pull().unwrap()), "NV12 160x90 1 25");
            until("the sink warns", || producer.notes("max-rate in place of").len() == 1);
            for _ in 0..detector.stat("source", "received") + 2 {
                assert_eq!(described(&detector.pull().unwrap()), given);
            }
            drop(detector);
            until("the rate is its own", || described(&recorder.pull().unwrap()).ends_with(" 50"));
        }
    }
}

#[test]
fn a_sole_subscriber_gets_every_frame_of_a_source_whose_own_caps_it_could_not_convert() {
    for (own, fields, given) in [
        ("format={v210,RGB}", "format=RGB,width=64,height=48", "RGB 64x48 1 30"),
        (WIDE, "framerate=5/1", "NV12 160x90 1 5"),
    ] {
        let socket = Socket::new();
        let sink = format!("{} wait-for-subscribers=1", socket.lossless_sink());
        let _producer =
            Local::play(&format!("videotestsrc num-buffers=3 ! video/x-raw,{own} ! {sink}"));
        let samples = following(&socket, &format!("video/x-raw,{fields}")).samples();
        assert_eq!(Vec::from_iter(samples.iter().map(described)), [given; 3]);
    }
}

#[test]
fn upstream_stops_scaling_for_a_subscriber_when_its_own_shape_changes() {
    let socket = Socket::new();
    let producer = Local::play(&format!(
        "videotestsrc is-live=true ! capsfilter name=own caps=video/x-raw,{WIDE} ! videoscale ! {}",
        socket.sink()
    ));
    let _detector = following(&socket, "video/x-raw,width=64");
    let pad = producer.element("sink").static_pad("sink").unwrap();
    let height = || pad.current_caps()?.structure(0)?.get::<i32>("height").ok();
    until("upstream scales", || height() == Some(36));
    let square = "video/x-raw,format=NV12,width=160,height=160";
    producer.element("own").set_property_from_str("caps", square);
    until("it scales the new shape", || height() == Some(64));
}
