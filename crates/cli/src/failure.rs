//! How the command ends.

use std::fmt::Display;

use cudaipc::unstable::mistake_in;
use cudaipc::{Address, Error, Explain, Remedy, SettingNames};
use serde::Serialize;

/// The command has flags for two settings. The others are the publisher's, or its subscribers'.
const SETTING_NAMES: SettingNames = SettingNames {
    cuda_device_id: "doctor's --cuda-device-id",
    trusted_users: "--trusted-users",
    ..SettingNames::ELEMENTS
};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Success = 0,
    Failed = 1,
    Usage = 2,
    NoPublisher = 3,
    TimedOut = 4,
    AccessDenied = 5,
    Unsupported = 6,
}

impl Status {
    pub const HELP: &str = "Exit status: 0 success, 1 failed, 2 wrong usage, 3 no publisher, \
                            4 timed out, 5 access denied, 6 unsupported here";
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub status: Status,
    pub error: String,
}

impl Failure {
    pub fn new(status: Status, error: impl Into<String>) -> Self {
        Self { status, error: error.into() }
    }

    /// For `map_err`: we could not `action`.
    pub fn cannot<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::new(Status::Failed, format!("cannot {action}: {cause}"))
    }

    /// For `map_err`: an error from the publisher at `address`, which we do not wait or search for.
    pub fn at(address: &Address) -> impl FnOnce(Error) -> Self {
        move |error| match error {
            Error::NoPublisher { .. } | Error::Disconnected { .. } => Self::new(
                Status::NoPublisher,
                format!(
                    "there is no publisher at {address}{}; start one, or check the address",
                    mistake_in(address)
                ),
            ),
            Error::Timeout => Self::new(
                Status::TimedOut,
                format!(
                    "the publisher at {address} sent nothing in time; check that it is not \
                     stopped or paused, or raise --timeout"
                ),
            ),
            error => error.into(),
        }
    }

    /// Writes it to stderr.
    pub fn report(&self) -> Status {
        crate::warn(&self.error);
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Address { .. } => Status::Usage,
            Error::AccessDenied(_) => Status::AccessDenied,
            Error::NoDriver(_) | Error::NoDevice(_) | Error::Unsupported { .. } => {
                Status::Unsupported
            }
            _ => Status::Failed,
        };
        match error.remedy() {
            // The command never waits for another publisher.
            Some(Remedy::Reconnect) => Self::new(status, error.cause()),
            _ => Self::new(status, error.explain(&SETTING_NAMES)),
        }
    }
}
