"""Sending pictures and tensors."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from . import _native, _types
from ._arrays import Frame, Loan
from ._common import Deadline, log, seconds, whole
from ._errors import TimedOutError
from ._sources import source_of
from ._streams import handle_of

_NO_ROOM = "a lossless subscriber, or the GPU, had no room for a frame"
_LATEST_TIME = 2**64 - 2


@dataclass(frozen=True)
class PeerStats:
    """A publisher's figures for one subscriber."""

    name: str
    pid: int
    uid: int
    delivery: str
    sent: int
    dropped: int
    held: int
    """Frames that it has on loan now."""
    latency: float
    """Seconds from publishing to delivery of the last frame that it reported on."""


@dataclass(frozen=True)
class PublisherStats:
    """A publisher's figures."""

    memory: str | None
    """The newest frame's kind of memory."""
    sent: int
    fenced: int
    """Frames that were announced while the GPU was still writing them."""
    dropped: int
    """Frames that subscribers missed, summed over all of them."""
    copies: dict[str, int]
    """Copies by reason: ``"send"`` for each array that was no loan, or ``"requested"``."""
    regions: int
    region_bytes: int
    subscribers: list[PeerStats]


class Publisher:
    """Sends pictures or tensors to any number of subscribers.

    Args:
        address: The path of the socket to make, or ``@name``.
        format: A pixel format such as ``"RGB"``, to send video. None sends tensors.
        width, height: The size of every picture. Without them, each has the size of its array.
        framerate: Frames a second. It goes into the caps, and times frames that have no ``pts``.
        delivery: ``"latest"`` never waits for a subscriber. ``"lossless"`` drops nothing.
        stall_timeout: Seconds that a lossless subscriber may hold us up before it gets ``latest``.
        memory: The kind of shared memory. ``"auto"`` keeps each frame on its own device.
        permissions, group: Who else may connect, such as ``0o660`` and ``"video"``.
    """

    def __init__(
        self,
        address: str | os.PathLike[str] = _native.DEFAULT_ADDRESS,
        *,
        format: str | None = None,
        width: int | None = None,
        height: int | None = None,
        framerate: float | Fraction | None = None,
        delivery: Literal["latest", "lossless"] = "latest",
        stall_timeout: float | None = None,
        memory: Literal["auto", "mmap", "legacy", "pinned", "host"] = "auto",
        permissions: int | None = None,
        group: str | int | None = None,
    ) -> None:
        if (width is None) != (height is None) or (width is not None and format is None):
            raise ValueError("width and height go together, and need a format")
        if framerate is not None and not 0.001 <= framerate <= 1_000_000:
            raise ValueError(f"framerate must be from 0.001 to 1000000, not {framerate!r}")
        self._address = os.fspath(address)
        self._format = format
        self._rate = Fraction(framerate or 0).limit_denominator(1001).as_integer_ratio()
        self._picture = None
        if format is not None:
            # This checks the format even where the size is still unknown.
            picture = self._video(format, whole("width", width) or 1, whole("height", height) or 1)
            self._picture = picture if width else None
        self._default_device = "cpu" if memory == "host" else "cuda"
        self._copies: Counter[str] = Counter()
        options = {
            "rate": self._rate,
            "delivery": delivery,
            "stall_timeout": seconds("stall_timeout", stall_timeout),
            "memory": memory,
            "permissions": None if permissions is None else oct(permissions),
            "group": None if group is None else str(group),
        }
        self._native = _native.Publisher(self._address, options)

    @property
    def address(self) -> str:
        return self._address

    def _video(self, format: str, width: int, height: int) -> _native.Shape:
        return _native.Shape.video(format, width, height, self._rate)

    def loan(
        self, shape: Sequence[int] | None = None, dtype: object = None, *, device: object = None
    ) -> Loan:
        """Shared memory to write the next frame into, so that ``send`` need not copy.

        Args:
            shape, dtype: Those of a tensor. A picture has the publisher's format and size.
            device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. The default is the first GPU, unless the
                publisher has ``memory="host"``.
        """
        if self._format is None and shape is not None and dtype is not None:
            lengths = [whole("a length", length, 0, 2**63 - 1) or 0 for length in shape]
            content = _native.Shape.tensor(lengths, _types.named(dtype))
        elif self._picture is not None and shape is None and dtype is None:
            content = self._picture
        else:
            raise ValueError(
                "use loan(shape, dtype) for a tensor, or loan() on a publisher that has a format, "
                "a width and a height"
            )
        gpu = _types.gpu_named(self._default_device if device is None else device)
        return Loan(self._native.lease(content, gpu), None, self._copies)

    def send(
        self,
        frame: Any,
        *,
        pts: int | None = None,
        duration: int | None = None,
        metas: Mapping[str, Mapping[str, Any] | Sequence[Mapping[str, Any]]] | None = None,
        stream: object = None,
        timeout: float | None = None,
    ) -> int:
        """Publishes a frame, and returns its sequence number. It does not wait for the GPU.

        Args:
            frame: A loan, which is not copied. Or any DLPack or CUDA array, or for video a tuple of
                planes, which is copied once and may be overwritten as soon as this returns.
            pts, duration: In nanoseconds.
            metas: For each name, the fields of one meta or a list of those.
            stream: The one CUDA stream that writes the frame, before and after this call. By
                default the frame is ordered with all of them.
            timeout: Seconds to wait for room in a lossless subscriber. None is for ever.
        """
        handle = None if stream is None else handle_of(stream)
        if pts is not None or duration is not None or timeout is not None:
            whole("pts", pts, 0, _LATEST_TIME)
            whole("duration", duration, 0, _LATEST_TIME)
            seconds("timeout", timeout)
        block, sources = (frame._block, []) if type(frame) is Loan else self._prepare(frame, handle)
        deadline = None
        while (sequence := self._native.send(block, sources, handle, pts, duration, metas)) is None:
            deadline = deadline or Deadline(timeout)
            self._wait(self._native.wait_for_room, deadline, _NO_ROOM)
        self._log_notices()
        return sequence

    def _prepare(
        self, frame: Any, stream: int | None
    ) -> tuple[_native.Block, list[_native.Source]]:
        arrays: Sequence[Any] = [frame]
        if self._format is not None and isinstance(frame, Frame) and frame.format is not None:
            arrays = frame.planes
        elif self._format is not None and isinstance(frame, (tuple, list)) and frame:
            arrays = frame
        sources = [source_of(it, lambda gpu: stream or self._native.stream(gpu)) for it in arrays]
        first = sources[0]
        if any(source.gpu != first.gpu for source in sources):
            raise ValueError("the planes of a frame must be on one device")
        if self._format is None:
            content = _native.Shape.tensor(first.shape, first.data_type)
        elif self._picture is None:
            width, height = _native.Shape.size_of(self._format, first)
            content = self._video(self._format, width, height)
        else:
            content = self._picture
        return self._native.lease(content, first.gpu), sources

    def wait_for_subscribers(self, count: int = 1, timeout: float | None = None) -> None:
        """Waits until that many have joined, so that they get the very first frame."""
        whole("count", count, 0)
        self._wait(
            lambda wait: self._native.wait_for_subscribers(count, wait),
            Deadline(timeout),
            f"fewer than {count} subscribers joined",
        )

    def _wait(self, attempt: Callable[[float], bool], deadline: Deadline, failure: str) -> None:
        while True:
            self._log_notices()
            if attempt(deadline.next_wait()):
                return
            if deadline.has_passed():
                raise TimedOutError(f"{failure} at {self._address!r} within the timeout")

    def _log_notices(self) -> None:
        for level, message in self._native.notices():
            log(level, self._address, message)

    def stats(self) -> PublisherStats:
        """Its figures so far."""
        stats = self._native.stats()
        stats["copies"] = dict(self._copies + Counter(send=stats["copies"]))
        stats["subscribers"] = [PeerStats(**peer) for peer in stats["subscribers"]]
        return PublisherStats(**stats)

    def close(self, timeout: float | None = None) -> None:
        """Ends the stream and frees the address.

        It first waits until the GPU has written every frame and lossless subscribers have them all.
        """
        deadline = Deadline(timeout)
        try:
            if self._native.is_open:
                self._wait(self._native.finish, deadline, "the last frames were not delivered")
        finally:
            self._native.close()

    def __enter__(self) -> Publisher:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        # After an exception the stream has not ended, so subscribers wait for the next publisher.
        if failure is None:
            self.close()
        else:
            self._native.close()

    def __repr__(self) -> str:
        return f"<Publisher at {self._address!r}>"
