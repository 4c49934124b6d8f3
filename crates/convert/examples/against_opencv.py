"""Times the CPU's conversion beside OpenCV's, by turns: against_opencv.py PATH/TO/convert_bench"""

import ctypes
import re
import statistics
import subprocess
import sys
import timeit

import cv2
import numpy as np

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
NV12 = np.random.default_rng(1).integers(0, 256, (1620, 1920), np.uint8)
RGB = np.empty((1080, 1920, 3), np.uint8)
PADDED = np.full((640, 640, 3), 114, np.uint8)


def with_opencv() -> None:
    """At its best: the pictures in between are used again, and the padding is written once."""
    cv2.cvtColor(NV12, cv2.COLOR_YUV2RGB_NV12, dst=RGB)
    cv2.resize(RGB, (640, 360), dst=PADDED[140:500])
    cv2.dnn.blobFromImage(PADDED, 1 / 255)


def main() -> None:
    cv2.setNumThreads(1)
    # Otherwise each blob is new pages from the kernel, which take longer than OpenCV's own work.
    for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(parameter, 32 << 20)
    print(f"One thread, to float32, median µs, OpenCV {cv2.__version__}")
    for _ in range(5):
        report = subprocess.check_output([sys.argv[1], "cpu"], text=True)
        ours = int(re.findall(r"^float32: (\d+)", report, re.M)[0])
        theirs = statistics.median(timeit.repeat(with_opencv, number=1, repeat=201)) * 1e6
        print(f"cudaipc {ours}, OpenCV {theirs:.0f}: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
