use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::text::tests::{TYPES, seeded, value_text};

fn timecode(frames: u32, fps: [i64; 2]) -> Meta {
    let meta = Meta::new("timecode").with("hours", 0).with("minutes", 0).with("seconds", 0);
    meta.with("frames", frames).with("fps", list(fps))
}

fn analytics(detections: Value, relations: Value) -> Meta {
    Meta::new("analytics").with("detections", detections).with("relations", relations)
}

#[test]
fn an_invalid_meta_is_named_and_not_attached() {
    for meta in [
        boxed("crop", [1, 0, 64, 48]),
        boxed("crop", [-1, 0, 1, 1]),
        boxed("crop", [0, 0, 0, 0]),
        boxed("region-of-interest", [1, 0, i32::MAX.into(), 1]),
        boxed("region-of-interest", [0, 0, 1, 1]).with("type", "a\0"),
        timecode(30, [30, 1]),
        timecode(0, [30, 0]),
        timecode(0, [-30, 1]),
        Meta::new("caption").with("type", "cea708-raw").with("data", Vec::<u8>::new()),
        Meta::new("caption").with("type", 9).with("data", vec![1u8]),
        Meta::new("reference-timestamp").with("reference", "a/b").with("timestamp", u64::MAX),
        analytics(list([detection(0, 0.0)]), list([relation(0, 1, "contains")])),
        analytics(list([detection(0, 0.0), detection(0, 0.0)]), Value::Null),
        analytics(list((0..2049).map(|id| detection(id, 0.0))), Value::Null),
    ] {
        let (buffer, left) = received(std::slice::from_ref(&meta));
        assert_eq!((sent(&buffer).0, left), (vec![], vec![meta.name]));
    }
}

#[test]
fn a_frame_takes_one_analytics_meta() {
    let meta = analytics(list([detection(0, 0.0)]), Value::Null);
    assert_eq!(received(&[meta.clone(), meta]).1, ["analytics"]);
}

fn word(words: &'static str) -> impl Strategy<Value = String> {
    let known = select(words.split_whitespace().collect::<Vec<_>>()).prop_map(String::from);
    prop_oneof![9 => known, 1 => "[a\0 .é]{0,3}"]
}

fn any_value() -> impl Strategy<Value = Value> {
    let edges =
        [i32::MIN.into(), i32::MAX.into(), u32::MAX.into(), i64::MIN.into(), u64::MAX.into()];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        (-2..70i128).prop_map(Value::Int),
        select(edges.to_vec()).prop_map(Value::Int),
        proptest::num::f64::ANY.prop_map(Value::Float),
        word("contains n-to-n GstVideoMeta GstVideoAFDMeta").prop_map(Value::Text),
        value_text().prop_map(Value::Text),
        vec(any::<u8>(), 0..40).prop_map(Value::Bytes),
    ];
    leaf.prop_recursive(4, 16, 3, |inner| {
        let type_ = prop_oneof![word(TYPES), word("GstStructure:a GstStructure:1 GstStructure:")];
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::List),
            vec((word("a b id"), inner.clone()), 0..4).prop_map(Value::Map),
            (type_, inner).prop_map(|(name, value)| typed(&name, value)),
        ]
    })
}

/// One valid meta of each kind, for the test to damage.
fn valid_metas() -> Vec<Meta> {
    let class = map([("labels", list(["a"])), ("confidences", list([0.5]))]);
    let params = map([("detection", map([("a", 1.into())]))]);
    let reference = Meta::new("reference-timestamp").with("reference", "a/b").with("timestamp", 1);
    vec![
        boxed("crop", [0, 0, 8, 8]),
        boxed("region-of-interest", [0, 0, 8, 8])
            .with("type", "a")
            .with("id", 1)
            .with("params", params),
        timecode(1, [30000, 1001])
            .with("drop_frame", true)
            .with("daily_jam", "2024-02-29T00:00:00Z"),
        Meta::new("caption").with("type", "cea708-raw").with("data", vec![1u8]),
        reference.with("duration", 1).with("info", map([])),
        analytics(list([detection(0, 1.0)]), list([relation(0, 1, "contains")]))
            .with("classes", list([class]))
            .with("tracks", list([map([("track_id", 1.into()), ("lost", true.into())])])),
        Meta::new("serialized")
            .with("name", "GstVideoAFDMeta")
            .with("version", 0)
            .with("data", vec![0u8]),
        Meta::new("anything").with("a", 1).with("b", 2),
    ]
}

/// Replaces the value that `path` leads to.
fn damage(value: &mut Value, path: &[usize], with: Value) {
    let child = match (&mut *value, path) {
        (Value::List(items), [step, ..]) if !items.is_empty() => {
            let len = items.len();
            &mut items[step % len]
        }
        (Value::Map(fields), [step, ..]) if !fields.is_empty() => {
            let len = fields.len();
            &mut fields[step % len].1
        }
        _ => return *value = with,
    };
    damage(child, &path[1..], with);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2048, ..seeded() })]

    #[test]
    fn damaged_metas_never_upset_gstreamer(
        mut meta in select(valid_metas()),
        changes in vec((vec(0..64usize, 1..4), any_value()), 1..3),
    ) {
        for (path, value) in changes {
            let len = meta.fields.len();
            damage(&mut meta.fields[path[0] % len].1, &path[1..], value);
        }
        sent(&received(&[meta]).0.copy());
    }

    #[test]
    fn any_tree_of_values_that_is_attached_can_be_sent_on(value in any_value()) {
        let (buffer, _) = received(&[Meta::new("anything").with("a", value)]);
        super::custom::structure_on(&buffer).to_string();
        let (metas, _) = sent(&buffer.copy());
        prop_assert_eq!(received(&metas).1, [""; 0]);
    }
}
