//! Putting the results from other streams on the frames that they were made of.
//!
//! Only the oldest frame is taken in to wait. Those behind it stay queued, and results are read only
//! as far as that frame needs, so both are bounded by their windows.

use std::collections::VecDeque;
use std::time::Duration;

use super::connection::POLL_INTERVAL;
use super::{Frame, Item, Subscriber, SubscriberNotice, SubscriberOptions, Wait};
use crate::identity::move_boxes;
use crate::os::{self, Interest, Poller};
use crate::protocol::lender::REPORT_AFTER;
use crate::{Address, Delivery, Error, FrameId, Media, Meta, Result, ResultStats, limits};

/// The most results that are kept for frames that have not come, such as those of another stream.
const MOST_AHEAD: usize = 16;
/// The most metas of a frame that results are compared with, since that takes quadratic time.
const MOST_COMPARED: usize = 256;
/// After this long with no result for its frames, a stream's last result is no longer held.
const SILENCE: Duration = Duration::from_secs(5);
const SILENT: &str = "none has come for these frames in 5 seconds. Check the address, and that the \
                      analytics are running and read this same stream";
/// The metas that are true of one frame only, and so are never held.
const MOMENTARY: [&str; 4] = ["timecode", "caption", "sei-user-data", "reference-timestamp"];

/// Where a subscriber gets the results for its frames, and how long they wait for them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResultsOptions {
    /// The streams of results.
    pub addresses: Vec<Address>,
    /// The longest that a frame waits, from when it was published. The default is 200 ms. With
    /// `None` it waits until each stream has answered it or a later frame, or has ended.
    pub timeout: Option<Duration>,
    /// Whether a frame that has no result of its own gets the last one.
    pub hold: bool,
}

impl Default for ResultsOptions {
    fn default() -> Self {
        Self { addresses: Vec::new(), timeout: Some(Duration::from_millis(200)), hold: false }
    }
}

impl ResultsOptions {
    /// The default options, for addresses that are written between commas.
    pub fn parse(addresses: &str) -> Result<Self> {
        let addresses = addresses.split(',').map(str::trim).filter(|it| !it.is_empty());
        Ok(Self { addresses: addresses.map(str::parse).collect::<Result<_>>()?, ..Self::default() })
    }
}

pub(super) struct Join {
    options: ResultsOptions,
    streams: Vec<Results>,
    /// The frame that waits, and since when.
    waiting: Option<(Frame, Duration)>,
    has_reported_wait: bool,
    /// Watches all the sockets that the subscriber waits on.
    poller: Poller,
    stats: ResultStats,
}

/// One stream of results.
struct Results {
    subscriber: Subscriber,
    /// Those that are newer than any frame that has gone on, oldest first.
    ahead: VecDeque<(FrameId, Vec<Meta>)>,
    /// The newest of the others.
    last: Option<(FrameId, Vec<Meta>)>,
    /// The last frame that has gone on, and the recent ones that did so with no result.
    passed: Option<FrameId>,
    bare: VecDeque<FrameId>,
    /// Since when frames have gone on with no result, not even a late one.
    silent_since: Option<Duration>,
    was_silent: bool,
    /// The stream of frames that the newest result was for, and the one before that.
    sources: [Option<u64>; 2],
    has_ended: bool,
    last_warning: String,
}

impl Results {
    fn new(subscriber: Subscriber) -> Self {
        Self {
            subscriber,
            ahead: VecDeque::new(),
            last: None,
            passed: None,
            bare: VecDeque::new(),
            silent_since: None,
            was_silent: false,
            sources: [None; 2],
            has_ended: false,
            last_warning: String::new(),
        }
    }

    /// Whether nothing more need be read for that frame, or until there is one.
    fn has_answered(&self, frame: Option<FrameId>) -> bool {
        let Some(frame) = frame else { return !self.ahead.is_empty() };
        self.passed == Some(frame) || self.ahead.iter().any(|(id, _)| id.has_reached(frame))
    }

    /// Whether the analytics have gone on to another stream of frames, as after a restart.
    fn has_left(&self, frame: Option<FrameId>) -> bool {
        frame.is_some_and(|frame| self.sources[1] == Some(frame.stream))
    }

    fn is_silent(&self, now: Duration) -> bool {
        self.silent_since.is_some_and(|since| since + SILENCE < now)
    }

