//! Receiving from one subscriber, and waiting for many.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cudaipc::cuda::{Context, Device};
use cudaipc::unstable::{ProcessLocal, clock_offset, handle_number};
use cudaipc::{
    Accepts, Address, Frame, Interrupter, Item, Media, ResultStats, ResultsOptions,
    SubscriberNotice, SubscriberOptions, Timing, WaitOn, Waits,
};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::block::Block;
use crate::discovery::Follower;
use crate::errors::{Result, in_time, invalid, refused};
use crate::gpu::{self, NamedStreams, UserStreams};
use crate::{delivery_named, lock, logger, pixel_format_named, seconds};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    format: Option<String>,
    width: Option<u32>,
    height: Option<u32>,
    device: Option<String>,
    max_rate: Option<f64>,
    media: String,
    results: Vec<String>,
    results_timeout: Option<f64>,
    results_hold: bool,
    delivery: String,
    buffer_size: u32,
    reconnect: bool,
    ignore_eos: bool,
    connection_timeout: Option<f64>,
    trusted_users: String,
    busy_poll: f64,
    wait_on: String,
    name: Option<String>,
    streams: Option<(Vec<usize>, Py<PyAny>)>,
}

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Subscriber {
    /// The first lock is that of a thread which interrupts the holder of the second.
    shared: ProcessLocal<(Mutex<Interrupter>, Mutex<Option<cudaipc::Subscriber>>)>,
    is_closed: AtomicBool,
    /// As the user wrote it. It changes under the core's lock.
    address: Mutex<Arc<str>>,
    takes_media: bool,
    streams: Option<UserStreams>,
}

impl Subscriber {
    /// Ends the wait of any thread that has the lock. Call it with the GIL released.
    fn lock(&self) -> Result<MutexGuard<'_, Option<cudaipc::Subscriber>>> {
        let (interrupter, core) = self.shared.get()?;
        Ok(core.try_lock().unwrap_or_else(|_| {
            let interrupter = lock(interrupter);
            interrupter.set(true);
            let core = lock(core);
            interrupter.set(core.is_none());
            core
        }))
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        action: impl FnOnce(&mut cudaipc::Subscriber) -> cudaipc::Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| Ok(action(self.lock()?.as_mut().ok_or_else(|| invalid(CLOSED))?)?))
    }

    /// Leaves a stream of media, unless the user has asked for those.
    fn admit(&self, core: &mut cudaipc::Subscriber, frame: Frame) -> Result<Frame> {
        let Some(media) = frame.format().as_media().filter(|_| !self.takes_media) else {
            return Ok(frame);
        };
        let (name, address) = (cudaipc::printable(media.name()), core.address());
        let or = if media == Media::results() { ", or name it in results= to join it" } else { "" };
        let refusal = refused(format!(
            "the stream at {address} is {name}, and not pictures or tensors; use media=\"any\" to \
             read it{or}"
        ));
        core.skip(frame);
        core.disconnect();
        Err(refusal)
    }

    fn tell(address: &Address, item: Item) {
        if let Item::Notice(notice) = item {
            // Otherwise a script with a wrong address would wait in silence.
            let is_waiting = matches!(notice, SubscriberNotice::Waiting(_));
            logger::tell(address, &notice, notice.is_warning() || is_waiting);
        }
    }
}

const CLOSED: &str = "this subscriber is closed";

#[pymethods]
impl Subscriber {
    #[new]
    fn new(address: &str, options: Options) -> Result<Self> {
        let accepts = match (options.format, options.width, options.height) {
            (None, None, None) => Accepts::Anything,
            (pixel_format, width, height) => {
                Accepts::Video { pixel_format: pixel_format.map(pixel_format_named), width, height }
            }
        };
        // A thread that only receives may have no context, and then the one of now holds.
        let at_start = gpu::adopted(None)?;
        let context_for = move |device: Device| {
            let adopted = gpu::adopted(at_start.as_ref())?.filter(|it| it.device() == device);
            adopted.map_or_else(|| Context::primary(device), Ok)
        };
        let core_options = SubscriberOptions {
            window: options.buffer_size,
            delivery: delivery_named(&options.delivery)?,
            reconnect: options.reconnect,
            connection_timeout: options.connection_timeout.map(seconds),
            trust: options.trusted_users.parse()?,
            accepts,
            busy_poll: seconds(options.busy_poll),
            name: options.name,
            context: Some(Arc::new(context_for)),
            ..SubscriberOptions::default()
        };
        let takes_media = options.media.trim().eq_ignore_ascii_case("any");
        if !takes_media && !options.media.trim().eq_ignore_ascii_case("video") {
            let media = options.media;
            return Err(invalid(format!("media must be \"video\" or \"any\", not {media:?}")));
        }
        let mut core = cudaipc::Subscriber::new(&address.parse()?, core_options)?;
        let mut results = ResultsOptions::default();
        let addresses = options.results.iter().map(|address| address.parse());
        results.addresses = addresses.collect::<cudaipc::Result<_>>()?;
        (results.timeout, results.hold) =
            (options.results_timeout.map(seconds), options.results_hold);
        core.set_results(results)?;
        cudaipc_convert::convert_for(&mut core);
        core.set_device(options.device.as_deref().map(str::parse).transpose()?);
        core.set_max_rate(options.max_rate)?;
        core.set_copy_when_crowded(true);
        core.set_ignore_eos(options.ignore_eos);
        let wait_on = options.wait_on.parse()?;
        core.set_wait_on(wait_on);
        if let Some(handles) = options.streams.as_ref().map(|(handles, _)| handles.clone()) {
            // SAFETY: we keep the user's streams for as long as the subscriber can receive.
            core.set_waiting_readers(move |context| unsafe { gpu::readers(context, &handles) });
        }
        let (are_gated, cpu_waits) = (wait_on == WaitOn::Gpu, 0.into());
        let streams = options.streams.map(|(handles, _owner)| {
            Arc::new(NamedStreams { handles, _owner, are_gated, cpu_waits })
        });
        let shared = ProcessLocal::new((Mutex::new(core.interrupter()), Mutex::new(Some(core))));
        let address = Mutex::new(address.into());
        Ok(Self { shared, is_closed: false.into(), address, takes_media, streams })
    }

