mod bad_input;
mod custom;
mod deepstream;
mod gst_1_24;
mod standard;

use cudaipc::{Meta, Value};

use super::fields::named;
use super::{apply, collect};
use crate::text::tests::init;

/// An empty buffer with the layout of a 64 by 48 picture.
fn picture() -> gst::Buffer {
    init();
    let mut buffer = gst::Buffer::with_size(64 * 48).unwrap();
    let (flags, format) = (gst_video::VideoFrameFlags::empty(), gst_video::VideoFormat::Gray8);
    gst_video::VideoMeta::add(buffer.make_mut(), flags, format, 64, 48).unwrap();
    buffer
}

/// What the sink sends, and the names that it leaves behind.
fn sent(buffer: &gst::BufferRef) -> (Vec<Meta>, Vec<String>) {
    let mut left = Vec::new();
    (collect(buffer, &mut |name| left.push(name.into())), left)
}

/// What the source makes, and the names that it leaves behind.
fn received(metas: &[Meta]) -> (gst::Buffer, Vec<String>) {
    let (mut buffer, mut left) = (picture(), Vec::new());
    apply(metas, buffer.make_mut(), &mut |name| left.push(name.into()));
    (buffer, left)
}

/// The buffer at the far end, where nothing may be left behind and all would be sent on the same.
fn crossed(buffer: &gst::BufferRef) -> gst::Buffer {
    let (metas, left_at_sink) = sent(buffer);
    let (buffer, left_at_source) = received(&metas);
    assert_eq!([left_at_sink, left_at_source].concat(), [""; 0]);
    assert_eq!(sent(&buffer).0, metas);
    buffer
}

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(named(fields))
}

fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::List(items.into_iter().map(T::into).collect())
}

fn typed(name: &str, value: impl Into<Value>) -> Value {
    Value::Typed(name.into(), Box::new(value.into()))
}

fn boxed(name: &str, rectangle: [i64; 4]) -> Meta {
    Meta { name: name.into(), fields: super::fields::rectangle(rectangle).collect() }
}

fn detection(id: u32, rotation: f32) -> Value {
    let mut fields = named([("id", id.into()), ("label", "car".into())]);
    fields.extend(super::fields::rectangle([10, 20, 30, 10]));
    fields.extend(named([("rotation", rotation.into()), ("confidence", 0.5.into())]));
    Value::Map(fields)
}

fn relation(from: u32, to: u32, type_: &str) -> Value {
    map([("from", from.into()), ("to", to.into()), ("type", type_.into())])
}
