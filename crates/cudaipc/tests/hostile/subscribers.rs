//! What a bad subscriber sends ends its own connection and no other.

use std::net::Shutdown;
use std::os::fd::AsFd;

use cudaipc::{Error, PublisherNotice, Subscriber, SubscriberOptions, limits};
use rustix::fs::SealFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::raw::*;
use crate::rig::{LIMIT, Stream, assert_says};

/// Both the owner of the publisher and the peer are told the cause.
#[track_caller]
fn is_refused(cause: &str, misbehave: impl FnOnce(&Raw)) {
    let mut stream = Stream::new();
    let peer = stream.connect();
    misbehave(&peer);
    assert_says(stream.refusal(), cause);
    assert_says(String::from_utf8_lossy(&peer.rest()), cause);
    stream.carries_on();
    assert_eq!(stream.publisher.subscriber_count(), 1);
}

/// Subscribes, and takes frame 0 on loan.
fn subscribe(peer: &Raw) {
    peer.send(&hello(4));
    peer.until(FRAME);
}

#[track_caller]
fn is_refused_once_subscribed(cause: &str, bytes: &[u8]) {
    is_refused(cause, |peer| {
        subscribe(peer);
        peer.send(bytes);
    });
}

#[test]
fn garbage_is_quoted_as_harmless_text() {
    is_refused(r#"it began with "\u{1b}[2JGET ""#, |peer| peer.send(b"\x1b[2JGET / HTTP/1.1"));
}

#[test]
fn an_unknown_major_version_is_named() {
    is_refused("version 2 of the protocol and we speak 1", |peer| peer.send(b"CUDAIPC\x02"));
}

#[test]
fn a_truncated_message_is_named() {
    is_refused("in the middle of a message", |peer| {
        peer.send(hello(4).split_last().unwrap().1);
        peer.0.shutdown(Shutdown::Write).unwrap();
    });
}

#[test]
fn an_oversized_message_is_refused_by_its_header_alone() {
    is_refused_once_subscribed(
        "the limit is 131072",
        &header(limits::REQUEST_BYTES + 1, RELEASE, 0),
    );
    let caps = bytes(1, vec![b'x'; limits::CAPS_BYTES + 1]);
    is_refused_once_subscribed("the limit is 64 KiB", &message(ACCEPTS, &[caps]));
}

#[test]
fn a_malformed_or_unknown_message_is_refused() {
    is_refused_once_subscribed("kind 102 is malformed", &message(RELEASE, &[vec![0xff; 3]]));
    is_refused_once_subscribed("unknown kind 999", &message(999, &[]));
}

#[test]
fn a_handshake_out_of_turn_is_refused() {
    is_refused("was no hello", |peer| peer.send(&[PREAMBLE, &message(RELEASE, &[])].concat()));
    is_refused_once_subscribed("hello twice", &hello(4)[PREAMBLE.len()..]);
}

#[test]
fn an_impossible_window_is_refused() {
    is_refused("window of 0", |peer| peer.send(&hello(0)));
    is_refused("window of 257", |peer| peer.send(&hello(257)));
}

#[test]
fn a_descriptor_is_refused() {
    let page = page(&[], SealFlags::empty());
    is_refused("sent a descriptor", |peer| peer.send_with(&hello(4), &[page.as_fd()]));
    is_refused("several descriptors", |peer| peer.send_with(&hello(4), &[page.as_fd(); 8]));
}

#[test]
fn giving_back_what_it_does_not_have_is_refused() {
    let release = |sequences| message(RELEASE, &[numbers(1, sequences)]);
    is_refused_once_subscribed("frame 0, which it does not hold", &release(&[0, 0]));
    is_refused_once_subscribed("frame 7, which it does not hold", &release(&[7]));
    is_refused_once_subscribed("skipped more than it had", &message(RELEASE, &[number(2, 1)]));
    is_refused_once_subscribed("unmapped region 0", &message(UNMAPPED, &[]));
}

#[test]
fn a_client_that_hangs_up_without_a_word_is_a_stranger() {
    let mut stream = Stream::new();
    drop(stream.connect());
    let mut notices = std::iter::repeat_with(|| stream.notices.recv_timeout(LIMIT).unwrap());
    let notice = notices.find(|it| !matches!(it, PublisherNotice::Joined(_))).unwrap();
    assert_says(notice, "use rscudaipcsrc");
    stream.carries_on();
}

#[test]
fn a_flood_of_silent_connections_loses_its_oldest_and_keeps_nobody_out() {
    let mut stream = Stream::new();
    let flood: Vec<_> = (0..limits::HANDSHAKES + 16).map(|_| stream.connect()).collect();
    assert_says(stream.refusal(), "too many connections");
    flood[..16].iter().for_each(|peer| _ = peer.rest());

    let mut newcomer = Subscriber::new(&stream.address, SubscriberOptions::default()).unwrap();
    assert!(newcomer.next_frame(Some(LIMIT)).unwrap().is_some());
    stream.carries_on();
}

#[test]
fn a_subscriber_past_the_limit_is_told_so_and_gets_in_once_another_has_left() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let mut stream = Stream::new();
    let crowd = (1..limits::SUBSCRIBERS).map(|_| stream.connect());
    let mut crowd: Vec<_> = crowd.inspect(subscribe).collect();
    let mut last = Subscriber::new(&stream.address, SubscriberOptions::default()).unwrap();
    let Err(Error::Refused(reason)) = last.next_frame(Some(LIMIT)) else { panic!("not refused") };
    assert_says(reason, "limit of 256 subscribers");
    stream.carries_on();

    crowd.pop();
    while !matches!(stream.notices.recv_timeout(LIMIT).unwrap(), PublisherNotice::Left(_)) {}
    assert!(last.next_frame(Some(LIMIT)).unwrap().is_some());
}

#[test]
fn a_subscriber_that_never_reads_pins_no_more_than_its_window() {
    let mut stream = Stream::new();
    let deaf = stream.connect();
    deaf.send(&hello(4));
    stream.publisher.wait_for_subscribers(2, Some(LIMIT)).unwrap();
    (0..200).for_each(|_| stream.carries_on());
    let stats = &stream.publisher.stats().subscribers[1];
    assert_eq!((stats.held, stats.dropped), (4, 196));
}

#[test]
fn unknown_fields_features_and_optional_messages_are_skipped() {
    let mut stream = Stream::new();
    let peer = stream.connect();
    let hello = message(HELLO, &[number(1, u64::MAX), number(3, 1), bytes(99, "new")]);
    peer.send(&[PREAMBLE, &optional(), &hello, &optional()].concat());
    peer.until(FRAME);
    peer.send(&message(RELEASE, &[numbers(1, &[0]), number(99, 1)]));
    stream.carries_on();
    assert!(peer.until(FRAME).starts_with(&number(1, 1)));
}