    /// Reads as far as `frame` needs, and gives what the user should hear of.
    fn read(&mut self, frame: Option<FrameId>, stats: &mut ResultStats) -> Option<String> {
        for _ in 0..limits::WINDOW {
            if self.has_answered(frame) {
                break;
            }
            let warning = match self.subscriber.try_recv().transpose()? {
                Ok(Item::Frame(it)) if it.format().as_media() != Some(Media::results()) => {
                    format!("it has {}, and no results; check the address", it.format())
                }
                Ok(Item::Frame(mut result)) => {
                    self.last_warning.clear();
                    self.has_ended = false;
                    self.add(result.id(), result.take_metas(), stats);
                    continue;
                }
                Ok(Item::Notice(notice)) if notice.is_warning() => notice.to_string(),
                Ok(item) => {
                    self.has_ended |= matches!(item, Item::End);
                    self.has_ended &= !matches!(item, Item::Notice(SubscriberNotice::Connected(_)));
                    continue;
                }
                Err(error) => error.to_string(),
            };
            if self.last_warning != warning {
                self.last_warning.clone_from(&warning);
                return Some(warning);
            }
        }
        None
    }

    fn add(&mut self, id: FrameId, metas: Vec<Meta>, stats: &mut ResultStats) {
        if self.sources[0] != Some(id.stream) {
            self.sources = [Some(id.stream), self.sources[0]];
        }
        if self.passed.is_some_and(|passed| passed.has_reached(id)) {
            let is_late = self.bare.contains(&id);
            self.silent_since = None;
            *(if is_late { &mut stats.late } else { &mut stats.unmatched }) += 1;
            self.last = Some((id, metas));
        } else {
            self.ahead.push_back((id, metas));
            if self.ahead.len() > MOST_AHEAD {
                self.ahead.pop_front();
                stats.unmatched += 1;
            }
        }
    }

    fn is_live(&self) -> bool {
        self.subscriber.connection.is_some() && !self.has_ended
    }

    /// Lets a frame go on, and gives the result for it.
    fn pass(
        &mut self,
        frame: FrameId,
        options: &ResultsOptions,
        stats: &mut ResultStats,
        now: Duration,
    ) -> Vec<Meta> {
        let due =
            self.ahead.iter().rposition(|(id, _)| frame.has_reached(*id)).map_or(0, |it| it + 1);
        for (id, metas) in self.ahead.drain(..due) {
            *(if id == frame { &mut stats.joined } else { &mut stats.unmatched }) += 1;
            self.silent_since.take_if(|_| id.stream == frame.stream);
            self.last = Some((id, metas));
        }
        self.passed = Some(frame);
        let is_own = self.last.as_ref().is_some_and(|(id, _)| *id == frame);
        if !is_own {
            stats.missing += 1;
            self.silent_since.get_or_insert(now);
            self.bare.push_front(frame);
            self.bare.truncate(limits::WINDOW as usize);
        }
        // The last result of a process that has gone or frozen must not stay on a live picture for ever.
        let may_hold =
            options.hold && (options.timeout.is_none() || self.is_live() && !self.is_silent(now));
        let last = self.last.as_ref().filter(|(id, _)| id.stream == frame.stream);
        let stays = |meta: &&Meta| is_own || may_hold && !MOMENTARY.contains(&meta.name.as_str());
        last.iter().flat_map(|(_, metas)| metas).filter(stays).cloned().collect()
    }
}

impl Join {
    pub(super) fn hold(&mut self, frame: Frame, now: Duration) {
        let since = if self.options.timeout.is_some() { frame.published().min(now) } else { now };
        self.waiting = Some((frame, since));
    }

    pub(super) fn is_holding(&self) -> bool {
        self.waiting.is_some()
    }

    /// How much longer than usual frames may be queued.
    pub(super) fn delay(&self) -> Duration {
        self.options.timeout.filter(|_| !self.streams.is_empty()).unwrap_or_default()
    }

    fn frame_id(&self) -> Option<FrameId> {
        self.waiting.as_ref().map(|(frame, _)| frame.id())
    }

    /// The first stream that the frame has to wait for.
    fn awaited(&self) -> Option<&Results> {
        let may_come = |it: &Results| match self.options.timeout {
            Some(_) => it.is_live(),
            None => !it.has_ended && !it.has_left(self.frame_id()),
        };
        self.streams.iter().find(|it| !it.has_answered(self.frame_id()) && may_come(it))
    }

    /// When the frame goes on without its results, or else when its wait is reported.
    fn deadline(&self) -> Option<Duration> {
        let limit = self.options.timeout.or((!self.has_reported_wait).then_some(REPORT_AFTER));
        self.waiting.as_ref()?.1.checked_add(limit?)
    }

