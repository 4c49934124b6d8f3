//! NVIDIA's real `nvv4l2decoder` and `nvvideoconvert`, which must be on `GST_PLUGIN_PATH`.

use rustix::process::Signal;

use crate::gpu_decoder::{OUT, hashes_in_one_process, parsed_clip};
use crate::support::{Local, Remote, Socket, eventually, picture_hash};

const NVMM: &str = "video/x-raw(memory:NVMM)";
const FROM_NVMM: &str = "video/x-raw(memory:NVMM) ! nvvideoconvert ! video/x-raw,format=NV12";
const FROM_CUDA: &str = "video/x-raw(memory:CUDAMemory) ! cudadownload ! video/x-raw";

fn deepstream_decoder() -> String {
    format!("{} ! nvv4l2decoder", parsed_clip())
}

/// Gives the consumer and its pictures.
fn cut(producer: &str, sink: &str, consumer: &str) -> (Local, Vec<u64>) {
    let socket = Socket::new();
    let producer = Remote::launch(&format!("{producer} ! {} {sink}", socket.lossless_sink()));
    let consumer = Local::play(&format!("{} {consumer} ! {OUT}", socket.source()));
    let hashes = consumer.hashes();
    producer.finish();
    (consumer, hashes)
}

fn reaches_every_consumer(producer: &str, sink: &str) {
    let expected = hashes_in_one_process(&format!("{} ! {FROM_NVMM}", deepstream_decoder()));
    for consumer in [FROM_NVMM, FROM_CUDA, "video/x-raw"] {
        assert!(cut(producer, sink, &format!("! {consumer}")).1 == expected, "{consumer}");
    }
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn the_decoders_own_surfaces_are_lent_to_every_consumer() {
    reaches_every_consumer(&deepstream_decoder(), "allow-copy=false");
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn copies_of_the_decoders_surfaces_reach_every_consumer() {
    reaches_every_consumer(&deepstream_decoder(), "ipc-mode=mmap");
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn cuda_and_system_memory_reach_nvvideoconvert() {
    let expected = hashes_in_one_process(&format!("{} ! {FROM_NVMM}", deepstream_decoder()));
    for memory in ["video/x-raw(memory:CUDAMemory)", "video/x-raw"] {
        let producer = format!("{} ! nvh264dec ! {memory}", parsed_clip());
        let (consumer, hashes) = cut(&producer, "", &format!("! {FROM_NVMM}"));
        assert!(hashes == expected, "{memory}");
        assert_eq!(consumer.stat("source", "copied"), expected.len() as u64);
    }
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn imported_frames_convert_to_the_same_colours_with_no_copy() {
    let to_rgba = format!("{NVMM} ! nvvideoconvert ! video/x-raw,format=RGBA");
    let expected = hashes_in_one_process(&format!("{} ! {to_rgba}", deepstream_decoder()));
    for producer in [deepstream_decoder(), format!("{} ! nvh264dec", parsed_clip())] {
        let (consumer, hashes) = cut(&producer, "", &format!("io-mode=import ! {to_rgba}"));
        assert!(hashes == expected, "{producer}");
        assert_eq!(consumer.stat("source", "copied"), 0);
    }
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn pinned_and_unified_surfaces_cross() {
    for memory in ["nvbuf-mem-cuda-pinned", "nvbuf-mem-cuda-unified"] {
        let convert =
            format!("{} ! nvvideoconvert nvbuf-memory-type={memory}", deepstream_decoder());
        let producer = format!("{convert} ! {NVMM},format=RGBA");
        let expected = hashes_in_one_process(&format!(
            "{producer} ! nvvideoconvert ! video/x-raw,format=RGBA"
        ));
        assert!(cut(&producer, "", "! video/x-raw").1 == expected, "{memory}");
    }
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn a_frozen_consumer_does_not_hold_up_the_decoder() {
    let socket = Socket::new();
    let sink =
        format!("rscudaipcsink name=sink address={socket} wait-for-subscribers=2 sync=false");
    let producer = Local::play(&format!("{} ! {sink}", deepstream_decoder()));
    let consumer = format!("{} ! {NVMM} ! fakesink", socket.source());
    let frozen = Remote::launch(&consumer);
    let subscribers =
        || gst::prelude::ObjectExt::property::<u32>(&producer.element("sink"), "num-subscribers");
    eventually("it has subscribed", || (subscribers() == 1).then_some(()));
    frozen.signal(Signal::STOP);

    Remote::launch(&consumer).finish();
    let frames =
        hashes_in_one_process(&format!("{} ! {FROM_NVMM}", deepstream_decoder())).len() as u64;
    assert_eq!(producer.stat("sink", "sent"), frames);
    assert_eq!(producer.copies("sink", "bounded-pool"), frames);
}

#[test]
#[ignore = "needs a GPU and DeepStream"]
fn a_consumer_carries_on_when_the_decoder_is_killed_and_restarted() {
    let expected = hashes_in_one_process(&format!("{} ! {FROM_NVMM}", deepstream_decoder()));
    let socket = Socket::new();
    let producer = format!("{} ! {}", deepstream_decoder(), socket.lossless_sink());
    let first = Remote::launch(&producer);
    let consumer = Local::play(&format!("{} ! {FROM_NVMM} ! {OUT}", socket.source()));
    assert_eq!(picture_hash(&consumer.pull().unwrap()), expected[0]);
    drop(first);

    let second = Remote::launch(&producer);
    let rest = consumer.hashes();
    let (from_first, from_second) = rest.split_at(rest.len() - expected.len());
    assert!(expected[1..].starts_with(from_first) && from_second == expected);
    second.finish();
}
