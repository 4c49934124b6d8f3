//! A received frame, and the loan behind it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::cuda::{Completion, Context, Stream};
use crate::memory::{Attachments, Import};
use crate::{Error, Format, Layout, MemoryKind, Meta, Pointer, Result, Timing, View, janitor};

/// Where a loan goes back to.
pub(super) trait Creditor: Send + Sync {
    /// The caller has let go of a frame, although the GPU may not have.
    fn let_go(&self);
    /// Returns a loan. `latency` is `None` for a frame that was never used.
    fn release(&self, sequence: u64, latency: Option<Duration>);
    /// A region has been unmapped.
    fn unmapped(&self, region: u64);
}

/// A publisher's region, mapped for as long as it is announced or has a frame on loan.
pub(super) struct Mapping {
    // Dropped in this order, and each in the background, so that the publisher is told last.
    attachments: Attachments,
    pub import: Import,
    /// What the publisher said. The mapping may be larger.
    size: usize,
    receipt: Receipt,
}

struct Receipt {
    creditor: Arc<dyn Creditor>,
    region: u64,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let (creditor, region) = (self.creditor.clone(), self.region);
        janitor::soon(move || creditor.unmapped(region));
    }
}

impl Mapping {
    pub fn new(region: u64, size: usize, import: Import, creditor: Arc<dyn Creditor>) -> Arc<Self> {
        let receipt = Receipt { creditor, region };
        Arc::new(Self { attachments: Attachments::new(), import, size, receipt })
    }
}

/// Returns the frame when dropped.
pub(super) struct Loan {
    pub mapping: Arc<Mapping>,
    pub sequence: u64,
    pub latency: Option<Duration>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.mapping.receipt.creditor.release(self.sequence, self.latency);
    }
}

/// The GPU work that may still be reading a frame when it is dropped.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Readers {
    /// Anything queued in the frame's context. Before CUDA 12.5, that leaves out non-blocking
    /// streams. Dropping such a frame breaks a graph capture that is under way.
    #[default]
    Context,
    /// What is queued on these streams. An empty list means that the GPU is not reading it.
    Streams(Vec<Stream>),
}

impl Readers {
    /// Drops `value` once this work in `context` has ended, in the background if it has not yet.
    pub fn then_drop(&self, context: &Context, value: impl Send + 'static) {
        // Recording fails in a context that has failed, where nothing is running any more.
        let work: Vec<_> = match self {
            Readers::Context => {
                let _entered = context.enter();
                Completion::of_context(context).into_iter().filter(|it| !it.has_ended()).collect()
            }
            // A query from this thread could break a graph capture, so these are not tried here.
            Readers::Streams(streams) => streams.iter().flat_map(Completion::of_stream).collect(),
        };
        if !work.is_empty() {
            Completion::hold(value, work);
        }
    }
}

/// Everything about a frame but its memory.
pub(super) struct Details {
    pub format: Arc<Format>,
    pub layout: Layout,
    pub timing: Timing,
    pub published: Duration,
    pub metas: Vec<Meta>,
    pub missed: u64,
    pub crowds_window: bool,
}

/// A complete frame, on loan from its publisher. It is read-only, and it stays valid and unchanged
/// until it is dropped, whatever becomes of the subscriber or the publisher.
///
/// Dropping never blocks. The loan goes back once the GPU work of its [`Readers`] has ended.
pub struct Frame {
    /// Present until dropped.
    loan: Option<Loan>,
    /// Boxed, since a frame is moved many times on its way.
    details: Box<Details>,
    readers: Readers,
}

impl Frame {
    pub(super) fn new(loan: Loan, details: Details) -> Self {
        Self { loan: Some(loan), details: Box::new(details), readers: Readers::default() }
    }

    fn loan(&self) -> &Loan {
        self.loan.as_ref().expect("present until dropped")
    }

    fn import(&self) -> &Import {
        &self.loan().mapping.import
    }

    /// Its number among the frames of its publisher, from 0.
    pub fn sequence(&self) -> u64 {
        self.loan().sequence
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
        self.details.crowds_window
    }

    /// Its kind of memory.
    pub fn memory(&self) -> MemoryKind {
        self.import().memory.kind()
    }

    /// The context to read it in, unless it is host memory.
    pub fn context(&self) -> Option<&Context> {
        self.import().context.as_ref()
    }

    /// The first byte of its region: for the GPU if that can read it, and else for the CPU.
    pub fn start(&self) -> Pointer {
        self.import().memory.start()
    }

    /// The size of its region in bytes.
    pub fn region_size(&self) -> usize {
        self.loan().mapping.size
    }

    /// Its whole region, if the CPU can read that. The [`layout`](Self::layout) finds the planes.
    pub fn bytes(&self) -> Option<&[u8]> {
        let start = self.import().memory.pages()?.as_ptr();
        // SAFETY: the loan keeps that many bytes mapped, and the publisher from writing the frame.
        Some(unsafe { std::slice::from_raw_parts(start, self.region_size()) })
    }

    /// Its planes, to [`copy`](crate::copy) from: for the CPU if that can read them.
    pub fn view(&self) -> View {
        let on_host = self.bytes().map(|bytes| Pointer::Host(bytes.as_ptr() as usize));
        View::new(on_host.unwrap_or(self.start()), self.layout())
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
        let stream =
            self.context().filter(|_| self.bytes().is_none()).map(Stream::new).transpose()?;
        // SAFETY: both sides hold the planes, and the copy ends before this function does.
        let copied = unsafe { crate::copy(&self.view(), &to, extents, stream.as_ref()) };
        stream.iter().try_for_each(Stream::synchronize)?;
        copied
    }

    /// Says which GPU work may still be reading the frame when it is dropped.
    pub fn set_readers(&mut self, readers: Readers) {
        self.readers = readers;
    }

    /// The one value of type `T` of the frame's region, made on first use and dropped, in the
    /// background, before the region is unmapped. It must not hold a frame.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.loan().mapping.attachments.get()
    }

    pub(super) fn add_missed(&mut self, count: u64) {
        self.details.missed = self.details.missed.saturating_add(count);
    }

    /// Gives the frame back as one that was never used.
    pub(super) fn skip(mut self) {
        self.readers = Readers::Streams(Vec::new());
        self.loan.iter_mut().for_each(|loan| loan.latency = None);
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        let loan = self.loan.take().expect("present until dropped");
        loan.mapping.receipt.creditor.let_go();
        if let Some(context) = loan.mapping.import.context.clone() {
            self.readers.then_drop(&context, loan);
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({}: {} in {} memory)", self.sequence(), self.format(), self.memory())
    }
}
