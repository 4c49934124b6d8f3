//! The core's errors as Python exceptions.

use std::io::ErrorKind;

use cudaipc::{Error, Explain, SettingNames};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;

/// Any error on its way to Python.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure(PyValueError::new_err(message.into()))
}

pub const NAMES: SettingNames = SettingNames {
    buffer_size: "buffer_size",
    cuda_device_id: "device",
    ipc_mode: "memory",
    stall_timeout: "stall_timeout",
    trusted_users: "trusted_users",
    reconnect: "reconnect=True",
};

/// Gives `None` for a wait that ended with nothing.
pub fn in_time<T>(outcome: cudaipc::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Timeout | Error::Interrupted) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

macro_rules! raise {
    ($class:ident, $message:expr) => {{
        pyo3::import_exception!(cudaipc._errors, $class);
        $class::new_err($message)
    }};
}

pub fn refused(message: String) -> Failure {
    Failure(raise!(RefusedError, message))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.explain(&NAMES);
        Self(match error {
            Error::Invalid(_) => PyValueError::new_err(message),
            Error::Os { source, .. }
                if source.raw_os_error().is_none() && source.kind() == ErrorKind::OutOfMemory =>
            {
                PyMemoryError::new_err(message)
            }
            Error::Os { source, .. } => PyOSError::new_err((source.raw_os_error(), message)),
            Error::Address { .. } | Error::AddressInUse(_) => raise!(AddressError, message),
            Error::AccessDenied(_) => raise!(AccessDeniedError, message),
            Error::NoDriver(_)
            | Error::NoDevice(_)
            | Error::Driver(_)
            | Error::Unsupported { .. } => raise!(CudaError, message),
            Error::Protocol(_) => raise!(ProtocolError, message),
            Error::Refused(_) | Error::NotNegotiated { .. } => raise!(RefusedError, message),
            Error::NoPublisher { .. } => raise!(NoPublisherError, message),
            Error::Disconnected { .. } => raise!(DisconnectedError, message),
            Error::PublisherFailed { .. } => raise!(PublisherFailedError, message),
            _ => raise!(Error, message),
        })
    }
}

impl From<cudaipc::cuda::DriverError> for Failure {
    fn from(error: cudaipc::cuda::DriverError) -> Self {
        Error::from(error).into()
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
