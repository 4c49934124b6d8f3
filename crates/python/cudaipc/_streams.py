"""Finding the streams in folders."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._common import catch_up, seconds
from ._publisher import PeerStats


@dataclass(frozen=True)
class Stream:
    """A live stream, as its publisher describes it. It can be given wherever an address can."""

    address: str
    state: str
    """``"flowing"``, ``"waiting-for-subscribers"``, ``"paused"``, ``"no-frames"``, ``"held-up"``,
    ``"ended"``, ``"failed"`` or ``"unknown"``."""
    cause: str
    """The state in words, such as who holds the stream up, or why the state is unknown."""
    format: str | None
    """The newest frame's caps, or its type and shape, as text to show."""
    memory: str | None
    rate: float | None
    """The recent frames a second."""
    frame_age: float | None
    """Seconds since the newest frame was published."""
    subscribers: list[PeerStats]

    def __fspath__(self) -> str:
        return self.address


def streams(
    *folders: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    timeout: float | None = 1.0,
) -> list[Stream]:
    """The live streams, in the order of their addresses. It never subscribes.

    Args:
        folders: Folders, patterns such as ``"/run/site/cam*"``, or lists of them. With none, those
            in ``CUDAIPC_PATH``, or else the folder of the default address.
        timeout: Seconds to wait for the answers. A publisher that gives none is ``"unknown"``.
    """
    seconds("timeout", timeout)
    lists = ([it] if isinstance(it, (str, os.PathLike)) else it for it in folders)
    paths = [os.path.expanduser(it) for each in lists for it in each]
    if folders and not paths:
        return []
    found = _native.streams(paths, math.inf if timeout is None else timeout)
    catch_up()
    rows: list[Any] = [(*it, [PeerStats(*peer) for peer in peers]) for it, peers in found]
    return [Stream(*row) for row in rows]
