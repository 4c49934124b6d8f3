//! Choosing a kind of memory, and allocating it.

use super::{Memory, SharedBy, import, try_kind};
use crate::cuda::{Allocation, Context, Virtual};
use crate::os::{Pages, Protection, whole_pages};
use crate::{Content, Error, Format, Layout, MemoryKind, Region, Result, limits};

/// Allocates regions of one kind that is known to work here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocator(Method);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Method {
    Mmap(Context),
    Legacy(Context),
    Pinned(Context, Protection),
    Host,
}

impl Allocator {
    /// Allocates host memory, which needs no GPU.
    pub fn host() -> Self {
        Self(Method::Host)
    }

    /// Allocates that kind, if it works. This makes the real calls, because the driver's capability
    /// attributes are not always true.
    pub fn new(kind: MemoryKind, context: &Context) -> Result<Self> {
        try_kind(|| Self::probe(kind, context.clone()))
    }

    fn probe(kind: MemoryKind, context: Context) -> Result<Self> {
        let allocator = Self(match kind {
            MemoryKind::Mmap => Method::Mmap(context),
            MemoryKind::Legacy => Method::Legacy(context),
            MemoryKind::Pinned => {
                let protection = protection_of_pinned(&context)?;
                Method::Pinned(context, protection)
            }
            MemoryKind::Host => return Ok(Self::host()),
        });
        let region = allocator.allocate(1)?;
        region.mark_unused_by_gpu();
        // Some drivers export what they cannot import.
        if let (Method::Mmap(context), SharedBy::Handle(descriptor)) =
            (&allocator.0, &region.exported().shared_by)
        {
            Virtual::import(context, descriptor, region.size())
                .map_err(|error| kind.failed(error))?;
        }
        Ok(allocator)
    }

    /// Allocates the first of [`MemoryKind::ALL`] that works. Also gives each better kind, with the
    /// reason why it does not.
    pub fn auto(context: &Context) -> Result<(Self, Vec<(MemoryKind, String)>)> {
        let mut passed_over = Vec::new();
        for kind in MemoryKind::ALL.into_iter().filter(|kind| kind.is_on_gpu()) {
            match Self::new(kind, context) {
                Err(Error::Unsupported { kind, cause }) => passed_over.push((kind, cause)),
                outcome => return Ok((outcome?, passed_over)),
            }
        }
        Ok((Self::host(), passed_over))
    }

    /// The kind that it allocates.
    pub fn kind(&self) -> MemoryKind {
        match self.0 {
            Method::Mmap(_) => MemoryKind::Mmap,
            Method::Legacy(_) => MemoryKind::Legacy,
            Method::Pinned(..) => MemoryKind::Pinned,
            Method::Host => MemoryKind::Host,
        }
    }

    /// The context that it allocates in, unless it allocates host memory.
    pub fn context(&self) -> Option<&Context> {
        match &self.0 {
            Method::Mmap(context) | Method::Legacy(context) | Method::Pinned(context, _) => {
                Some(context)
            }
            Method::Host => None,
        }
    }

    /// The layout that suits this memory: pitched for a picture on a GPU, and else packed.
    pub fn layout(&self, format: &Format) -> Layout {
        match (self.context(), format.content()) {
            (Some(context), Content::Video(_)) => {
                Layout::pitched(format.extents(), context.pitch_alignment())
            }
            _ => Layout::packed(format.extents()),
        }
    }

    /// A new region of at least `len` bytes.
    pub fn allocate(&self, len: usize) -> Result<Region> {
        if len > limits::REGION_BYTES {
            return Err(Error::Invalid(format!(
                "{len} bytes are more than the limit of {} GiB for one frame; send it in parts",
                limits::REGION_BYTES >> 30
            )));
        }
        let len = len.max(1);
        let failed = |error| self.kind().failed(error);
        let (memory, shared_by) = match &self.0 {
            Method::Mmap(context) => {
                let (mapping, descriptor) = Virtual::create(context, len).map_err(failed)?;
                (Memory::Virtual(mapping), SharedBy::Handle(descriptor))
            }
            Method::Legacy(context) => {
                let (allocation, handle) = Allocation::create(context, len).map_err(failed)?;
                (Memory::Allocated(allocation), SharedBy::Legacy(handle))
            }
            Method::Pinned(context, protection) => {
                let (pages, descriptor) = Pages::create(whole_pages(len), *protection)?;
                (
                    import::pinned(context, pages, Protection::Writable)?,
                    SharedBy::Handle(descriptor),
                )
            }
            Method::Host => {
                let (pages, descriptor) = Pages::create(whole_pages(len), Protection::ReadOnly)?;
                (Memory::Host(pages), SharedBy::Handle(descriptor))
            }
        };
        Ok(Region::new(memory, shared_by, self.context().cloned()).indexed())
    }
}

/// Read-only, if a subscriber with this driver could register such pages.
fn protection_of_pinned(context: &Context) -> Result<Protection> {
    let (pages, descriptor) = Pages::create(whole_pages(1), Protection::ReadOnly)?;
    let read_only = Pages::import(&descriptor, pages.len(), Protection::ReadOnly)?;
    let register = || import::pinned(context, read_only.clone(), Protection::ReadOnly);
    // A failure that passes must not leave the frames writable for good.
    Ok(match register().or_else(|_| register()) {
        Ok(_) => Protection::ReadOnly,
        Err(_) => Protection::Writable,
    })
}
