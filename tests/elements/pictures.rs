//! Pictures and caps arrive as they were sent.

use gst::prelude::*;
use gst_video::{VideoFormat, VideoFrameFlags, VideoMeta};

use crate::support::{
    Feed, KEEP, Local, Memory, Remote, SMALL, Socket, number, on_host_and_gpu, paint, picture_hash,
    until,
};

/// The formats that the core knows and that can be had in `memory` here.
fn formats(memory: Memory) -> Vec<&'static str> {
    let maker = if memory == Memory::Gpu { "cudaupload" } else { "videoconvert" };
    let possible = gst::ElementFactory::make(maker).build().unwrap().pad_template("src").unwrap();
    let is_possible = |name: &&str| {
        let caps: gst::Caps = format!("{},format={name}", memory.caps()).parse().unwrap();
        let mut known = possible.caps().iter_with_features().filter(|(_, it)| !it.is_any());
        known.any(|(it, features)| {
            features.contains("memory:CUDAMemory") == (memory == Memory::Gpu)
                && it.can_intersect(caps.structure(0).unwrap())
        })
    };
    let formats: Vec<_> =
        cudaipc::PixelFormat::all().iter().map(|it| it.name).filter(is_possible).collect();
    assert!(formats.len() > 20 && formats.contains(&"P010_10LE"));
    formats
}

fn texture(plane: usize, row: usize, column: usize) -> u8 {
    (plane * 83 + row * 29 + column * 7) as u8
}

/// An NV12 frame as a decoder crops it: the rows and the planes are larger than the picture.
fn padded(feed: &mut Feed) -> gst::Buffer {
    feed.set_caps("video/x-raw,format=NV12,width=100,height=60,framerate=50/1");
    let mut buffer = gst::Buffer::with_size(32 + 160 * 96).unwrap();
    let contents = buffer.get_mut().unwrap();
    let (offsets, strides) = ([32, 32 + 160 * 64], [160, 160]);
    VideoMeta::add_full(
        contents,
        VideoFrameFlags::empty(),
        VideoFormat::Nv12,
        100,
        60,
        &offsets,
        &strides,
    )
    .unwrap();
    paint(contents, &feed.info(), texture);
    buffer
}

