//! Results come back on exactly their frames, and the video never depends on the analytics.

use cudaipc::unstable::Supply;
use cudaipc::{Frame, Item, Meta, Publisher, Subscriber};
use gst::prelude::*;
use gst_video::VideoRegionOfInterestMeta;

use crate::support::{
    Feed, KEEP, Local, Memory, PATIENCE, Socket, eventually, init, number, on_host_and_gpu, pixels,
    until,
};

/// So long that a test would fail before a frame had waited for it.
const NEVER: &str = "results-timeout=600000";

/// An analytics program that a test drives by hand.
struct Detector {
    frames: Subscriber,
    results: Publisher,
    supply: Supply,
}

impl Detector {
    fn new(video: &Socket, boxes: &Socket) -> Self {
        let address = |socket: &Socket| socket.to_string().parse().unwrap();
        let mut frames = Subscriber::new(&address(video), Default::default()).unwrap();
        assert!(matches!(frames.recv(Some(PATIENCE)), Ok(Item::Notice(_))));
        let results = Publisher::bind(&address(boxes), Default::default()).unwrap();
        Self { frames, supply: Supply::new(&results, None, 0), results }
    }

    fn frame(&mut self) -> Frame {
        loop {
            if let Item::Frame(frame) = self.frames.recv(Some(PATIENCE)).unwrap() {
                return frame;
            }
        }
    }

    /// Finds one thing in a frame, whose left edge is at `x`.
    fn answer(&self, frame: &Frame, x: u32) {
        let sides = [("x", x), ("y", 8), ("width", 16), ("height", 12)];
        let region = Meta::new("region-of-interest").with("label", "ball").with("confidence", 0.5);
        let region = sides.into_iter().fold(region, |meta, (name, it)| meta.with(name, it));
        self.results.publish(self.supply.results(frame, vec![region]).unwrap()).unwrap();
    }
}

/// A feed, its detector, and a live consumer that has subscribed to both.
struct Site {
    consumer: Local,
    detector: Detector,
    feed: Feed,
    video: Socket,
    boxes: Socket,
}

impl Site {
    fn new(rest_of_consumer: &str) -> Self {
        let (video, boxes) = (Socket::new(), Socket::new());
        let feed = Feed::new(Memory::Host, &format!("{} delivery=lossless", video.sink()));
        let detector = Detector::new(&video, &boxes);
        let consumer =
            Local::play(&format!("{} results={boxes} {rest_of_consumer} ! {KEEP}", video.source()));
        feed.local.await_subscribers(2);
        detector.results.wait_for_subscribers(1, Some(PATIENCE)).unwrap();
        Self { consumer, detector, feed, video, boxes }
    }

    /// Sends frames, and gives them as the detector has them.
    fn send<const N: usize>(&mut self, numbers: [u32; N]) -> [Frame; N] {
        self.feed.send(numbers);
        numbers.map(|_| self.detector.frame())
    }

    /// The number of the consumer's next frame, and the left edges of its boxes.
    fn pull(&self) -> (u32, Vec<u32>) {
        let sample = self.consumer.pull().unwrap();
        (number(&sample), boxes(&sample).iter().map(|it| it.0).collect())
    }

    /// The counts of joined, missing, late and unmatched results.
    fn counts(&self) -> [u64; 4] {
        ["joined", "missing", "late", "unmatched"]
            .map(|name| self.consumer.stat("source", &format!("results-{name}")))
    }
}

fn boxes(sample: &gst::Sample) -> Vec<(u32, u32, u32, u32)> {
    sample.buffer().unwrap().iter_meta::<VideoRegionOfInterestMeta>().map(|it| it.rect()).collect()
}

/// A pipeline that halves the frames with `scaler`, and finds in the nth a box at `x` = n.
fn analytics(video: &Socket, boxes: &Socket, scaler: &str) -> Local {
    let local = Local::new(&format!(
        "{} is-live=false ! {scaler} ! video/x-raw,width=32,height=24 ! {} metas-only=true",
        video.source(),
        boxes.lossless_sink()
    ));
    local.element("sink").pads()[0].add_probe(gst::PadProbeType::BUFFER, |_, info| {
        let buffer = info.buffer_mut().unwrap().make_mut();
        let n = (buffer.pts().unwrap().mseconds() / 20) as u32;
        VideoRegionOfInterestMeta::add(buffer, "ball", (n, 4, 8, 6));
        gst::PadProbeReturn::Ok
    });
    local.started()
}

