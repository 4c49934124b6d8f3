"""What the tests share. No wait here is without a limit."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

PATIENCE = 60
ROOT = Path(__file__).resolve().parents[3]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.002)


def join(publisher, subscriber):
    """Connects a subscriber in this thread: it only talks while it is being called."""
    before = len(publisher.stats().subscribers)

    def has_joined():
        try:
            subscriber.receive(timeout=0)
        except TimeoutError:
            return len(publisher.stats().subscribers) > before and subscriber.stats().connections
        raise AssertionError("a frame came before any was sent")

    wait_until(has_joined)
    return subscriber


def held(publisher):
    return sum(peer.held for peer in publisher.stats().subscribers)


def open_descriptors():
    if sys.platform != "win32":
        return len(os.listdir("/proc/self/fd"))
    is_open, flags = ctypes.windll.kernel32.GetHandleInformation, ctypes.byref(ctypes.c_ulong())
    return sum(is_open(ctypes.c_void_p(handle), flags) for handle in range(4, 8192, 4))


def python_command(function, *arguments):
    """The command that calls a function of a test module in a new interpreter."""
    module, name = function.__module__, function.__name__
    path = f"import sys; sys.path.insert(0, {os.path.dirname(__file__)!r})"
    return [sys.executable, "-c", f"{path}; import {module}; {module}.{name}(*{arguments!r})"]


def output_of(process):
    """What a process printed, once it has succeeded."""
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    return output


def has_element(name):
    try:
        command = [shutil.which("gst-inspect-1.0") or "gst-inspect-1.0", name]
        return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0
    except FileNotFoundError:
        return False


class Driver:
    """The driver API in the primary context, which is what PyCUDA wraps."""

    def __init__(self):
        name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
        self._library = ctypes.CDLL(name, winmode=0)  # With that, Windows looks on PATH too.
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name, *arguments):
        arguments = [ctypes.c_uint64(it) if isinstance(it, int) else it for it in arguments]
        assert getattr(self._library, name)(*arguments) == 0, name

    def read(self, pointer, size):
        into = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", into, pointer, size)
        return into.raw

    def write(self, pointer, data):
        self.call("cuMemcpyHtoD_v2", pointer, data, len(data))

    def stream(self):
        stream = ctypes.c_void_p()
        self.call("cuStreamCreate", ctypes.byref(stream), 1)
        return stream.value

    def allocate(self, size):
        pointer = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(pointer), size)
        return pointer.value
