"""One process has OpenCV GpuMats, and another shows them. It needs an OpenCV built with CUDA.

python gpu_mat.py send cam0
python gpu_mat.py show cam0

`cudaipc view cam0` shows them too, with no OpenCV.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

import cudaipc

WIDTH, HEIGHT, RATE = 640, 360, 30


def send(address: str, pictures: Iterable[cv2.cuda.GpuMat]) -> None:
    with cudaipc.Publisher(address, format="BGR", framerate=RATE) as publisher:
        publisher.wait_for_subscribers()
        for picture in pictures:
            publisher.send(picture)  # one copy on the GPU, into shared memory


def receive(address: str) -> Iterator[cv2.cuda.GpuMat]:
    """Each GpuMat is the shared frame itself. It is read-only, and lasts until the next."""
    with cudaipc.Subscriber(address) as frames:
        for frame in frames:
            assert frame.height and frame.width, "the stream has tensors, and not pictures"
            yield cv2.cuda.createGpuMatFromCudaMemory(
                frame.height, frame.width, cv2.CV_8UC3, frame.pointer, frame.pitch
            )


def a_moving_ball() -> Iterator[cv2.cuda.GpuMat]:
    for number in range(60 * RATE):
        picture = np.zeros((HEIGHT, WIDTH, 3), "uint8")
        cv2.circle(picture, (4 * number % WIDTH, HEIGHT // 2), 40, (0, 200, 255), cv2.FILLED)
        on_gpu = cv2.cuda.GpuMat()
        on_gpu.upload(picture)
        yield on_gpu
        time.sleep(1 / RATE)


def main() -> None:
    parser = argparse.ArgumentParser(description="Sends GpuMats, or shows those that arrive.")
    parser.add_argument("end", choices=["send", "show"])
    parser.add_argument("address")
    options = parser.parse_args()
    if cv2.cuda.getCudaEnabledDeviceCount() < 1:
        parser.error("this OpenCV finds no GPU; its wheels have no CUDA, so build it with CUDA")

    if options.end == "send":
        send(options.address, a_moving_ball())
    else:
        for picture in receive(options.address):
            cv2.imshow(options.address, picture.download())
            cv2.waitKey(1)


if __name__ == "__main__":
    main()
