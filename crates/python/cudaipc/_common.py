"""What both ends need: checked arguments, deadlines and the log."""

from __future__ import annotations

import logging
import math
import operator
import threading
import time

from . import _native

log = logging.getLogger("cudaipc")

# The longest that a native call waits while a signal or a log record may be waiting for it.
SLICE = 0.1


def catch_up() -> None:
    """Logs what the native code has to say, and tells it which levels are wanted."""
    for level, message in _native.catch_up(log.getEffectiveLevel()):
        log.log(level, "cudaipc %s", message)


def seconds(name: str, value: float | None) -> float | None:
    if value is not None and not value >= 0:
        raise ValueError(f"{name} must be 0 or more seconds, not {value!r}")
    return value


def whole(name: str, value: int | None, least: int = 1, most: int = 2**31 - 1) -> int | None:
    if value is not None and not least <= operator.index(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value!r}")
    return value


class Deadline:
    __slots__ = ("_at",)

    def __init__(self, timeout: float | None) -> None:
        timeout = seconds("timeout", timeout)
        self._at = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float:
        return max(0.0, min(self._at - time.monotonic(), 86400.0))

    def next_wait(self) -> float:
        """Only the main thread handles signals, so any other may sleep on."""
        is_main = threading.current_thread() is threading.main_thread()
        return min(self.left(), SLICE if is_main or log.isEnabledFor(logging.DEBUG) else math.inf)

    def has_passed(self) -> bool:
        return time.monotonic() >= self._at
