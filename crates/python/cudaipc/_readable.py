"""Having an event loop watch one of the core's descriptors, which on Windows is an event."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

if sys.platform != "win32":

    @contextmanager
    def when_readable(descriptor: int, wake: Callable[[], object]) -> Iterator[None]:
        """Has the running loop call `wake` once the descriptor is readable."""
        loop = asyncio.get_running_loop()
        loop.add_reader(descriptor, wake)
        try:
            yield
        finally:
            loop.remove_reader(descriptor)

else:
    import ctypes
    from contextlib import suppress
    from ctypes.wintypes import BOOLEAN, HANDLE, LPVOID, ULONG

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _Callback = ctypes.WINFUNCTYPE(None, LPVOID, BOOLEAN)
    _FOREVER, _ONLY_ONCE, _AFTER_ITS_CALLBACK = ULONG(0xFFFFFFFF), ULONG(8), HANDLE(-1)

    @contextmanager
    def when_readable(descriptor: int, wake: Callable[[], object]) -> Iterator[None]:
        """Has the running loop call `wake` once the event is set.

        No loop has a public way to watch an event, so the system's thread pool does.
        """
        loop, wait = asyncio.get_running_loop(), HANDLE()

        def pass_on(_context: object, _timed_out: object) -> None:
            with suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(wake)

        callback = _Callback(pass_on)
        if not _kernel.RegisterWaitForSingleObject(
            ctypes.byref(wait), HANDLE(descriptor), callback, None, _FOREVER, _ONLY_ONCE
        ):
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            yield
        finally:
            _kernel.UnregisterWaitEx(wait, _AFTER_ITS_CALLBACK)
