//! Background threads that survive `fork` and `exit`.

use std::sync::atomic::{AtomicBool, Ordering};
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

    /// Makes `exit` stop the workers before it runs the handlers registered so far.
    pub fn stop_at_exit() {
        extern "C" fn stop() {
            prepare_for_exit();
        }
        // SAFETY: `stop` cannot unwind, and the C library runs it before unloading this code.
        unsafe { libc::atexit(stop) };
    }
}

/// Stops all background work for good, as `exit` does: nothing more is freed, returned or told. It
/// is for the plugin, whose GStreamer may be shut down before the process is.
#[doc(hidden)]
pub fn prepare_for_exit() {
    if !EXITING.swap(true, Ordering::SeqCst) {
        drop(WORKING.try_write_for(Duration::from_secs(1)));
    }
}
