//! CUDA events, by which memory is kept until the GPU work that uses it has ended.

use cudarc::driver::sys::CUevent_flags;

use super::driver::{Driver, DriverError, Handle};
use super::progress::{self, poll_until};
use super::{Context, Stream};

/// An event recorded behind some GPU work.
struct Event {
    context: Context,
    handle: Handle,
}

impl Event {
    /// Behind the work on every stream of a context. This needs CUDA 12.5.
    fn behind_context(context: &Context) -> Result<Self, DriverError> {
        let raw = context.as_raw() as Handle;
        // SAFETY: the event belongs to the context, which is current.
        Self::record(context, |driver, event| unsafe { driver.cuCtxRecordEvent(raw, event) })
    }

    fn behind(stream: &Stream) -> Result<Self, DriverError> {
        // SAFETY: the event and the stream belong to the context, which is current.
        Self::record(stream.context(), |driver, event| unsafe {
            driver.cuEventRecord(event, stream.handle)
        })
    }

    fn record(
        context: &Context,
        record: impl FnOnce(&Driver, Handle) -> Result<(), DriverError>,
    ) -> Result<Self, DriverError> {
        let entered = context.enter()?;
        let mut handle = context.spare_events().lock().pop().unwrap_or(0);
        if handle == 0 {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            // SAFETY: the context is current, and the pointer is valid for the write.
            unsafe { entered.driver.cuEventCreate(&mut handle, flags) }?;
        }
        let event = Self { context: context.clone(), handle };
        record(entered.driver, handle).map(|()| event)
    }

    fn has_ended(&self) -> Result<bool, DriverError> {
        // SAFETY: the event is alive, and its context is current.
        let query = |it: super::Entered<'_>| unsafe { it.driver.cuEventQuery(self.handle) };
        progress::has_ended(self.context.enter().and_then(query))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.spare_events().lock().push(self.handle);
    }
}

/// The GPU work that may still be reading a frame when it is dropped.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Readers {
    /// Anything queued in the frame's context. Before CUDA 12.5, a background thread waits for the
    /// whole context. Dropping such a frame breaks a graph capture that is under way.
    #[default]
    Context,
    /// What is queued on these streams. An empty list means that the GPU is not reading it.
    Streams(Vec<Stream>),
}

impl Readers {
    /// Calls `then` once this work in `context` has ended, with the error if the context has
    /// failed. That may be at once, or on the timer thread, so `then` must not block.
    pub(crate) fn when_ended(
        &self,
        context: &Context,
        then: impl FnOnce(Result<(), DriverError>) + Send + 'static,
    ) {
        let events = match self {
            Readers::Context => {
                let entered = context.enter();
                let event = Event::behind_context(context);
                let has_ended = event.as_ref().is_ok_and(|event| event.has_ended() == Ok(true));
                drop(entered);
                event.map(|event| if has_ended { Vec::new() } else { vec![event] })
            }
            // A query from this thread could break a graph capture, so there is none here.
            Readers::Streams(streams) => streams.iter().map(Event::behind).collect(),
        };
        let mut events = match events {
            Ok(events) if events.is_empty() => return then(Ok(())),
            Ok(events) => events,
            Err(error) => {
                log::debug!("waiting for the whole context, since there is no event: {error}");
                let waited_for = context.clone();
                return context.cleanup_queue().push(move || then(waited_for.wait_until_idle()));
            }
        };
        let mut then = Some(then);
        poll_until(move || {
            let outcome = loop {
                match events.last().map(Event::has_ended) {
                    None => break Ok(()),
                    Some(Ok(true)) => events.pop(),
                    Some(Ok(false)) => return false,
                    Some(Err(error)) => break Err(error),
                };
            };
            then.take().expect("polling ends after this call")(outcome);
            true
        });
    }
}

/// Drops `value` once the work of `readers` in `context` has ended. If there is any such work, that
/// happens in the background.
pub fn drop_after(readers: &Readers, context: &Context, value: impl Send + 'static) {
    if !matches!(readers, Readers::Streams(streams) if streams.is_empty()) {
        let queue = context.cleanup_queue().clone();
        readers.when_ended(context, move |_| queue.push(move || drop(value)));
    }
}

/// Puts the later work on `stream` behind all work now queued in its context, and tells whether any
/// of that is still to end. It breaks a graph capture that is under way, and blocks before CUDA 12.5.
pub fn order_after_context(stream: &Stream) -> Result<bool, DriverError> {
    let context = stream.context();
    let entered = context.enter()?;
    let event = match Event::behind_context(context) {
        Ok(event) if event.has_ended()? => return Ok(false),
        Ok(event) => event,
        Err(error) => {
            return Driver::newer_or_older(Err(error), || context.synchronize()).map(|()| false);
        }
    };
    // SAFETY: the stream and the event are alive. The wait outlasts the event's next use.
    unsafe { entered.driver.cuStreamWaitEvent(stream.handle, event.handle, 0) }.map(|()| true)
}

/// Puts all later work in the context of `stream` behind the work now queued on it. It breaks a
/// graph capture that is under way, and blocks before CUDA 12.5.
pub fn order_before_context(stream: &Stream) -> Result<(), DriverError> {
    let entered = stream.context().enter()?;
    let (context, event) = (stream.context().as_raw() as Handle, Event::behind(stream)?);
    // SAFETY: the context and the event are alive. The wait outlasts the event's next use.
    let ordered = unsafe { entered.driver.cuCtxWaitEvent(context, event.handle) };
    Driver::newer_or_older(ordered, || stream.synchronize())
}

/// The cheapest readers that cover every blocking stream of `context`, as all of GStreamer's are.
pub fn blocking_streams(context: &Context) -> Readers {
    match super::driver_version() {
        Ok(version) if version < (12, 5) => Readers::Streams(vec![Stream::default_of(context)]),
        _ => Readers::Context,
    }
}
