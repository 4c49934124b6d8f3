"""Receiving frames, in threads and in an event loop."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakSet

from . import _native
from ._arrays import Frame
from ._common import Deadline, catch_up, seconds, whole
from ._errors import EndOfStreamError, TimedOutError
from ._libraries import handle_of, meet_pycuda

AT_ONCE = Deadline(0)


@dataclass(frozen=True)
class SubscriberStats:
    """A subscriber's statistics, over all of its connections."""

    memory: str | None
    """The newest frame's kind of memory."""
    received: int
    dropped: int
    copies: dict[str, int]
    """Copies by reason: ``"requested"``, ``"convert"``, or ``"window-full"`` if many are kept."""
    regions_mapped: int
    connections: int
    latency: float
    """Seconds from publishing to delivery of the newest frame."""
    gpu_waits: int = 0
    """With ``wait_on="gpu"``, the frames that were handed over while still being written."""
    cpu_waits: int = 0
    """Those that the CPU waited for all the same, since the GPU could not be made to."""
    incomplete: int = 0
    """Those whose write was given up."""
    results_joined: int = 0
    """Results that were put on their frames."""
    results_late: int = 0
    """Results that came after their frames had gone on."""
    results_unmatched: int = 0
    """Results of frames that this subscriber did not get."""
    results_missing: int = 0
    """Frames that went on with no result of their own, for each stream of results."""


