"""OpenCV's GpuMat, both ways. Its wheels have no CUDA, so the driver moves the pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from support import Driver
from test_arrays import noise

pytestmark = pytest.mark.gpu
cv2 = pytest.importorskip("cv2")


def uploaded(picture: Any, kind: int) -> Any:
    """A GpuMat with padded rows."""
    driver, (height, width) = Driver(), picture.shape[:2]
    rows = np.zeros((height, 512), "uint8")
    rows[:, : picture[0].nbytes] = picture.reshape(height, -1).view("uint8")
    pointer = driver.allocate(rows.nbytes)
    driver.write(pointer, rows.tobytes())
    return cv2.cuda.createGpuMatFromCudaMemory(height, width, kind, pointer, 512)


@pytest.mark.parametrize(
    ("format", "picture", "kind"),
    [
        ("BGR", noise(5, 7, 3), "CV_8UC3"),
        ("GRAY16_LE", noise(5, 7, dtype="uint16"), "CV_16UC1"),
        (None, noise(5, 7, 2, dtype="float32"), "CV_32FC2"),
    ],
)
def test_a_gpu_mat_is_sent(pair: Any, format: str | None, picture: Any, kind: str) -> None:
    publisher, frames = pair(format=format)
    mat = uploaded(picture, getattr(cv2, kind))
    publisher.send(mat)
    frame = frames.receive()
    assert frame.device == "cuda:0" and np.array_equal(frame.planes[0].copy("cpu"), picture)
    publisher.send(mat.colRange(2, 5), stream=Driver().stream())
    assert np.array_equal(frames.receive().planes[0].copy("cpu"), picture[:, 2:5])


@pytest.mark.parametrize("way", ["pointer", "dlpack"])
def test_a_frame_is_a_gpu_mat_in_place(pair: Any, way: str) -> None:
    if way == "dlpack" and not hasattr(cv2.cuda.GpuMat, "from_dlpack"):
        pytest.skip("this OpenCV has no DLPack")
    publisher, frames = pair(format="BGR", memory="mmap")
    picture = noise(5, 7, 3)
    publisher.send(picture)
    frame = frames.receive()
    if way == "dlpack":
        mat = cv2.cuda.GpuMat.from_dlpack(frame)
    else:
        size = frame.width, frame.height
        mat = cv2.cuda.createGpuMatFromCudaMemory(size, cv2.CV_8UC3, frame.pointer, frame.pitch)
    assert (mat.size(), mat.type(), mat.cudaPtr()) == ((7, 5), cv2.CV_8UC3, frame.pointer)
    assert Driver().read(mat.row(4).cudaPtr(), 21) == picture[4].tobytes()
