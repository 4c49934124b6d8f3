//! Turns a frame into a buffer in the memory that downstream asks for: lent, or else copied once.

use std::any::Any;
use std::sync::Arc;

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::unstable::surface::Release;
use cudaipc::unstable::{Route, Transfer, blocking_streams};
use cudaipc::{Allocator, Frame, Identity, Layout, Meta, Plane, Pool, Readers, View};
use cudaipc_convert::{PictureConverter, Source, picture_metas};
use gst::prelude::*;
use gst_video::VideoFrameRef;

use super::conversion;
use crate::bus::{CopyReason, Error, Result};
use crate::caps::{Feature, VideoCaps};
use crate::enums::IoMode;
use crate::memory::context::Contexts;
use crate::memory::gstcuda::{self, CudaContext, CudaMemory};
use crate::memory::surfaces::SurfacePool;
use crate::memory::wrappers::{Surface, WrapperCache};
use crate::memory::{mapped, nvmm};

pub const REQUESTED: CopyReason =
    CopyReason { name: "requested", explanation: "io-mode is copy. With auto, frames are lent" };
const CONVERT: CopyReason = CopyReason {
    name: "convert",
    explanation: "downstream takes another format or size than the publisher sends. Publish what it \
                  takes, or let it take what is published",
};
pub const WINDOW: CopyReason = CopyReason {
    name: "window-full",
    explanation: "downstream holds nearly all the frames that may be on loan. Raise buffer-size, \
                  or shorten the queues downstream",
};
const LAYOUT: CopyReason = CopyReason {
    name: "layout",
    explanation: "the frames have strides or plane offsets that downstream cannot be given. For \
                  system memory, use elements that support GstVideoMeta",
};
const DOWNLOAD: CopyReason = CopyReason {
    name: "download",
    explanation: "the frames are on a GPU, and downstream takes only system memory. Follow the \
                  source with an element that takes memory:CUDAMemory",
};
const UPLOAD: CopyReason = CopyReason {
    name: "upload",
    explanation: "the frames are in host memory, and downstream takes only GPU memory. Publish GPU \
                  frames, or set ipc-mode=pinned on the sink",
};
const OLD_GSTREAMER: CopyReason = CopyReason {
    name: "old-gstreamer",
    explanation: "GStreamer can use CUDA memory that it did not allocate only from 1.24 on",
};
const OTHER_CONTEXT: CopyReason = CopyReason {
    name: "other-context",
    explanation: "downstream uses another CUDA context than the frames were mapped in. Link the \
                  source before it starts",
};
const OTHER_GPU: CopyReason = CopyReason {
    name: Route::Peer.reason(),
    explanation: "cuda-device-id, or downstream's gpu-id, names another GPU than the frames are on",
};
const STAGED: CopyReason = CopyReason {
    name: Route::Staged.reason(),
    explanation: "cuda-device-id, or downstream's gpu-id, names another GPU than the frames are on. \
                  They go through host memory, since peer access between the two does not work",
};
const DRAWN_IN_PLACE: CopyReason = CopyReason {
    name: "nvmm",
    explanation: "DeepStream elements such as nvdsosd draw in place, even on read-only memory. If \
                  nothing downstream draws, set io-mode=import",
};
const SURFACE_ARRAY: CopyReason = CopyReason {
    name: "surface-array",
    explanation: "Jetson's elements take surface arrays, and shared frames are none. If downstream \
                  can use CUDA memory, as with compute-hw=GPU, set io-mode=import",
};

enum Target {
    System { has_video_meta: bool },
    Cuda(CudaContext),
    Nvmm(Context, Release),
    SurfaceArrays(Context),
}

impl Target {
    fn context(&self) -> Option<&Context> {
        match self {
            Self::System { .. } => None,
            Self::Cuda(context) => Some(&context.core),
            Self::Nvmm(context, _) | Self::SurfaceArrays(context) => Some(context),
        }
    }
}

/// Where copies go. It is made when the first is needed.
enum Spares {
    Buffers(gst::BufferPool),
    Regions(Pool),
    Surfaces(SurfacePool),
}

impl Drop for Spares {
    fn drop(&mut self) {
        if let Self::Buffers(pool) = self {
            let _ = pool.set_active(false);
        }
    }
}

