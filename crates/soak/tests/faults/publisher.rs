//! The end that copies frames into a pool and publishes them, as the sink does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudaipc::cuda::Stream;
use cudaipc::unstable::Supply;
use cudaipc::{
    Delivery, Format, Layout, Pointer, Pool, Publisher, PublisherNotice, PublisherOptions, Timing,
    View,
};
use cudaipc_soak::{Fields, LIMIT, Result, ensure, gpu};

use crate::end::{End, Gate, PATTERN, Setup, excuse, persist, pixels, warn};
use crate::inject::{exposed, successes};

static WAS_SLOW: AtomicBool = AtomicBool::new(false);
static IS_SLOW: AtomicBool = AtomicBool::new(false);

struct Publishing {
    setup: Setup,
    bound: Option<(Publisher, Supply)>,
    pool: Option<(Arc<Format>, Pool)>,
    pattern: Option<gpu::Buffer>,
    gate: Option<Gate>,
    /// Tells the pixels of each attempt from those of the others.
    attempts: u64,
    /// Whether the GPU itself writes the fence of the last frame.
    is_fast: bool,
}

pub fn start(setup: Setup) -> Result<Box<dyn End>> {
    let pattern = setup.stream.as_ref().map(|it| gpu::Buffer::holding(it, &PATTERN)).transpose()?;
    let (bound, pool, gate) = Default::default();
    Ok(Box::new(Publishing { setup, bound, pool, pattern, gate, attempts: 0, is_fast: true }))
}

fn on_notice(notice: PublisherNotice) {
    match notice {
        PublisherNotice::SlowFences(_) => {
            IS_SLOW.store(true, Ordering::SeqCst);
            WAS_SLOW.store(true, Ordering::SeqCst);
        }
        PublisherNotice::FastFences => IS_SLOW.store(false, Ordering::SeqCst),
        // That is all there is to see of a subscriber that fails before its hello.
        PublisherNotice::Stranger(_) => return,
        _ => {}
    }
    if notice.is_warning() {
        warn(notice);
    }
}

impl Publishing {
    fn publisher(&self) -> &Publisher {
        &self.bound.as_ref().expect("it has bound").0
    }

    fn bind(&mut self) -> Result {
        let options = || PublisherOptions {
            delivery: Delivery::Lossless,
            on_notice: Some(Box::new(on_notice)),
            ..PublisherOptions::default()
        };
        let publisher = persist(|| Publisher::bind(&self.setup.address, options()))?;
        let supply = Supply::new(&publisher, self.setup.wanted, 0);
        self.bound = Some((publisher, supply));
        self.set_format("GRAY8")
    }

    fn set_format(&mut self, name: &str) -> Result {
        let (_, supply) = self.bound.as_ref().expect("it has bound");
        let format = Arc::new(Format::video(name, 16, 4)?);
        let context = self.setup.stream.as_ref().map(Stream::context);
        let pool = Pool::for_format(persist(|| supply.allocator(context))?, &format);
        exposed(|| self.pool = Some((format, pool)));
        Ok(())
    }

    /// Publishes a frame that the GPU writes only when the gate is opened.
    fn try_to_publish(&mut self) -> Result<cudaipc::Result<u64>> {
        let ((format, pool), stream) =
            (self.pool.as_ref().expect("it has bound"), &self.setup.stream);
        self.gate = stream.as_ref().map(Gate::close).transpose()?;
        self.attempts += 1;
        let pattern = self.pattern.as_ref().map(gpu::Buffer::start);
        let pattern = pattern.unwrap_or(Pointer::Host(PATTERN.as_ptr() as usize));
        let start = pattern.plus(pixels(self.attempts, format).start);
        let from = View::new(start, &Layout::packed(format.extents()));
        let timing = Timing { offset: Some(self.attempts), ..Timing::default() };
        Ok(exposed(|| {
            let permit = self.publisher().reserve(Some(LIMIT))?;
            // SAFETY: the pattern holds the frame, and outlasts the work on the stream.
            let frame =
                unsafe { Supply::copy_in(pool.lease()?, format, &from, stream.as_ref(), ()) };
            permit.publish(frame?.with_timing(timing))
        }))
    }

    fn publish(&mut self) -> Result<u64> {
        let gpu_writes = || successes("cuStreamWriteValue32_v2");
        let before = gpu_writes();
        loop {
            match self.try_to_publish()? {
                Ok(sequence) => {
                    self.is_fast = self.setup.stream.is_none() || gpu_writes() > before;
                    return Ok(sequence);
                }
                Err(error) => excuse(error)?,
            }
        }
    }

    /// Fails while the stream takes a slower way than it would with no fault.
    fn check_recovery(&self) -> Result {
        let (publisher, kind) = (self.publisher(), self.setup.kind);
        let stats = exposed(|| publisher.stats());
        ensure!(stats.memory == Some(kind), "it stays with {:?} memory", stats.memory);
        ensure!(publisher.can_all_map(kind), "a subscriber still asks for other memory");
        ensure!(self.is_fast && !IS_SLOW.load(Ordering::SeqCst), "its fences stay slow");
        let is_told = WAS_SLOW.load(Ordering::SeqCst);
        ensure!(
            is_told || stats.fenced == successes("cuStreamWriteValue32_v2"),
            "it was slow untold"
        );
        Ok(())
    }
}

impl End for Publishing {
    fn obey(&mut self, verb: &str, _: &Fields) -> Result<Fields> {
        match verb {
            "bind" => self.bind()?,
            "change-caps" => self.set_format("NV12")?,
            "publish" => return Ok(Fields::default().with("sequence", self.publish()?)),
            "write" => self.gate = None,
            "is-recovered" => self.check_recovery()?,
            "finish" => persist(|| self.publisher().finish(Some(LIMIT)))?,
            "close" => exposed(|| (self.bound, self.pool) = (None, None)),
            _ => return Err(format!("there is no command '{verb}'").into()),
        }
        Ok(Fields::default())
    }
}
