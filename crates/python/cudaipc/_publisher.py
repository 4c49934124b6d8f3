"""Sending pictures and tensors."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from . import _native, _types
from ._arrays import Frame, Loan
from ._common import SLICE, Deadline, catch_up, seconds, whole
from ._decoders import picture_of
from ._errors import TimedOutError
from ._libraries import described, handle_of, meet_pycuda

_NO_ROOM = "a lossless subscriber, or the GPU, had no room for a frame"
_LATEST_TIME = 2**64 - 2
if TYPE_CHECKING:
    # Python 3.8 cannot subscript these classes.
    Metas = Mapping[str, Mapping[str, Any] | Sequence[Mapping[str, Any]]]
_T = TypeVar("_T")
_publishers: weakref.WeakSet[Publisher] = weakref.WeakSet()


@dataclass(frozen=True)
class PeerStats:
    """A publisher's statistics for one subscriber."""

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
    """A publisher's statistics."""

    memory: str | None
    """The newest frame's kind of memory."""
    sent: int
    fenced: int
    """Frames that were announced while the GPU was still writing them."""
    dropped: int
    """Frames that subscribers missed, summed over all of them."""
    copies: dict[str, int]
    """Copies by reason: ``"send"`` for each array that was no loan, ``"requested"``, or
    ``"host-subscriber"`` for each frame that was downloaded for subscribers that cannot map it."""
    regions: int
    region_bytes: int
    subscribers: list[PeerStats]