on_host_and_gpu! {
    fn every_frame_of_a_file_gets_the_boxes_of_two_pipelines_in_its_own_pixels(memory: Memory) {
        let [video, first, second] = [(); 3].map(|()| Socket::new());
        // One scales with GStreamer's element, and the other in its source.
        let analytics =
            [analytics(&video, &first, "videoscale"), analytics(&video, &second, "identity")];
        let properties = format!("is-live=false results-timeout=-1 results=\"{first}, {second}\"");
        let consumer = memory.consume(&video, &properties);
        let feed = Feed::new(memory, &format!("{} wait-for-subscribers=3", video.lossless_sink()));
        for n in 0..24 {
            feed.send([n]);
            let sample = consumer.pull().unwrap();
            assert_eq!((number(&sample), boxes(&sample)), (n, vec![(2 * n, 8, 16, 12); 2]));
        }
        feed.end();
        analytics.iter().chain([&consumer]).for_each(Local::await_eos);
        assert_eq!(consumer.stat("source", "results-joined"), 48);
        assert_eq!(consumer.stat("source", "copied"), 0);
    }
}

#[test]
fn a_skipped_frame_goes_on_as_soon_as_a_later_one_is_answered() {
    for (hold, skipped) in [(false, vec![]), (true, vec![10])] {
        let mut site = Site::new(&format!("{NEVER} results-hold={hold}"));
        let frames = site.send([0, 1, 2]);
        site.detector.answer(&frames[0], 10);
        site.detector.answer(&frames[2], 12);
        assert_eq!([(); 3].map(|()| site.pull()), [(0, vec![10]), (1, skipped), (2, vec![12])]);
        assert_eq!(site.counts(), [2, 1, 0, 0]);
    }
}

#[test]
fn a_frame_waits_only_for_the_timeout_and_its_late_result_lands_on_no_other() {
    let mut site = Site::new("results-timeout=30");
    let [late] = site.send([0]);
    assert_eq!(site.pull(), (0, vec![]));
    site.detector.answer(&late, 10);
    site.send([1]);
    assert_eq!(site.pull(), (1, vec![]));
    assert_eq!(site.counts(), [0, 2, 1, 0]);
}

#[test]
fn the_timeout_counts_in_the_latency() {
    let mut site = Site::new("results-timeout=700");
    let [frame] = site.send([0]);
    site.detector.answer(&frame, 10);
    site.pull();
    let mut query = gst::query::Latency::new();
    assert!(site.consumer.element("source").query(&mut query));
    assert!((720..1500).contains(&query.result().1.mseconds()), "{query:?}");
}

#[test]
fn the_video_goes_on_while_the_analytics_are_gone_and_gets_results_when_they_are_back() {
    let mut site = Site::new(&format!("{NEVER} results-hold=true"));
    let [frame] = site.send([0]);
    site.detector.answer(&frame, 10);
    assert_eq!(site.pull(), (0, vec![10]));

    site.send([1]);
    site.detector.results.close();
    assert_eq!(site.pull(), (1, vec![]));

    site.detector = Detector::new(&site.video, &site.boxes);
    site.detector.frame();
    site.detector.results.wait_for_subscribers(1, Some(PATIENCE)).unwrap();
    let [frame] = site.send([2]);
    site.detector.answer(&frame, 12);
    assert_eq!(site.pull(), (2, vec![12]));
}

#[test]
fn the_results_of_another_camera_are_counted_and_land_on_no_frame() {
    let (site, mut other) = (Site::new("results-timeout=1"), Site::new(""));
    for n in 0..40 {
        let [foreign] = other.send([n]);
        site.detector.answer(&foreign, 10);
        other.detector.answer(&foreign, 10);
        other.pull();
    }
    site.feed.send([0]);
    assert_eq!(site.pull(), (0, vec![]));
    assert!(site.counts()[3] > 0, "{:?}", site.counts());
}

