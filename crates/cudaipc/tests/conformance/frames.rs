//! What arrives, and the memory that it arrives in.

use cudaipc::{Delivery, PixelFormat, SubscriberOptions};
use cudaipc_soak::stamp::{self, Stamp};
use cudaipc_soak::{LIMIT, Result, format, until};

use crate::scene::{Scene, pass, subscribe};

pub fn every_pixel_format_and_a_tensor_arrive_bit_for_bit(scene: &Scene) -> Result {
    let mut producer = scene.remote_producer("delivery=lossless")?;
    let mut consumer = scene.consumer()?;
    for name in PixelFormat::all().iter().map(|format| format.name).chain(["tensor"]) {
        producer.ask(&format!("format name={name}"))?;
        producer.ask("publish")?;
        let frame = consumer.frame()?;
        assert_eq!(**frame.format(), format(name)?);
        assert_eq!(frame.memory(), scene.kind);
        assert_eq!(frame.bytes().is_some(), scene.kind.is_on_host());
        assert_eq!(frame.context().is_some(), scene.kind.is_on_gpu());
        Stamp::of(&frame)?.check(frame.format(), &frame.to_vec()?)?;
    }
    producer.exit()
}

pub fn several_subscribers_get_every_frame_and_map_each_region_once(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    producer.fix_pool(4)?;
    let mut consumers = [scene.remote_consumer("")?, scene.remote_consumer("window=1")?];
    consumers.iter_mut().try_for_each(|consumer| consumer.tell("drain"))?;
    producer.publish(100)?;
    producer.publisher.finish(Some(LIMIT))?;
    for mut consumer in consumers {
        let got = consumer.reply()?;
        assert_eq!((got.number("received")?, got.number("dropped")?), (100, 0));
        assert_eq!(got.number("mapped")?, 4);
        consumer.exit()?;
    }
    Ok(())
}

pub fn a_publisher_and_its_subscribers_can_share_a_process(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    let mut consumers = vec![scene.consumer()?, scene.consumer()?];
    for sequence in 0..20 {
        if sequence == 10 {
            consumers.remove(0);
        }
        producer.publish(1)?;
        for consumer in &mut consumers {
            assert_eq!(consumer.frame()?.sequence(), sequence);
        }
    }
    Ok(())
}

/// A legacy handle opens in one context of a process, so the others use that context's mapping.
pub fn a_kernel_reads_frames_in_any_context(scene: &Scene) -> Result {
    let mut producer = scene.remote_producer("")?;
    producer.ask("publish")?;
    let mut consumer = scene.remote_consumer("context=own")?;
    consumer.ask("hold")?;
    for (peer, options) in [(&mut consumer, ""), (&mut producer, "context=own")] {
        subscribe(peer, options)?;
        peer.ask("hold")?;
        peer.ask("read-by-kernel")?;
    }
    Ok(())
}

pub fn a_subscriber_cannot_write_to_a_frame(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Latest)?;
    producer.publish(1)?;
    let frame = scene.consumer()?.frame()?;
    let mut careless = scene.remote_consumer("")?;
    careless.ask("hold")?;
    assert_eq!(careless.ask("overwrite")?.text("refused"), Some("true"));
    stamp::verify(&frame)
}

/// Tells when the mapping that it is attached to is gone.
#[derive(Default)]
struct Witness;

pub fn regions_are_retired_when_the_format_changes(scene: &Scene) -> Result {
    let mut producer = scene.remote_producer("delivery=lossless")?;
    let mut consumer = scene.consumer()?;
    producer.ask("publish count=3")?;
    let mut old = consumer.frames(3)?;
    let witnesses: Vec<_> =
        old.iter().map(|it| std::sync::Arc::downgrade(&it.attachment::<Witness>())).collect();
    let mut mapped_becomes = |count| {
        until("the old regions are unmapped", || {
            consumer.poll(Default::default()).expect("the stream goes on");
            witnesses.iter().filter(|witness| witness.strong_count() > 0).count() == count
        })
    };

    producer.ask("format name=large")?;
    producer.ask("publish")?;
    old.truncate(1);
    mapped_becomes(1)?;
    stamp::verify(&old[0])?;
    drop(old);
    mapped_becomes(0)?;
    assert_eq!(producer.ask("sent")?.number("regions")?, 1);
    Ok(())
}

pub fn the_pool_shrinks_after_a_burst(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    let mut consumer = scene.remote_consumer("")?;
    producer.publish(SubscriberOptions::default().window.into())?;
    consumer.ask("hold count=16")?;
    assert_eq!(producer.publisher.stats().regions, 16);
    consumer.ask("release")?;
    // The newest frame and one spare.
    until("the pool shrinks", || producer.publisher.stats().regions == 2)?;
    pass(&mut producer, &mut consumer, 1)?;
    #[cfg(unix)]
    if scene.kind == cudaipc::MemoryKind::Host {
        until("the subscriber unmaps", || consumer.usage().is_ok_and(|it| it.mappings == 2))?;
    }
    Ok(())
}
