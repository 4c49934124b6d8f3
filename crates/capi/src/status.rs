//! Turning errors and panics into a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cudaipc::{Error, Explain, Result, SettingNames};

use crate::argument::c_string;
use crate::logging;

/// How a call ended. Errors are negative, and later versions may add more of them.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum cudaipc_status {
    /// It worked.
    CUDAIPC_OK = 0,
    /// The stream has ended.
    CUDAIPC_END = 1,
    /// The time-out passed. The call may be repeated.
    CUDAIPC_TIMEOUT = 2,
    /// The wait was interrupted.
    CUDAIPC_INTERRUPTED = 3,
    /// An argument is wrong.
    CUDAIPC_ERROR_INVALID = -1,
    /// The address cannot be used.
    CUDAIPC_ERROR_ADDRESS = -2,
    /// Another publisher has the address.
    CUDAIPC_ERROR_ADDRESS_IN_USE = -3,
    /// This user is not admitted, or the publisher's is not trusted.
    CUDAIPC_ERROR_ACCESS_DENIED = -4,
    /// There is no CUDA driver, or this process cannot see the GPU.
    CUDAIPC_ERROR_NO_GPU = -5,
    /// A CUDA call failed.
    CUDAIPC_ERROR_CUDA = -6,
    /// That kind of memory does not work here.
    CUDAIPC_ERROR_UNSUPPORTED = -7,
    /// A system call failed.
    CUDAIPC_ERROR_OS = -8,
    /// The peer broke the protocol.
    CUDAIPC_ERROR_PROTOCOL = -9,
    /// The publisher refused this subscriber.
    CUDAIPC_ERROR_REFUSED = -10,
    /// The publisher cannot send the format that was asked for, and its frames cannot be converted.
    CUDAIPC_ERROR_NOT_NEGOTIATED = -11,
    /// No publisher appeared within the connection time-out.
    CUDAIPC_ERROR_NO_PUBLISHER = -12,
    /// The publisher went away, and reconnection is off.
    CUDAIPC_ERROR_DISCONNECTED = -13,
    /// A bug in this library.
    CUDAIPC_ERROR_INTERNAL = -14,
    /// The publisher has said that its stream failed, and reconnection is off.
    CUDAIPC_ERROR_PUBLISHER_FAILED = -15,
}

use cudaipc_status::*;

/// The fields of the options that remedies name.
pub(crate) const SETTINGS: SettingNames = SettingNames {
    buffer_size: "buffer_size",
    cuda_device_id: "device",
    ipc_mode: "ipc_mode",
    stall_timeout: "stall_timeout_ms",
    trusted_users: "trusted_users",
    reconnect: "no_reconnect=false",
};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The cause of, and the remedy for, this thread's last status other than CUDAIPC_OK. It is never
/// null, and lasts until the next such status.
#[unsafe(no_mangle)]
pub extern "C" fn cudaipc_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

fn status_of(error: &Error) -> cudaipc_status {
    match error {
        Error::Timeout => CUDAIPC_TIMEOUT,
        Error::Interrupted => CUDAIPC_INTERRUPTED,
        Error::Invalid(_) => CUDAIPC_ERROR_INVALID,
        Error::Address { .. } => CUDAIPC_ERROR_ADDRESS,
        Error::AddressInUse(_) => CUDAIPC_ERROR_ADDRESS_IN_USE,
        Error::AccessDenied(_) => CUDAIPC_ERROR_ACCESS_DENIED,
        Error::NoDriver(_) | Error::NoDevice(_) => CUDAIPC_ERROR_NO_GPU,
        Error::Driver(_) => CUDAIPC_ERROR_CUDA,
        Error::Unsupported { .. } => CUDAIPC_ERROR_UNSUPPORTED,
        Error::Os { .. } => CUDAIPC_ERROR_OS,
        Error::Protocol(_) => CUDAIPC_ERROR_PROTOCOL,
        Error::Refused(_) => CUDAIPC_ERROR_REFUSED,
        Error::NotNegotiated { .. } => CUDAIPC_ERROR_NOT_NEGOTIATED,
        Error::NoPublisher { .. } => CUDAIPC_ERROR_NO_PUBLISHER,
        Error::Disconnected { .. } => CUDAIPC_ERROR_DISCONNECTED,
        Error::PublisherFailed { .. } => CUDAIPC_ERROR_PUBLISHER_FAILED,
        _ => CUDAIPC_ERROR_INTERNAL,
    }
}

/// Leaves a message for `cudaipc_last_error`.
pub(crate) fn report(status: cudaipc_status, message: &str) -> cudaipc_status {
    // This may be called while the thread's storage is being destroyed.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(message)));
    status
}

/// Runs the body of an exported function. No panic gets past it.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> cudaipc_status {
    logging::install();
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => CUDAIPC_OK,
        Ok(Err(error)) => report(status_of(&error), &error.explain(&SETTINGS)),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            report(CUDAIPC_ERROR_INTERNAL, &format!("a bug in libcudaipc: {cause}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("slot {} is empty", 3)), CUDAIPC_ERROR_INTERNAL);
        let message = LAST_ERROR.with_borrow(Clone::clone);
        assert_eq!(message.to_str(), Ok("a bug in libcudaipc: slot 3 is empty"));
    }
}
