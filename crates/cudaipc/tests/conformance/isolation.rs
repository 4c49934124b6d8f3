//! One party's trouble stays its own.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cudaipc::MemoryKind::Host;
use cudaipc::{Allocator, Delivery, Format, Outgoing, Pool, Publisher, PublisherNotice};
use cudaipc::{PublisherOptions, SubscriberOptions, limits};
use cudaipc_soak::{LIMIT, Result, stamp, until};

use crate::scene::Scene;

/// Options by which a publisher's notices go to the receiver.
pub fn heard() -> (PublisherOptions, Receiver<PublisherNotice>) {
    let (sender, notices) = mpsc::channel();
    let on_notice = Box::new(move |notice| _ = sender.send(notice));
    (PublisherOptions { on_notice: Some(on_notice), ..PublisherOptions::default() }, notices)
}

pub fn await_notice(
    notices: &Receiver<PublisherNotice>,
    is_it: fn(&PublisherNotice) -> bool,
) -> Result {
    while !is_it(&notices.recv_timeout(LIMIT)?) {}
    Ok(())
}

#[test]
fn a_publisher_that_was_frozen_does_not_blame_a_subscriber_that_kept_up() -> Result {
    const STALL: Duration = Duration::from_secs(1);
    let scene = Scene::new(Host)?;
    let mut producer =
        scene.remote_producer(&format!("delivery=lossless stall-ms={}", STALL.as_millis()))?;
    let mut consumer = scene.consumer_with(SubscriberOptions { window: 1, ..<_>::default() })?;
    producer.tell("publish count=2")?;
    let held = consumer.frame()?;
    // By its answer to this, the publisher has all but surely begun to wait for room.
    cudaipc::observe(&scene.address, LIMIT)?;
    producer.freeze()?;
    drop(held);
    std::thread::sleep(STALL + STALL / 10);
    producer.resume()?;

    assert_eq!(consumer.frame()?.sequence(), 1);
    producer.reply()?;
    assert_eq!(consumer.subscriber.delivery(), Some(Delivery::Lossless));
    let sent = producer.ask("sent")?;
    let notices = sent.text("notices").unwrap_or_default();
    assert!(notices.contains("joined") && !notices.contains("held up"), "{notices}");
    Ok(())
}

#[test]
fn a_notice_handler_that_blocks_delays_only_its_own_later_notices() -> Result {
    let (slow, other) = (Scene::new(Host)?, Scene::new(Host)?);
    let ((entered, entries), (unblock, blocked)) = (mpsc::channel(), mpsc::channel::<()>());
    let blocked = Mutex::new(blocked);
    let on_notice = Box::new(move |notice| {
        let _ = entered.send(notice);
        let _ = blocked.lock().unwrap().recv();
    });
    let options = PublisherOptions { on_notice: Some(on_notice), ..<_>::default() };
    let mut stuck = slow.producer_with(options)?;
    let _first = slow.consumer()?;
    entries.recv_timeout(LIMIT)?;

    let mut second = slow.consumer()?;
    stuck.publish(1)?;
    second.frame()?;
    let (options, notices) = heard();
    let _producer = other.producer_with(options)?;
    drop(other.consumer()?);
    await_notice(&notices, |notice| matches!(notice, PublisherNotice::Left(_)))?;

    assert!(entries.try_recv().is_err());
    drop(unblock);
    await_notice(&entries, |notice| matches!(notice, PublisherNotice::Joined(peer) if peer.id == 2))
}

#[test]
fn subscribers_that_have_closed_and_keep_frames_take_no_places() -> Result {
    let scene = Scene::new(Host)?;
    let mut producer = scene.producer(Delivery::Latest)?;
    producer.set_format("small")?;
    producer.publish(1)?;
    let snapshot = |_| scene.consumer()?.frame();
    let kept = (0..=limits::SUBSCRIBERS).map(snapshot).collect::<Result<Vec<_>>>()?;
    let former = |publisher: &Publisher| publisher.status().former_subscribers.len();
    until("all have left", || former(&producer.publisher) == kept.len())?;

    producer.publish(20)?;
    kept.iter().try_for_each(stamp::verify)?;
    drop(kept);
    until("all loans are back", || former(&producer.publisher) == 0)
}

#[test]
fn the_owner_of_a_frame_may_publish_when_it_is_dropped() -> Result {
    /// When it is dropped, starts a chain of that many more frames.
    struct Republish(Weak<Publisher>, u32);

    impl Drop for Republish {
        fn drop(&mut self) {
            if let Some(publisher) = self.0.upgrade().filter(|_| self.1 > 0) {
                publish(&publisher, Republish(self.0.clone(), self.1 - 1)).unwrap();
            }
        }
    }

    fn publish(publisher: &Publisher, owner: Republish) -> Result<u64> {
        let format = Arc::new(Format::video("GRAY8", 4, 4)?);
        let lease = Pool::for_format(Allocator::host(), &format).lease()?;
        Ok(publisher.publish(Outgoing::leased(format, lease).made_from(owner))?)
    }

    let scene = Scene::new(Host)?;
    let publisher = Arc::new(Publisher::bind(&scene.address, <_>::default())?);
    let (shared, owner) = (publisher.clone(), Republish(Arc::downgrade(&publisher), 5));
    let thread = std::thread::spawn(move || publish(&shared, owner));
    until("the first call has returned", || thread.is_finished())?;
    until("every owner has published", || publisher.stats().sent == 6)
}
