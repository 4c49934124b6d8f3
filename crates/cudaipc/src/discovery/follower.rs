//! Following the streams that match a pattern as they come and go.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Pattern;
use super::pattern::Part;
use crate::os::{self, EventFd};
use crate::service::WatchedPath;
use crate::{Address, Error, Interrupter, Result, Wait};

/// The shortest time between two scans, so that a burst of changes costs few of them.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// The longest. A publisher that is killed changes no file, and some file systems tell of no changes.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What a [`Follower`] has seen. A publisher that restarts is gone, and then appears again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// A publisher is at this address.
    Appeared(Address),
    /// The publisher that was at this address has stopped or died. A subscriber there may still have
    /// its last frames to deliver.
    Gone(Address),
}

/// Tells of the publishers that match some patterns: first those that are there, and then each one
/// that comes or goes. It never wakes them. It sees a start or a stop at once, and a death within two
/// seconds. The folders need not exist yet.
///
/// To wait for it together with subscribers, use
/// [`Selector::watch_follower`](crate::Selector::watch_follower).
pub struct Follower {
    patterns: Vec<Pattern>,
    /// Each publisher that has been told of, with the identity of its socket file.
    known: BTreeMap<PathBuf, (Address, Option<u64>)>,
    changes: VecDeque<Change>,
    /// It is notified by the watches.
    changed: Arc<EventFd>,
    watches: Vec<WatchedPath>,
    last_scan: Duration,
    /// The time from the last scan to the next.
    pause: Duration,
    is_failing: bool,
    pub(crate) interrupter: Interrupter,
}

impl Follower {
    /// A follower that has not looked yet.
    pub fn new(patterns: Vec<Pattern>) -> Result<Self> {
        Ok(Self {
            patterns,
            known: BTreeMap::new(),
            changes: VecDeque::new(),
            changed: Arc::new(EventFd::new()?),
            watches: Vec::new(),
            last_scan: Duration::ZERO,
            pause: Duration::ZERO,
            is_failing: false,
            interrupter: Interrupter::new()?,
        })
    }

    /// The next change, if there is one now. If not, [`wait`](Self::wait) tells when to try again.
    /// A folder that cannot be read is an error once, and the follower carries on.
    pub fn try_recv(&mut self) -> Result<Option<Change>> {
        if self.changed.drain() {
            self.pause = self.pause.min(SHORTEST_PAUSE);
        }
        if self.changes.is_empty() && os::now() >= self.last_scan + self.pause {
            // A socket's file appears a moment before the socket answers, so one look is not enough.
            self.pause = (self.pause * 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            let outcome = self.scan();
            self.last_scan = os::now();
            if !std::mem::replace(&mut self.is_failing, outcome.is_err()) {
                outcome?;
            }
        }
        Ok(self.changes.pop_front())
    }

    fn scan(&mut self) -> Result<()> {
        let (mut found, mut watches) = (BTreeMap::new(), Vec::new());
        let mut watch = |folder: &Path, part: &Part| {
            let (changed, part) = (self.changed.clone(), part.clone());
            let watch = WatchedPath::in_folder(folder, move |name| {
                if name.is_none_or(|name| part.matches(name)) {
                    changed.notify();
                }
            });
            watches.extend(watch);
        };
        let scans = self.patterns.iter().map(|pattern| pattern.scan(&mut found, &mut watch));
        let outcome = scans.fold(Ok(()), Result::and);
        // They are made again each time, since a folder may have been replaced.
        self.watches = watches;

        self.known.retain(|path, (address, file)| {
            // A scan that has failed says nothing of the publishers that it did not reach.
            let is_live = found.contains_key(path) || address.may_have_publisher();
            let stays = is_live && address.socket_file() == *file;
            self.changes.extend((!stays).then(|| Change::Gone(address.clone())));
            stays
        });
        for (path, address) in found {
            self.known.entry(path).or_insert_with(|| {
                self.changes.push_back(Change::Appeared(address.clone()));
                let file = address.socket_file();
                (address, file)
            });
        }
        outcome
    }

    /// What to wait for after [`try_recv`](Self::try_recv).
    pub fn wait(&self) -> Wait<'_> {
        let until_scan = (self.last_scan + self.pause).saturating_sub(os::now());
        let timeout = if self.changes.is_empty() { until_scan } else { Duration::ZERO };
        Wait::new(Some(os::borrow(&*self.changed)), Some(timeout))
    }

    /// The next change. Ends with [`Error::Timeout`] or [`Error::Interrupted`] if none comes.
    pub fn recv(&mut self, timeout: Option<Duration>) -> Result<Change> {
        let start = os::now();
        loop {
            if self.interrupter.is_set() {
                return Err(Error::Interrupted);
            } else if let Some(change) = self.try_recv()? {
                return Ok(change);
            }
            let left = timeout.map(|timeout| timeout.saturating_sub(os::now() - start));
            if left == Some(Duration::ZERO) {
                return Err(Error::Timeout);
            }
            let wait = self.wait();
            let sleep = wait.timeout.into_iter().chain(left).min();
            os::wait(wait.descriptor.into_iter().chain([self.interrupter.handle()]), sleep)?;
        }
    }

    /// A handle by which another thread ends this follower's waits.
    pub fn interrupter(&self) -> Interrupter {
        self.interrupter.clone()
    }
}