class Subscriber:
    """Receives the frames of whichever publisher is at ``address``, now or later.

    Iterate over it, with ``for`` or ``async for``, until the stream ends. Frames are read-only.

    Args:
        address: The path of the publisher's socket, or ``@name``.
        format, width, height: The pictures to get. Any others are converted here, which is a copy.
        device: The GPU to get frames on, as ``"cuda:1"`` or ``1``. Those that are elsewhere are
            copied there. None leaves them where they are.
        max_rate: The most frames a second. They are evenly spaced, and the others are no drops.
        media: ``"video"`` takes pictures and tensors. ``"any"`` also takes audio, as arrays of
            samples by channels, and encoded video or any other buffers, as bytes.
        results: Where ``Publisher.send_results`` sends metas, which are put on their frames. It is
            a list of addresses, or text with commas between them.
        results_timeout: The most seconds that a frame waits for them. None is for ever.
        results_hold: Whether a frame that has no result of its own gets the last one.
        delivery: ``"lossless"`` takes every frame if the publisher offers that. ``"latest"`` never
            holds the publisher up.
        timeout: Seconds to wait for each frame. None is for ever.
        reconnect: Whether to wait for the next publisher when one goes away.
        ignore_eos: Whether to carry on past the end of a stream, as for a publisher that loops.
        connection_timeout: Seconds to wait for a publisher, each time. None is for ever.
        buffer_size: The most frames on loan. With three quarters of them kept, copies follow.
        streams: The only CUDA streams that read the frames. None means any.
        trusted_users: Other users whose frames to take, between commas, or ``"*"``.
        busy_poll: Seconds to spin for a frame before sleeping.
        wait_on: With ``"gpu"``, a frame that is still being written is handed over at once, and the
            GPU work that is queued after that waits for it. That is sooner on a busy GPU.
        name: What the publisher calls this subscriber.
    """

    def __init__(
        self,
        address: str | os.PathLike[str] = _native.DEFAULT_ADDRESS,
        *,
        format: str | None = None,
        width: int | None = None,
        height: int | None = None,
        device: object = None,
        max_rate: float | None = None,
        media: Literal["video", "any"] = "video",
        results: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
        results_timeout: float | None = 0.2,
        results_hold: bool = False,
        delivery: Literal["latest", "lossless"] = "lossless",
        timeout: float | None = None,
        reconnect: bool = True,
        ignore_eos: bool = False,
        connection_timeout: float | None = None,
        buffer_size: int = 16,
        streams: Iterable[object] | None = None,
        trusted_users: str = "",
        busy_poll: float = 0.0,
        wait_on: Literal["cpu", "gpu"] = "cpu",
        name: str | None = None,
    ) -> None:
        self._address = os.fspath(address)
        self._timeout = seconds("timeout", timeout)
        self._copies: Counter[str] = Counter()
        kept = None if streams is None else tuple(streams)
        if isinstance(results, str):
            results = filter(None, map(str.strip, results.split(",")))
        elif isinstance(results, os.PathLike):
            results = [results]
        options = {
            "format": format,
            "width": whole("width", width),
            "height": whole("height", height),
            # A device of CuPy or Numba has its number in `id`.
            "device": None if device is None else str(getattr(device, "id", device)),
            "max_rate": max_rate,
            "media": media,
            "results": [os.fspath(it) for it in results or ()],
            "results_timeout": seconds("results_timeout", results_timeout),
            "results_hold": bool(results_hold),
            "delivery": delivery,
            "buffer_size": whole("buffer_size", buffer_size),
            "reconnect": bool(reconnect),
            "ignore_eos": bool(ignore_eos),
            "connection_timeout": seconds("connection_timeout", connection_timeout),
            "trusted_users": trusted_users,
            "busy_poll": seconds("busy_poll", busy_poll),
            "wait_on": wait_on,
            "name": name,
            "streams": None if kept is None else ([handle_of(it) for it in kept], kept),
        }
        catch_up()
        meet_pycuda()
        self._native = _native.Subscriber(self._address, options)
        self._busy_poll = busy_poll
        # One reader, which is a thread or a task, has its turn at a time.
        self._turn = threading.Lock()
        # The readers of this stream, and those of the last who have yet to be told of its end.
        self._readers: WeakSet[object] = WeakSet()
        self._untold: WeakSet[object] | None = None
        # These wake those who watch the socket, which may have changed when a reader leaves.
        self._sleepers: set[Callable[[], object]] = set()

    @property
    def address(self) -> str:
        """Where it reads from. Setting it switches to that stream, and frames stay valid."""
        return self._address

    @address.setter
    def address(self, address: str | os.PathLike[str]) -> None:
        self._native.set_address(os.fspath(address))
        self._address, self._untold = os.fspath(address), None
        self._leave()

    def request_key_frame(self) -> None:
        """Asks the publisher of encoded video for a key frame. One is asked for after any gap."""
        self._native.request_key_frame()

    def receive(self, timeout: float | None = None) -> Frame:
        """The next frame. ``timeout`` replaces the subscriber's own; 0 only looks.

        Raises:
            EndOfStreamError: The stream has ended. Another may follow.
            TimedOutError: No frame came in time.
        """
        timeout = self._timeout if timeout is None else timeout
        reader, deadline = threading.current_thread(), Deadline(timeout)
        try:
            while (found := self._look(reader, deadline)) is None and not deadline.has_passed():
                catch_up()
        finally:
            self._leave()
        return found or self._raise(found, timeout, EndOfStreamError)

    def receive_async(self, timeout: float | None = None) -> Coroutine[Any, Any, Frame]:
        """``receive`` for asyncio. Cancelling it loses no frame."""
        return self._receive_async(timeout, _caller(), EndOfStreamError)

    async def _receive_async(
        self, timeout: float | None, reader: object, end: type[Exception]
    ) -> Frame:
        import asyncio

        from ._asyncio import sleep_until_ready

        timeout = self._timeout if timeout is None else timeout
        deadline = Deadline(timeout)
        # A stream that always has a frame ready must not starve other tasks.
        await asyncio.sleep(0)
        try:
            while (found := self._look(reader, AT_ONCE)) is None and not deadline.has_passed():
                catch_up()
                await sleep_until_ready(self._native, self._sleepers, deadline.left())
        finally:
            self._leave()
        return found or self._raise(found, timeout, end)

    def _look(self, reader: object, deadline: Deadline) -> Frame | Literal[False] | None:
        """A frame, False at the end of the stream, or None, which may come before the deadline."""
        self._readers.add(reader)
        if not self._turn.acquire(False):
            self._native.check()
            if not self._turn.acquire(True, deadline.next_wait()):
                return None
        try:
            if self._untold is not None and reader in self._untold:
                self._untold.remove(reader)
                return False
            meet_pycuda()
            found = self._native.receive(0.0 if deadline is AT_ONCE else deadline.next_wait())
            if found is False:
                self._untold, self._readers = self._readers, WeakSet()
                self._untold.discard(reader)
            if not found:
                return found
            self._untold = None
            return Frame(found[0], found[1], self._copies)
        finally:
            self._turn.release()

    def _leave(self) -> None:
        for wake in tuple(self._sleepers):
            wake()
        catch_up()

    def _raise(self, found: object, timeout: float | None, end: type[Exception]) -> Frame:
        if found is None:
            raise timed_out([self], timeout)
        raise end(f"the stream at {self._address!r} has ended")

    def stats(self) -> SubscriberStats:
        """Its statistics so far."""
        (memory, received, dropped), copies, rest, results = self._native.stats()
        copies = dict(copies, **self._copies)
        return SubscriberStats(memory, received, dropped, copies, *rest, *results)

    def close(self) -> None:
        """Leaves the publisher. Frames stay valid. A wait in another thread raises ValueError."""
        self._native.close()
        catch_up()

    def __iter__(self) -> Subscriber:
        return self

    def __next__(self) -> Frame:
        try:
            return self.receive()
        except EndOfStreamError:
            raise StopIteration from None

    def __aiter__(self) -> Subscriber:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Frame]:
        return self._receive_async(None, _caller(), StopAsyncIteration)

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


def _caller() -> object:
    """The task or thread that asks for a frame. ``wait_for`` may await it in a task of its own."""
    import asyncio

    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


def timed_out(subscribers: Sequence[Subscriber], timeout: float | None) -> TimedOutError:
    places = ", ".join(
        repr(it.address) + ("" if it.stats().connections else " (no publisher has appeared there)")
        for it in subscribers
    )
    return TimedOutError(f"no frame came within {timeout} s from {places}")