    /// Reads results, and gives a notice, or the frame if it may go on.
    pub(super) fn poll(&mut self, now: Duration) -> Option<Item> {
        let notice = |stream: &Results, cause| {
            let address = stream.subscriber.address.clone();
            Some(Item::Notice(SubscriberNotice::Results { address, cause }))
        };
        self.poller.wait(Some(Duration::ZERO));
        let id = self.frame_id();
        for stream in &mut self.streams {
            if let Some(cause) = stream.read(id, &mut self.stats) {
                return notice(stream, cause);
            } else if stream.is_silent(now) != stream.was_silent {
                stream.was_silent = !stream.was_silent;
                if stream.was_silent {
                    return notice(stream, SILENT.into());
                }
            }
        }
        let is_due = self.deadline().is_some_and(|deadline| deadline <= now);
        match self.awaited().filter(|_| id.is_some()) {
            Some(_) if !is_due => None,
            Some(stream) if self.options.timeout.is_none() => {
                let cause = "a frame has waited for them for seconds. With no time-out, the analytics \
                             must be running, and must answer at least one frame of each window";
                let notice = notice(stream, cause.into());
                self.has_reported_wait = true;
                notice
            }
            _ => self.waiting.take().map(|(frame, _)| Item::Frame(self.complete(frame, now))),
        }
    }

    fn complete(&mut self, mut frame: Frame, now: Duration) -> Frame {
        let (identity, mut metas) = (frame.identity(), frame.take_metas());
        let compared = metas.len().min(MOST_COMPARED);
        for stream in &mut self.streams {
            let mut result = stream.pass(identity.id, &self.options, &mut self.stats, now);
            move_boxes(&mut result, identity.shown, frame.format().picture());
            // A pipeline's results include the metas that its frame came with.
            result.retain(|meta| !metas[..compared].contains(meta));
            metas.extend(result);
        }
        let latency = &mut frame.timing_mut().latency;
        *latency = latency.saturating_add(self.delay());
        frame.with_metas(metas)
    }

    /// What to wait for, given what the subscriber's own connection needs.
    pub(super) fn wait<'a>(&'a self, own: Wait<'a>, now: Duration) -> Wait<'a> {
        let unanswered = self.streams.iter().filter(|it| !it.has_answered(self.frame_id()));
        let waits = unanswered.map(|it| it.subscriber.wait());
        let watch = |wait: Wait| match wait.descriptor {
            Some(it) if self.poller.change(it, 0, Interest::InputOnce).is_err() => {
                Some(POLL_INTERVAL)
            }
            _ => wait.timeout,
        };
        let timeouts = waits.chain((!self.is_holding()).then_some(own)).filter_map(watch);
        let is_ready = self.is_holding() && self.awaited().is_none();
        let due = is_ready.then_some(now).or(self.deadline()).map(|at| at.saturating_sub(now));
        Wait::new(Some(os::borrow(&self.poller)), timeouts.chain(due).min())
    }

    /// Leaves the streams of results, and gives up the frame that waits.
    pub(super) fn disconnect(&mut self) -> Option<Frame> {
        self.streams.iter_mut().for_each(|it| it.subscriber.disconnect());
        self.waiting.take().map(|(frame, _)| frame)
    }
}

impl Subscriber {
    /// From now on, adds to each frame's metas the results that are published for it. The time-out
    /// counts in the latency of the frame's timing. Whatever befalls a stream of results is a notice,
    /// and no error.
    pub fn set_results(&mut self, options: ResultsOptions) -> Result<()> {
        if options.addresses.len() > limits::RESULT_STREAMS {
            let most = limits::RESULT_STREAMS;
            return Err(Error::Invalid(format!("results can come from at most {most} addresses")));
        } else if options.addresses.is_empty() && self.join.is_none() {
            return Ok(());
        }
        // Only a subscriber that waits without limit may hold the analytics up.
        let delivery = Delivery::lossless_if(options.timeout.is_none());
        let subscribe = |address| {
            let (trust, name) = (self.options.trust.clone(), self.options.name.clone());
            let options = SubscriberOptions { delivery, trust, name, ..Default::default() };
            Self::new(address, options).map(Results::new)
        };
        let streams = options.addresses.iter().map(subscribe).collect::<Result<_>>()?;
        let poller = Poller::new()?;
        let (waiting, stats) =
            self.join.take().map(|it| (it.waiting, it.stats)).unwrap_or_default();
        let join = Join { options, streams, waiting, has_reported_wait: false, poller, stats };
        self.join = Some(Box::new(join));
        self.revision.1 += 1;
        Ok(())
    }

    /// What has become of the results so far.
    pub fn result_stats(&self) -> ResultStats {
        self.join.as_ref().map(|join| join.stats).unwrap_or_default()
    }
}
