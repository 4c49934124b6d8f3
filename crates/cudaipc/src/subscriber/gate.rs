//! Handing over frames that the publisher's GPU is still writing.
//!
//! The consumer's later GPU work is queued behind a gate, which is a word in the consumer's own
//! memory. A thread opens the gate when it sees the publisher's fence, or gives up on that. A closed
//! gate blocks whatever waits for the context, so that thread makes no driver call.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, mpsc};
use std::time::Duration;

use super::fence_wait::FenceWait;
use super::link::Link;
use super::mapping::Mapping;
use super::{Interrupter, SubscriberNotice};
use crate::cuda::{Context, GateWord};
use crate::os::{self, Pages};
use crate::protocol::borrower::QueuedFrame;
use crate::sync::{self, Mutex};
use crate::{Error, Readers, Result, Waits, limits};

/// How long a write is given before a hang-up or an interruption opens its gate.
const GRACE: Duration = Duration::from_millis(100);

type GatedReaders = Box<dyn Fn(&Context) -> Readers + Send + Sync>;

/// The gates of one subscriber. They open in the order that they were closed.
pub(super) struct Gates {
    pub(super) is_enabled: bool,
    pub(super) readers: GatedReaders,
    pub(super) waits: Waits,
    interrupter: Interrupter,
    /// The word, and the value that opens the newest gate.
    word: Option<(GateWord, u32)>,
    opener: Option<mpsc::Sender<Opening>>,
    /// Those whose outcome has not been looked at, oldest first.
    closed: VecDeque<Arc<Gate>>,
}

/// The gate of one frame.
pub(super) struct Gate {
    sequence: u64,
    closed_at: Duration,
    /// Set once it is open: to why the frame may be incomplete, if it may be.
    outcome: Mutex<Option<Result<(), &'static str>>>,
    opened: Condvar,
}

/// What the thread needs to open a gate.
struct Opening {
    gate: Arc<Gate>,
    has_fired: Box<dyn Fn() -> bool + Send>,
    link: Link,
    word: Arc<Pages>,
    value: u32,
}

impl Gates {
    pub(super) fn new(interrupter: Interrupter) -> Self {
        Self {
            is_enabled: false,
            readers: Box::new(|_| Readers::Context),
            waits: Waits::default(),
            interrupter,
            word: None,
            opener: None,
            closed: VecDeque::new(),
        }
    }

    /// Puts the consumer's later GPU work behind an incomplete frame. With no gate, the caller must
    /// wait for the frame on the CPU.
    pub(super) fn close(
        &mut self,
        frame: &QueuedFrame<Arc<Mapping>>,
        is_copied: bool,
        link: &Link,
    ) -> Option<Arc<Gate>> {
        if !self.is_enabled {
            return None;
        }
        let sequence = frame.message.sequence;
        let copied = || Err(Error::Invalid("it is about to be copied or converted".into()));
        match if is_copied { copied() } else { self.try_to_close(frame, link) } {
            Ok(gate) => {
                log::trace!("{}: frame {sequence} is handed over behind a gate", link.address());
                self.waits.on_gpu += 1;
                self.closed.push_back(gate.clone());
                Some(gate)
            }
            Err(error) => {
                let level =
                    if self.waits.on_cpu == 0 { log::Level::Info } else { log::Level::Trace };
                log::log!(level, "waiting for frame {sequence} on the CPU: {error}");
                self.waits.on_cpu += 1;
                None
            }
        }
    }

    fn try_to_close(
        &mut self,
        frame: &QueuedFrame<Arc<Mapping>>,
        link: &Link,
    ) -> Result<Arc<Gate>> {
        let refuse = |why: &str| Error::Invalid(why.into());
        let is_only_on_gpu = frame.region.memory().host_start().is_none();
        let context = frame.region.context.as_ref().filter(|_| is_only_on_gpu);
        let context = context.ok_or_else(|| refuse("the CPU can read its memory"))?;
        let readers = (self.readers)(context);
        if matches!(&readers, Readers::Streams(streams) if streams.is_empty()) {
            return Err(refuse("the streams that will read it are not known"));
        }
        let (word, value) = match &mut self.word {
            Some(known) if known.0.context == *context => known,
            other => other.insert((GateWord::new(context)?, 0)),
        };
        let opener = match &mut self.opener {
            Some(opener) => opener,
            none => none.insert(Opener::start(self.interrupter.clone())?),
        };
        *value = value.wrapping_add(1);
        let (sequence, closed_at) = (frame.message.sequence, os::now());
        let (outcome, opened) = Default::default();
        let gate = Arc::new(Gate { sequence, closed_at, outcome, opened });
        // The thread is told first, so that it opens whatever comes to wait for this value.
        let opening = Opening {
            gate: gate.clone(),
            has_fired: Box::new(frame.watch_fence()),
            link: link.clone(),
            word: word.pages.clone(),
            value: *value,
        };
        opener.send(opening).map_err(|_| refuse("the thread that opens gates has ended"))?;
        word.hold_back(&readers, *value).map(|()| gate)
    }

