//! Which subscribers may go unheard, and which are woken ahead of a frame.

use super::pair::Got::Frame;
use super::pair::Pair;
use crate::Delivery::Lossless;
use crate::protocol::lender::Tempo::{Idle, Rush, Steady};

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

/// How many loans a subscriber has in a rush when it is first read, and when it first wakes us.
fn first_heard(window: u32, regions: u64) -> (usize, usize) {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(window);
    let id = pair.subscribers[who].id;
    pair.lender.totals.regions = regions;
    let after_a_frame = |_| {
        pair.publish();
        pair.exchange(who);
        assert!(!pair.lender.can_hear_later(id, Idle) && !pair.lender.can_skip_hearing(id, Steady));
        (pair.lender.can_skip_hearing(id, Rush), pair.lender.can_hear_later(id, Rush))
    };
    let verdicts: Vec<_> = (0..window).map(after_a_frame).collect();
    let unread = verdicts.iter().take_while(|(skips, _)| *skips).count();
    (unread + 1, verdicts.iter().take_while(|(_, can_wait)| *can_wait).count() + 1)
}

#[test]
fn in_a_rush_releases_are_read_before_the_window_or_the_pool_runs_out() {
    assert_eq!(first_heard(4, 100), (2, 4));
    assert_eq!(first_heard(32, 100), (8, 32));
    assert_eq!(first_heard(32, 6), (5, 5));
    assert_eq!(first_heard(32, 2), (1, 2));
}

#[test]
fn releases_of_scarce_memory_never_wait() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    let id = pair.subscribers[who].id;
    pair.lender.totals.regions = 100;
    pair.publish();
    assert!(pair.lender.can_skip_hearing(id, Rush));
    // Such a frame is not kept for late joiners.
    pair.lender.forget_newest();
    assert!(!pair.lender.can_hear_later(id, Rush) && !pair.lender.can_skip_hearing(id, Rush));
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
    let who = pair.join(32);
    let is_nudged_for_a_frame = |_: &u32| {
        (0..3).for_each(|_| pair.lender.nudge());
        let was_nudged = is_nudged(&mut pair, who) && pair.write(who, NUDGE.len());
        assert!(!is_nudged(&mut pair, who), "nudges queue up behind an unsent one");
        pair.publish();
        was_nudged
    };
    assert_eq!((0..32).filter(is_nudged_for_a_frame).collect::<Vec<_>>(), [0, 1, 2, 3]);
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
