//! The source meets the caps that follow it, whatever is published, and keeps to `max-rate`.

use std::sync::Arc;

use cudaipc::unstable::Supply;
use cudaipc::{
    Delivery, Format, Layout, MemoryKind, Meta, PixelFormat, Pointer, Publisher, PublisherOptions,
    Timing, Video, View,
};
use gst::prelude::*;
use gst_video::{VideoCropMeta, VideoInfo, VideoRegionOfInterestMeta};

use crate::support::{
    Feed, KEEP, Local, Memory, PATIENCE, Socket, assert_mentions, init, on_host_and_gpu, pixels,
    until,
};

const OWN: &str = "format=NV12,width=128,height=96";

/// Colour bars as GStreamer's own elements make them of those of [`OWN`].
fn bars(fields: &str) -> gst::Sample {
    let camera = format!("videotestsrc pattern=smpte75 num-buffers=1 ! video/x-raw,{OWN}");
    let convert = "videoconvert ! videoscale add-borders=false";
    let caps = format!("video/x-raw,framerate=30/1,{fields}");
    Local::play(&format!("{camera} ! {convert} ! {caps} ! {KEEP}")).pull().unwrap()
}

fn info(sample: &gst::Sample) -> VideoInfo {
    VideoInfo::from_caps(sample.caps().unwrap()).unwrap()
}

fn shape(sample: &gst::Sample) -> String {
    let info = info(sample);
    format!("format={},width={},height={}", info.name(), info.width(), info.height())
}

/// The two differ in how they filter the edges between the bars.
#[track_caller]
fn assert_bars(sample: &gst::Sample) {
    let fields = format!("{},colorimetry={}", shape(sample), info(sample).colorimetry());
    let (ours, theirs) = (pixels(sample), pixels(&bars(&fields)));
    let difference = ours.iter().zip(&theirs).map(|(a, b)| usize::from(a.abs_diff(*b)));
    let mean = difference.sum::<usize>() as f64 / ours.len() as f64;
    assert!(mean < 5.0, "{} differs by {mean} levels", shape(sample));
}

/// A lossless publisher that sends what it likes, whatever its subscribers accept.
struct Program {
    publisher: Publisher,
    supply: Supply,
    sent: u64,
}

impl Program {
    fn new(socket: &Socket, kind: MemoryKind) -> Self {
        let options = PublisherOptions { delivery: Delivery::Lossless, ..Default::default() };
        let publisher = Publisher::bind(&socket.to_string().parse().unwrap(), options).unwrap();
        Self { supply: Supply::new(&publisher, Some(kind), 0), publisher, sent: 0 }
    }

    fn on(memory: Memory, socket: &Socket) -> Self {
        Self::new(socket, if memory == Memory::Gpu { MemoryKind::Mmap } else { MemoryKind::Host })
    }

    fn send(&mut self, sample: &gst::Sample, metas: Vec<Meta>) {
        let (info, caps) = (info(sample), sample.caps().unwrap().to_string());
        let (width, height) = (info.width(), info.height());
        let extents = PixelFormat::named(info.name()).unwrap().extents(width, height);
        let (bytes, layout) = (pixels(sample), Layout::packed(&extents));
        let video = Video { pixel_format: info.name().into(), width, height, caps };
        let format = Arc::new(Format::described(video, extents).unwrap());
        let lease = self.supply.lease(&format, None).unwrap();
        let from = View::new(Pointer::Host(bytes.as_ptr() as usize), &layout);
        // SAFETY: the bytes are the packed planes, and the frame keeps them.
        let frame = unsafe { Supply::copy_in(lease, &format, &from, None, bytes) }.unwrap();
        let (pts, duration) = (Some(self.sent * 1_000_000_000 / 30), Some(33_333_333));
        let timing = Timing { pts, duration, ..Timing::default() };
        self.publisher.wait_for_subscribers(1, Some(PATIENCE)).unwrap();
        self.publisher.publish(frame.with_timing(timing).with_metas(metas)).unwrap();
        self.sent += 1;
    }
}

fn wanting(memory: Memory, socket: &Socket, properties: &str, fields: &str) -> Local {
    let filter = format!("capsfilter name=filter caps=\"{},{fields}\"", memory.caps());
    memory.play(&format!("{} is-live=false {properties} ! {filter} ! {KEEP}", socket.source()))
}

fn boxed(name: &str, [x, y, width, height]: [i32; 4]) -> Meta {
    Meta::new(name).with("x", x).with("y", y).with("width", width).with("height", height)
}

