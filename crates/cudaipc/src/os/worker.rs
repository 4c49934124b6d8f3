//! Background threads that survive `fork` and `exit`.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::RwLock;

static EXITING: AtomicBool = AtomicBool::new(false);
/// Read-locked by every worker that is in the middle of a job.
static WORKING: RwLock<()> = RwLock::new(());

/// A thread that is started on demand.
pub(crate) struct Worker {
    /// The process that it runs in. A forked child inherits this, but not the thread.
    running_in: Option<u32>,
}

impl Worker {
    /// How long an idle worker waits for more work before it retires.
    pub const LINGER: Duration = Duration::from_millis(500);
    /// How long a process that is shutting down waits for jobs, which may be stuck on the GPU.
    pub const LAST_JOBS: Duration = Duration::from_secs(1);

    pub const fn new() -> Self {
        Self { running_in: None }
    }

    pub fn is_running(&self) -> bool {
        self.running_in == Some(std::process::id())
    }

    /// Starts the thread unless it runs. If none can be had, the work waits for the next call.
    pub fn ensure_running(&mut self, name: &str, work: fn()) {
        if !self.is_running() && std::thread::Builder::new().name(name.into()).spawn(work).is_ok() {
            self.running_in = Some(std::process::id());
        }
    }

    /// Notes that the thread is about to end.
    pub fn retire(&mut self) {
        self.running_in = None;
    }

    /// Runs `job`, or leaks it if the process is exiting: a call into the CUDA driver or another
    /// library while that is torn down can crash.
    pub fn unless_exiting(job: impl FnOnce()) {
        let _working = WORKING.read();
        if Self::is_exiting() { std::mem::forget(job) } else { job() }
    }

    pub fn is_exiting() -> bool {
        EXITING.load(Ordering::SeqCst)
    }

    /// Stops all background work for good: nothing more is freed, returned or told.
    pub fn stop_all() {
        if !EXITING.swap(true, Ordering::SeqCst) {
            drop(WORKING.try_write_for(Self::LAST_JOBS));
        }
    }

    /// Makes `exit` stop the workers before it runs the handlers registered so far.
    pub fn stop_at_exit() {
        // A handler cannot be taken back, and long before this many every library is loaded.
        static HANDLERS_LEFT: AtomicU32 = AtomicU32::new(1000);
        extern "C" fn stop() {
            Worker::stop_all();
        }
        let take_one = |left: u32| left.checked_sub(1);
        if HANDLERS_LEFT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_ok() {
            // SAFETY: `stop` cannot unwind, and the C library runs it before unloading this code.
            unsafe { libc::atexit(stop) };
        }
    }
}