#[test]
fn boxes_follow_a_source_that_converts() {
    let mut site = Site::new(&format!("{NEVER} ! video/x-raw,width=128,height=96"));
    let [frame] = site.send([0]);
    site.detector.answer(&frame, 10);
    assert_eq!(boxes(&site.consumer.pull().unwrap()), [(20, 16, 32, 24)]);
}

#[test]
fn a_video_address_among_the_results_gives_a_warning_and_no_stop() {
    let socket = Socket::new();
    let _producer = Local::play(&format!("{} ! {}", Memory::Host.camera(""), socket.sink()));
    let consumer = Local::play(&format!("{} results={socket} ! {KEEP}", socket.source()));
    consumer.note("and no results; check the address");
    assert!(consumer.pull().is_some());
}

#[test]
fn results_of_frames_with_no_id_are_dropped_with_a_warning() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &format!("{} metas-only=true", socket.sink()));
    feed.send([0]);
    feed.local.note("frames that have no id");
    assert_eq!(feed.local.stat("sink", "sent"), 0);
}

#[test]
fn an_id_survives_a_relay_that_converts_and_is_new_after_a_restart() {
    let [video, relayed, unused, also_unused] = [(); 4].map(|()| Socket::new());
    let relay = Local::play(&format!(
        "{} ! videoconvert ! videoscale ! video/x-raw,format=I420,width=32,height=24 ! {} \
         sync=false async=false",
        video.source(),
        relayed.sink()
    ));
    let mut second_hand = Detector::new(&relayed, &unused);
    relay.await_subscribers(1);
    let ids = [(); 2].map(|()| {
        let feed = Feed::new(Memory::Host, &video.sink());
        let mut first_hand = Detector::new(&video, &also_unused);
        feed.local.await_subscribers(2);
        feed.send([0]);
        let id = first_hand.frame().id();
        assert_eq!(second_hand.frame().id(), id);
        id
    });
    assert_ne!(ids[0], ids[1]);
}

#[test]
#[ignore = "needs that element, which is in Debian 13"]
fn objectdetectionoverlay_draws_the_results_and_leaves_the_shared_frame_alone() {
    init();
    let mut site = Site::new(&format!("{NEVER} ! objectdetectionoverlay"));
    let [frame] = site.send([0]);
    site.detector.answer(&frame, 10);
    let drawn = pixels(&site.consumer.pull().unwrap());
    let is_drawn = |x: usize, y: usize| drawn[(y * 64 + x) * 4..][..3] != [0; 3];
    assert_eq!([is_drawn(10, 14), is_drawn(18, 14), is_drawn(26, 14)], [true, false, true]);
    assert!(frame.to_vec().unwrap().iter().all(|byte| *byte == 0));
}

#[test]
#[ignore = "needs GStreamer's analytics elements"]
fn gst_1_24_tracker_follows_the_results() {
    init();
    let (tracked, unused) = (Socket::new(), Socket::new());
    let mut site = Site::new(&format!(
        "{NEVER} ! ioutracker ! tee name=both ! queue ! {} sync=false async=false both. ! queue",
        tracked.sink()
    ));
    let mut reader = Detector::new(&tracked, &unused);
    let tracks = [0, 1, 2].map(|n| {
        let [frame] = site.send([n]);
        site.detector.answer(&frame, 10 + n);
        let frame = reader.frame();
        let meta = frame.metas().iter().find(|it| it.name == "analytics").unwrap();
        let Some(cudaipc::Value::List(tracks)) = meta.get("tracks") else { panic!("{meta:?}") };
        let [cudaipc::Value::Map(track)] = &tracks[..] else { panic!("{meta:?}") };
        track.iter().find(|(name, _)| name == "track_id").unwrap().1.clone()
    });
    assert!(tracks.iter().all(|it| *it == tracks[0]), "{tracks:?}");
}