on_host_and_gpu!(
    fn frames_that_do_not_fit_are_converted_and_counted(memory: Memory) {
        let own = bars(OWN);
        for (wish, given) in [
            ("format=RGBA", "format=RGBA,width=128,height=96"),
            ("format=BGR,width=64", "format=BGR,width=64,height=48"),
            ("format=I420,height=48", "format=I420,width=64,height=48"),
            ("format={GRAY8,BGRx},width=[1,64]", "format=BGRx,width=64,height=48"),
            ("width=80,height=80,pixel-aspect-ratio=1/1", "format=NV12,width=80,height=80"),
            // videoconvert leaves grey in the range of the luma, whatever the caps say.
            ("format=GRAY8,width=256,colorimetry=2:4:0:0", "format=GRAY8,width=256,height=192"),
        ] {
            // Before 1.24, GStreamer has no grey CUDA memory.
            if memory == Memory::Gpu && given.contains("GRAY8") && gst::version().1 < 24 {
                continue;
            }
            let socket = Socket::new();
            let consumer = wanting(memory, &socket, "", wish);
            let mut program = Program::on(memory, &socket);
            for _ in 0..3 {
                program.send(&own, Vec::new());
                let sample = consumer.pull().unwrap();
                assert_eq!(shape(&sample), given);
                assert_bars(&sample);
            }
            assert_eq!(consumer.copies("source", "convert"), 3);
            assert_eq!(consumer.stat("source", "copied"), 3);
            assert_eq!(consumer.notes("copying frames (convert)").len(), 1);
        }
    }

    fn the_pixel_aspect_ratio_keeps_the_shape_and_the_colours_follow_the_caps(memory: Memory) {
        let socket = Socket::new();
        let fields = "format=NV12,width=96,height=96,colorimetry=1:3:5:1";
        let consumer = wanting(memory, &socket, "", fields);
        let mut program = Program::on(memory, &socket);
        program.send(&bars(OWN), Vec::new());
        let sample = consumer.pull().unwrap();
        assert_eq!(info(&sample).par(), gst::Fraction::new(4, 3));
        // The middle of the green bar: 75% of 0.7152 in BT.709's full range.
        assert!(pixels(&sample)[48].abs_diff(137) <= 1, "{}", pixels(&sample)[48]);
    }

    fn the_caps_stay_while_the_publisher_changes_between_fitting_and_not(memory: Memory) {
        let (own, fitting) = (bars(OWN), bars("format=RGBA,width=64,height=64"));
        for (first, second) in [(&fitting, &own), (&own, &fitting)] {
            for wish in ["format=RGBA,width=64,height=64", "width=64"] {
                let socket = Socket::new();
                let consumer = wanting(memory, &socket, "", wish);
                let caps_events = consumer.watch("source", |_, info| {
                    (info.event()?.type_() == gst::EventType::Caps).then_some(())
                });
                let mut program = Program::on(memory, &socket);
                for (n, sent) in [first, second, first, second].into_iter().enumerate() {
                    program.send(sent, Vec::new());
                    let sample = consumer.pull().unwrap();
                    let flags = sample.buffer().unwrap().flags();
                    assert_eq!(flags.contains(gst::BufferFlags::DISCONT), n == 0);
                    assert_bars(&sample);
                }
                assert_eq!(caps_events.lock().unwrap().len(), 1, "{wish}");
                let never_fits = wish == "width=64" && std::ptr::eq(first, &own);
                assert_eq!(consumer.copies("source", "convert"), if never_fits { 4 } else { 2 });
            }
        }
    }

    fn what_downstream_leaves_open_follows_the_publisher(memory: Memory) {
        let (socket, small) = (Socket::new(), "format=I420,width=64,height=48");
        let (any, rgb) = (memory.consume(&socket, ""), wanting(memory, &socket, "", "format=RGB"));
        let mut program = Program::on(memory, &socket);
        program.publisher.wait_for_subscribers(2, Some(PATIENCE)).unwrap();
        for (sent, format) in [(OWN, "NV12"), (small, "I420")] {
            program.send(&bars(sent), Vec::new());
            assert_eq!(shape(&any.pull().unwrap()), sent);
            assert_eq!(shape(&rgb.pull().unwrap()), sent.replace(format, "RGB"));
        }
        assert_eq!(any.copies("source", "convert"), 0);

        rgb.element("filter").set_property_from_str("caps", memory.caps());
        program.send(&bars(small), Vec::new());
        assert_eq!(shape(&rgb.pull().unwrap()), small);
    }

    fn a_crop_is_applied_and_boxes_follow_the_picture(memory: Memory) {
        let socket = Socket::new();
        let consumer = wanting(memory, &socket, "", "format=RGBA,width=20");
        let metas =
            vec![boxed("crop", [58, 8, 10, 20]), boxed("region-of-interest", [60, 10, 4, 6])];
        let mut program = Program::on(memory, &socket);
        program.send(&bars(OWN), metas);
        let sample = consumer.pull().unwrap();
        assert_eq!(shape(&sample), "format=RGBA,width=20,height=40");
        let is_green = |it: &[u8]| it[0] < 4 && it[1].abs_diff(191) < 4 && it[2] < 4;
        assert!(pixels(&sample).chunks(4).all(is_green));
        let buffer = sample.buffer().unwrap();
        assert_eq!(buffer.meta::<VideoRegionOfInterestMeta>().unwrap().rect(), (4, 4, 8, 12));
        assert!(buffer.meta::<VideoCropMeta>().is_none());

        program.send(&bars(OWN), vec![boxed("crop", [120, 0, 10, 20])]);
        assert_mentions(&consumer.error(), &["crop of 10x20 at 120,0"]);
    }

    fn caps_that_no_conversion_may_or_can_meet_are_an_error(memory: Memory) {
        for (properties, wish) in
            [("io-mode=import", "format=RGBA"), ("", "format=P010_10LE"), ("", "framerate=7/1")]
        {
            let socket = Socket::new();
            let consumer = wanting(memory, &socket, properties, wish);
            let mut program = Program::on(memory, &socket);
            program.send(&bars(OWN), Vec::new());
            assert_mentions(
                &consumer.error(),
                &["NV12", wish.split_once('=').unwrap().1, "add videoconvert after the source"],
            );
        }
    }

    fn max_rate_gives_evenly_spaced_frames_and_the_others_are_no_drops(memory: Memory) {
        let own = bars(OWN);
        for wish in ["framerate=10/1", "format=BGRA"] {
            let socket = Socket::new();
            let consumer = wanting(memory, &socket, "max-rate=14.5", wish);
            let mut program = Program::on(memory, &socket);
            (0..17).for_each(|_| program.send(&own, Vec::new()));
            program.publisher.finish(Some(PATIENCE)).unwrap();
            let samples = consumer.samples();
            assert_eq!(samples.len(), 6);
            for (n, sample) in (0..).zip(&samples) {
                let buffer = sample.buffer().unwrap();
                let times = [buffer.pts(), buffer.duration()].map(|it| it.unwrap().nseconds());
                assert_eq!(times, [100_000_000 * n, 99_999_999]);
                assert_eq!(info(sample).fps(), gst::Fraction::new(10, 1));
                assert_eq!(buffer.flags().contains(gst::BufferFlags::DISCONT), n == 0);
            }
            assert_eq!(consumer.stat("source", "dropped") + program.publisher.stats().dropped, 0);
        }
    }
);

