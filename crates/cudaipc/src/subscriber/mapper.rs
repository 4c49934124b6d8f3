//! Mapping a publisher's regions, and getting its frames in host memory where that cannot be done.

use std::collections::VecDeque;
use std::sync::Arc;

use super::link::Link;
use super::mapping::Mapping;
use super::{SubscriberNotice, SubscriberOptions};
use crate::cuda::{Context, Device, Uuid};
use crate::memory::{Import, Memory};
use crate::os::Handle;
use crate::protocol::convert::size;
use crate::protocol::wire::{self, PublisherFeature};
use crate::{Error, Explain, MemoryKind, Result};

/// Maps the regions of one connection.
pub(super) struct Mapper {
    is_this_process: bool,
    /// The kinds of memory that are no longer tried.
    given_up: Vec<MemoryKind>,
    /// Why the frames come in host memory, until the caller has been told.
    untold: Option<SubscriberNotice>,
    /// The last download failed.
    is_failing: bool,
}

/// A region as it was announced.
struct Offer<'a> {
    region: &'a wire::Region,
    kind: MemoryKind,
    descriptor: Option<Handle>,
    legacy_handle: Option<[u8; 64]>,
    /// The token of the publisher's process.
    process: u64,
}

impl Mapper {
    pub(super) fn new(is_this_process: bool) -> Self {
        Self { is_this_process, given_up: Vec::new(), untold: None, is_failing: false }
    }

    pub(super) fn map(
        &mut self,
        region: &wire::Region,
        greeting: wire::Greeting,
        descriptors: &mut VecDeque<Handle>,
        options: &SubscriberOptions,
        link: &Link,
    ) -> Result<Arc<Mapping>> {
        let (id, len) = (region.id, size(region.size));
        let lacks = |what: &str| Error::Protocol(format!("region {id} came without {what}"));
        let kind = MemoryKind::from_wire(region.kind);
        let kind = kind.ok_or_else(|| lacks("a kind that this version knows"))?;
        let gpu = || region.gpu[..].try_into().map(Uuid).map_err(|_| lacks("a GPU"));
        let gpu = kind.is_on_gpu().then(gpu).transpose()?;
        let legacy_handle = || region.legacy_handle[..].try_into().map_err(|_| lacks("a handle"));
        let legacy_handle = (kind == MemoryKind::Legacy).then(legacy_handle).transpose()?;
        let descriptor = || descriptors.pop_front().ok_or_else(|| lacks("a descriptor"));
        let descriptor = legacy_handle.is_none().then(descriptor).transpose()?;
        let offer = Offer { region, kind, descriptor, legacy_handle, process: greeting.process };
        let mapped = |memory: Arc<Memory>, context| {
            let (address, kind) = (link.address(), memory.kind());
            log::debug!("{address}: mapped region {id}, with {len} bytes of {kind} memory");
            Ok(Mapping::new(memory, context, len, Some((id, Arc::new(link.clone())))))
        };

        if let Some(gpu) = gpu.filter(|_| !self.given_up.contains(&kind)) {
            // What follows from a failure lasts for the connection, so it must not be one that passes.
            let error = match Device::with_uuid(gpu).or_else(|_| Device::with_uuid(gpu)) {
                Ok(device) => {
                    let context = options.context_on(device)?;
                    match offer.import(&context, self.is_this_process) {
                        Ok(memory) => return mapped(memory, Some(context)),
                        Err(error @ Error::Unsupported { .. }) => error,
                        Err(error) => return Err(error),
                    }
                }
                Err(error) => error,
            };
            if !kind.is_on_host() && !greeting.has(PublisherFeature::Downloads) {
                return Err(error);
            }
            self.give_up(kind, &error, link);
        }
        match offer.descriptor.as_ref().filter(|_| kind.is_on_host()) {
            Some(handle) => mapped(Import::Host(handle).map(len)?, None),
            None => Ok(Mapping::absent(len, (id, Arc::new(link.clone())))),
        }
    }

    fn give_up(&mut self, kind: MemoryKind, error: &Error, link: &Link) {
        log::debug!("{}: giving up on {kind} memory: {error}", link.address());
        if self.given_up.is_empty() {
            self.untold =
                Some(SubscriberNotice::OnHost { cause: error.cause(), remedy: error.remedy() });
        }
        self.given_up.push(kind);
        if !kind.is_on_host() {
            let sees_gpu = matches!(error, Error::Unsupported { .. });
            link.send(&wire::CannotMap { kind: kind.to_wire(), sees_gpu });
        }
    }

    /// What the caller should now be told. A legacy handle also fails to open when its publisher is
    /// dying, so that is told only once the publisher `has_answered`.
    pub(super) fn take_notice(&mut self, has_answered: bool) -> Option<SubscriberNotice> {
        self.untold.take_if(|_| has_answered || self.given_up != [MemoryKind::Legacy])
    }

    /// Notes how a download has ended, and gives a notice for the first of a run of failures.
    pub(super) fn note_download(&mut self, failure: Option<String>) -> Option<SubscriberNotice> {
        let was_failing = std::mem::replace(&mut self.is_failing, failure.is_some());
        failure.filter(|_| !was_failing).map(SubscriberNotice::CannotDownload)
    }
}

impl Offer<'_> {
    fn import(&self, context: &Context, is_this_process: bool) -> Result<Arc<Memory>> {
        let wire::Region { id, address, .. } = *self.region;
        let import = match (&self.descriptor, self.legacy_handle) {
            (_, Some(_)) if is_this_process && address != 0 => Import::Local(context, address),
            (_, Some(handle)) => Import::Legacy(context, handle, (self.process, id)),
            (Some(handle), _) if self.kind == MemoryKind::Mmap => Import::Mmap(context, handle),
            (Some(handle), _) => Import::Pinned(context, handle),
            (None, None) => unreachable!("every kind has a descriptor or a legacy handle"),
        };
        import.map(size(self.region.size))
    }
}
