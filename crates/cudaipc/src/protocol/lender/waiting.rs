//! When a publisher must wait for its subscribers, and when it gives up on one.

use std::time::Duration;

use super::Lender;
use super::account::{Account, Stall};
use crate::protocol::wire;
use crate::{Delivery, PublisherNotice};

/// How long a subscriber holds the publisher up before that is reported.
pub const REPORT_AFTER: Duration = Duration::from_secs(3);

/// How long an ending publisher stays for a `latest` subscriber, which may need it alive to open a
/// legacy handle.
const END_GRACE: Duration = Duration::from_millis(250);

/// What the publisher wants to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Frame,
    Event,
    /// Go away after `End`.
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Go,
    /// Ask again when a subscriber has been heard from, or at that time.
    Wait {
        until: Option<Duration>,
    },
}

impl Verdict {
    pub fn go_if(is_ready: bool) -> Self {
        if is_ready { Self::Go } else { Self::Wait { until: None } }
    }
}

impl Account {
    fn holds_up(&self, need: Need) -> bool {
        match need {
            Need::Frame => self.is_lossless() && self.is_backed_up(),
            Need::Event => self.is_lossless() && self.backlog.exceeds(1),
            Need::Exit => self.owes_end() && (self.held() > 0 || !self.is_flushed()),
        }
    }

    /// How long the publisher has been waiting for it to take a frame or an event, if it is.
    pub(super) fn waited_for(&self, now: Duration) -> Option<Duration> {
        let stall =
            self.stall.filter(|_| self.holds_up(Need::Frame) || self.holds_up(Need::Event))?;
        Some(stall.paused_at.unwrap_or(now).saturating_sub(stall.since))
    }

    /// Ends its stall, unless it holds up one of those.
    pub(super) fn end_stall_unless(&mut self, needs: &[Need]) {
        self.stall = self.stall.filter(|_| needs.iter().any(|need| self.holds_up(*need)));
    }
}

impl Lender {
    /// Stops the clock of each stall until the publisher waits again, as after a pause or a seek.
    pub fn pause_stalls(&mut self, now: Duration) {
        for stall in self.accounts.values_mut().filter_map(|account| account.stall.as_mut()) {
            stall.paused_at.get_or_insert(now);
        }
    }

    /// The subscribers that have held the publisher up since before this call, by their ids.
    pub fn stalled(&self) -> Vec<u64> {
        self.subscribers().filter(|it| it.stall.is_some()).map(|it| it.stats.peer.id).collect()
    }

    /// Whether the publisher may go ahead. Reports and demotes those who have held it up too long.
    pub fn verdict(&mut self, need: Need, now: Duration) -> Verdict {
        let mut verdict = Verdict::Go;
        for account in self.accounts.values_mut().filter(|account| account.is_subscribed()) {
            if !account.holds_up(need) {
                // An event that can pass does not end the wait for a frame or for the exit.
                let is_event = need == Need::Event;
                account.end_stall_unless(if is_event { &[Need::Frame, Need::Exit] } else { &[] });
                continue;
            }
            let new = Stall { since: now, reported: false, paused_at: None };
            let mut stall = account.stall.unwrap_or_else(|| {
                let (peer, held) = (&account.stats.peer, account.held());
                log::trace!("{}: waiting for {peer}, which holds {held} frames", self.name);
                new
            });
            stall.since +=
                stall.paused_at.take().map_or(Duration::ZERO, |at| now.saturating_sub(at));
            let waited = now.saturating_sub(stall.since);
            let limit = if account.is_lossless() { self.stall_timeout } else { Some(END_GRACE) };
            let notices = &mut self.pending.notices;
            // What is told must not depend on how late this call comes.
            let is_due = waited >= REPORT_AFTER && limit.is_none_or(|it| it > REPORT_AFTER);
            if is_due && !std::mem::replace(&mut stall.reported, true) {
                notices.push(PublisherNotice::Stalled { peer: account.stats.peer.clone(), waited });
            }
            if limit.is_some_and(|limit| waited >= limit) {
                if account.is_lossless() {
                    (account.stats.delivery, account.is_behind) = (Delivery::Latest, false);
                    account.send(&wire::Terms { lossless: false, first: 0 });
                    notices.push(PublisherNotice::Demoted {
                        peer: account.stats.peer.clone(),
                        waited,
                    });
                }
                continue;
            }
            account.stall = Some(stall);

            let waits = [limit, (!stall.reported).then_some(REPORT_AFTER)];
            let own = waits.into_iter().flatten().filter_map(|wait| stall.since.checked_add(wait));
            let others = if let Verdict::Wait { until } = verdict { until } else { None };
            verdict = Verdict::Wait { until: own.chain(others).min() };
        }
        verdict
    }
}
