//! Shared memory for a publisher's frames: lending it to the caller, and publishing it.

use std::sync::Arc;

use cudaipc::cuda::Context;
use cudaipc::unstable::{ProcessLocal, drop_after};
use cudaipc::{Error, Format, Lease, Outgoing, Readers, Result};

use crate::argument;
use crate::format::{self, CUDAIPC_MAX_PLANES, cudaipc_format, cudaipc_plane};
use crate::frame_options::cudaipc_frame_options;
use crate::publisher::{State, cudaipc_publisher};
use crate::settings::{self, cudaipc_ipc_mode, cudaipc_location};
use crate::status::{cudaipc_status, guard};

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

/// What a pointer to a `cudaipc_loan` really points to.
#[repr(C)]
struct Lent {
    public: cudaipc_loan,
    frame: ProcessLocal<Unpublished>,
}

struct Unpublished {
    format: Format,
    lease: Lease,
    /// The context of the caller's stream, if the GPU is what writes it.
    writer: Option<Context>,
}

impl Unpublished {
    /// Ends a loan from `cudaipc_publisher_loan`.
    unsafe fn take(loan: *mut cudaipc_loan) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let frame = unsafe {
            argument::object(loan, "loan")?;
            Box::from_raw(loan.cast::<Lent>()).frame
        };
        frame.get()?;
        Ok(frame.into_inner().expect("it is of this process"))
    }

    /// Gives the memory back, although any stream may still be writing it.
    fn abandon(self) {
        if let Some(context) = self.writer {
            drop_after(&Readers::Context, &context, self.lease);
        }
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
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let slot = argument::slot(loan, "loan")?;
        let publisher = State::of(publisher)?;
        let (format, writer) = (format::read(format)?, publisher.writer(location)?);
        let lease = publisher.lease(&format, writer.as_ref())?;
        let (region, layout) = (lease.region(), lease.layout());
        let (side, start) = match writer {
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
            planes: format::planes(&format, layout, start, region.host_start()),
            plane_count: layout.planes().len() as u32,
            ipc_mode: settings::ipc_mode(region.kind()),
        };
        let frame = ProcessLocal::new(Unpublished { format, lease, writer });
        *slot = Box::into_raw(Box::new(Lent { public, frame })).cast();
        Ok(())
    })
}

/// Publishes the frame in a loan, and ends the loan whatever the status. It waits for room, as
/// cudaipc_publisher_wait_for_room does. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_publish(
    publisher: *mut cudaipc_publisher,
    loan: *mut cudaipc_loan,
    options: *const cudaipc_frame_options,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, and every loan comes from `cudaipc_publisher_loan`.
    guard(|| unsafe {
        let frame = Unpublished::take(loan)?;
        let read = || {
            let given = argument::read(options)?;
            let details = given.details()?;
            let format = details.describe(frame.format.clone())?;
            Ok((format, given.stream(frame.writer.as_ref()), details))
        };
        let (format, stream, details) = match read() {
            Ok(read) => read,
            Err(error) => {
                frame.abandon();
                return Err(error);
            }
        };
        let frame = Outgoing::leased(Arc::new(format), frame.lease);
        let frame = details.give_to(stream.iter().fold(frame, Outgoing::written_on))?;
        State::of(publisher)?.publisher.publish(frame).map(drop)
    })
}

/// Ends a loan, which may be null, without publishing it. The GPU must have finished writing it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_loan_discard(loan: *mut cudaipc_loan) {
    // SAFETY: every loan comes from `cudaipc_publisher_loan`.
    unsafe { argument::free(loan.cast::<Lent>()) }
}

/// As cudaipc_loan_discard, but the work now queued in its context may still write it. It never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_loan_discard_after_context(loan: *mut cudaipc_loan) {
    if !loan.is_null() {
        // SAFETY: every loan comes from `cudaipc_publisher_loan`.
        guard(|| unsafe { Unpublished::take(loan) }.map(Unpublished::abandon));
    }
}
