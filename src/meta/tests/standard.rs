use gst_video::{VideoCaptionMeta, VideoCropMeta, VideoRegionOfInterestMeta, VideoTimeCodeMeta};

use super::*;

#[test]
fn metas_about_memory_are_skipped_in_silence_and_without_allocating() {
    let mut buffer = picture();
    gst::ParentBufferMeta::add(buffer.make_mut(), &gst::Buffer::new());
    let (metas, left) = sent(&buffer);
    assert_eq!((metas.capacity(), left.len()), (0, 0));
}

#[test]
fn a_meta_that_cannot_cross_is_named() {
    let mut buffer = picture();
    gst_video::VideoOverlayCompositionMeta::add(buffer.make_mut(), &overlay());
    assert_eq!(sent(&buffer), (vec![], vec!["GstVideoOverlayCompositionMeta".into()]));
}

fn overlay() -> gst_video::VideoOverlayComposition {
    let mut pixels = gst::Buffer::with_size(4).unwrap();
    let (flags, format) = (gst_video::VideoFrameFlags::empty(), gst_video::VideoFormat::Bgra);
    gst_video::VideoMeta::add(pixels.make_mut(), flags, format, 1, 1).unwrap();
    let flags = gst_video::VideoOverlayFormatFlags::empty();
    let rectangle = gst_video::VideoOverlayRectangle::new_raw(&pixels, 0, 0, 1, 1, flags);
    gst_video::VideoOverlayComposition::new([&rectangle]).unwrap()
}

#[test]
fn a_region_keeps_its_ids_and_parameters() {
    let mut buffer = picture();
    let param = gst::Structure::builder("detection").field("confidence", 0.5).build();
    let mut region = VideoRegionOfInterestMeta::add(buffer.make_mut(), "face", (1, 2, 3, 4));
    region.set_id(7);
    region.set_parent_id(3);
    region.add_param(param.clone());

    let params = map([("detection", map([("confidence", 0.5.into())]))]);
    assert_eq!(sent(&buffer).0[0].get("params"), Some(&params));
    let buffer = crossed(&buffer);
    let region = buffer.meta::<VideoRegionOfInterestMeta>().unwrap();
    assert_eq!((region.roi_type(), region.rect()), ("face", (1, 2, 3, 4)));
    assert_eq!((region.id(), region.parent_id()), (7, 3));
    assert_eq!(region.params().collect::<Vec<_>>(), [param.as_ref()]);
}

#[test]
fn a_models_box_is_rounded_and_clipped_to_the_origin() {
    let meta = Meta::new("region-of-interest").with("x", -2.2).with("y", 0.6);
    let (buffer, _) = received(&[meta.with("width", 10).with("height", 4.0)]);
    assert_eq!(buffer.meta::<VideoRegionOfInterestMeta>().unwrap().rect(), (0, 1, 8, 4));
}

#[test]
fn a_timecode_keeps_its_flags_and_daily_jam() {
    let mut buffer = picture();
    let jam = glib::DateTime::from_iso8601("2024-02-29T01:02:03.25+05:30", None).unwrap();
    let flags = gst_video::VideoTimeCodeFlags::all();
    let fps = gst::Fraction::new(30000, 1001);
    let code = gst_video::ValidVideoTimeCode::new(fps, Some(&jam), flags, 1, 2, 3, 4, 2).unwrap();
    VideoTimeCodeMeta::add(buffer.make_mut(), &code);

    let far = crossed(&buffer).meta::<VideoTimeCodeMeta>().unwrap().tc();
    assert_eq!((far.flags(), far.latest_daily_jam(), far), (flags, Some(jam), code));
}

#[test]
fn crops_captions_and_reference_timestamps_cross() {
    let mut buffer = picture();
    let caps = gst::Caps::new_empty_simple("timestamp/x-cudaipc-original");
    let type_ = gst_video::VideoCaptionType::Cea708Raw;
    VideoCropMeta::add(buffer.make_mut(), (4, 8, 60, 40));
    VideoCaptionMeta::add(buffer.make_mut(), type_, &[0xfc, 0x80, 0x80]);
    gst::ReferenceTimestampMeta::add(buffer.make_mut(), &caps, gst::ClockTime::SECOND, None);

    let buffer = crossed(&buffer);
    assert_eq!(buffer.meta::<VideoCropMeta>().unwrap().rect(), (4, 8, 60, 40));
    let caption = buffer.meta::<VideoCaptionMeta>().unwrap();
    assert_eq!((caption.caption_type(), caption.data()), (type_, &[0xfc, 0x80, 0x80][..]));
    let time = buffer.meta::<gst::ReferenceTimestampMeta>().unwrap();
    assert_eq!((time.timestamp(), time.duration()), (gst::ClockTime::SECOND, None));
    assert_eq!(time.reference_owned(), caps);
}

