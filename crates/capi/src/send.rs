//! Publishing what is not in a loan: copies of frames, other media, results and tags.

use std::ffi::c_void;
use std::sync::Arc;

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::Supply;
use cudaipc::{Error, Event, Format, Media, Pointer, Result, View};

use crate::argument;
use crate::format::{self, cudaipc_format, cudaipc_plane};
use crate::frame::{self, cudaipc_frame};
use crate::frame_options::{Details, cudaipc_frame_options};
use crate::publisher::{State, cudaipc_publisher};
use crate::settings::cudaipc_location;
use crate::status::{cudaipc_status, guard};
use crate::value::{self, cudaipc_value};

impl State {
    /// `from` must hold planes of `format`, which are on the GPU if there is a `stream`.
    unsafe fn send(
        &self,
        format: Format,
        from: &View,
        stream: Option<Stream>,
        details: Details,
    ) -> Result<()> {
        let format = Arc::new(details.describe(format)?);
        let permit = self.publisher.reserve(None)?;
        let lease = self.lease(&format, stream.as_ref().map(Stream::context))?;
        // SAFETY: passed on to the caller.
        let frame = unsafe { Supply::copy_in(lease, &format, from, stream.as_ref(), ()) }?;
        self.publisher.count_copy("send");
        permit.publish(details.give_to(frame)?).map(drop)
    }

    fn send_media(&self, bytes: &[u8], details: Details) -> Result<()> {
        let kept = details.like.as_ref().and_then(|like| like.format.as_media().cloned());
        let media = details.caps.map(Media::new).transpose()?.or(kept).ok_or_else(|| {
            Error::Invalid("media needs caps in its options, or a buffer of media as like".into())
        })?;
        let permit = self.publisher.reserve(None)?;
        let frame = self.supply.media(&media, bytes, details.timing)?;
        self.publisher.count_copy("send");
        permit.publish(details.give_to(frame)?).map(drop)
    }
}

/// Publishes a copy of a frame. Of each of its planes, only `data` and `pitch` are read, and a zero
/// pitch means no padding. On the GPU the copy is queued on the stream in `options`, so later work
/// there may overwrite the frame; on the host it has ended on return. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_send(
    publisher: *mut cudaipc_publisher,
    format: *const cudaipc_format,
    location: cudaipc_location,
    planes: *const cudaipc_plane,
    plane_count: u32,
    options: *const cudaipc_frame_options,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, and the planes hold the format, as the header asks.
    guard(|| unsafe {
        let publisher = State::of(publisher)?;
        let (format, writer) = (format::read(format)?, publisher.writer(location)?);
        let planes = argument::array(planes, plane_count as usize, "planes")?;
        let (from, given) = (view(&format, planes, writer.as_ref())?, argument::read(options)?);
        publisher.send(format, &from, given.stream(writer.as_ref()), given.details()?)
    })
}

/// Publishes a copy of a received frame of any kind, which is `like` it. On the GPU the copy is queued
/// on the stream in `options`, so release the frame on that stream. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_send_frame(
    publisher: *mut cudaipc_publisher,
    frame: *const cudaipc_frame,
    options: *const cudaipc_frame_options,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks, and a frame holds its format.
    guard(|| unsafe {
        let (publisher, mut given) = (State::of(publisher)?, argument::read(options)?);
        if given.like.is_null() {
            given.like = frame;
        }
        let (frame, mut details) = (frame::held(frame)?, given.details()?);
        if !frame.wait_until_complete() {
            return Err(Error::Invalid("the frame is incomplete; release it unsent".into()));
        }
        let (format, from) = (frame.format(), View::new(frame.start(), frame.layout()));
        if let Some((media, region)) = format.as_media().zip(frame.bytes()) {
            let (offset, size) = (frame.layout().planes()[0].offset, format.extents()[0].row_bytes);
            details.caps.get_or_insert(media.caps());
            return publisher.send_media(&region[offset..][..size], details);
        }
        // Caps that are given outrank the frame's own, which `like` then adds.
        let format = match format.as_video().filter(|_| details.caps.is_some()) {
            Some(video) => Format::video(&video.pixel_format, video.width, video.height)?,
            None => Format::clone(format),
        };
        publisher.send(format, &from, given.stream(frame.context()), details)
    })
}

/// Publishes a copy of `size` bytes of sound, encoded video or other media, from and to host memory.
/// `options` must have its `caps`, or be `like` a buffer that has them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_send_media(
    publisher: *mut cudaipc_publisher,
    data: *const c_void,
    size: usize,
    options: *const cudaipc_frame_options,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let bytes = argument::array(data.cast(), size, "data")?;
        State::of(publisher)?.send_media(bytes, argument::read(options)?.details()?)
    })
}

/// Publishes `count` metas, with no pixels, as the results for a frame that has not been released.
/// Their boxes are in that frame's pixels. Send even none, so that nobody waits for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_send_results(
    publisher: *mut cudaipc_publisher,
    frame: *const cudaipc_frame,
    metas: *const cudaipc_value,
    count: usize,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let State { publisher, supply, .. } = State::of(publisher)?;
        let results = supply.results(frame::held(frame)?, value::read_metas(metas, count)?)?;
        publisher.publish(results).map(drop)
    })
}

/// Replaces the stream's tags with `count` values that have GStreamer's names, such as "title". Each
/// is text, a number or a truth value. Late joiners get them too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_set_tags(
    publisher: *mut cudaipc_publisher,
    tags: *const cudaipc_value,
    count: usize,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let tags = value::read_named(argument::array(tags, count, "tags")?)?;
        State::of(publisher)?.publisher.send_event(Event::tags(&tags)?)
    })
}

fn view(format: &Format, planes: &[cudaipc_plane], gpu: Option<&Context>) -> Result<View> {
    let extents = format.extents();
    if planes.len() != extents.len() {
        let (needed, given) = (extents.len(), planes.len());
        return Err(Error::Invalid(format!("{format} has {needed} planes, not {given}")));
    }
    let checked = planes.iter().zip(extents).map(|(plane, extent)| {
        let (address, row_bytes) = (plane.data as usize, extent.row_bytes);
        let pitch = if plane.pitch == 0 { row_bytes } else { plane.pitch };
        if address == 0 && row_bytes != 0 {
            Err(argument::null("a plane's data"))
        } else if pitch < row_bytes {
            Err(Error::Invalid(format!(
                "a pitch of {pitch} is less than a row of {row_bytes} bytes"
            )))
        } else if gpu.is_some() {
            Ok((Pointer::Device(address as u64), pitch))
        } else {
            Ok((Pointer::Host(address), pitch))
        }
    });
    checked.collect()
}
