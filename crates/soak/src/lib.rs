//! Publishers and subscribers of stamped frames, in this process or in a child that obeys commands.

pub mod gpu;
pub mod stamp;

mod actor;
mod consumer;
mod fields;
mod peer;
mod pretend;
mod producer;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
mod system;
#[cfg(unix)]
mod usage;

use std::time::{Duration, Instant};

pub use actor::{peer_address, serve_if_peer};
pub use consumer::Consumer;
pub use fields::Fields;
pub use peer::Peer;
pub use pretend::{pretend_driver, pretend_jetson};
pub use producer::{Producer, allocator, format};
pub use system::{DRIVER, LIBRARY_PATH};
#[cfg(unix)]
pub use usage::{Usage, core_threads, is_publishing};

/// Any failure, to be shown to a person.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A wait that takes longer than this is a hang.
pub const LIMIT: Duration = Duration::from_secs(20);

/// Returns early with an error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($cause:tt)+) => {
        if !$condition {
            return Err(format!($($cause)+).into());
        }
    };
}

/// Tries `check` until it passes, and gives its last error if it has not within the [`LIMIT`].
pub fn eventually<T>(mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check() {
            Err(_) if start.elapsed() < LIMIT => std::thread::sleep(Duration::from_millis(5)),
            outcome => return outcome,
        }
    }
}

/// Waits until `condition` holds.
pub fn until(what: &str, mut condition: impl FnMut() -> bool) -> Result {
    eventually(|| condition().then_some(()).ok_or_else(|| format!("never saw that {what}").into()))
}

/// Seeded random numbers (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn number(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.number() % bound
    }
}
