//! Metas arrive on their own frames. The unit tests of `meta` go through each kind.

use gst::prelude::*;
use gst_video::{VideoCaptionMeta, VideoCaptionType, VideoCropMeta, VideoRegionOfInterestMeta};

use crate::support::{Feed, KEEP, Memory, Socket, number, on_host_and_gpu};

fn annotate(buffer: &mut gst::BufferRef, n: u32) {
    let mut region = VideoRegionOfInterestMeta::add(buffer, "face", (n % 32, 2, 8, 8));
    region.add_param(gst::Structure::builder("detection").field("frame", n).build());
    VideoCaptionMeta::add(buffer, VideoCaptionType::Cea708Raw, &[0xfc, n as u8, 0x80]);
    let clock = gst::Caps::new_empty_simple("timestamp/x-ntp");
    gst::ReferenceTimestampMeta::add(buffer, &clock, gst::ClockTime::from_seconds(n.into()), None);
}

/// The frame that each meta was made for.
fn owners(buffer: &gst::BufferRef) -> Vec<u32> {
    let regions = buffer
        .iter_meta::<VideoRegionOfInterestMeta>()
        .map(|it| it.param("detection").unwrap().get("frame").unwrap());
    let captions = buffer.iter_meta::<VideoCaptionMeta>().map(|it| it.data()[1].into());
    let times = buffer.iter_meta::<gst::ReferenceTimestampMeta>();
    let times = times.filter(|it| it.reference().structure(0).unwrap().has_name("timestamp/x-ntp"));
    regions.chain(captions).chain(times.map(|it| it.timestamp().seconds() as u32)).collect()
}

/// Has `change` add metas right at the sink, since `cudaupload` does not pass all of them on.
fn at_sink(feed: &Feed, change: impl Fn(&mut gst::BufferRef, u32) + Send + Sync + 'static) {
    feed.local.element("sink").pads()[0].add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        let buffer = info.buffer_mut().unwrap().make_mut();
        change(buffer, (buffer.pts().unwrap() / buffer.duration().unwrap()) as u32);
        gst::PadProbeReturn::Ok
    });
}

on_host_and_gpu!(
    fn metas_stay_with_their_frames_under_drops_and_copies(memory: Memory) {
        for io_mode in ["import", "copy"] {
            let socket = Socket::new();
            let feed = Feed::new(memory, &socket.sink());
            at_sink(&feed, |buffer, n| {
                if n % 5 != 1 {
                    annotate(buffer, n)
                }
            });
            let slow = memory.play(&format!(
                "{} io-mode={io_mode} buffer-size=4 ! {KEEP} max-buffers=1",
                socket.source()
            ));
            for burst in [0..1, 1..2, 2..20, 20..21, 21..22, 22..40] {
                feed.send(burst.clone());
                loop {
                    let sample = slow.pull().unwrap();
                    let n = number(&sample);
                    assert_eq!(
                        owners(sample.buffer().unwrap()),
                        if n % 5 != 1 { vec![n; 3] } else { vec![] }
                    );
                    if n + 1 == burst.end {
                        break;
                    }
                }
            }
            assert!(slow.stat("source", "dropped") > 0);
        }
    }

    fn a_crop_arrives(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &socket.sink());
        at_sink(&feed, |buffer, _| _ = VideoCropMeta::add(buffer, (2, 4, 32, 16)));
        feed.send([0]);
        let sample = memory.consume(&socket, "").pull().unwrap();
        assert_eq!(
            sample.buffer().unwrap().meta::<VideoCropMeta>().unwrap().rect(),
            (2, 4, 32, 16)
        );
    }

    fn a_meta_of_4_mib_arrives(memory: Memory) {
        let mask = |n: u32| [n as u8, 1, 2, 3].repeat(1 << 20);
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = Feed::new(memory, &socket.lossless_sink());
        at_sink(&feed, move |buffer, n| {
            let mask =
                gst::Structure::builder("mask").field("bits", gst::Buffer::from_slice(mask(n)));
            VideoRegionOfInterestMeta::add(buffer, "person", (0, 0, 8, 8)).add_param(mask.build());
        });
        feed.send(0..3);
        for n in 0..3 {
            let sample = consumer.pull().unwrap();
            let region = sample.buffer().unwrap().meta::<VideoRegionOfInterestMeta>().unwrap();
            let bits: gst::Buffer = region.param("mask").unwrap().get("bits").unwrap();
            assert!(*bits.map_readable().unwrap() == *mask(n));
        }
    }

    fn a_meta_that_cannot_cross_gives_one_warning_that_names_it(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = Feed::new(memory, &socket.lossless_sink());
        at_sink(&feed, |buffer, n| {
            gst::ProtectionMeta::add(buffer, gst::Structure::new_empty("application/x-cenc"));
            annotate(buffer, n);
        });
        feed.send(0..5);
        assert!((0..5).all(|n| owners(consumer.pull().unwrap().buffer().unwrap()) == [n; 3]));
        assert_eq!(feed.local.notes("cannot cross").len(), 1);
        assert_eq!(feed.local.notes("GstProtectionMeta").len(), 1);
    }
);
