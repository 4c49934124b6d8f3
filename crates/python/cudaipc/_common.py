"""What both ends need: checked arguments, deadlines and the log."""

from __future__ import annotations

import logging
import math
import operator
import time

_log = logging.getLogger("cudaipc")
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}

# The longest that a native call waits, and so the longest that a signal does.
_SLICE = 0.1


def log(level: str, address: str, message: str) -> None:
    _log.log(_LEVELS[level], "cudaipc %r: %s", address, message)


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

    def next_wait(self) -> float:
        return max(0.0, min(_SLICE, self._at - time.monotonic()))

    def has_passed(self) -> bool:
        return time.monotonic() >= self._at
