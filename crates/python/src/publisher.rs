//! Lending shared memory to write into, filling it, and publishing it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cudaipc::cuda::Stream;
use cudaipc::{
    Access, Allocator, Error, Layout, MemoryKind, Outgoing, Pool, PublisherNotice,
    PublisherOptions, Timing,
};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::arguments::{delivery_named, seconds};
use crate::block::Block;
use crate::errors::{Result, in_our_words, invalid};
use crate::gpu::{self, OwnStreams};
use crate::local::Local;
use crate::metas;
use crate::shape::Shape;
use crate::source::{self, Source};
use crate::transfer::transfer;

/// How many frames the caller may be ahead of the GPU. Each holds a region.
const UNFINISHED: usize = 16;
/// How many sizes of frame keep their memory.
const POOLS: usize = 16;
/// How many notices wait for the next call.
const NOTICES: usize = 256;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    rate: (u32, u32),
    delivery: String,
    stall_timeout: Option<f64>,
    memory: String,
    permissions: Option<String>,
    group: Option<String>,
}

struct Open {
    core: cudaipc::Publisher,
    /// `None` lets each frame's place decide.
    kind: Option<MemoryKind>,
    rate: (u32, u32),
    /// Held while sending, so that the room which one thread found is still there.
    next_sequence: Mutex<u64>,
    streams: OwnStreams,
    allocators: Mutex<Vec<(u32, Allocator)>>,
    /// With the size of their regions; the last was used last.
    pools: Mutex<VecDeque<(usize, Pool)>>,
    /// Each frame that the GPU is still writing holds a clone.
    unfinished: Arc<()>,
}

impl Open {
    fn allocator(&self, gpu: Option<u32>) -> Result<Allocator> {
        let gpu = match (self.kind, gpu) {
            (Some(MemoryKind::Host), _) | (None, None) => return Ok(Allocator::host()),
            (_, gpu) => gpu.unwrap_or(0),
        };
        let mut allocators = self.allocators.lock();
        if let Some((_, allocator)) = allocators.iter().find(|(known, _)| *known == gpu) {
            return Ok(allocator.clone());
        }
        let stream = self.streams.on(gpu)?;
        let allocator = match self.kind {
            Some(kind) => Allocator::new(kind, stream.context())?,
            None => Allocator::auto(stream.context())?.0,
        };
        allocators.push((gpu, allocator.clone()));
        Ok(allocator)
    }

    /// Sizes are rounded up, so that tensors whose shape varies share a few pools.
    fn pool(&self, allocator: Allocator, size: usize) -> Pool {
        let step = if allocator.kind().is_on_host() { 64 << 10 } else { 2 << 20 };
        let size = size.max(1).next_multiple_of((size.next_power_of_two() / 16).max(step));
        let mut pools = self.pools.lock();
        let found = pools.iter().position(|it| it.0 == size && *it.1.allocator() == allocator);
        let pool = found.and_then(|index| pools.remove(index)).map(|(_, pool)| pool);
        let pool = pool.unwrap_or_else(|| Pool::new(allocator, Layout::default(), size));
        if pools.len() == POOLS {
            pools.pop_front();
        }
        pools.push_back((size, pool.clone()));
        pool
    }

