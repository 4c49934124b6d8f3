//! A real H.264 file through NVDEC. `CUDAIPC_TEST_CLIP` names it, and `make gpu-pack` makes one.

use crate::support::{Local, Remote, Socket};

pub const OUT: &str = "appsink name=out sync=false max-buffers=2 enable-last-sample=false";

pub fn parsed_clip() -> String {
    let clip = std::env::var("CUDAIPC_TEST_CLIP").expect("CUDAIPC_TEST_CLIP names an MP4 file");
    format!("filesrc location={clip} ! qtdemux ! h264parse")
}

pub fn hashes_in_one_process(description: &str) -> Vec<u64> {
    let hashes = Local::play(&format!("{description} ! {OUT}")).hashes();
    let distinct: std::collections::HashSet<_> = hashes.iter().collect();
    assert!(hashes.len() >= 30 && distinct.len() == hashes.len(), "every picture must differ");
    hashes
}

/// Cuts `nvh264dec ! {before} ! {after}` in the middle. Gives the consumer, and what the producer
/// printed.
fn cut(before: &str, sink: &str, after: &str) -> (Local, String) {
    let (socket, decode) = (Socket::new(), format!("{} ! nvh264dec ! {before}", parsed_clip()));
    let after = format!("{after} ! cudadownload ! video/x-raw");
    let producer = Remote::launch(&format!("{decode} ! {} {sink}", socket.lossless_sink()));
    let consumer = Local::play(&format!("{} ! {after} ! {OUT}", socket.source()));
    let hashes = consumer.hashes();
    assert_eq!(hashes, hashes_in_one_process(&format!("{decode} ! {after}")));
    (consumer, producer.finish())
}

const CUDA: &str = "video/x-raw(memory:CUDAMemory)";
const TEE: &str = "video/x-raw(memory:CUDAMemory) ! tee name=t ! queue ! fakesink t. ! queue";

fn can_wrap() -> bool {
    crate::support::init();
    gst::version() >= (1, 24, 0, 0)
}

#[test]
#[ignore = "needs a GPU"]
fn every_frame_arrives_bit_for_bit_and_is_copied_only_where_gstreamer_forces_it() {
    for mode in ["auto", "mmap", "legacy", "pinned"] {
        let sink = format!("ipc-mode={mode} allow-copy={}", !can_wrap());
        let (consumer, _) = cut("identity", &sink, "identity");
        let forced = if can_wrap() { 0 } else { consumer.stat("source", "received") };
        assert_eq!(consumer.stat("source", "copied"), forced, "{mode}");
        assert_eq!(consumer.copies("source", "old-gstreamer"), forced, "{mode}");
        assert!(consumer.stat("source", "regions-mapped") <= 20, "{mode}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn behind_a_tee_frames_are_copied_once_and_the_sink_says_why() {
    let (_, printed) = cut(TEE, "", "identity");
    assert_eq!(printed.matches("copying frames (foreign-memory)").count(), 1);
}

#[test]
#[ignore = "needs a GPU"]
fn behind_a_tee_legacy_mode_lends_the_decoders_own_memory() {
    cut(TEE, "ipc-mode=legacy allow-copy=false", "identity");
}

#[test]
#[ignore = "needs a GPU"]
fn host_mode_downloads_at_the_sink() {
    let (_, printed) = cut(CUDA, "ipc-mode=host", "identity");
    assert!(printed.contains("copying frames (download)"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_decoder_that_hands_out_its_surfaces_is_not_starved() {
    let socket = Socket::new();
    let surfaces = if can_wrap() { "num-output-surfaces=3" } else { "" };
    let decode = format!("{} ! nvh264dec {surfaces} ! {CUDA}", parsed_clip());
    let producer = Remote::launch(&format!("{decode} ! {}", socket.lossless_sink()));
    // With no limit, the appsink holds every frame until the producer is done.
    let consumer =
        Local::play(&format!("{} ! {CUDA} ! appsink name=out sync=false", socket.source()));
    producer.finish();
    assert_eq!(
        consumer.hashes(),
        hashes_in_one_process(&format!("{decode} ! cudadownload ! video/x-raw"))
    );
}

/// These need NVRTC that suits the GStreamer build.
mod cudaconvert {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn kernels_read_lent_frames_correctly() {
        let (consumer, _) =
            cut(CUDA, "allow-copy=false", &format!("cudaconvert ! {CUDA},format=RGBA"));
        assert_eq!(consumer.stat("source", "copied"), 0);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_producer_makes_what_its_only_subscriber_asks_for_from_the_first_frame() {
        let socket = Socket::new();
        let convert = format!("{} ! nvh264dec ! cudaconvertscale", parsed_clip());
        let wanted =
            format!("{CUDA},format=RGBA,width=640,height=640 ! cudadownload ! video/x-raw");
        let producer =
            Remote::launch(&format!("{convert} ! {} allow-copy=false", socket.lossless_sink()));
        let consumer = Local::play(&format!("{} ! {wanted} ! {OUT}", socket.source()));
        assert_eq!(consumer.hashes(), hashes_in_one_process(&format!("{convert} ! {wanted}")));
        assert_eq!(consumer.stat("source", "copied"), 0);
        producer.finish();
    }
}
