//! Waiting for many subscribers, at a cost that follows their frames and not their number.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use super::wait::time_left;
use super::{Interrupter, Item, Subscriber, Wait};
use crate::os::{self, Interest, Poller, ProcessLocal};
use crate::{Error, Follower, Result};

/// Tells which of many subscribers is worth calling. Each is known by a key, which is a small
/// number such as its index in a list.
///
/// ```no_run
/// # fn main() -> cudaipc::Result<()> {
/// # let mut subscribers: Vec<cudaipc::Subscriber> = Vec::new();
/// let mut selector = cudaipc::Selector::new()?;
/// for (key, subscriber) in subscribers.iter().enumerate() {
///     selector.watch(key, subscriber)?;
/// }
/// loop {
///     let key = selector.next(None)?;
///     let item = subscribers[key].try_recv();
///     selector.watch(key, &subscribers[key])?;
///     println!("{key}: {item:?}");
/// }
/// # }
/// ```
pub struct Selector {
    poller: Poller,
    entries: Vec<Entry>,
    deadlines: BTreeSet<(Duration, usize)>,
    ready: BTreeSet<usize>,
}

#[derive(Clone, Default)]
struct Entry {
    /// The [`Subscriber::revision`] that it is watched at.
    revision: Option<(u64, u64)>,
    deadline: Option<Duration>,
}

impl Selector {
    /// A selector that watches nothing yet.
    pub fn new() -> Result<Self> {
        let (entries, deadlines, ready) = Default::default();
        Ok(Self { poller: Poller::new()?, entries, deadlines, ready })
    }

    /// Has [`next`](Self::next) give `key` when the subscriber may have an item, or is interrupted.
    /// Call it again after each call to the subscriber. One that is not watched again costs nothing.
    pub fn watch(&mut self, key: usize, subscriber: &Subscriber) -> Result<()> {
        self.watch_for(key, subscriber.wait(), &subscriber.interrupter, Some(subscriber.revision))
    }

    /// The same for a follower, under a key that no subscriber has.
    pub fn watch_follower(&mut self, key: usize, follower: &Follower) -> Result<()> {
        self.watch_for(key, follower.wait(), &follower.interrupter, None)
    }

    fn watch_for(
        &mut self,
        key: usize,
        wait: Wait<'_>,
        interrupter: &Interrupter,
        revision: Option<(u64, u64)>,
    ) -> Result<()> {
        self.entries.resize(self.entries.len().max(key + 1), Entry::default());
        let entry = &mut self.entries[key];
        if entry.revision.zip(revision).is_none_or(|(old, new)| old.0 != new.0) {
            self.poller.change(interrupter.handle(), key as u64, Interest::NewInput)?;
        }
        if let Some(handle) = wait.descriptor.filter(|_| wait.timeout != Some(Duration::ZERO)) {
            self.poller.change(handle, key as u64, Interest::InputOnce)?;
        }
        let timeout = interrupter.is_set().then_some(Duration::ZERO).or(wait.timeout);
        let deadline = timeout.and_then(|timeout| os::now().checked_add(timeout));
        if let Some(old) = std::mem::replace(&mut entry.deadline, deadline) {
            self.deadlines.remove(&(old, key));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, key)));
        entry.revision = revision;
        Ok(())
    }

    /// The key of a subscriber that may have an item, or [`Error::Timeout`]. All that are ready get
    /// their turn before any gets another.
    pub fn next(&mut self, timeout: Option<Duration>) -> Result<usize> {
        let start = os::now();
        while self.ready.is_empty() {
            let left = time_left(start, timeout);
            self.poll(left);
            if self.ready.is_empty() && left == Some(Duration::ZERO) {
                break;
            }
        }
        self.ready.pop_first().ok_or(Error::Timeout)
    }

    /// What an event loop of the caller's own waits for, before [`next`](Self::next) has a key.
    pub fn wait(&self) -> Wait<'_> {
        let until_due = self.deadlines.first().map(|(at, _)| at.saturating_sub(os::now()));
        let timeout = if self.ready.is_empty() { until_due } else { Some(Duration::ZERO) };
        Wait::new(Some(os::borrow(&self.poller)), timeout)
    }

    fn poll(&mut self, timeout: Option<Duration>) {
        let tokens = self.poller.wait(timeout.into_iter().chain(self.wait().timeout).min());
        self.ready.extend(tokens.into_iter().map(|token| token as usize));
        let later = self.deadlines.split_off(&(os::now(), usize::MAX));
        let due = std::mem::replace(&mut self.deadlines, later);
        self.ready.extend(due.into_iter().map(|(_, key)| key));
    }

    fn recv_any(
        &mut self,
        subscribers: &mut [&mut Subscriber],
        timeout: Option<Duration>,
    ) -> Result<(usize, Result<Item>)> {
        let (start, mut busy_poll) = (os::now(), Duration::ZERO);
        for (key, subscriber) in subscribers.iter().enumerate() {
            busy_poll = busy_poll.max(subscriber.options.busy_poll);
            if self.entries.get(key).is_none_or(|it| it.revision != Some(subscriber.revision)) {
                self.ready.insert(key);
            }
        }
        self.entries.truncate(subscribers.len());
        loop {
            let left = time_left(start, timeout);
            let may_sleep = self.ready.is_empty() && os::now() - start >= busy_poll;
            self.poll(if may_sleep { left } else { Some(Duration::ZERO) });
            while let Some(key) = self.ready.pop_first() {
                let Some(subscriber) = subscribers.get_mut(key) else { continue };
                subscriber.revision.1 += 1;
                if subscriber.interrupter.is_set() {
                    return Err(Error::Interrupted);
                }
                // One that gives an item has a new revision, so the next call tries it again.
                match subscriber.try_recv().transpose() {
                    Some(outcome) => return Ok((key, outcome)),
                    None => self.watch(key, subscriber)?,
                }
            }
            if left == Some(Duration::ZERO) {
                return Err(Error::Timeout);
            }
        }
    }
}

impl Subscriber {
    /// The next item or error of any of `subscribers`, with the index of the one that had it.
    /// Earlier ones come first; a [`Selector`] is fair. The outer error is a time-out or an
    /// interruption.
    pub fn recv_any(
        subscribers: &mut [&mut Subscriber],
        timeout: Option<Duration>,
    ) -> Result<(usize, Result<Item>)> {
        thread_local!(static SELECTOR: Cell<Option<ProcessLocal<Selector>>> = Cell::default());
        if let [only] = subscribers {
            return match only.recv(timeout) {
                Err(error @ (Error::Timeout | Error::Interrupted)) => Err(error),
                outcome => Ok((0, outcome)),
            };
        }
        // In an exit handler, the thread's storage is already gone.
        let known =
            SELECTOR.try_with(Cell::take).unwrap_or_default().and_then(ProcessLocal::into_inner);
        let mut selector = known.map_or_else(Selector::new, Ok)?;
        let outcome = selector.recv_any(subscribers, timeout);
        let _ = SELECTOR.try_with(|it| it.set(Some(ProcessLocal::new(selector))));
        outcome
    }
}
