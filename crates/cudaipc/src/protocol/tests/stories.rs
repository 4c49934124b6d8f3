use std::sync::Arc;

use super::pair::Got::{self, End, Frame, Goodbye};
use super::pair::{PATIENCE, Pair, SECOND};
use crate::Delivery::{Latest, Lossless};
use crate::protocol::lender::Need;
use crate::protocol::wire;
use crate::{Format, MemoryKind, limits};

fn event(body: &str) -> Got {
    Got::Event(body.into())
}

#[test]
fn memory_is_free_only_once_its_last_holder_lets_go() {
    let mut pair = Pair::new(Latest, None);
    let (first, second) = (pair.join(4), pair.join(4));
    pair.publish();
    pair.lender.forget_newest();
    assert_eq!((pair.recv(first), pair.recv(second)), (Some(Frame(0)), Some(Frame(0))));

    pair.drain(first);
    assert_eq!(pair.in_use(), [0]);
    pair.kill(second);
    assert_eq!(pair.in_use(), []);
}

#[test]
fn a_retired_region_lives_until_its_subscriber_has_unmapped_it() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(4);
    pair.publish();
    pair.lender.forget_newest();
    pair.recv(who);
    pair.subscribers[who].release();
    pair.hear(who, usize::MAX);
    assert_eq!((pair.in_use().len(), pair.regions_alive()), (0, 1));

    pair.exchange(who);
    assert_eq!(pair.regions_alive(), 0);
}

#[test]
fn a_late_joiner_gets_the_present_sticky_events_the_newest_frame_and_the_end() {
    let mut pair = Pair::new(Lossless, None);
    pair.announce("old tags", Some("tags"));
    pair.announce("gap", None);
    pair.publish();
    pair.announce("new tags", Some("tags"));
    pair.publish();
    pair.lender.end();

    let who = pair.join(4);
    assert_eq!(pair.drain(who), [event("new tags"), Frame(1), End]);
    assert_eq!(pair.subscribers[who].dropped, 0);
}

#[test]
fn a_held_frame_keeps_its_format_when_the_stream_changes() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    pair.publish();
    pair.format = Arc::new(Format::video("RGBA", 8, 8).unwrap());
    pair.publish();
    pair.recv(who);
    pair.recv(who);

    let held = pair.subscribers[who].held.iter();
    let widths: Vec<_> = held.map(|it| it.format.as_video().unwrap().width).collect();
    assert_eq!(widths, [4, 8]);
}

#[test]
fn a_frozen_subscriber_costs_the_others_nothing_and_wakes_to_the_newest_frame() {
    let mut pair = Pair::new(Latest, None);
    let (frozen, lively) = (pair.join(4), pair.join(4));
    for sequence in 0..100 {
        assert!(pair.may(Need::Frame));
        pair.publish();
        assert_eq!(pair.drain(lively), [Frame(sequence)]);
        pair.now += PATIENCE;
    }
    assert_eq!(pair.in_use(), [0, 1, 2, 3, 99]);

    assert_eq!(pair.drain(frozen), [Frame(99)]);
    assert_eq!(pair.subscribers[frozen].dropped, 99);
    assert_eq!(pair.stats(frozen).unwrap().dropped, 99);
}

#[test]
fn a_burst_within_the_patience_of_a_latest_subscriber_loses_nothing() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(4);
    (0..3).for_each(|_| pair.publish());
    assert_eq!(pair.drain(who), [Frame(0), Frame(1), Frame(2)]);
}

#[test]
fn a_publisher_that_is_always_ahead_does_not_starve_a_latest_subscriber() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(1);
    for _ in 0..20 {
        pair.publish();
        pair.publish();
        pair.now += SECOND;
        pair.read(who);
        pair.take(who);
        pair.subscribers[who].release();
        pair.hear(who, usize::MAX);
    }
    assert_eq!(pair.subscribers[who].frames().len(), 10);
}

#[test]
fn a_preview_that_asks_for_latest_never_holds_up_a_lossless_publisher() {
    let mut pair = Pair::new(Lossless, None);
    let preview = pair.connect(1, Latest);
    pair.exchange(preview);
    (0..10).for_each(|_| pair.publish());
    assert!(pair.may(Need::Frame));
}

