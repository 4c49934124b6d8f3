"""A stream in the place of OpenCV's ``VideoCapture``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ._arrays import Frame
from ._common import log
from ._converter import Converter
from ._errors import EndOfStreamError, Error, TimedOutError
from ._subscriber import Subscriber

# OpenCV's numbers for its CAP_PROP_ properties.
_POS_MSEC, _POS_FRAMES, _WIDTH, _HEIGHT, _FPS, _OPEN_TIMEOUT, _READ_TIMEOUT = 0, 1, 3, 4, 5, 53, 54


class VideoCapture:
    """Reads a stream as ``cv2.VideoCapture`` reads a camera: as writable BGR arrays of NumPy.

    As there, a failure gives False, and its cause goes to the log. Opening waits for the first
    frame, and reading for the next, for at most 30 s.

    Args:
        address: The path of the publisher's socket, or ``@name``. OpenCV calls it ``filename``.
        apiPreference: It has no effect.
        params: Properties to ``set`` first, each followed by its value.
        options: Those of a ``Subscriber``, such as ``max_rate``.
    """

    def __init__(
        self,
        address: str | os.PathLike[str] | None = None,
        apiPreference: int = 0,
        params: Sequence[float] = (),
        **options: Any,
    ) -> None:
        address = options.pop("filename", address)
        self._options = options
        timeout = options.get("timeout", 30)
        self._timeouts = dict.fromkeys((_OPEN_TIMEOUT, _READ_TIMEOUT), timeout)
        self._wanted: dict[str, Any] = {}
        self._converter = Converter(format="BGR", layout="hwc")
        self._frames: Subscriber | None = None
        self._frame: Frame | None = None
        # The size and the rate, which outlast the frames, as they do the end of a file.
        self._size: dict[int, int] = {}
        self._rate = 0.0
        self._is_measured = False
        # Opening has received the frame that the next grab gives.
        self._is_ahead = self._has_ended = False
        self._count = 0
        if address is not None:
            self.open(address, apiPreference, params)

    def open(
        self, address: str | os.PathLike[str], apiPreference: int = 0, params: Sequence[float] = ()
    ) -> bool:
        """Leaves any stream, and waits for the first frame at the address."""
        if isinstance(address, int):
            raise TypeError(f'give the address of a stream, such as "/tmp/cam0", not {address}')
        self.release()
        for name, value in zip(params[::2], params[1::2]):
            self.set(int(name), value)
        self._frames = Subscriber(address, **self._options)
        self._is_ahead = self._receive(self._timeouts[_OPEN_TIMEOUT])
        if not self._is_ahead or not self.retrieve()[0]:
            self.release()
        return self.isOpened()

    def isOpened(self) -> bool:
        """Whether it has been opened, and not released."""
        return self._frames is not None

    def _receive(self, timeout: float | None) -> bool:
        frames, self._frame = self._frames, None
        if frames is None:
            return False
        try:
            self._frame, self._has_ended = frames.receive(0 if self._has_ended else timeout), False
        except EndOfStreamError:
            self._has_ended = True
        except Error as error:
            if not (self._has_ended and isinstance(error, TimedOutError)):
                log.warning("cudaipc %r: %s", frames.address, error)
        except ValueError:
            # Another thread may have released it.
            if self._frames is frames:
                raise
        if (frame := self._frame) is None:
            return False
        self._rate, self._is_measured = frame._block.frame_rate or 0.0, False
        # A subscriber's max_rate shows only in the duration.
        if frame.duration and (not self._rate or self._options.get("max_rate")):
            self._rate = 1e9 / frame.duration
        return True

    def grab(self) -> bool:
        """Takes the next frame, and does not convert it. After the stream's end it only looks."""
        found = self._is_ahead or self._receive(self._timeouts[_READ_TIMEOUT])
        self._is_ahead = False
        self._count += found
        return found

    def retrieve(self, image: Any = None, flag: int = 0) -> tuple[bool, Any]:
        """The grabbed frame as height x width x 3 bytes, in ``image`` if that is such an array."""
        import numpy

        if (frame := self._frame) is None:
            return False, None
        try:
            batch = self._converter(frame)
            pixels = numpy.asarray(batch if batch.device == "cpu" else batch.copy("cpu"))[0]
        except (Error, ValueError) as error:
            log.warning("cudaipc %r: %s", frame.address, error)
            return False, None
        self._size = {_HEIGHT: pixels.shape[0], _WIDTH: pixels.shape[1]}
        self._is_measured = True
        if getattr(image, "shape", None) != pixels.shape or image.dtype != pixels.dtype:
            return True, pixels
        image[...] = pixels
        return True, image

    def read(self, image: Any = None) -> tuple[bool, Any]:
        """``grab`` and ``retrieve``."""
        return self.retrieve(image) if self.grab() else (False, None)

    @property
    def frame(self) -> Frame | None:
        """The grabbed frame itself, which has the id and the metas."""
        return self._frame

    def get(self, propId: int) -> float:
        """The size, ``CAP_PROP_FPS``, a position or a time-out. Anything else is 0."""
        if propId in self._timeouts:
            return 1000.0 * (self._timeouts[propId] or 0)
        if propId == _POS_FRAMES:
            return float(self._count)
        if propId == _POS_MSEC:
            return 0.0 if (frame := self._frame) is None else (frame.pts or 0) / 1e6
        if propId == _FPS:
            return self._rate
        if propId in (_WIDTH, _HEIGHT) and not self._is_measured:
            self.retrieve()
        return float(self._size.get(propId, 0))

    def set(self, propId: int, value: float) -> bool:
        """Sets the width or height to scale to, or a time-out. Anything else gives False."""
        if propId in self._timeouts and value > 0:
            self._timeouts[propId] = value / 1000
        elif propId in (_WIDTH, _HEIGHT) and value >= 1:
            wanted = {**self._wanted, "width" if propId == _WIDTH else "height": int(value)}
            self._converter = Converter(format="BGR", layout="hwc", **wanted)
            self._wanted, self._is_measured = wanted, False
        else:
            return False
        return True

    def getBackendName(self) -> str:
        return "CUDAIPC"

    def release(self) -> None:
        """Leaves the stream. Arrays stay valid, and a read in another thread gives False."""
        frames, self._frames, self._frame = self._frames, None, None
        self._is_ahead, self._has_ended, self._count, self._size = False, False, 0, {}
        self._rate = 0.0
        if frames is not None:
            frames.close()

    def __enter__(self) -> VideoCapture:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
