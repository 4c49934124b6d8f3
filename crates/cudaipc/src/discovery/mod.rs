//! Finding the streams in folders. A publisher is known by the lock file beside its socket, so the
//! sockets of other programs are left alone.

mod follower;
mod mistake;
mod pattern;

use std::collections::BTreeMap;
use std::time::Duration;

pub use follower::{Change, Follower};
pub use mistake::mistake_in;
pub use pattern::Pattern;

use crate::{Address, Error, PublisherStatus, Result, observe_all};

/// A stream that [`list_streams`] has found.
#[derive(Debug)]
#[non_exhaustive]
pub struct ListedStream {
    /// Where it is.
    pub address: Address,
    /// What its publisher says. It is [`Error::Timeout`] for one that is frozen, and
    /// [`Error::AccessDenied`] for one that this user may not read.
    pub status: Result<PublisherStatus>,
}

/// The live streams that match any of `patterns`, in the order of their addresses. It asks all of
/// them at once, waits at most `timeout` for their answers, and never subscribes. A folder that does
/// not exist has no streams.
pub fn list_streams(patterns: &[Pattern], timeout: Duration) -> Result<Vec<ListedStream>> {
    let mut found = BTreeMap::new();
    for pattern in patterns {
        pattern.scan(&mut found, &mut |_, _| {})?;
    }
    let addresses: Vec<_> = found.into_values().collect();
    let answers = observe_all(&addresses, timeout)?;
    let is_live = |stream: &ListedStream| match stream.status {
        Err(Error::NoPublisher { .. } | Error::Disconnected { .. } | Error::Address { .. }) => {
            false
        }
        Err(Error::Timeout | Error::Protocol(_) | Error::AccessDenied(_)) => {
            stream.address.has_our_lock()
        }
        _ => true,
    };
    let streams = addresses.into_iter().zip(answers);
    Ok(streams.map(|(address, status)| ListedStream { address, status }).filter(is_live).collect())
}