pub struct Output {
    /// With the caps that downstream was given.
    video: VideoCaps,
    target: Target,
    mode: IoMode,
    spares: Option<Spares>,
    /// Present if the frames are not in those caps.
    converter: Option<PictureConverter>,
    transfer: Transfer,
    /// The last frame was copied.
    is_copying: bool,
}

impl Output {
    /// `device` is the GPU to give frames on, if that is decided. Downstream has the caps already.
    pub fn new(
        video: VideoCaps,
        mode: IoMode,
        converts: bool,
        pad: &gst::Pad,
        contexts: &Contexts,
        device: Option<Device>,
    ) -> Result<Self> {
        // Elements such as cudadownload also learn from this query what is downstream of them.
        let feature = video.feature;
        let mut query = gst::query::Allocation::new(Some(&video.caps), feature == Feature::Nvmm);
        let has_video_meta = pad.peer_query(&mut query)
            && query.find_allocation_meta::<gst_video::VideoMeta>().is_some();
        let target = match feature {
            Feature::System => Target::System { has_video_meta },
            Feature::Cuda => Target::Cuda(contexts.ensure(pad, device)?),
            Feature::Nvmm => {
                let context =
                    Context::primary(device.map_or_else(|| Device::with_ordinal(0), Ok)?)?;
                match video.caps.structure(0).and_then(|it| it.get(nvmm::MEMORY_TYPE).ok()) {
                    Some(nvmm::SURFACE_ARRAY) => Target::SurfaceArrays(context),
                    _ => Target::Nvmm(context, nvmm::release_downstream(&query)),
                }
            }
        };
        // videoscale and cudascale do not antialias either.
        let converter = converts.then(|| PictureConverter::new(false));
        let transfer = Transfer::default();
        Ok(Self { video, target, mode, spares: None, converter, transfer, is_copying: false })
    }

    /// The identity and the metas of the buffer that `frame` becomes.
    pub fn metas(&self, frame: &mut Frame) -> Result<(Identity, Vec<Meta>)> {
        if self.converter.is_none() {
            return Ok((frame.identity(), frame.take_metas()));
        }
        let size = [self.video.info.width(), self.video.info.height()];
        let identity = frame.identity().cropped(frame.format(), frame.metas());
        Ok((identity, picture_metas(&Source::from_frame(frame), frame.metas(), size)?))
    }

    /// The buffer for `frame`, and why it is a copy if it is one.
    pub fn buffer(&mut self, frame: Frame) -> Result<(gst::Buffer, [Option<CopyReason>; 2])> {
        let place = Place::of(&frame);
        let reason = match (self.mode, self.obstacle(&frame, &place)) {
            _ if self.converter.is_some() => Some(CONVERT),
            (IoMode::Import, Some(reason)) => return Err(reason.forbidden_by("io-mode is import")),
            (IoMode::Import, None) => None,
            (IoMode::Copy, _) => Some(REQUESTED),
            (IoMode::Auto, obstacle) => obstacle.or_else(|| self.hazard(&frame, &place)),
        };
        self.is_copying = reason.is_some();
        let is_torn = !self.can_gate() && !frame.wait_until_complete();
        let (mut buffer, route) =
            if reason.is_some() { self.copy(frame)? } else { (self.lend(frame, &place)?, None) };
        if is_torn {
            buffer.make_mut().set_flags(gst::BufferFlags::CORRUPTED);
        }
        Ok((buffer, copies(reason, route)))
    }

    /// Whether a gate can stand in for the CPU's wait. DeepStream's streams and contexts are out of
    /// its reach, and a copy is waited for anyway.
    fn can_gate(&self) -> bool {
        matches!(self.target, Target::Cuda(_)) && !self.is_copying
    }

    /// The work that a gate must hold back. If that is none, the CPU waits.
    pub fn waiting_readers(&self) -> fn(&Context) -> Readers {
        if self.can_gate() { blocking_streams } else { |_| Readers::Streams(Vec::new()) }
    }

    /// Why the frame cannot be lent at all.
    fn obstacle(&self, frame: &Frame, place: &Place) -> Option<CopyReason> {
        match &self.target {
            Target::System { .. } if !frame.memory().is_on_host() => Some(DOWNLOAD),
            Target::System { has_video_meta } => {
                let is_default = place.layout == self.video.default_layout()
                    && place.room >= self.video.info.size();
                (!has_video_meta && !is_default).then_some(LAYOUT)
            }
            Target::SurfaceArrays(_) => Some(SURFACE_ARRAY),
            _ if !frame.memory().is_on_gpu() => Some(UPLOAD),
            target
                if frame.context().map(Context::device)
                    != target.context().map(Context::device) =>
            {
                Some(OTHER_GPU)
            }
            Target::Cuda(_) if !gstcuda::can_wrap() => Some(OLD_GSTREAMER),
            Target::Cuda(_) if place.whole_rows() > place.room => Some(LAYOUT),
            target => (frame.context() != target.context()).then_some(OTHER_CONTEXT),
        }
    }

