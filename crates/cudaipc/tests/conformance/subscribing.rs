//! What a subscriber can ask for, and waiting for many.

use std::sync::Arc;
use std::time::Duration;

use cudaipc::MemoryKind::Host;
use cudaipc::unstable::Supply;
use cudaipc::{Delivery, Error, Format, Item, Outgoing, Publisher, PublisherOptions, Selector};
use cudaipc::{Subscriber, SubscriberNotice, SubscriberOptions, Timing};
use cudaipc_soak::{LIMIT, Result, stamp};

use crate::scene::{Scene, assert_says};

const NOW: Option<Duration> = Some(Duration::ZERO);

fn once() -> SubscriberOptions {
    SubscriberOptions { reconnect: false, ..SubscriberOptions::default() }
}

pub fn a_subscriber_that_keeps_every_frame_gets_counted_copies(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    let mut consumer = scene.consumer_with(SubscriberOptions { window: 4, ..<_>::default() })?;
    consumer.subscriber.set_copy_when_crowded(true);
    let mut kept = Vec::new();
    for _ in 0..10 {
        producer.publish(1)?;
        kept.push(consumer.frame()?);
    }
    assert!(
        kept.iter().all(|it| it.is_copy() == (it.sequence() >= 3) && it.memory() == scene.kind)
    );
    assert_eq!(Vec::from_iter(consumer.subscriber.copies().iter()), [("window-full", 7)]);
    assert_eq!(consumer.notices[1..], [SubscriberNotice::Copying]);
    kept.drain(..).try_for_each(|frame| stamp::verify(&frame))?;
    producer.publish(1)?;
    assert!(!consumer.frame()?.is_copy());
    Ok(())
}

#[test]
fn a_failure_follows_the_frames_as_an_error_or_a_notice_and_is_no_end() -> Result {
    let scene = Scene::new(Host)?;
    let mut producer = scene.producer(Delivery::Latest)?;
    let (mut strict, mut patient) = (scene.consumer_with(once())?, scene.consumer()?);
    producer.publish(1)?;
    producer.publisher.fail("no camera\x1b");
    producer.publisher.finish(Some(LIMIT))?;

    strict.frame()?;
    let next = strict.subscriber.recv(Some(LIMIT));
    assert!(matches!(next, Err(Error::PublisherFailed { .. })), "{next:?}");
    assert_says(next, &["failed: no camera\\u{1b}"]);
    patient.frame()?;
    let next = patient.poll(LIMIT)?;
    assert!(matches!(next, Some(Item::Notice(SubscriberNotice::PublisherFailed(_)))), "{next:?}");
    producer.publish(1)?;
    assert_eq!(patient.frame()?.sequence(), 1);
    Ok(())
}

#[test]
fn ignoring_the_end_follows_a_loop_and_a_restart_unless_reconnection_is_off() -> Result {
    let scene = Scene::new(Host)?;
    let mut producer = scene.producer(Delivery::Latest)?;
    let mut consumers = [scene.consumer()?, scene.consumer_with(once())?];
    consumers.iter_mut().for_each(|it| it.subscriber.set_ignore_eos(true));
    for sequence in 0..2 {
        producer.publish(1)?;
        producer.publisher.finish(Some(LIMIT))?;
        for consumer in &mut consumers {
            assert_eq!(consumer.frame()?.sequence(), sequence);
        }
    }
    drop(producer);
    assert!(consumers[1].subscriber.next_frame(Some(LIMIT))?.is_none());

    let mut producer = scene.producer(Delivery::Latest)?;
    producer.epoch = 1;
    producer.publish(1)?;
    assert_eq!(consumers[0].frame()?.sequence(), 0);
    assert!(!consumers[0].notices.iter().any(SubscriberNotice::is_warning));
    Ok(())
}

