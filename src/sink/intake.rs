//! Turns a buffer into a frame that can be published: lent as it is, or else copied once.

use std::sync::Arc;

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::unstable::surface::{Descriptor, Mappings};
use cudaipc::unstable::{Exports, Supply};
use cudaipc::{Layout, MemoryKind, Outgoing, Plane, Pointer, Publisher, Region, View};
use glib::translate::{Borrowed, from_glib_borrow};
use gst::prelude::*;

use super::CAT;
use super::batch::Part;
use crate::bus::{self, CopyReason, Result};
use crate::caps::{Feature, VideoCaps};
use crate::enums::{Delivery, IpcMode};
use crate::memory::gstcuda::{CudaContext, CudaMemory};
use crate::memory::{mapped, nvmm};

const FOREIGN: CopyReason = CopyReason {
    name: "foreign-memory",
    explanation: "upstream did not use the sink's pool, as happens behind tee, with appsrc or \
                  DeepStream, and for CUDA memory before GStreamer 1.24. Link the sink directly to \
                  the element that makes the frames, or set ipc-mode=legacy to lend plain GPU memory \
                  as it is to subscribers of the same container and user",
};
const BOUNDED: CopyReason = CopyReason {
    name: "bounded-pool",
    explanation: "upstream has only a few buffers, so a stalled subscriber could starve it. They \
                  are lent under delivery=lossless with no stall-timeout, while every subscriber \
                  is lossless and there are fewer subscribers than buffers",
};
const DOWNLOAD: CopyReason = CopyReason {
    name: "download",
    explanation: "the frames are on a GPU, and are shared in host memory. Set ipc-mode=auto, and \
                  run `cudaipc doctor` if that is what it chose",
};
const UPLOAD: CopyReason = CopyReason {
    name: "upload",
    explanation: "the frames are in system memory, and ipc-mode asks for GPU memory. Set ipc-mode=auto",
};
const BATCH: CopyReason = CopyReason {
    name: "batch",
    explanation: "a frame on loan would keep its whole batch, and the muxer has only a few. To lend \
                  frames, use nvstreamdemux and a sink for each stream",
};
const SURFACE_ARRAY: CopyReason = CopyReason {
    name: "surface-array",
    explanation: "Jetson's surface arrays can be reached only with NVIDIA's multimedia libraries, \
                  so each is copied once into memory that any subscriber can map",
};

/// What DeepStream's pools have at the least, whatever their configuration says.
const NVMM_SURFACES: u32 = 4;
/// What can be relied on of a decoder that hands out its own surfaces.
const DECODER_SURFACES: u32 = 2;

/// Where the pixels of a buffer are.
struct Input {
    view: View,
    /// The stream that they are written on, if they are on a GPU.
    stream: Option<Stream>,
    /// How many such buffers upstream has, if that is limited.
    pool_size: Option<u32>,
    /// Whether to try for a legacy handle if the memory is not ours.
    may_export: bool,
}

pub struct Intake {
    supply: Arc<Supply>,
    mode: IpcMode,
    delivery: Delivery,
    allow_copy: bool,
    /// The GPU that `cuda-device-id` names, until a frame has been compared with it.
    expected_gpu: Option<u32>,
    /// The contexts of the last CUDA buffer and of the last NVMM one.
    cuda: Option<CudaContext>,
    nvmm: Option<Context>,
    exports: Exports,
    surfaces: Mappings,
    /// A version of the audience, and whether all in it open legacy handles.
    legacy_audience: Option<(u64, bool)>,
    /// The last buffer's pool, and the limit on its size.
    upstream_pool: Option<(gst::BufferPool, Option<u32>)>,
}

impl Intake {
    pub fn new(sink: &gst::Element, supply: Arc<Supply>) -> Self {
        Self {
            supply,
            mode: sink.property("ipc-mode"),
            delivery: sink.property("delivery"),
            allow_copy: sink.property("allow-copy"),
            expected_gpu: sink.property::<i32>("cuda-device-id").try_into().ok(),
            cuda: None,
            nvmm: None,
            exports: Exports::default(),
            surfaces: Mappings::default(),
            legacy_audience: None,
            upstream_pool: None,
        }
    }

    /// Unmaps the surface arrays, since upstream may be about to replace them.
    pub fn forget_surfaces(&mut self) {
        self.surfaces = Mappings::default();
    }

