//! Subscribers that cannot map the publisher's memory, and so get its frames in host memory.

use cudaipc::Delivery;
use cudaipc::MemoryKind::{Legacy, Mmap, Pinned};
use cudaipc_soak::{Fields, Peer, Result, eventually, until};

use crate::pretend::pretend;
use crate::scene::{Scene, assert_says, in_own_process};

fn blind_consumer(scene: &Scene, options: &str) -> Result<Peer> {
    let mut blind = scene.clone();
    blind.set("CUDA_VISIBLE_DEVICES", "");
    blind.remote_consumer(options)
}

/// It has had that many frames, all in host memory, and was told once with those words.
#[track_caller]
fn assert_on_host(got: &Fields, count: u64, words: &[&str]) -> Result {
    assert_eq!((got.number("received")?, got.number("dropped")?), (count, 0));
    assert_eq!((got.text("memory"), got.text("copies")), (Some("host"), Some("none")));
    let notices = got.text("notices").unwrap_or_default();
    assert_eq!([notices.matches("OnHost").count(), notices.matches("Connected").count()], [1, 1]);
    assert!(words.iter().all(|word| notices.contains(word)), "{notices}");
    Ok(())
}

pub fn subscribers_that_see_no_gpu_share_one_download_and_lose_nothing(scene: &Scene) -> Result {
    let mut producer = scene.remote_producer("delivery=lossless")?;
    let mut sighted = scene.remote_consumer("")?;
    let mut blind = [blind_consumer(scene, "")?, blind_consumer(scene, "window=2")?];
    sighted.tell("drain")?;
    blind.iter_mut().try_for_each(|it| it.tell("drain"))?;
    for format in ["NV12", "tensor", "large"] {
        producer.ask(&format!("format name={format}"))?;
        producer.ask("publish count=20 delay-ms=1")?;
    }
    producer.ask("finish")?;
    for consumer in &mut blind {
        assert_on_host(&consumer.reply()?, 60, &["--gpus"])?;
    }
    let got = sighted.reply()?;
    assert_eq!((got.text("memory"), got.text("copies")), (Some(scene.kind.name()), Some("none")));
    assert_eq!(got.number("received")?, 60);
    // Pinned memory is host memory already.
    let copies = if scene.kind == Pinned { "none" } else { "host-subscriber:60" };
    assert_eq!(producer.ask("sent")?.text("copies"), Some(copies));
    Ok(())
}

#[test]
fn a_subscriber_that_sees_another_gpu_is_told_which_and_may_upload_to_its_own() -> Result {
    for kind in [Mmap, Legacy, Pinned] {
        let mut scene = pretend(kind, &[])?;
        scene.set("PRETEND_CUDA_DEVICES", 2);
        let mut producer = scene.remote_producer("delivery=lossless")?;
        scene.set("CUDA_VISIBLE_DEVICES", 1);
        let (mut plain, mut own) = (scene.remote_consumer("")?, scene.remote_consumer("device=0")?);
        producer.ask("publish count=5")?;
        assert_on_host(&plain.ask("take count=5")?, 5, &["3030, but", "3031)", "ChooseGpu"])?;
        own.ask("hold count=5")?;
        assert_eq!(own.ask("locate")?.number("device")?, 0);
        assert_eq!(own.ask("received")?.text("copies"), Some("upload:5"));
    }
    Ok(())
}

#[test]
fn memory_that_does_not_open_comes_as_host_memory() -> Result {
    let failures =
        [(Legacy, "cuIpcOpenMemHandle"), (Mmap, "cuMemSetAccess"), (Pinned, "cuMemHostRegister")];
    for (kind, call) in failures {
        let mut scene = pretend(kind, &[])?;
        let mut producer = scene.remote_producer("delivery=lossless")?;
        scene.set("PRETEND_CUDA_FAIL", format!("{call}=801"));
        let mut consumer = scene.remote_consumer("reconnect=false")?;
        producer.ask("publish count=5")?;
        assert_on_host(&consumer.ask("take count=5")?, 5, &[call])?;
    }
    Ok(())
}

#[test]
fn a_failure_that_passes_does_not_lead_to_host_memory() -> Result {
    let mut scene = pretend(Mmap, &[])?;
    let mut producer = scene.remote_producer("")?;
    producer.ask("publish")?;
    for call in ["cuInit", "cuDeviceGetCount", "cuMemImportFromShareableHandle"] {
        scene.set("PRETEND_CUDA_FAIL", format!("{call}=999@1"));
        assert_eq!(scene.remote_consumer("")?.ask("take")?.text("memory"), Some("mmap"), "{call}");
    }
    Ok(())
}