    /// Why the frame had better not be lent.
    fn hazard(&self, frame: &Frame, place: &Place) -> Option<CopyReason> {
        match &self.target {
            Target::Nvmm(..) => Some(DRAWN_IN_PLACE),
            // GStreamer's copy on write and its textures assume its own layout.
            Target::Cuda(context) if !place.is_native(frame, context.core.pitch_alignment()) => {
                Some(LAYOUT)
            }
            _ => frame.crowds_window().then_some(WINDOW),
        }
    }

    fn lend(&self, mut frame: Frame, place: &Place) -> Result<gst::Buffer> {
        if let Target::System { .. } = self.target {
            let size = place.size.max(self.video.info.size()).min(place.room);
            let memory =
                gst::Memory::from_slice(HostLoan(frame, place.offset..place.offset + size));
            return self.video.buffer(memory, &place.layout);
        }
        if let Target::Cuda(context) = &self.target {
            frame.set_readers(cudaipc::unstable::blocking_streams(&context.core));
        }
        let (address, cache) = (frame.start().plus(place.offset).address(), frame.attachment());
        self.wrap(address, place, true, &cache, frame)
    }

    /// A buffer for the GPU memory at `address`, which `owner` keeps alive.
    fn wrap(
        &self,
        address: u64,
        place: &Place,
        is_read_only: bool,
        cache: &Arc<WrapperCache>,
        owner: impl Any + Send + Sync,
    ) -> Result<gst::Buffer> {
        let (video, layout, size) = (&self.video, place.layout, place.whole_rows());
        match &self.target {
            Target::Nvmm(context, shown) => {
                nvmm::wrap(video, *shown, context.device().ordinal(), address, &layout, owner)
            }
            Target::Cuda(context) => {
                let surface =
                    Surface { context, stream: None, video, address, layout, size, is_read_only };
                video.buffer(cache.wrap(&surface, owner)?, &layout)
            }
            Target::System { .. } | Target::SurfaceArrays(_) => unreachable!("it has no address"),
        }
    }

    fn copy(&mut self, mut frame: Frame) -> Result<(gst::Buffer, Option<Route>)> {
        let (buffer, to) = self.spare()?;
        let context = self.target.context();
        // The default stream, to follow whatever downstream still has queued on a recycled buffer.
        let stream = context.or(frame.context().filter(|_| !frame.memory().is_on_host()));
        let (stream, format) = (stream.map(Stream::default_of), &self.video.format);
        // SAFETY: both sides hold their pictures, and the work ends before either does.
        let queued = unsafe {
            let (transfer, stream) = (&mut self.transfer, stream.as_ref());
            match &mut self.converter {
                None => transfer.copy(&frame, &to, stream),
                Some(it) => conversion::convert(it, transfer, &frame, format, &to, context, stream),
            }
        };
        // Some elements ignore a buffer's stream, so the copy has to be complete.
        stream.iter().try_for_each(Stream::synchronize)?;
        frame.set_readers(Readers::Streams(Vec::new()));
        Ok(queued.map(|route| (buffer, route))?)
    }

