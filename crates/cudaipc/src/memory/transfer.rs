//! Copying a received frame into a context that may be on another GPU.
//!
//! A driver may claim peer access that then fails or gives wrong data, as in some virtual machines.
//! So a pattern is copied first, once in each process for a pair of GPUs and a kind of memory.

use super::Memory;
use crate::background::Deferred;
use crate::cuda::{Buffer, Context, Device, Stream, Virtual};
use crate::os::PerProcess;
use crate::sync::Mutex;
use crate::{Error, Explain, Extent, Frame, Layout, MemoryKind, Pointer, Result, View};

/// How frames get from one GPU to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// Straight over the link between them.
    Peer,
    /// Down into pinned host memory, and up again.
    Staged,
}

impl Route {
    /// The reason that such a copy is counted under.
    pub const fn reason(self) -> &'static str {
        match self {
            Self::Peer => "other-gpu",
            Self::Staged => "other-gpu-staged",
        }
    }
}

/// From which GPU, to which, and whether the memory is from `cuMemCreate`.
type Crossing = (Device, Device, bool);

static ROUTES: PerProcess<Mutex<Vec<(Crossing, Route)>>> = PerProcess::new(Mutex::default);

/// The contexts that have been let into a mapping.
#[derive(Default)]
struct Admitted(Mutex<Vec<Context>>);

/// Copies frames, and keeps the memory that those pass through.
#[derive(Default)]
pub struct Transfer {
    forced: Option<Route>,
    staging: Option<Deferred<Memory>>,
}

impl Transfer {
    /// One that treats two contexts of one GPU as two GPUs, and starts with that route. It lets a
    /// machine with one GPU run both.
    pub fn forcing(route: Route) -> Self {
        Self { forced: Some(route), staging: None }
    }

    /// Copies `frame` to the planes `to`, behind the work on `stream`, and waits for that. Gives the
    /// route if the copy went from one GPU to another. A copy within host memory needs no stream.
    ///
    /// # Safety
    /// `to` must hold planes of the frame's format: on the host, or in the context of `stream`.
    pub unsafe fn copy(
        &mut self,
        frame: &Frame,
        to: &View,
        stream: Option<&Stream>,
    ) -> Result<Option<Route>> {
        let extents = frame.format().extents();
        let Some((stream, target)) = stream.map(|it| (it, it.context())) else {
            // SAFETY: the loan keeps the frame, and the caller answers for `to`.
            return unsafe { crate::copy(&frame.view(), to, extents, None) }.map(|()| None);
        };
        let is_elsewhere = |it: &&Context| it.device() != target.device() || self.forced.is_some();
        let source = frame.context().filter(is_elsewhere).filter(|_| frame.bytes().is_none());
        let Some(source) = source else {
            // SAFETY: as above.
            return unsafe { copy_and_wait(&frame.view(), to, extents, stream) }.map(|()| None);
        };
        frame.wait_until_complete();
        let is_virtual = matches!(frame.storage(), Memory::Virtual(_));
        let crossing = (source.device(), target.device(), is_virtual);
        if self.forced != Some(Route::Staged) && route(crossing, source, target)? == Route::Peer {
            let admitted = frame.attachment::<Admitted>();
            let attempt = || {
                let mut admitted = admitted.0.lock();
                if !admitted.contains(target) {
                    admit(frame.storage(), source, target)?;
                    admitted.push(target.clone());
                }
                drop(admitted);
                // SAFETY: as above.
                unsafe { copy_from_peer(source, &frame.view(), to, extents, stream) }
            };
            let Some(cause) = why_it_fails(attempt)? else { return Ok(Some(Route::Peer)) };
            let mut routes = ROUTES.get().lock();
            routes.retain(|(known, _)| *known != crossing);
            routes.push((crossing, staged(crossing, &cause)));
        }
        let staging = self.staging(source, extents)?;
        // SAFETY: as above, and the staging memory holds the frame.
        unsafe {
            copy_and_wait(&frame.view(), &staging, extents, &source.own_stream()?)?;
            copy_and_wait(&staging, to, extents, stream)?;
        }
        Ok(Some(Route::Staged))
    }

    /// Pinned planes of those extents, which every context can reach.
    fn staging(&mut self, context: &Context, extents: &[Extent]) -> Result<View> {
        let layout = Layout::packed(extents);
        let size = layout.size(extents);
        let memory = match self.staging.take().filter(|it| it.len() >= size) {
            Some(memory) => memory,
            None => {
                let memory = Memory::private(MemoryKind::Pinned, Some(context), size)?;
                Deferred::new(memory, context.cleanup_queue())
            }
        };
        let start = self.staging.insert(memory).host_start().expect("it is pinned");
        Ok(View::new(Pointer::Host(start as usize), &layout))
    }
}