on_host_and_gpu!(
    fn frames_from_another_process_equal_the_uncut_ones_and_none_is_copied(memory: Memory) {
        let (socket, camera) = (Socket::new(), memory.camera("num-buffers=60"));
        let producer =
            Remote::launch(&format!("{camera} ! {} allow-copy=false", socket.lossless_sink()));
        let consumer = Local::play(&format!("{} ! {KEEP} max-buffers=2", socket.source()));
        assert_eq!(consumer.hashes(), memory.play(&format!("{camera} ! {KEEP}")).hashes());
        assert_eq!(consumer.stat("source", "received"), 60);
        assert_eq!(consumer.stat("source", "dropped"), 0);
        assert_eq!(consumer.stat("source", "copied"), 0);
        assert!(consumer.stat("source", "regions-mapped") <= 30);
        assert!(!producer.finish().contains("WARNING"));
    }

    fn every_format_arrives_in_even_and_odd_sizes(memory: Memory) {
        for io_mode in ["import", "copy"] {
            let socket = Socket::new();
            let consumer = memory.consume(&socket, &format!("io-mode={io_mode}"));
            let mut feed =
                Feed::new(memory, &format!("{} allow-copy=false", socket.lossless_sink()));
            for format in formats(memory) {
                // cudaupload itself loses half of the last pair of pixels in a row.
                let has_pairs = memory == Memory::Gpu && ["YUY2", "UYVY"].contains(&format);
                for (width, height) in [(64, 16), (33 + u32::from(has_pairs), 17)] {
                    let caps = format!("video/x-raw,format={format},width={width},height={height}");
                    feed.set_caps(&caps);
                    let mut buffer = feed.blank();
                    paint(buffer.get_mut().unwrap(), &feed.info(), texture);
                    let sent = picture_hash(&feed.sample(&buffer));
                    feed.push(buffer);
                    assert_eq!(picture_hash(&consumer.pull().unwrap()), sent, "{caps}, {io_mode}");
                }
            }
        }
    }

    fn padded_rows_and_planes_give_the_right_picture(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let mut feed = Feed::new(memory, &socket.lossless_sink());
        let buffer = padded(&mut feed);
        feed.push(buffer.clone());
        assert_eq!(picture_hash(&consumer.pull().unwrap()), picture_hash(&feed.sample(&buffer)));
    }

    fn every_caps_field_reaches_early_and_late_subscribers(memory: Memory) {
        let caps = "video/x-raw,format=P010_10LE,width=64,height=48,framerate=30000/1001,\
            pixel-aspect-ratio=4/3,colorimetry=bt2100-pq,chroma-site=mpeg2,\
            interlace-mode=interleaved,field-order=top-field-first,multiview-mode=side-by-side,\
            multiview-flags=(GstVideoMultiviewFlagsSet)1:ffffffff,\
            mastering-display-info=(string)35400:14600:8500:39850:6550:2300:15635:16450:10000000:1,\
            content-light-level=(string)1000:400,lens=\"wide\\,\\ 2\\;\",gains=(double)<0.1,2.5>,\
            serial=(guint64)18446744073709551615,blob=(buffer)00ff10";
        gst_video::VideoMultiviewFlags::static_type();
        // SAFETY: this only registers a type.
        unsafe { gst_video::ffi::gst_video_multiview_flagset_get_type() };
        let socket = Socket::new();
        let early = memory.consume(&socket, "");
        let feeds = [socket.lossless_sink(), KEEP.into()].map(|sink| {
            let mut feed = Feed::new(memory, &sink);
            feed.set_caps(caps);
            feed.send([1]);
            feed
        });
        let uncut = feeds[1].local.pull().unwrap().caps_owned().unwrap();
        assert_eq!(uncut.structure(0).unwrap().get("lens"), Ok("wide, 2;"));
        for consumer in [early, memory.consume(&socket, "")] {
            let caps = consumer.pull().unwrap().caps_owned().unwrap();
            assert!(caps.is_strictly_equal(&uncut), "{caps} is not {uncut}");
        }
    }

    fn caps_change_again_and_again_while_old_frames_are_held(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "io-mode=import buffer-size=64");
        let mut feed = Feed::new(memory, &socket.lossless_sink());
        let shape = |n: u32| (["RGBA", "NV12", "I420"][n as usize % 3], 32 + 16 * n, 10 + n);
        for n in 0..20 {
            let (format, width, rate) = shape(n);
            feed.set_caps(&format!(
                "video/x-raw,format={format},width={width},height=48,framerate={rate}/1"
            ));
            feed.send([n]);
        }
        let held: Vec<_> = (0..20).map(|_| consumer.pull().unwrap()).collect();
        for (n, sample) in (0..).zip(&held) {
            let info = gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
            assert_eq!(
                (info.format().to_str().as_str(), info.width(), info.fps().numer() as u32),
                shape(n)
            );
            assert_eq!(number(sample), n);
        }
        assert_eq!(feed.local.stat("sink", "regions"), 20);

        drop(held);
        feed.set_caps(SMALL);
        feed.send([20]);
        assert_eq!(number(&consumer.pull().unwrap()), 20);
        until("one spare region is left", || feed.local.stat("sink", "regions") <= 2);
    }

    fn an_element_that_draws_changes_no_other_consumers_picture(memory: Memory) {
        let socket = Socket::new();
        let (painter, viewer) = (memory.consume(&socket, ""), memory.consume(&socket, ""));
        let feed = Feed::new(memory, &format!("{} wait-for-subscribers=2", socket.lossless_sink()));
        let drawn = painter.element("source").pads()[0].add_probe(gst::PadProbeType::BUFFER, {
            let info = feed.info();
            move |_, probe| {
                let buffer = probe.buffer_mut().unwrap().make_mut();
                buffer
                    .map_writable()
                    .unwrap()
                    .iter_mut()
                    .step_by(4)
                    .for_each(|red| *red = red.wrapping_add(100));
                assert!(buffer.size() >= info.size());
                gst::PadProbeReturn::Ok
            }
        });
        assert!(drawn.is_some());
        for n in 0..8 {
            feed.send([n]);
            assert_eq!(number(&painter.pull().unwrap()), n + 100);
            assert_eq!(number(&viewer.pull().unwrap()), n);
        }
        assert_eq!(viewer.stat("source", "copied"), 0);
    }

    fn one_buffer_may_come_many_times(memory: Memory) {
        let socket = Socket::new();
        let frozen = format!("{} ! imagefreeze num-buffers=40", memory.camera("num-buffers=1"));
        let consumer = memory.consume(&socket, "");
        let _producer = memory.play(&format!("{frozen} ! {}", socket.lossless_sink()));
        let uncut = memory.play(&format!("{frozen} ! {KEEP}")).hashes();
        assert_eq!(uncut.len(), 40);
        assert_eq!(consumer.hashes(), uncut);
    }
);

#[test]
fn formats_that_only_gstreamer_knows_arrive_too() {
    for format in ["v210", "A420", "RGB16", "Y41B", "RGB8P", "NV12_10LE32"] {
        let socket = Socket::new();
        let camera = format!(
            "videotestsrc pattern=ball num-buffers=2 ! video/x-raw,format={format},width=48,height=16"
        );
        let view = format!("videoconvert ! video/x-raw,format=RGBA ! {KEEP}");
        let consumer = Local::play(&format!("{} ! {view}", socket.source()));
        // The tee keeps the sink's pool away, so the sink has to know the planes to copy them.
        let _producer = Local::play(&format!("{camera} ! tee ! {}", socket.lossless_sink()));
        assert_eq!(
            consumer.hashes(),
            Local::play(&format!("{camera} ! {view}")).hashes(),
            "{format}"
        );
    }
}