class Publisher:
    """Sends pictures, tensors or other media to any number of subscribers.

    Args:
        address: The path of the socket to make, or ``@name``.
        format: A pixel format such as ``"RGB"``, to send video. None sends tensors, and
            frames that are ``like`` others in the format of those.
        width, height: The size of every picture. Without them, each has the size of its array.
        framerate: Frames a second. It goes into the caps, and times frames that have no ``pts``.
        caps: GStreamer caps. Those of ``video/x-raw`` add fields such as colorimetry to the
            pictures. Any others, such as ``audio/x-raw`` or ``video/x-h264``, send that media.
        tags: The stream's tags, such as ``{"title": "Front door"}``.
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
        caps: str | None = None,
        tags: Mapping[str, str | float] | None = None,
        delivery: Literal["latest", "lossless"] = "latest",
        stall_timeout: float | None = None,
        memory: Literal["auto", "mmap", "legacy", "pinned", "host"] = "auto",
        permissions: int | None = None,
        group: str | int | None = None,
    ) -> None:
        if (width is None) != (height is None):
            raise ValueError("width and height go together, and need a format")
        if framerate is not None and not 0.001 <= framerate <= 1_000_000:
            raise ValueError(f"framerate must be from 0.001 to 1000000, not {framerate!r}")
        self._address = os.fspath(address)
        self._default_device = "cpu" if str(memory).strip().lower() == "host" else "cuda"
        self._copies: Counter[str] = Counter()
        options = {
            "format": format,
            "size": None if width is None else (whole("width", width), whole("height", height)),
            "rate": Fraction(framerate or 0).limit_denominator(1001).as_integer_ratio(),
            "caps": None if caps is None else str(caps),
            "tags": tags,
            "delivery": delivery,
            "stall_timeout": seconds("stall_timeout", stall_timeout),
            "memory": memory,
            "permissions": None if permissions is None else oct(permissions),
            "group": None if group is None else str(group),
        }
        catch_up()
        self._native = _native.Publisher(self._address, options)
        _publishers.add(self)

    @property
    def address(self) -> str:
        return self._address

    def loan(
        self, shape: Sequence[int] | None = None, dtype: object = None, *, device: object = None
    ) -> Loan:
        """Shared memory to write the next frame into, so that ``send`` need not copy.

        Args:
            shape, dtype: Those of a tensor. A picture has the publisher's format and size.
            device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. The default is the first GPU, unless the
                publisher has ``memory="host"``.
        """
        tensor = None
        if shape is not None or dtype is not None:
            if shape is None or dtype is None:
                raise ValueError("use loan(shape, dtype) for a tensor, and loan() for a picture")
            tensor = _types.named(dtype), [whole("a length", it, 0, 2**63 - 1) for it in shape]
        gpu = _types.gpu_named(self._default_device if device is None else device)
        meet_pycuda()
        return Loan(self._native.loan(tensor, gpu), None, self._copies)

    def send(
        self,
        frame: Any,
        *,
        like: Frame | None = None,
        pts: int | None = None,
        dts: int | None = None,
        duration: int | None = None,
        key_frame: bool | None = None,
        metas: Metas | None = None,
        stream: object = None,
        timeout: float | None = None,
    ) -> int:
        """Publishes a frame, and returns its sequence number. It does not wait for the GPU.

        Args:
            frame: A loan, which is not copied. Or any DLPack or CUDA array, bytes, or for video a
                tuple of planes, which is copied once and may be overwritten once this returns.
                So is a GpuMat of OpenCV, and a frame of PyAV or PyNvVideoCodec.
            like: The frame that this one was made of, whose caps, times, flags, metas, tags and id
                it keeps. A received frame, or a copy of one, is like itself.
            pts, dts, duration: In nanoseconds.
            key_frame: False for encoded video that needs the buffers before it.
            metas: For each name, the fields of one meta or a list of those. They replace the metas
                of that name in ``like``.
            stream: The one CUDA stream that writes the frame, before and after this call. By
                default the frame is ordered with all of them.
            timeout: Seconds to wait for room in a lossless subscriber. None is for ever.
        """
        handle = None if stream is None else handle_of(stream)
        if pts is not None or dts is not None or duration is not None:
            for name, time in (("pts", pts), ("dts", dts), ("duration", duration)):
                whole(name, time, 0, _LATEST_TIME)
        if like is None and type(frame) is Frame:
            like = frame
        original = None
        if like is not None:
            replaced = [str(name) for name in metas] if isinstance(metas, Mapping) else []
            original = _block_of(like, "like"), replaced
        meet_pycuda()
        content: object
        if type(frame) is Loan:
            content = frame._block
        elif picture := picture_of(frame, handle):
            content = picture
            if like is None and pts is None:
                pts, duration = picture.pts, picture.duration if duration is None else duration
        else:
            content = _arrays(frame, handle)
        given = pts, dts, duration, None if key_frame is None else bool(key_frame)
        return self._wait(
            lambda wait: self._native.send(content, original, handle, given, metas, wait),
            timeout,
            _NO_ROOM,
        )

    def send_results(self, frame: Frame, metas: Metas, *, timeout: float | None = None) -> int:
        """Publishes what was found in a frame, with no pixels, and returns its sequence number.

        A subscriber that has this address in its ``results`` gets the metas on that very frame.

        Args:
            metas: As for ``send``, with boxes in the pixels of ``frame``. Send ``{}`` if nothing
                was found, so that the frame need not wait.
        """
        block = _block_of(frame, "the frame of a result")
        return self._wait(
            lambda wait: self._native.send_results(block, metas, wait), timeout, _NO_ROOM
        )

    def take_key_frame_request(self) -> bool:
        """Whether a subscriber needs a key frame now. It is true at most once a second."""
        return self._native.take_key_frame_request()

    def wait_for_subscribers(self, count: int = 1, timeout: float | None = None) -> None:
        """Waits until that many have joined, so that they get the very first frame."""
        whole("count", count, 0)
        failure = f"fewer than {count} subscribers joined"
        self._wait(lambda wait: self._native.wait_for_subscribers(count, wait), timeout, failure)

    def _wait(
        self, attempt: Callable[[float], _T | None], timeout: float | None, failure: str
    ) -> _T:
        deadline = Deadline(timeout)
        while True:
            outcome = attempt(min(deadline.left(), SLICE))
            catch_up()
            if outcome is not None:
                return outcome
            if deadline.has_passed():
                raise TimedOutError(f"{failure} at {self._address!r} within the timeout")

    def stats(self) -> PublisherStats:
        """Its statistics so far."""
        (memory, sent, fenced, dropped), copied, regions, size, peers = self._native.stats()
        copies, peers = dict(self._copies + Counter(dict(copied))), [PeerStats(*it) for it in peers]
        catch_up()
        return PublisherStats(memory, sent, fenced, dropped, copies, regions, size, peers)

    def fail(self, reason: object) -> None:
        """Tells the subscribers that the stream has failed, and why, and frees the address."""
        if isinstance(reason, BaseException):
            reason = ": ".join(filter(None, [type(reason).__name__, str(reason)]))
        self._native.fail(str(reason).encode(errors="replace").decode())
        self._native.close()

    def close(self, timeout: float | None = None) -> None:
        """Ends the stream and frees the address.

        It first waits until the GPU has written every frame and lossless subscribers have them all.
        """
        seconds("timeout", timeout)
        try:
            self._wait(self._native.finish, timeout, "the last frames were not delivered")
        finally:
            self._native.close()

    def __enter__(self) -> Publisher:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        if exception is None:
            self.close()
        elif isinstance(exception, SystemExit) and not exception.code:
            self._native.close()
        else:
            self.fail(exception)

    def __repr__(self) -> str:
        return f"<Publisher at {self._address!r}>"


def _block_of(frame: Frame, name: str) -> _native.Block:
    if not isinstance(frame, Frame):
        kind = type(frame).__name__
        raise TypeError(f"{name} must be a received frame or its copy(), not a {kind}")
    return frame._block


def _arrays(frame: Any, stream: int | None) -> list[object]:
    arrays: Sequence[Any] = [frame]
    if isinstance(frame, Frame) and frame.format is not None:
        arrays = frame.planes
    elif isinstance(frame, (tuple, list)) and frame:
        arrays = frame
    return [described(array, stream) for array in arrays]


@atexit.register
def _at_exit() -> None:
    """An exception that ends the program fails the publishers that are still open."""
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        for publisher in list(_publishers):
            publisher.fail(sys.last_value)
    catch_up()
    _native.prepare_for_exit()
