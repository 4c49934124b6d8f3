//! A received frame.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::gate::Gate;
use super::mapping::{Loan, Mapping};
use super::window::Slot;
use crate::cuda::{Context, Stream};
use crate::memory::{Memory, Route, Transfer};
use crate::{
    Content, Error, Event, Format, FrameId, Identity, Layout, MemoryKind, Meta, Pointer, Readers,
    Result, Timing, View,
};

/// Everything about a frame but its memory.
pub(super) struct Details {
    pub format: Arc<Format>,
    pub layout: Layout,
    pub timing: Timing,
    pub published: Duration,
    pub metas: Vec<Meta>,
    pub missed: u64,
    pub identity: Identity,
    pub received: Duration,
    /// The segment and the tags that were in force.
    pub events: Option<Arc<Vec<Event>>>,
}

/// A frame on loan from its publisher. It is read-only, and it stays valid and unchanged until it is
/// dropped, whatever becomes of the subscriber or the publisher. It is complete on arrival, unless the
/// subscriber [waits on the GPU](crate::WaitOn::Gpu).
///
/// Dropping never blocks. The loan goes back once the GPU work of its [`Readers`] has ended.
pub struct Frame {
    /// Present until dropped.
    loan: Option<Loan>,
    /// Boxed, since a frame is moved many times on its way.
    details: Box<Details>,
    /// A copy has none.
    slot: Option<Slot>,
    readers: Readers,
    /// Present if it, or the frame that it is a copy of, was handed over before it was complete.
    gate: Option<Arc<Gate>>,
}

impl Frame {
    pub(super) fn new(loan: Loan, details: Details, slot: Option<Slot>) -> Self {
        Self {
            loan: Some(loan),
            details: Box::new(details),
            slot,
            readers: Readers::default(),
            gate: None,
        }
    }

    pub(super) fn behind(mut self, gate: Option<Arc<Gate>>) -> Self {
        self.gate = gate;
        self
    }

    /// Under [`WaitOn::Gpu`](crate::WaitOn), waits until the GPU work that is behind this frame may
    /// run, and tells whether the frame was complete by then. Otherwise it is true at once.
    pub fn wait_until_complete(&self) -> bool {
        self.gate.as_deref().is_none_or(Gate::wait)
    }

    /// Whether [`wait_until_complete`](Self::wait_until_complete) would wait now.
    pub fn is_being_written(&self) -> bool {
        self.gate.as_deref().is_some_and(Gate::is_closed)
    }

    fn loan(&self) -> &Loan {
        self.loan.as_ref().expect("present until dropped")
    }

    fn mapping(&self) -> &Mapping {
        &self.loan().mapping
    }

    /// Its number among the frames of its publisher, from 0.
    pub fn sequence(&self) -> u64 {
        self.loan().sequence
    }

    /// The id that its first publisher gave it, which relays, conversions and filters keep.
    pub fn id(&self) -> FrameId {
        self.details.identity.id
    }

    /// Its id, and the part of the original frame that it shows.
    pub fn identity(&self) -> Identity {
        self.details.identity
    }

    /// How many frames were missed just before this one.
    pub fn dropped(&self) -> u64 {
        self.details.missed
    }

    /// What it holds. The value is shared by consecutive frames of one format.
    pub fn format(&self) -> &Arc<Format> {
        &self.details.format
    }

    /// Where its planes lie after [`start`](Self::start).
    pub fn layout(&self) -> &Layout {
        &self.details.layout
    }

    /// Its times and flags.
    pub fn timing(&self) -> &Timing {
        &self.details.timing
    }

    /// When it was published, on the clock of [`now`](crate::now).
    pub fn published(&self) -> Duration {
        self.details.published
    }

    /// Its metadata.
    pub fn metas(&self) -> &[Meta] {
        &self.details.metas
    }

    /// Takes its metadata, and leaves it none.
    pub fn take_metas(&mut self) -> Vec<Meta> {
        std::mem::take(&mut self.details.metas)
    }

