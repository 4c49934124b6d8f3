//! A mock of nvcodec's sink, which has no memory to give.

use std::os::fd::{AsFd, BorrowedFd};

use cudaipc::{Delivery, Item, Loss, SubscriberNotice, SubscriberOptions};
use rustix::fs::SealFlags;

use crate::raw::{Raw, page};
use crate::rig::{Listening, assert_says};

const MAGIC: u32 = 0xC0DA_10C0;
const CAPS: &str =
    "video/x-raw(memory:CUDAMemory), format=(string)GRAY8, width=(int)4, height=(int)2\0";

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind], &words(&[body.len() as u32, MAGIC])[..], body].concat()
}

fn config(caps: &str) -> Vec<u8> {
    message(1, &[&words(&[42, 1]), caps.as_bytes()].concat())
}

/// A frame in `mmap` mode, with the byte that carries its descriptor.
fn frame(size: u32, tail: &[u32]) -> Vec<u8> {
    let body = [words(&[0, 0, size, size, 4, 0, 0, 0, 0, 17]), words(tail)].concat();
    [message(6, &body), vec![0]].concat()
}

/// A subscriber that has asked the mock for a frame.
fn asked() -> (Listening, Raw) {
    asked_after(&config(CAPS))
}

fn asked_after(config: &[u8]) -> (Listening, Raw) {
    let mut listening = Listening::new(SubscriberOptions::default());
    let sink = listening.accept();
    sink.send(config);
    let news = listening.recv().unwrap();
    assert!(matches!(news, Item::Notice(SubscriberNotice::Connected(Delivery::Latest))));
    assert!(listening.subscriber.try_recv().unwrap().is_none());
    assert_eq!(sink.take(9), message(2, &[]));
    (listening, sink)
}

#[track_caller]
fn answer_fails(cause: &str, bytes: &[u8], descriptors: &[BorrowedFd]) {
    let (mut listening, sink) = asked();
    sink.send_with(bytes, descriptors);
    assert_says(listening.error(), cause);
    assert!(sink.rest().ends_with(&message(9, &[])));
}

#[test]
fn a_bad_opening_is_refused() {
    for (cause, bytes) in [
        ("neither a cudaipc peer nor nvcodec's sink", vec![1; 9]),
        ("limit is 16777216", [vec![1], words(&[u32::MAX, MAGIC])].concat()),
        ("shorter than its content", message(1, &[0; 7])),
        ("is not text", config(CAPS.trim_end_matches('\0'))),
        ("describe no picture", config("audio/x-raw, rate=(int)1\0")),
        ("describe no picture", config(&CAPS.replace(")4", ")-4"))),
        ("it is empty", config(&CAPS.replace(")4", ")0"))),
        ("'v210' is not a known pixel format", config(&CAPS.replace("GRAY8", "v210"))),
    ] {
        let mut listening = Listening::new(SubscriberOptions::default());
        let sink = listening.accept();
        sink.send(&bytes);
        assert_says(listening.error(), cause);
    }
}

#[test]
fn a_bad_frame_is_refused() {
    answer_fails("lies outside its memory", &frame(7, &[0, 0]), &[]);
    answer_fails("shorter than its content", &frame(8, &[u32::MAX]), &[]);
    answer_fails("shorter than its content", &frame(8, &[0, 8, 0, 0]), &[]);
    answer_fails("shorter than its content", &frame(8, &[0, 8, 8u32.to_le(), u32::MAX]), &[]);
    answer_fails("message 3 out of turn", &message(3, &[]), &[]);
    answer_fails("message 1 out of turn", &config(CAPS), &[]);
}

#[test]
fn a_missing_or_surplus_descriptor_is_refused() {
    answer_fails("without a descriptor", &frame(8, &[0, 0]), &[]);
    answer_fails("no frame needs", &message(8, &[]), &[page(&[], SealFlags::empty()).as_fd()]);
}

#[test]
fn the_end_closes_the_connection_at_once_so_that_the_sink_can_stop() {
    let (mut listening, sink) = asked();
    sink.send(&message(8, &[]));
    assert!(matches!(listening.recv().unwrap(), Item::End));
    assert_eq!(sink.rest(), message(9, &[]));
}

#[test]
fn a_hang_up_that_leaves_the_socket_behind_is_a_crash() {
    let (mut listening, sink) = asked();
    drop(sink);
    let news = listening.recv().unwrap();
    assert!(matches!(news, Item::Notice(SubscriberNotice::Lost(Loss::Crashed))), "{news:?}");
}

#[test]
fn a_hang_up_that_removes_the_socket_is_the_end() {
    let (mut listening, sink) = asked();
    drop(sink);
    assert!(listening.subscriber.try_recv().unwrap().is_none());
    std::fs::remove_file(listening.address.path().unwrap()).unwrap();
    assert!(matches!(listening.recv().unwrap(), Item::End));
}

/// A subscriber that has been sent a legacy handle which names nothing.
fn sent_a_dead_handle() -> (Listening, Raw) {
    let (listening, sink) = asked_after(&message(1, &[&words(&[42, 0]), CAPS.as_bytes()].concat()));
    sink.send(&message(3, &[words(&[0, 0, 8, 8, 4, 0, 0, 0, 0]), vec![0; 64 + 8]].concat()));
    (listening, sink)
}

#[test]
fn a_legacy_handle_of_a_sink_that_is_gone_is_not_opened() {
    let (mut listening, sink) = sent_a_dead_handle();
    drop(sink);
    assert!(matches!(listening.recv().unwrap(), Item::Notice(SubscriberNotice::Lost(_))));
    assert_eq!(listening.subscriber.stats().dropped, 1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_handle_that_no_gpu_opens_is_an_error_unless_its_sink_then_dies() {
    let (mut listening, _sink) = sent_a_dead_handle();
    assert_says(listening.error(), "legacy memory does not work here");

    let (mut listening, sink) = sent_a_dead_handle();
    assert!(listening.subscriber.try_recv().unwrap().is_none());
    drop(sink);
    assert!(matches!(listening.recv().unwrap(), Item::Notice(SubscriberNotice::Lost(_))));
}
