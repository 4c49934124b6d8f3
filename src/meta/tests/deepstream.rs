use std::ffi::c_void;
use std::ptr;

use libloading::Library;

use super::*;
use crate::meta::deepstream::{Placement, attach};

type Pointer = *mut c_void;

/// Calls a function of DeepStream's by its signature.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {
        $library
            .get::<unsafe extern "C" fn($($type),*) $(-> $result)?>(stringify!($name))
            .unwrap()($($argument),*)
    };
}

/// # Safety
///
/// `offset` is that of a `T` in the struct at `base`.
unsafe fn set<T>(base: Pointer, offset: usize, value: T) {
    // SAFETY: as the caller promises.
    unsafe { base.byte_add(offset).cast::<T>().write(value) }
}

/// A buffer whose frames each hold a tracked car with an untracked plate, made by the real
/// libraries.
fn buffer_with_frames(frames: u32, is_classified: bool) -> gst::Buffer {
    let mut buffer = picture();
    // SAFETY: the signatures and offsets are those of `nvdsmeta.h` and `gstnvdsmeta.h`, and the
    // library is never unloaded.
    unsafe {
        let nvds = Box::leak(Box::new(Library::new("libnvdsgst_meta.so").unwrap()));
        let batch = call!(nvds, nvds_create_batch_meta(frames => u32) -> Pointer);
        for _ in 0..frames {
            let frame = call!(nvds, nvds_acquire_frame_meta_from_pool(batch => Pointer) -> Pointer);
            call!(nvds, nvds_add_frame_meta_to_batch(batch => Pointer, frame => Pointer));
            set(frame, 48, 120i32);
            set(frame, 64, 99u64);
            set(frame, 72, 3u32);
            let mut parent = ptr::null_mut();
            for (label, track) in [(*b"car\0\0\0", 77), (*b"plate\0", u64::MAX)] {
                let object =
                    call!(nvds, nvds_acquire_obj_meta_from_pool(batch => Pointer) -> Pointer);
                set(object, 48, [1i32, 2]);
                set(object, 56, track);
                set(object, 96, 0.5f32);
                set(object, 104, [1.0f32, 2.2, 29.8, 40.0]);
                set(object, 344, label);
                call!(nvds, nvds_add_obj_meta_to_frame(
                    frame => Pointer, object => Pointer, parent => Pointer
                ));
                if is_classified {
                    let class = call!(nvds,
                        nvds_acquire_classifier_meta_from_pool(batch => Pointer) -> Pointer);
                    let label = call!(nvds,
                        nvds_acquire_label_info_meta_from_pool(batch => Pointer) -> Pointer);
                    set(class, 44, 4i32);
                    set(label, 44, *b"red\0");
                    set(label, 184, [6u32, 1]);
                    set(label, 192, 0.25f32);
                    call!(nvds,
                        nvds_add_label_info_meta_to_classifier(class => Pointer, label => Pointer));
                    call!(nvds,
                        nvds_add_classifier_meta_to_object(object => Pointer, class => Pointer));
                }
                parent = object;
            }
        }
        let copy = *nvds.get::<Pointer>("nvds_batch_meta_copy_func").unwrap();
        let release = *nvds.get::<Pointer>("nvds_batch_meta_release_func").unwrap();
        let meta = call!(nvds, gst_buffer_add_nvds_meta(
            buffer.make_mut().as_mut_ptr().cast() => Pointer,
            batch => Pointer,
            ptr::null_mut() => Pointer,
            copy => Pointer,
            release => Pointer
        ) -> Pointer);
        set(meta, 32, 4097i32);
        let raw = buffer.as_mut_ptr().cast();
        let found = call!(nvds, gst_buffer_get_nvds_batch_meta(raw => Pointer) -> Pointer);
        assert_eq!(found, batch);
    }
    buffer
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn a_frame_and_its_objects_become_ordinary_metas() {
    let buffer = crossed(&buffer_with_frames(1, false));
    let frame = Meta::new("deepstream-frame")
        .with("source_id", typed("guint", 3))
        .with("frame_number", 120)
        .with("ntp_timestamp", typed("guint64", 99));
    assert_eq!(sent(&buffer).0[0], frame);

    let regions = || buffer.iter_meta::<gst_video::VideoRegionOfInterestMeta>();
    let [car, plate] =
        ["car", "plate"].map(|label| regions().find(|r| r.roi_type() == label).unwrap());
    assert_eq!((car.rect(), car.parent_id(), plate.parent_id()), ((1, 2, 30, 40), -1, car.id()));
    let expected = "detection, class_id=2, confidence=0.5, component_id=1, track_id=(guint64)77";
    assert_eq!(
        car.param("detection").unwrap().to_owned(),
        expected.parse::<gst::Structure>().unwrap()
    );
    assert!(!plate.param("detection").unwrap().has_field("track_id"));
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn a_batch_of_several_frames_is_named() {
    assert_eq!(sent(&buffer_with_frames(2, false)), (vec![], vec!["NvDsMeta".into()]));
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn classifier_results_become_a_parameter_of_their_region() {
    let buffer = crossed(&buffer_with_frames(1, true));
    let region = buffer.meta::<gst_video::VideoRegionOfInterestMeta>().unwrap();
    let expected = "classification, labels=<red>, confidences=<0.25>, class_ids=<6>, \
                    label_ids=<1>, component_ids=<4>";
    let expected: gst::Structure = expected.parse().unwrap();
    assert_eq!(region.param("classification").unwrap().to_owned(), expected);
}

/// What a sink finds on a buffer that has only the batch meta for `metas`, and what was left behind.
fn through_batch_meta(metas: &[Meta]) -> (Vec<Meta>, Vec<String>) {
    let (mut buffer, mut left) = (picture(), Vec::new());
    let placement =
        Placement { pad_index: None, number: 0, size: [64, 48], in_batch: [0.0, 0.0, 64.0, 48.0] };
    let left_behind = &mut |name: &str| left.push(name.to_owned());
    attach(buffer.make_mut(), metas, <_>::default(), &placement, left_behind).unwrap();
    let (metas, left_at_sink) = sent(&buffer);
    assert_eq!(left_at_sink, [""; 0]);
    // A copy has to survive its original, with our own user meta.
    let copy = buffer.copy_deep().unwrap();
    drop(buffer);
    assert_eq!(sent(&copy).0.len(), metas.len());
    (metas, left)
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn objects_and_their_classes_come_back_as_they_were() {
    let (metas, _) = sent(&buffer_with_frames(1, true));
    assert_eq!(through_batch_meta(&metas), (metas, vec![]));
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn analytics_become_objects_with_their_tracks_classes_and_parents() {
    let classes = |id: u32, label: &str| {
        map([("id", id.into()), ("labels", list([label])), ("confidences", list([0.5]))])
    };
    let analytics = Meta::new("analytics")
        .with("detections", list([detection(0, 0.0), detection(1, 0.0)]))
        .with("classes", list([classes(2, "red"), classes(3, "night")]))
        .with("tracks", list([map([("id", 4.into()), ("track_id", 9.into())])]))
        .with(
            "relations",
            list([
                relation(0, 1, "contains"),
                relation(1, 2, "relates-to"),
                relation(4, 0, "relates-to"),
            ]),
        );
    let (metas, left) = through_batch_meta(&[analytics]);
    let [_, whole, part, scene] = &metas[..] else { panic!("{metas:?}") };
    let says = |meta: &Meta, word| format!("{meta:?}").contains(word);
    assert!(left.is_empty() && says(whole, "track_id") && !says(whole, "classification"));
    assert!(says(part, "red") && part.get("parent_id") == whole.get("id"));
    assert!(says(scene, "night") && scene.get("width") == Some(&64.into()));
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn a_peers_objects_are_bounded() {
    let region = |id: i32, parent: i32| {
        boxed("region-of-interest", [1, 2, 3, 4]).with("id", id).with("parent_id", parent)
    };
    let classified = |lists| region(2, -1).with("params", map([("classification", lists)]));
    let mut metas = vec![
        region(0, 1).with("type", "é".repeat(100)),
        region(1, 0),
        classified(map([("labels", list(["a"; 65]))])),
        classified(map([("labels", list(["a"])), ("confidences", list([0.5, 0.5]))])),
    ];
    metas.resize(4097, region(3, 3));
    let (metas, left) = through_batch_meta(&metas);
    assert_eq!((metas.len(), metas[1].get("type")), (4097, Some(&"é".repeat(63).into())));
    let parents = Vec::from_iter([1, 2, 5].map(|at| metas[at].get("parent_id").unwrap().clone()));
    assert_eq!(parents, [-1, 0, -1].map(Value::from));
    for (name, words) in left.iter().zip(["past 64", "one length", "past 4096"]) {
        assert!(name.contains(words) && left.len() == 3, "{left:?}");
    }
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn an_object_that_only_gets_another_label_or_confidence_goes_on_as_changed() {
    let labels = map([("labels", list(["red".repeat(50).as_str()]))]);
    let car = boxed("region-of-interest", [1, 2, 3, 4]).with("type", "car").with("id", 41);
    let metas = [car.with("params", map([("classification", labels)]))];
    let placement =
        Placement { pad_index: None, number: 0, size: [64, 48], in_batch: [0.0, 0.0, 64.0, 48.0] };
    // What a sink finds once those bytes of the object have been changed.
    let after = |offset: usize, bytes: [u8; 4]| {
        let (mut buffer, left_behind) = (picture(), &mut |name: &str| panic!("{name}"));
        crate::meta::apply(&metas, buffer.make_mut(), left_behind);
        attach(buffer.make_mut(), &metas, <_>::default(), &placement, left_behind).unwrap();
        // SAFETY: the signature and the offsets are those of the headers.
        unsafe {
            let (nvds, raw) = (Library::new("libnvdsgst_meta.so").unwrap(), buffer.as_mut_ptr());
            let batch =
                call!(nvds, gst_buffer_get_nvds_batch_meta(raw.cast() => Pointer) -> Pointer);
            let first = |at: Pointer| (**at.cast::<*const glib::ffi::GList>()).data;
            set(first(first(batch.byte_add(96)).byte_add(104)), offset, bytes);
        }
        let mut regions = sent(&buffer.copy_deep().unwrap()).0;
        regions.retain(|it| it.name == "region-of-interest");
        let [region] = regions.try_into().unwrap();
        region
    };
    assert_eq!(after(344, *b"car\0").get("id"), Some(&41.into()));
    assert_eq!(after(344, *b"van\0").get("type"), Some(&"van".into()));
    assert!(format!("{:?}", after(96, 0.125f32.to_ne_bytes())).contains("0.125"));
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn no_box_has_a_negative_size() {
    let region = Meta::new("region-of-interest").with("x", 5.9).with("y", 5).with("height", 2);
    let mut buffer = picture();
    let in_batch = [0.0, 0.0, 640.0, 480.0];
    let placement = Placement { pad_index: None, number: 0, size: [64, 48], in_batch };
    let metas = [region.with("width", -0.4)];
    attach(buffer.make_mut(), &metas, <_>::default(), &placement, &mut |_| {}).unwrap();
    assert_eq!(sent(&buffer).0[1].get("width"), Some(&0.into()));
}