    /// Whether a gate may still have something to tell.
    pub(super) fn are_pending(&self) -> bool {
        !self.closed.is_empty()
    }

    /// The time until the oldest gate is open at the latest.
    pub(super) fn due_in(&self, now: Duration) -> Option<Duration> {
        Some((self.closed.front()?.closed_at + limits::GATE_TIME + GRACE).saturating_sub(now))
    }

    /// The notice for the next gate that has opened before its frame was complete.
    pub(super) fn next_notice(&mut self) -> Option<SubscriberNotice> {
        loop {
            let outcome = (*self.closed.front()?.outcome.lock())?;
            let sequence = self.closed.pop_front()?.sequence;
            if let Err(reason) = outcome {
                self.waits.incomplete += 1;
                return Some(SubscriberNotice::Incomplete { sequence, reason });
            }
        }
    }

    /// Opens every gate within the grace time, and gives the notices that are left.
    pub(super) fn open_all(&mut self) -> Vec<SubscriberNotice> {
        if let Some(newest) = self.closed.back() {
            let was_set = self.interrupter.is_set();
            self.interrupter.set(true);
            newest.wait();
            self.interrupter.set(was_set);
        }
        std::iter::from_fn(|| self.next_notice()).collect()
    }
}

impl Drop for Gates {
    fn drop(&mut self) {
        self.open_all().iter().for_each(|notice| log::warn!("{notice}"));
    }
}

impl Gate {
    pub(super) fn is_closed(&self) -> bool {
        self.outcome.lock().is_none()
    }

    /// Waits until it is open, and tells whether its frame is complete.
    pub(super) fn wait(&self) -> bool {
        // A forked child has no thread that opens it.
        let (end, mut outcome) = (os::now() + 2 * limits::GATE_TIME, self.outcome.lock());
        while outcome.is_none() && os::now() < end {
            outcome = sync::wait(&self.opened, outcome, Some(limits::GATE_TIME));
        }
        *outcome == Some(Ok(()))
    }
}

/// The thread that opens a subscriber's gates. It is none of the shared workers, since those stop at
/// exit, when a gate must still open.
struct Opener {
    interrupter: Interrupter,
    /// Since when the interrupter has been seen to be set.
    interrupted_at: Option<Duration>,
    fence_wait: FenceWait,
}

impl Opener {
    fn start(interrupter: Interrupter) -> Result<mpsc::Sender<Opening>> {
        let (sender, openings) = mpsc::channel();
        let mut opener =
            Self { interrupter, interrupted_at: None, fence_wait: FenceWait::default() };
        let run = move || openings.into_iter().for_each(|opening| opener.open(&opening));
        let thread = std::thread::Builder::new().name("cudaipc-gate".into()).spawn(run);
        thread.map(|_| sender).map_err(Error::os("start a thread"))
    }

    fn open(&mut self, opening: &Opening) {
        let Opening { gate, word, value, .. } = opening;
        self.fence_wait.wait_for(gate.sequence, gate.closed_at);
        let outcome = loop {
            let now = os::now();
            // The fence is looked at last, since it may have fired just before a hang-up.
            match (self.reason_to_give_up(opening, now), (opening.has_fired)()) {
                (_, true) => break Ok(()),
                (Some(reason), false) => break Err(reason),
                (None, false) => {}
            }
            if let Some(sleep) = self.fence_wait.next_sleep(now).filter(|it| !it.is_zero()) {
                let _ = os::wait([], Some(sleep));
            }
        };
        // Whoever has seen the GPU pass the gate then finds the outcome.
        *gate.outcome.lock() = Some(outcome);
        word.set_word(0, *value);
        gate.opened.notify_all();
        self.fence_wait.stop_waiting(os::now());
    }

    fn reason_to_give_up(&mut self, opening: &Opening, now: Duration) -> Option<&'static str> {
        let since = self.interrupted_at.unwrap_or(now).max(opening.gate.closed_at);
        self.interrupted_at = self.interrupter.is_set().then_some(since);
        match now.saturating_sub(opening.gate.closed_at) {
            waited if waited < GRACE => None,
            _ if self.interrupted_at.is_some_and(|since| since + GRACE <= now) => {
                Some("this subscriber was interrupted or stopped")
            }
            _ if opening.link.socket().has_hung_up() => Some("its connection has ended"),
            waited if waited < limits::GATE_TIME => None,
            _ => Some("its publisher took too long to write it"),
        }
    }
}