    /// A buffer to copy into, and its planes, which stay where they are for as long as it lives.
    fn spare(&mut self) -> Result<(gst::Buffer, View)> {
        self.spares = Some(self.spares.take().map_or_else(|| self.new_spares(), Ok)?);
        match self.spares.as_mut().expect("it was just made") {
            Spares::Surfaces(pool) => pool.acquire(&self.video),
            Spares::Regions(pool) => {
                let lease = pool.lease()?;
                let (start, layout, size) = (lease.region().start(), *lease.layout(), lease.size());
                let place = Place { offset: 0, layout, size, room: size };
                let cache = lease.region().attachment();
                let buffer = self.wrap(start.address(), &place, false, &cache, lease)?;
                // Mapping for writing tells GStreamer that the CPU's copy is out of date.
                CudaMemory::of(&buffer).map(|memory| memory.map(true)).transpose()?;
                Ok((buffer, View::new(start, &layout)))
            }
            Spares::Buffers(pool) => {
                let exhausted = Error::Library("allocate a frame; the GPU may be out of memory");
                let (mut buffer, video) =
                    (pool.acquire_buffer(None).or(Err(exhausted))?, &self.video);
                let planes = if let Some(memory) = CudaMemory::of(&buffer) {
                    mapped::cuda_view(&buffer, memory, video, true)?
                } else {
                    let frame =
                        VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), &video.info);
                    mapped::host_view(&frame.or(Err(Error::Library("map a frame")))?, video)?
                };
                Ok((buffer, planes))
            }
        }
    }

    fn new_spares(&self) -> Result<Spares> {
        let regions = |context| {
            let allocator = Some(Allocator::auto(context)?.0).filter(|it| it.kind().is_on_gpu());
            let allocator = allocator.ok_or(Error::Library("allocate GPU memory for a copy"))?;
            Ok(Spares::Regions(Pool::for_format(allocator, &self.video.format)))
        };
        // GStreamer's pool lacks some formats, and the last row of chroma if the height is odd.
        let info = &self.video.info;
        let suits_pool = gstcuda::can_allocate(info.name()) && info.height().is_multiple_of(2);
        let pool = match &self.target {
            Target::System { .. } => gst_video::VideoBufferPool::new().upcast(),
            Target::Cuda(context) if suits_pool || !gstcuda::can_wrap() => context.new_pool(),
            Target::Cuda(context) => return regions(&context.core),
            Target::Nvmm(context, _) => return regions(context),
            Target::SurfaceArrays(it) => return Ok(Spares::Surfaces(SurfacePool::new(it))),
        };
        let mut config = pool.config();
        config.set_params(Some(&self.video.caps), self.video.info.size() as u32, 0, 0);
        config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
        let started = pool.set_config(config).and_then(|()| pool.set_active(true));
        started.map(|()| Spares::Buffers(pool)).map_err(|_| Error::Library("start a buffer pool"))
    }
}

/// The copies that were made for `reason`. A converted frame takes a second to reach another GPU.
fn copies(reason: Option<CopyReason>, route: Option<Route>) -> [Option<CopyReason>; 2] {
    let crossing = route.map(|it| if it == Route::Staged { STAGED } else { OTHER_GPU });
    match reason {
        Some(CONVERT) => [reason, crossing],
        Some(OTHER_GPU) => [crossing.or(reason), None],
        _ => [reason, None],
    }
}

/// A frame's part of its region.
struct Place {
    /// Where its first plane starts.
    offset: usize,
    /// From there.
    layout: Layout,
    size: usize,
    /// The bytes from there to the end of the region.
    room: usize,
}

impl Place {
    fn of(frame: &Frame) -> Self {
        let planes = frame.layout().planes();
        let offset = planes.iter().map(|plane| plane.offset).min().unwrap_or(0);
        let planes = planes.iter().map(|plane| Plane { offset: plane.offset - offset, ..*plane });
        let layout = Layout::new(planes).expect("it has as many planes as before");
        Self {
            offset,
            layout,
            size: layout.size(frame.format().extents()),
            room: frame.region_size() - offset,
        }
    }

    /// The size as CUDA memory has it: in rows of the first plane.
    fn whole_rows(&self) -> usize {
        self.size.next_multiple_of(self.layout.planes()[0].stride.max(1))
    }

    fn is_native(&self, frame: &Frame, alignment: usize) -> bool {
        self.layout == Layout::pitched(frame.format().extents(), alignment)
            && self.offset.is_multiple_of(alignment)
    }
}

/// A part of a frame's region.
pub struct HostLoan(pub Frame, pub std::ops::Range<usize>);

impl AsRef<[u8]> for HostLoan {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes().expect("only host frames are lent as system memory")[self.1.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_converted_frames_way_to_another_gpu_is_a_copy_of_its_own() {
        assert_eq!(copies(Some(CONVERT), None), [Some(CONVERT), None]);
        assert_eq!(copies(Some(CONVERT), Some(Route::Peer)), [Some(CONVERT), Some(OTHER_GPU)]);
        assert_eq!(copies(Some(CONVERT), Some(Route::Staged)), [Some(CONVERT), Some(STAGED)]);
        assert_eq!(copies(Some(REQUESTED), Some(Route::Peer)), [Some(REQUESTED), None]);
    }
}
