//! Streams, and letting go of memory that the user's GPU work may still be using.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, RwLock};

use cudaipc::Readers;
use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::unstable::{PerProcess, drop_after};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::block::Memory;
use crate::errors::Result;
use crate::lock;

/// One stream of ours for each context.
pub type OwnStreams = PerProcess<Mutex<Vec<Stream>>>;

/// For work that follows the user's.
pub static ORDERED: OwnStreams = PerProcess::new(Mutex::default);
/// For copies of received frames, which wait for nothing.
pub static UNORDERED: OwnStreams = PerProcess::new(Mutex::default);

/// The contexts of PyCUDA that have been current during a call.
static ADOPTED: PerProcess<Mutex<Vec<Context>>> = PerProcess::new(Mutex::default);

/// Works in that context whenever it is current. Like a primary one, it is kept for good.
#[pyfunction]
pub fn adopt_context(handle: usize, owner: Py<PyAny>) -> Result<()> {
    let mut adopted = lock(ADOPTED.get());
    if adopted.iter().all(|it| it.as_raw() as usize != handle) {
        // SAFETY: the owner keeps the context alive, and is never dropped.
        adopted.push(unsafe { Context::from_raw(handle as *mut c_void, ()) }?);
        std::mem::forget(owner);
    }
    Ok(())
}

/// The adopted context that this thread has, or `otherwise` if it has no context at all.
pub fn adopted(otherwise: Option<&Context>) -> cudaipc::Result<Option<Context>> {
    let adopted = lock(ADOPTED.get());
    if adopted.is_empty() {
        return Ok(None);
    }
    let find = |current| adopted.iter().find(|it| it.as_raw() == current);
    Ok(Context::current_raw()?.map_or(otherwise, find).cloned())
}

/// The context in which the caller's work on that GPU runs.
pub fn context(gpu: u32) -> cudaipc::Result<Context> {
    adopted(None)?.filter(|it| it.device().ordinal() == gpu).map_or_else(|| primary(gpu), Ok)
}

/// Calls the function with the handle of that context, while it is current.
#[pyfunction]
pub fn call_in_context(gpu: u32, function: Bound<'_, PyAny>) -> Result<Bound<'_, PyAny>> {
    let context = context(gpu)?;
    let _entered = context.enter()?;
    Ok(function.call1((context.as_raw() as usize,))?)
}

/// Finding a GPU asks the driver about every one, so that is done once.
fn primary(gpu: u32) -> cudaipc::Result<Context> {
    static KNOWN: PerProcess<Mutex<Vec<Context>>> = PerProcess::new(Mutex::default);
    let mut known = lock(KNOWN.get());
    if let Some(context) = known.iter().find(|it| it.device().ordinal() == gpu) {
        return Ok(context.clone());
    }
    Context::primary(Device::with_ordinal(gpu)?).inspect(|context| known.push(context.clone()))
}

pub fn own_stream(streams: &OwnStreams, context: &Context) -> cudaipc::Result<Stream> {
    let mut streams = lock(streams.get());
    if let Some(stream) = streams.iter().find(|it| it.context() == context) {
        return Ok(stream.clone());
    }
    Stream::new(context).inspect(|stream| streams.push(stream.clone()))
}

/// The stream to name to another library's `__dlpack__`.
#[pyfunction]
pub fn stream_on(gpu: u32) -> Result<usize> {
    Ok(own_stream(&ORDERED, &context(gpu)?)?.as_raw() as usize)
}

/// # Safety
/// The user's stream must outlive the value.
pub unsafe fn user_stream(context: &Context, handle: usize) -> Stream {
    // SAFETY: passed on to the caller.
    unsafe { Stream::from_raw(context, handle as *mut c_void) }
}

/// # Safety
/// The user's streams must outlive the value.
pub unsafe fn readers(context: &Context, handles: &[usize]) -> Readers {
    // SAFETY: passed on to the caller.
    Readers::Streams(handles.iter().map(|it| unsafe { user_stream(context, *it) }).collect())
}

/// The only streams that the user reads a subscriber's frames on.
pub struct NamedStreams {
    pub handles: Vec<usize>,
    /// What keeps them alive.
    pub _owner: Py<PyAny>,
    /// They wait for frames that are still being written, and no other stream does.
    pub are_gated: bool,
    /// The frames that the CPU waited for, since another stream was to read them.
    pub cpu_waits: AtomicU64,
}

pub type UserStreams = Arc<NamedStreams>;

/// Memory that the user's work may be using: on those streams, or with none on any.
pub struct InUse(pub Memory, pub Context, pub Option<UserStreams>);

/// What was dropped during a graph capture, which an event would break.
static PUT_OFF: PerProcess<Mutex<Vec<InUse>>> = PerProcess::new(Mutex::default);
/// Is read for as long as a destructor runs Python code.
static IS_EXITING: PerProcess<RwLock<bool>> = PerProcess::new(RwLock::default);

/// Lets go of the memory once the work that is queued now has ended.
pub fn release(memory: InUse) {
    lock(PUT_OFF.get()).push(memory);
    Python::try_attach(release_due);
}

/// Releases what was put off, unless this thread is capturing.
pub fn release_due(py: Python<'_>) {
    if lock(PUT_OFF.get()).is_empty() || may_be_capturing(py) {
        return;
    }
    let due = std::mem::take(&mut *lock(PUT_OFF.get()));
    for InUse(memory, context, streams) in due {
        // SAFETY: `streams` keeps them alive until the events are recorded.
        let readers = streams
            .as_ref()
            .map_or(Readers::Context, |it| unsafe { readers(&context, &it.handles) });
        match memory {
            Memory::Received(mut frame) => frame.set_readers(readers),
            memory => drop_after(&readers, &context, memory),
        }
    }
}

/// An exiting Python ends its daemon threads wherever they are, which aborts the process if that
/// is in a call from Rust. So this waits for those calls, and allows no more.
#[pyfunction]
pub fn prepare_for_exit(py: Python<'_>) {
    py.detach(|| _ = IS_EXITING.get().write().map(|mut is_exiting| *is_exiting = true));
}

/// This runs in destructors, where an exception may be on its way.
fn may_be_capturing(py: Python<'_>) -> bool {
    static ASK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let Some(_asking) = IS_EXITING.get().try_read().ok().filter(|it| !**it) else { return true };
    let pending = PyErr::take(py);
    let answer = ASK.import(py, "cudaipc._libraries", "is_capturing").and_then(|it| it.call0());
    let answer = answer.and_then(|it| it.is_truthy()).unwrap_or_else(|error| {
        // A destructor cannot raise, so a Ctrl-C that landed in the call is raised again later.
        if error.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py) {
            // SAFETY: this may be called at any time.
            unsafe { pyo3::ffi::PyErr_SetInterrupt() };
        }
        true
    });
    pending.into_iter().for_each(|error| error.restore(py));
    answer
}
