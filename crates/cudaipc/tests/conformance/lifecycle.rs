//! Publishers that come and go.

use std::sync::Arc;

use cudaipc::{Delivery, Error, Item, Loss, SubscriberNotice, SubscriberOptions};
use cudaipc_soak::stamp::{self, Stamp};
use cudaipc_soak::{Consumer, LIMIT, Result, until};

use crate::scene::Scene;

pub fn a_subscriber_tells_a_crash_from_a_stop_from_an_end_and_keeps_its_frames(
    scene: &Scene,
) -> Result {
    let mut consumer = Consumer::new(&scene.address, SubscriberOptions::default())?;
    let first = consumer.poll(LIMIT)?;
    assert!(matches!(first, Some(Item::Notice(SubscriberNotice::Waiting(_)))), "{first:?}");

    let mut held = Vec::new();
    for (epoch, format) in [(1, "NV12"), (2, "large"), (3, "tensor")] {
        let mut producer =
            scene.remote_producer(&format!("delivery=lossless epoch={epoch} format={format}"))?;
        consumer.connect()?;
        producer.ask("publish count=3")?;
        held.extend(consumer.frames(2)?);
        match epoch {
            1 => {
                producer.kill()?;
                assert_eq!(consumer.loss()?, Loss::Crashed);
                assert_eq!(
                    scene.socket().exists(),
                    cfg!(unix),
                    "the next publisher meets a stale socket"
                );
            }
            2 => {
                producer.ask("settle")?;
                producer.exit()?;
                assert_eq!(consumer.loss()?, Loss::Stopped);
                assert_eq!(scene.directory().read_dir()?.count(), 0);
            }
            _ => {
                producer.tell("finish")?;
                consumer.drain()?;
                producer.exit()?;
                assert_eq!(consumer.last, Some(Stamp { epoch, sequence: 2 }));
                let next = consumer.poll(LIMIT)?;
                assert!(matches!(next, Some(Item::Notice(SubscriberNotice::Waiting(_)))));
            }
        }
    }
    assert_eq!(consumer.subscriber.stats().connections, 3);
    drop(consumer);
    held.iter().try_for_each(stamp::verify)
}

pub fn without_reconnect_a_stop_is_the_end_and_a_crash_is_an_error(scene: &Scene) -> Result {
    let once = || SubscriberOptions { reconnect: false, ..SubscriberOptions::default() };
    let mut producer = scene.producer(Delivery::Lossless)?;
    let mut consumer = scene.consumer_with(once())?;
    producer.publish(3)?;
    drop(producer);
    consumer.drain()?;
    assert_eq!(consumer.subscriber.stats().received, 3);

    let producer = scene.remote_producer("")?;
    let mut consumer = scene.consumer_with(once())?;
    producer.kill()?;
    let next = consumer.subscriber.recv(Some(LIMIT));
    assert!(matches!(next, Err(Error::Disconnected { loss: Loss::Crashed, .. })), "{next:?}");
    Ok(())
}

pub fn memory_on_loan_stays_out_of_the_pool_when_the_publisher_is_dropped(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    let pool = producer.pool.clone();
    let mut consumer = scene.remote_consumer("")?;
    let lease = Arc::new(pool.lease()?);
    let on_loan = Arc::downgrade(&lease);
    producer.publish_in(lease.region().clone(), *lease.layout(), lease)?;
    consumer.ask("hold")?;
    drop(producer);

    // The next publisher writes to whatever the pool has, as an element does after a restart.
    let mut next = scene.producer(Delivery::Latest)?;
    (next.pool, next.epoch) = (pool, 1);
    next.publish(20)?;
    assert_eq!(consumer.ask("take")?.number("epoch")?, 1);
    consumer.ask("leave")?;
    next.publish(20)?;
    next.settle()?;
    consumer.ask("verify")?;

    let is_back = || on_loan.strong_count() == 0;
    assert!(!is_back(), "the memory went back to its pool while it was on loan");
    consumer.ask("release")?;
    until("the memory went back to its pool", is_back)
}
