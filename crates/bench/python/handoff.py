"""Compares cudaipc, the torch.multiprocessing queue and Holoscan's HoloMQ, as Python uses them.

Each hands the bytes of 1080p NV12 frames to PyTorch in another process, as usually written and
tuned. The ways take turns, so that they meet the same conditions, and every frame is checked.

handoff  From sending a finished frame until the consumer has a torch tensor, one frame at a time.
read     The same, until the consumer has also fetched the frame's last value.
rate     Frames a second, unpaced and with no loss. Both ends use each frame on the GPU.
restart  After a kill, from a new producer being ready to publish until the consumer has a tensor.
         Holoscan's consumer is told of the kill, and opens its subscriber again in good time.
opening  What that producer took to become ready, in a process that had already started CUDA.
idle     The CPU of a consumer that waits for an absent producer.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import statistics
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from handoff_holoscan import Holoscan
from handoff_processes import Process, Role, answers
from handoff_ways import DEPTH, CudaIpc, TorchQueue, Way

OURS, QUEUE, HOLOSCAN = "cudaipc", "torch.multiprocessing", "Holoscan"
PEERS: dict[str, type[Way]] = {OURS: CudaIpc, QUEUE: TorchQueue, HOLOSCAN: Holoscan}
STYLES = ("usual", "tuned")
TURN, WARM_UP, FIRST_RUSH = 50, 5, 100  # frames
RUSH, IDLE, ABSENCE, LOADING = 0.15, 2.0, 0.25, 60.0  # seconds

# Each figure's heading and decimals.
COLUMNS = {
    "handoff_p50_us": ("handoff p50 µs", 0),
    "handoff_p99_us": ("p99 µs", 0),
    "read_p50_us": ("read p50 µs", 0),
    "rate_p50_fps": ("frames/s", 0),
    "restart_p50_ms": ("restart ms", 1),
    "opening_p50_ms": ("opening ms", 1),
    "idle_p50_percent": ("idle CPU %", 2),
}
# Each target's figure, the peer, and how many times better than that peer cudaipc must be.
TARGETS = (
    ("handoff_p50_us", QUEUE, 4.0),
    ("handoff_p50_us", HOLOSCAN, 1.6),
    ("rate_p50_fps", HOLOSCAN, 1.3),
    ("restart_p50_ms", HOLOSCAN, 1.0),
    ("idle_p50_percent", HOLOSCAN, 1.0),
)
IDLE_RESOLUTION = 0.1  # Less than this percentage of a core is too little to compare.


class Contender:
    """One way, its processes and its samples."""

    def __init__(self, peer: str, style: str, device: str, directory: Path) -> None:
        self.peer, self.style, self.device, self.directory = peer, style, device, directory
        self.samples: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.failures: dict[str, str] = {}
        self.processes: list[Process] = []
        self.version = self.gpu = None
        self.start()

    def start(self) -> None:
        address = self.directory / f"{self.peer[0]}{self.style[0]}{len(self.failures)}".lower()
        self.role = Role(PEERS[self.peer](address, self.device, self.style == "tuned"))
        self.consumer, self.producer = self.fork("consumer"), self.fork("producer")
        self.is_connected = False

    def fork(self, name: str) -> Process:
        self.processes.append(Process(name, self.role))
        return self.processes[-1]

    def attempt(self, measure: str, step: Callable[[Contender], object]) -> None:
        """Takes a step of a measure. After a failure, the next measure gets new processes."""
        if self.failures.keys() & {measure, "load", "connect"}:
            return
        try:
            if not self.processes:
                self.start()
                self.load()
            step(self)
        except Exception:
            self.failures[measure] = text = traceback.format_exc()
            print(f"{self.peer}, {self.style}: {measure} failed.\n{text}", file=sys.stderr)
            self.kill()

    def load(self) -> None:
        (self.version, self.gpu), _ = answers(self.consumer, self.producer, limit=LOADING)

    def connect(self) -> None:
        if not self.is_connected:
            answers(self.consumer.ask("receive_first"), self.producer.ask("send_first"))
            # A peer may map each of its buffers only when it first comes round.
            self.consumer.ask("receive_paced", 4 * DEPTH)
            answers(self.consumer, self.producer.ask("send_paced", 4 * DEPTH, 0))
            self.is_connected = True

    def begin_idle(self) -> None:
        self.consumer.ask("wait_in_vain", IDLE)

    def end_idle(self) -> None:
        self.samples["idle", "percent"] += answers(self.consumer)

    def handoff(self, pause: float) -> None:
        self.connect()
        self.consumer.ask("receive_paced", WARM_UP + TURN)
        self.producer.ask("send_paced", WARM_UP + TURN, pause)
        starts, ends = answers(self.producer, self.consumer, limit=10 + (WARM_UP + TURN) * pause)
        for start, (in_hand, read) in list(zip(starts, ends))[WARM_UP:]:
            self.samples["handoff", "us"].append((in_hand - start) / 1e3)
            self.samples["read", "us"].append((read - start) / 1e3)

    def rush(self, frames: int) -> float:
        self.consumer.ask("receive_unpaced", frames)
        end, start = answers(self.consumer, self.producer.ask("send_unpaced", frames))
        return float(frames * 1e9 / (end - start))

    def rate(self) -> None:
        self.connect()
        rates = self.samples["rate", "fps"]
        expected = rates[-1] if rates else self.rush(FIRST_RUSH)
        rates.append(self.rush(max(FIRST_RUSH, round(expected * RUSH))))

    def prepare_restarts(self, count: int) -> None:
        self.connect()
        self.spares = [self.fork("new producer") for _ in range(count)]
        answers(*self.spares, limit=LOADING)

    def restart(self, absence: float) -> None:
        self.producer.kill()
        self.consumer.ask("receive_first")
        time.sleep(absence)
        self.producer = self.spares.pop()
        (began, ready), in_hand = answers(self.producer.ask("send_first"), self.consumer)
        self.samples["opening", "ms"].append((ready - began) / 1e6)
        self.samples["restart", "ms"].append((in_hand - ready) / 1e6)

    def close(self) -> None:
        """Lets the peer remove its files."""
        answers(self.consumer.ask("close"))
        answers(self.producer.ask("close"))

    def kill(self) -> None:
        self.is_connected = False
        while self.processes:
            self.processes.pop().kill()

    def figures(self) -> dict[str, float]:
        """A measure that failed in any turn has none."""
        figures = {}
        for (name, unit), samples in self.samples.items():
            if (
                samples
                and {"read": "handoff", "opening": "restart"}.get(name, name) not in self.failures
            ):
                figures[f"{name}_p50_{unit}"] = statistics.median(samples)
                if unit == "us":
                    ranks = statistics.quantiles(samples, n=100, method="inclusive")
                    figures[f"{name}_p99_{unit}"] = ranks[98]
        return figures


def measure(contenders: list[Contender], rounds: int, restarts: int, pause: float) -> None:
    def in_turns(
        name: str, among: list[Contender], step: Callable[..., None], *values: Any
    ) -> None:
        for contender in among:
            contender.attempt(name, lambda it: step(it, *values))

    in_turns("load", contenders, Contender.load)
    in_turns("idle", contenders, Contender.begin_idle)
    in_turns("idle", contenders, Contender.end_idle)
    in_turns("connect", contenders, Contender.connect)
    for _ in range(rounds):
        in_turns("handoff", contenders, Contender.handoff, pause)
    for _ in range(min(rounds, 5)):
        in_turns("rate", contenders, Contender.rate)
    # Tuning changes nothing about a restart.
    restarting = [it for it in contenders if it.role.way.can_restart and it.style == "usual"]
    in_turns("restart", restarting, Contender.prepare_restarts, restarts)
    for index in range(restarts):
        # Absences differ, so that they do not keep step with a consumer's timer.
        in_turns("restart", restarting, Contender.restart, ABSENCE + 0.1 * index / restarts)
    in_turns("close", [it for it in contenders if it.is_connected], Contender.close)


def judge(figures: dict[str, dict[str, dict[str, float]]]) -> list[dict[str, Any]]:
    """Compares the usual ways with each other, and then the best figure that each peer reached."""
    verdicts = []
    for figure, peer, target in TARGETS:
        is_rate = figure.startswith("rate")
        compared = {"usual": STYLES[:1], "best": STYLES} if target > 1 else {"usual": STYLES[:1]}
        for ways, styles in compared.items():
            ours, theirs = (
                [figures.get(it, {}).get(style, {}).get(figure) for style in styles]
                for it in (OURS, peer)
            )
            ratio, verdict = None, "not measured"
            if None not in ours + theirs:
                floor = IDLE_RESOLUTION if figure.startswith("idle") else 0
                best = max if is_rate else min
                us, them = (best(max(it or 0, floor) for it in row) for row in (ours, theirs))
                ratio = us / them if is_rate else them / us
                verdict = "met" if ratio >= target else "missed"
            row = {"figure": figure, "peer": peer, "ways": ways, "target": target}
            verdicts.append({**row, "ratio": ratio, "verdict": verdict})
    return verdicts


def show(result: dict[str, Any]) -> None:
    versions = ", ".join(f"{peer} {version}" for peer, version in result["versions"].items())
    print(f"{result['gpu']}; {versions}; {result['frames']} paced frames each\n")
    print(" " * 29 + "".join(f"  {heading:>7}" for heading, _ in COLUMNS.values()))
    for peer, styles in result["figures"].items():
        for style, row in styles.items():
            cells = (
                (f"{row[figure]:.{decimals}f}" if figure in row else "-").rjust(
                    max(len(heading), 7)
                )
                for figure, (heading, decimals) in COLUMNS.items()
            )
            print(f"{f'{peer}, {style}':29}  " + "  ".join(cells))
    print(f"\n{'Times better than the peer':58}  target  measured")
    for it in result["targets"]:
        name = f"{it['figure'].split('_')[0]} against {it['peer']}, {it['ways']} ways"
        ratio = "-" if it["ratio"] is None else f"{it['ratio']:.2f}"
        print(f"{name:58}  {it['target']:6.1f}  {ratio:>8}  {it['verdict']}")
    for note in result["notes"]:
        print(note)
    for way, failures in result["failures"].items():
        print(f"{way} failed in: {', '.join(failures)}. The tracebacks are on standard error.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--frames", type=int, default=300, help="paced frames for each way")
    parser.add_argument("--pause", type=float, default=0.003, help="seconds between those")
    parser.add_argument("--restarts", type=int, default=5, help="for each peer")
    parser.add_argument("--no-gpu", action="store_true", help="use host memory, as a check")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    if options.frames < 1 or options.restarts < 0 or not 0 <= options.pause <= 1:
        parser.error("--frames must be positive, --restarts not negative, and --pause from 0 to 1")

    peers, notes = list(PEERS), []
    if options.no_gpu:
        peers.remove(HOLOSCAN)
        notes.append("Holoscan was left out, since it needs a GPU even for host memory.")
        notes.append("The frames were in host memory, and the targets are for a GPU.")
    elif importlib.util.find_spec("holoscan") is None:
        peers.remove(HOLOSCAN)
        notes.append("Holoscan was left out. To include it: pip install 'holoscan-core-cu13>=5'")
    device, rounds = "cpu" if options.no_gpu else "cuda", -(-options.frames // TURN)
    with tempfile.TemporaryDirectory(prefix="handoff-") as directory:
        contenders = [Contender(it, way, device, Path(directory)) for it in peers for way in STYLES]
        try:
            measure(contenders, rounds, options.restarts, options.pause)
        finally:
            for contender in contenders:
                contender.kill()

    figures: dict[str, dict[str, dict[str, float]]] = {peer: {} for peer in peers}
    for contender in contenders:
        figures[contender.peer][contender.style] = contender.figures()
    result = {
        "gpu": next((it.gpu for it in contenders if it.gpu), "no GPU"),
        "versions": {it.peer: it.version for it in contenders if it.version},
        "frames": rounds * TURN,
        "pause": options.pause,
        "figures": figures,
        "targets": judge(figures),
        "restarts_ms": {
            it.peer: it.samples["restart", "ms"] for it in contenders if it.style == "usual"
        },
        "notes": notes,
        "failures": {f"{it.peer}, {it.style}": it.failures for it in contenders if it.failures},
    }
    show(result)
    if options.json:
        options.json.write_text(json.dumps(result, indent=2) + "\n")
    sys.exit(bool(result["failures"]))


if __name__ == "__main__":
    main()
