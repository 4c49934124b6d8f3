//! Doing something once the GPU has passed a point, without blocking and without spinning.
//!
//! The GPU wakes nobody, so one timer polls everything that is waited for. There is one rule for
//! errors. A context that has failed runs nothing any more, so its work has ended. After any other
//! error we cannot tell, so the work counts as pending, and a warning is logged.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::DriverError;
use super::driver::{ignore_captures_elsewhere, is_done};
use crate::os::{self, PerProcess};
use crate::retry::{Backoff, RateLimit};
use crate::sync::Mutex;
use crate::{Explain, background};

/// The shortest and the longest pause between two polls.
const PAUSES: RangeInclusive<Duration> = Duration::from_micros(50)..=Duration::from_millis(2);

/// Turns the result of a query into whether the work has ended. An error is a failed context.
pub(super) fn has_ended(query: Result<(), DriverError>) -> Result<bool, DriverError> {
    static WARNINGS: PerProcess<Mutex<RateLimit>> = PerProcess::new(Mutex::default);
    match is_done(query) {
        Err(error) if !error.is_fatal() => {
            if WARNINGS.get().lock().allows(os::now()) {
                let cause = error.cause();
                log::warn!("keeping memory, since the GPU may still be using it: {cause}");
            }
            Ok(false)
        }
        outcome => outcome,
    }
}

#[derive(Default)]
struct Polls {
    checks: Vec<Box<dyn FnMut() -> bool + Send>>,
    backoff: Backoff,
    is_scheduled: bool,
}

static POLLS: PerProcess<Mutex<Polls>> = PerProcess::new(Mutex::default);

/// Calls `check` on the timer thread until it returns true. It must not block.
pub(crate) fn poll_until(check: impl FnMut() -> bool + Send + 'static) {
    let mut polls = POLLS.get().lock();
    polls.checks.push(Box::new(check));
    polls.backoff = Backoff::default();
    polls.schedule();
}

impl Polls {
    fn schedule(&mut self) {
        if !self.checks.is_empty() && !std::mem::replace(&mut self.is_scheduled, true) {
            background::after(self.backoff.next(PAUSES), Self::run);
        }
    }

    fn run() {
        ignore_captures_elsewhere();
        let mut checks = std::mem::take(&mut POLLS.get().lock().checks);
        checks.retain_mut(|check| !check());
        let mut polls = POLLS.get().lock();
        polls.checks.append(&mut checks);
        polls.is_scheduled = false;
        polls.schedule();
    }
}
