"""Frames on a chosen GPU, and in host memory where the publisher's GPU is hidden."""

import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from support import PATIENCE, ROOT, Driver, output_of

import cudaipc

PICTURE = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)


def cross(address: str, reason: str) -> None:
    with cudaipc.Publisher(address, format="RGB", memory="mmap") as publisher:
        publisher.send(PICTURE)
        for device in ["cuda:1", " CUDA:1 ", 1, SimpleNamespace(id=1)]:
            with cudaipc.Subscriber(address, device=device, timeout=PATIENCE) as frames:
                frame = frames.receive()
                assert (frame.device, frames.stats().copies) == ("cuda:1", {reason: 1})
                assert np.array_equal(np.asarray(frame.copy("cpu")), PICTURE)
        with cudaipc.Subscriber(address, device="cuda", timeout=PATIENCE) as frames:
            assert (frames.receive().memory, frames.stats().copies) == ("mmap", {})
        with pytest.raises(cudaipc.CudaError, match="no GPU 2"):
            cudaipc.Subscriber(address, device=2)


def read_on_host(address: str) -> None:
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
        frame = frames.receive()
        assert (frame.device, frame.memory, frames.stats().copies) == ("cpu", "host", {})
        assert np.array_equal(np.asarray(frame), PICTURE)


@pytest.mark.linux
def test_frames_reach_the_second_device_of_the_pretend_driver(address, start, tmp_path):
    build = ROOT / "tests/pretend-driver/build.sh"
    if not build.exists():
        pytest.skip("needs the pretend driver's source")
    subprocess.run(["sh", build, tmp_path], check=True, timeout=PATIENCE)
    two = {"LD_LIBRARY_PATH": tmp_path, "PRETEND_CUDA_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "0,1"}
    for peer, reason in [("", "other-gpu"), ("corrupt", "other-gpu-staged")]:
        env = {**os.environ, **two, "PRETEND_CUDA_PEER": peer}
        output_of(start(cross, address, reason, env=env))


@pytest.mark.parametrize("device", ["cpu", "", -1, 1.5, True, "cuda:x"])
def test_what_names_no_gpu_is_refused(address, device):
    with pytest.raises(ValueError, match="is no GPU; name one as in cuda:1"):
        cudaipc.Subscriber(address, device=device)


@pytest.mark.gpu
def test_host_frames_are_uploaded_to_the_chosen_gpu(pair):
    publisher, frames = pair(format="RGB", subscriber={"device": 0})
    publisher.send(PICTURE)
    frame = frames.receive()
    assert (frame.device, frames.stats().copies) == ("cuda:0", {"upload": 1})
    assert Driver().read(frame.pointer + 3 * frame.pitch, 18) == PICTURE[3].tobytes()


@pytest.mark.gpu
def test_a_process_that_sees_no_gpu_gets_host_frames(pair, address, start):
    publisher, frames = pair(format="RGB", memory="mmap")
    publisher.send(PICTURE)
    for _ in range(2):
        output_of(start(read_on_host, address, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}))
    assert publisher.stats().copies["host-subscriber"] == 1
    assert (frames.receive().memory, frames.stats().copies) == ("mmap", {})
