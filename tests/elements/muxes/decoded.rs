//! A real clip through NVIDIA's decoder, converter, new muxer and demuxer, on a GPU.

use super::{NVMM, Site};
use crate::gpu_decoder::{OUT, hashes_in_one_process, parsed_clip};
use crate::support::{Local, Remote, Socket};

const DOWNLOAD: &str = "nvvideoconvert ! video/x-raw,format=NV12";
const MUX: &str = "nvstreammux name=mux batch-size=2";

/// Two cameras of different sizes.
fn cameras() -> [String; 2] {
    let decoder = format!("{} ! nvv4l2decoder", parsed_clip());
    let small = format!("{decoder} ! nvvideoconvert ! {NVMM},format=NV12,width=640,height=360");
    [decoder, small]
}

/// Checks that each of the site's outputs has the pictures that its camera gives after `rest`.
fn assert_outputs(site: &Site, rest: &str) {
    let consumers = [0, 1].map(|camera| {
        let source = format!("rscudaipcsrc address={} is-live=false", site.address(camera));
        std::thread::spawn(move || Local::play(&format!("{source} ! video/x-raw ! {OUT}")).hashes())
    });
    for (consumer, camera) in consumers.into_iter().zip(cameras()) {
        assert_eq!(consumer.join().unwrap(), hashes_in_one_process(&format!("{camera} ! {rest}")));
    }
}

fn sink(address: &str) -> String {
    format!(
        "rscudaipcsink address={address} delivery=lossless wait-for-subscribers=1 sync=false async=false"
    )
}

/// Runs the cameras in processes of their own, and gives the sources that bring them to the muxer.
fn sources(site: &Site, properties: &str) -> ([Remote; 2], String) {
    let launch = |at: usize| {
        Remote::launch(&format!("{} ! {}", cameras()[at], site.cameras[at].lossless_sink()))
    };
    let source =
        |at: usize| format!("rscudaipcsrc address={} is-live=false {properties}", site.cameras[at]);
    ([0, 1].map(launch), format!("{} ! mux.sink_3 {} ! mux.sink_5", source(0), source(1)))
}

#[test]
#[ignore = "needs a GPU, DeepStream and its new nvstreammux"]
fn batches_of_decoded_frames_leave_as_streams() {
    let (site, [a, b]) = (Site::new(), cameras());
    let sink = sink(&format!("{}%u", site.out));
    let _producer = Local::play(&format!("{MUX} ! {sink} {a} ! mux.sink_3 {b} ! mux.sink_5"));
    assert_outputs(&site, DOWNLOAD);
}

#[test]
#[ignore = "needs a GPU, DeepStream and its new nvstreammux"]
fn shared_frames_pass_the_mux_and_leave_as_streams() {
    for properties in ["", "io-mode=import"] {
        let site = Site::new();
        let (_cameras, sources) = sources(&site, properties);
        let _analytics =
            Local::play(&format!("{MUX} ! {} {sources}", sink(&format!("{}%u", site.out))));
        assert_outputs(&site, DOWNLOAD);
    }
}

#[test]
#[ignore = "needs a GPU, DeepStream and its new nvstreammux"]
fn shared_frames_pass_the_mux_the_demuxer_and_the_converter() {
    let site = Site::new();
    let (_cameras, sources) = sources(&site, "");
    let branch = |at: usize| format!("queue ! {DOWNLOAD} ! {}", sink(&site.address(at)));
    let _analytics = Local::play(&format!(
        "{MUX} ! nvstreamdemux name=demux demux.src_3 ! {} demux.src_5 ! {} {sources}",
        branch(0),
        branch(1)
    ));
    // The demuxer's caps lack the colorimetry, so the converter changes a small picture to BT.601.
    let pair =
        "mux.sink_0 nvstreammux name=mux batch-size=1 ! nvstreamdemux name=demux demux.src_0";
    assert_outputs(&site, &format!("{pair} ! queue ! {DOWNLOAD}"));
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn the_converter_moves_frames_to_the_memory_that_it_is_asked_for() {
    let (socket, [camera, _]) = (Socket::new(), cameras());
    let _producer = Remote::launch(&format!("{camera} ! {}", socket.lossless_sink()));
    let unified = "nvvideoconvert nvbuf-memory-type=nvbuf-mem-cuda-unified";
    let consumer = Local::play(&format!("{} ! {unified} ! {NVMM} ! {OUT}", socket.source()));
    let sample = consumer.pull().unwrap();
    assert_eq!(sample.buffer().unwrap().map_readable().unwrap()[16..20], 3u32.to_ne_bytes());
}
