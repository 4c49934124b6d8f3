//! `GstVideoSEIUserDataUnregisteredMeta`, from 1.22, which the first frame of any x264 stream has.

use cudaipc::Meta;

use super::AnyMeta;
use super::fields::Fields;
use crate::runtime::functions;

pub const NAME: &str = "sei-user-data";

functions! {
    Sei in VIDEO {
        fn gst_buffer_add_video_sei_user_data_unregistered_meta(
            *mut gst::ffi::GstBuffer,
            *const [u8; 16],
            *const u8,
            usize,
        ) -> *mut UserData;
    }
}

#[repr(C)]
pub struct UserData {
    meta: gst::ffi::GstMeta,
    uuid: [u8; 16],
    data: *const u8,
    size: usize,
}

pub fn collect(meta: &AnyMeta) -> Option<Meta> {
    if meta.type_().name() != "GstVideoSEIUserDataUnregisteredMeta" {
        return None;
    }
    // SAFETY: the meta has that type, and owns `size` bytes of data.
    let (uuid, data) = unsafe {
        let meta = &*meta.as_ptr().cast::<UserData>();
        (&meta.uuid[..], (meta.size > 0).then(|| std::slice::from_raw_parts(meta.data, meta.size)))
    };
    Some(Meta::new(NAME).with("uuid", uuid).with("data", data.unwrap_or_default()))
}

pub fn apply(meta: &Meta, buffer: &mut gst::BufferRef) -> Option<()> {
    let fields = Fields::of(meta);
    let (uuid, data): (&[u8], &[u8]) = (fields.required("uuid")?, fields.required("data")?);
    let uuid: &[u8; 16] = uuid.try_into().ok()?;
    let add = Sei::get()?.gst_buffer_add_video_sei_user_data_unregistered_meta;
    let data = Some(data).filter(|data| !data.is_empty())?;
    // SAFETY: the buffer is writable, and the function copies the bytes.
    unsafe { add(buffer.as_mut_ptr(), uuid, data.as_ptr(), data.len()) };
    Some(())
}
