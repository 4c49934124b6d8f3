//! Telling the caller when the frames stop, and when they come again.

use std::time::Duration;

use super::{Item, Progress, Subscriber, SubscriberNotice};
use crate::{Result, os};

#[derive(Default)]
pub(super) struct Silence {
    timeout: Option<Duration>,
    /// When the caller first found no frame. Time that it spends elsewhere before that is no silence.
    since: Option<Duration>,
    is_told: bool,
}

impl Silence {
    /// How long until the notice is due, if it is to come.
    pub(super) fn due_in(&self, now: Duration) -> Option<Duration> {
        let since = self.since.filter(|_| !self.is_told)?;
        Some(self.timeout?.saturating_sub(now.saturating_sub(since)))
    }
}

impl Subscriber {
    /// Gives [`SubscriberNotice::Silent`] once no frame has come for that long, whether or not there
    /// is a publisher, and [`SubscriberNotice::Resumed`] ahead of the next frame. A stream that has
    /// ended is not silent. Each call starts the count again, as suits the end of a pause.
    pub fn set_silence_timeout(&mut self, timeout: Option<Duration>) {
        let is_told = self.silence.is_told && timeout.is_some();
        let since = self.silence.since.filter(|_| is_told);
        self.silence = Silence { timeout, since, is_told };
        self.revision.1 += 1;
    }

    /// Puts those notices among the items.
    pub(super) fn mind_silence(&mut self, outcome: Result<Option<Item>>) -> Result<Option<Item>> {
        let silence = &mut self.silence;
        let Some(timeout) = silence.timeout else { return outcome };
        match outcome {
            Ok(Some(Item::Frame(_))) if self.next.is_none() => {
                if let (Some(since), true) = (silence.since.take(), silence.is_told) {
                    (silence.is_told, self.next) = (false, outcome.transpose());
                    let lasted = os::now().saturating_sub(since);
                    return Ok(Some(Item::Notice(SubscriberNotice::Resumed(lasted))));
                }
            }
            Ok(None | Some(Item::End)) if self.progress == Progress::Ended => {
                silence.since.take_if(|_| !silence.is_told);
            }
            Ok(None) => {
                let now = os::now();
                silence.since.get_or_insert(now);
                if silence.due_in(now) == Some(Duration::ZERO) {
                    silence.is_told = true;
                    return Ok(Some(Item::Notice(SubscriberNotice::Silent(timeout))));
                }
            }
            _ => {}
        }
        outcome
    }
}
