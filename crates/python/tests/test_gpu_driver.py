"""GPU memory through the driver API alone, by pointer and pitch."""

import ctypes
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import PATIENCE, Driver, held, output_of, wait_until

import cudaipc

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("memory", ["mmap", "legacy", "pinned"])
def test_planes_are_written_and_read_by_pointer_and_pitch(pair, memory):
    driver = Driver()
    publisher, frames = pair(format="NV12", width=6, height=4, memory=memory)
    loan = publisher.loan()
    for index, plane in enumerate(loan.planes):
        for row in range(plane.shape[0]):
            driver.write(plane.pointer + row * plane.pitch, bytes([10 * index + row] * 6))
    publisher.send(loan)
    frame = frames.receive()
    assert (frame.device, frame.memory) == ("cuda:0", memory) and frame.pitch > 6
    assert driver.read(frame.planes[1].pointer + frame.planes[1].pitch, 6) == bytes([11] * 6)
    assert np.asarray(frame.copy("cpu").planes[0])[:, 5].tolist() == [0, 1, 2, 3]
    assert driver.read(frame.copy().planes[1].pointer, 12) == bytes([10] * 6 + [11] * 6)
    del frame
    wait_until(lambda: held(publisher) == 0)


@pytest.mark.parametrize("memory", ["auto", "host"])
def test_a_pitched_cuda_array_is_sent(pair, memory):
    driver = Driver()
    pointer = driver.allocate(64)
    driver.write(pointer, bytes(range(64)))
    interface = {
        "shape": (2, 3),
        "strides": (16, 1),
        "typestr": "|u1",
        "data": (pointer + 1, False),
    }
    publisher, frames = pair(memory=memory)
    publisher.send(type("Pitched", (), {"__cuda_array_interface__": interface})())
    driver.write(pointer, bytes(64))
    assert np.asarray(frames.receive().copy("cpu")).tolist() == [[1, 2, 3], [17, 18, 19]]


def test_host_views_go_to_the_gpu_and_any_number_may_be_kept(pair):
    publisher, frames = pair(memory="mmap")
    views = [np.arange(24).reshape(2, 3, 4).T[::-1] + number for number in range(50)]
    kept = []
    for view in views:
        publisher.send(view)
        kept.append(frames.receive())
    assert all(np.array_equal(frame.copy("cpu"), view) for frame, view in zip(kept, views))
    assert (kept[-1].device, frames.stats().copies["window-full"]) == ("cuda:0", 38)
    with pytest.raises(BufferError, match="on the GPU"):
        np.asarray(kept[0])


def exit_with_everything_open(address):
    global publisher, frames, kept
    publisher = cudaipc.Publisher(address, memory="mmap")
    publisher.send(np.zeros(4))
    frames = cudaipc.Subscriber(address, timeout=PATIENCE)
    frame = frames.receive()
    kept = [it.__dlpack__() for it in (frame, frame.copy(), publisher.loan((4,), "uint8"))]


def test_a_program_may_exit_with_everything_open(address, start):
    process = start(exit_with_everything_open, address, stderr=subprocess.STDOUT)
    assert output_of(process) == b""


def write_slowly(address):
    """Sends a frame for each line of input, whose write takes that many microseconds."""
    driver = Driver()
    stream = driver.stream()
    with cudaipc.Publisher(address, delivery="lossless") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for level, delay in enumerate(sys.stdin, 1):
            loan = publisher.loan((64,), "uint8")
            driver.call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, int(delay))
            driver.call("cuMemsetD8Async", loan.pointer, level, 64, stream)
            publisher.send(loan, stream=stream)


def test_with_wait_on_gpu_the_cpu_waits_for_streams_that_were_not_named(address, start):
    driver = Driver()
    named, other = driver.stream(), driver.stream()
    producer = start(write_slowly, address, stdin=subprocess.PIPE, bufsize=0)
    frames = cudaipc.Subscriber(address, timeout=PATIENCE, wait_on="gpu", streams=[named])

    def receive(delay):
        producer.stdin.write(b"%d\n" % delay)
        return frames.receive()

    with producer.stdin, frames:
        receive(0).wait_until_complete()
        frame = receive(700_000)
        assert driver.read(frame.__cuda_array_interface__["data"][0], 1) == b"\2"
        frame = receive(700_000)
        frame.planes[0].__dlpack__(stream=other)
        assert (driver.read(frame.pointer, 1), frames.stats().cpu_waits) == (b"\3", 2)

        frame = receive(PATIENCE * 1_000_000)
        frame.__dlpack__(stream=named)
        assert frames.stats().cpu_waits == 2
        producer.kill()
        copy = frame.copy("cpu")
        for it in (frame, copy, copy.copy(), pickle.loads(pickle.dumps(copy))):
            assert not it.wait_until_complete()


def test_a_context_of_pycudas_is_waited_for(pair, monkeypatch):
    """It has a stand-in for PyCUDA, so that it runs where that is not installed."""
    driver, context = Driver(), ctypes.c_void_p()
    driver.call("cuCtxCreate_v2", ctypes.byref(context), 0, 0)
    current = SimpleNamespace(get_current=lambda: SimpleNamespace(handle=context.value))
    monkeypatch.setitem(sys.modules, "pycuda.driver", SimpleNamespace(Context=current))

    def slowly(*call):
        driver.call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, 100_000)
        driver.call(*call, stream)

    try:
        stream, result = driver.stream(), driver.allocate(64)
        publisher, frames = pair()
        loan = publisher.loan((64,), "uint8")
        slowly("cuMemsetD8Async", loan.pointer, 7, 64)
        publisher.send(loan)
        frame = frames.receive()
        assert bytes(frame.copy("cpu")) == bytes([7] * 64)
        slowly("cuMemcpyDtoDAsync_v2", result, frame.pointer, 64)
        del frame
        wait_until(lambda: held(publisher) == 0)
        assert driver.read(result, 64) == bytes([7] * 64)
    finally:
        driver.call("cuCtxPopCurrent_v2", ctypes.byref(context))


def test_audio_is_sent_from_the_gpu(pair):
    driver = Driver()
    pointer = driver.allocate(8)
    driver.write(pointer, bytes(range(8)))
    interface = {"shape": (4, 2), "typestr": "|u1", "data": (pointer, False)}
    caps = "audio/x-raw,format=U8,channels=2,rate=8000"
    publisher, frames = pair(caps=caps, subscriber={"media": "any"})
    publisher.send(SimpleNamespace(__cuda_array_interface__=interface))
    assert np.asarray(frames.receive()).tolist() == [[0, 1], [2, 3], [4, 5], [6, 7]]
