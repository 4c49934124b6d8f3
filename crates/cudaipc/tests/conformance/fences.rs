//! Ordering with the GPU, in both directions.

use cudaipc::Loss;
use cudaipc_soak::{LIMIT, Peer, Result};

use crate::scene::Scene;

/// Slow writes with quick reads, then the reverse. Gives how many reads saw the wrong pixels.
pub fn wrong_frames(
    producer: &mut Peer,
    consumer: &mut Peer,
    fenced: bool,
    readers: &str,
) -> Result<u64> {
    let mut wrong = 0;
    for (write, read) in [(40, 1), (1, 40)] {
        consumer.tell(&format!("read-late count=8 delay-ms={read} readers={readers}"))?;
        producer.ask(&format!("publish count=8 delay-ms={write} fenced={fenced}"))?;
        wrong += consumer.reply()?.number("wrong")?;
        producer.ask("settle")?;
    }
    Ok(wrong)
}

pub fn a_two_frame_pool_shows_wrong_frames_only_if_a_fence_is_left_out(scene: &Scene) -> Result {
    let producer = &mut scene.remote_producer("delivery=lossless format=large pool=2")?;
    let consumer = &mut scene.remote_consumer("")?;
    assert_eq!(wrong_frames(producer, consumer, true, "context")?, 0);
    assert_eq!(wrong_frames(producer, consumer, true, "stream")?, 0);
    assert_ne!(producer.ask("sent")?.number("fenced")?, 0, "the GPU never signalled");
    assert_ne!(wrong_frames(producer, consumer, false, "context")?, 0, "with no ready fence");
    assert_ne!(wrong_frames(producer, consumer, true, "none")?, 0, "with no done fence");
    Ok(())
}

pub fn a_frame_whose_fence_never_fired_is_never_delivered(scene: &Scene) -> Result {
    let mut producer = scene.remote_producer("delivery=lossless pool=4")?;
    let mut consumer = scene.consumer()?;
    // This also makes the fence page, which may wait for the GPU.
    producer.ask("publish delay-ms=100")?;
    consumer.frame()?;
    producer.ask(&format!("publish count=2 delay-ms={}", 2 * LIMIT.as_millis()))?;
    assert!(consumer.poll(std::time::Duration::from_millis(100))?.is_none());
    producer.kill()?;
    assert_eq!(consumer.loss()?, Loss::Crashed);
    let stats = consumer.subscriber.stats();
    assert_eq!((stats.received, stats.dropped), (1, 2));
    Ok(())
}
