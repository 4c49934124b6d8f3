//! Turns a buffer into a frame that can be published: lent as it is, or else copied once.

use std::sync::Arc;

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::{
    Allocator, Exports, Layout, MemoryKind, Outgoing, Plane, Pool, Publisher, Region, View,
};
use glib::translate::{Borrowed, from_glib_borrow};
use gst::prelude::*;

use super::CAT;
use super::settings::Settings;
use crate::bus::{self, CopyReason, Result};
use crate::caps::{Feature, Picture};
use crate::enums::IpcMode;
use crate::memory::context::{Contexts, chosen_device};
use crate::memory::gstcuda::{self, CudaContext, CudaMemory};
use crate::memory::{mapped, nvmm, pool};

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
    element: glib::WeakRef<gst::Element>,
    settings: Settings,
    /// The last one chosen, and the GPU context that it was chosen for.
    allocator: Option<(Option<Context>, Allocator)>,
    /// The context of the last CUDA buffer.
    cuda: Option<CudaContext>,
    /// For copies: the format that it is for, and the pool.
    copies: Option<(Arc<cudaipc::Format>, Pool)>,
    exports: Exports,
    /// A version of the audience, and whether all in it open legacy handles.
    legacy_audience: Option<(u64, bool)>,
    /// The last buffer's pool, and the limit on its size.
    upstream_pool: Option<(gst::BufferPool, Option<u32>)>,
}

impl Intake {
    pub fn new(element: &gst::Element, settings: Settings) -> Self {
        Self {
            element: element.downgrade(),
            settings,
            allocator: None,
            cuda: None,
            copies: None,
            exports: Exports::default(),
            legacy_audience: None,
            upstream_pool: None,
        }
    }

    /// The allocator for frames that are in `context`, or in system memory.
    fn allocator(&mut self, context: Option<&Context>) -> Result<Allocator> {
        if let Some((chosen_for, allocator)) = &self.allocator
            && chosen_for.as_ref() == context
        {
            return Ok(allocator.clone());
        }
        let allocator = match (self.settings.ipc_mode.kind(), context) {
            (Some(MemoryKind::Host), _) | (None, None) => Allocator::host(),
            (Some(kind), Some(context)) => Allocator::new(kind, context)?,
            (Some(kind), None) => {
                let device = chosen_device(self.settings.device_id.max(0))?.expect("it is not -1");
                Allocator::new(kind, &Context::primary(device)?)?
            }
            (None, Some(context)) => self.choose(context)?,
        };
        self.allocator = Some((context.cloned(), allocator.clone()));
        Ok(allocator)
    }

    fn choose(&self, context: &Context) -> Result<Allocator> {
        let (allocator, passed_over) = Allocator::auto(context)?;
        let kind = allocator.kind();
        let causes: Vec<_> =
            passed_over.iter().map(|(kind, cause)| format!("{kind}: {cause}")).collect();
        match self.element.upgrade() {
            Some(element) if !causes.is_empty() => bus::inform(
                &element,
                format_args!(
                    "chose ipc-mode={kind}, since better ones do not work here ({})",
                    causes.join("; ")
                ),
            ),
            Some(element) => {
                gst::info!(CAT, obj = element, "chose ipc-mode={kind}, the best there is")
            }
            None => {}
        }
        Ok(allocator)
    }

    /// A pool whose buffers need no copy, if there can be one for `picture`.
    pub fn propose(
        &mut self,
        picture: &Picture,
        contexts: &Contexts,
        pad: &gst::Pad,
    ) -> Result<Option<gst::BufferPool>> {
        let context = match picture.feature {
            Feature::Cuda if gstcuda::can_wrap() => {
                Some(contexts.ensure(pad, chosen_device(self.settings.device_id)?)?)
            }
            Feature::Cuda | Feature::Nvmm => return Ok(None),
            Feature::System => None,
        };
        let allocator = self.allocator(context.as_ref().map(|context| &context.core))?;
        let kind = allocator.kind();
        let suits = if context.is_some() { kind.is_on_gpu() } else { kind.is_on_host() };
        let element = self.element.upgrade().filter(|_| suits);
        element.map(|element| pool::new(&element, allocator, context, picture)).transpose()
    }

    /// The frame in `buffer`. An NVMM surface may correct the colorimetry of `picture`.
    pub fn take(
        &mut self,
        publisher: &Publisher,
        buffer: &gst::Buffer,
        picture: &mut Picture,
    ) -> Result<Outgoing> {
        let pool_size = self.size_of_pool(buffer);
        let may_export = self.settings.ipc_mode == IpcMode::Legacy;
        let feature = picture.feature;
        if feature == Feature::Nvmm {
            let input = self.nvmm_input(publisher, buffer, picture, pool_size)?;
            self.lend_or_copy(publisher, buffer, picture, input)
        } else if let Some(memory) = CudaMemory::of(buffer).filter(|_| feature == Feature::Cuda) {
            let view = mapped::cuda_view(buffer, memory, picture, false)?;
            let context = match self.cuda.take().filter(|known| known.object == *memory.context()) {
                Some(known) => known,
                None => CudaContext::adopt(memory.context().clone())?,
            };
            // SAFETY: the memory keeps its stream, and the frame keeps the buffer.
            let stream =
                unsafe { Stream::from_raw(&self.cuda.insert(context).core, memory.stream()) };
            let pool_size = pool_size.or(memory.is_from_fixed_pool().then_some(DECODER_SURFACES));
            let input = Input { view, stream: Some(stream), pool_size, may_export };
            self.lend_or_copy(publisher, buffer, picture, input)
        } else {
            let (_mapping, view) = mapped::read(buffer, picture)?;
            let input = Input { view, stream: None, pool_size, may_export: false };
            self.lend_or_copy(publisher, buffer, picture, input)
        }
    }

