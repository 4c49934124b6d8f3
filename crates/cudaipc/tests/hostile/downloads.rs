//! The bytes of downloads, and what either end does with bad ones.

use std::os::fd::AsFd;

use cudaipc::{Item, SubscriberNotice, SubscriberOptions, limits};
use rustix::fs::SealFlags;

use crate::raw::*;
use crate::rig::{LIMIT, Listening, Stream, assert_says};

const DOWNLOAD: u16 = 16;
const CANNOT_MAP: u16 = 108;

/// A subscriber that has been lent frame 0 on a GPU that no machine has, and has said so. Region 2
/// is host memory.
fn lent_a_frame_elsewhere() -> (Listening, Raw) {
    let mut listening = Listening::new(SubscriberOptions::default());
    let peer = listening.accept();
    let greeting = message(GREETING, &[number(1, 16)]);
    peer.send(&[PREAMBLE, &greeting, &message(TERMS, &[number(1, 1)])].concat());
    for (id, kind) in [(1, 2), (2, 1)] {
        let region = [number(1, id), number(2, kind), number(3, 4096), bytes(4, [7; 16])];
        peer.send_with(&message(REGION, &region), &[page(b"abcdefgh", SealFlags::SHRINK).as_fd()]);
    }
    let video = [bytes(1, "GRAY8"), number(2, 2), number(3, 2), numbers(5, &[2, 2])];
    peer.send(&message(FORMAT, &[bytes(1, video.concat())]));
    peer.send(&message(FRAME, &[number(2, 1), numbers(3, &[0, 512])]));
    listening.recv().unwrap();
    assert!(matches!(listening.recv(), Ok(Item::Notice(SubscriberNotice::OnHost { .. }))));
    peer.take(PREAMBLE.len());
    assert_eq!(peer.until(CANNOT_MAP), b"\x08\x02");
    (listening, peer)
}

#[test]
fn a_frame_waits_for_its_download_and_so_does_the_word_that_the_end_was_seen() {
    let (mut listening, peer) = lent_a_frame_elsewhere();
    // A download of a frame that is not queued may have crossed with its release.
    peer.send(&[message(10, &[]), message(DOWNLOAD, &[number(1, 9)])].concat());
    assert!(listening.subscriber.try_recv().unwrap().is_none());
    listening.subscriber.set_accepts(cudaipc::Accepts::Caps("d".into())).unwrap();
    assert_eq!(peer.next().0, ACCEPTS);

    peer.send(b"\x06\0\0\0\x10\0\0\0\x10\x02\x1a\x02\x01\x04");
    let frame = listening.subscriber.next_frame(Some(LIMIT)).unwrap().unwrap();
    assert_eq!(frame.to_vec().unwrap(), b"bcfg");
    assert_eq!(peer.next(), (105, Vec::new()));
}

#[test]
fn a_download_that_cannot_be_read_is_refused() {
    for (region, planes, cause) in [
        (1, [0, 2], "names unknown region 1"),
        (3, [0, 2], "names unknown region 3"),
        (2, [4094, 2], "lies outside its region"),
    ] {
        let (mut listening, peer) = lent_a_frame_elsewhere();
        peer.send(&message(DOWNLOAD, &[number(2, region), numbers(3, &planes)]));
        assert_says(listening.error(), cause);
    }
}

#[test]
fn a_download_that_never_comes_does_not_block_a_full_queue() {
    let (mut listening, peer) = lent_a_frame_elsewhere();
    peer.send(&message(EVENT, &[]).repeat(limits::QUEUED_EVENTS));
    assert!(matches!(listening.recv(), Ok(Item::Event(_))));
    listening.subscriber.disconnect();
    assert_eq!(listening.subscriber.stats().dropped, 1);
}

#[test]
fn a_needless_request_for_downloads_is_refused() {
    for (kinds, cause) in [(&[1][..], "not on a GPU"), (&[99], "not on a GPU"), (&[2, 2], "twice")]
    {
        let mut stream = Stream::new();
        let peer = stream.connect();
        peer.send(&hello(4));
        kinds.iter().for_each(|kind| peer.send(&message(CANNOT_MAP, &[number(1, *kind)])));
        assert_says(stream.refusal(), cause);
        stream.carries_on();
    }
}
