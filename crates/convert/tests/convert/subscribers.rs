//! A subscriber that converts for itself.

use std::sync::Arc;
use std::time::Duration;

use cudaipc::{
    Accepts, Allocator, Format, Frame, Meta, Outgoing, Pointer, Pool, Publisher, Result,
    Subscriber, SubscriberOptions, Value, View,
};
use cudaipc_convert::convert_for;

use crate::{Picture, assert_says, video};

pub fn wanted(name: Option<&str>, width: Option<u32>, height: Option<u32>) -> Accepts {
    Accepts::Video { pixel_format: name.map(Into::into), width, height }
}

/// The frame that a converting subscriber gets for `picture`, and how many it has converted.
pub fn delivered(
    picture: &Picture,
    allocator: Allocator,
    metas: Vec<Meta>,
    accepts: Accepts,
) -> Result<(Frame, u64)> {
    let directory = tempfile::tempdir().unwrap();
    let address = directory.path().join("cam0").to_str().unwrap().parse().unwrap();
    let publisher = Publisher::bind(&address, Default::default()).unwrap();
    let stream = allocator.context().map(cudaipc::cuda::Stream::default_of);
    let lease = Pool::for_format(allocator, &picture.format).lease().unwrap();
    let from = View::new(Pointer::Host(picture.bytes.as_ptr() as usize), &picture.layout);
    let to = View::new(lease.region().start(), lease.layout());
    // SAFETY: both hold the planes until the copy has ended.
    unsafe { cudaipc::copy(&from, &to, picture.format.extents(), stream.as_ref()) }.unwrap();
    stream.iter().for_each(|stream| stream.synchronize().unwrap());

    let outgoing = Outgoing::leased(Arc::new(picture.format.clone()), lease).with_metas(metas);
    publisher.publish(outgoing).unwrap();
    let options = SubscriberOptions { accepts, ..Default::default() };
    let mut subscriber = Subscriber::new(&address, options).unwrap();
    convert_for(&mut subscriber);
    let frame = subscriber.next_frame(Some(Duration::from_secs(60)))?.unwrap();
    let converted = subscriber.copies().iter().find(|(reason, _)| *reason == "convert");
    Ok((frame, converted.map_or(0, |(_, count)| count)))
}

fn boxed<T: Into<Value>>(name: &str, rectangle: [T; 4]) -> Meta {
    let fields = ["x", "y", "width", "height"].into_iter().zip(rectangle);
    fields.fold(Meta::new(name), |meta, (name, value)| meta.with(name, value))
}

#[test]
fn a_frame_that_fits_is_lent_and_any_other_is_converted_and_counted() {
    let picture = Picture::noise(video("NV12", [64, 36], ""), 0);
    let get = |accepts| delivered(&picture, Allocator::host(), Vec::new(), accepts).unwrap();

    let (frame, copies) = get(wanted(Some("NV12"), Some(64), None));
    assert_eq!((frame.is_copy(), copies), (false, 0));

    for (accepts, name, size) in [
        (wanted(Some("BGR"), None, None), "BGR", [64, 36]),
        (wanted(None, Some(32), None), "NV12", [32, 18]),
        (wanted(Some("GRAY8"), Some(10), Some(10)), "GRAY8", [10, 10]),
    ] {
        let (frame, copies) = get(accepts);
        let got = frame.format().as_video().unwrap();
        assert_eq!((got.pixel_format.as_str(), [got.width, got.height]), (name, size));
        assert_eq!((frame.is_copy(), copies), (true, 1));
        let expected = picture.converted(Format::clone(frame.format()), 0, false);
        assert_eq!(frame.to_vec().unwrap(), expected.bytes);
    }
}

#[test]
fn boxes_follow_the_crop_and_the_scaling() {
    let picture = Picture::noise(video("NV12", [64, 36], ""), 0);
    let analytics =
        |it: Meta| Meta::new("analytics").with("detections", vec![Value::Map(it.fields)]);
    let metas = vec![
        boxed("crop", [16, 4, 32, 32]),
        boxed("region-of-interest", [20, 12, 8, 16]),
        analytics(boxed("", [17.0, 4.0, 3.0, 2.0])),
        boxed("custom", [1, 2, 3, 4]),
    ];
    let accepts = wanted(None, Some(16), Some(8));
    let (frame, _) = delivered(&picture, Allocator::host(), metas, accepts).unwrap();
    let expected = [
        boxed("region-of-interest", [2, 2, 4, 4]),
        analytics(boxed("", [0.5, 0.0, 1.5, 0.5])),
        boxed("custom", [1, 2, 3, 4]),
    ];
    assert_eq!(frame.metas(), expected);
}

#[test]
fn a_format_that_cannot_be_written_is_still_refused() {
    let picture = Picture::noise(video("NV12", [8, 8], ""), 0);
    let accepts = wanted(Some("P010_10LE"), None, None);
    assert_says(delivered(&picture, Allocator::host(), Vec::new(), accepts), "P010_10LE");
}
