//! What a publisher gives a frame beside its pixels.

use std::ffi::{c_char, c_void};

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::Original;
use cudaipc::{Format, Meta, Outgoing, Result, Timing};

use crate::argument;
use crate::frame::{self, cudaipc_frame};
use crate::value::{self, cudaipc_value};

/// The flag of a buffer that holds a stream's headers.
pub const CUDAIPC_FLAG_HEADER: u32 = 1 << 10;
/// The flag of a buffer that is no key frame: it cannot be decoded without those before it.
pub const CUDAIPC_FLAG_DELTA_UNIT: u32 = 1 << 13;
const _: () = assert!(CUDAIPC_FLAG_HEADER == Timing::HEADER);
const _: () = assert!(CUDAIPC_FLAG_DELTA_UNIT == Timing::DELTA_UNIT);

/// What goes with one frame.
#[repr(C)]
pub struct cudaipc_frame_options {
    /// sizeof(cudaipc_frame_options)
    pub size: usize,
    /// The stream whose queued work writes a frame on the GPU. Subscribers wait for that work, and the
    /// publisher does not.
    pub stream: *mut c_void,
    /// Whether the frame has a presentation timestamp.
    pub has_pts: bool,
    /// Its presentation timestamp.
    pub pts_ns: u64,
    /// How long it lasts, or zero if that is unknown.
    pub duration_ns: u64,
    /// Its metas, each a named map, or null. They are copied.
    pub metas: *const cudaipc_value,
    /// The length of `metas`.
    pub meta_count: usize,
    /// The received frame that it was made of, or null. It gets that frame's id, tags, caps, times,
    /// flags and metas, with boxes scaled to its own size. The other options override those.
    pub like: *const cudaipc_frame,
    /// GStreamer caps, or null. A picture takes all from them but its pixel format and size, and its
    /// rate if it has one.
    pub caps: *const c_char,
    /// GStreamer's buffer flags, such as CUDAIPC_FLAG_DELTA_UNIT.
    pub flags: u32,
    /// Whether zero `flags` override those of `like`.
    pub has_flags: bool,
    /// Whether `metas` replace all those of `like`, and not only those of the same names.
    pub replace_metas: bool,
    /// Whether the frame has a decoding timestamp.
    pub has_dts: bool,
    /// Its decoding timestamp.
    pub dts_ns: u64,
}

impl cudaipc_frame_options {
    pub(crate) unsafe fn stream(&self, writer: Option<&Context>) -> Option<Stream> {
        // SAFETY: the stream is of that context, and is not used after the call that it was given to.
        writer.map(|context| unsafe { Stream::from_raw(context, self.stream) })
    }

    pub(crate) unsafe fn details<'a>(&self) -> Result<Details<'a>> {
        // SAFETY: each pointer is null or valid, as the header asks.
        let (like, caps, metas) = unsafe {
            (
                (!self.like.is_null()).then(|| frame::held(self.like)).transpose()?,
                argument::text(self.caps, "caps")?,
                value::read_metas(self.metas, self.meta_count)?,
            )
        };
        let like = like.map(Original::of).map(|mut like| {
            like.metas
                .retain(|kept| !self.replace_metas && metas.iter().all(|it| it.name != kept.name));
            if self.has_pts && like.timing.pts != Some(self.pts_ns) {
                like.forget_times();
            }
            like
        });
        let kept = like.as_ref().map(|it| it.timing).unwrap_or_default();
        let timing = Timing {
            pts: self.has_pts.then_some(self.pts_ns).or(kept.pts),
            dts: self.has_dts.then_some(self.dts_ns).or(kept.dts),
            duration: (self.duration_ns != 0).then_some(self.duration_ns).or(kept.duration),
            flags: if self.has_flags || self.flags != 0 { self.flags } else { kept.flags },
            ..kept
        };
        Ok(Details { like, caps, timing, metas })
    }
}

/// The options, once they have been read.
pub(crate) struct Details<'a> {
    pub like: Option<Original>,
    pub caps: Option<&'a str>,
    pub timing: Timing,
    metas: Vec<Meta>,
}

impl Details<'_> {
    pub fn describe(&self, format: Format) -> Result<Format> {
        match self.caps {
            Some(caps) => format.with_caps(caps),
            None => Ok(format),
        }
    }

    pub fn give_to(self, frame: Outgoing) -> Result<Outgoing> {
        let mut frame = self.like.into_iter().try_fold(frame, Outgoing::like_original)?;
        frame.metas_mut().extend(self.metas);
        Ok(frame.with_timing(self.timing))
    }
}
