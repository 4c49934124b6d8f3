//! A received frame.

use std::ffi::c_void;
use std::ptr;

use cudaipc::cuda::Stream;
use cudaipc::unstable::ProcessLocal;
use cudaipc::{Frame, Pointer, Readers, Result};

use crate::argument::{self, nanoseconds};
use crate::format::{self, CUDAIPC_MAX_PLANES, Described, cudaipc_format, cudaipc_plane};
use crate::settings::{self, CUDAIPC_LOCATION_GPU, CUDAIPC_LOCATION_HOST};
use crate::settings::{cudaipc_ipc_mode, cudaipc_location};
use crate::status::{cudaipc_status, guard};
use crate::value::{Storage, cudaipc_value};

/// Names a frame. Its first publisher gives it, and no other frame has it, even after a restart.
#[repr(C)]
pub struct cudaipc_frame_id {
    /// A random number for one run of that publisher.
    pub stream: u64,
    /// It rises with each frame of that run.
    pub number: u64,
}

/// A frame, which any stream of its context may read at once. It is READ-ONLY: a write crashes the
/// process, ends its CUDA context or changes what others see. It and all that it points to last
/// until it is released, whatever becomes of the subscriber or the publisher. Only the library makes
/// these, and later versions may add fields.
#[repr(C)]
pub struct cudaipc_frame {
    /// What it holds.
    pub format: *const cudaipc_format,
    /// Its planes, of which `plane_count` are in use.
    pub planes: [cudaipc_plane; CUDAIPC_MAX_PLANES],
    /// From 1 to CUDAIPC_MAX_PLANES.
    pub plane_count: u32,
    /// Which side can follow each plane's `data`.
    pub location: cudaipc_location,
    /// How it is shared.
    pub ipc_mode: cudaipc_ipc_mode,
    /// The number of its GPU in this process, or -1 on the host.
    pub device: i32,
    /// The CUcontext to read it in, or null on the host.
    pub context: *mut c_void,
    /// Its number among the frames of its publisher, from 0.
    pub sequence: u64,
    /// How many frames were missed just before it.
    pub dropped: u64,
    /// When it was published, in nanoseconds of CLOCK_MONOTONIC.
    pub published_ns: u64,
    /// Whether it has a presentation timestamp.
    pub has_pts: bool,
    /// Its presentation timestamp.
    pub pts_ns: u64,
    /// How long it lasts, or zero if that is unknown.
    pub duration_ns: u64,
    /// Its metas, each a named map. Names may repeat.
    pub metas: *const cudaipc_value,
    /// The length of `metas`.
    pub meta_count: usize,
    /// Whether it is the subscriber's own copy, which takes no place in `buffer_size`.
    pub is_copy: bool,
    /// Its id, which relays, conversions and filters keep.
    pub id: cudaipc_frame_id,
    /// GStreamer's buffer flags, such as CUDAIPC_FLAG_DELTA_UNIT.
    pub flags: u32,
    /// Whether it has a decoding timestamp.
    pub has_dts: bool,
    /// Its decoding timestamp.
    pub dts_ns: u64,
}

/// What a pointer to a `cudaipc_frame` really points to.
#[repr(C)]
struct Held {
    public: cudaipc_frame,
    frame: ProcessLocal<Frame>,
    format: Described,
    _metas: Storage,
}

pub(crate) unsafe fn held<'a>(frame: *const cudaipc_frame) -> Result<&'a Frame> {
    // SAFETY: every frame comes from `hand_out`.
    unsafe { argument::object(frame.cast::<Held>(), "frame") }?.frame.get()
}

