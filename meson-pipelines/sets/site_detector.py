"""Finds the ball in each camera's frames, and publishes its box at ADDRESS.boxes."""

import sys

import numpy as np

import cudaipc


def luma(frame: cudaipc.Frame) -> np.ndarray:
    return np.asarray(frame.copy("cpu").planes[0])


def detect(frame: cudaipc.Frame) -> list[dict[str, object]]:
    """Stands for a model: the ball is whatever differs from the corner of the picture."""
    picture = luma(frame) > 128
    rows, columns = np.nonzero(picture != picture[0, 0])
    x, y = int(columns.min()), int(rows.min())
    width, height = int(columns.max()) + 1 - x, int(rows.max()) + 1 - y
    return [{"label": "ball", "x": x, "y": y, "width": width, "height": height}]


def main() -> None:
    addresses = sys.argv[1:]
    cameras = [cudaipc.Subscriber(address, ignore_eos=True) for address in addresses]
    publishers = [cudaipc.Publisher(f"{address}.boxes") for address in addresses]
    for frames in cudaipc.batches(cameras):
        for frame, publisher in zip(frames, publishers):
            if frame is not None:
                publisher.send_results(frame, {"region-of-interest": detect(frame)})


if __name__ == "__main__":
    main()
