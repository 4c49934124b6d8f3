//! Threads for timers, and for work that may block. They start on demand and end when idle.
//!
//! Timers share one thread, so they must not block. Everything else goes through a [`Queue`], and
//! a queue that is blocked holds up no other.
//!
//! All of it stops when the process exits, because a call into the CUDA driver or another library
//! can crash while that is being torn down.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use crate::os::{self, PerProcess};
use crate::retry::{RETRY, RateLimit};
use crate::sync::{self, Mutex};

type Job = Box<dyn FnOnce() + Send>;

/// How long an idle thread waits for more work, and an exiting process for the work under way.
const LINGER: Duration = Duration::from_secs(1);

static TIMERS: PerProcess<Executor> = PerProcess::new(|| Executor::new("cudaipc-timer", 1));
static WORKERS: PerProcess<Executor> =
    PerProcess::new(|| Executor::new("cudaipc-worker", usize::MAX));
static IS_EXITING: AtomicBool = AtomicBool::new(false);

struct Executor {
    name: &'static str,
    most_threads: usize,
    state: Mutex<State>,
    submitted: Condvar,
    completed: Condvar,
}

#[derive(Default)]
struct State {
    /// Ordered by when they are due, then by when they were submitted.
    jobs: BTreeMap<(Instant, u64), Job>,
    submissions: u64,
    threads: usize,
    /// How many of the threads are running a job.
    busy: usize,
    warnings: RateLimit,
}

impl Executor {
    fn new(name: &'static str, most_threads: usize) -> Self {
        let (submitted, completed) = Default::default();
        Self { name, most_threads, state: Mutex::default(), submitted, completed }
    }

    fn submit(&'static self, delay: Duration, job: Job) {
        let mut state = self.state.lock();
        state.submissions += 1;
        let place = (Instant::now() + delay, state.submissions);
        state.jobs.insert(place, job);
        self.start_thread_if_needed(&mut state);
        // A timer that is not the next to fire changes nothing for the thread.
        if delay.is_zero() || state.jobs.keys().next() == Some(&place) {
            self.submitted.notify_one();
        }
    }

    /// If the system has no thread to give, a timer asks again. The timer thread itself can only be
    /// asked for twice at once, and then again by the next timer.
    fn start_thread_if_needed(&'static self, state: &mut State) {
        if state.threads >= self.most_threads.min(state.busy + state.jobs.len()) {
            return;
        }
        let spawn = || std::thread::Builder::new().name(self.name.into()).spawn(|| self.run());
        let Err(error) = spawn().or_else(|_| spawn()) else {
            state.threads += 1;
            return;
        };
        if state.warnings.allows(os::now()) {
            log::warn!("cannot start a thread, so cleanup is put off: {error}");
        }
        if !std::ptr::eq(self, TIMERS.get()) {
            after(*RETRY.end(), || self.start_thread_if_needed(&mut self.state.lock()));
        }
    }

    fn run(&self) {
        let mut state = self.state.lock();
        while !is_exiting() {
            let Some(next) = state.jobs.first_entry() else {
                // One idle thread is enough. Several would be woken in turn, and never time out.
                if state.threads > state.busy + 1 {
                    break;
                }
                let idle_since = Instant::now();
                state = sync::wait(&self.submitted, state, Some(LINGER));
                if state.jobs.is_empty() && idle_since.elapsed() >= LINGER {
                    break;
                }
                continue;
            };
            let until_due = next.key().0.saturating_duration_since(Instant::now());
            if !until_due.is_zero() && until_due < os::SHORTEST_CONDVAR_WAIT {
                drop(state);
                let _ = os::wait([], Some(until_due));
                state = self.state.lock();
                continue;
            } else if !until_due.is_zero() {
                state = sync::wait(&self.submitted, state, Some(until_due));
                continue;
            }
            let job = next.remove();
            state.busy += 1;
            drop(state);
            run_job(job);
            state = self.state.lock();
            state.busy -= 1;
            self.completed.notify_all();
        }
        state.threads -= 1;
    }

    /// Waits until `is_done`, but not for long, since a job may be stuck on the GPU.
    fn wait_until(&self, is_done: impl Fn(&State) -> bool) {
        let (start, mut state) = (Instant::now(), self.state.lock());
        while !is_done(&state) && start.elapsed() < LINGER {
            let left = LINGER.saturating_sub(start.elapsed());
            state = sync::wait(&self.completed, state, Some(left));
        }
    }
}

/// A panic in the application's code has been printed by now, and must not stop other jobs.
fn run_job(job: Job) {
    let _ = catch_unwind(AssertUnwindSafe(job));
}

/// Runs `job` once `delay` has passed. It must not block, or run the application's code.
pub(crate) fn after(delay: Duration, job: impl FnOnce() + Send + 'static) {
    TIMERS.get().submit(delay, Box::new(job));
}

/// Runs jobs in the background, one at a time and in order. They may block.
#[derive(Clone, Default)]
pub(crate) struct Queue(Arc<Mutex<QueueState>>);

#[derive(Default)]
struct QueueState {
    jobs: VecDeque<Job>,
    is_running: bool,
}

impl Queue {
    /// The queue for cleanup that involves no GPU.
    pub(crate) fn host() -> &'static Self {
        static HOST: PerProcess<Queue> = PerProcess::new(Queue::default);
        HOST.get()
    }

    pub(crate) fn push(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.0.lock();
        state.jobs.push_back(Box::new(job));
        if !std::mem::replace(&mut state.is_running, true) {
            let queue = self.clone();
            WORKERS.get().submit(Duration::ZERO, Box::new(move || queue.drain()));
        }
    }

    /// How many jobs are waiting.
    pub(crate) fn len(&self) -> usize {
        self.0.lock().jobs.len()
    }

    fn drain(self) {
        while !is_exiting() {
            let mut state = self.0.lock();
            let Some(job) = state.jobs.pop_front() else {
                state.is_running = false;
                return;
            };
            drop(state);
            run_job(job);
        }
        std::mem::forget(self);
    }
}

/// A value that is dropped on a [`Queue`], so that its owner never waits for that.
pub(crate) struct Deferred<T: Send + 'static>(Option<T>, Queue);

impl<T: Send> Deferred<T> {
    pub(crate) fn new(value: T, queue: &Queue) -> Self {
        Self(Some(value), queue.clone())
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
        self.1.push(move || drop(value));
    }
}

pub(crate) fn is_exiting() -> bool {
    IS_EXITING.load(Ordering::SeqCst)
}

/// Stops all background work for good: nothing more is freed, returned, told or logged.
extern "C" fn stop() {
    if !IS_EXITING.swap(true, Ordering::SeqCst) {
        log::set_max_level(log::LevelFilter::Off);
        for executor in [&TIMERS, &WORKERS] {
            executor.get().wait_until(|state| state.busy == 0);
        }
    }
}

/// Makes `exit` stop background work. Exit handlers run last in, first out, so each call puts ours
/// ahead of those of the libraries that have been loaded so far.
pub(crate) fn stop_at_exit() {
    os::at_exit(stop);
}

/// Finishes the cleanup that is due, and then stops all background work for good, as `exit` does.
/// It is for a front end whose runtime is shut down before the process is.
pub fn prepare_for_exit() {
    WORKERS.get().wait_until(|state| is_exiting() || (state.busy == 0 && state.jobs.is_empty()));
    stop();
}
