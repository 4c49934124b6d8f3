//! The GPU code paths on the pretend driver, which can fail as other GPUs do and count its calls.
//! None of this is evidence about a real GPU.

use std::fs;
use std::process::Command;

use cudaipc::MemoryKind::{self, Host, Legacy, Mmap, Pinned};
use cudaipc_soak::{Result, eventually, pretend_driver};

use crate::fences::wrong_frames;
use crate::scene::{Scene, assert_says};

const NO_LEGACY: &str = "cuIpcGetMemHandle=801,cuIpcOpenMemHandle=801";
const NO_MMAP: &str = "cuMemCreate=801";
/// What a driver from before CUDA 11.7 lacks.
const OLD_DRIVER: &str = "cuStreamWriteValue32=500,cuCtxRecordEvent=500";

/// A scene whose peers run on the pretend driver, where those calls fail.
pub fn pretend(kind: MemoryKind, failures: &[&str]) -> Result<Scene> {
    let mut scene = Scene::new(kind)?;
    scene.set(cudaipc_soak::LIBRARY_PATH, pretend_driver().display());
    scene.set("CUDA_VISIBLE_DEVICES", "0");
    scene.set("PRETEND_CUDA_FAIL", failures.join(","));
    Ok(scene)
}

#[test]
fn the_gpu_tests_that_need_no_kernel_pass() -> Result {
    let mut suite = Command::new(std::env::current_exe()?);
    suite.args(["--ignored", "gpu::", "--skip", "kernel", "--test-threads=6"]);
    let output = suite
        .env(cudaipc_soak::LIBRARY_PATH, pretend_driver())
        .env("CUDA_VISIBLE_DEVICES", "0")
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("gpu::pinned::"), "{report}");
    Ok(())
}

fn auto_chooses(kind: MemoryKind, failures: &[&str]) -> Result {
    let scene = pretend(kind, failures)?;
    let mut producer = scene.peer()?;
    let better = MemoryKind::ALL.into_iter().take_while(|other| *other != kind);
    for other in better.clone() {
        let outcome = producer.ask(&format!("bind memory={other}"));
        assert_says(outcome, &[&format!("{other} memory does not work here"), "ipc-mode=auto"]);
    }
    let choice = producer.ask("bind memory=auto delivery=lossless")?;
    assert_eq!(choice.text("memory"), Some(kind.name()));
    for other in better {
        let why = choice.text(other.name()).unwrap_or_default();
        assert!(why.starts_with("cu") && why.contains("NOT_SUPPORTED"), "{other}: {why}");
    }

    let mut consumer = scene.remote_consumer("")?;
    consumer.tell("take count=30")?;
    producer.ask("publish count=30 delay-ms=1")?;
    let got = consumer.reply()?;
    assert_eq!((got.text("memory"), got.number("last")?), (Some(kind.name()), 29));
    Ok(())
}

#[test]
fn auto_chooses_mmap_as_on_orin() -> Result {
    auto_chooses(Mmap, &[NO_LEGACY])
}

#[test]
fn auto_chooses_legacy_only_where_nothing_else_works_on_the_gpu() -> Result {
    auto_chooses(Pinned, &[NO_MMAP])?;
    auto_chooses(Legacy, &[NO_MMAP, "cuMemHostRegister=801"])
}

#[test]
fn auto_chooses_pinned_where_mmap_cannot_be_exported_or_imported() -> Result {
    auto_chooses(Pinned, &[NO_LEGACY, "cuMemExportToShareableHandle=801"])?;
    auto_chooses(Pinned, &[NO_LEGACY, "cuMemImportFromShareableHandle=801"])
}

#[test]
fn auto_chooses_pinned_as_on_xavier() -> Result {
    auto_chooses(Pinned, &[NO_LEGACY, NO_MMAP, OLD_DRIVER, "cuMemHostRegister.readonly=801"])
}

#[test]
fn auto_chooses_host_as_on_nano() -> Result {
    auto_chooses(Host, &[NO_LEGACY, NO_MMAP, OLD_DRIVER, "cuMemHostRegister=801"])
}