#[test]
fn a_limited_rate_gives_evenly_spaced_frames_and_the_rest_are_never_sent() -> Result {
    const PERIOD: u64 = 20_000_000;
    let scene = Scene::new(Host)?;
    let options = PublisherOptions { delivery: Delivery::Lossless, ..<_>::default() };
    let publisher = Publisher::bind(&scene.address, options)?;
    let mut consumer = scene.consumer()?;
    consumer.subscriber.set_max_rate(Some(10.0))?;
    consumer.connect()?;

    let (supply, format) =
        (Supply::new(&publisher, None, 0), Arc::new(Format::video("GRAY8", 4, 4)?));
    for number in 0..50 {
        let timing =
            Timing { pts: Some(number * PERIOD), duration: Some(PERIOD), ..<_>::default() };
        let frame = Outgoing::leased(format.clone(), supply.lease(&format, None)?);
        publisher.reserve(Some(LIMIT))?.publish(frame.with_timing(timing))?;
    }
    for number in (0..50).step_by(5) {
        let frame = consumer.subscriber.next_frame(Some(LIMIT))?.ok_or("it ended")?;
        let got = (frame.sequence(), frame.dropped(), frame.timing().duration);
        assert_eq!(got, (number, 0, Some(5 * PERIOD)));
    }
    let stats = publisher.stats();
    assert_eq!((stats.subscribers[0].sent, stats.dropped), (10, 0));
    Ok(())
}

#[test]
fn formats_that_alternate_keep_their_regions() -> Result {
    let scene = Scene::new(Host)?;
    let publisher = Publisher::bind(&scene.address, <_>::default())?;
    let (supply, mut subscriber) = (Supply::new(&publisher, None, 0), scene.consumer()?.subscriber);
    for number in 0..100 {
        let format =
            Arc::new(Format::video("GRAY8", 1000, [1000, 8][number % 2] + number as u32 % 7)?);
        publisher.publish(Outgoing::leased(format.clone(), supply.lease(&format, None)?))?;
        assert_eq!(*subscriber.next_frame(Some(LIMIT))?.ok_or("it ended")?.format(), format);
    }
    // Releases may be read up to a window late, for each of the two sizes.
    assert!(subscriber.stats().regions_mapped <= 2 * 17, "{:?}", subscriber.stats());
    Ok(())
}

/// Has the next of `subscribers` that is ready take one turn.
fn turn(
    selector: &mut Selector,
    subscribers: &mut [Subscriber],
    timeout: Option<Duration>,
) -> cudaipc::Result<(usize, Option<Item>)> {
    let key = selector.next(timeout)?;
    let item = subscribers[key].try_recv()?;
    selector.watch(key, &subscribers[key]).map(|()| (key, item))
}

#[test]
fn a_selector_takes_busy_streams_in_turn_and_never_names_a_silent_one() -> Result {
    let scenes = (0..12).map(|_| Scene::new(Host)).collect::<Result<Vec<_>>>()?;
    let (mut selector, mut producers, mut subscribers) = (Selector::new()?, Vec::new(), Vec::new());
    for (key, scene) in scenes.iter().enumerate() {
        producers.push(scene.producer(Delivery::Lossless)?);
        subscribers.push(scene.consumer()?.subscriber);
        selector.watch(key, &subscribers[key])?;
    }
    while turn(&mut selector, &mut subscribers, NOW).is_ok() {}

    [2, 9].into_iter().try_for_each(|key| producers[key].publish(5))?;
    for expected in [2, 9].repeat(5) {
        let (key, item) = turn(&mut selector, &mut subscribers, Some(LIMIT))?;
        assert!(key == expected && matches!(item, Some(Item::Frame(_))), "{key}: {item:?}");
    }
    while let Ok((key, item)) = turn(&mut selector, &mut subscribers, NOW) {
        assert!([2, 9].contains(&key) && item.is_none(), "{key}: {item:?}");
    }
    Ok(())
}

#[test]
fn a_selector_follows_a_publisher_that_starts_late_and_again_and_sees_an_interruption() -> Result {
    let (scene, mut selector) = (Scene::new(Host)?, Selector::new()?);
    let mut subscribers = [Subscriber::new(&scene.address, <_>::default())?];
    selector.watch(0, &subscribers[0])?;
    for _ in 0..2 {
        let mut next = || turn(&mut selector, &mut subscribers, Some(LIMIT)).map(|turn| turn.1);
        while !matches!(next()?, Some(Item::Notice(SubscriberNotice::Waiting(_)))) {}
        let mut producer = scene.producer(Delivery::Latest)?;
        producer.publish(1)?;
        while !matches!(next()?, Some(Item::Frame(_))) {}
    }

    let _producer = scene.producer(Delivery::Latest)?;
    while subscribers[0].stats().connections < 3 {
        turn(&mut selector, &mut subscribers, Some(LIMIT))?;
    }
    while turn(&mut selector, &mut subscribers, NOW).is_ok() {}
    subscribers[0].interrupter().set(true);
    for _ in 0..2 {
        assert_eq!(turn(&mut selector, &mut subscribers, NOW)?.0, 0);
    }
    Ok(())
}
