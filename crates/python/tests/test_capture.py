"""VideoCapture does what OpenCV's own does."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, output_of
from test_arrays import noise

import cudaipc

cv2 = pytest.importorskip("cv2")
SINK = "rscudaipcsink delivery=lossless wait-for-subscribers=1 sync=false address="


def play(capture: Any) -> tuple[list[float], list[Any]]:
    """A program that was written for OpenCV."""
    assert capture.isOpened()
    names = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS
    numbers, images = [capture.get(name) for name in names], []
    assert capture.grab()
    while True:
        is_read, image = capture.read()
        if not is_read:
            break
        images.append(cv2.rectangle(image, (2, 2), (9, 9), (0, 0, 255)))
        numbers += [capture.get(cv2.CAP_PROP_POS_FRAMES), capture.get(cv2.CAP_PROP_POS_MSEC)]
    assert capture.read() == (False, None) and capture.isOpened()
    numbers += [capture.get(name) for name in names]
    capture.release()
    assert not capture.isOpened() and not capture.grab()
    return numbers, images


def test_a_program_gets_the_same_from_a_stream_as_from_a_file(
    address: str, launch: Any, caplog: Any
) -> None:
    caps = "video/x-raw,format=Y444,width=64,height=34,framerate=25/1,colorimetry=bt601"
    source = f"videotestsrc num-buffers=20 horizontal-speed=3 pattern=smpte75 ! {caps}"
    output_of(launch(f"{source} ! y4menc ! filesink location={address}.y4m"))
    launch(f"{source} ! {SINK}{address}")
    numbers, images = play(cudaipc.VideoCapture(filename=Path(address)))
    expected_numbers, expected = play(cv2.VideoCapture(f"{address}.y4m"))
    assert numbers == pytest.approx(expected_numbers) and len(images) == 19
    assert np.abs(np.array(images, int) - expected).max() <= 2
    assert "are being held" not in caplog.text


@pytest.mark.parametrize("memory", ["host", pytest.param("mmap", marks=pytest.mark.gpu)])
def test_images_are_private_and_may_be_scaled_or_reused(address: str, memory: str) -> None:
    picture = noise(6, 8, 3)
    with cudaipc.Publisher(address, format="RGB", memory=memory) as publisher:
        publisher.send(picture, metas={"note": {"n": 1}})
        with cudaipc.VideoCapture(address) as capture:
            capture.read()[1][:] = 0
            assert np.array_equal(capture.retrieve()[1], picture[..., ::-1])
            assert capture.frame and capture.frame.metas == {"note": [{"n": 1}]}
            own = np.zeros_like(picture)
            assert capture.retrieve(own)[1] is own and np.array_equal(own, picture[..., ::-1])
            assert capture.set(cv2.CAP_PROP_FRAME_WIDTH, 4) and not capture.set(cv2.CAP_PROP_FPS, 9)
            assert capture.get(cv2.CAP_PROP_FRAME_HEIGHT) == 3
            assert capture.retrieve(own)[1].shape == (3, 4, 3)


def test_a_failure_is_false_and_its_cause_is_logged(address: str, caplog: Any) -> None:
    capture = cudaipc.VideoCapture(address, cv2.CAP_ANY, [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10])
    assert not capture.isOpened() and capture.read() == (False, None)
    assert "no publisher has appeared there" in caplog.text
    with cudaipc.Publisher(address) as publisher:
        publisher.send(noise(3))
        assert not cudaipc.VideoCapture(address).isOpened() and "tensor" in caplog.text
    assert not cudaipc.VideoCapture(__file__, timeout=0.01).isOpened()
    assert "that is a file" in caplog.text
    with pytest.raises(TypeError, match="the address of a stream"):
        cudaipc.VideoCapture(0)


def test_releasing_ends_a_read_in_another_thread(address: str) -> None:
    with cudaipc.Publisher(address, format="GRAY8") as publisher:
        publisher.send(noise(2, 2))
        capture, got = cudaipc.VideoCapture(address, timeout=None), []
        assert capture.grab()
        reader = threading.Thread(target=lambda: got.append(capture.read()), daemon=True)
        reader.start()
        capture.release()
        reader.join(PATIENCE)
    assert got == [(False, None)]
