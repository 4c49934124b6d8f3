"""Times one call from shared 1080p NV12 frames to a finished batch of 640x640 float16.

PyTorch's tensors for the planes are made beforehand, which spares it two calls for each frame.
The ways take turns, and each call is followed by a synchronize.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from preprocessing import TunedPyTorch

import cudaipc

SIDE, ROUNDS, CALLS = 640, 5, 40


def receive_frames(count: int) -> list[cudaipc.Frame]:
    """Frames of smooth pictures, each in its own region."""
    frames = []
    with tempfile.TemporaryDirectory() as directory:
        publisher = cudaipc.Publisher(f"{directory}/bench", format="NV12")
        with publisher, cudaipc.Subscriber(f"{directory}/bench", buffer_size=256) as subscriber:
            for _ in range(count):
                noise = torch.rand(1, 3, 9, 16, device="cuda") * 150 + 50
                smooth = torch.nn.functional.interpolate(noise, (1080, 1920), mode="bilinear")
                yuv = smooth[0].byte()
                publisher.send((yuv[0], yuv[1:, ::2, ::2].permute(1, 2, 0)))
                frames.append(subscriber.receive(timeout=60))
    return frames


def microseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / 1000


def measure(frames: list[cudaipc.Frame]) -> dict[str, float]:
    convert = cudaipc.Converter(width=SIDE, height=SIDE, dtype="float16", fit="letterbox")
    lumas, chromas = ([torch.from_dlpack(it.planes[n]) for it in frames] for n in (0, 1))
    tuned = TunedPyTorch(torch.empty(len(frames), 3, SIDE, SIDE, dtype=torch.half, device="cuda"))
    compiled = torch.compile(tuned.__call__, dynamic=False)
    ways: dict[str, Callable[[], object]] = {
        "converter": lambda: convert(frames),
        "tuned PyTorch": lambda: tuned(lumas, chromas),
        "torch.compile": lambda: compiled(lumas, chromas),
    }
    for name, way in list(ways.items())[1:]:
        way()
        error = (torch.from_dlpack(convert(frames)) - tuned.out).abs().max().item() * 255
        if error > 4:
            raise SystemExit(f"the converter and {name} differ by {error:.1f} levels")
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            times[name] += [microseconds(way) for _ in range(CALLS)]
    return {name: statistics.median(samples) for name, samples in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a PyTorch that is built for CUDA")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, median microseconds")
    frames, figures = receive_frames(64), {}
    for count in (1, 16, 64):
        row = figures[count] = measure(frames[:count])
        cells = (f"{name} {it:.0f} ({it / row['converter']:.1f}x)" for name, it in row.items())
        print(f"batch of {count:2}:", ", ".join(cells), flush=True)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
