//! How long a publisher waits for a subscriber, and what it says meanwhile.

use std::time::Duration;

use super::pair::Got::Frame;
use super::pair::{Pair, SECOND};
use crate::Delivery::{Latest, Lossless};
use crate::PublisherNotice;
use crate::protocol::lender::{Need, Verdict};

/// A lossless publisher that has just begun to wait, and the subscriber whose window is full.
fn stalled(stall_timeout: Duration) -> (Pair, usize) {
    let mut pair = Pair::new(Lossless, Some(stall_timeout));
    let who = pair.join(1);
    (0..2).for_each(|_| pair.publish());
    assert!(!pair.may(Need::Frame));
    (pair, who)
}

#[test]
fn a_lossless_publisher_waits_names_the_culprit_once_and_goes_on_after_a_release() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(2);
    (0..3).for_each(|_| pair.publish());
    assert_eq!(
        pair.lender.verdict(Need::Frame, pair.now),
        Verdict::Wait { until: Some(3 * SECOND) }
    );
    for _ in 0..2 {
        pair.now += 3 * SECOND;
        assert!(!pair.may(Need::Frame));
    }
    assert!(matches!(pair.notices[1..], [PublisherNotice::Stalled { .. }]));
    assert_eq!(pair.lender.verdict(Need::Frame, pair.now), Verdict::Wait { until: None });

    assert_eq!(pair.drain(who), [Frame(0), Frame(1), Frame(2)]);
    assert!(pair.may(Need::Frame));
}

#[test]
fn the_stall_timeout_demotes_a_subscriber_at_both_ends() {
    let (mut pair, who) = stalled(SECOND);
    pair.now += SECOND;
    assert!(pair.may(Need::Frame));
    assert!(matches!(pair.notices.last(), Some(PublisherNotice::Demoted { .. })));

    pair.exchange(who);
    assert_eq!(pair.subscribers[who].borrower.delivery(), Some(Latest));
}

#[test]
fn a_publisher_that_wakes_late_says_what_it_would_have_said_on_time() {
    for (stall_timeout, is_warned) in [(4 * SECOND, true), (3 * SECOND, false), (2 * SECOND, false)]
    {
        let (mut pair, _) = stalled(stall_timeout);
        pair.now += 5 * SECOND;
        assert!(pair.may(Need::Frame));
        assert_eq!(matches!(pair.notices[1], PublisherNotice::Stalled { .. }), is_warned);
        assert!(matches!(pair.notices.last(), Some(PublisherNotice::Demoted { .. })));
    }
}

#[test]
fn events_sent_during_a_stall_put_off_neither_its_warning_nor_its_end() {
    let (mut pair, _) = stalled(8 * SECOND);
    for _ in 0..8 {
        assert!(!pair.may(Need::Frame));
        assert!(pair.may(Need::Event));
        pair.announce("meanwhile", None);
        pair.now += SECOND;
    }
    assert!(pair.may(Need::Frame));
    let [_, PublisherNotice::Stalled { waited, .. }, PublisherNotice::Demoted { .. }] =
        pair.notices[..]
    else {
        panic!("{:?}", pair.notices);
    };
    assert_eq!(waited, 3 * SECOND);
}

#[test]
fn an_event_that_passes_at_last_does_not_put_off_the_wait_for_a_frame() {
    let mut pair = Pair::new(Lossless, Some(8 * SECOND));
    let who = pair.join(1);
    pair.publish();
    while pair.may(Need::Event) {
        pair.announce("filler", None);
    }
    pair.publish();
    assert!(!pair.may(Need::Frame));

    pair.now += 7 * SECOND;
    pair.write(who, usize::MAX);
    pair.read(who);
    pair.write(who, usize::MAX);
    assert!(pair.may(Need::Event));
    assert!(!pair.may(Need::Frame));
    pair.now += SECOND;
    assert!(pair.may(Need::Frame));
}

