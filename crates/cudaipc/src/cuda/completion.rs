//! The "done" fence: keeps a loan until the GPU work queued before its release has ended.

use std::time::Duration;

use cudarc::driver::sys::CUevent_flags;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::driver::{Driver, DriverError, Handle, is_done};
use super::{Context, Stream};
use crate::os::{self, Worker};

/// An event recorded behind some GPU work.
pub(crate) struct Completion {
    context: Context,
    event: Handle,
}

impl Completion {
    /// Behind the work on every stream of a context. Before CUDA 12.5, and during a graph capture,
    /// that is every blocking stream, which all of GStreamer's are.
    pub fn of_context(context: &Context) -> Result<Self, DriverError> {
        let raw = context.as_raw() as Handle;
        // SAFETY: the event belongs to the context, which is current.
        Self::record(context, |driver, event| unsafe {
            driver.cuCtxRecordEvent(raw, event).or_else(|_| driver.cuEventRecord(event, 0))
        })
    }

    /// Behind the work on one stream.
    pub fn of_stream(stream: &Stream) -> Result<Self, DriverError> {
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
        let mut event = context.spare_events().lock().pop().unwrap_or(0);
        if event == 0 {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            // SAFETY: the context is current, and the pointer is valid for the write.
            unsafe { entered.driver.cuEventCreate(&mut event, flags) }?;
        }
        let completion = Self { context: context.clone(), event };
        record(entered.driver, event).map(|()| completion)
    }

    /// Whether the work has ended. A context that has failed runs nothing any more.
    pub fn has_ended(&self) -> bool {
        // SAFETY: the event is alive, and its context is current.
        let query =
            self.context.enter().and_then(|it| unsafe { it.driver.cuEventQuery(self.event) });
        is_done(query).unwrap_or(true)
    }

    /// Drops `loan` in the background once all of `work` has ended.
    pub fn hold(loan: impl Send + 'static, work: Vec<Completion>) {
        let mut watch = WATCH.lock();
        watch.arrived.push(Held { work, _loan: Box::new(loan) });
        watch.worker.ensure_running("cudaipc-done", keep_watch);
        ARRIVED.notify_one();
    }
}

/// Ordering with a caller whose streams are unknown. Both calls break a graph capture that is under
/// way, and before CUDA 12.5 both block the calling thread.
impl Stream {
    /// Puts this stream's later work behind all work now queued in its context, and tells whether
    /// any of that is still to end.
    pub fn follow_context(&self) -> Result<bool, DriverError> {
        let context = self.context();
        let entered = context.enter()?;
        // SAFETY: the event belongs to the context, which is current.
        let recorded = Completion::record(context, |driver, event| unsafe {
            driver.cuCtxRecordEvent(context.as_raw() as Handle, event)
        });
        let work = match recorded {
            Ok(work) if work.has_ended() => return Ok(false),
            Ok(work) => work,
            Err(error) => {
                return Driver::newer_or_older(Err(error), || context.synchronize())
                    .map(|()| false);
            }
        };
        // SAFETY: the stream and the event are alive. The wait outlasts the event's next use.
        unsafe { entered.driver.cuStreamWaitEvent(self.handle, work.event, 0) }.map(|()| true)
    }

    /// Puts all later work in its context behind the work now queued on this stream.
    pub fn lead_context(&self) -> Result<(), DriverError> {
        let entered = self.context().enter()?;
        let (context, work) = (self.context().as_raw() as Handle, Completion::of_stream(self)?);
        // SAFETY: the context and the event are alive. The wait outlasts the event's next use.
        let ordered = unsafe { entered.driver.cuCtxWaitEvent(context, work.event) };
        Driver::newer_or_older(ordered, || self.synchronize())
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        self.context.spare_events().lock().push(self.event);
    }
}

struct Held {
    work: Vec<Completion>,
    _loan: Box<dyn Send>,
}

struct Watch {
    arrived: Vec<Held>,
    worker: Worker,
}

static WATCH: Mutex<Watch> = Mutex::new(Watch { arrived: Vec::new(), worker: Worker::new() });
static ARRIVED: Condvar = Condvar::new();

/// Polls, because waiting on one event would hold up the loans behind it, which may be on other
/// streams, and because the driver's own wait spins.
fn keep_watch() {
    const SHORTEST_NAP: Duration = Duration::from_micros(100);
    const LONGEST_NAP: Duration = Duration::from_millis(2);

    if let Ok(driver) = Driver::load() {
        driver.ignore_captures_elsewhere();
    }
    let mut held = Vec::new();
    let mut nap = SHORTEST_NAP;
    let mut watch = WATCH.lock();
    loop {
        if held.is_empty() && watch.arrived.is_empty() {
            ARRIVED.wait_for(&mut watch, Worker::LINGER);
            if watch.arrived.is_empty() {
                return watch.worker.retire();
            }
        }
        nap = if watch.arrived.is_empty() { LONGEST_NAP.min(nap * 5 / 4) } else { SHORTEST_NAP };
        held.append(&mut watch.arrived);
        MutexGuard::unlocked(&mut watch, || {
            os::nap(nap);
            Worker::unless_exiting(|| {
                held.retain(|loan| !loan.work.iter().all(Completion::has_ended));
            });
        });
    }
}
