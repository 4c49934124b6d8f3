"""Finds how many 1080p30 cameras one GPU carries, while three processes each run ResNet-18 on all.

Either one more process decodes for the three, or each of them decodes for itself.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from decoders import FPS, Decoders

CONSUMERS, MOST_DROPPED, PATIENCE = 3, 0.01, 180
# In seconds. Hundreds of subscribers take two to start, and pools free their surplus two later.
WARM_UP = 4.5
SHARED, SHARED_PYTORCH, OWN = WAYS = (
    "cudaipc, converter",
    "cudaipc, tuned PyTorch",
    "own decoders, tuned PyTorch",
)


@dataclass
class Figures:
    cameras: int
    dropped: float
    """The share of the cameras' frames that gave no result, in the worst of the consumers."""
    cpu: float
    """In cores, for all processes."""
    consumer_cpu: float
    gpu_mib: float
    latency_p50_ms: float
    latency_p99_ms: float


class Worker:
    """The side of a process that the benchmark controls. It may decode, analyse, or do both."""

    def __init__(self, clip: Path, directory: Path, on_gpu: bool) -> None:
        self.make_decoders = functools.partial(Decoders, clip, directory, on_gpu)
        self.on_gpu = on_gpu
        self.decoders: Decoders | None = None
        self.analytics: Any = None

    def load_model(self, side: int) -> None:
        from analytics import Analytics

        self.analytics = None
        self.analytics = Analytics(side, "cuda" if self.on_gpu else "cpu")

    def play(self, count: int) -> None:
        self.decoders = self.decoders or self.make_decoders()
        self.decoders.play(count)

    def analyse(self, addresses: list[str], uses_converter: bool) -> None:
        self.analytics.start(addresses, uses_converter)

    def halt(self) -> list[tuple[int, int]]:
        return list(self.analytics.stop())

    def cpu_time(self) -> float:
        return time.process_time()

    def gpu_mib(self) -> float:
        return float(self.analytics.gpu_mib())


def serve(pipe: Connection, *arguments: Any) -> None:
    worker = Worker(*arguments)
    with contextlib.suppress(EOFError):
        while True:
            name, arguments = pipe.recv()
            pipe.send(getattr(worker, name)(*arguments))


class Process:
    def __init__(self, clip: Path, directory: Path, on_gpu: bool) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.directory = Path(tempfile.mkdtemp(dir=directory))
        self.pipe, theirs = spawn.Pipe()
        self.process = spawn.Process(
            target=serve, args=(theirs, clip, self.directory, on_gpu), daemon=True
        )
        self.process.start()
        theirs.close()

    def answer(self) -> Any:
        if not self.pipe.poll(PATIENCE):
            raise SystemExit("a process of the benchmark stopped answering")
        return self.pipe.recv()


def call(processes: list[Process], name: str, *arguments: object) -> list[Any]:
    for process in processes:
        process.pipe.send((name, arguments))
    return [process.answer() for process in processes]


def trial(
    way: str, decoders: list[Process], consumers: list[Process], cameras: int, seconds: int
) -> Figures:
    call(decoders, "play", cameras)
    for consumer in consumers:
        directory = (consumer if way == OWN else decoders[0]).directory
        call([consumer], "analyse", [f"{directory}/{n}" for n in range(cameras)], way == SHARED)
    time.sleep(WARM_UP)
    everyone = consumers if way == OWN else consumers + decoders
    start, cpu_before = time.monotonic_ns(), call(everyone, "cpu_time")
    time.sleep(seconds)
    cpu = [now - before for now, before in zip(call(everyone, "cpu_time"), cpu_before)]
    cpu = [it * 1e9 / (time.monotonic_ns() - start) for it in cpu]
    [gpu_mib] = call(consumers[:1], "gpu_mib")
    time.sleep(0.3)  # The last frames get their results.
    latencies = [
        [(done - sent) / 1e6 for sent, done in results if 0 <= sent - start < seconds * 1e9]
        for results in call(consumers, "halt")
    ]
    dropped = 1 - min(map(len, latencies)) / (cameras * FPS * seconds)
    ranks = statistics.quantiles([it for each in latencies for it in each] or [0, 0], n=100)
    consumer_cpu = statistics.mean(cpu[:CONSUMERS])
    return Figures(cameras, dropped, sum(cpu), consumer_cpu, gpu_mib, ranks[49], ranks[98])


def most_cameras(run: Callable[[int], Figures], first: int, limit: int) -> list[Figures]:
    """Doubles the cameras until too many frames are dropped, then bisects to within 5%."""
    trials, carried, failed, cameras = [], 0, limit + 1, first
    while failed - carried > max(1, carried // 20):
        trials.append(run(cameras))
        if trials[-1].dropped < MOST_DROPPED:
            carried = cameras
        else:
            failed = cameras
        cameras = min(2 * carried, limit) if failed > limit else (carried + failed) // 2
    return trials


def describe(figures: Figures) -> str:
    return (
        f"{figures.cameras:3} cameras, {max(figures.dropped, 0):5.1%} dropped, "
        f"{figures.cpu:4.1f} cores ({figures.consumer_cpu:.2f} for a consumer), "
        f"{figures.gpu_mib:6.0f} MiB, {figures.latency_p50_ms:.1f} / "
        f"{figures.latency_p99_ms:.1f} ms"
    )


def measure(options: argparse.Namespace, directory: Path) -> None:
    # The longest search must not reach the end of the clip.
    clip = directory / "clip.h264"
    clip.write_bytes(options.clip.read_bytes() * options.loops)
    consumers = [Process(clip, directory, not options.no_gpu) for _ in range(CONSUMERS)]
    results = []
    for side in options.sides:
        call(consumers, "load_model", side)
        for way in (WAYS[number - 1] for number in options.ways):
            print(f"{way}, at {side}x{side}", flush=True)
            decoders = consumers if way == OWN else [Process(clip, directory, not options.no_gpu)]

            def run(cameras: int, way: str = way, decoders: list[Process] = decoders) -> Figures:
                figures = trial(way, decoders, consumers, cameras, options.seconds)
                print(" ", describe(figures), flush=True)
                return figures

            trials = most_cameras(run, min(options.first, options.most), options.most)
            carried = max((it.cameras for it in trials if it.dropped < MOST_DROPPED), default=0)
            print(f"  It carries {carried} cameras.", flush=True)
            call(decoders, "play", 0)
            if way != OWN:
                decoders[0].process.kill()
            results.append(
                {"way": way, "side": side, "carried": carried, "trials": list(map(asdict, trials))}
            )
            if options.json:
                options.json.write_text(json.dumps(results, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path, help="1080p30 H.264, as a byte stream with no B-frames")
    parser.add_argument("--loops", type=int, default=100, help="how often the clip is repeated")
    parser.add_argument("--sides", type=int, nargs="+", default=[224, 640], help="of the input")
    parser.add_argument(
        "--ways", type=int, nargs="+", choices=[1, 2, 3], default=[1, 2, 3], help="; ".join(WAYS)
    )
    parser.add_argument("--first", type=int, default=32, help="the cameras of the first trial")
    parser.add_argument("--most", type=int, default=256, help="the most cameras to try")
    parser.add_argument("--seconds", type=int, default=3, help="what each trial measures for")
    parser.add_argument("--no-gpu", action="store_true", help="only tries the benchmark out")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    if min(options.loops, options.first, options.most, options.seconds, *options.sides) < 1:
        parser.error("every number must be positive")
    with tempfile.TemporaryDirectory() as directory:
        measure(options, Path(directory))


if __name__ == "__main__":
    main()
