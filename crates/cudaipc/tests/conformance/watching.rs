//! A stream's state as an observer sees it, and its silences as a subscriber does.

use std::time::Duration;

use cudaipc::SubscriberNotice::{Resumed, Silent};
use cudaipc::{Delivery, Item, MemoryKind, StreamState, observe_status};
use cudaipc_soak::{LIMIT, Result, ensure, eventually};

use crate::scene::Scene;

const BRIEFLY: Duration = Duration::from_millis(10);

fn reaches(scene: &Scene, expected: StreamState) -> Result {
    eventually(|| {
        let state = observe_status(&scene.address, LIMIT)?.state;
        ensure!(state == expected, "it is {state}, and not {expected}");
        Ok(())
    })
}

#[test]
fn an_observer_sees_each_state_of_a_stream() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let mut producer = scene.producer(Delivery::Latest)?;
    reaches(&scene, StreamState::NoFrames)?;
    assert!(producer.publisher.wait_for_subscribers(2, Some(Duration::ZERO)).is_err());
    reaches(&scene, StreamState::WaitingForSubscribers(2))?;
    eventually(|| {
        producer.publish(1)?;
        let status = observe_status(&scene.address, LIMIT)?;
        ensure!(status.state == StreamState::Flowing && status.frame_age.is_some(), "{status:?}");
        Ok(())
    })?;
    producer.publisher.set_paused(true);
    reaches(&scene, StreamState::Paused)?;
    producer.publisher.finish(Some(LIMIT))?;
    reaches(&scene, StreamState::Ended)?;
    producer.publish(1)?;
    producer.publisher.fail("the camera is gone");
    reaches(&scene, StreamState::Failed("the camera is gone".into()))
}

#[test]
fn a_subscriber_hears_once_of_a_silence_and_then_of_its_end_ahead_of_the_frame() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let mut producer = scene.producer(Delivery::Lossless)?;
    let mut consumer = scene.consumer()?;
    consumer.subscriber.set_silence_timeout(Some(BRIEFLY));
    for _ in 0..2 {
        assert!(matches!(consumer.poll(LIMIT)?, Some(Item::Notice(Silent(BRIEFLY)))));
        assert!(consumer.poll(3 * BRIEFLY)?.is_none());
        producer.publish(1)?;
        let resumed = consumer.poll(LIMIT)?;
        assert!(matches!(resumed, Some(Item::Notice(Resumed(time))) if time >= 4 * BRIEFLY));
        assert!(matches!(consumer.poll(LIMIT)?, Some(Item::Frame(_))));
    }
    Ok(())
}

#[test]
fn a_stream_that_has_ended_is_not_silent() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let producer = scene.producer(Delivery::Latest)?;
    let mut consumer = scene.consumer()?;
    producer.publisher.finish(Some(LIMIT))?;
    consumer.drain()?;
    consumer.subscriber.set_silence_timeout(Some(BRIEFLY));
    assert!(consumer.poll(3 * BRIEFLY)?.is_none());
    Ok(())
}