#[test]
fn a_handle_that_dies_with_its_publisher_is_only_a_loss() -> Result {
    let scene = pretend(Legacy, &[])?;
    let mut producer = scene.remote_producer("")?;
    let mut consumer = scene.remote_consumer("")?;
    producer.ask("publish")?;
    producer.kill()?;
    consumer.ask("idle delay-ms=10000")?;
    let got = consumer.ask("received")?;
    assert_eq!(got.text("notices"), Some("[Connected(Latest), Lost(Crashed)]"));
    assert_eq!(got.number("dropped")?, 1);
    Ok(())
}

#[test]
fn a_stream_that_is_over_before_the_first_look_still_arrives() -> Result {
    for ending in ["finish", "stop"] {
        let scene = pretend(Mmap, &[])?;
        let mut producer = scene.remote_producer("delivery=lossless")?;
        let mut consumer = blind_consumer(&scene, "reconnect=false")?;
        producer.ask("publish count=10")?;
        if ending == "stop" {
            producer.ask("stop")?;
            assert_on_host(&consumer.ask("drain")?, 10, &[])?;
            continue;
        }
        // The publisher goes as soon as it may.
        producer.tell("finish")?;
        consumer.ask("hold")?;
        consumer.tell("drain")?;
        producer.reply()?;
        producer.kill()?;
        assert_on_host(&consumer.reply()?, 10, &[])?;
        consumer.ask("verify")?;
    }
    Ok(())
}

#[test]
fn only_frames_on_loan_are_downloaded_and_their_memory_is_freed_afterwards() -> Result {
    let scene = pretend(Mmap, &[])?;
    let mut producer = scene.remote_producer("")?;
    let mut consumer = blind_consumer(&scene, "window=4")?;
    producer.ask("publish count=4")?;
    consumer.ask("hold count=4")?;
    producer.ask("publish count=50")?;
    assert_eq!(producer.ask("sent")?.text("copies"), Some("host-subscriber:4"));
    consumer.ask("verify")?;
    consumer.exit()?;
    // The newest frame, and a spare for each of the two pools.
    eventually(|| {
        let regions = producer.ask("sent")?.number("regions")?;
        (regions <= 3).then_some(()).ok_or(format!("{regions} regions are left").into())
    })
}

#[test]
fn a_download_that_fails_is_a_counted_drop_that_both_ends_hear_of() -> Result {
    let mut scene = pretend(Mmap, &[])?;
    // A tensor takes one such call: the first writes the frame, and the second downloads it.
    scene.set("PRETEND_CUDA_FAIL", "cuMemcpyAsync=2@2");
    let mut producer = scene.remote_producer("delivery=lossless format=tensor")?;
    let mut consumer = blind_consumer(&scene, "")?;
    producer.ask("publish")?;
    consumer.tell("take")?;
    until("it is told", || {
        producer.ask("sent").is_ok_and(|it| it.text("notices").unwrap().contains("miss a frame"))
    })?;
    producer.ask("publish")?;
    let got = consumer.reply()?;
    assert_eq!((got.number("last")?, got.number("dropped")?), (1, 1));
    assert!(got.text("notices").unwrap().contains("CannotDownload(\"cuMemcpyAsync failed"));
    Ok(())
}

#[test]
fn a_publisher_may_refuse_to_download_and_hears_of_handles_that_do_not_open() -> Result {
    in_own_process(|| {
        let mut scene = Scene::new(Legacy)?;
        let mut producer = scene.producer(Delivery::Latest)?;
        producer.publish(1)?;
        let mut blind = blind_consumer(&scene, "")?;
        blind.ask("take")?;
        assert!(producer.publisher.can_all_map(Legacy), "other GPU memory would not help it");

        scene.set("PRETEND_CUDA_FAIL", "cuIpcOpenMemHandle=400");
        let mut consumer = scene.remote_consumer("")?;
        consumer.ask("take")?;
        assert!(!producer.publisher.can_all_map(Legacy));
        assert_eq!(producer.publisher.stats().copies.total(), 1);

        producer.publisher.set_downloads(false);
        assert_says(blind_consumer(&scene, "")?.ask("take"), &["NO_DEVICE", "--gpus"]);
        assert_says(scene.remote_consumer("")?.ask("take"), &["legacy memory does not work here"]);
        Ok(())
    })
}
