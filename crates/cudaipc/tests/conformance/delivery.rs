//! What a subscriber that cannot keep up costs itself and the others.

use std::sync::mpsc;
use std::time::Duration;

use cudaipc::{Delivery, Error, PublisherNotice, PublisherOptions, SubscriberOptions};
use cudaipc_soak::{Consumer, LIMIT, Producer, Result, until};

use crate::scene::{Scene, pass};

fn pass_locally(producer: &mut Producer, consumer: &mut Consumer, count: u64) -> Result {
    (0..count).try_for_each(|_| producer.publish(1).and_then(|()| consumer.frame().map(drop)))
}

pub fn a_late_joiner_gets_the_newest_frame_at_once(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Latest)?;
    producer.publish(10)?;
    let got = scene.remote_consumer("")?.ask("take")?;
    assert_eq!((got.number("last")?, got.number("dropped")?), (9, 0));
    Ok(())
}

pub fn a_subscriber_is_heard_when_a_steady_stream_pauses(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Latest)?;
    let mut consumer = scene.remote_consumer("")?;
    pass(&mut producer, &mut consumer, 20)?;
    until("the last loan is back", || producer.publisher.stats().subscribers[0].held == 0)?;

    pass(&mut producer, &mut consumer, 20)?;
    producer.publish(1)?;
    // The frame keeps the connection open, so there is no hang-up to tell of the leaving.
    consumer.ask("hold")?;
    consumer.ask("leave")?;
    until("it has left", || producer.publisher.subscriber_count() == 0)
}

/// On all but the slowest machines, blank frames make a rush, in which the publisher puts off reading.
pub fn a_flood_arrives_whole_and_its_last_loans_come_back(scene: &Scene) -> Result {
    const FRAMES: u64 = 2_003;
    let mut producer = scene.producer(Delivery::Lossless)?;
    producer.set_format("small")?;
    producer.write_every = 499;
    let mut consumer = scene.consumer()?;
    // The second flood runs out of frames before the publisher has read a release.
    for pool_size in [None, Some(3)] {
        pool_size.into_iter().try_for_each(|size| producer.fix_pool(size))?;
        std::thread::scope(|scope| {
            let taking = scope.spawn(|| (0..FRAMES).try_for_each(|_| consumer.frame().map(drop)));
            producer.publish(FRAMES)?;
            taking.join().expect("it does not panic")
        })?;
        until("the last loan is back", || producer.publisher.stats().subscribers[0].held == 0)?;
    }
    let stats = consumer.subscriber.stats();
    assert_eq!((stats.received, stats.dropped), (2 * FRAMES, 0));
    Ok(())
}

pub fn a_frame_from_a_small_pool_goes_back_without_another_call(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    producer.fix_pool(3)?;
    let mut consumer = scene.consumer()?;
    producer.publish(3)?;
    (0..5).try_for_each(|_| consumer.frame().map(drop).and_then(|()| producer.publish(1)))
}

pub fn notices_never_come_on_the_thread_that_publishes(scene: &Scene) -> Result {
    let (tell, threads) = mpsc::channel();
    let mut producer = scene.producer_with(PublisherOptions {
        on_notice: Some(Box::new(move |_| _ = tell.send(std::thread::current().id()))),
        ..PublisherOptions::default()
    })?;
    let mut consumer = scene.remote_consumer("")?;
    pass(&mut producer, &mut consumer, 20)?;
    producer.publish(1)?;
    consumer.ask("hold")?;
    consumer.ask("leave")?;
    // In a steady stream, this call is the one that reads of the leaving.
    producer.publish(1)?;
    for _joined_and_left in 0..2 {
        assert_ne!(threads.recv_timeout(LIMIT)?, std::thread::current().id());
    }
    Ok(())
}

pub fn a_frozen_or_killed_subscriber_costs_the_others_nothing(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Latest)?;
    let mut victim = scene.remote_consumer("window=4 patience-ms=0")?;
    producer.publish(1)?;
    victim.ask("hold")?;
    let mut healthy = scene.consumer_with(SubscriberOptions { window: 2, ..Default::default() })?;
    healthy.frame()?;

    victim.freeze()?;
    pass_locally(&mut producer, &mut healthy, 100)?;
    // Both windows, the newest frame and the one being written.
    let regions = producer.publisher.stats().regions;
    assert!(regions <= 4 + 2 + 2, "{regions} regions");

    victim.resume()?;
    let got = victim.ask("take")?;
    assert_eq!((got.number("last")?, got.number("dropped")?), (100, 99));
    victim.ask("verify")?;
    until("the publisher counts the drops", || {
        producer.publisher.stats().subscribers[0].dropped == 99
    })?;

    victim.kill()?;
    pass_locally(&mut producer, &mut healthy, 20)?;
    until("the killed one has left", || producer.publisher.subscriber_count() == 1)?;
    let stats = healthy.subscriber.stats();
    assert_eq!((stats.received, stats.dropped), (121, 0));
    Ok(())
}

