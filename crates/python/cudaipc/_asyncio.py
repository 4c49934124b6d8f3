"""Waiting in an event loop. It is imported on first use, since asyncio is slow to import."""

from __future__ import annotations

import asyncio
import os


async def sleep_until_ready(descriptor: int | None, writable: bool, timeout: float) -> None:
    """Sleeps until the descriptor is ready or the time is up, and closes the descriptor."""
    if descriptor is None:
        return await asyncio.sleep(timeout)
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    timer = loop.call_later(timeout, ready.set)
    try:
        loop.add_reader(descriptor, ready.set)
        if writable:
            loop.add_writer(descriptor, ready.set)
        await ready.wait()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)
        loop.remove_writer(descriptor)
        os.close(descriptor)
