import contextlib
import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import PATIENCE, has_element, join, python_command

import cudaipc


@functools.cache
def why_no_gpu():
    with tempfile.TemporaryDirectory() as directory, cudaipc.Publisher(f"{directory}/s") as probe:
        try:
            probe.loan((1,), "uint8", device="cuda")
        except cudaipc.CudaError as error:
            return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(f"needs a GPU: {why_no_gpu()}")


@pytest.fixture
def address():
    # pytest's own directories are too long for a socket.
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, "cam").as_posix()  # A launch line drops backslashes.


@pytest.fixture
def pair(address):
    """Makes a lossless publisher, and a subscriber that has joined it."""
    with contextlib.ExitStack() as stack:

        def make(at=address, subscriber=None, **options):
            publisher = cudaipc.Publisher(at, **{"delivery": "lossless", **options})
            stack.enter_context(publisher)
            frames = cudaipc.Subscriber(at, **{"timeout": PATIENCE, **(subscriber or {})})
            return publisher, join(publisher, stack.enter_context(frames))

        yield make


@pytest.fixture
def frame_of(pair, address):
    """Gives the frame that a picture arrives as."""
    pairs = {}

    def make(picture, format="RGB", memory="auto", **options):
        if (format, memory) not in pairs:
            at = f"{address}{format}{memory}"
            pairs[format, memory] = pair(at, format=format, memory=memory)
        publisher, frames = pairs[format, memory]
        publisher.send(picture, **options)
        return frames.receive()

    return make


@pytest.fixture
def start():
    """Starts a command, or a function of a test module, in a process that ends with the test."""
    processes = []

    def launch(what, *arguments, **options):
        command = python_command(what, *arguments) if callable(what) else what
        command = [shutil.which(command[0]) or command[0], *command[1:]]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def launch(start):
    """Starts a GStreamer pipeline."""
    if not has_element("rscudaipcsink"):
        pytest.skip("needs gst-launch-1.0, and the plugin on GST_PLUGIN_PATH")
    return lambda pipeline: start(["gst-launch-1.0", "-q", *pipeline.split()])
