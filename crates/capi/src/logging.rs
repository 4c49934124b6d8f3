//! Passing the core's log on to C.

use std::ffi::{c_char, c_void};
use std::sync::{PoisonError, RwLock};

use cudaipc::unstable::{PerProcess, write_to_stderr};
use log::{LevelFilter, Log, Metadata, Record};

use crate::argument::c_string;
use crate::settings;
use crate::status::{cudaipc_status, guard};

/// How much to log. Each level includes those before it.
pub type cudaipc_log_level = u32;
/// Nothing.
pub const CUDAIPC_LOG_OFF: cudaipc_log_level = 0;
/// Failures that no call can report.
pub const CUDAIPC_LOG_ERROR: cudaipc_log_level = 1;
/// Trouble in the background, such as memory that cannot be freed. This is the default.
pub const CUDAIPC_LOG_WARNING: cudaipc_log_level = 2;
/// Changes to the process, such as to its limit on file descriptors.
pub const CUDAIPC_LOG_INFO: cudaipc_log_level = 3;
/// Connections, regions, copies and changes of state.
pub const CUDAIPC_LOG_DEBUG: cudaipc_log_level = 4;
/// Each frame and release.
pub const CUDAIPC_LOG_TRACE: cudaipc_log_level = 5;

/// Gets one line of the log, on any thread and perhaps on several at once. It must not block, throw
/// or call this library. The message lasts only for the call.
pub type cudaipc_log_callback = Option<
    unsafe extern "C" fn(level: cudaipc_log_level, message: *const c_char, user_data: *mut c_void),
>;

/// A forked child has its own, since a thread of the parent may have held the lock.
static CALLBACK: PerProcess<RwLock<(cudaipc_log_callback, usize)>> =
    PerProcess::new(RwLock::default);

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        // The header numbers the levels as `log` does.
        let (level, message) = (record.level() as u32, record.args().to_string());
        match *CALLBACK.get().read().unwrap_or_else(PoisonError::into_inner) {
            // SAFETY: the caller keeps both valid until it replaces them, which waits for the lock.
            (Some(callback), user_data) => unsafe {
                callback(level, c_string(&message).as_ptr(), user_data as *mut c_void)
            },
            (None, _) => print(&message),
        }
    }

    fn flush(&self) {}
}

pub(crate) fn print(message: &str) {
    write_to_stderr(&format!("cudaipc: {message}\n"));
}

/// Has warnings go to stderr, from the first call into the library on.
pub(crate) fn install() {
    static INSTALLED: PerProcess<()> = PerProcess::new(|| {
        _ = log::set_logger(&Logger).map(|()| log::set_max_level(LevelFilter::Warn));
    });
    INSTALLED.get();
}

/// Sends the process's log, up to `level`, to `callback`, or to stderr if that is null. Once this
/// returns, the earlier callback is no longer called. A forked child starts with stderr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_set_log(
    level: cudaipc_log_level,
    callback: cudaipc_log_callback,
    user_data: *mut c_void,
) -> cudaipc_status {
    guard(|| {
        let filter = match level {
            CUDAIPC_LOG_OFF => LevelFilter::Off,
            CUDAIPC_LOG_ERROR => LevelFilter::Error,
            CUDAIPC_LOG_WARNING => LevelFilter::Warn,
            CUDAIPC_LOG_INFO => LevelFilter::Info,
            CUDAIPC_LOG_DEBUG => LevelFilter::Debug,
            CUDAIPC_LOG_TRACE => LevelFilter::Trace,
            other => return Err(settings::unknown(other, "CUDAIPC_LOG")),
        };
        let mut current = CALLBACK.get().write().unwrap_or_else(PoisonError::into_inner);
        *current = (callback, user_data as usize);
        log::set_max_level(filter);
        Ok(())
    })
}
