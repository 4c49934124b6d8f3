//! Contexts and streams, and letting go of memory that the user's GPU work may still be using.

use std::ffi::c_void;
use std::sync::Arc;

use cudaipc::Readers;
use cudaipc::cuda::{Context, Device, Stream, driver_version};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::errors::Result;
use crate::local::Local;

/// One stream of ours for each GPU, in its primary context.
pub struct OwnStreams(Mutex<Vec<Stream>>);

impl OwnStreams {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn on(&self, gpu: u32) -> Result<Stream> {
        let mut streams = self.0.lock();
        if let Some(stream) = streams.iter().find(|it| it.context().device().ordinal() == gpu) {
            return Ok(stream.clone());
        }
        let stream = Stream::new(&Context::primary(Device::with_ordinal(gpu)?)?)?;
        streams.push(stream.clone());
        Ok(stream)
    }
}

/// The only streams that the user reads frames on.
pub struct UserStreams {
    pub handles: Vec<usize>,
    /// Keeps the streams alive.
    pub _owner: Py<PyAny>,
}

/// The stream that a user's handle names.
///
/// # Safety
/// The user's stream must outlive the value.
pub unsafe fn user_stream(context: &Context, handle: usize) -> Stream {
    // SAFETY: passed on to the caller.
    unsafe { Stream::from_raw(context, handle as *mut c_void) }
}

/// Lets go of memory once the given work has ended.
type Release = Box<dyn FnOnce(Readers) + Send>;

/// What was dropped during a graph capture.
static PUT_OFF: Mutex<Vec<Local<(Context, Release)>>> = Mutex::new(Vec::new());

/// Calls `release` with the work that may be using memory which an array library has seen.
///
/// No library tells us every stream that it uses, so by default that is the whole context. An event
/// on a whole context breaks a graph capture, so during one it is put off until [`catch_up`].
pub fn release_used(
    py: Python<'_>,
    context: &Context,
    streams: Option<Arc<UserStreams>>,
    release: impl FnOnce(Readers) + Send + 'static,
) {
    let release: Release = match streams {
        None => Box::new(release),
        Some(streams) => {
            // SAFETY: `streams` keeps them alive until the events are recorded.
            let stream = |handle: &usize| unsafe { user_stream(context, *handle) };
            let readers = Readers::Streams(streams.handles.iter().map(stream).collect());
            if !is_capturing(py) {
                return release(readers);
            }
            Box::new(release)
        }
    };
    PUT_OFF.lock().push(Local::new((context.clone(), release)));
    catch_up(py);
}

/// Releases what was put off, unless this thread is capturing.
pub fn catch_up(py: Python<'_>) {
    if PUT_OFF.lock().is_empty() || is_capturing(py) {
        return;
    }
    let due = std::mem::take(&mut *PUT_OFF.lock());
    for (context, release) in due.into_iter().filter_map(|mut it| it.take()) {
        // An older driver has no event that covers non-blocking streams.
        if driver_version().is_ok_and(|version| version < (12, 5)) {
            // A context that has failed runs nothing any more.
            let _ = py.detach(|| context.synchronize());
        }
        release(Readers::Context);
    }
}

/// This runs in destructors, where an exception may be on its way.
fn is_capturing(py: Python<'_>) -> bool {
    static ASK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let pending = PyErr::take(py);
    let answer = ASK.import(py, "cudaipc._streams", "is_capturing").and_then(|it| it.call0());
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
