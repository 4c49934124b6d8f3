//! The core's errors as Python exceptions.

use cudaipc::Error;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

/// Any error on its way to Python.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure(PyValueError::new_err(message.into()))
}

macro_rules! raise {
    ($class:ident, $message:expr) => {{
        pyo3::import_exception!(cudaipc._errors, $class);
        $class::new_err($message)
    }};
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = in_our_words(&error);
        Self(match error {
            Error::Invalid(_) => PyValueError::new_err(message),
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
            _ => raise!(Error, message),
        })
    }
}

/// The core's remedies name the elements' properties, which are arguments here.
pub fn in_our_words(message: &impl ToString) -> String {
    const ARGUMENTS: [(&str, &str); 4] = [
        ("buffer-size", "buffer_size"),
        ("cuda-device-id", "device"),
        ("stall-timeout", "stall_timeout"),
        ("trusted-users", "trusted_users"),
    ];
    let rename = |message: String, (property, argument)| message.replace(property, argument);
    let message = ARGUMENTS.into_iter().fold(message.to_string(), rename);
    // The publisher that is meant may well be a pipeline.
    if message.contains("ipc-mode") {
        message + " (in Python, ipc-mode is memory)"
    } else {
        message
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