pub fn a_lossless_publisher_waits_for_all_but_those_who_ask_for_latest(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    let preview = SubscriberOptions { delivery: Delivery::Latest, window: 1, ..Default::default() };
    let _idle_preview = scene.consumer_with(preview)?;
    let mut recorder = scene.remote_consumer("window=4")?;
    // Its window, and one that waits for room there.
    let fill = |producer: &mut Producer| {
        producer.publish(5)?;
        let room = producer.publisher.wait_for_room(Some(Duration::from_millis(50)));
        assert!(matches!(room, Err(Error::Timeout)), "{room:?}");
        Result::Ok(())
    };

    recorder.freeze()?;
    fill(&mut producer)?;
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| producer.publisher.wait_for_room(Some(LIMIT)));
        producer.publisher.set_interrupted(true);
        assert!(matches!(waiting.join(), Ok(Err(Error::Interrupted))));
    });
    producer.publisher.set_interrupted(false);
    recorder.resume()?;
    recorder.tell("take count=30")?;
    producer.publish(25)?;
    let got = recorder.reply()?;
    assert_eq!((got.number("last")?, got.number("dropped")?), (29, 0));

    until("the loans are back", || producer.publisher.stats().subscribers[1].held == 0)?;
    fill(&mut producer)?;
    recorder.kill()?;
    producer.publish(10)
}

pub fn a_stalled_subscriber_is_named_and_then_demoted(scene: &Scene) -> Result {
    let (tell, notices) = mpsc::channel();
    let stall_timeout = Duration::from_secs(4);
    let mut producer = scene.producer_with(PublisherOptions {
        delivery: Delivery::Lossless,
        stall_timeout: Some(stall_timeout),
        on_notice: Some(Box::new(move |notice| _ = tell.send(notice))),
        ..PublisherOptions::default()
    })?;
    let mut consumer = scene.remote_consumer("window=2 name=recorder patience-ms=0")?;
    pass(&mut producer, &mut consumer, 1)?;
    consumer.freeze()?;
    producer.publish(20)?;

    let PublisherNotice::Joined(peer) = notices.recv_timeout(LIMIT)? else { panic!("no join") };
    assert_eq!((peer.name.as_str(), peer.pid), ("recorder", consumer.pid()));
    let warning = notices.recv_timeout(LIMIT)?;
    assert!(matches!(&warning, PublisherNotice::Stalled { peer: named, .. } if *named == peer));
    let demotion = notices.recv_timeout(LIMIT)?;
    assert!(matches!(demotion, PublisherNotice::Demoted { waited, .. } if waited >= stall_timeout));

    consumer.resume()?;
    let got = consumer.ask("take")?;
    assert_eq!((got.number("last")?, got.number("dropped")?), (20, 19));
    assert_eq!(got.text("notices"), Some("[Connected(Lossless), Demoted]"));
    Ok(())
}

pub fn the_time_after_an_interruption_is_no_stall(scene: &Scene) -> Result {
    let stall_timeout = Duration::from_millis(50);
    let mut producer = scene.producer_with(PublisherOptions {
        delivery: Delivery::Lossless,
        stall_timeout: Some(stall_timeout),
        ..PublisherOptions::default()
    })?;
    let _idle = scene.consumer_with(SubscriberOptions { window: 1, ..Default::default() })?;
    producer.publish(2)?;

    let publisher = &producer.publisher;
    publisher.set_interrupted(true);
    assert!(matches!(publisher.wait_for_room(None), Err(Error::Interrupted)));
    std::thread::sleep(2 * stall_timeout);
    publisher.set_interrupted(false);
    assert!(matches!(publisher.wait_for_room(Some(Duration::ZERO)), Err(Error::Timeout)));
    Ok(publisher.wait_for_room(Some(LIMIT))?)
}
