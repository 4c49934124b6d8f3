//! `GstAudioMeta`, from GStreamer 1.16, which says where the channels of planar audio lie.

use std::ptr::NonNull;

use glib::translate::ToGlibPtr;
use gst_audio::AudioInfo;
use gst_audio::ffi::{GstAudioInfo, GstAudioMeta};

use crate::runtime::functions;

pub const API: &str = "GstAudioMetaAPI";

functions! {
    Api in AUDIO {
        fn gst_buffer_add_audio_meta(
            *mut gst::ffi::GstBuffer, *const GstAudioInfo, usize, *mut usize,
        ) -> *mut GstAudioMeta;
    }
}

/// Says that the channels fill the buffer one after another. With no such meta, that is assumed.
pub fn describe_packed(buffer: &mut gst::BufferRef, info: &AudioInfo) {
    let (samples, offsets) = (buffer.size() / info.bpf() as usize, std::ptr::null_mut());
    if let Some(api) = Api::get() {
        let (buffer, info) = (buffer.as_mut_ptr(), info.to_glib_none());
        // SAFETY: the buffer is writable, and holds that many samples of each channel.
        unsafe { (api.gst_buffer_add_audio_meta)(buffer, info.0, samples, offsets) };
    }
}

/// The bytes of the buffer that each channel takes, if a meta says so.
pub fn channels(buffer: &gst::BufferRef) -> Option<Vec<std::ops::Range<usize>>> {
    let meta = buffer.iter_meta::<gst::Meta>().find(|meta| meta.api().name() == API)?;
    // SAFETY: a meta of that API is such a struct, whose offsets are null or one for each channel.
    unsafe {
        let GstAudioMeta { info, samples, offsets, .. } = &*meta.as_ptr().cast();
        let bytes = samples * info.bpf.checked_div(info.channels)? as usize;
        let offsets =
            std::slice::from_raw_parts(NonNull::new(*offsets)?.as_ptr(), info.channels as usize);
        Some(offsets.iter().map(|&start| start..start.saturating_add(bytes)).collect())
    }
}
