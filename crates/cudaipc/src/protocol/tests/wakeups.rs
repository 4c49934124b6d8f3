//! Which subscribers may go unheard, and which are woken ahead of a frame.

use super::pair::Got::Frame;
use super::pair::Pair;
use crate::Delivery::Lossless;
use crate::protocol::pace::Tempo::{Idle, Rush, Steady};

const NUDGE: &[u8] = b"\0\0\0\0\x0d\0\x01\0";

#[test]
fn in_a_steady_stream_releases_may_stay_unread_only_while_they_would_free_nothing() {
    let mut pair = Pair::new(Lossless, None);
    let (wide, narrow) = (pair.join(4), pair.join(1));
    let may_wait =
        |pair: &Pair, who: usize| pair.lender.can_hear_later(pair.subscribers[who].id, Steady);
    let first = pair.publish_unfinished();
    pair.finish_writing(first);
    assert!(!may_wait(&pair, wide), "it is owed a frame");
    assert_eq!((pair.recv(wide), pair.recv(narrow)), (Some(Frame(0)), Some(Frame(0))));
    assert!(may_wait(&pair, wide));
    assert!(!may_wait(&pair, narrow), "it has no room for the next frame");

    pair.publish();
    pair.recv(wide);
    assert!(!may_wait(&pair, wide), "it holds an older frame");
    pair.drain(wide);
    assert!(may_wait(&pair, wide));
    pair.lender.end();
    pair.drain(wide);
    assert!(!may_wait(&pair, wide), "no next frame will come");
}

#[test]
fn in_a_rush_releases_are_read_at_half_a_window_and_wake_us_at_a_full_one() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    let id = pair.subscribers[who].id;
    let after_a_frame = |_| {
        pair.publish();
        assert!(!pair.lender.can_hear_later(id, Idle) && !pair.lender.can_skip_hearing(id, Steady));
        (pair.lender.can_skip_hearing(id, Rush), pair.lender.can_hear_later(id, Rush))
    };
    let verdicts: Vec<_> = (0..5).map(after_a_frame).collect();
    assert_eq!(
        verdicts,
        [(true, true), (false, true), (false, true), (false, false), (false, false)]
    );

    pair.drain(who);
    assert!(pair.lender.can_skip_hearing(id, Rush));
    // As after a frame of scarce memory, which is not kept.
    pair.lender.forget_newest();
    assert!(!pair.lender.can_hear_later(id, Rush));
}

fn is_nudged(pair: &mut Pair, who: usize) -> bool {
    pair.lender.transmit(pair.subscribers[who].id).is_some_and(|(bytes, _)| bytes == NUDGE)
}

#[test]
fn only_a_sleeping_subscriber_with_room_is_nudged_and_it_skips_the_nudge() {
    let mut pair = Pair::new(Lossless, None);
    let (asleep, full) = (pair.join(4), pair.join(1));
    let polling = pair.connect(4, Lossless);
    pair.subscribers[polling].hello.polls = true;
    pair.exchange(polling);
    pair.publish();

    pair.lender.nudge();
    assert_eq!([asleep, full, polling].map(|who| is_nudged(&mut pair, who)), [true, false, false]);
    pair.publish();
    assert_eq!(pair.drain(asleep), [Frame(0), Frame(1)]);
}

#[test]
fn nudges_do_not_pile_up_for_a_subscriber_that_reads_nothing() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    (0..3).for_each(|_| pair.lender.nudge());
    assert!(is_nudged(&mut pair, who) && pair.write(who, NUDGE.len()));
    assert!(!is_nudged(&mut pair, who));
}

#[test]
fn a_crowd_is_not_nudged() {
    let mut pair = Pair::new(Lossless, None);
    let join_and_nudge = |_| {
        let who = pair.join(4);
        pair.lender.nudge();
        is_nudged(&mut pair, who)
    };
    assert_eq!((0..5).map(join_and_nudge).collect::<Vec<_>>(), [true, true, true, true, false]);
}
