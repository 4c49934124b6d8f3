//! Who needs waking, and when. A wake-up costs more than all else that a frame does.

use super::Lender;
use crate::protocol::pace::Tempo;
use crate::protocol::wire;

/// In a rush, the most loans that a subscriber gathers before its releases are read.
const UNHEARD_LOANS: u32 = 8;
/// With more subscribers, the first would wake before the last had been nudged.
const MOST_NUDGED: usize = 4;

impl Lender {
    /// Whether a subscriber's releases may stay unread until the next frame has been sent.
    ///
    /// In a steady stream they may if they can free nothing, because the one frame that it holds is
    /// kept for late joiners anyway. In a rush they may unless memory is scarce.
    pub fn can_hear_later(&self, id: u64, tempo: Tempo) -> bool {
        let newest = self.newest.as_ref().filter(|_| !self.has_ended);
        let Some((account, newest)) = self.accounts.get(&id).zip(newest) else { return false };
        match tempo {
            Tempo::Idle => false,
            Tempo::Steady => account.is_ready() && account.holds_only(newest),
            Tempo::Rush => account.is_ready(),
        }
    }

    /// Whether they may stay unread for longer still, so that one read takes several.
    pub fn can_skip_hearing(&self, id: u64, tempo: Tempo) -> bool {
        tempo == Tempo::Rush
            && self.can_hear_later(id, tempo)
            && self.accounts[&id].held() < UNHEARD_LOANS.min(self.accounts[&id].stats.window / 2)
    }

    /// Has the subscribers start to wake for a frame that is about to be offered.
    pub fn nudge(&mut self) {
        if self.accounts.len() <= MOST_NUDGED && !self.has_ended {
            for account in self.accounts.values_mut().filter(|it| it.is_ready() && !it.polls) {
                account.say(&wire::Nudge {});
            }
        }
    }
}
