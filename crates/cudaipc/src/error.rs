//! What can go wrong. Every message names the cause and, where there is one, the remedy.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use crate::cuda::DriverError;
use crate::{Address, Loss, MemoryKind};

/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot use the address '{address}': {reason}")]
    Address { address: String, reason: String },

    #[error("{0} is in use by a running process; stop that process or choose another address")]
    AddressInUse(Address),

    #[error("{0}")]
    AccessDenied(String),

    #[error(
        "no CUDA driver is usable: {0}. Install the NVIDIA driver, give the container a GPU \
         (docker run --gpus all), or share system memory instead"
    )]
    NoDriver(String),

    #[error("{0}")]
    NoDevice(String),

    #[error(transparent)]
    Driver(#[from] DriverError),

    #[error(
        "{kind} memory does not work here: {cause}. Let the publisher choose (ipc-mode=auto), or \
         give it another ipc-mode"
    )]
    Unsupported { kind: MemoryKind, cause: String },

    #[error("cannot {action}: {source}{}", os_remedy(source))]
    Os { action: &'static str, source: io::Error },

    #[error("the peer broke the protocol: {0}")]
    Protocol(String),

    #[error("the publisher refused this subscriber: {0}")]
    Refused(String),

    #[error(
        "the publisher sends {offered} and cannot change to {wanted}; accept what it sends and \
         convert it in this process"
    )]
    NotNegotiated { offered: String, wanted: String },

    #[error(
        "no publisher appeared at {address} within {waited:?}; start one, or check the address"
    )]
    NoPublisher { address: Address, waited: Duration },

    #[error("the publisher at {address} {loss}; turn reconnect on to wait for the next one")]
    Disconnected { address: Address, loss: Loss },

    #[error("{0}")]
    Invalid(String),

    #[error("timed out")]
    Timeout,

    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// For `map_err`: the operating system refused to `action`.
    pub(crate) fn os<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Error::Os { action, source: source.into() }
    }
}

fn os_remedy(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS) => {
            ". This process is out of file descriptors; raise its limit (ulimit -n)"
        }
        Some(libc::ENOMEM | libc::ENOSPC) => {
            ". This process is out of memory; raise its limit, or lower buffer-size"
        }
        _ => "",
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
