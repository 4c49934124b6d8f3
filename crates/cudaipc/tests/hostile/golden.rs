//! Version 1 as released programs speak it. If a test here fails, old and new processes no longer
//! understand each other: change the code, not the bytes.

use std::os::fd::AsFd;
use std::time::Duration;

use cudaipc::{
    Accepts, Content, Delivery, Event, FrameId, Item, Meta, SubscriberNotice, SubscriberOptions,
    Timing,
};
use rustix::fs::SealFlags;

use crate::raw::*;
use crate::rig::{LIMIT, Listening, Stream};

const CAPS: &str =
    "video/x-raw, format=(string)GRAY8, width=(int)4, height=(int)2, framerate=(fraction)0/1";
const EVENT_BODY: &[u8] = b"\x0a\x01n\x12\x01b\x1a\x01k";
/// The fields of a frame from its origin on, which say [`TIMING`] and [`meta`].
const FRAME_TAIL: &[u8] = b"\x31\x01\0\0\0\0\0\0\0\x38\x02\x40\x03\x48\x04\x50\x05\x58\x06\x60\x07\
                            \x68\x08\x7a\x08\x81\x82\x61m\xa1\x61f\x09";

const TIMING: Timing = Timing {
    origin: Some(Duration::from_nanos(1)),
    latency: Duration::from_nanos(2),
    pts: Some(3),
    dts: Some(4),
    duration: Some(5),
    offset: Some(6),
    offset_end: Some(7),
    flags: 8,
};

fn meta() -> Meta {
    Meta::new("m").with("f", 9)
}

fn event() -> Event {
    Event { name: "n".into(), body: "b".into(), sticky_key: Some("k".into()) }
}

fn format_body() -> Vec<u8> {
    [b"\x0a\x68\x0a\x05GRAY8\x10\x04\x18\x02\x22\x57", CAPS.as_bytes(), b"\x2a\x02\x04\x02"]
        .concat()
}

/// A body whose first number, a region's id, differs from run to run, without that number.
fn after_id(body: &[u8], tag: u8) -> &[u8] {
    assert_eq!(body[0], tag);
    &body[2 + body[1..].iter().take_while(|byte| **byte >= 0x80).count()..]
}

#[test]
fn a_publisher_speaks_version_1() {
    let stream = Stream::new();
    stream.publisher.send_event(event()).unwrap();
    stream.publisher.publish(stream.frame(0).with_timing(TIMING).with_metas(vec![meta()])).unwrap();
    let peer = stream.connect();
    assert_eq!(peer.take(19)[..11], *b"\x14\0\0\0\x01\0\0\0\x08\x1e\x11");
    assert_eq!(peer.take(9)[0], 0x19);
    peer.send(b"CUDAIPC\x01\x0a\0\0\0\x65\0\0\0\x12\x03old\x18\x01\x2a\x01c");

    assert_eq!(peer.next(), (3, b"\x10\x01".into()));
    assert_eq!(peer.next(), (8, EVENT_BODY.into()));
    let (kind, region) = peer.next();
    assert_eq!((kind, after_id(&region, 0x08)), (4, &b"\x10\x01\x18\x80\x20"[..]));
    assert_eq!(peer.next(), (6, format_body()));
    let (kind, frame) = peer.next();
    let (start, published) = after_id(&frame[2..], 0x10).split_at(5);
    assert_eq!((kind, &frame[..2], start), (7, &b"\x08\x01"[..], &b"\x1a\x02\x00\x04\x29"[..]));
    assert_eq!(&published[8..], FRAME_TAIL);
    let (who, accepts) = stream.publisher.audience().pop().unwrap();
    assert_eq!((who.name.as_str(), accepts.as_deref()), ("old", Some("c")));

    stream.publisher.publish(stream.frame(0)).unwrap();
    assert_eq!(peer.next(), (9, Vec::new()));
    peer.send(b"\x07\0\0\0\x66\0\0\0\x0a\x01\x01\x10\x01\x18\x05");
    peer.until(FRAME);
    let figures = stream.publisher.stats().subscribers.pop().unwrap();
    assert_eq!((figures.dropped, figures.latency), (1, Duration::from_nanos(5)));
    stream.publisher.finish(Some(LIMIT)).unwrap();
    assert_eq!(peer.until(10), b"");
    drop(stream);
    assert_eq!(peer.until(11), b"");
}

