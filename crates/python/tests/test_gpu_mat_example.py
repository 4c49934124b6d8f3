"""The two ends of the GpuMat example. OpenCV's wheels have no CUDA, so the driver moves pixels."""

from __future__ import annotations

import runpy
from functools import partial
from typing import Any

import pytest
from support import PATIENCE, ROOT, Driver, output_of
from test_arrays import noise
from test_gpu_opencv import cv2, uploaded

import cudaipc

pytestmark = pytest.mark.gpu
EXAMPLE = str(ROOT / "examples/python/gpu_mat.py")


def send_one(address: str) -> None:
    runpy.run_path(EXAMPLE)["send"](address, [uploaded(noise(5, 7, 3), cv2.CV_8UC3)])


def test_a_gpu_mat_of_one_process_is_a_gpu_mat_in_another(
    address: str, start: Any, monkeypatch: Any
) -> None:
    monkeypatch.setattr(cudaipc, "Subscriber", partial(cudaipc.Subscriber, timeout=PATIENCE))
    sender, driver = start(send_one, address), Driver()
    pictures = [
        b"".join(driver.read(mat.row(y).cudaPtr(), 7 * 3) for y in range(5))
        for mat in runpy.run_path(EXAMPLE)["receive"](address)
    ]
    assert pictures == [noise(5, 7, 3).tobytes()]
    output_of(sender)
