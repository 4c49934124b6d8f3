//! A consumer on another GPU than the producer's, or on none.

use cudaipc_soak::pretend_driver;

use crate::support::{
    Feed, KEEP, Local, Memory, Remote, Socket, assert_mentions, number, picture_hash,
};

const CHOSEN: &str = "cuda-device-id=1";
const NVMM: &str = "video/x-raw(memory:NVMM)";

/// A pipeline on the pretend driver with two devices, whose peer access is as `peer` says.
fn on_two_devices(peer: &str, description: &str) -> Remote {
    let path = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let path = format!("{}:{path}", pretend_driver().display());
    let registry = pretend_driver().join("two-devices-registry.bin");
    let environment = [
        ("LD_LIBRARY_PATH", path.as_str()),
        ("GST_REGISTRY_1_0", registry.to_str().unwrap()),
        ("PRETEND_CUDA_DEVICES", "2"),
        ("CUDA_VISIBLE_DEVICES", "0,1"),
        ("PRETEND_CUDA_PEER", peer),
    ];
    Remote::launch_with(&environment, description)
}

/// Sends pictures from GPU 0 through a relay that gives them on GPU 1 with those properties and caps, and
/// on to this process, which sees neither. Gives what the relay printed.
fn relay(peer: &str, properties: &str, caps: &str) -> String {
    let camera = Memory::Host.camera("num-buffers=12");
    let (first, second) = (Socket::new(), Socket::new());
    let consumer = Local::play(&format!("{} is-live=false ! {KEEP}", second.source()));
    let relay = on_two_devices(
        peer,
        &format!(
            "{} {properties} is-live=false ! {caps} ! {} cuda-device-id=1",
            first.source(),
            second.lossless_sink()
        ),
    );
    let producer =
        on_two_devices("", &format!("{camera} ! {} ipc-mode=mmap", first.lossless_sink()));
    let expected = Local::play(&format!("{camera} ! {KEEP}")).hashes();
    assert_eq!(Vec::from_iter(consumer.samples().iter().map(picture_hash)), expected);
    assert_mentions(&consumer.note("come in host memory"), &["GPU"]);
    producer.finish();
    let printed = relay.finish();
    // The sink would say so if its frames were on another GPU.
    assert!(!printed.contains("has no effect"), "{printed}");
    assert_mentions(&printed, &["host-subscriber"]);
    printed
}

#[test]
fn nvmm_is_given_on_the_chosen_device_by_either_route() {
    assert_mentions(&relay("", CHOSEN, NVMM), &["copying frames (other-gpu)"]);
    assert_mentions(&relay("corrupt", CHOSEN, NVMM), &["copying frames (other-gpu-staged)"]);
}

#[test]
fn nvmm_is_given_on_the_device_that_downstream_names() {
    let printed = relay("", "", &format!("{NVMM},gpu-id=1"));
    assert_mentions(&printed, &["copying frames (other-gpu)"]);
}

#[test]
#[ignore = "needs GStreamer's CUDA library"]
fn cuda_memory_is_given_on_the_chosen_device_by_either_route() {
    assert_mentions(&relay("", CHOSEN, Memory::Gpu.caps()), &["copying frames (other-gpu)"]);
    assert_mentions(
        &relay("none", CHOSEN, Memory::Gpu.caps()),
        &["copying frames (other-gpu-staged)"],
    );
}

#[test]
fn a_device_that_downstream_names_and_that_is_not_there_is_the_error() {
    let socket = Socket::new();
    let _producer = on_two_devices("", &format!("videotestsrc ! {} ipc-mode=mmap", socket.sink()));
    let mut consumer =
        on_two_devices("", &format!("{} ! {NVMM},gpu-id=7 ! fakesink", socket.source()));
    assert!(!consumer.wait().success());
    assert_mentions(&consumer.output(), &["GPU 7", "Check gpu-id downstream"]);
}

#[test]
fn io_mode_import_refuses_to_copy_to_another_device() {
    let socket = Socket::new();
    let _producer = on_two_devices("", &format!("videotestsrc ! {} ipc-mode=mmap", socket.sink()));
    let source = format!("{} cuda-device-id=1 io-mode=import", socket.source());
    let mut consumer =
        on_two_devices("", &format!("{source} ! video/x-raw(memory:NVMM) ! fakesink"));
    assert!(!consumer.wait().success());
    assert_mentions(&consumer.output(), &["(other-gpu)", "io-mode is import"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_consumer_that_sees_no_gpu_gets_host_frames_and_costs_the_others_no_copy() {
    crate::support::init();
    let (socket, next) = (Socket::new(), Socket::new());
    let sighted = Memory::Gpu.consume(&socket, "");
    let feed = Feed::new(Memory::Gpu, &socket.lossless_sink());
    let behind_blind = Memory::Host.consume(&next, "");
    let relay = format!("{} ! {}", socket.source(), next.lossless_sink());
    let blind = Remote::launch_with(&[("CUDA_VISIBLE_DEVICES", "")], &relay);
    feed.local.await_subscribers(2);
    for n in 0..5 {
        feed.send([n]);
        assert_eq!([&sighted, &behind_blind].map(|it| number(&it.pull().unwrap())), [n, n]);
    }
    assert_eq!(feed.local.copies("sink", "host-subscriber"), 5);
    assert_eq!([feed.local.stat("sink", "copied"), sighted.stat("source", "copied")], [5, 0]);
    assert_mentions(&blind.output(), &["come in host memory", "--gpus"]);
}
