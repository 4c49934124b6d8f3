//! Turns a frame into a buffer in the memory that downstream asks for: lent, or else copied once.

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::{Allocator, Frame, Layout, Plane, Pool, Readers, View};
use gst::prelude::*;

use crate::bus::{CopyReason, Error, Result};
use crate::caps::{Feature, Picture};
use crate::enums::IoMode;
use crate::memory::context::Contexts;
use crate::memory::gstcuda::{self, CudaContext, CudaMemory};
use crate::memory::wrappers::{Shelf, Surface};
use crate::memory::{mapped, nvmm, pool};

const REQUESTED: CopyReason =
    CopyReason { name: "requested", explanation: "io-mode is copy. With auto, frames are lent" };
const WINDOW: CopyReason = CopyReason {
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
    explanation: "downstream uses another GPU or CUDA context than the frames were mapped in. \
                  Leave cuda-device-id at -1, and link the source before it starts",
};
const DRAWN_IN_PLACE: CopyReason = CopyReason {
    name: "nvmm",
    explanation: "DeepStream elements such as nvdsosd draw in place, even on read-only memory. If \
                  nothing downstream draws, set io-mode=import",
};

enum Target {
    System { has_video_meta: bool },
    Cuda(CudaContext),
    Nvmm(Context, nvmm::DescriptorSize),
}

/// Where copies go. It is made for the first.
enum Spares {
    Buffers(gst::BufferPool),
    Surfaces(Pool, nvmm::DescriptorSize),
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
    pub picture: Picture,
    element: glib::WeakRef<gst::Element>,
    target: Target,
    mode: IoMode,
    spares: Option<Spares>,
}

impl Output {
    /// `device` is the GPU to give frames on, if that is decided. Downstream has the caps already.
    pub fn new(
        picture: Picture,
        mode: IoMode,
        pad: &gst::Pad,
        contexts: &Contexts,
        device: Option<Device>,
    ) -> Result<Self> {
        // Elements such as cudadownload also learn from this query what is downstream of them.
        let feature = picture.feature;
        let mut query = gst::query::Allocation::new(Some(&picture.caps), feature == Feature::Nvmm);
        let has_video_meta = pad.peer_query(&mut query)
            && query.find_allocation_meta::<gst_video::VideoMeta>().is_some();
        let target = match feature {
            Feature::System => Target::System { has_video_meta },
            Feature::Cuda => Target::Cuda(contexts.ensure(pad, device)?),
            Feature::Nvmm => {
                let context =
                    Context::primary(device.map_or_else(|| Device::with_ordinal(0), Ok)?)?;
                Target::Nvmm(context, nvmm::DescriptorSize::from_answer(&query))
            }
        };
        let element = pad.parent_element().ok_or(gst::FlowError::Flushing)?.downgrade();
        Ok(Self { picture, element, target, mode, spares: None })
    }

    /// The buffer for `frame`, and why it is a copy if it is one.
    pub fn buffer(&mut self, frame: Frame) -> Result<(gst::Buffer, Option<CopyReason>)> {
        let place = Place::of(&frame);
        let reason = match (self.mode, self.obstacle(&frame, &place)) {
            (IoMode::Import, Some(reason)) => return Err(reason.forbidden_by("io-mode is import")),
            (IoMode::Import, None) => None,
            (IoMode::Copy, _) => Some(REQUESTED),
            (IoMode::Auto, obstacle) => obstacle.or_else(|| self.hazard(&frame, &place)),
        };
        let buffer = if reason.is_some() { self.copy(frame) } else { self.lend(frame, &place) };
        Ok((buffer?, reason))
    }

