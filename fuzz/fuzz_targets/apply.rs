//! A peer's metas, put on a buffer and read back from a copy of it.

#![no_main]

use std::sync::LazyLock;

use cudaipc::{Meta, Value};
use gstrscudaipc::meta;
use libfuzzer_sys::arbitrary::{Result, Unstructured};

static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    include_str!("../words.dict").lines().filter_map(|it| it.split('"').nth(1)).collect()
});

/// Each meta with the fields that it must have before anything else of it is read.
const METAS: [(&str, &[&str]); 9] = [
    ("region-of-interest", &["x", "y", "width", "height"]),
    ("crop", &["x", "y", "width", "height"]),
    ("timecode", &["hours", "minutes", "seconds", "frames", "fps"]),
    ("caption", &["type", "data"]),
    ("reference-timestamp", &["reference", "timestamp"]),
    ("analytics", &["detections"]),
    ("serialized", &["name", "version", "data"]),
    ("sei-user-data", &["uuid", "data"]),
    ("custom", &[]),
];

fn word(input: &mut Unstructured) -> Result<String> {
    if input.ratio(1, 8)? { input.arbitrary() } else { Ok(input.choose(&WORDS)?.to_string()) }
}

fn fields(input: &mut Unstructured, first: &[&str], depth: u8) -> Result<Vec<(String, Value)>> {
    let mut names: Vec<_> = first.iter().map(ToString::to_string).collect();
    for _ in 0..input.int_in_range(0..=6)? {
        names.push(word(input)?);
    }
    names.into_iter().map(|name| Ok((name, value(input, depth + 1)?))).collect()
}

fn value(input: &mut Unstructured, depth: u8) -> Result<Value> {
    Ok(match input.int_in_range(0..=if depth < 8 { 11 } else { 7 })? {
        0 => input.arbitrary::<u8>()?.into(),
        1 => input.arbitrary::<i64>()?.into(),
        2 => input.arbitrary::<u64>()?.into(),
        3 => input.arbitrary::<f64>()?.into(),
        4 => input.arbitrary::<bool>()?.into(),
        5 => input.arbitrary::<&[u8]>()?.into(),
        6 => word(input)?.into(),
        7 => Value::Null,
        8 => Value::Typed(word(input)?, value(input, depth + 1)?.into()),
        9 => Value::Map(fields(input, &[], depth)?),
        10 => Value::Map(fields(input, METAS[0].1, depth)?),
        _ => Value::List(
            (0..input.int_in_range(0..=4)?)
                .map(|_| value(input, depth + 1))
                .collect::<Result<_>>()?,
        ),
    })
}

fn any_meta(input: &mut Unstructured) -> Result<Meta> {
    let &(name, required) = input.choose(&METAS)?;
    let name = if input.ratio(1, 16)? { word(input)? } else { name.into() };
    Ok(Meta { name, fields: fields(input, required, 0)? })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cudaipc_fuzz::init_gstreamer();
    let mut input = Unstructured::new(bytes);
    let metas = std::iter::from_fn(|| (!input.is_empty()).then(|| any_meta(&mut input).ok())?);
    let metas: Vec<_> = metas.take(8).collect();

    let mut buffer = gst::Buffer::with_size(64 * 48).unwrap();
    let (flags, format) = (gst_video::VideoFrameFlags::empty(), gst_video::VideoFormat::Gray8);
    gst_video::VideoMeta::add(buffer.make_mut(), flags, format, 64, 48).unwrap();
    meta::apply(&metas, buffer.make_mut(), &mut |name| assert!(!name.contains(char::is_control)));
    meta::collect(&buffer.copy(), &mut |_| {});
});
