"""Waiting in an event loop. It is imported on first use, since asyncio is slow to import."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from . import _native
from ._readable import when_readable


async def sleep_until_ready(
    subscriber: _native.Subscriber, sleepers: set[Callable[[], object]], timeout: float
) -> None:
    """Sleeps until the subscriber is worth a look, or the time is up."""
    loop, ready, selector = asyncio.get_running_loop(), asyncio.Event(), _native.Selector()

    def wake() -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(ready.set)

    selector.watch(0, subscriber)
    descriptor, until_due = selector.wait()
    timer = loop.call_later(min(timeout, until_due), ready.set)
    try:
        sleepers.add(wake)
        with when_readable(descriptor, ready.set):
            await ready.wait()
    finally:
        timer.cancel()
        sleepers.discard(wake)
        del selector  # A traceback would keep its descriptor open.
