//! Finding the planes of a buffer.

use cudaipc::{Pointer, View};
use gst_video::prelude::*;
use gst_video::{VideoFrameRef, VideoMeta};

use super::gstcuda::CudaMemory;
use crate::bus::{Error, Result};
use crate::caps::VideoCaps;

/// The planes of a frame that is mapped for the CPU. They are valid for as long as it is.
pub fn host_view(frame: &impl VideoFrameExt, video: &VideoCaps) -> Result<View> {
    // SAFETY: the pointer is to the frame's own structure.
    let frame = unsafe { &*frame.as_ptr() };
    let starts = frame.data.iter().map(|start| Pointer::Host(*start as usize));
    checked(starts.zip(frame.info.stride), video)
}

/// Maps a buffer for the CPU to read, once sure that it holds the whole picture.
pub fn read<'a>(
    buffer: &'a gst::BufferRef,
    video: &VideoCaps,
) -> Result<VideoFrameRef<&'a gst::BufferRef>> {
    let too_small = || too_small(buffer, video);
    if let Some(meta) = buffer.meta::<VideoMeta>() {
        // GStreamer checks only that each plane begins inside the buffer.
        let describes_picture = meta.format() == video.info.format()
            && meta.width() >= video.info.width()
            && meta.height() >= video.info.field_height();
        if !describes_picture || !fits(meta.offset(), meta.stride(), buffer.size(), video) {
            return Err(too_small());
        }
    }
    VideoFrameRef::from_buffer_ref_readable(buffer, &video.info).map_err(|_| too_small())
}

/// The planes of a buffer's CUDA memory. They are valid for as long as that is.
pub fn cuda_view(
    buffer: &gst::BufferRef,
    memory: &CudaMemory,
    video: &VideoCaps,
    for_writing: bool,
) -> Result<View> {
    let meta = buffer.meta::<VideoMeta>();
    let (offsets, strides) = match &meta {
        Some(meta) => (meta.offset(), meta.stride()),
        None => (&memory.info.offset[..], &memory.info.stride[..]),
    };
    if !fits(offsets, strides, memory.memory.size, video) {
        return Err(too_small(buffer, video));
    }
    let start = Pointer::Device(memory.map(for_writing)?);
    checked(offsets.iter().map(|offset| start.plus(*offset)).zip(strides.iter().copied()), video)
}

fn fits(offsets: &[usize], strides: &[i32], size: usize, video: &VideoCaps) -> bool {
    let extents = video.format.extents();
    let planes = offsets.iter().zip(strides).take(extents.len());
    let planes =
        planes.map(|(&offset, &stride)| cudaipc::Plane { offset, stride: stride.max(0) as usize });
    cudaipc::Layout::new(planes).is_ok_and(|layout| layout.fits(extents, size))
}

fn too_small(buffer: &gst::BufferRef, video: &VideoCaps) -> Error {
    Error::Format(format!(
        "a buffer of {} bytes does not hold {} in top-down rows; check the caps and the video meta \
         that upstream gives it",
        buffer.size(),
        video.format
    ))
}

fn checked(planes: impl Iterator<Item = (Pointer, i32)>, video: &VideoCaps) -> Result<View> {
    let plane = |(start, stride): (Pointer, i32)| {
        let upside_down = |_| Error::Format("the rows are bottom-up; insert videoconvert".into());
        Ok((start, usize::try_from(stride).map_err(upside_down)?))
    };
    planes.take(video.format.extents().len()).map(plane).collect()
}