    fn wait_for_room(&self, timeout: Duration) -> cudaipc::Result<()> {
        let deadline = cudaipc::now() + timeout;
        while Arc::strong_count(&self.unfinished) > UNFINISHED {
            if cudaipc::now() >= deadline {
                return Err(Error::Timeout);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        self.core.wait_for_room(Some(deadline.saturating_sub(cudaipc::now())))
    }

    /// Fills in what the frame rate implies for the frame with that number.
    fn timing(&self, number: u64, pts: Option<u64>, duration: Option<u64>) -> Timing {
        let (frames, seconds) = (u128::from(self.rate.0), u128::from(self.rate.1));
        let time_of = |number: u64| {
            u64::try_from((u128::from(number) * seconds * 1_000_000_000).checked_div(frames)?).ok()
        };
        let duration = duration.or_else(|| Some(time_of(number + 1)? - time_of(number)?));
        Timing { pts: pts.or_else(|| time_of(number)), duration, ..Timing::default() }
    }

    fn publish(
        &self,
        mut frame: Outgoing,
        block: &Block,
        sources: Vec<Py<Source>>,
        user_stream: Option<usize>,
    ) -> Result<u64> {
        let source_gpu = sources.first().and_then(|source| source.get().gpu);
        let own = source_gpu.or(block.gpu()).map(|gpu| self.streams.on(gpu)).transpose()?;
        let stream = own.map(|own| match user_stream {
            // SAFETY: the caller holds its stream during the call, and nothing here keeps it.
            Some(handle) => unsafe { gpu::user_stream(own.context(), handle) },
            None => own,
        });
        // With no stream named, any of the caller's may write the frame, before or after this.
        let unordered = stream.as_ref().filter(|_| user_stream.is_none());
        let is_busy = unordered.map_or(Ok(true), Stream::follow_context)?;
        // A refused frame's memory goes back to the pool, where no write may follow it.
        let settle = || stream.iter().for_each(|stream| _ = stream.synchronize());

        let copies = !sources.is_empty();
        if copies {
            let planes = block.planes();
            for (from, to) in
                source::planes_of(&sources, &block.format, &planes)?.iter().zip(&planes)
            {
                // SAFETY: the frame holds its sources and its lease until the stream has passed.
                unsafe { transfer(from, to, stream.as_ref()) }.inspect_err(|_| settle())?;
            }
            self.core.count_copy("send");
        }
        if let Some(stream) = stream.as_ref().filter(|_| is_busy || copies) {
            frame = frame.written_on(stream).made_from((sources, self.unfinished.clone()));
        }
        let sequence = self.core.publish(frame).inspect_err(|_| settle())?;
        unordered
            .filter(|_| source_gpu.is_some())
            .into_iter()
            .try_for_each(Stream::lead_context)?;
        Ok(sequence)
    }
}

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Publisher {
    open: Mutex<Local<Arc<Open>>>,
    notices: Arc<Mutex<VecDeque<PublisherNotice>>>,
}

impl Publisher {
    fn open(&self) -> Result<Arc<Open>> {
        self.open.lock().get().cloned()
    }

    /// Whether `wait` succeeded in time.
    fn waited(
        &self,
        py: Python<'_>,
        wait: impl FnOnce(&Open) -> cudaipc::Result<()> + Send,
    ) -> Result<bool> {
        gpu::catch_up(py);
        let open = self.open()?;
        match py.detach(move || wait(&open)) {
            Err(Error::Timeout) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }
}

#[pymethods]
impl Publisher {
    #[new]
    fn new(address: &str, options: Options) -> Result<Self> {
        let kind = MemoryKind::named(&options.memory);
        if kind.is_none() && options.memory != "auto" {
            let names = MemoryKind::ALL.map(MemoryKind::name).join(", ");
            return Err(invalid(format!("memory must be auto, {names}; not {:?}", options.memory)));
        }
        let notices = Arc::<Mutex<VecDeque<_>>>::default();
        let inbox = notices.clone();
        let on_notice = move |notice| {
            let mut inbox = inbox.lock();
            if inbox.len() == NOTICES {
                inbox.pop_front();
            }
            inbox.push_back(notice);
        };
        let core_options = PublisherOptions {
            delivery: delivery_named(&options.delivery)?,
            stall_timeout: options.stall_timeout.map(seconds),
            access: Access::parse(options.permissions.as_deref(), options.group.as_deref())?,
            on_notice: Some(Box::new(on_notice)),
            ..PublisherOptions::default()
        };
        let open = Open {
            core: cudaipc::Publisher::bind(&address.parse()?, core_options)?,
            kind,
            rate: options.rate,
            next_sequence: Mutex::new(0),
            streams: OwnStreams::new(),
            allocators: Mutex::default(),
            pools: Mutex::default(),
            unfinished: Arc::default(),
        };
        Ok(Self { open: Mutex::new(Local::new(Arc::new(open))), notices })
    }

    /// The stream that it copies on, unless it is given another.
    fn stream(&self, gpu: u32) -> Result<usize> {
        Ok(self.open()?.streams.on(gpu)?.as_raw() as usize)
    }

    fn lease(&self, py: Python<'_>, shape: &Shape, gpu: Option<u32>) -> Result<Block> {
        let open = self.open()?;
        py.detach(|| {
            let allocator = open.allocator(gpu)?;
            let layout = allocator.layout(&shape.0);
            let lease = open.pool(allocator, layout.size(shape.0.extents())).lease()?;
            // SAFETY: the frame holds the lease until it is written, and the block until the user's
            // work has ended.
            unsafe { lease.region().free_without_waiting() };
            Ok(Block::leased(lease, shape.0.clone(), layout))
        })
    }

    /// Publishes a leased block, after filling it from `sources` if there are any. Gives `None`,
    /// and does nothing, unless there is room now.
    fn send(
        &self,
        block: &Bound<'_, Block>,
        sources: Vec<Py<Source>>,
        stream: Option<usize>,
        pts: Option<u64>,
        duration: Option<u64>,
        metas: Option<Bound<'_, PyAny>>,
    ) -> Result<Option<u64>> {
        let (open, py, block) = (self.open()?, block.py(), block.get());
        let lease = block.lease()?;
        let frame =
            Outgoing::new(block.format.clone(), lease.region().clone(), block.layout, lease)
                .with_metas(
                    metas.as_ref().map(metas::from_python).transpose()?.unwrap_or_default(),
                );
        let sent = py.detach(move || {
            let mut next = open.next_sequence.lock();
            if block.is_sent.load(Ordering::Relaxed) {
                return Err(invalid("this loan was sent already; take a new one for each frame"));
            } else if open.wait_for_room(Duration::ZERO).is_err() {
                return Ok(None);
            }
            let frame = frame.with_timing(open.timing(*next, pts, duration));
            let sequence = open.publish(frame, block, sources, stream)?;
            block.is_sent.store(true, Ordering::Relaxed);
            *next = sequence + 1;
            Ok(Some(sequence))
        });
        gpu::catch_up(py);
        sent
    }

    fn wait_for_room(&self, py: Python<'_>, timeout: f64) -> Result<bool> {
        self.waited(py, |open| open.wait_for_room(seconds(timeout)))
    }

    fn wait_for_subscribers(&self, py: Python<'_>, count: usize, timeout: f64) -> Result<bool> {
        self.waited(py, |open| open.core.wait_for_subscribers(count, Some(seconds(timeout))))
    }

    fn finish(&self, py: Python<'_>, timeout: f64) -> Result<bool> {
        self.waited(py, |open| open.core.finish(Some(seconds(timeout))))
    }

    /// What has happened since the last call, each with its level for logging.
    fn notices(&self) -> Vec<(&'static str, String)> {
        let leveled = |notice| match notice {
            PublisherNotice::Joined(_) | PublisherNotice::Left(_) => ("info", notice.to_string()),
            _ => ("warning", in_our_words(&notice)),
        };
        self.notices.lock().drain(..).map(leveled).collect()
    }

    fn stats<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let stats = self.open()?.core.stats();
        let peer = |stats: &cudaipc::PeerStats| {
            let dict = PyDict::new(py);
            dict.set_item("name", &stats.peer.name)?;
            dict.set_item("pid", stats.peer.pid)?;
            dict.set_item("uid", stats.peer.uid)?;
            dict.set_item("delivery", stats.delivery.to_string())?;
            dict.set_item("sent", stats.sent)?;
            dict.set_item("dropped", stats.dropped)?;
            dict.set_item("held", stats.held)?;
            dict.set_item("latency", stats.latency.as_secs_f64())?;
            Ok(dict)
        };
        let counts = [
            ("sent", stats.sent),
            ("fenced", stats.fenced),
            ("dropped", stats.dropped),
            ("copies", stats.copies.total()),
            ("regions", stats.regions),
            ("region_bytes", stats.region_bytes),
        ];
        let dict = counts.into_py_dict(py)?;
        dict.set_item("memory", stats.memory.map(MemoryKind::name))?;
        let subscribers = stats.subscribers.iter().map(peer).collect::<PyResult<Vec<_>>>()?;
        dict.set_item("subscribers", subscribers)?;
        Ok(dict)
    }

    #[getter]
    fn is_open(&self) -> bool {
        self.open().is_ok()
    }

    fn close(&self) {
        let open = self.open.lock().take();
        drop(open);
    }
}
