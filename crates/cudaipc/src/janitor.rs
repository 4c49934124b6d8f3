//! A background thread for work that may block, such as freeing GPU memory, or that is due later.
//!
//! The thread starts with the first job and ends soon after the last.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::os::Worker;

type Job = Box<dyn FnOnce() + Send>;

struct Agenda {
    /// Ordered by when they are due, then by when they were given.
    jobs: BTreeMap<(Instant, u64), Job>,
    given: u64,
    worker: Worker,
}

static AGENDA: Mutex<Agenda> =
    Mutex::new(Agenda { jobs: BTreeMap::new(), given: 0, worker: Worker::new() });
static CHANGED: Condvar = Condvar::new();

thread_local! {
    static IS_JANITOR: Cell<bool> = const { Cell::new(false) };
}

/// Runs `job` in the background, after every job given this way before it.
pub(crate) fn soon(job: impl FnOnce() + Send + 'static) {
    if IS_JANITOR.get() { job() } else { after(Duration::ZERO, job) }
}

/// Runs `job` in the background once `delay` has passed.
pub(crate) fn after(delay: Duration, job: impl FnOnce() + Send + 'static) {
    let mut agenda = AGENDA.lock();
    agenda.given += 1;
    let place = (Instant::now() + delay, agenda.given);
    agenda.jobs.insert(place, Box::new(job));
    agenda.worker.ensure_running("cudaipc-janitor", work);
    CHANGED.notify_one();
}

/// Waits for every job given to [`soon`] so far, unless they will never run.
pub(crate) fn catch_up() {
    let Some(done) = bookmark() else { return };
    while done.recv_timeout(Worker::LINGER) == Err(mpsc::RecvTimeoutError::Timeout)
        && !Worker::is_exiting()
    {}
}

/// Finishes the clean-up that is due, and then stops all background work for good, as `exit` does.
/// It is for the plugin, whose GStreamer may be shut down long before the process is.
#[doc(hidden)]
pub fn prepare_for_exit() {
    // A bookmark would start the thread.
    let is_working = !Worker::is_exiting() && AGENDA.lock().worker.is_running();
    if is_working && let Some(done) = bookmark() {
        let _ = done.recv_timeout(Worker::LAST_JOBS);
    }
    Worker::stop_all();
}

/// A channel that closes after every job given to [`soon`] so far. `None` if there is no thread.
fn bookmark() -> Option<mpsc::Receiver<()>> {
    let (done, wait) = mpsc::channel();
    soon(move || drop(done));
    AGENDA.lock().worker.is_running().then_some(wait)
}

fn work() {
    IS_JANITOR.set(true);
    let mut agenda = AGENDA.lock();
    loop {
        match agenda.jobs.first_entry() {
            Some(next) if next.key().0 <= Instant::now() => {
                let job = next.remove();
                MutexGuard::unlocked(&mut agenda, || Worker::unless_exiting(job));
            }
            Some(next) => {
                let due = next.key().0;
                CHANGED.wait_until(&mut agenda, due);
            }
            None => {
                CHANGED.wait_for(&mut agenda, Worker::LINGER);
                if agenda.jobs.is_empty() {
                    return agenda.worker.retire();
                }
            }
        }
    }
}

/// A value that the janitor drops, so that its owner never waits for that.
pub(crate) struct Deferred<T: Send + 'static>(Option<T>);

impl<T: Send> Deferred<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<T: Send> Drop for Deferred<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        soon(move || drop(value));
    }
}