#[test]
fn a_max_rate_that_downstream_does_not_take_is_an_error_that_names_both_rates() {
    let socket = Socket::new();
    let consumer = wanting(Memory::Host, &socket, "max-rate=20", "framerate=20/1");
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    feed.send([0]);
    assert_mentions(&consumer.error(), &["max-rate=20", "50/3 of the publisher's 50", "videorate"]);
}

#[test]
fn the_publisher_is_told_whether_the_source_can_convert() {
    for (properties, wish, converts) in [
        ("", "format=RGBA", true),
        ("io-mode=import", "format=RGBA", false),
        ("", "format=P010_10LE", false),
    ] {
        let socket = Socket::new();
        let program = Program::on(Memory::Host, &socket);
        let _consumer = wanting(Memory::Host, &socket, properties, wish);
        until("it has joined", || program.publisher.subscriber_count() == 1);
        assert_eq!(program.publisher.requests()[0].converts, converts, "{properties} {wish}");
    }
}

#[test]
fn a_recording_goes_on_when_its_frames_stop_fitting() {
    let (socket, file) = (Socket::new(), tempfile::NamedTempFile::new().unwrap());
    let (path, wish) = (file.path().display(), "format=I420,width=64,height=64");
    let muxer = format!("video/x-raw,{wish} ! matroskamux ! filesink location={path}");
    let recorder = Local::play(&format!("{} is-live=false ! {muxer}", socket.source()));
    let mut program = Program::on(Memory::Host, &socket);
    for fields in [wish, OWN, wish, "format=RGBA,width=256,height=192"] {
        program.send(&bars(fields), Vec::new());
    }
    program.publisher.finish(Some(PATIENCE)).unwrap();
    recorder.await_eos();
    let samples =
        Local::play(&format!("filesrc location={path} ! matroskademux ! {KEEP}")).samples();
    assert_eq!((samples.len(), recorder.copies("source", "convert")), (4, 2));
    samples.iter().for_each(assert_bars);
}

#[test]
#[ignore = "needs a GPU"]
fn frames_are_converted_from_every_kind_of_memory_into_every_other_on_a_gpu() {
    init();
    let own = bars(OWN);
    for kind in [MemoryKind::Host, MemoryKind::Pinned, MemoryKind::Mmap] {
        for feature in ["memory:SystemMemory", "memory:CUDAMemory", "memory:NVMM"] {
            // Only our own sink can read NVMM here, so the frames go through a relay.
            let (first, second) = (Socket::new(), Socket::new());
            let wish = format!("video/x-raw({feature}),format=RGBA,width=64");
            let relay =
                Local::play(&format!("{} ! {wish} ! {}", first.source(), second.lossless_sink()));
            let consumer = Memory::Host.consume(&second, "");
            let mut program = Program::new(&first, kind);
            for _ in 0..3 {
                program.send(&own, Vec::new());
                let sample = consumer.pull().unwrap();
                assert_eq!(shape(&sample), "format=RGBA,width=64,height=48", "{kind}, {feature}");
                assert_bars(&sample);
            }
            assert_eq!(relay.copies("source", "convert"), 3, "{kind}, {feature}");
        }
    }
}