    /// The frame in `buffer`. An NVMM surface may correct the colorimetry of `video`.
    pub fn take(
        &mut self,
        sink: &gst::Element,
        publisher: &Publisher,
        buffer: &gst::Buffer,
        video: &mut VideoCaps,
    ) -> Result<Outgoing> {
        let pool_size = self.size_of_pool(buffer);
        let mapping;
        let input = match (video.feature, CudaMemory::of(buffer)) {
            (Feature::Nvmm, _) => {
                let (surface, context) = self.describe(buffer, video)?;
                let Some(layout) = &surface.layout else {
                    let array = (&surface.descriptor, &context);
                    return self.copy_surface_array(sink, publisher, buffer, video, array);
                };
                let start = Pointer::Device(surface.descriptor.surface.data);
                Input {
                    view: View::new(start, layout),
                    stream: Some(Stream::default_of(&context)),
                    pool_size: Some(pool_size.map_or(NVMM_SURFACES, |it| it.min(NVMM_SURFACES))),
                    // DeepStream takes no pool of ours, so this is the only way without a copy.
                    may_export: surface.is_device_memory()
                        && match self.mode {
                            IpcMode::Auto => self.all_open_legacy_handles(publisher),
                            mode => mode == IpcMode::Legacy,
                        },
                }
            }
            (Feature::Cuda, Some(memory)) => {
                let context = match self.cuda.take().filter(|it| it.object == *memory.context()) {
                    Some(known) => known,
                    None => CudaContext::adopt(memory.context().clone())?,
                };
                let context = &self.cuda.insert(context).core;
                Input {
                    view: mapped::cuda_view(buffer, memory, video, false)?,
                    // SAFETY: the memory keeps its stream, and the frame keeps the buffer.
                    stream: Some(unsafe { Stream::from_raw(context, memory.stream()) }),
                    pool_size: pool_size
                        .or(memory.is_from_fixed_pool().then_some(DECODER_SURFACES)),
                    may_export: self.mode == IpcMode::Legacy,
                }
            }
            _ => {
                mapping = mapped::read(buffer, video)?;
                let view = mapped::host_view(&mapping, video)?;
                Input { view, stream: None, pool_size, may_export: false }
            }
        };
        let context = input.stream.as_ref().map(Stream::context);
        if let Some(gpu) = self.expected_gpu.take()
            && self
                .supply
                .allocator(context)?
                .context()
                .is_none_or(|it| it.device().ordinal() != gpu)
        {
            let cause = "the frames are shared in host memory, or on the GPU that upstream chose";
            bus::warn(sink, format_args!("cuda-device-id={gpu} has no effect, since {cause}"));
        }

        let would_starve = input.pool_size.is_some_and(|size| !publisher.can_lend_from(size));
        let is_batched = video.feature == Feature::Nvmm && nvmm::owner::<Part>(buffer).is_some();
        if !would_starve
            && !is_batched
            && let Some((region, layout)) = self.locate(&input, video)
        {
            if self.delivery == Delivery::Latest && !input.may_export {
                // Upstream stops if it gets no buffer, so the last that can be had is never lent.
                let allocator = self.supply.allocator(region.context())?;
                self.supply.lease_as(allocator, layout, region.size())?;
            }
            // It keeps the buffer and not only its memory, or its pool would use that again.
            // SAFETY: nobody writes to a buffer that has another reference.
            let mut frame = unsafe {
                Outgoing::from_region(video.format.clone(), region, layout, buffer.clone())
            };
            if let Some(stream) = &input.stream {
                frame = frame.written_on(stream);
            }
            return Ok(match input.pool_size {
                Some(size) => frame.scarce(size),
                None => frame.plentiful(),
            });
        }

        let allocator = self.supply.allocator(context)?;
        let reason = match (context, allocator.kind()) {
            (Some(_), MemoryKind::Host) => DOWNLOAD,
            (None, kind) if !kind.is_on_host() => UPLOAD,
            _ if is_batched => BATCH,
            _ if would_starve && (input.may_export || own_region(&input.view).is_some()) => BOUNDED,
            _ => FOREIGN,
        };
        if !self.allow_copy {
            return Err(reason.forbidden_by("allow-copy is false"));
        }
        // Each side of the bus has the layout that GStreamer expects there.
        let lease = if reason == DOWNLOAD || (context.is_none() && reason != UPLOAD) {
            self.supply.lease_as(allocator, video.default_layout(), video.info.size())?
        } else {
            self.supply.lease(&video.format, context)?
        };
        let (view, stream) = (&input.view, input.stream.as_ref());
        // SAFETY: the view was checked against the picture. Host memory is mapped until we return,
        // by when a copy from it has ended, and the buffer keeps GPU memory.
        let frame = unsafe { Supply::copy_in(lease, &video.format, view, stream, buffer.clone()) }?;
        if publisher.count_copy(reason.name) {
            reason.warn(sink);
        }
        Ok(frame)
    }