    fn nvmm_input(
        &mut self,
        publisher: &Publisher,
        buffer: &gst::Buffer,
        picture: &mut Picture,
        pool_size: Option<u32>,
    ) -> Result<Input> {
        let surface = nvmm::describe(buffer, picture)?;
        if let Some(colorimetry) = surface.colorimetry {
            let mut caps = picture.caps.clone();
            caps.make_mut().set("colorimetry", colorimetry);
            *picture = Picture::from_caps(&caps)?;
        }
        let known = self.allocator.as_ref().and_then(|(context, _)| context.clone());
        let context = match known.filter(|context| context.device().ordinal() == surface.gpu) {
            Some(context) => context,
            None => Context::primary(Device::with_ordinal(surface.gpu)?)?,
        };
        Ok(Input {
            view: View::new(cudaipc::Pointer::Device(surface.address), &surface.layout),
            stream: Some(Stream::default_of(&context)),
            pool_size: Some(pool_size.map_or(NVMM_SURFACES, |size| size.min(NVMM_SURFACES))),
            // DeepStream takes no pool of ours, so this is the only way without a copy.
            may_export: surface.is_device_memory
                && match self.settings.ipc_mode {
                    IpcMode::Auto => self.all_open_legacy_handles(publisher),
                    mode => mode == IpcMode::Legacy,
                },
        })
    }

    fn all_open_legacy_handles(&mut self, publisher: &Publisher) -> bool {
        let version = publisher.audience_version();
        let known = self.legacy_audience.filter(|(known, _)| *known == version);
        let all = || publisher.audience().iter().all(|(peer, _)| peer.opens_legacy_handles());
        self.legacy_audience.insert(known.unwrap_or_else(|| (version, all()))).1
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

    fn lend_or_copy(
        &mut self,
        publisher: &Publisher,
        buffer: &gst::Buffer,
        picture: &Picture,
        input: Input,
    ) -> Result<Outgoing> {
        let would_starve = input.pool_size.is_some_and(|size| !publisher.can_lend_from(size));
        let place = if would_starve { None } else { self.locate(&input, picture) };
        let Some((region, layout)) = place else {
            let is_shareable = input.may_export || own_region(&input.view).is_some();
            let reason = if would_starve && is_shareable { BOUNDED } else { FOREIGN };
            return self.copy(publisher, buffer, picture, input, reason);
        };
        // The buffer and not only its memory, or its pool would use that again.
        let mut frame = Outgoing::new(picture.format.clone(), region, layout, buffer.clone());
        if let Some(stream) = &input.stream {
            frame = frame.written_on(stream);
        }
        Ok(input.pool_size.into_iter().fold(frame, Outgoing::scarce))
    }

    /// The shareable region that holds every plane, if there is one.
    fn locate(&mut self, input: &Input, picture: &Picture) -> Option<(Region, Layout)> {
        let first = input.view.planes().next()?.0.address();
        let suits = |kind| self.settings.ipc_mode.kind().is_none_or(|asked| asked == kind);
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
        layout.fits(picture.format.extents(), region.size()).then_some((region, layout))
    }

    fn copy(
        &mut self,
        publisher: &Publisher,
        buffer: &gst::Buffer,
        picture: &Picture,
        input: Input,
        reason: CopyReason,
    ) -> Result<Outgoing> {
        let allocator = self.allocator(input.stream.as_ref().map(Stream::context))?;
        let kind = allocator.kind();
        let (reason, stream) = match (&input.stream, allocator.context()) {
            (Some(stream), Some(_)) => (reason, Some(stream.clone())),
            (Some(stream), None) => (DOWNLOAD, Some(stream.clone())),
            (None, Some(context)) if !kind.is_on_host() => {
                (UPLOAD, Some(Stream::default_of(context)))
            }
            (None, _) => (reason, None),
        };
        if !self.settings.allow_copy {
            return Err(reason.forbidden_by("allow-copy is false"));
        }

        let is_current = |(format, pool): &(Arc<_>, Pool)| {
            *format == picture.format && *pool.allocator() == allocator
        };
        let (format, pool) = self.copies.take().filter(is_current).unwrap_or_else(|| {
            let is_for_cpu = kind == MemoryKind::Host || stream.is_none();
            (picture.format.clone(), pool::regions(allocator, picture, is_for_cpu))
        });
        let mut lease = self.copies.insert((format, pool)).1.lease()?;
        // SAFETY: the view was checked against the picture. Host memory is mapped until we return,
        // by when a copy from it has ended, and the frame keeps GPU memory until its copy has.
        unsafe { lease.copy_from(&input.view, picture.format.extents(), stream.as_ref()) }?;
        if publisher.count_copy(reason.name) {
            self.element.upgrade().inspect(|element| reason.warn(element));
        }

        let frame = Outgoing::leased(picture.format.clone(), lease);
        match stream {
            Some(stream) if input.stream.is_some() && kind.is_on_gpu() => {
                Ok(frame.written_on(&stream).made_from(buffer.clone()))
            }
            Some(stream) => Ok(stream.synchronize().map(|()| frame)?),
            None => Ok(frame),
        }
    }
}

fn own_region(view: &View) -> Option<(Region, usize)> {
    Region::containing(view.planes().next()?.0)
}