    /// Why the frame cannot be lent at all.
    fn obstacle(&self, frame: &Frame, place: &Place) -> Option<CopyReason> {
        let context = match &self.target {
            Target::System { .. } if !frame.memory().is_on_host() => return Some(DOWNLOAD),
            Target::System { has_video_meta } => {
                let is_default = place.layout == self.picture.default_layout()
                    && place.room >= self.picture.info.size();
                return (!has_video_meta && !is_default).then_some(LAYOUT);
            }
            _ if !frame.memory().is_on_gpu() => return Some(UPLOAD),
            Target::Cuda(_) if !gstcuda::can_wrap() => return Some(OLD_GSTREAMER),
            Target::Cuda(_) if place.whole_rows() > place.room => return Some(LAYOUT),
            Target::Cuda(context) => &context.core,
            Target::Nvmm(context, _) => context,
        };
        (frame.context() != Some(context)).then_some(OTHER_CONTEXT)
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

    fn lend(&self, frame: Frame, place: &Place) -> Result<gst::Buffer> {
        let (picture, layout) = (&self.picture, place.layout);
        let address = frame.start().plus(place.offset).address();
        let memory = match &self.target {
            Target::Nvmm(context, shown) => {
                return nvmm::wrap(
                    picture,
                    *shown,
                    context.device().ordinal(),
                    address,
                    &layout,
                    frame,
                );
            }
            Target::System { .. } => {
                let size = place.size.max(picture.info.size()).min(place.room);
                gst::Memory::from_slice(HostLoan(frame, place.offset..place.offset + size))
            }
            Target::Cuda(context) => {
                let size = place.whole_rows();
                let surface = Surface {
                    context,
                    stream: None,
                    picture,
                    address,
                    layout,
                    size,
                    is_read_only: true,
                };
                frame.attachment::<Shelf>().wrap(&surface, frame)?
            }
        };
        picture.buffer(memory, &layout)
    }

    fn copy(&mut self, mut frame: Frame) -> Result<gst::Buffer> {
        let spares = self.spares.take().map_or_else(|| self.new_spares(), Ok)?;
        let spares = self.spares.insert(spares);
        let picture = &self.picture;
        let context = match &self.target {
            Target::System { .. } => frame.context().filter(|_| !frame.memory().is_on_host()),
            Target::Cuda(context) => Some(&context.core),
            Target::Nvmm(context, _) => Some(context),
        };
        // The default stream, to follow whatever downstream still has queued on a recycled buffer.
        let stream = context.map(Stream::default_of);
        let fill = |to: View| -> Result<()> {
            // SAFETY: both views hold the picture, and the copy ends before either does.
            let queued = unsafe {
                cudaipc::copy(&frame.view(), &to, picture.format.extents(), stream.as_ref())
            };
            // Some elements ignore a buffer's stream, so the copy has to be complete.
            stream.iter().try_for_each(Stream::synchronize)?;
            Ok(queued?)
        };

        let buffer = match spares {
            Spares::Surfaces(pool, shown) => {
                let lease = pool.lease()?;
                let (start, layout) = (lease.region().start(), *lease.layout());
                let gpu = context.map_or(0, |context| context.device().ordinal());
                fill(View::new(start, &layout))?;
                nvmm::wrap(picture, *shown, gpu, start.address(), &layout, lease)?
            }
            Spares::Buffers(pool) => {
                let exhausted =
                    |_| Error::Library("allocate a frame; the GPU may be out of memory");
                let mut buffer = pool.acquire_buffer(None).map_err(exhausted)?;
                if let Some(memory) = CudaMemory::of(&buffer) {
                    fill(mapped::cuda_view(&buffer, memory, picture, true)?)?;
                } else {
                    let to = gst_video::VideoFrameRef::from_buffer_ref_writable(
                        buffer.make_mut(),
                        &picture.info,
                    );
                    let to = to.map_err(|_| Error::Library("map a frame"))?;
                    fill(mapped::host_view(&to, picture)?)?;
                }
                buffer
            }
        };
        frame.set_readers(Readers::Streams(Vec::new()));
        Ok(buffer)
    }

    fn new_spares(&self) -> Result<Spares> {
        let pool = match &self.target {
            Target::Nvmm(context, shown) => {
                let allocator = gpu_allocator(context)?;
                return Ok(Spares::Surfaces(
                    Pool::for_format(allocator, &self.picture.format),
                    *shown,
                ));
            }
            Target::System { .. } => gst_video::VideoBufferPool::new().upcast(),
            // GStreamer's own pool leaves out the last row of chroma in some formats.
            Target::Cuda(context) if gstcuda::can_wrap() && self.picture.info.height() % 2 == 1 => {
                let element = self.element.upgrade().ok_or(gst::FlowError::Flushing)?;
                pool::new(
                    &element,
                    gpu_allocator(&context.core)?,
                    Some(context.clone()),
                    &self.picture,
                )?
            }
            Target::Cuda(context) => context.new_pool(),
        };
        let mut config = pool.config();
        config.set_params(Some(&self.picture.caps), self.picture.info.size() as u32, 0, 0);
        config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
        let started = pool.set_config(config).and_then(|()| pool.set_active(true));
        started.map(|()| Spares::Buffers(pool)).map_err(|_| Error::Library("start a buffer pool"))
    }
}

fn gpu_allocator(context: &Context) -> Result<Allocator> {
    let allocator = Some(Allocator::auto(context)?.0).filter(|it| it.kind().is_on_gpu());
    allocator.ok_or(Error::Library("allocate GPU memory for a copy"))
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

struct HostLoan(Frame, std::ops::Range<usize>);

impl AsRef<[u8]> for HostLoan {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes().expect("only host frames are lent as system memory")[self.1.clone()]
    }
}
