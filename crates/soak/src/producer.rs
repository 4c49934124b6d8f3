//! A publisher of stamped frames.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use cudaipc::cuda::Stream;
use cudaipc::{
    Address, Allocator, DataType, Format, Layout, Lease, MemoryKind, Meta, Outgoing, Pool,
    Publisher, PublisherOptions, Region, View,
};

use crate::stamp::{self, Stamp};
use crate::{LIMIT, Result, gpu};

/// The meta of a frame whose pixels were not written.
pub(crate) const BLANK: &str = "blank";

/// Allocates that kind, on the first GPU if it needs one.
pub fn allocator(kind: MemoryKind) -> Result<Allocator> {
    Ok(if kind.is_on_gpu() { Allocator::new(kind, &gpu::primary()?)? } else { Allocator::host() })
}

/// `tensor`, `small`, `large`, or a picture of an awkward size in the named pixel format.
pub fn format(name: &str) -> Result<Format> {
    Ok(match name {
        "tensor" => Format::tensor(DataType { code: 2, bits: 32 }, vec![3, 67, 129]),
        "small" => Format::video("GRAY8", 16, 16),
        "large" => Format::video("RGBA", 640, 400),
        name => Format::video(name, 322, 182),
    }?)
}

/// A process's first write waits for the GPU, which would use up a frame's delay.
fn warm_up(stream: &Stream, format: &Format) -> Result {
    let scratch = gpu::Buffer::new(stream.context(), stamp::packed_size(format))?;
    let view = View::new(scratch.start(), &Layout::packed(format.extents()));
    // SAFETY: the buffer holds a frame, and the write ends before this function does.
    unsafe { Stamp { epoch: 0, sequence: 0 }.write(format, &view, Some(stream)) }?;
    Ok(stream.synchronize()?)
}

pub struct Producer {
    pub publisher: Publisher,
    pub pool: Pool,
    pub format: Arc<Format>,
    /// Tells this publisher's frames from those of earlier ones at the address.
    pub epoch: u64,
    /// How long the GPU waits before it writes each frame.
    pub write_delay: Duration,
    /// Whether to tell the publisher about the stream that writes the frames.
    pub is_fenced: bool,
    /// Frames between those whose pixels are written go out blank, at no cost to the GPU.
    pub write_every: u64,
    stream: Option<Stream>,
    fixed: Option<(Sender<Lease>, Receiver<Lease>)>,
    sequence: u64,
}

/// Goes back to a fixed pool when dropped.
struct Slot(Option<Lease>, Sender<Lease>);

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.0.take().map(|lease| self.1.send(lease));
    }
}

impl Producer {
    pub fn bind(address: &Address, memory: Allocator, options: PublisherOptions) -> Result<Self> {
        let format = Arc::new(format("NV12")?);
        let stream = memory.context().map(Stream::new).transpose()?;
        stream.iter().try_for_each(|stream| warm_up(stream, &format))?;
        Ok(Self {
            stream,
            publisher: Publisher::bind(address, options)?,
            pool: Pool::for_format(memory, &format),
            format,
            epoch: 0,
            write_delay: Duration::ZERO,
            is_fenced: true,
            write_every: 1,
            fixed: None,
            sequence: 0,
        })
    }

    /// Changes to a new pool of that [`format`].
    pub fn set_format(&mut self, name: &str) -> Result {
        self.format = Arc::new(format(name)?);
        self.pool = Pool::for_format(self.pool.allocator().clone(), &self.format);
        Ok(())
    }

    /// From now on cycles through that many frames, as a decoder does.
    pub fn fix_pool(&mut self, size: u64) -> Result {
        let (give, take) = mpsc::channel();
        for _ in 0..size {
            give.send(self.pool.lease()?)?;
        }
        self.fixed = Some((give, take));
        Ok(())
    }

    /// Publishes that many frames.
    pub fn publish(&mut self, count: u64) -> Result {
        for _ in 0..count {
            self.publisher.wait_for_room(Some(LIMIT))?;
            let lease = match &self.fixed {
                Some((_, take)) => take.recv_timeout(LIMIT)?,
                None => self.pool.lease()?,
            };
            let (region, layout) = (lease.region().clone(), *lease.layout());
            match &self.fixed {
                Some((give, _)) => self.publish_in(region, layout, Slot(Some(lease), give.clone())),
                None => self.publish_in(region, layout, lease),
            }?;
        }
        Ok(())
    }

    /// Publishes one frame in memory that `owner` keeps for it.
    pub fn publish_in(
        &mut self,
        region: Region,
        layout: Layout,
        owner: impl Any + Send + Sync,
    ) -> Result {
        assert!(layout.fits(self.format.extents(), region.size()));
        let stamp = Stamp { epoch: self.epoch, sequence: self.sequence };
        let view = View::new(region.start(), &layout);
        // SAFETY: the caller leaves the region alone for as long as `owner` lives.
        let frame = unsafe { Outgoing::from_region(self.format.clone(), region, layout, owner) };
        let mut frame = frame.with_timing(stamp.timing());
        if self.fixed.is_none() {
            frame = frame.plentiful();
        }
        if self.sequence.is_multiple_of(self.write_every) {
            if let Some(stream) = self.stream.as_ref().filter(|_| !self.write_delay.is_zero()) {
                gpu::delay(stream, self.write_delay)?;
            }
            // SAFETY: the frame fits the region, which waits for the GPU before it is freed.
            unsafe { stamp.write(&self.format, &view, self.stream.as_ref()) }?;
            if let Some(stream) = self.stream.as_ref().filter(|_| self.is_fenced) {
                frame = frame.written_on(stream);
            }
        } else {
            frame = frame.with_metas(vec![Meta::new(BLANK)]);
        }
        self.sequence = self.publisher.publish(frame)? + 1;
        Ok(())
    }

    /// Waits until the GPU has written every frame.
    pub fn settle(&self) -> Result {
        Ok(self.stream.iter().try_for_each(Stream::synchronize)?)
    }
}