#[test]
fn an_event_does_not_put_off_the_wait_at_the_end() {
    let (mut pair, _) = stalled(8 * SECOND);
    pair.lender.end();
    pair.now += 7 * SECOND;
    assert!(!pair.may(Need::Exit));
    assert!(pair.may(Need::Event));
    pair.now += SECOND;
    assert!(pair.may(Need::Exit));
}

#[test]
fn only_the_time_spent_waiting_counts_over_pauses_and_seeks() {
    for seeks in [false, true] {
        let (mut pair, _) = stalled(8 * SECOND);
        for _ in 0..8 {
            assert!(!pair.may(Need::Frame));
            pair.now += SECOND;
            pair.lender.pause_stalls(pair.now);
            pair.now += 60 * SECOND;
            if seeks {
                pair.lender.restart(|_| true);
            }
            assert!(pair.may(Need::Event));
        }
        assert!(pair.may(Need::Frame));
        let [_, PublisherNotice::Stalled { .. }, PublisherNotice::Demoted { waited, .. }] =
            pair.notices[..]
        else {
            panic!("{:?}", pair.notices);
        };
        assert_eq!(waited, 8 * SECOND);
    }
}

#[test]
fn a_wait_for_an_event_that_has_ended_does_not_count_towards_the_next() {
    let mut pair = Pair::new(Lossless, Some(8 * SECOND));
    let who = pair.join(1);
    for _ in 0..2 {
        while pair.may(Need::Event) {
            assert_eq!(pair.notices.len(), 1, "{:?}", pair.notices);
            pair.announce("filler", None);
        }
        pair.drain(who);
        pair.now += 60 * SECOND;
    }
}

#[test]
fn a_wait_at_the_end_does_not_count_once_frames_flow_again() {
    let mut pair = Pair::new(Lossless, Some(8 * SECOND));
    pair.join(4);
    pair.publish();
    pair.lender.end();
    assert!(!pair.may(Need::Exit));
    for _ in 0..4 {
        pair.now += 2 * SECOND;
        assert!(pair.may(Need::Frame));
        pair.publish();
    }
    assert!(!pair.may(Need::Frame));
    assert_eq!(pair.notices.len(), 1, "{:?}", pair.notices);
}

#[test]
fn every_end_has_its_own_grace() {
    for is_confirmed in [false, true] {
        let mut pair = Pair::new(Latest, None);
        let who = pair.join(4);
        pair.publish();
        pair.lender.end();
        assert!(!pair.may(Need::Exit));
        if is_confirmed {
            pair.exchange(who);
        }
        pair.now += SECOND;
        pair.lender.restart(|_| true);
        pair.lender.end();
        assert!(!pair.may(Need::Exit));
        pair.now += SECOND / 4;
        assert!(pair.may(Need::Exit));
    }
}

#[test]
fn a_publisher_sleeps_only_until_the_earliest_deadline() {
    let mut pair = Pair::new(Lossless, Some(8 * SECOND));
    pair.join(1);
    pair.join(2);
    (0..2).for_each(|_| pair.publish());
    assert!(!pair.may(Need::Frame));
    pair.now += SECOND;
    pair.lender.end();
    assert_eq!(
        pair.lender.verdict(Need::Exit, pair.now),
        Verdict::Wait { until: Some(3 * SECOND) }
    );
}

#[test]
fn a_subscriber_that_works_through_its_last_frames_is_not_stalled() {
    let mut pair = Pair::new(Lossless, Some(2 * SECOND));
    let who = pair.join(4);
    for _ in 0..4 {
        pair.publish();
        pair.recv(who);
    }
    pair.lender.end();
    for _ in 0..4 {
        assert!(!pair.may(Need::Exit));
        pair.now += SECOND;
        pair.subscribers[who].release();
        pair.hear(who, usize::MAX);
    }
    assert_eq!(pair.notices.len(), 1, "{:?}", pair.notices);
}
