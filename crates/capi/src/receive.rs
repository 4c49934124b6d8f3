//! Waiting for frames, from one subscriber or from many.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use cudaipc::unstable::ProcessLocal;
use cudaipc::{Error, Item, Result, Selector, Subscriber, limits};

use crate::argument;
use crate::frame::{self, cudaipc_frame};
use crate::status::{cudaipc_status, guard, report};
use crate::subscriber::{State, cudaipc_subscriber};

const NO_SUBSCRIBER: &str = "there must be at least one subscriber to wait for";
const ASK_SELECTOR: &str = "ask that for frames, or free it";

/// Waits on many subscribers, at a cost that follows their frames and not their number. One thread
/// at a time may use it and its subscribers.
pub struct cudaipc_selector(ProcessLocal<Mutex<Members>>);

struct Members {
    selector: Selector,
    by_index: Vec<Weak<State>>,
    /// The one that had the last turn. It is watched again at the next, where failing loses no frame.
    last: Option<usize>,
}

impl Members {
    unsafe fn of<'a>(selector: *const cudaipc_selector) -> Result<MutexGuard<'a, Self>> {
        // SAFETY: passed on to the caller.
        argument::exclusive(unsafe { argument::object(selector, "selector") }?.0.get()?, "selector")
    }

    fn next_turn(&mut self, timeout: Option<Duration>) -> Result<Turn> {
        if self.by_index.iter().all(|it| it.strong_count() == 0) {
            return Err(Error::Invalid(NO_SUBSCRIBER.into()));
        } else if let Some(last) = self.last
            && let Some(state) = self.by_index[last].upgrade()
        {
            self.selector.watch(last, &*state.lock()?)?;
        }
        self.last = None;
        let index = *self.last.insert(self.selector.next(timeout)?);
        let Some(state) = self.by_index[index].upgrade() else { return Ok((index, Ok(None))) };
        let answer = match state.lock()?.recv(Some(Duration::ZERO)) {
            Err(Error::Timeout) => Ok(None),
            answer => answer.map(Some),
        };
        Ok(turn(index, &state, answer))
    }
}

/// The index of a subscriber that has been asked for an item, and its answer.
type Turn = (usize, Result<Option<Item>>);

/// Tells the answer to the subscriber's listener if it is a notice.
fn turn(index: usize, state: &State, answer: Result<Option<Item>>) -> Turn {
    if let Ok(Some(Item::Notice(notice))) = &answer {
        state.listener.tell(notice, notice.is_warning());
    }
    (index, answer)
}

/// Takes turns until one gives a frame, an end or an error, and hands that to the caller.
unsafe fn receive(
    timeout_ms: i32,
    (index, no_index): (*mut usize, usize),
    frame: *mut *const cudaipc_frame,
    mut next_turn: impl FnMut(Option<Duration>) -> Result<Turn>,
) -> cudaipc_status {
    let deadline = argument::timeout(timeout_ms).map(|timeout| cudaipc::now() + timeout);
    let (mut has_ended, mut late_turns) = (false, 0);
    // SAFETY: passed on to the caller.
    let status = guard(|| unsafe {
        let slot = argument::slot(frame.cast::<*mut cudaipc_frame>(), "frame")?;
        argument::object(index.cast::<()>(), "index").map(|_| index.write(no_index))?;
        // A flood of events must not keep the call past its time-out for long.
        while late_turns <= limits::QUEUED_EVENTS {
            let left = deadline.map(|deadline| deadline.saturating_sub(cudaipc::now()));
            late_turns += usize::from(left == Some(Duration::ZERO));
            let (which, answer) = next_turn(left)?;
            if !matches!(answer, Ok(None | Some(Item::Event(_) | Item::Notice(_)))) {
                index.write(which);
                match answer? {
                    Some(Item::Frame(frame)) => *slot = frame::hand_out(frame),
                    _ => has_ended = true,
                }
                return Ok(());
            }
        }
        Err(Error::Timeout)
    });
    if has_ended { report(cudaipc_status::CUDAIPC_END, "the stream has ended") } else { status }
}

