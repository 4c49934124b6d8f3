//! Frames for subscribers that cannot map the stream's memory.
//!
//! Such a subscriber is lent frames like any other. Each is then downloaded, once for all of them,
//! and a `Download` says where the copy is. So the frames that were on their way when a subscriber
//! found out are not lost, and no frame is downloaded unless one of them has it on loan.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use super::account::Account;
use super::{Lender, PublishedFrame, Shareable};
use crate::error::require;
use crate::protocol::wire::{self, PublisherFeature};
use crate::{Layout, MemoryKind, PublisherNotice, Result, Timing};

/// A frame's copy in host memory.
pub struct HostCopy {
    pub region: Arc<dyn Shareable>,
    pub layout: Layout,
    /// Keeps the memory from being used again.
    pub _owner: Box<dyn Any + Send + Sync>,
}

/// How far a frame's download has got.
#[derive(Default)]
pub struct Download {
    is_requested: AtomicBool,
    /// The copy, or why there is none.
    pub outcome: OnceLock<Result<HostCopy, String>>,
}

impl Lender {
    /// Whether those who connect from now on may ask for downloads.
    pub fn offer_downloads(&mut self, offer: bool) {
        let bit = PublisherFeature::Downloads as u64;
        self.greeting.features = self.greeting.features & !bit | if offer { bit } else { 0 };
    }

    pub(super) fn note_unmappable(&mut self, id: u64, message: wire::CannotMap) -> Result<()> {
        let Some(account) = self.accounts.get_mut(&id) else { return Ok(()) };
        let bit = MemoryKind::from_wire(message.kind)
            .filter(|kind| !kind.is_on_host())
            .map_or(0, MemoryKind::feature_bit);
        require!(bit != 0, "it asked for downloads of memory that is not on a GPU");
        require!(self.greeting.has(PublisherFeature::Downloads), "it asked for downloads unasked");
        require!(account.unmappable & bit == 0, "it asked for downloads twice");
        if account.unmappable == 0 {
            self.pending.notices.push(PublisherNotice::Downloading(account.stats.peer.clone()));
        }
        account.unmappable |= bit;
        // Another kind of GPU memory is of no use to one that does not see the GPU.
        if message.sees_gpu {
            account.features &= !bit;
            self.audience_version += 1;
        }
        let loans = account.loans().filter(|frame| kind_bit(frame) == bit);
        let sequences: Vec<_> = loans.map(|frame| frame.sequence).collect();
        account.awaited_downloads.extend(sequences);
        Ok(())
    }

    /// Fails the downloads that have not ended.
    pub fn abandon_downloads(&mut self, reason: &str) {
        for account in self.accounts.values() {
            for frame in account.awaited_downloads.iter().filter_map(|it| account.loan(*it)) {
                frame.download.outcome.get_or_init(|| Err(reason.into()));
            }
        }
    }
}

fn kind_bit(frame: &PublishedFrame) -> u64 {
    MemoryKind::from_wire(frame.region.describe().kind).map_or(0, MemoryKind::feature_bit)
}

impl Account {
    pub(super) fn needs_download(&self, frame: &PublishedFrame) -> bool {
        self.unmappable != 0 && self.unmappable & kind_bit(frame) != 0
    }

    /// Tells it of the downloads that have ended, and adds those that are new to `requests`.
    pub(super) fn follow_downloads(&mut self, requests: &mut Vec<Weak<PublishedFrame>>) {
        if self.awaited_downloads.is_empty() || self.ends_with_eof {
            return;
        }
        for sequence in std::mem::take(&mut self.awaited_downloads) {
            let Some(frame) = self.loan(sequence).cloned() else { continue };
            let download = wire::Download { sequence, ..wire::Download::default() };
            match frame.download.outcome.get() {
                Some(Ok(HostCopy { region, layout, .. })) => {
                    self.introduce(region, false);
                    let planes = wire::Frame::new(layout, &Timing::default()).planes;
                    self.send(&wire::Download { region: region.id(), planes, ..download });
                }
                Some(Err(reason)) => {
                    self.send(&wire::Download { failure: Some(reason.clone()), ..download });
                }
                None => {
                    if !frame.download.is_requested.swap(true, Ordering::Relaxed) {
                        requests.push(Arc::downgrade(&frame));
                    }
                    self.awaited_downloads.push(sequence);
                }
            }
        }
    }
}