#[test]
fn a_frame_waits_for_its_fence_and_so_does_what_follows_it() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    let sequence = pair.publish_unfinished();
    pair.announce("after", None);
    assert_eq!(pair.drain(who), []);
    pair.finish_writing(sequence);
    assert_eq!(pair.drain(who), [Frame(0), event("after")]);
}

#[test]
fn a_frame_that_a_dead_publisher_never_finished_is_not_delivered() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    pair.publish();
    pair.publish_unfinished();
    pair.exchange(who);
    pair.is_alive = false;
    assert_eq!(pair.drain(who), [Frame(0)]);
    assert_eq!(pair.subscribers[who].borrower.missed_at_end(), 1);
}

#[test]
fn the_last_frame_and_the_end_pass_a_full_window() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(1);
    (0..2).for_each(|_| pair.publish());
    pair.lender.end();
    assert!(!pair.may(Need::Exit));
    pair.exchange(who);
    assert!(pair.may(Need::Exit));

    pair.is_alive = false;
    assert_eq!(pair.drain(who), [Frame(0), Frame(1), End]);
}

#[test]
fn confirming_an_earlier_end_does_not_let_the_publisher_exit() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    pair.lender.end();
    pair.write(who, usize::MAX);
    pair.read(who);
    pair.publish();
    pair.lender.end();
    pair.hear(who, usize::MAX);
    assert!(!pair.may(Need::Exit));

    pair.exchange(who);
    assert!(pair.may(Need::Exit));
}

#[test]
fn a_stopped_publisher_keeps_what_is_on_loan() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(4);
    pair.publish();
    pair.lender.close();
    assert_eq!((pair.recv(who), pair.recv(who)), (Some(Frame(0)), Some(Goodbye)));
    assert_eq!(pair.in_use(), [0]);
    pair.drain(who);
    assert_eq!(pair.in_use(), []);
}

#[test]
fn a_subscriber_that_leaves_keeps_only_the_frames_that_it_holds() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    (0..2).for_each(|_| pair.publish());
    pair.recv(who);
    pair.publish();
    pair.lender.forget_newest();
    pair.subscribers[who].leave();
    pair.exchange(who);
    assert_eq!((pair.in_use(), pair.lender.subscriber_count()), (vec![0], 0));
}

#[test]
fn a_frozen_subscriber_misses_old_events_but_not_the_sticky_ones() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(4);
    pair.announce("tags", Some("tags"));
    let count = 3 * limits::QUEUED_EVENTS;
    (1..=count).for_each(|number| pair.announce(&number.to_string(), None));

    let got = pair.drain(who);
    assert_eq!(got.len(), limits::QUEUED_EVENTS);
    assert_eq!((&got[0], got.last()), (&event("tags"), Some(&event(&count.to_string()))));
    assert_eq!(pair.stats(who).unwrap().dropped_events as usize, count + 1 - got.len());
}

#[test]
fn ending_again_and_again_piles_up_little_for_a_subscriber_that_never_reads() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(4);
    let large = "x".repeat(limits::MESSAGE_BYTES / 2);
    for _ in 0..40 {
        pair.lender.restart(|_| true);
        pair.announce(&large, None);
        pair.lender.end();
    }

    let (id, mut waiting) = (pair.subscribers[who].id, 0);
    while let Some(len) = pair.lender.transmit(id).map(|(bytes, _)| bytes.len()) {
        pair.lender.transmitted(id, len);
        waiting += len;
    }
    assert!(waiting <= 3 * limits::QUEUED_BYTES, "{} MiB", waiting >> 20);
}

#[test]
fn flushes_do_not_pile_up_without_limit_for_a_stalled_lossless_subscriber() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    (0..3 * limits::QUEUED_EVENTS).for_each(|_| pair.announce("flush", None));
    assert_eq!(pair.drain(who).len(), 2 * limits::QUEUED_EVENTS);
    assert_eq!(pair.stats(who).unwrap().dropped_events as usize, limits::QUEUED_EVENTS);
}

