//! Reaching a surface array from CUDA: directly on Thor, and through EGL on the boards before it.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::descriptor::Mapped;
use super::library::{Library, cannot};
use super::{Descriptor, Planes, Release, Surface};
use crate::cuda::{Context, EglImage, Pixels, Stream};
use crate::{Extent, Format, Lease, Outgoing, Pointer, Result, View, os};

const MAP: &str = "map a surface array for CUDA";

/// The start of `NvBufSurfaceCudaBuffer`.
#[repr(C)]
struct CudaBuffer {
    _base: u64,
    data: u64,
    _external_memory: usize,
    mipmap: usize,
}

/// A surface array that CUDA can read and write.
pub struct Mapping {
    pixels: Pixels,
    /// It is unregistered before the image is destroyed.
    _registered: Option<EglImage>,
    by_library: ByLibrary,
}

/// What the library has mapped. It is given a descriptor of our own, since other elements map and
/// unmap the buffer's as they please.
struct ByLibrary {
    library: &'static Library,
    descriptor: Box<Descriptor>,
    context: Context,
    is_direct: bool,
}

impl ByLibrary {
    unsafe fn new(descriptor: &Descriptor, context: &Context) -> Result<Self> {
        /// The library prints a complaint each time that it is asked for what the board lacks.
        static NEEDS_EGL: AtomicBool = AtomicBool::new(false);

        let (library, mut descriptor) = (Library::get()?, Box::new(*descriptor));
        descriptor.surface.mapped = Mapped::default();
        let _entered = context.enter()?;
        let may_be_direct =
            descriptor.release == Release::Since8 && !NEEDS_EGL.load(Ordering::Relaxed);
        // SAFETY: the caller vouches for the surface, and the box keeps the descriptor in place.
        let is_direct = may_be_direct
            && unsafe { library.NvBufSurfaceMapCudaBuffer(descriptor.as_raw(), 0) }.is_ok();
        if !is_direct {
            let advise = |error| {
                io::Error::other(format!(
                    "{error}. EGL needs no display: unset DISPLAY, and start a container with \
                     --runtime nvidia and NVIDIA_DRIVER_CAPABILITIES=all"
                ))
            };
            // SAFETY: as above.
            let mapped = unsafe { library.NvBufSurfaceMapEglImage(descriptor.as_raw(), 0) };
            mapped.map_err(advise).map_err(cannot(MAP))?;
            NEEDS_EGL.store(true, Ordering::Relaxed);
        }
        Ok(Self { library, descriptor, context: context.clone(), is_direct })
    }

    fn direct_pixels(&self) -> Result<Pixels> {
        let surface = &self.descriptor.surface;
        // SAFETY: the library has put null or a buffer there, which lives until it is unmapped.
        let buffer = unsafe { (surface.mapped.cuda as *const CudaBuffer).as_ref() };
        let Planes { count, offset, pitch, .. } = surface.planes;
        match (buffer, surface.layout) {
            (Some(&CudaBuffer { data: data @ 1.., .. }), Surface::PITCH_LINEAR) => {
                let plane = |(at, pitch)| (Pointer::Device(data + u64::from(at)), pitch as usize);
                let planes = offset.into_iter().zip(pitch).take(count as usize);
                Ok(Pixels::Linear(planes.map(plane).collect()))
            }
            (Some(&CudaBuffer { mipmap: mipmap @ 1.., .. }), Surface::BLOCK_LINEAR) => {
                // SAFETY: the library made the array in this context.
                Ok(unsafe { Pixels::of_mipmap(&self.context, mipmap, count) }?)
            }
            _ => Err(cannot(MAP)(io::Error::other("NvBufSurfaceMapCudaBuffer gave no memory"))),
        }
    }
}

impl Drop for ByLibrary {
    fn drop(&mut self) {
        let (_entered, batch) = (self.context.enter(), self.descriptor.as_raw());
        // SAFETY: this undoes what `new` did with the same descriptor.
        let outcome = unsafe {
            match self.is_direct {
                true => self.library.NvBufSurfaceUnMapCudaBuffer(batch, 0),
                false => self.library.NvBufSurfaceUnMapEglImage(batch, 0),
            }
        };
        if let Err(error) = outcome {
            log::warn!("a surface array stays mapped, since {error}");
        }
    }
}

