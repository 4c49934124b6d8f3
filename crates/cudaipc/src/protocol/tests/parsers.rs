use std::time::Duration;

use crate::protocol::metas;
use crate::protocol::nvcodec::{Handle, Message, Reader, SinkFrame};
use crate::{Meta, Plane, Value, limits};

#[test]
fn every_kind_of_value_survives_and_no_part_of_one_is_taken_for_the_whole() {
    let nested = Value::Map(vec![("list".into(), vec![Value::Null, true.into()].into())]);
    let sent = [Meta::new("all")
        .with("least", i64::MIN)
        .with("most", u64::MAX)
        .with("float", 0.1)
        .with("text", "é")
        .with("bytes", vec![0u8, 255])
        .with("typed", Value::Typed("GstStructure".into(), nested.into()))];
    let bytes = metas::encode(&sent).unwrap();
    assert_eq!(metas::decode(&bytes).unwrap(), sent);
    assert!((1..bytes.len()).all(|len| metas::decode(&bytes[..len]).is_err()));
}

#[test]
fn metadata_that_is_small_on_the_wire_and_vast_in_memory_is_refused() {
    let refusal = |value: &[u8]| {
        metas::decode(&[b"\x81\x82\x61m\xa1\x61f", value].concat()).unwrap_err().to_string()
    };
    assert!(refusal(&[0x81; 100_000]).contains("nested more than 32 deep"));
    let endless = [&[0x9b][..], &[0xff; 8], &vec![0; limits::META_VALUES]].concat();
    assert!(refusal(&endless).contains("more than 262144 values"));
}

fn numbers(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

/// Feeds the reader a message of nvcodec's sink, a byte at a time.
fn feed(reader: &mut Reader, kind: u8, body: &[u8], after: &[u8]) -> Message {
    for byte in [&[kind], &numbers(&[body.len() as u32, 0xC0DA_10C0])[..], body, after].concat() {
        assert!(reader.read().unwrap().is_none());
        reader.inbox.extend(&[byte]);
    }
    reader.read().unwrap().unwrap()
}

fn nvcodec_frame(reader: &mut Reader, millis: u64, caps: &[u8], metas: &[u8]) -> SinkFrame {
    let counted = |bytes: &[u8]| [&numbers(&[bytes.len() as u32]), bytes].concat();
    let place = numbers(&[3072, 1 << 21, 512, 0, 2048, 0, 0, 17]);
    let body = [(millis * 1_000_000).to_ne_bytes().into(), place, counted(caps), counted(metas)];
    assert!(reader.ask().is_some() && reader.ask().is_none());
    let Message::Frame(frame) = feed(reader, 6, &body.concat(), &[0]) else { panic!("no frame") };
    frame
}

#[test]
fn nvcodecs_frames_come_with_plain_caps_times_gaps_and_metas() {
    let fields = "format=(string)NV12, width=(int)6, height=(int)4, framerate=(fraction)25/1";
    let caps = format!("video/x-raw(memory:CUDAMemory), {fields}\0");
    let mut reader = Reader::default();
    assert!(reader.ask().is_none());
    feed(&mut reader, 1, &[&numbers(&[42, 1]), caps.as_bytes()].concat(), &[]);

    let first = nvcodec_frame(&mut reader, 1000, &[], b"\x10\0\0\0\x03\0\0\0Foo\0\0hi\0");
    assert_eq!(first.format.as_video().unwrap().caps, format!("video/x-raw, {fields}"));
    assert_eq!((first.handle, first.size), (Handle::Mmap(17), 1 << 21));
    assert_eq!(first.layout.planes(), [0, 2048].map(|offset| Plane { offset, stride: 512 }));
    let meta = Meta::new("serialized").with("name", "Foo").with("version", 0u8);
    assert_eq!(first.metas, [meta.with("data", &b"hi\0"[..])]);

    let later = nvcodec_frame(&mut reader, 1119, caps.replace("NV12", "GRAY8").as_bytes(), &[]);
    assert_eq!((later.sequence, later.missed, later.layout.planes().len()), (3, 2, 1));
    assert_eq!((later.timing.pts, later.timing.duration), (Some(119_000_000), Some(40_000_000)));
    assert_eq!(later.timing.origin, Some(Duration::from_millis(1119)));
}