    fn set_address(&self, py: Python<'_>, address: &str) -> Result<()> {
        self.with(py, |core| {
            core.set_address(&address.parse()?);
            *lock(&self.address) = address.into();
            Ok(())
        })
    }

    fn is_connected(&self, py: Python<'_>) -> Result<bool> {
        self.with(py, |core| Ok(core.delivery().is_some()))
    }

    fn request_key_frame(&self, py: Python<'_>) -> Result<()> {
        self.with(py, |core| {
            core.request_key_frame();
            Ok(())
        })
    }

    /// Raises an exception if it is closed, or if this is a forked child.
    fn check(&self) -> Result<()> {
        self.shared.get()?;
        if self.is_closed.load(Ordering::Relaxed) { Err(invalid(CLOSED)) } else { Ok(()) }
    }

    /// A frame's block and numbers, `False` at the end of the stream, or `None`. That comes early
    /// if there is something to log.
    fn receive<'py>(&self, py: Python<'py>, timeout: f64) -> Result<Option<Bound<'py, PyAny>>> {
        let next = |core: &mut cudaipc::Subscriber| match core.recv(Some(seconds(timeout)))? {
            Item::Frame(frame) => Ok(Some(frame)),
            Item::End => Ok(None),
            other => {
                let address = core.address().clone();
                Self::tell(&address, other);
                core.next_frame_with(Some(Duration::ZERO), |other| Self::tell(&address, other))
            }
        };
        let admitted = |core: &mut cudaipc::Subscriber| {
            let frame = next(core)?.map(|frame| self.admit(core, frame));
            Ok(frame.map(|frame| (frame, lock(&self.address).clone())))
        };
        let (frame, address) = match in_time(self.with(py, |core| Ok(admitted(core)))?)? {
            Some(Some((frame, address))) => (frame?, address),
            Some(None) => return Ok(Some(false.into_bound_py_any(py)?)),
            None => return Ok(None),
        };
        let Timing { pts, dts, duration, .. } = *frame.timing();
        let published = frame.published().as_nanos() as i128 + i128::from(clock_offset());
        let numbers =
            (frame.sequence(), frame.dropped(), pts, dts, duration, published as i64, &*address);
        Ok(Some((Block::received(frame, self.streams.clone()), numbers).into_bound_py_any(py)?))
    }

    /// The fields of `SubscriberStats`.
    fn stats<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let (it, copies, waits, results) = self.with(py, |core| {
            Ok((core.stats(), core.copies().clone(), core.waits(), core.result_stats()))
        })?;
        let ResultStats { joined, late, unmatched, missing, .. } = results;
        let counts = (it.memory.map(|kind| kind.name()), it.received, it.dropped);
        let (latency, Waits { on_gpu, on_cpu, incomplete, .. }) = (it.latency.as_secs_f64(), waits);
        let on_cpu =
            on_cpu + self.streams.as_ref().map_or(0, |it| it.cpu_waits.load(Ordering::Relaxed));
        let rest = (it.regions_mapped, it.connections, latency, on_gpu, on_cpu, incomplete);
        Ok((counts, Vec::from_iter(copies.iter()), rest, [joined, late, unmatched, missing])
            .into_bound_py_any(py)?)
    }

    fn close(&self, py: Python<'_>) {
        self.is_closed.store(true, Ordering::Relaxed);
        if let Some(core) = py.detach(|| self.lock().ok()?.take()) {
            // This wakes the selectors that watch it.
            core.interrupter().set(true);
        }
    }
}

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Selector(ProcessLocal<Mutex<cudaipc::Selector>>);

#[pymethods]
impl Selector {
    #[new]
    fn new() -> Result<Self> {
        Ok(Self(ProcessLocal::new(Mutex::new(cudaipc::Selector::new()?))))
    }

    fn watch(&self, py: Python<'_>, key: usize, subscriber: &Subscriber) -> Result<()> {
        subscriber.with(py, |core| lock(self.0.get()?).watch(key, core))
    }

    fn watch_follower(&self, key: usize, follower: &Follower) -> Result<()> {
        Ok(lock(self.0.get()?).watch_follower(key, &lock(follower.0.get()?))?)
    }

    /// The keys that are worth a look, as soon as there is one.
    fn ready(&self, py: Python<'_>, timeout: f64) -> Result<Vec<usize>> {
        py.detach(|| {
            let (mut selector, mut timeout) = (lock(self.0.get()?), seconds(timeout));
            let next = || selector.next(Some(std::mem::take(&mut timeout))).ok();
            Ok(std::iter::from_fn(next).collect())
        })
    }

    /// What an event loop waits for: a descriptor, and a time.
    fn wait(&self) -> Result<(Option<isize>, f64)> {
        let selector = lock(self.0.get()?);
        let wait = selector.wait();
        let timeout = wait.timeout.map_or(f64::INFINITY, |it| it.as_secs_f64());
        Ok((wait.descriptor.map(handle_number), timeout))
    }
}