#[test]
fn a_subscriber_speaks_version_1() {
    let mut listening = Listening::new(SubscriberOptions {
        name: Some("new".into()),
        delivery: Delivery::Latest,
        accepts: Accepts::Caps("c".into()),
        patience: Duration::MAX,
        ..SubscriberOptions::default()
    });
    let peer = listening.accept();
    peer.send(b"CUDAIPC\x01\0\0\0\0\x01\0\0\0\x02\0\0\0\x03\0\0\0\x10\x01");
    let page = page(b"abcdefgh\x07\0\0\0", SealFlags::SHRINK);
    peer.send_with(b"\x07\0\0\0\x04\0\0\0\x08\x09\x10\x01\x18\x80\x20", &[page.as_fd()]);
    let place =
        b"\x08\x01\x10\x09\x1a\x02\x00\x04\x22\x06\x08\x09\x10\x02\x18\x07\x29\x05\0\0\0\0\0\0\0";
    for (kind, body) in [
        (8, EVENT_BODY.into()),
        (6, format_body()),
        (7, [place, FRAME_TAIL].concat()),
        (6, b"\x12\x08\x08\x02\x10\x20\x1a\x02\x01\x02".into()),
        (7, b"\x08\x02\x10\x09\x1a\x02\x00\x08\x70\x00".into()),
        (5, b"\x08\x09".into()),
        (10, Vec::new()),
    ] {
        peer.send(&message(kind, &[body]));
    }

    let mut recv = || listening.recv().unwrap();
    assert!(matches!(recv(), Item::Notice(SubscriberNotice::Connected(Delivery::Latest))));
    assert!(matches!(recv(), Item::Event(it) if it == event()));
    let (Item::Frame(picture), Item::Frame(tensor), Item::End) = (recv(), recv(), recv()) else {
        panic!("not two frames and the end");
    };
    assert_eq!((picture.sequence(), picture.published()), (1, Duration::from_nanos(5)));
    assert_eq!((picture.timing(), picture.metas()), (&TIMING, &[meta()][..]));
    assert_eq!(picture.format().as_video().unwrap().caps, CAPS);
    assert_eq!(picture.to_vec().unwrap(), b"abcdefgh");
    assert!(matches!(tensor.format().content(), Content::Tensor(_)) && tensor.crowds_window());
    assert_eq!(tensor.format().to_string(), "a float32 tensor of shape [1, 2]");

    assert_eq!(peer.take(8), b"CUDAIPC\x01");
    assert_eq!(peer.next(), (101, b"\x08\x9f\x80\x0c\x12\x03new\x18\x10\x20\x01\x2a\x01c".into()));
    assert_eq!(peer.next(), (105, Vec::new()));
    listening.subscriber.set_accepts(Accepts::Caps("d".into())).unwrap();
    assert_eq!(peer.next(), (104, b"\x0a\x01d".into()));
    listening.subscriber.skip(picture);
    assert_eq!(peer.next(), (102, b"\x0a\x01\x01\x10\x01".into()));
    drop(listening);
    assert_eq!(peer.next(), (106, b"\x08\x03".into()));
    drop(tensor);
    assert_eq!(peer.until(103), b"\x08\x09");
}

#[test]
fn a_reserved_frame_follows_one_wake_message_unless_the_last_was_slow_to_come() {
    let stream = Stream::new();
    let peer = stream.connect();
    peer.send(b"CUDAIPC\x01\x02\0\0\0\x65\0\0\0\x18\x08");
    stream.publisher.wait_for_subscribers(2, Some(LIMIT)).unwrap();
    // As a late joiner, it gets the newest frame at once.
    peer.until(FRAME);
    let wakes = |lead: Duration| {
        let frame = stream.frame(0);
        let permit = stream.publisher.reserve(None).unwrap();
        let ready_at = cudaipc::now() + lead;
        cudaipc_soak::until("the frame is ready", || cudaipc::now() >= ready_at).unwrap();
        let sequence = permit.publish(frame).unwrap();
        let before = std::iter::repeat_with(|| peer.next().0).take_while(|kind| *kind != FRAME);
        let wakes = before.filter(|kind| *kind == 13).count();
        let mut release = vec![0x08];
        prost::encode_length_delimiter(sequence as usize, &mut release).unwrap();
        peer.send(&message(102, &[release]));
        assert!(wakes <= 1, "{wakes} wakes for one frame");
        wakes
    };
    // They start once frames have been seen to follow their reservations closely.
    cudaipc_soak::until("a wake message comes", || wakes(Duration::ZERO) == 1).unwrap();
    wakes(Duration::from_millis(1));
    assert_eq!(wakes(Duration::ZERO), 0);
}

#[test]
fn a_subscriber_that_polls_says_so() {
    let (name, busy_poll) = (Some("new".into()), Duration::from_millis(10));
    let mut listening = Listening::new(SubscriberOptions { name, busy_poll, ..Default::default() });
    let peer = listening.accept();
    peer.send(b"CUDAIPC\x01\0\0\0\0\x01\0\0\0\0\0\0\0\x03\0\0\0");
    listening.recv().unwrap();
    assert_eq!(peer.take(8), b"CUDAIPC\x01");
    assert_eq!(peer.next(), (101, b"\x08\x9f\x80\x0c\x12\x03new\x18\x10\x38\x01".into()));
}

#[test]
fn a_subscriber_reads_media_and_identities_and_asks_for_key_frames() {
    let mut listening = Listening::new(SubscriberOptions::default());
    let peer = listening.accept();
    peer.send(b"CUDAIPC\x01\x0b\0\0\0\x01\0\0\0\x08\x08\x19\x07\0\0\0\0\0\0\0\0\0\0\0\x03\0\0\0");
    let page = page(b"abcdefgh", SealFlags::SHRINK);
    peer.send_with(b"\x07\0\0\0\x04\0\0\0\x08\x09\x10\x01\x18\x80\x20", &[page.as_fd()]);
    peer.send(&message(6, &[b"\x1a\x05\x0a\x03a/b".into()]));
    peer.send(&message(7, &[b"\x08\x01\x10\x09\x1a\x02\x00\x03\x88\x01\x03".into()]));
    let identity = b"\x82\x01\x0b\x09\x05\0\0\0\0\0\0\0\x10\x06";
    peer.send(&message(
        7,
        &[b"\x08\x02\x10\x09\x1a\x02\x03\x05\x88\x01\x05".into(), identity.into()],
    ));

    listening.recv().unwrap();
    for (stream, number, bytes) in [(7, 1, &b"abc"[..]), (5, 6, b"defgh")] {
        let Ok(Item::Frame(frame)) = listening.recv() else { panic!("no frame") };
        assert_eq!(frame.format().as_media().unwrap().caps(), "a/b");
        assert_eq!(
            (frame.id(), frame.to_vec().unwrap()),
            (FrameId { stream, number }, bytes.into())
        );
    }
    listening.subscriber.request_key_frame();
    peer.take(8);
    assert_eq!(peer.until(107), b"");
}
