//! Shared memory for a publisher's frames: lending it to the caller, filling it and publishing it.

use std::ffi::c_void;
use std::sync::{Arc, PoisonError};

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::{Allocator, Error, Format, Lease, MemoryKind, Meta, Outgoing, Pointer, Pool, Result};
use cudaipc::{Timing, View};

use crate::argument::{self, Growable};
use crate::format::{self, CUDAIPC_MAX_PLANES, cudaipc_format, cudaipc_plane};
use crate::publisher::cudaipc_publisher;
use crate::settings::{self, cudaipc_ipc_mode, cudaipc_location};
use crate::status::{cudaipc_status, guard};
use crate::value::{self, cudaipc_value};

/// Shared memory to write one frame into. It holds whatever was last written to it. Only the library
/// makes these, and later versions may add fields.
#[repr(C)]
pub struct cudaipc_loan {
    /// Its planes, of which `plane_count` are in use. Each `data` is for the side that was asked for.
    pub planes: [cudaipc_plane; CUDAIPC_MAX_PLANES],
    /// From 1 to CUDAIPC_MAX_PLANES.
    pub plane_count: u32,
    /// How it is shared.
    pub ipc_mode: cudaipc_ipc_mode,
}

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
}

// SAFETY: it has the layout that the trait asks for.
unsafe impl Growable for cudaipc_frame_options {
    const NAME: &str = "cudaipc_frame_options";
}

/// Where a publisher's memory comes from.
pub(crate) struct Supply {
    kind: Option<MemoryKind>,
    device: u32,
    context: Option<Context>,
    /// What `kind` or, for frames on the GPU, the automatic choice came to.
    allocator: Option<Allocator>,
    pool: Option<(Arc<Format>, Pool)>,
}

impl Supply {
    pub fn new(kind: Option<MemoryKind>, device: u32, context: Option<Context>) -> Self {
        Self { kind, device, context, allocator: None, pool: None }
    }

    fn context(&self) -> Result<Context> {
        let primary = || Context::primary(Device::with_ordinal(self.device)?);
        self.context.clone().map_or_else(primary, Ok)
    }

    fn allocator(&mut self, is_gpu: bool, warnings: &mut Vec<String>) -> Result<Allocator> {
        let allocator = match (self.kind, &self.allocator) {
            (Some(MemoryKind::Host), _) => return Ok(Allocator::host()),
            (None, _) if !is_gpu => return Ok(Allocator::host()),
            (_, Some(allocator)) => return Ok(allocator.clone()),
            (Some(kind), None) => Allocator::new(kind, &self.context()?)?,
            (None, None) => {
                let (allocator, passed_over) = Allocator::auto(&self.context()?)?;
                warnings.extend(passed_over.iter().map(|(kind, cause)| {
                    format!("sharing {} memory, since {kind} fails: {cause}", allocator.kind())
                }));
                allocator
            }
        };
        Ok(self.allocator.insert(allocator).clone())
    }

    fn draft(&mut self, format: Format, is_gpu: bool, warnings: &mut Vec<String>) -> Result<Draft> {
        let allocator = self.allocator(is_gpu, warnings)?;
        self.pool.take_if(|(known, pool)| **known != format || *pool.allocator() != allocator);
        let (format, pool) = self.pool.get_or_insert_with(|| {
            let pool = Pool::for_format(allocator, &format);
            (Arc::new(format), pool)
        });
        let (format, lease) = (format.clone(), pool.lease()?);
        Ok(Draft { format, lease, writer: is_gpu.then(|| self.context()).transpose()? })
    }
}

/// A frame that is being written.
struct Draft {
    format: Arc<Format>,
    lease: Lease,
    /// The context of the caller's stream, if the GPU is what writes it.
    writer: Option<Context>,
}

/// What a pointer to a `cudaipc_loan` really points to.
#[repr(C)]
struct Lent {
    public: cudaipc_loan,
    draft: Draft,
}

/// A `cudaipc_frame_options`, checked.
struct Extras {
    stream: Option<Stream>,
    timing: Timing,
    metas: Vec<Meta>,
}