#[test]
fn a_playing_source_switches_streams_and_its_time_goes_on() {
    let sockets = [Socket::new(), Socket::new()];
    let cameras = [(&sockets[0], 64), (&sockets[1], 128)].map(|(socket, width)| {
        let caps = format!("video/x-raw,format=NV12,width={width},height=48,framerate=50/1");
        Local::play(&format!("videotestsrc is-live=true ! {caps} ! {}", socket.sink()))
    });
    let consumer = Local::play(&format!("{} ! {KEEP}", sockets[0].source()));
    let flushes = consumer.watch("out", |_, info| {
        (info.event()?.type_() == gst::EventType::FlushStart).then_some(())
    });
    let mut last = None;
    for (index, width) in [(0, 64), (1, 128), (0, 64)] {
        consumer.element("source").set_property("address", sockets[index].to_string());
        eventually("the other stream arrives", || {
            let sample = consumer.pull().unwrap();
            let time = sample.buffer().unwrap().pts();
            assert!(std::mem::replace(&mut last, time) < time);
            let structure = sample.caps().unwrap().structure(0).unwrap();
            (structure.get::<i32>("width") == Ok(width)).then_some(())
        });
        cameras[1 - index].await_subscribers(0);
    }
    assert_eq!(
        (consumer.pipeline.current_state(), flushes.lock().unwrap().len()),
        (gst::State::Playing, 0)
    );
    assert_eq!(consumer.notes("has no effect"), [""; 0]);
}

#[test]
fn a_frozen_detector_gives_a_warning_and_its_last_box_goes() {
    let mut site = Site::new("results-timeout=20 results-hold=true");
    let [frame] = site.send([0]);
    site.detector.answer(&frame, 10);
    let mut shows_box = || {
        site.send([1]);
        site.pull().1 == [10]
    };
    until("the box is held", &mut shows_box);
    until("the box goes", || !shows_box());
    site.consumer.note("none has come for these frames");
}

#[test]
fn a_timecode_among_the_results_is_not_held() {
    let mut site = Site::new(&format!("{NEVER} results-hold=true"));
    let frames = site.send([0, 1, 2]);
    let fields = ["hours", "minutes", "seconds", "frames"];
    let timecode = Meta::new("timecode").with("fps", vec![50.into(), cudaipc::Value::from(1)]);
    let timecode = fields.into_iter().fold(timecode, |meta, name| meta.with(name, 1));
    let Detector { results, supply, .. } = &site.detector;
    results.publish(supply.results(&frames[0], vec![timecode]).unwrap()).unwrap();
    site.detector.answer(&frames[2], 10);
    let has_timecode = |()| {
        let sample = site.consumer.pull().unwrap();
        sample.buffer().unwrap().meta::<gst_video::VideoTimeCodeMeta>().is_some()
    };
    assert_eq!([(); 2].map(has_timecode), [true, false]);
}

#[test]
fn with_no_timeout_a_skipped_frame_goes_on_once_the_analytics_answer_the_next_producer() {
    let mut site = Site::new("results-timeout=-1");
    let [answered, _] = site.send([0, 1]);
    site.detector.answer(&answered, 10);
    assert_eq!(site.pull(), (0, vec![10]));
    site.feed.local.set_state(gst::State::Null);
    site.feed = Feed::new(Memory::Host, &site.video.sink());
    let [frame] = site.send([7]);
    site.detector.answer(&frame, 17);
    assert_eq!([site.pull(), site.pull()], [(1, vec![]), (7, vec![17])]);
}

#[test]
fn a_source_that_is_not_live_switches_to_an_old_stream_with_no_jump() {
    let sockets = [Socket::new(), Socket::new()];
    let feeds = sockets.each_ref().map(|it| Feed::new(Memory::Host, &it.sink()));
    feeds[0].send([0]);
    feeds[1].send([5000]);
    let consumer = Local::play(&format!("{} is-live=false ! {KEEP}", sockets[0].source()));
    let running_time = || {
        let sample = consumer.pull().unwrap();
        let segment = sample.segment().unwrap().downcast_ref::<gst::ClockTime>().unwrap();
        segment.to_running_time(sample.buffer().unwrap().pts()).unwrap().mseconds()
    };
    assert_eq!(running_time(), 0);
    consumer.element("source").set_property("address", sockets[1].to_string());
    assert_eq!(running_time(), 20);
}