    /// Whether so many frames were already held when this one came that keeping it too could stop
    /// the stream. A caller that may keep it for long should keep a copy instead.
    pub fn crowds_window(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.is_crowded)
    }

    /// Whether it is a [`copy`](Self::copy), which takes no place in the window.
    pub fn is_copy(&self) -> bool {
        self.mapping().is_copy()
    }

    /// Its kind of memory.
    pub fn memory(&self) -> MemoryKind {
        self.mapping().memory().kind()
    }

    /// The context to read it in, unless it is host memory.
    pub fn context(&self) -> Option<&Context> {
        self.mapping().context.as_ref()
    }

    /// The first byte of its region: for the GPU if that can read it, and else for the CPU.
    pub fn start(&self) -> Pointer {
        self.mapping().memory().start()
    }

    /// The size of its region in bytes.
    pub fn region_size(&self) -> usize {
        self.mapping().size
    }

    /// Its whole region, if the CPU can read that. The [`layout`](Self::layout) finds the planes.
    /// This trusts the publisher not to write to a frame that is on loan.
    pub fn bytes(&self) -> Option<&[u8]> {
        let start = self.mapping().memory().host_start()?;
        // SAFETY: the loan keeps that many bytes mapped, and the publisher from writing the frame.
        Some(unsafe { std::slice::from_raw_parts(start, self.region_size()) })
    }

    /// Its planes, to [`copy`](crate::copy) from: for the CPU if that can read them.
    pub fn view(&self) -> View {
        let on_host = self.bytes().map(|bytes| Pointer::Host(bytes.as_ptr() as usize));
        View::new(on_host.unwrap_or(self.start()), self.layout())
    }

    /// The same frame in memory of this process, which can be read in the same ways and kept for any
    /// time. This waits for the copy, but for none of the application's GPU work.
    pub fn copy(&self) -> Result<Self> {
        self.derive(self.format().clone(), self.metas().to_vec(), |to, stream| {
            // SAFETY: both views hold planes of this format, and the stream is waited for.
            unsafe { crate::copy(&self.view(), to, self.format().extents(), stream) }
        })
    }

    /// A frame like a [`copy`](Self::copy), but of another format and with other metas. `fill` gets
    /// its planes, and the stream to use if those are on a GPU, which is waited for afterwards.
    #[doc(hidden)]
    pub fn derive(
        &self,
        format: Arc<Format>,
        metas: Vec<Meta>,
        fill: impl FnOnce(&View, Option<&Stream>) -> Result<()>,
    ) -> Result<Self> {
        let (frame, planes) = self.blank(format, metas, self.memory(), self.context())?;
        self.on_own_stream(|stream| fill(&planes, stream)).map(|()| frame)
    }

    /// A [`copy`](Self::copy) in `context`, and its route if that is on another GPU.
    #[doc(hidden)]
    pub fn copy_to(
        &self,
        context: &Context,
        transfer: &mut Transfer,
    ) -> Result<(Self, Option<Route>)> {
        let kind = if self.memory().is_on_host() { MemoryKind::Legacy } else { self.memory() };
        let (format, metas) = (self.format().clone(), self.metas().to_vec());
        let (frame, planes) = self.blank(format, metas, kind, Some(context))?;
        // SAFETY: the planes are new ones of this format, in that context.
        let route = unsafe { transfer.copy(self, &planes, Some(&context.own_stream()?)) }?;
        Ok((frame, route))
    }

    /// A frame that takes this one's place, and its planes, which have yet to be written.
    fn blank(
        &self,
        format: Arc<Format>,
        metas: Vec<Meta>,
        kind: MemoryKind,
        context: Option<&Context>,
    ) -> Result<(Self, View)> {
        let extents = format.extents();
        let layout = match (context, format.content()) {
            (Some(context), Content::Video(_)) => {
                Layout::pitched(extents, context.pitch_alignment())
            }
            _ => Layout::packed(extents),
        };
        let size = layout.size(extents);
        let memory = Arc::new(Memory::private(kind, context, size)?);
        let on_host = memory.host_start().map(|start| Pointer::Host(start as usize));
        let planes = View::new(on_host.unwrap_or(memory.start()), &layout);
        let loan = Loan::new(
            Mapping::new(memory, context.cloned(), size, None),
            self.sequence(),
            Duration::ZERO,
        );
        let mut identity = self.identity();
        if metas.iter().all(|meta| meta.name != "crop") {
            identity = identity.cropped(self.format(), self.metas());
        }
        let events = self.events().cloned();
        let details = Details { format, layout, metas, identity, events, ..*self.details };
        Ok((Self::new(loan, details, None).behind(self.gate.clone()), planes))
    }

    /// A copy in host memory, [packed](Layout::packed).
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let extents = self.format().extents();
        let size = Layout::packed(extents).size(extents);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(Error::os("copy a frame"))?;
        bytes.resize(size, 0u8);
        // SAFETY: the vector has that many bytes.
        unsafe { self.download(bytes.as_mut_ptr(), size) }?;
        Ok(bytes)
    }

    /// Copies it to host memory, [packed](Layout::packed), and waits for that.
    ///
    /// # Safety
    /// `destination` must be valid for writing `size` bytes.
    pub unsafe fn download(&self, destination: *mut u8, size: usize) -> Result<()> {
        let extents = self.format().extents();
        let layout = Layout::packed(extents);
        let needed = layout.size(extents);
        if size < needed {
            return Err(Error::Invalid(format!("the frame needs {needed} bytes, not {size}")));
        }
        let to = View::new(Pointer::Host(destination as usize), &layout);
        // SAFETY: both sides hold the planes, and the stream is waited for.
        self.on_own_stream(|stream| unsafe { crate::copy(&self.view(), &to, extents, stream) })
    }

    /// Calls `work` with a stream if only a GPU can read this frame, and then waits for the stream.
    fn on_own_stream(&self, work: impl FnOnce(Option<&Stream>) -> Result<()>) -> Result<()> {
        self.wait_until_complete();
        let context = self.context().filter(|_| self.bytes().is_none());
        let stream = context.map(Context::own_stream).transpose()?;
        let outcome = work(stream.as_ref());
        stream.map_or(Ok(()), |stream| stream.synchronize())?;
        outcome
    }

    /// Says which GPU work may still be reading the frame when it is dropped.
    pub fn set_readers(&mut self, readers: Readers) {
        self.readers = readers;
    }

    /// The one value of type `T` of the frame's region, made on first use and dropped, in the
    /// background, before the region is unmapped. It must not hold a frame.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.mapping().attachments().get()
    }

    pub(crate) fn storage(&self) -> &Memory {
        self.mapping().memory()
    }

    pub(crate) fn received(&self) -> Duration {
        self.details.received
    }

    pub(crate) fn events(&self) -> Option<&Arc<Vec<Event>>> {
        self.details.events.as_ref()
    }

    pub(super) fn with_metas(mut self, metas: Vec<Meta>) -> Self {
        self.details.metas = metas;
        self
    }

    pub(super) fn timing_mut(&mut self) -> &mut Timing {
        &mut self.details.timing
    }

    pub(super) fn add_missed(&mut self, count: u64) {
        self.details.missed = self.details.missed.saturating_add(count);
    }

    /// Gives the frame back as one that was never used.
    pub(super) fn skip(mut self) {
        self.readers = Readers::Streams(Vec::new());
        if let Some(loan) = &mut self.loan {
            loan.latency = None;
        }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        let loan = self.loan.take().expect("present until dropped");
        self.slot = None;
        if let Some(context) = loan.mapping.context.clone() {
            self.readers.when_ended(&context, move |_| drop(loan));
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({}: {} in {} memory)", self.sequence(), self.format(), self.memory())
    }
}
