//! Who needs waking, and when. A wake-up costs more than all else that a frame does.

use super::account::Account;
use super::{Lender, Tempo};
use crate::protocol::wire;

/// In a rush, the most loans that a subscriber gathers before its releases are read.
const UNHEARD_LOANS: u32 = 8;
/// With more subscribers, the first would wake before the last had been nudged.
const MOST_NUDGED: usize = 4;
/// One with more loans may have stalled, and nudges would fill its socket ahead of its window.
const NUDGED_LOANS: u32 = 3;

impl Lender {
    /// Whether a subscriber's releases may stay unread until the next frame has been sent.
    ///
    /// They may if they can free nothing, because the one frame that it holds is kept for late
    /// joiners anyway. In a rush they also may while the producer has regions to spare. They never
    /// may for scarce memory, of which no frame is kept.
    pub fn can_hear_later(&self, id: u64, tempo: Tempo) -> bool {
        let newest = self.newest.as_ref().filter(|_| !self.has_ended);
        let Some((account, newest)) = self.accounts.get(&id).zip(newest) else { return false };
        tempo != Tempo::Idle
            && account.is_ready()
            && (account.holds_only(newest) || self.can_spare(account, tempo))
    }

    /// Whether they may stay unread for longer still, so that one read takes several.
    pub fn can_skip_hearing(&self, id: u64, tempo: Tempo) -> bool {
        let has_few = |it: &Account| it.held() < UNHEARD_LOANS.min(it.stats.window / 2);
        self.accounts.get(&id).is_some_and(|it| self.can_spare(it, tempo) && has_few(it))
            && self.can_hear_later(id, tempo)
    }

    fn can_spare(&self, account: &Account, tempo: Tempo) -> bool {
        tempo == Tempo::Rush && u64::from(account.held()) + 1 < self.totals.regions
    }

    /// Has the subscribers start to wake for a frame that is about to be offered.
    pub fn nudge(&mut self) {
        if self.subscriber_count() <= MOST_NUDGED && !self.has_ended {
            let sleeps = |it: &Account| it.is_ready() && it.held() <= NUDGED_LOANS && !it.polls;
            for account in self.accounts.values_mut().filter(|account| sleeps(account)) {
                account.say(&wire::Nudge {});
            }
        }
    }
}
