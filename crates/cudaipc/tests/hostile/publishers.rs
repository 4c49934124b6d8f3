//! What a bad publisher sends ends that connection with its cause, and the next one works.

use std::os::fd::{AsFd, OwnedFd};

use cudaipc::{Item, Loss, SubscriberNotice, SubscriberOptions, limits};
use rustix::fs::SealFlags;

use crate::raw::*;
use crate::rig::{LIMIT, Listening, assert_says};

fn sealed() -> OwnedFd {
    page(b"abcdefgh", SealFlags::SHRINK)
}

fn region(id: u64, size: u64) -> Vec<u8> {
    message(REGION, &[number(1, id), number(2, 1), number(3, size)])
}

fn gray(width: u64, extents: &[u64]) -> Vec<u8> {
    let video = [bytes(1, "GRAY8"), number(2, width), number(3, 2), numbers(5, extents)];
    message(FORMAT, &[bytes(1, video.concat())])
}

/// A frame in region 1, with more fields that may overrule that.
fn frame(sequence: u64, planes: &[u64], more: Vec<u8>) -> Vec<u8> {
    message(FRAME, &[number(1, sequence), number(2, 1), numbers(3, planes), more])
}

fn good_frame(sequence: u64) -> Vec<u8> {
    frame(sequence, &[0, 4], Vec::new())
}

fn fence(index: u64) -> Vec<u8> {
    bytes(4, [number(1, 1), number(2, index), number(3, 1)].concat())
}

/// Sends all that goes before a frame.
fn introduce(peer: &Raw) {
    peer.send(&[PREAMBLE, &message(GREETING, &[]), &message(TERMS, &[number(1, 1)])].concat());
    peer.send_with(&region(1, 4096), &[sealed().as_fd()]);
    peer.send(&gray(4, &[4, 2]));
}

fn next_picture(listening: &mut Listening) -> Vec<u8> {
    listening.subscriber.next_frame(Some(LIMIT)).unwrap().unwrap().to_vec().unwrap()
}

#[track_caller]
fn fails(cause: &str, misbehave: impl FnOnce(&Raw) + Send) {
    let mut listening = Listening::new(SubscriberOptions::default());
    let peer = listening.accept();
    let error = std::thread::scope(|scope| {
        scope.spawn(|| misbehave(&peer));
        listening.error()
    });
    assert_says(error, cause);
    peer.rest();

    let next = listening.accept();
    introduce(&next);
    next.send(&good_frame(0));
    assert_eq!(next_picture(&mut listening), b"abcdefgh");
}

