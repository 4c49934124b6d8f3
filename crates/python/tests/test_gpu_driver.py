"""GPU memory through the driver API alone: the route of PyCUDA, by pointer and pitch."""

import subprocess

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