#[test]
fn an_in_place_filter_draws_as_it_does_uncut() {
    let (socket, camera) = (Socket::new(), Memory::Host.camera("num-buffers=5"));
    let draw = format!("videobalance brightness=0.5 ! {KEEP}");
    let consumer = Local::play(&format!("{} ! {draw}", socket.source()));
    let _producer = Remote::launch(&format!("{camera} ! {}", socket.lossless_sink()));
    assert_eq!(consumer.hashes(), Local::play(&format!("{camera} ! {draw}")).hashes());
}

#[test]
fn a_consumer_unmaps_the_regions_of_old_caps() {
    let socket = Socket::new();
    let consumer =
        Remote::launch(&format!("{} ! fakesink enable-last-sample=false", socket.source()));
    let mut feed = Feed::new(Memory::Host, &socket.lossless_sink());
    let mapped = || {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", consumer.pid())).unwrap();
        maps.lines().filter(|line| line.contains("memfd:cudaipc")).count()
    };
    for n in 0..30 {
        feed.set_caps(&format!("video/x-raw,format=RGBA,width={},height=48", 32 + 4 * n));
        feed.send([n]);
    }
    until("only the last region and a spare one are mapped", || {
        let regions = feed.local.stat("sink", "regions");
        regions <= 2 && mapped() as u64 == regions
    });
}

#[test]
fn single_fields_arrive() {
    let socket = Socket::new();
    let consumer = Local::play(&format!("{} ! {KEEP}", socket.source()));
    let mut feed = Feed::new(Memory::Host, &socket.lossless_sink());
    feed.set_caps(
        "video/x-raw(format:Interlaced),format=NV12,width=64,height=48,interlace-mode=alternate",
    );
    let field = Vec::from_iter((0..64 * 24 * 3 / 2).map(|at| texture(0, 0, at)));
    feed.push(gst::Buffer::from_slice(field.clone()));
    let sample = consumer.pull().unwrap();
    assert!(sample.caps().unwrap().features(0).unwrap().contains("format:Interlaced"));
    assert!(*sample.buffer().unwrap().map_readable().unwrap() == *field);
}

/// The formats that the source says that it can give in a kind of memory.
fn advertised(feature: &str) -> Vec<String> {
    let source = gst::ElementFactory::make("rscudaipcsrc").build().unwrap();
    let caps = source.pads()[0].query_caps(None);
    let (video, _) = caps.iter_with_features().find(|(_, it)| it.contains(feature)).unwrap();
    video.get::<gst::List>("format").unwrap().iter().map(|it| it.get().unwrap()).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn every_advertised_format_is_lent_and_copied_in_every_gpu_memory() {
    crate::support::init();
    let lent = if gst::version().1 >= 24 { "import" } else { "auto" };
    for (feature, io_mode) in [
        ("memory:CUDAMemory", lent),
        ("memory:CUDAMemory", "copy"),
        ("memory:NVMM", "import"),
        ("memory:NVMM", "copy"),
    ] {
        for ipc_mode in ["mmap", "legacy", "pinned"] {
            // Only our own sink can read NVMM here, so the frames go through a relay.
            let (first, second) = (Socket::new(), Socket::new());
            let source = format!("{} io-mode={io_mode} ! video/x-raw({feature})", first.source());
            let relay = Remote::launch(&format!("{source} ! {}", second.lossless_sink()));
            let consumer = Memory::Host.consume(&second, "");
            let sink = format!("{} ipc-mode={ipc_mode}", first.lossless_sink());
            let mut feed = Feed::new(Memory::Host, &sink);
            for format in advertised(feature) {
                for (width, height) in [(64, 16), (34, 17)] {
                    let caps = format!("video/x-raw,format={format},width={width},height={height}");
                    feed.set_caps(&caps);
                    let mut buffer = feed.blank();
                    paint(buffer.get_mut().unwrap(), &feed.info(), texture);
                    let sent = picture_hash(&feed.sample(&buffer));
                    feed.push(buffer);
                    let received = picture_hash(&consumer.pull().unwrap());
                    assert_eq!(received, sent, "{caps}, {feature}, {ipc_mode}, {io_mode}");
                }
            }
            feed.end();
            relay.finish();
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_format_that_gstreamer_cannot_allocate_on_a_gpu_reaches_a_consumer_that_takes_anything() {
    for io_mode in ["auto", "copy"] {
        let socket = Socket::new();
        let camera = "videotestsrc pattern=ball num-buffers=40 ! video/x-raw,format=GRAY8";
        let consumer = Local::play(&format!("{} io-mode={io_mode} ! {KEEP}", socket.source()));
        let _producer =
            Local::play(&format!("{camera} ! {} ipc-mode=mmap", socket.lossless_sink()));
        assert_eq!(consumer.hashes(), Local::play(&format!("{camera} ! {KEEP}")).hashes());
    }
}
