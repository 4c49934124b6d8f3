use std::ffi::c_void;
use std::ptr;

use libloading::Library;

use super::*;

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
fn buffer_with_frames(frames: u32) -> gst::Buffer {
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
    let buffer = crossed(&buffer_with_frames(1));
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
    assert_eq!(sent(&buffer_with_frames(2)), (vec![], vec!["NvDsMeta".into()]));
}