    fn describe(
        &mut self,
        buffer: &gst::Buffer,
        video: &mut VideoCaps,
    ) -> Result<(nvmm::Described, Context)> {
        let surface = nvmm::describe(buffer, video)?;
        if let Some(colorimetry) = surface.colorimetry {
            let mut caps = video.caps.clone();
            caps.make_mut().set("colorimetry", colorimetry);
            *video = VideoCaps::from_caps(&caps)?;
        }
        let gpu = surface.descriptor.batch.gpu;
        let context = match self.nvmm.take().filter(|it| it.device().ordinal() == gpu) {
            Some(known) => known,
            None => Context::primary(Device::with_ordinal(gpu)?)?,
        };
        Ok((surface, self.nvmm.insert(context).clone()))
    }

    fn copy_surface_array(
        &mut self,
        sink: &gst::Element,
        publisher: &Publisher,
        buffer: &gst::Buffer,
        video: &VideoCaps,
        (descriptor, context): (&Descriptor, &Context),
    ) -> Result<Outgoing> {
        if !self.allow_copy {
            return Err(SURFACE_ARRAY.forbidden_by("allow-copy is false"));
        }
        // SAFETY: the buffer keeps its surface.
        let mapping = unsafe { self.surfaces.get(descriptor, context) }?;
        let allocator = self.supply.allocator(Some(context))?;
        let lease = if allocator.kind() == MemoryKind::Host {
            self.supply.lease_as(allocator, video.default_layout(), video.info.size())?
        } else {
            self.supply.lease(&video.format, Some(context))?
        };
        // SAFETY: as above.
        let frame = unsafe { mapping.copy_into(lease, &video.format, buffer.clone()) }?;
        // Nothing avoids this copy, so it is no warning.
        if publisher.count_copy(SURFACE_ARRAY.name) {
            gst::info!(CAT, obj = sink, "copying surface arrays, mapped {}", mapping.route());
        }
        Ok(frame)
    }

    fn all_open_legacy_handles(&mut self, publisher: &Publisher) -> bool {
        let version = publisher.audience_version();
        let known = self.legacy_audience.filter(|(known, _)| *known == version);
        let ask = || (version, publisher.can_all_map(MemoryKind::Legacy));
        self.legacy_audience.insert(known.unwrap_or_else(ask)).1
    }

    fn size_of_pool(&mut self, buffer: &gst::Buffer) -> Option<u32> {
        // SAFETY: the field is public, and a buffer holds a reference to its pool.
        let pool = unsafe { (*buffer.as_ptr()).pool };
        if self.upstream_pool.as_ref().is_none_or(|(known, _)| known.as_ptr() != pool) {
            self.upstream_pool = None;
            // SAFETY: as above. It may be null. DeepStream leaves its pools floating, so this
            // borrows and clones: `from_glib_none` would take over their owner's reference.
            let pool: Borrowed<Option<gst::BufferPool>> = unsafe { from_glib_borrow(pool) };
            let pool = (*pool).clone()?;
            let limit = pool.config().params().map(|(.., limit)| limit).filter(|limit| *limit > 0);
            self.upstream_pool = Some((pool, limit));
        }
        self.upstream_pool.as_ref()?.1
    }

    /// The shareable region that holds every plane, if there is one.
    fn locate(&mut self, input: &Input, video: &VideoCaps) -> Option<(Region, Layout)> {
        let first = input.view.planes().next()?.0.address();
        let suits = |kind| self.mode.kind().is_none_or(|asked| asked == kind);
        let (region, offset) = match own_region(&input.view) {
            Some((region, offset)) => suits(region.kind()).then_some((region, offset))?,
            None if input.may_export => {
                let exported = self.exports.region_at(input.stream.as_ref()?.context(), first);
                exported.inspect_err(|error| gst::debug!(CAT, "cannot lend: {error}")).ok()?
            }
            None => return None,
        };
        let start = first - offset as u64;
        let planes = input.view.planes().map(|(plane, stride)| Plane {
            offset: plane.address().checked_sub(start).map_or(usize::MAX, |offset| offset as usize),
            stride,
        });
        let layout = Layout::new(planes).ok()?;
        layout.fits(video.format.extents(), region.size()).then_some((region, layout))
    }
}

fn own_region(view: &View) -> Option<(Region, usize)> {
    Region::containing(view.planes().next()?.0)
}
