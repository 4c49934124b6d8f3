//! Subscribers that are not sent every frame, and for whom the others are no drops.

use std::time::Duration;

use super::pair::Got::Frame;
use super::pair::{Pair, SECOND};
use crate::Delivery::{Latest, Lossless};
use crate::protocol::convert::nanoseconds;
use crate::protocol::lender::Need;
use crate::protocol::rate::{Decimator, FrameTime};
use crate::protocol::wire::SubscriberFeature;

/// The steps between the frames that are taken of 600 at `fps`, which claim to be at `nominal`.
fn steps(fps: f64, nominal: Option<f64>, jitter_ms: u64, max_rate: f64) -> Vec<u64> {
    let mut decimator = Decimator::new(SECOND.div_f64(max_rate));
    let takes = |number: &u64| {
        let jitter = Duration::from_millis(number * 7 % (jitter_ms + 1));
        let time = SECOND.mul_f64(*number as f64 / fps) + jitter;
        decimator.takes(FrameTime { time, duration: nominal.map(|it| SECOND.div_f64(it)) })
    };
    let taken: Vec<_> = (0..600).filter(takes).collect();
    taken.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn frames_are_evenly_spaced_at_the_highest_rate_within_the_limit() {
    let cases =
        [(30.0, 10.0, 3), (29.97, 10.0, 3), (30.0, 7.0, 5), (25.0, 25.0, 1), (5.0, 30.0, 1)];
    for (fps, max_rate, step) in cases {
        for jitter_ms in [0, 12] {
            let steps = steps(fps, Some(fps), jitter_ms, max_rate);
            assert!(steps.iter().all(|it| *it == step), "{fps} to {max_rate}: {steps:?}");
        }
    }
}

#[test]
fn the_limit_holds_for_frames_with_no_duration_or_a_wrong_one() {
    for nominal in [None, Some(30.0)] {
        let count = steps(60.0, nominal, 3, 10.0).len();
        assert!((85..=100).contains(&count), "{count} steps in ten seconds");
    }
}

#[test]
fn the_first_frame_after_a_seek_backwards_is_taken() {
    let mut decimator = Decimator::new(SECOND);
    let mut takes =
        |millis| decimator.takes(FrameTime { time: Duration::from_millis(millis), duration: None });
    assert_eq!([9000, 9100, 100, 200, 1100].map(&mut takes), [true, false, true, false, true]);
}

fn join_at_most(pair: &mut Pair, window: u32, interval: Duration) -> usize {
    let who = pair.connect(window, Lossless);
    let hello = &mut pair.subscribers[who].hello;
    (hello.features, hello.min_interval) =
        (SubscriberFeature::ReadsOmitted as u64, nanoseconds(interval));
    pair.exchange(who);
    who
}

#[test]
fn omitted_frames_are_no_drops_and_hold_no_lossless_publisher_up() {
    let mut pair = Pair::new(Lossless, None);
    let who = join_at_most(&mut pair, 3, 4 * SECOND);
    for _ in 0..12 {
        assert!(pair.may(Need::Frame));
        pair.publish();
        pair.now += SECOND;
    }
    assert_eq!(pair.drain(who), [Frame(0), Frame(4), Frame(8)]);
    let (stats, it) = (pair.stats(who).unwrap(), &pair.subscribers[who]);
    assert_eq!((stats.sent, stats.dropped, it.dropped, it.borrower.missed_at_end()), (3, 0, 0, 0));
}

#[test]
fn a_chosen_frame_that_is_missed_is_still_a_drop() {
    let mut pair = Pair::new(Latest, None);
    let who = join_at_most(&mut pair, 1, 2 * SECOND);
    for _ in 0..8 {
        pair.publish();
        pair.now += SECOND;
    }
    assert_eq!(pair.drain(who), [Frame(6)]);
    assert_eq!((pair.stats(who).unwrap().dropped, pair.subscribers[who].dropped), (3, 3));
}

#[test]
fn a_newcomer_is_held_back_until_it_is_admitted_unless_it_would_count_drops() {
    let mut pair = Pair::new(Lossless, None);
    pair.publish();
    pair.lender.holds_newcomers = true;
    let (new, old) = (join_at_most(&mut pair, 4, Duration::ZERO), pair.join(4));
    pair.publish();
    pair.lender.admit(pair.subscribers[new].id);
    pair.publish();
    assert_eq!((pair.drain(new), pair.subscribers[new].dropped), (vec![Frame(2)], 0));
    assert_eq!(pair.drain(old), [Frame(0), Frame(1), Frame(2)]);
}