pub(crate) fn hand_out(frame: Frame) -> *mut cudaipc_frame {
    let mut storage = Storage::default();
    let host_start = frame.bytes().map(|bytes| Pointer::Host(bytes.as_ptr() as usize));
    let (context, timing) = (frame.context(), frame.timing());
    let public = cudaipc_frame {
        format: ptr::null(),
        planes: format::planes(frame.format(), frame.layout(), frame.start(), host_start),
        plane_count: frame.layout().planes().len() as u32,
        location: if context.is_some() { CUDAIPC_LOCATION_GPU } else { CUDAIPC_LOCATION_HOST },
        ipc_mode: settings::ipc_mode(frame.memory()),
        device: context.map_or(-1, |context| context.device().ordinal() as i32),
        context: context.map_or(ptr::null_mut(), |context| context.as_raw()),
        sequence: frame.sequence(),
        dropped: frame.dropped(),
        published_ns: nanoseconds(frame.published()),
        has_pts: timing.pts.is_some(),
        pts_ns: timing.pts.unwrap_or(0),
        duration_ns: timing.duration.unwrap_or(0),
        meta_count: frame.metas().len(),
        metas: storage.metas(frame.metas()),
        is_copy: frame.is_copy(),
        id: cudaipc_frame_id { stream: frame.id().stream, number: frame.id().number },
        flags: timing.flags,
        has_dts: timing.dts.is_some(),
        dts_ns: timing.dts.unwrap_or(0),
    };
    let (format, frame) = (Described::new(frame.format()), ProcessLocal::new(frame));
    let held = Box::into_raw(Box::new(Held { public, frame, format, _metas: storage }));
    // SAFETY: it was just allocated, and does not move again.
    unsafe { (*held).public.format = &raw const (*held).format.public };
    held.cast()
}

/// Copies the frame to `size` bytes of host memory, plane after plane with no padding, and waits for
/// that. It needs the sum of each plane's `row_bytes * rows`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_frame_download(
    frame: *const cudaipc_frame,
    destination: *mut c_void,
    size: usize,
) -> cudaipc_status {
    guard(|| {
        if destination.is_null() && size > 0 {
            return Err(argument::null("destination"));
        }
        // SAFETY: the frame is null or valid, and the caller gives that many bytes.
        unsafe { held(frame)?.download(destination.cast(), size) }
    })
}

/// With CUDAIPC_WAIT_ON_GPU, waits for the publisher's write. It gives false if that was given up, and
/// what was made of the frame must then be discarded. Once a result of the frame is on the CPU, this
/// does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_frame_wait_until_complete(frame: *const cudaipc_frame) -> bool {
    // SAFETY: the frame is null or valid, as the header asks.
    unsafe { held(frame) }.is_ok_and(Frame::wait_until_complete)
}

/// Gives the frame back once the work now queued on `stream` has ended. It never blocks. The frame
/// may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_frame_release(frame: *const cudaipc_frame, stream: *mut c_void) {
    // SAFETY: passed on to the caller.
    unsafe { cudaipc_frame_release_after(frame, &stream, 1) }
}

/// As cudaipc_frame_release, for `count` streams. With none, the frame goes back at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_frame_release_after(
    frame: *const cudaipc_frame,
    streams: *const *mut c_void,
    count: usize,
) {
    if frame.is_null() {
        return;
    }
    // SAFETY: every frame comes from `hand_out`. The streams are not used after this call.
    guard(|| unsafe {
        let frame = Box::from_raw(frame.cast::<Held>().cast_mut()).frame;
        if let Some(mut frame) = frame.into_inner()
            && let Some(context) = frame.context()
        {
            // If the streams cannot be read, the frame waits for its whole context.
            let streams = argument::array(streams, count, "streams")?;
            let streams = streams.iter().map(|stream| Stream::from_raw(context, *stream));
            frame.set_readers(Readers::Streams(streams.collect()));
        }
        Ok(())
    });
}

/// As cudaipc_frame_release, for every stream of the frame's context. That breaks a graph capture that
/// is under way there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_frame_release_after_context(frame: *const cudaipc_frame) {
    // SAFETY: every frame comes from `hand_out`.
    unsafe { argument::free(frame.cast::<Held>().cast_mut()) }
}
