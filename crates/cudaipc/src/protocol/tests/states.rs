//! What a publisher says of its own state.

use std::time::Duration;

use super::pair::{Pair, SECOND};
use crate::Delivery::{Latest, Lossless};
use crate::protocol::lender::Need;
use crate::protocol::wire;
use crate::{PublisherStatus, StreamState};

const TICK: Duration = Duration::from_millis(40);

/// Publishes that many frames, each after the interval.
fn flow(pair: &mut Pair, count: u32, interval: Duration) {
    for _ in 0..count {
        pair.now += interval;
        pair.lender.activity.note_frame(pair.now, None);
        pair.publish();
    }
}

/// The status as an observer gets it.
fn status(pair: &Pair) -> PublisherStatus {
    let own = pair.lender.status_at(pair.now);
    let observed = PublisherStatus::from(wire::Report::from(own.clone()));
    assert_eq!(observed, own);
    observed
}

#[test]
fn a_stream_flows_at_its_rate_until_a_second_passes_with_no_frame() {
    let mut pair = Pair::new(Latest, None);
    assert_eq!((status(&pair).state, status(&pair).frame_age), (StreamState::NoFrames, None));
    flow(&mut pair, 60, TICK);
    pair.now += SECOND - TICK;
    assert_eq!(status(&pair).state, StreamState::Flowing);
    assert_eq!(status(&pair).frames_per_second(), Some(25.0));

    pair.now += TICK;
    assert_eq!(status(&pair).state, StreamState::NoFrames);
    assert_eq!(status(&pair).frame_age, Some(SECOND));
    assert_eq!(status(&pair).frames_per_second(), Some(0.0));
}

#[test]
fn a_slow_stream_is_silent_only_after_three_of_its_intervals() {
    let mut pair = Pair::new(Latest, None);
    flow(&mut pair, 4, 10 * SECOND);
    pair.now += 29 * SECOND;
    assert_eq!(status(&pair).state, StreamState::Flowing);
    pair.now += SECOND;
    assert_eq!(status(&pair).state, StreamState::NoFrames);
}

#[test]
fn one_outage_does_not_pass_for_a_slow_stream() {
    let mut pair = Pair::new(Latest, None);
    flow(&mut pair, 60, TICK);
    flow(&mut pair, 1, 600 * SECOND);
    assert_eq!(status(&pair).frames_per_second(), Some(25.0));
    pair.now += SECOND;
    assert_eq!(status(&pair).state, StreamState::NoFrames);
}

#[test]
fn only_the_lossless_subscriber_that_is_waited_for_is_named() {
    let mut pair = Pair::new(Lossless, None);
    let (_roomy, slow, latest) = (pair.join(8), pair.join(1), pair.connect(1, Latest));
    pair.exchange(latest);
    flow(&mut pair, 2, TICK);
    assert!(!pair.may(Need::Frame));
    assert_eq!(status(&pair).state, StreamState::Flowing);

    pair.now += SECOND;
    assert_eq!(status(&pair).state, StreamState::HeldUp(vec![pair.stats(slow).unwrap().peer]));
    pair.drain(slow);
    assert_eq!(status(&pair).state, StreamState::NoFrames);
}

#[test]
fn a_subscriber_that_keeps_a_producers_last_buffers_is_named() {
    let mut pair = Pair::new(Lossless, None);
    let who = pair.join(8);
    flow(&mut pair, 3, TICK);
    pair.lender.activity.note_frame(pair.now, Some(2));
    pair.now += SECOND;
    assert_eq!(status(&pair).state, StreamState::HeldUp(vec![pair.stats(who).unwrap().peer]));
}

#[test]
fn a_report_of_an_older_or_newer_publisher_has_an_unknown_state_and_a_reason_stays_text() {
    for state in [0, 99] {
        let status = PublisherStatus::from(wire::Report { state, ..Default::default() });
        assert_eq!((status.frames_per_second(), status.state), (None, StreamState::Unknown));
    }
    let report = wire::Report { state: 7, failure: "a\x1b".into(), ..Default::default() };
    assert_eq!(PublisherStatus::from(report).state.to_string(), "failed: a\\u{1b}");
}
