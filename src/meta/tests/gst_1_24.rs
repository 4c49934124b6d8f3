use std::ffi::{c_char, c_void};
use std::ptr;

use glib::ffi::{GType, gboolean};
use gst::ffi::{GstBuffer, GstMeta, GstMetaInfo};

use super::*;
use crate::runtime::functions;

#[test]
#[ignore = "needs GStreamer 1.24"]
fn detections_classes_tracks_and_relations_keep_their_ids() {
    let class =
        [("id", 0.into()), ("labels", list(["red", "blue"])), ("confidences", list([0.75, 0.25]))];
    let track = map([
        ("id", 2.into()),
        ("track_id", u64::MAX.into()),
        ("first_seen", 5.into()),
        ("last_seen", 9.into()),
        ("lost", true.into()),
    ]);
    let relations =
        [relation(1, 0, "contains"), relation(1, 0, "relates-to"), relation(3, 1, "is-part-of")];
    let meta = Meta::new("analytics")
        .with("detections", list([detection(1, 0.0), detection(3, 0.0)]))
        .with("classes", list([map(class)]))
        .with("tracks", list([track]))
        .with("relations", list(relations));
    let (buffer, _) = received(std::slice::from_ref(&meta));
    assert_eq!(sent(&crossed(&buffer)).0, [meta]);
}

#[test]
#[ignore = "needs GStreamer 1.24"]
fn a_rotated_box_stays_so_from_1_26_and_is_made_upright_before() {
    let detections = list([detection(0, std::f32::consts::FRAC_PI_2)]);
    let meta = Meta::new("analytics").with("detections", detections.clone());
    let (buffer, left) = received(&[meta.with("relations", list([relation(0, 0, "n-to-n")]))]);
    let far = sent(&buffer).0.remove(0);
    if gst::version() >= (1, 26, 0, 0) {
        assert_eq!((far.get("detections"), left), (Some(&detections), vec![]));
    } else {
        let boxes: Vec<crate::meta::fields::Fields> =
            crate::meta::fields::Fields::of(&far).required("detections").unwrap();
        assert_eq!(boxes[0].rectangle(), Some([20, 10, 10, 30]));
        assert_eq!(left, ["analytics.relations"]);
    }
}

#[test]
#[ignore = "needs GStreamer 1.24"]
fn analytics_with_an_invalid_entry_are_named_and_not_attached() {
    let class = map([("labels", list(["red", "blue"])), ("confidences", list([0.75]))]);
    let meta = Meta::new("analytics").with("detections", list([detection(0, 0.0)]));
    let (buffer, left) = received(&[meta.with("classes", list([class]))]);
    assert_eq!((buffer.iter_meta::<gst::Meta>().count(), left), (1, vec!["analytics".into()]));
}

#[test]
#[ignore = "needs GStreamer 1.24"]
fn the_largest_analytics_meta_crosses() {
    let meta = Meta::new("analytics")
        .with("detections", list((0..2048).map(|id| detection(id, 0.0))))
        .with("relations", list((0..16_384).map(|n| relation(n / 8, n % 8, "relates-to"))));
    let (buffer, left) = received(&[meta]);
    assert_eq!((sent(&buffer).0.len(), left), (1, vec![]));
}

functions! {
    Api in CORE {
        fn gst_meta_info_new(GType, *const c_char, usize) -> *mut Info;
        fn gst_meta_info_register(*mut Info) -> *const GstMetaInfo;
    }
}

/// `GstMetaInfo` as of 1.24.
#[repr(C)]
pub struct Info {
    api_type_and_size: [usize; 3],
    init: unsafe extern "C" fn(*mut GstMeta, *mut c_void, *mut GstBuffer) -> gboolean,
    free_and_transform: [usize; 2],
    serialize: unsafe extern "C" fn(*const Byte, *mut ByteArray, *mut u8) -> gboolean,
    deserialize:
        unsafe extern "C" fn(*const GstMetaInfo, *mut GstBuffer, *const u8, usize, u8) -> *mut Byte,
}

#[repr(C)]
struct ByteArray {
    data: *mut u8,
    len: usize,
    resize: unsafe extern "C" fn(*mut ByteArray, usize) -> gboolean,
}

/// A meta of one byte, which serializes itself as version 3.
#[repr(C)]
struct Byte(GstMeta, u8);

fn register_byte_meta() {
    unsafe extern "C" fn init(_: *mut GstMeta, _: *mut c_void, _: *mut GstBuffer) -> gboolean {
        1
    }
    unsafe extern "C" fn serialize(
        meta: *const Byte,
        out: *mut ByteArray,
        version: *mut u8,
    ) -> gboolean {
        // SAFETY: GStreamer passes live pointers, and the byte written is the one just added.
        unsafe {
            let at = (*out).len;
            ((*out).resize)(out, at + 1);
            (*out).len = at + 1;
            (*(*out).data.add(at), *version) = ((*meta).1, 3);
        }
        1
    }
    unsafe extern "C" fn deserialize(
        info: *const GstMetaInfo,
        buffer: *mut GstBuffer,
        data: *const u8,
        size: usize,
        version: u8,
    ) -> *mut Byte {
        if (size, version) != (1, 3) {
            return ptr::null_mut();
        }
        // SAFETY: GStreamer passes a writable buffer, this meta's info and `size` bytes.
        unsafe {
            let meta = gst::ffi::gst_buffer_add_meta(buffer, info, ptr::null_mut()).cast::<Byte>();
            (*meta).1 = *data;
            meta
        }
    }

    let api = Api::get().unwrap();
    // SAFETY: this is how a meta is registered, and the names are C strings.
    unsafe {
        let type_ =
            gst::ffi::gst_meta_api_type_register(c"ByteAPI".as_ptr(), [ptr::null()].as_mut_ptr());
        let info = (api.gst_meta_info_new)(type_, c"Byte".as_ptr(), size_of::<Byte>());
        ((*info).init, (*info).serialize, (*info).deserialize) = (init, serialize, deserialize);
        (api.gst_meta_info_register)(info);
    }
}

fn serialized(name: &str, version: u8, data: &[u8]) -> Meta {
    Meta::new("serialized").with("name", name).with("version", version).with("data", data)
}

#[test]
#[ignore = "needs GStreamer 1.24"]
fn a_meta_that_serializes_itself_crosses_as_it_is() {
    init();
    register_byte_meta();
    let (buffer, left) = received(&[serialized("Byte", 3, &[42]), serialized("Byte", 3, &[])]);
    assert_eq!(left, ["Byte"]);
    assert_eq!(sent(&crossed(&buffer)).0, [serialized("Byte", 3, &[42])]);
}

#[test]
#[ignore = "needs GStreamer 1.24"]
fn a_peer_cannot_reach_the_deserializers_that_trust_it() {
    Api::get().unwrap();
    received(&[Meta::new("registered")]);
    let timestamp = [&[0; 16][..], b"a/b\0"].concat();
    for (name, data) in [
        ("GstVideoMeta", &[0; 128][..]),
        ("GstReferenceTimestampMeta", &timestamp),
        ("registered", b"registered, a=(int)x;\0"),
        ("NoSuchMeta", b""),
    ] {
        assert_eq!(received(&[serialized(name, 0, data)]).1, [name]);
    }
}
