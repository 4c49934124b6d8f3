//! Which subscribers may go unread, and which are woken ahead of a frame.

use super::pair::Got::Frame;
use super::pair::Pair;
use crate::Delivery::Lossless;

const WAKE: &[u8] = b"\0\0\0\0\x0d\0\x01\0";

#[test]
fn releases_may_stay_unread_only_while_there_is_room_for_a_next_frame() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(4);
    let id = pair.subscribers[who].id;
    let publish = |_| {
        pair.publish();
        pair.lender.room_for_next_frame(id)
    };
    let rooms: Vec<_> = (0..4).map(publish).collect();
    assert_eq!(rooms, [Some(true), Some(false), Some(false), None]);

    pair.drain(who);
    assert_eq!(pair.lender.room_for_next_frame(id), Some(true));
    pair.lender.end();
    pair.drain(who);
    assert_eq!(pair.lender.room_for_next_frame(id), None, "no next frame will come");
}

fn is_woken(pair: &mut Pair, who: usize) -> bool {
    pair.lender.transmit(pair.subscribers[who].id).is_some_and(|(bytes, _)| bytes == WAKE)
}

#[test]
fn only_a_sleeping_subscriber_with_room_is_woken_and_it_skips_the_message() {
    let mut pair = Pair::new(Lossless, None);
    let (asleep, full) = (pair.join(4), pair.join(1));
    let polling = pair.connect(4, Lossless);
    pair.subscribers[polling].hello.polls = true;
    pair.exchange(polling);
    pair.publish();

    pair.lender.wake_subscribers();
    assert_eq!([asleep, full, polling].map(|who| is_woken(&mut pair, who)), [true, false, false]);
    pair.publish();
    assert_eq!(pair.drain(asleep), [Frame(0), Frame(1)]);
}

#[test]
fn wake_messages_do_not_pile_up_for_a_subscriber_that_reads_nothing() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(32);
    let is_woken_for_a_frame = |_: &u32| {
        (0..3).for_each(|_| pair.lender.wake_subscribers());
        let was_woken = is_woken(&mut pair, who) && pair.write(who, WAKE.len());
        assert!(!is_woken(&mut pair, who), "messages queue up behind an unsent one");
        pair.publish();
        was_woken
    };
    assert_eq!((0..32).filter(is_woken_for_a_frame).collect::<Vec<_>>(), [0, 1, 2, 3]);
}

#[test]
fn a_crowd_is_not_woken() {
    let mut pair = Pair::new(Lossless, None);
    let join_and_wake = |_| {
        let who = pair.join(4);
        pair.lender.wake_subscribers();
        is_woken(&mut pair, who)
    };
    assert_eq!((0..5).map(join_and_wake).collect::<Vec<_>>(), [true, true, true, true, false]);
}