#[test]
fn a_failure_follows_the_frames_and_is_never_followed_by_a_clean_end() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    pair.publish();
    pair.lender.fail("no disk");
    let failure = Got::Failure("no disk".into());
    assert_eq!(pair.drain(who), [Frame(0), failure.clone()]);
    assert!(pair.lender.ends_with_eof(pair.subscribers[who].id));

    let late = pair.join(4);
    pair.lender.end();
    pair.lender.close();
    assert_eq!(pair.drain(late), [failure]);
}

#[test]
fn a_stream_that_has_failed_may_start_again() {
    let mut pair = Pair::new(Lossless, None);
    pair.lender.fail("no disk");
    let who = pair.join(4);
    pair.publish();
    pair.lender.end();
    assert_eq!(pair.drain(who), [Frame(0), End]);
}

#[test]
fn a_frame_that_cannot_be_published_is_dropped_at_both_ends() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(4);
    pair.drop_frame();
    pair.publish();
    assert_eq!(pair.drain(who), [Frame(1)]);
    assert_eq!((pair.subscribers[who].dropped, pair.lender.status().stats.dropped), (1, 1));
}

#[test]
fn every_frame_that_a_leaver_never_saw_is_dropped_and_not_sent() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(16);
    pair.publish();
    pair.recv(who);
    (1..100).for_each(|_| pair.publish());
    pair.subscribers[who].leave();
    pair.exchange(who);

    let status = pair.lender.status();
    let [former] = &status.former_subscribers[..] else { panic!("{status:?}") };
    assert_eq!((former.sent, former.held, former.dropped, status.stats.dropped), (1, 1, 99, 99));
}

#[test]
fn former_subscribers_that_hold_frames_take_no_places_up_to_a_limit_of_their_own() {
    let mut pair = Pair::new(Latest, None);
    pair.publish();
    for _ in 0..limits::FORMER_SUBSCRIBERS {
        let who = pair.join(1);
        assert_eq!(pair.recv(who), Some(Frame(0)));
        pair.subscribers[who].leave();
        pair.exchange(who);
    }
    let who = pair.join(1);
    assert!(matches!(pair.recv(who), Some(Got::Refusal(it)) if it.contains("1024 former")));
}

#[test]
fn a_peer_that_breaks_the_protocol_keeps_its_loans_until_it_hangs_up() {
    let mut pair = Pair::new(Latest, None);
    let who = pair.join(4);
    pair.publish();
    pair.lender.forget_newest();
    pair.lender.expel(pair.subscribers[who].id, "nonsense".into());
    pair.tidy();
    assert!(!pair.lender.is_finished(pair.subscribers[who].id));
    assert_eq!(pair.in_use(), [0]);
    pair.kill(who);
    assert_eq!(pair.in_use(), []);
}

#[test]
fn only_a_subscriber_that_lists_its_kinds_of_memory_can_rule_one_out() {
    let mut pair = Pair::new(Latest, None);
    pair.join(4);
    assert!(pair.lender.can_all_map(MemoryKind::Legacy));
    let who = pair.connect(4, Latest);
    pair.subscribers[who].hello.features = 1 | MemoryKind::Mmap.feature_bit();
    pair.exchange(who);
    assert!(pair.lender.can_all_map(MemoryKind::Mmap));
    assert!(!pair.lender.can_all_map(MemoryKind::Legacy));
}

#[test]
fn a_subscriber_that_never_unmaps_is_refused_at_the_limit_of_regions() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(1);
    let id = pair.subscribers[who].id;
    while pair.lender.subscriber_count() == 1 {
        let sequence = pair.publish_unfinished();
        assert!(sequence as usize <= limits::REGIONS);
        while let Some(len) = pair.lender.transmit(id).map(|(bytes, _)| bytes.len()) {
            pair.lender.transmitted(id, len);
        }
        let release = wire::Release { sequences: vec![sequence], ..Default::default() };
        pair.lender.handle(id, wire::FromSubscriber::Release(release), pair.now).unwrap();
    }
    pair.tidy();
    assert!(pair.notices.iter().any(|it| it.to_string().contains("over 4096 regions")));
}
