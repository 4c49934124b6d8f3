//! Receiving, from one subscriber or from many.

use std::os::fd::{IntoRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use cudaipc::{Accepts, Error, Frame, Item, Meta, SubscriberNotice, SubscriberOptions, Timing};
use parking_lot::{Mutex, MutexGuard};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{delivery_named, seconds};
use crate::block::Block;
use crate::errors::{Result, in_our_words};
use crate::gpu::{self, UserStreams};
use crate::local::Local;
use crate::metas;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    format: Option<String>,
    width: Option<u32>,
    height: Option<u32>,
    delivery: String,
    buffer_size: u32,
    reconnect: bool,
    connection_timeout: Option<f64>,
    trusted_users: String,
    busy_poll: f64,
    name: Option<String>,
    streams: Option<(Vec<usize>, Py<PyAny>)>,
}

/// It is locked only with the GIL released, since a waiting thread holds the lock.
#[pyclass(frozen, module = "cudaipc._native")]
pub struct Subscriber {
    inner: Mutex<Local<cudaipc::Subscriber>>,
    interrupter: Mutex<Local<cudaipc::Interrupter>>,
    streams: Option<Arc<UserStreams>>,
}

impl Subscriber {
    /// A forked child may have inherited the lock held, so it must be turned away before that.
    fn lock(&self) -> Result<MutexGuard<'_, Local<cudaipc::Subscriber>>> {
        self.interrupter.lock().get()?;
        Ok(self.inner.lock())
    }
}

#[pymethods]
impl Subscriber {
    #[new]
    fn new(address: &str, options: Options) -> Result<Self> {
        let accepts = match (options.format, options.width, options.height) {
            (None, None, None) => Accepts::Anything,
            (pixel_format, width, height) => Accepts::Video { pixel_format, width, height },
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
            ..SubscriberOptions::default()
        };
        let inner = cudaipc::Subscriber::new(&address.parse()?, core_options)?;
        let streams = options.streams.map(|(handles, _owner)| UserStreams { handles, _owner });
        Ok(Self {
            interrupter: Mutex::new(Local::new(inner.interrupter())),
            inner: Mutex::new(Local::new(inner)),
            streams: streams.map(Arc::new),
        })
    }

    /// What an event loop waits for: a descriptor for it to close, whether room to write counts,
    /// and a time.
    fn wait(&self, py: Python<'_>) -> Result<(Option<RawFd>, bool, Option<f64>)> {
        py.detach(|| {
            let inner = self.lock()?;
            let wait = inner.get()?.wait();
            let descriptor = wait.descriptor.map(|it| it.try_clone_to_owned()).transpose();
            let descriptor = descriptor.map_err(PyErr::from)?.map(IntoRawFd::into_raw_fd);
            Ok((descriptor, wait.writable, wait.timeout.map(|it| it.as_secs_f64())))
        })
    }

    fn stats<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let stats = py.detach(|| self.lock()?.get().map(|it| it.stats()))?;
        let dict = PyDict::new(py);
        dict.set_item("memory", stats.memory.map(|kind| kind.name()))?;
        dict.set_item("received", stats.received)?;
        dict.set_item("dropped", stats.dropped)?;
        dict.set_item("regions_mapped", stats.regions_mapped)?;
        dict.set_item("connections", stats.connections)?;
        dict.set_item("latency", stats.latency.as_secs_f64())?;
        Ok(dict)
    }

    fn close(&self, py: Python<'_>) {
        gpu::catch_up(py);
        let interrupter = self.interrupter.lock().take();
        if let Some(interrupter) = interrupter {
            interrupter.set(true);
            py.detach(|| drop(self.inner.lock().take()));
        }
    }
}

/// The index of a subscriber, then its news, as a level for logging and a text; or no level, with a
/// frame or with `None` for the end.
type Received<'py> = (usize, Option<&'static str>, Bound<'py, PyAny>);

/// The next item of any of `subscribers`, if one comes in time.
#[pyfunction]
pub fn receive<'py>(
    py: Python<'py>,
    subscribers: Vec<Py<Subscriber>>,
    timeout: f64,
) -> Result<Option<Received<'py>>> {
    gpu::catch_up(py);
    let subscribers: Vec<_> = subscribers.iter().map(Py::get).collect();
    let Some((index, item)) = py.detach(|| next_item(&subscribers, seconds(timeout)))? else {
        return Ok(None);
    };
    let (level, value) = match item {
        Item::Frame(frame) => (None, hand_over(py, frame, subscribers[index])?),
        Item::End => (None, py.None().into_bound(py)),
        Item::Event(event) => (Some("debug"), format!("{event:?}").into_bound_py_any(py)?),
        Item::Notice(notice) => {
            let is_routine = matches!(notice, SubscriberNotice::Connected(_));
            (
                Some(if is_routine { "info" } else { "warning" }),
                in_our_words(&notice).into_bound_py_any(py)?,
            )
        }
    };
    Ok(Some((index, level, value)))
}

fn next_item(subscribers: &[&Subscriber], timeout: Duration) -> Result<Option<(usize, Item)>> {
    // Locking in one order keeps two threads with overlapping lists from a deadlock.
    let mut order: Vec<_> = subscribers.iter().copied().enumerate().collect();
    order.sort_by_key(|(_, it)| std::ptr::from_ref(*it));
    order.dedup_by_key(|(_, it)| std::ptr::from_ref(*it));
    let locked = order.iter().map(|(index, it)| Ok((*index, it.lock()?)));
    let mut locked = locked.collect::<Result<Vec<_>>>()?;
    locked.sort_by_key(|(index, _)| *index);
    let mut open = locked.iter_mut().map(|(_, it)| it.get_mut()).collect::<Result<Vec<_>>>()?;
    let outcome = match cudaipc::Subscriber::recv_any(&mut open, Some(timeout)) {
        Ok((place, item)) => item.map(|item| Some((locked[place].0, item))),
        Err(Error::Timeout | Error::Interrupted) => Ok(None),
        Err(error) => Err(error),
    };
    // The caller comes straight back, and would starve a thread that wants to close or to read stats.
    locked.into_iter().for_each(|(_, guard)| MutexGuard::unlock_fair(guard));
    Ok(outcome?)
}

/// Everything about a received frame but its memory. Python values are made only when asked for.
#[pyclass(frozen, module = "cudaipc._native")]
pub struct Details {
    #[pyo3(get)]
    sequence: u64,
    #[pyo3(get)]
    dropped: u64,
    #[pyo3(get)]
    pts: Option<u64>,
    #[pyo3(get)]
    dts: Option<u64>,
    #[pyo3(get)]
    duration: Option<u64>,
    #[pyo3(get)]
    published: u64,
    metas: Vec<Meta>,
}

#[pymethods]
impl Details {
    fn metas<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        metas::to_python(py, &self.metas)
    }
}

fn hand_over<'py>(
    py: Python<'py>,
    mut frame: Frame,
    from: &Subscriber,
) -> Result<Bound<'py, PyAny>> {
    let Timing { pts, dts, duration, .. } = *frame.timing();
    let details = Details {
        sequence: frame.sequence(),
        dropped: frame.dropped(),
        pts,
        dts,
        duration,
        published: frame.published().as_nanos() as u64,
        metas: frame.take_metas(),
    };
    let crowds_window = frame.crowds_window();
    let mut block = Block::received(frame, from.streams.clone());
    if crowds_window {
        block = py.detach(|| block.stand_in())?;
    }
    Ok((block, crowds_window, details).into_bound_py_any(py)?)
}
