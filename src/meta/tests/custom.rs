use glib::prelude::*;

use super::*;
use crate::meta::{custom, value};
use crate::text::tests::sendable_for_test;

pub fn structure_on(buffer: &gst::BufferRef) -> gst::Structure {
    let mut metas = buffer.iter_meta::<gst::Meta>();
    metas.find_map(|meta| custom::structure_of(&meta).map(ToOwned::to_owned)).unwrap()
}

fn plain(structure: &gst::StructureRef) -> (Meta, Vec<String>) {
    let mut left = Vec::new();
    let meta = custom::collect(structure.name(), structure, &mut |name| left.push(name.into()));
    (meta.unwrap(), left)
}

#[test]
fn every_type_of_field_comes_back_equal() {
    init();
    let inner = gst::Structure::builder("inner").field("n", 1u32).build();
    let structure = gst::Structure::builder("every-type")
        .field("bool", true)
        .field("int", -1)
        .field("uchar", 200u8)
        .field("int64", 1i64)
        .field("uint64", u64::MAX)
        .field("float", 0.1f32)
        .field("double", 0.1)
        .field("text", "é \"")
        .field("none", None::<&str>)
        .field("fraction", gst::Fraction::new(1, 3))
        .field("mask", gst::Bitmask(5))
        .field("enum", gst::Format::Time)
        .field("flags", gst::SeekFlags::FLUSH | gst::SeekFlags::SKIP)
        .field("range", gst::IntRange::new(1, 5))
        .field("caps", gst::Caps::builder("a/b").field("w", 1).build())
        .field("when", gst::DateTime::from_ymd(2024, 2, 29).unwrap())
        .field("buffer", gst::Buffer::from_slice([1, 2]))
        .field("array", gst::Array::new([inner.clone(), inner]))
        .field("list", gst::List::new([1i64, 1 << 40]))
        .build();
    let (buffer, left) = received(&[plain(&structure).0]);
    assert_eq!((structure_on(&crossed(&buffer)), left), (structure, vec![]));
}

#[test]
fn four_mebibytes_cross_as_bytes_in_each_container() {
    let data = Value::Bytes(vec![7; 4 << 20]);
    let meta = Meta::new("large")
        .with("buffer", data.clone())
        .with("bytes", typed("GBytes", data.clone()))
        .with("array", typed("GByteArray", data))
        .with("strings", typed("GStrv", list(["a", "b"])));
    assert!(sent(&received(std::slice::from_ref(&meta)).0) == (vec![meta], vec![]));
}

#[test]
fn a_meta_too_large_for_a_frame_costs_only_itself() {
    let (buffer, _) =
        received(&[Meta::new("large").with("data", vec![0u8; 16 << 20]), Meta::new("small")]);
    assert_eq!(sent(&buffer), (vec![Meta::new("small")], vec!["large".into()]));
}

#[test]
fn untyped_values_get_natural_types() {
    init();
    for (plain, type_) in [
        (1.into(), "gint"),
        ((1i64 << 40).into(), "gint64"),
        (u64::MAX.into(), "guint64"),
        (0.5.into(), "gdouble"),
        (Value::Null, "gchararray"),
        (vec![1u8].into(), "GstBuffer"),
        (list([Value::Int(1), Value::Float(0.5)]), "GstValueArray"),
        (list([Value::from("car"), Value::Float(0.5)]), "GValueArray"),
        (map([]), "GstStructure"),
        (typed("NoSuchEnum", "nick"), "gchararray"),
    ] {
        assert_eq!(value::from_plain(&plain, 0).unwrap().type_().name(), type_);
    }
}

#[test]
fn a_field_that_cannot_cross_is_named_and_the_rest_crosses() {
    init();
    let mut structure = gst::Structure::builder("mixed").field("kept", 1).build();
    structure.set_value("bin", sendable_for_test(gst::Bin::new().to_value()));
    assert_eq!(plain(&structure), (Meta::new("mixed").with("kept", 1), vec!["mixed.bin".into()]));
}

#[test]
fn a_peer_cannot_take_the_name_of_a_type() {
    for name in ["GstVideoMeta", "GstNotLoadedYet", "gint", "ab", "a.b", "1abc"] {
        assert_eq!(received(&[Meta::new(name)]).1, [name]);
    }
    assert_eq!(received(&[Meta::new("a\0\nb")]).1, [r"a\0\nb"]);
}

#[test]
fn a_custom_meta_that_nvcodec_has_serialized_arrives_as_a_custom_meta() {
    let serialized = Meta::new("serialized").with("name", "stock-note").with("version", 0u8);
    let (buffer, left) =
        received(&[serialized.with("data", &b"stock-note, text=(string)hi;\0"[..])]);
    assert_eq!(left, [""; 0]);
    assert_eq!(sent(&buffer).0, [Meta::new("stock-note").with("text", "hi")]);
}
