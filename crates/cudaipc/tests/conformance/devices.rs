//! Frames on another GPU than the publisher's. Only the pretend driver has two.

use std::collections::BTreeMap;

use cudaipc::MemoryKind::{self, Host, Legacy, Mmap, Pinned};
use cudaipc::cuda::{Buffer, Context, Device, Stream};
use cudaipc::unstable::{Route, Transfer};
use cudaipc::{Allocator, Extent, Layout, View};
use cudaipc_soak::{Result, gpu, stamp};

use crate::pretend::pretend;
use crate::scene::{Scene, assert_says, in_own_process_with};

/// A real GPU runs the pattern and both routes, although between two of its own contexts.
pub fn both_routes_between_contexts_bring_every_byte(scene: &Scene) -> Result {
    let mut producer = scene.remote_producer("delivery=lossless")?;
    let (mut consumer, context) = (scene.consumer()?, gpu::new_context()?);
    let mut transfers = [Route::Peer, Route::Staged].map(|it| (it, Transfer::forcing(it)));
    for format in ["small", "NV12", "tensor", "large", "I420"] {
        producer.ask(&format!("format name={format}"))?;
        producer.ask("publish count=3 delay-ms=1")?;
        for frame in consumer.frames(3)? {
            for (route, transfer) in &mut transfers {
                let (copy, taken) = frame.copy_to(&context, transfer)?;
                assert_eq!(taken, (scene.kind != Pinned).then_some(*route));
                assert_eq!(copy.context(), Some(&context));
                stamp::verify(&copy)?;
            }
        }
    }
    Ok(())
}

/// Passes 20 frames from GPU 0 to a subscriber with that variable and those options. Gives its
/// copies, and how often it made each driver call.
fn cross(
    kind: MemoryKind,
    (variable, value): (&'static str, &str),
    options: &str,
) -> Result<(String, BTreeMap<String, u64>)> {
    let mut scene = pretend(kind, &[])?;
    scene.set("PRETEND_CUDA_DEVICES", 2);
    scene.set("CUDA_VISIBLE_DEVICES", "0,1");
    let mut producer = scene.remote_producer("delivery=lossless")?;
    let file = scene.directory().join("calls");
    scene.set("PRETEND_CUDA_CALLS", file.display());
    scene.set(variable, value);
    let mut consumer = scene.remote_consumer(&format!("window=2 {options}"))?;
    for format in ["NV12", "tensor"] {
        // Copies take no place in the window.
        consumer.tell("hold count=10")?;
        producer.ask(&format!("format name={format}"))?;
        producer.ask("publish count=10 delay-ms=1")?;
        consumer.reply()?;
    }
    consumer.ask("verify")?;
    assert!(options.contains(&format!("device={}", consumer.ask("locate")?.number("device")?)));
    let got = consumer.ask("received")?;
    assert_eq!((got.number("dropped")?, got.number("gated")?), (0, 0));
    assert_eq!(producer.ask("sent")?.text("copies"), Some("none"));
    consumer.exit()?;
    let calls = std::fs::read_to_string(file)?;
    let calls = calls.lines().filter_map(|line| line.split_once(' '));
    let calls = calls.map(|(call, count)| Ok((call.into(), count.parse()?))).collect::<Result<_>>();
    Ok((got.text("copies").unwrap_or_default().into(), calls?))
}

#[test]
fn frames_go_peer_to_peer_after_one_pattern() -> Result {
    for kind in [Mmap, Legacy] {
        let (copies, calls) = cross(kind, ("PRETEND_CUDA_PEER", ""), "device=1 wait-on=gpu")?;
        assert_eq!(copies, "other-gpu:20");
        assert_eq!((calls["cuMemcpy3DPeerAsync"], calls["cuMemcpyPeerAsync"]), (1 + 2 * 10, 10));
        assert!(!calls.contains_key("cuMemHostRegister_v2"));
    }
    Ok(())
}

#[test]
fn frames_are_staged_where_peer_access_is_missing_wrong_or_refused() -> Result {
    let troubles = [
        (("PRETEND_CUDA_PEER", "none"), None),
        (("PRETEND_CUDA_PEER", "corrupt"), Some(2)),
        (("PRETEND_CUDA_FAIL", "cuMemcpy3DPeerAsync=217"), Some(2)),
    ];
    for kind in [Mmap, Legacy] {
        for (trouble, tries) in troubles {
            let (copies, calls) = cross(kind, trouble, "device=1")?;
            assert_eq!(copies, "other-gpu-staged:20", "{kind} {trouble:?}");
            assert_eq!(calls.get("cuMemcpy3DPeerAsync").copied(), tries);
            // The second format is the larger one.
            assert_eq!(calls["cuMemHostRegister_v2"], 2);
        }
    }
    Ok(())
}

#[test]
fn a_peer_copy_that_keeps_failing_is_staged_from_then_on() -> Result {
    let failing = |calls| cross(Mmap, ("PRETEND_CUDA_FAIL", calls), "device=1");
    assert_eq!(failing("cuMemcpyPeerAsync=1@3")?.0, "other-gpu:20");
    let (copies, calls) = failing("cuMemcpyPeerAsync=1")?;
    assert_eq!((&*copies, calls["cuMemcpyPeerAsync"]), ("other-gpu:10,other-gpu-staged:10", 2));
    Ok(())
}

#[test]
fn a_gpu_is_chosen_by_the_subscribers_own_number_for_it() -> Result {
    assert_eq!(cross(Mmap, ("CUDA_VISIBLE_DEVICES", "1,0"), "device=0")?.0, "other-gpu:20");
    let mut scene = pretend(Mmap, &[])?;
    scene.set("PRETEND_CUDA_DEVICES", 2);
    let mut producer = scene.remote_producer("")?;
    producer.ask("publish")?;
    scene.set("CUDA_VISIBLE_DEVICES", "1,0");
    assert_eq!(scene.remote_consumer("device=1")?.ask("take")?.text("copies"), Some("none"));
    assert_says(scene.remote_consumer("device=2"), &["no GPU 2", "GPU 1 (GPU-"]);
    Ok(())
}

#[test]
fn frames_that_the_cpu_can_read_are_uploaded() -> Result {
    for kind in [Host, Pinned] {
        assert_eq!(cross(kind, ("PRETEND_CUDA_PEER", ""), "device=1")?.0, "upload:20");
    }
    Ok(())
}

#[test]
fn the_pretend_driver_keeps_each_gpu_out_of_the_others_memory() -> Result {
    in_own_process_with(&[("PRETEND_CUDA_DEVICES", "2"), ("CUDA_VISIBLE_DEVICES", "0,1")], || {
        let (first, second) = (gpu::primary()?, Context::primary(Device::with_ordinal(1)?)?);
        let extents = [Extent { row_bytes: 64, rows: 2 }];
        let view = |start| View::new(start, &Layout::packed(&extents));
        for kind in [Mmap, Legacy] {
            let region = Allocator::new(kind, &first)?.allocate(128)?;
            for context in [&first, &second] {
                let (buffer, stream) = (Buffer::new(context, 128)?, Stream::new(context)?);
                let (from, to) = (view(region.start()), view(buffer.start()));
                // SAFETY: both sides hold those extents, and the stream is waited for.
                let outcome = unsafe { cudaipc::copy(&from, &to, &extents, Some(&stream)) };
                stream.synchronize()?;
                assert_eq!(outcome.is_ok(), *context == first, "{kind}");
            }
        }
        Ok(())
    })
}