fn route(crossing: Crossing, source: &Context, target: &Context) -> Result<Route> {
    let mut routes = ROUTES.get().lock();
    if let Some((_, route)) = routes.iter().find(|(known, _)| *known == crossing) {
        return Ok(*route);
    }
    let (from, to, is_virtual) = crossing;
    let cause = if from == to || target.claims_access_to(source)? {
        why_it_fails(|| copy_pattern(source, target, is_virtual))?
    } else {
        Some("the driver offers no peer access".into())
    };
    let route = match cause {
        Some(cause) => staged(crossing, &cause),
        None => {
            log::info!("frames go from {from} to {to} peer to peer");
            Route::Peer
        }
    };
    routes.push((crossing, route));
    Ok(route)
}

fn staged((from, to, _): Crossing, cause: &str) -> Route {
    log::info!("frames go from {from} to {to} through host memory: {cause}");
    Route::Staged
}

/// The verdict is for good, so it takes two failures, and none for lack of memory.
fn why_it_fails(attempt: impl Fn() -> Result<()>) -> Result<Option<String>> {
    match attempt().or_else(|_| attempt()) {
        Err(Error::Driver(it)) if it.is_fatal() || it.is_out_of_memory() => Err(it.into()),
        outcome => Ok(outcome.err().map(|error| error.cause())),
    }
}

/// Lets `target` read `memory`, which is mapped in `source`.
fn admit(memory: &Memory, source: &Context, target: &Context) -> Result<()> {
    Ok(match memory {
        Memory::Virtual(mapping) => mapping.let_read(target),
        _ if source.device() == target.device() => Ok(()),
        _ => target.enable_access_to(source),
    }?)
}

/// Copies a pattern just as a frame would be copied, and fails unless it arrives.
fn copy_pattern(source: &Context, target: &Context, is_virtual: bool) -> Result<()> {
    const EXTENTS: &[Extent] = &[Extent { row_bytes: 1 << 10, rows: 1 << 10 }];
    let layout = Layout::packed(EXTENTS);
    let size = layout.size(EXTENTS);
    let pattern = (0..size as u32).map(|index| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8);
    let (mut sent, mut found): (Vec<u8>, Vec<u8>) = pattern.map(|byte| (byte, !byte)).unzip();
    let [on_host, read_back] = [&mut sent, &mut found]
        .map(|it| View::new(Pointer::Host(it.as_mut_ptr() as usize), &layout));

    // A subscriber's `mmap` memory is a read-only import, so the pattern is read through one.
    let (written, imported) = if is_virtual {
        let (mut mapping, descriptor) = Virtual::create(source, size)?;
        mapping.may_be_in_use = false.into();
        let import = Virtual::import(source, &descriptor, mapping.len)?;
        (Memory::Virtual(mapping), Some(Memory::Virtual(import)))
    } else {
        (Memory::private(MemoryKind::Legacy, Some(source), size)?, None)
    };
    let memories = Deferred::new((written, imported), source.cleanup_queue());
    let (written, read) = (&memories.0, memories.1.as_ref().unwrap_or(&memories.0));
    let (buffer, stream) = (Buffer::new(target, size)?, target.own_stream()?);
    let view = |start| View::new(start, &layout);
    admit(read, source, target)?;
    // SAFETY: each view holds `size` bytes, and each copy is waited for.
    unsafe {
        copy_and_wait(&on_host, &view(written.start()), EXTENTS, &source.own_stream()?)?;
        copy_and_wait(&read_back, &view(buffer.start()), EXTENTS, &stream)?;
        copy_from_peer(source, &view(read.start()), &view(buffer.start()), EXTENTS, &stream)?;
        copy_and_wait(&view(buffer.start()), &read_back, EXTENTS, &stream)?;
    }
    let wrong = || Error::Invalid("a test pattern did not arrive intact".into());
    (found == sent).then_some(()).ok_or_else(wrong)
}

/// # Safety
/// Both views must hold planes of those extents.
unsafe fn copy_and_wait(from: &View, to: &View, extents: &[Extent], stream: &Stream) -> Result<()> {
    // SAFETY: passed on to the caller, and the copy ends here.
    let queued = unsafe { crate::copy(from, to, extents, Some(stream)) };
    stream.synchronize()?;
    queued
}

/// # Safety
/// Both views must hold planes of those extents: `from` in `source`, and `to` in the stream's context.
unsafe fn copy_from_peer(
    source: &Context,
    from: &View,
    to: &View,
    extents: &[Extent],
    stream: &Stream,
) -> Result<()> {
    let planes = from.planes().zip(to.planes()).zip(extents);
    let mut planes = planes.filter(|(_, extent)| extent.row_bytes > 0 && extent.rows > 0);
    // SAFETY: passed on to the caller, and the copy ends here.
    let queued = planes.try_for_each(|((from, to), extent)| unsafe {
        stream.copy_plane_from_peer(source, from, to, *extent)
    });
    stream.synchronize()?;
    Ok(queued?)
}