#[track_caller]
fn fails_once_introduced(cause: &str, bytes: &[u8], descriptors: &[OwnedFd]) {
    fails(cause, |peer| {
        introduce(peer);
        peer.send_with(bytes, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    });
}

#[test]
fn another_kind_of_server_or_another_major_version_is_named() {
    fails(r#"it began with "SSH-2.0\r""#, |peer| peer.send(b"SSH-2.0\r\n"));
    fails("version 2 of the protocol and we speak 1", |peer| peer.send(b"CUDAIPC\x02"));
}

#[test]
fn an_oversized_message_is_refused_by_its_header_alone() {
    fails_once_introduced("limit is 16777216", &header(limits::MESSAGE_BYTES + 1, FRAME, 0), &[]);
    fails_once_introduced("limit is 1048576", &header(2 << 20, FORMAT, 0), &[]);
}

#[test]
fn a_malformed_or_unknown_message_is_refused() {
    fails_once_introduced("kind 7 is malformed", &message(FRAME, &[vec![0xff; 3]]), &[]);
    fails_once_introduced("unknown kind 999", &message(999, &[]), &[]);
    fails_once_introduced("metadata is malformed", &frame(0, &[0, 4], bytes(15, [0x9f])), &[]);
}

#[test]
fn a_handshake_out_of_turn_is_refused() {
    let start = |messages: &[Vec<u8>]| [PREAMBLE, &messages.concat()].concat();
    fails("did not greet", |peer| peer.send(&start(&[good_frame(0)])));
    fails("gave no terms", |peer| peer.send(&start(&[message(GREETING, &[]), good_frame(0)])));
    fails_once_introduced("greeted twice", &message(GREETING, &[]), &[]);
    fails_once_introduced("changed its terms", &message(TERMS, &[number(1, 1)]), &[]);
}

#[test]
fn a_missing_or_surplus_descriptor_is_refused() {
    fails_once_introduced("came without a descriptor", &region(2, 4096), &[]);
    fails_once_introduced("several descriptors", &region(2, 4096), &[sealed(), sealed()]);
    fails_once_introduced("no region needs", &message(EVENT, &[]), &[sealed()]);
    fails("began with a descriptor", |peer| peer.send_with(PREAMBLE, &[sealed().as_fd()]));
}

#[test]
fn memory_that_could_fault_a_reader_is_refused() {
    let (pipe, _writer) = std::io::pipe().unwrap();
    fails_once_introduced("no sealed memfd", &region(2, 4096), &[pipe.into()]);
    fails_once_introduced("no sealed memfd", &region(2, 4096), &[page(&[], SealFlags::empty())]);
    fails_once_introduced("came with a file of 4096", &region(2, 8192), &[sealed()]);
}

#[test]
fn an_impossible_region_is_refused() {
    fails_once_introduced("region of 0 bytes", &region(2, 0), &[sealed()]);
    fails_once_introduced("region of 18446744073709551615", &region(2, u64::MAX), &[sealed()]);
    fails_once_introduced("region 1 twice", &region(1, 4096), &[sealed()]);
    fails_once_introduced("retired unknown region 2", &message(RETIRE, &[number(1, 2)]), &[]);
    let of_kind_9 = message(REGION, &[number(1, 2), number(2, 9), number(3, 1)]);
    fails_once_introduced("a kind that this version knows", &of_kind_9, &[]);
}

#[test]
fn regions_without_end_are_refused() {
    fails("more than 4096 regions", |peer| {
        introduce(peer);
        let (page, last) = (sealed(), limits::REGIONS as u64 + 1);
        (2..=last).for_each(|id| peer.send_with(&region(id, 4096), &[page.as_fd()]));
    });
}

#[test]
fn a_layout_outside_its_region_is_refused() {
    for planes in
        [&[4089, 4][..], &[0, 3], &[0, 4093], &[u64::MAX, 4], &[0, u64::MAX], &[], &[0, 4, 8, 4]]
    {
        fails_once_introduced("lies outside its region", &frame(0, planes, Vec::new()), &[]);
    }
    fails_once_introduced("its planes wrongly", &frame(0, &[0], Vec::new()), &[]);
    fails_once_introduced("its planes wrongly", &frame(0, &[0; 100_000], Vec::new()), &[]);
    fails_once_introduced("unknown region 2", &frame(0, &[0, 4], number(2, 2)), &[]);
    fails_once_introduced("fence outside its page", &frame(0, &[0, 4], fence(1024)), &[]);
}

#[test]
fn a_format_that_contradicts_itself_is_refused() {
    fails_once_introduced("planes do not match its size", &gray(4000, &[4, 2]), &[]);
    fails_once_introduced("neither a picture nor a tensor", &message(FORMAT, &[]), &[]);
    let vast = [number(2, 8), numbers(3, &[1 << 33; 3])].concat();
    fails_once_introduced("larger than the limit", &message(FORMAT, &[bytes(2, vast)]), &[]);
}

#[test]
fn frames_out_of_order_or_beyond_the_window_are_refused() {
    fails_once_introduced("frame 5 is out of order", &good_frame(5).repeat(2), &[]);
    fails_once_introduced("is out of order", &good_frame(u64::MAX), &[]);
    let flood: Vec<_> = (0..18).flat_map(good_frame).collect();
    fails_once_introduced("more frames than the window", &flood, &[]);
}

#[track_caller]
fn assert_crash_and_no_frame(listening: &mut Listening) {
    loop {
        match listening.recv().unwrap() {
            Item::Notice(SubscriberNotice::Lost(loss)) => return assert_eq!(loss, Loss::Crashed),
            item => assert!(matches!(item, Item::Notice(_) | Item::Event(_)), "{item:?}"),
        }
    }
}

#[test]
fn a_truncated_frame_is_a_crash() {
    let mut listening = Listening::new(SubscriberOptions::default());
    let peer = listening.accept();
    introduce(&peer);
    peer.send(good_frame(0).split_last().unwrap().1);
    drop(peer);
    assert_crash_and_no_frame(&mut listening);
}

#[test]
fn a_crash_is_seen_behind_an_unfinished_frame_and_a_full_queue() {
    let mut listening = Listening::new(SubscriberOptions::default());
    let peer = listening.accept();
    introduce(&peer);
    peer.send(&frame(0, &[0, 4], fence(100)));
    peer.send(&message(EVENT, &[]).repeat(4 * limits::QUEUED_EVENTS));
    drop(peer);
    assert_crash_and_no_frame(&mut listening);
    assert_eq!(listening.subscriber.stats().dropped, 1);
}

#[test]
fn a_silent_publisher_counts_as_none() {
    let connection_timeout = Some(std::time::Duration::from_millis(500));
    let mut listening =
        Listening::new(SubscriberOptions { connection_timeout, ..Default::default() });
    assert_says(listening.error(), "no publisher appeared");
}

#[test]
fn a_refusal_is_passed_on_as_harmless_text() {
    let refusal = message(REFUSAL, &[bytes(1, "go\x1b[2J away")]);
    fails_once_introduced(r"refused this subscriber: go\u{1b}[2J away", &refusal, &[]);
}

#[test]
fn unknown_fields_and_optional_messages_are_skipped() {
    let mut listening = Listening::new(SubscriberOptions::default());
    let peer = listening.accept();
    introduce(&peer);
    peer.send(&[optional(), frame(0, &[0, 4], bytes(99, "new"))].concat());
    assert_eq!(next_picture(&mut listening), b"abcdefgh");
}
