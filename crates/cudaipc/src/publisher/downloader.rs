//! Copying frames to host memory for the subscribers that cannot map them. It is done in the
//! background, so that neither the producer nor the other subscribers wait for it.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::frames::InUse;
use super::{Shared, Supply};
use crate::background::{self, Deferred, Queue};
use crate::cuda::{Context, Registration, ignore_captures_elsewhere};
use crate::os::{self, Protection};
use crate::protocol::lender::{HostCopy, PublishedFrame};
use crate::retry::{Backoff, RateLimit};
use crate::sync::Mutex;
use crate::{Allocator, Explain, Layout, Lease, PublisherNotice, Region, Result, View};

pub(super) struct Downloader {
    queue: Queue,
    supply: Supply,
    warnings: Mutex<RateLimit>,
}

/// A region's pages as the driver knows them. Without that, a copy into them is only slower.
#[derive(Default)]
struct Pinning(OnceLock<Option<Deferred<Registration>>>);

impl Downloader {
    pub(super) fn new() -> Self {
        Self { queue: Queue::default(), supply: Supply::on_host(), warnings: Mutex::default() }
    }

    pub(super) fn request(shared: &Arc<Shared>, frame: Weak<PublishedFrame>) {
        let this = shared.clone();
        shared.downloader.queue.push(move || {
            if let Some(frame) = once_complete(&frame) {
                Self::serve(&this, frame);
            }
        });
    }

    fn serve(shared: &Arc<Shared>, frame: Arc<PublishedFrame>) {
        let this = &shared.downloader;
        let outcome = this.download(&frame).map_err(|error| error.cause());
        match &outcome {
            Ok(_) => _ = shared.count_copy("host-subscriber"),
            Err(cause) if this.warnings.lock().allows(os::now()) => {
                shared.notify(PublisherNotice::CannotDownload(cause.clone()));
            }
            Err(_) => {}
        }
        shared.in_background(|server| {
            let outcome = outcome.map(|lease| {
                let (region, lender) = (lease.region(), &mut server.lender);
                let region = server.frames.share(region, true, lender, &shared.retired);
                HostCopy { region, layout: *lease.layout(), _owner: Box::new(lease) }
            });
            frame.download.outcome.get_or_init(|| outcome);
            server.change(|lender| lender.pending.to_drop.push(frame));
        });
    }

    fn download(&self, frame: &PublishedFrame) -> Result<Lease> {
        ignore_captures_elsewhere();
        let (InUse { region, layout, .. }, extents) = (memory_of(frame), frame.format.extents());
        let context = region.context().expect("only frames on a GPU are downloaded");
        let packed = Layout::packed(extents);
        let mut lease = self.supply.lease_as(Allocator::host(), packed, packed.size(extents))?;
        pin(lease.region(), context);
        let stream = context.own_stream()?;
        // SAFETY: the frame was checked against its region, and is kept until the copy has ended.
        let queued =
            unsafe { lease.copy_from(&View::new(region.start(), layout), extents, Some(&stream)) };
        if stream.synchronize().is_err() {
            context.wait_until_idle()?;
        }
        queued.map(|()| lease)
    }
}

fn memory_of(frame: &PublishedFrame) -> &InUse {
    frame.owner.downcast_ref().expect("the publisher made it")
}

/// Waits until the GPU has written the frame, unless nobody needs it by then. If the GPU fails, so
/// does the stream, and the loans come back.
fn once_complete(frame: &Weak<PublishedFrame>) -> Option<Arc<PublishedFrame>> {
    let mut backoff = Backoff::default();
    while !background::is_exiting() {
        let frame = frame.upgrade()?;
        if memory_of(&frame).is_complete() {
            return Some(frame);
        }
        drop(frame);
        std::thread::sleep(backoff.next(Duration::from_micros(50)..=Duration::from_millis(2)));
    }
    None
}

fn pin(region: &Region, context: &Context) {
    region.attachment::<Pinning>().0.get_or_init(|| {
        let pages = region.memory().pages()?.clone();
        let registration = Registration::new(context, pages, Protection::Writable)
            .inspect_err(|error| log::debug!("downloading into pageable memory: {error}"));
        Some(Deferred::new(registration.ok()?, context.cleanup_queue()))
    });
}