#[test]
fn the_info_of_a_reference_timestamp_arrives_from_1_28_and_is_named_before() {
    let meta = Meta::new("reference-timestamp").with("reference", "a/b").with("timestamp", 1);
    let meta = meta.with("duration", 2).with("info", map([("synced", true.into())]));
    let (buffer, left) = received(std::slice::from_ref(&meta));
    if gst::version() >= (1, 28, 0, 0) {
        assert_eq!(sent(&buffer).0, [meta]);
    } else {
        assert_eq!(left, ["reference-timestamp.info"]);
    }
}

#[test]
fn detections_become_regions_where_there_is_no_analytics_library() {
    let meta = Meta::new("analytics")
        .with("detections", list([detection(4, std::f32::consts::FRAC_PI_2)]))
        .with("tracks", list([map([("track_id", 9.into())])]));
    let (mut buffer, mut left) = (picture(), Vec::new());
    let graph =
        crate::meta::analytics::Graph::from_plain(&meta, &mut |name| panic!("{name}")).unwrap();
    let left_behind = &mut |name: &str| left.push(name.to_owned());
    crate::meta::analytics::apply_as_regions(&graph, buffer.make_mut(), left_behind);

    let region = buffer.meta::<VideoRegionOfInterestMeta>().unwrap();
    assert_eq!((region.roi_type(), region.id(), region.rect()), ("car", 4, (20, 10, 10, 30)));
    assert_eq!(region.param("detection").unwrap().get("confidence"), Ok(0.5));
    assert_eq!(left, ["analytics.tracks"]);
}

#[test]
fn sei_user_data_arrives_from_1_22_and_is_named_before() {
    let meta = Meta::new("sei-user-data").with("uuid", &[7u8; 16][..]).with("data", &b"x264"[..]);
    let (buffer, left) = received(std::slice::from_ref(&meta));
    if gst::version() >= (1, 22, 0, 0) {
        assert_eq!(sent(&buffer).0, [meta]);
    } else {
        assert_eq!(left, ["sei-user-data"]);
    }
}

#[test]
fn a_regions_label_is_its_type_and_its_other_fields_join_the_detection_parameter() {
    let detection = |meta: Meta| {
        let (buffer, left) = received(&[meta]);
        assert_eq!(left, [""; 0]);
        let region = buffer.meta::<gst_video::VideoRegionOfInterestMeta>().unwrap();
        assert_eq!(region.params().count(), 1);
        (region.roi_type().to_string(), region.param("detection").unwrap().to_owned())
    };
    let region = || boxed("region-of-interest", [1, 2, 3, 4]);
    let (type_, param) = detection(region().with("label", "car").with("confidence", 0.5));
    assert_eq!((&*type_, param.get("confidence"), param.n_fields()), ("car", Ok(0.5), 1));

    let params = map([("detection", map([("class_id", 7.into())]))]);
    let both = region().with("type", "plate").with("label", "AB 12").with("params", params);
    let (type_, param) = detection(both);
    assert_eq!((&*type_, param.get("label"), param.get("class_id")), ("plate", Ok("AB 12"), Ok(7)));

    // This one cannot be interned, like any new label once the allowance is used up.
    let long = "x".repeat(300);
    let (type_, param) = detection(region().with("type", long.as_str()));
    assert_eq!((&*type_, param.get("label")), ("", Ok(long)));
}

#[test]
fn a_missing_or_unknown_field_is_named() {
    let left = |meta| received(&[meta]).1;
    let short = Meta::new("region-of-interest").with("x", 0).with("y", 0).with("w", 8).with("h", 8);
    assert_eq!(left(short), ["region-of-interest without the field width"]);
    assert_eq!(left(boxed("crop", [0, 0, 8, 8]).with("angle", 1)), ["crop.angle"]);
    let scored = Value::Map(boxed("", [0, 0, 8, 8]).with("score", 1).fields);
    let analytics = Meta::new("analytics").with("detections", list([scored]));
    assert_eq!(left(analytics), ["analytics.detections.score"]);
}

#[test]
fn the_times_of_tracks_are_converted() {
    let tracks = |first: u64| {
        let times =
            [("first_seen", first.into()), ("last_seen", Value::Null), ("track_id", 5.into())];
        [Meta::new("analytics").with("tracks", list([map(times)]))]
    };
    let mut metas = tracks(5);
    crate::meta::convert_times(&mut metas, |time| Some(time + 100));
    assert_eq!(metas, tracks(105));
}
