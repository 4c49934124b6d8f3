//! What can go wrong. Every message names the cause and, where there is one, the remedy.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use crate::cuda::DriverError;
use crate::discovery::mistake_in;
use crate::remedy::display_explanation;
use crate::{Address, Explain, Loss, MemoryKind, Remedy, os};

/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`cause` has the message of each variant")]
pub enum Error {
    Address { address: String, reason: String },
    AddressInUse(Address),
    AccessDenied(String),
    NoDriver(String),
    NoDevice(String),
    Driver(DriverError),
    Unsupported { kind: MemoryKind, cause: String },
    Os { action: &'static str, source: io::Error },
    Protocol(String),
    Refused(String),
    NotNegotiated { offered: String, wanted: String },
    NoPublisher { address: Address, waited: Duration },
    Disconnected { address: Address, loss: Loss },
    PublisherFailed { address: Address, reason: String },
    Invalid(String),
    Timeout,
    Interrupted,
}

/// Ends the cause of an [`Error::AccessDenied`] for which the subscriber's settings are to blame.
pub(crate) const NOT_TRUSTED: &str = "who is not trusted";

impl Explain for Error {
    fn cause(&self) -> String {
        match self {
            Self::Address { address, reason } => {
                format!("cannot use the address '{address}': {reason}")
            }
            Self::AddressInUse(address) => format!(
                "{address} is in use by a running process; stop that process or choose another \
                 address"
            ),
            Self::AccessDenied(text) | Self::NoDevice(text) | Self::Invalid(text) => text.clone(),
            Self::NoDriver(cause) => format!(
                "no CUDA driver is usable: {cause}. Install the NVIDIA driver, give the container \
                 a GPU (docker run --gpus all), or share system memory instead"
            ),
            Self::Driver(error) => error.cause(),
            Self::Unsupported { kind, cause } => {
                format!("{kind} memory does not work here: {cause}")
            }
            Self::Os { action, source } => format!("cannot {action}: {source}"),
            Self::Protocol(cause) => format!("the peer broke the protocol: {cause}"),
            Self::Refused(reason) => format!("the publisher refused this subscriber: {reason}"),
            Self::NotNegotiated { offered, wanted } => format!(
                "the publisher sends {offered} and cannot change to {wanted}; accept what it sends \
                 and convert it in this process"
            ),
            Self::NoPublisher { address, waited } => format!(
                "no publisher appeared at {address} within {waited:?}{}; start one, or check the \
                 address",
                mistake_in(address)
            ),
            Self::Disconnected { address, loss } => format!("the publisher at {address} {loss}"),
            Self::PublisherFailed { address, reason } => {
                format!("the publisher at {address} failed: {reason}")
            }
            Self::Timeout => "timed out".into(),
            Self::Interrupted => "interrupted".into(),
        }
    }

    fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::AccessDenied(text) if text.ends_with(NOT_TRUSTED) => Some(Remedy::TrustPublisher),
            Self::AccessDenied(_) => Some(Remedy::AdmitSubscriber),
            Self::NoDevice(_) => Some(Remedy::ChooseGpu),
            Self::Driver(error) => error.remedy(),
            Self::Unsupported { .. } => Some(Remedy::ChangeIpcMode),
            Self::Os { source, .. } => os::remedy(source),
            Self::Disconnected { .. } => Some(Remedy::Reconnect),
            _ => None,
        }
    }
}

display_explanation!(Error);

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Os { source, .. } = self { Some(source) } else { None }
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

impl Error {
    /// For `map_err`: the operating system refused to `action`.
    pub(crate) fn os<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Error::Os { action, source: source.into() }
    }
}

/// Returns early with [`Error::Protocol`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        if !$condition {
            return Err($crate::Error::Protocol(format!($($cause)+)));
        }
    };
}
pub(crate) use require;

/// Makes text from a peer or a user safe to show: control characters are escaped, and very long
/// text is cut short.
pub fn printable(text: &str) -> String {
    const LONGEST: usize = 4096;
    let mut shown = String::new();
    for (count, character) in text.chars().enumerate() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if count == LONGEST {
            shown.push('…');
            break;
        } else if character.is_control() || reorders {
            let _ = write!(shown, "{}", character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn terminal_controls_are_escaped_and_ordinary_text_is_kept() {
        assert_eq!(printable("é\x1b[2J\n\0\u{202e}"), "é\\u{1b}[2J\\n\\u{0}\\u{202e}");
    }
}
