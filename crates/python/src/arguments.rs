//! The arguments that both ends take.

use std::time::Duration;

use cudaipc::Delivery;

use crate::errors::{Result, invalid};

pub fn delivery_named(name: &str) -> Result<Delivery> {
    let mut all = [Delivery::Latest, Delivery::Lossless].into_iter();
    all.find(|delivery| delivery.to_string() == name).ok_or_else(|| {
        invalid(format!("delivery must be \"latest\" or \"lossless\", not {name:?}"))
    })
}

/// Python has checked that the time is not negative.
pub fn seconds(time: f64) -> Duration {
    Duration::try_from_secs_f64(time.min(u32::MAX.into())).unwrap_or_default()
}
