"""Waiting on many streams at once, at a cost that follows their frames and not their number."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, Union, overload

from . import _native
from ._arrays import Frame
from ._common import Deadline, catch_up, log, seconds
from ._errors import DisconnectedError, Error, NoPublisherError, TimedOutError
from ._subscriber import AT_ONCE, Subscriber, timed_out

Pattern = Union[str, "os.PathLike[str]"]


@overload
def batches(
    subscribers: Subscriber | Iterable[Subscriber],
    *,
    linger: float = ...,
    timeout: float | None = ...,
) -> Iterator[list[Frame | None]]: ...
@overload
def batches(
    subscribers: Pattern | Iterable[Pattern],
    *,
    linger: float = ...,
    timeout: float | None = ...,
    **options: Any,
) -> Iterator[list[Frame]]: ...
def batches(
    subscribers: Any, *, linger: float = 0.0, timeout: float | None = None, **options: Any
) -> Iterator[list[Any]]:
    """Waits on many streams at once.

    Given subscribers, each batch has one place for each, with its next frame or None; never all
    None. It ends when all have. A stream that starts again is read again. A subscriber's error is
    logged and ends that stream alone; it is raised once the others have ended.

    Given a folder, a pattern such as ``"/run/site/cam*"``, or a list of those, it follows the
    streams there as they come and go, and never ends. Each batch has at most one frame of each, in
    the order of their ``address``. A stream's error is logged, and leaves it out until it restarts.

    Args:
        linger: Seconds to wait for the other streams once one has a frame.
        timeout: Seconds to wait for a batch's first frame; by default the subscribers' shortest.
        options: With a pattern, those of each ``Subscriber``.
    """
    seconds("linger", linger)
    # A subscriber can be iterated too, but that would gather its frames without end.
    is_one = isinstance(subscribers, (str, os.PathLike, Subscriber))
    given: list[Any] = [subscribers] if is_one else list(subscribers)
    if given and all(isinstance(it, (str, os.PathLike)) for it in given):
        return _follow(
            _Followed([os.path.expanduser(it) for it in given], options), linger, timeout
        )
    if not all(isinstance(it, Subscriber) for it in given):
        raise TypeError('give either subscribers, or patterns such as "/run/site/cam*"')
    if options:
        raise TypeError(f"{', '.join(options)} needs a pattern; give it to each Subscriber instead")
    return _read(given, linger, timeout)


def _read(
    subscribers: list[Subscriber], linger: float, timeout: float | None
) -> Iterator[list[Frame | None]]:
    streams = _Streams(subscribers)
    if timeout is None:
        timeout = min((it._timeout for it in subscribers if it._timeout is not None), default=None)
    wakers = [functools.partial(streams.due.add, key) for key in streams.all]
    try:
        for subscriber, wake in zip(subscribers, wakers):
            subscriber._sleepers.add(wake)
        while taken := streams.next_batch(linger, timeout):
            batch: list[Frame | None] = [None] * len(subscribers)
            while taken:
                key, batch[key] = taken.popitem()
            yield batch
            del batch
    finally:
        for subscriber, wake in zip(subscribers, wakers):
            subscriber._sleepers.discard(wake)
    for error in streams.errors.values():
        raise error


def _follow(streams: _Followed, linger: float, timeout: float | None) -> Iterator[list[Frame]]:
    try:
        while True:
            yield sorted(streams.next_batch(linger, timeout).values(), key=lambda it: it.address)
    finally:
        for subscriber in streams.all.values():
            subscriber.close()


class _Streams:
    """Subscribers, each known by a small number. One is either due for a look, or watched."""

    def __init__(self, subscribers: list[Subscriber]) -> None:
        self.all = dict(enumerate(subscribers))
        self.due = set(self.all)
        self.ended: set[int] = set()
        self.errors: dict[int, Exception] = {}
        self.selector = _native.Selector()
        self.busy_poll = max((it._busy_poll for it in subscribers), default=0.0)

    def next_batch(self, linger: float, timeout: float | None) -> dict[int, Frame]:
        """The frames by key, or none once all streams have ended."""
        taken: dict[int, Frame] = {}
        reader, deadline, wait = threading.current_thread(), Deadline(timeout), 0.0
        spin_until = time.monotonic() + self.busy_poll
        while self.expects_more(len(taken)):
            self.due.update(self.selector.ready(wait))
            had_frames = bool(taken)
            while self.due:
                key = self.due.pop()
                if key not in taken and (frame := self.look(key, reader)):
                    taken[key] = frame
            catch_up()
            if taken and not had_frames:
                deadline = Deadline(linger)
            if deadline.has_passed():
                break
            wait = 0.0 if time.monotonic() < spin_until else deadline.next_wait()
        self.due.update(taken)
        if not taken and self.expects_more(0):
            raise self.timed_out(timeout)
        return taken

    def expects_more(self, taken: int) -> bool:
        return taken + len(self.ended) < len(self.all)

    def timed_out(self, timeout: float | None) -> TimedOutError:
        return timed_out([it for key, it in self.all.items() if key not in self.ended], timeout)

    def look(self, key: int, reader: object) -> Frame | None:
        subscriber = self.all[key]
        if key in self.errors:
            return None
        try:
            found = subscriber._look(reader, AT_ONCE)
        except (Error, OSError, ValueError) as error:
            subscriber._native.check()
            # A stream that has ended has not failed when its publisher then goes away.
            if key not in self.ended or type(error) not in (DisconnectedError, NoPublisherError):
                log.warning(
                    "cudaipc %r: the batches go on without it: %s", subscriber.address, error
                )
                self.errors[key] = error
                self.ended.add(key)
            return None
        if found:
            self.ended.discard(key)
            return found
        if found is False:
            self.ended.add(key)
        self.selector.watch(key, subscriber._native)
        return None


class _Followed(_Streams):
    """A subscriber for each publisher that matches some patterns. The follower has the key 0."""

    def __init__(self, patterns: list[str], options: dict[str, Any]) -> None:
        super().__init__([])
        for name in ("reconnect", "connection_timeout"):
            if name in options:
                raise TypeError(f"{name} has no use with a pattern, which follows every restart")
        # This checks the options, and connects to nothing.
        with Subscriber(**options) as sample:
            self.busy_poll = sample._busy_poll
        self.patterns, self.options = patterns, options
        self.follower = _native.Follower(patterns)
        self.keys: dict[str, int] = {}
        # Those whose publisher has gone, which may still have frames to give.
        self.gone: set[int] = set()
        # Those that have had a new publisher, to which an error may not apply.
        self.restarted: set[int] = set()
        self.has_looked = False
        self.due.add(0)

    def expects_more(self, taken: int) -> bool:
        return not taken or super().expects_more(taken)

    def timed_out(self, timeout: float | None) -> TimedOutError:
        places = ", ".join(map(repr, self.patterns))
        count = len(self.all) - len(self.ended)
        return TimedOutError(f"no frame came within {timeout} s from {places} ({count} live there)")

    def look(self, key: int, reader: object) -> Frame | None:
        if key == 0:
            self.take_changes()
        if key not in self.all:
            return None
        frame, subscriber = super().look(key, reader), self.all[key]
        is_restarted = key in self.restarted
        if frame:
            self.restarted.discard(key)
        elif key in self.errors or (key in self.gone and not subscriber._native.is_connected()):
            subscriber.close()
            del self.all[key], self.keys[subscriber.address]
            has_failed = self.errors.pop(key, None) is not None
            for keys in (self.ended, self.gone, self.restarted):
                keys.discard(key)
            if has_failed and is_restarted:
                self.add(subscriber.address)
        return frame

    def take_changes(self) -> None:
        try:
            while change := self.follower.next():
                address, is_live = change
                if (key := self.keys.get(address)) is not None:
                    (self.restarted if is_live else self.gone).add(key)
                    (self.gone if is_live else self.restarted).discard(key)
                    self.due.add(key)
                elif is_live:
                    self.add(address)
        except ValueError as error:
            # One folder that cannot be read must not end the streams of the others.
            log.warning("cudaipc: %s", error)
        if not self.has_looked and not self.all:
            log.warning("cudaipc: waiting for a stream at %s", ", ".join(map(repr, self.patterns)))
        self.has_looked = True
        self.selector.watch_follower(0, self.follower)

    def add(self, address: str) -> None:
        try:
            subscriber = Subscriber(address, **self.options)
        except (Error, OSError) as error:
            log.warning("cudaipc %r: the batches go on without it: %s", address, error)
            return
        key = next(it for it in itertools.count(1) if it not in self.all)
        self.all[key], self.keys[address] = subscriber, key
        self.due.add(key)
