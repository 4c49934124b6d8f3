"""Receiving frames: blocking, in an event loop, and from many streams at once."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._arrays import Frame
from ._common import Deadline, log, seconds, whole
from ._errors import EndOfStreamError, TimedOutError
from ._streams import handle_of


@dataclass(frozen=True)
class SubscriberStats:
    """A subscriber's figures, over all of its connections."""

    memory: str | None
    """The newest frame's kind of memory."""
    received: int
    dropped: int
    copies: dict[str, int]
    """Copies by reason: ``"requested"``, or ``"window-full"`` while many frames were kept."""
    regions_mapped: int
    connections: int
    latency: float
    """Seconds from publishing to delivery of the newest frame."""


class Subscriber:
    """Receives the frames of whichever publisher is at ``address``, now or later.

    Iterate over it, with ``for`` or ``async for``, until the stream ends. Frames are read-only.

    Args:
        address: The path of the publisher's socket, or ``@name``.
        format, width, height: The pictures to ask the publisher for. No others are delivered.
        delivery: ``"lossless"`` takes every frame if the publisher offers that. ``"latest"`` never
            holds the publisher up.
        timeout: Seconds to wait for each frame. None is for ever.
        reconnect: Whether to wait for the next publisher when one goes away.
        connection_timeout: Seconds to wait for a publisher, each time. None is for ever.
        buffer_size: The most frames on loan. With three quarters of them kept, copies follow.
        streams: The only CUDA streams that read the frames. None means any.
        trusted_users: Other users whose frames to take, between commas, or ``"*"``.
        busy_poll: Seconds to spin for a frame before sleeping.
        name: What the publisher calls this subscriber.
    """

    def __init__(
        self,
        address: str | os.PathLike[str] = _native.DEFAULT_ADDRESS,
        *,
        format: str | None = None,
        width: int | None = None,
        height: int | None = None,
        delivery: Literal["latest", "lossless"] = "lossless",
        timeout: float | None = None,
        reconnect: bool = True,
        connection_timeout: float | None = None,
        buffer_size: int = 16,
        streams: Iterable[object] | None = None,
        trusted_users: str = "",
        busy_poll: float = 0.0,
        name: str | None = None,
    ) -> None:
        self._address = os.fspath(address)
        self._timeout = seconds("timeout", timeout)
        self._copies: Counter[str] = Counter()
        kept = None if streams is None else tuple(streams)
        options = {
            "format": format,
            "width": whole("width", width),
            "height": whole("height", height),
            "delivery": delivery,
            "buffer_size": whole("buffer_size", buffer_size),
            "reconnect": bool(reconnect),
            "connection_timeout": seconds("connection_timeout", connection_timeout),
            "trusted_users": trusted_users,
            "busy_poll": seconds("busy_poll", busy_poll),
            "name": name,
            "streams": None if kept is None else ([handle_of(it) for it in kept], kept),
        }
        self._native = _native.Subscriber(self._address, options)

    @property
    def address(self) -> str:
        return self._address

    def receive(self, timeout: float | None = None) -> Frame:
        """The next frame. ``timeout`` replaces the subscriber's own; 0 only looks.

        Raises:
            EndOfStreamError: The stream has ended. Another may follow.
            TimedOutError: No frame came in time.
        """
        timeout = self._timeout if timeout is None else timeout
        return self._frame_or_raise(_next([self], Deadline(timeout)), timeout)

    async def receive_async(self, timeout: float | None = None) -> Frame:
        """``receive`` for asyncio. Cancelling it loses no frame."""
        from ._asyncio import sleep_until_ready

        timeout = self._timeout if timeout is None else timeout
        deadline = Deadline(timeout)
        # A stream that always has a frame ready must not starve other tasks.
        await sleep_until_ready(None, False, 0)
        while not (found := _next([self], Deadline(0))) and not deadline.has_passed():
            descriptor, writable, wait = self._native.wait()
            longest = deadline.next_wait()
            await sleep_until_ready(
                descriptor, writable, longest if wait is None else min(wait, longest)
            )
        return self._frame_or_raise(found, timeout)

    def _frame_or_raise(
        self, found: tuple[int, Frame | None] | None, timeout: float | None
    ) -> Frame:
        if found is None:
            raise _timed_out([self], timeout)
        if found[1] is None:
            raise EndOfStreamError(f"the stream at {self._address!r} has ended")
        return found[1]

    def _frame(self, block: _native.Block, is_copy: bool, details: _native.Details) -> Frame:
        if is_copy:
            self._copies["window-full"] += 1
            if self._copies["window-full"] == 1:
                log(
                    "warning",
                    self._address,
                    "so many frames are being kept that more could stop the stream, so further "
                    "ones are copies; drop frames and their arrays sooner, or raise buffer_size",
                )
        return Frame(block, details, self._copies)

    def stats(self) -> SubscriberStats:
        """Its figures so far."""
        return SubscriberStats(copies=dict(self._copies), **self._native.stats())

    def close(self) -> None:
        """Leaves the publisher. Frames stay valid. A wait in another thread raises ValueError."""
        self._native.close()

    def __iter__(self) -> Subscriber:
        return self

    def __next__(self) -> Frame:
        try:
            return self.receive()
        except EndOfStreamError:
            raise StopIteration from None

    def __aiter__(self) -> Subscriber:
        return self

    async def __anext__(self) -> Frame:
        try:
            return await self.receive_async()
        except EndOfStreamError:
            raise StopAsyncIteration from None

    def __enter__(self) -> Subscriber:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Subscriber:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Subscriber at {self._address!r}>"


def _next(subscribers: Sequence[Subscriber], deadline: Deadline) -> tuple[int, Frame | None] | None:
    """Which subscriber has a frame, or None at the end of its stream, before the deadline."""
    natives = [subscriber._native for subscriber in subscribers]
    overdue = 0
    while True:
        item = _native.receive(natives, deadline.next_wait())
        if item:
            index, level, value = item
            if level is None:
                return index, value and subscribers[index]._frame(*value)
            log(level, subscribers[index].address, value)
        # A frame may be just behind some news, but a flood of news must not defeat the deadline.
        overdue += deadline.has_passed()
        if overdue > (64 if item else 0):
            return None


def _timed_out(subscribers: Sequence[Subscriber], timeout: float | None) -> TimedOutError:
    places = ", ".join(
        repr(it.address) + ("" if it.stats().connections else " (no publisher has appeared there)")
        for it in subscribers
    )
    return TimedOutError(f"no frame came within {timeout} s from {places}")


def batches(
    subscribers: Iterable[Subscriber], *, linger: float = 0.0, timeout: float | None = None
) -> Iterator[list[Frame | None]]:
    """Waits on many streams at once, until all have ended.

    Each batch has one place for each subscriber, with its next frame or None; never all None.

    Args:
        linger: Seconds to wait for the other streams once one has a frame.
        timeout: Seconds to wait for the first frame of each batch, in place of each subscriber's.
    """
    seconds("linger", linger)
    live = dict(enumerate(subscribers))
    size = len(live)
    while live:
        batch: list[Frame | None] = [None] * size
        awaited, deadline = list(live), Deadline(timeout)
        while awaited and (found := _next([live[place] for place in awaited], deadline)):
            place = awaited.pop(found[0])
            if found[1] is None:
                del live[place]
            elif not any(batch):
                deadline = Deadline(linger)
            batch[place] = found[1]
        if any(batch):
            yield batch
        elif live:
            raise _timed_out(list(live.values()), timeout)