#[test]
fn the_cpu_writes_the_fences_where_the_gpu_cannot() -> Result {
    for failure in ["cuStreamWriteValue32=500", "cuMemHostRegister=801"] {
        let scene = pretend(Mmap, &[failure])?;
        let producer = &mut scene.remote_producer("delivery=lossless format=large pool=2")?;
        assert_eq!(wrong_frames(producer, &mut scene.remote_consumer("")?, true, "context")?, 0);
        let sent = producer.ask("sent")?;
        assert!(sent.number("fenced")? > 0);
        assert_eq!(sent.text("notices").unwrap_or_default().matches("cannot signal").count(), 1);
    }
    Ok(())
}

#[test]
fn running_out_of_gpu_memory_is_a_clear_error_that_passes() -> Result {
    for kind in [Mmap, Legacy] {
        let mut scene = pretend(kind, &[])?;
        // Three regions, and the noise that frames are cut from.
        scene.set("PRETEND_CUDA_MEMORY", 8 << 20);
        let mut producer = scene.remote_producer("delivery=lossless")?;
        let mut consumer = scene.remote_consumer("")?;
        // The regions that tried the kind out are freed in the background.
        (0..3).try_for_each(|_| eventually(|| producer.ask("publish")).map(drop))?;
        consumer.ask("hold count=3")?;
        assert_says(producer.ask("publish"), &["GPU is out of memory", "buffer-size"]);
        consumer.ask("release")?;
        eventually(|| producer.ask("publish"))?;
        assert_eq!(consumer.ask("take")?.number("last")?, 3);
    }
    Ok(())
}

#[test]
fn auto_does_not_mistake_a_full_gpu_for_one_that_cannot_share() -> Result {
    let mut scene = pretend(Mmap, &[])?;
    scene.set("PRETEND_CUDA_MEMORY", 1);
    assert_says(scene.peer()?.ask("bind memory=auto"), &["GPU is out of memory"]);
    Ok(())
}

#[test]
fn the_steady_state_allocates_maps_copies_and_waits_for_nothing() -> Result {
    const FRAMES: u64 = 300;
    const CHEAP: [&str; 8] = [
        "cuCtxGetCurrent",
        "cuCtxPushCurrent_v2",
        "cuCtxPopCurrent_v2",
        "cuStreamQuery",
        "cuStreamWriteValue32_v2",
        "cuCtxRecordEvent",
        "cuEventQuery",
        "cuThreadExchangeStreamCaptureMode",
    ];
    for kind in [Mmap, Legacy, Pinned] {
        let mut scene = pretend(kind, &[])?;
        let files = ["producer", "consumer"].map(|name| scene.directory().join(name));
        scene.set("PRETEND_CUDA_CALLS", files[0].display());
        let mut producer = scene.remote_producer("delivery=lossless format=tensor")?;
        scene.set("PRETEND_CUDA_CALLS", files[1].display());
        let mut consumer = scene.remote_consumer("window=2")?;
        consumer.tell(&format!("skim count={FRAMES}"))?;
        producer.ask(&format!("publish count={FRAMES} delay-ms=1"))?;
        consumer.reply()?;
        consumer.exit()?;
        producer.exit()?;

        // What each does for every frame, but for cheap calls. The test itself delays and writes it.
        let expected = [&["cuLaunchHostFunc", "cuMemcpyAsync"][..], &[]];
        let witnesses = ["cuStreamWriteValue32_v2", "cuCtxRecordEvent"];
        for ((file, expected), witness) in files.iter().zip(expected).zip(witnesses) {
            let mut frequent = Vec::new();
            for line in fs::read_to_string(file)?.lines() {
                let (call, count) = line.split_once(' ').ok_or("a line with no count")?;
                let count: u64 = count.parse()?;
                assert!(!expected.contains(&call) || count == FRAMES, "{kind}: {line}");
                frequent.extend((count >= FRAMES / 10).then(|| call.to_string()));
            }
            assert!(frequent.iter().any(|call| call == witness), "{kind}: {frequent:?}");
            frequent.retain(|call| !CHEAP.contains(&call.as_str()));
            frequent.sort();
            assert_eq!(frequent, expected, "{kind}");
        }
    }
    Ok(())
}
