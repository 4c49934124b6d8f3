//! Windows 10 and later: named pipes, file mappings and a completion port.
//!
//! Windows tells when I/O has completed, and not when it would succeed. So one thread takes all
//! completions (`port`) and keeps each object's readiness in a `signal`, which the rest waits for.

pub(super) mod checks;
pub(super) mod clock;
pub(super) mod desktop;
pub(super) mod directories;
pub(super) mod driver;
pub(super) mod fork;
pub(super) mod handle;
pub(super) mod listener;
pub(super) mod pages;
pub(super) mod place;
mod poller;
mod port;
mod probe;
pub(super) mod process;
mod records;
mod signal;
pub(super) mod socket;
pub(super) mod users;
pub(super) mod wait;