/// Waits for the next frame, which must later be released. With any status but CUDAIPC_OK, `*frame`
/// is null. After CUDAIPC_END or an error, another call waits for a new stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_next(
    subscriber: *mut cudaipc_subscriber,
    timeout_ms: i32,
    frame: *mut *const cudaipc_frame,
) -> cudaipc_status {
    // SAFETY: passed on to the caller.
    unsafe { cudaipc_subscriber_next_of(&subscriber, 1, timeout_ms, &mut 0, frame) }
}

/// As cudaipc_subscriber_next, for the first of `count` subscribers to have a frame, an end or an
/// error. `*index` tells which, and is `count` if none did. Earlier ones come first. Each call looks
/// at every subscriber, so use a cudaipc_selector for more than a few dozen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_next_of(
    subscribers: *const *mut cudaipc_subscriber,
    count: usize,
    timeout_ms: i32,
    index: *mut usize,
    frame: *mut *const cudaipc_frame,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    unsafe {
        receive(timeout_ms, (index, count), frame, |left| {
            if count == 0 {
                return Err(Error::Invalid(NO_SUBSCRIBER.into()));
            }
            let all = argument::array(subscribers, count, "subscribers")?.iter();
            let all =
                all.map(|it| State::unwatched(*it, ASK_SELECTOR)).collect::<Result<Vec<_>>>()?;
            let locks = all.iter().map(|it| it.lock()).collect::<Result<Vec<_>>>();
            let mut locks =
                locks.map_err(|it| Error::Invalid(format!("{it}, and list it once")))?;
            let mut subscribers: Vec<_> = locks.iter_mut().map(|lock| &mut **lock).collect();
            let (index, answer) = Subscriber::recv_any(&mut subscribers, left)?;
            Ok(turn(index, all[index], answer.map(Some)))
        })
    }
}

/// Makes a selector with no subscribers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_selector_new(
    selector: *mut *mut cudaipc_selector,
) -> cudaipc_status {
    guard(|| {
        // SAFETY: the pointer is null or valid, as the header asks.
        let slot = unsafe { argument::slot(selector, "selector") }?;
        let members = Members { selector: Selector::new()?, by_index: Vec::new(), last: None };
        *slot = Box::into_raw(Box::new(cudaipc_selector(ProcessLocal::new(Mutex::new(members)))));
        Ok(())
    })
}

/// Adds a subscriber, whose frames then come only from the selector, until either is freed. It gets
/// the lowest index that no other has, from 0, which is put in `*index` unless `index` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_selector_add(
    selector: *mut cudaipc_selector,
    subscriber: *mut cudaipc_subscriber,
    index: *mut usize,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let members = &mut *Members::of(selector)?;
        let state = State::unwatched(subscriber, ASK_SELECTOR)?;
        let key = members.by_index.iter().take_while(|it| it.strong_count() > 0).count();
        members.by_index.resize(members.by_index.len().max(key + 1), Weak::new());
        members.selector.watch(key, &*state.lock()?)?;
        members.by_index[key] = Arc::downgrade(state);
        if !index.is_null() {
            index.write(key);
        }
        Ok(())
    })
}

/// As cudaipc_subscriber_next, for any of the selector's subscribers. All that are ready get their
/// turn before any gets another. `*index` tells which one had a frame, an end or an error, or is
/// interrupted, and is SIZE_MAX if none did.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_selector_next(
    selector: *mut cudaipc_selector,
    timeout_ms: i32,
    index: *mut usize,
    frame: *mut *const cudaipc_frame,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    unsafe {
        receive(timeout_ms, (index, usize::MAX), frame, |left| {
            Members::of(selector)?.next_turn(left)
        })
    }
}

/// Frees a selector, which may be null. Its subscribers can then be used by themselves again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_selector_free(selector: *mut cudaipc_selector) {
    // SAFETY: every selector comes from `cudaipc_selector_new`.
    unsafe { argument::free(selector) }
}