impl Mapping {
    /// # Safety
    /// `descriptor` must be that of a live surface array.
    pub unsafe fn new(descriptor: &Descriptor, context: &Context) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let by_library = unsafe { ByLibrary::new(descriptor, context) }?;
        let Surface { mapped, planes, width, height, .. } = by_library.descriptor.surface;
        let (registered, pixels) = if by_library.is_direct {
            (None, by_library.direct_pixels()?)
        } else {
            // SAFETY: the library has made the image, and it outlives its registration.
            let image = unsafe { EglImage::register(context, mapped.egl_image) }?;
            let pixels = image.pixels(planes.pitch)?;
            (Some(image), pixels)
        };
        let mapping = Self { pixels, _registered: registered, by_library };
        if mapping.pixels.planes() != planes.count as usize {
            let (seen, count) = (mapping.pixels.planes(), planes.count);
            return Err(cannot(MAP)(io::Error::other(format!(
                "CUDA sees {seen} of its {count} planes; convert it to NV12 or RGBA with nvvidconv"
            ))));
        }
        log::debug!("mapped a {width}x{height} surface array {}", mapping.route());
        Ok(mapping)
    }

    /// How it was mapped, in words.
    pub fn route(&self) -> &'static str {
        if self.by_library.is_direct { "directly" } else { "through EGL" }
    }

    /// Its planes, unless they are CUDA arrays, as block-linear ones are.
    pub fn view(&self) -> Option<View> {
        if let Pixels::Linear(view) = self.pixels { Some(view) } else { None }
    }

    /// Copies the picture into `lease`, and keeps `input` until that has ended.
    ///
    /// # Safety
    /// The surface must stay valid for as long as `input` is alive.
    pub unsafe fn copy_into(
        self: &Arc<Self>,
        lease: Lease,
        format: &Arc<Format>,
        input: impl Any + Send + Sync,
    ) -> Result<Outgoing> {
        let (region, extents) = (lease.region().clone(), format.extents());
        if !self.by_library.descriptor.surface.planes.hold(extents)
            || !lease.layout().fits(extents, lease.size())
        {
            return Err(crate::Error::Invalid(format!("the surface array does not hold {format}")));
        }
        let to = View::new(region.host_start().unwrap_or(region.start()), lease.layout());
        let stream = Stream::default_of(&self.by_library.context);
        // SAFETY: both sides hold the planes, and the frame keeps both until the stream has passed
        // the copy, even if this fails part of the way.
        let copied = unsafe { self.pixels.copy_to(&to, extents, &stream) };
        let frame = Outgoing::leased(format.clone(), lease);
        if region.kind().is_on_gpu() {
            let frame = frame.written_on(&stream).made_from((self.clone(), input));
            return copied.map(|()| frame);
        }
        stream.synchronize()?;
        copied.map(|()| frame)
    }
}

impl Planes {
    /// Whether there is a plane for each extent, and it is at least as large.
    pub fn hold(&self, extents: &[Extent]) -> bool {
        let holds = |(at, extent): (usize, &Extent)| {
            let row_bytes = self.width[at] as usize * self.bytes_per_pixel[at] as usize;
            extent.row_bytes <= row_bytes.max(self.pitch[at] as usize)
                && extent.rows <= self.height[at] as usize
        };
        self.count as usize == extents.len() && extents.iter().take(4).enumerate().all(holds)
    }
}

/// The mappings of a producer's surfaces, so that each is mapped once.
#[derive(Default)]
pub struct Mappings(Vec<(Key, Arc<Mapping>)>);

/// The number of a dma-buf comes again once its pool is gone, but its inode does not. Before Linux
/// 5.3 all have one inode, so the cache must also be dropped when upstream may have a new pool.
#[derive(PartialEq)]
struct Key {
    handle: u64,
    file: Option<(u64, u64)>,
    shape: (Planes, u32, u32),
}

impl Mappings {
    /// More than the largest pool of a decoder. Each mapping keeps its surface's memory.
    const MOST: usize = 64;

    /// # Safety
    /// `descriptor` must be that of a live surface array.
    pub unsafe fn get(
        &mut self,
        descriptor: &Descriptor,
        context: &Context,
    ) -> Result<Arc<Mapping>> {
        let Surface { handle, planes, layout, color_format, .. } = descriptor.surface;
        let key = Key { handle, file: os::file_of(handle), shape: (planes, layout, color_format) };
        let known = self.0.iter().position(|it| it.0.handle == handle).map(|at| self.0.remove(at));
        let mapping = match known.filter(|it| it.0 == key && it.1.by_library.context == *context) {
            Some((_, mapping)) => mapping,
            // SAFETY: passed on to the caller.
            None => Arc::new(unsafe { Mapping::new(descriptor, context) }?),
        };
        if self.0.len() == Self::MOST {
            self.0.remove(0);
        }
        self.0.push((key, mapping.clone()));
        Ok(mapping)
    }
}