impl Draft {
    unsafe fn new(
        publisher: &cudaipc_publisher,
        format: *const cudaipc_format,
        location: cudaipc_location,
    ) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let (format, is_gpu) = (unsafe { format::read(format) }?, settings::is_gpu(location)?);
        let mut warnings = Vec::new();
        let mut supply = publisher.supply.lock().unwrap_or_else(PoisonError::into_inner);
        let draft = supply.draft(format, is_gpu, &mut warnings);
        drop(supply);
        warnings.iter().for_each(|warning| publisher.listener.tell(warning, true));
        draft
    }

    unsafe fn extras(&self, options: *const cudaipc_frame_options) -> Result<Extras> {
        // SAFETY: passed on to the caller.
        unsafe {
            let given = argument::read(options)?;
            Ok(Extras {
                stream: self.writer.as_ref().map(|context| Stream::from_raw(context, given.stream)),
                timing: Timing {
                    pts: given.has_pts.then_some(given.pts_ns),
                    duration: (given.duration_ns != 0).then_some(given.duration_ns),
                    ..Timing::default()
                },
                metas: value::read_metas(given.metas, given.meta_count)?,
            })
        }
    }

    /// A frame that fails may still be being written, so its memory is not used again before that
    /// has ended.
    fn publish(self, publisher: &cudaipc_publisher, extras: Result<Extras>) -> Result<()> {
        let Self { format, lease, writer } = self;
        let (region, layout, lease) = (lease.region().clone(), *lease.layout(), Arc::new(lease));
        let outcome = extras.and_then(|Extras { stream, timing, metas }| {
            let frame = Outgoing::new(format, region, layout, lease.clone());
            let frame = stream.iter().fold(frame, Outgoing::written_on);
            publisher.publisher.publish(frame.with_timing(timing).with_metas(metas))
        });
        if let (Err(_), Some(context)) = (&outcome, writer) {
            let _ = context.synchronize();
        }
        outcome.map(drop)
    }
}

/// Gives memory to write a frame into, so that publishing it needs no copy. It must later be
/// published or discarded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_loan(
    publisher: *mut cudaipc_publisher,
    format: *const cudaipc_format,
    location: cudaipc_location,
    loan: *mut *mut cudaipc_loan,
) -> cudaipc_status {
    guard(|| {
        // SAFETY: each pointer is null or valid, as the header asks.
        let (slot, draft) = unsafe {
            let slot = argument::slot(loan, "loan")?;
            (slot, Draft::new(argument::object(publisher, "publisher")?, format, location)?)
        };
        let (region, layout) = (draft.lease.region(), draft.lease.layout());
        let (side, start) = match draft.writer {
            Some(_) => ("GPU", region.kind().is_on_gpu().then(|| region.start())),
            None => ("CPU", region.host_start()),
        };
        let start = start.ok_or_else(|| {
            Error::Invalid(format!(
                "the {side} cannot write the publisher's {} memory; change the location or \
                 ipc_mode, or use cudaipc_publisher_send",
                region.kind()
            ))
        })?;
        let public = cudaipc_loan {
            planes: format::planes(&draft.format, layout, start, region.host_start()),
            plane_count: layout.planes().len() as u32,
            ipc_mode: settings::ipc_mode(region.kind()),
        };
        *slot = Box::into_raw(Box::new(Lent { public, draft })).cast();
        Ok(())
    })
}

/// Publishes the frame in a loan, and ends the loan whatever the status. Under lossless delivery it
/// waits for room. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_publish(
    publisher: *mut cudaipc_publisher,
    loan: *mut cudaipc_loan,
    options: *const cudaipc_frame_options,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, and every loan comes from `cudaipc_publisher_loan`.
    guard(|| unsafe {
        argument::object(loan, "loan")?;
        let draft = Box::from_raw(loan.cast::<Lent>()).draft;
        let extras = draft.extras(options);
        draft.publish(argument::object(publisher, "publisher")?, extras)
    })
}

/// Ends a loan, which may be null, without publishing it. The GPU must have finished writing it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_loan_discard(loan: *mut cudaipc_loan) {
    // SAFETY: every loan comes from `cudaipc_publisher_loan`.
    unsafe { argument::free(loan.cast::<Lent>()) }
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
        let publisher = argument::object(publisher, "publisher")?;
        let mut draft = Draft::new(publisher, format, location)?;
        let from = view(&draft, argument::array(planes, plane_count as usize, "planes")?)?;
        let extras = draft.extras(options)?;
        publisher.publisher.wait_for_room(None)?;

        let region = draft.lease.region();
        let is_upload = extras.stream.is_none() && region.host_start().is_none();
        let upload = region.context().filter(|_| is_upload).map(Stream::new).transpose()?;
        let stream = extras.stream.as_ref().or(upload.as_ref());
        let copied = draft.lease.copy_from(&from, draft.format.extents(), stream);
        upload.iter().try_for_each(Stream::synchronize)?;
        if copied.is_ok() {
            publisher.publisher.count_copy("send");
        }
        draft.publish(publisher, copied.map(|()| extras))
    })
}

fn view(draft: &Draft, planes: &[cudaipc_plane]) -> Result<View> {
    let (format, extents) = (&draft.format, draft.format.extents());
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
        } else if draft.writer.is_some() {
            Ok((Pointer::Device(address as u64), pitch))
        } else {
            Ok((Pointer::Host(address), pitch))
        }
    });
    checked.collect()
}
