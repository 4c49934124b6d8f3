"""Times the handoff of a GPU tensor to PyTorch in another process: cudaipc against a queue.

The clock starts when the producer hands over a finished loan or tensor. "Sent" is when that call
returns, "received" when the consumer's does, "handoff" when the consumer has a torch tensor to use,
and "read" when it has also fetched the frame's last value from the GPU.
One frame is in flight at a time, and the ways take turns, so that they meet the same conditions.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing

import cudaipc

QUEUE = "torch.multiprocessing queue"
WAYS = (QUEUE, "loan", "loan, as a capsule", "loan, stream=", "tensor", "tensor, stream=")
SHAPE = (1620, 1920)  # the bytes of 1080p NV12
TURN, WARM_UP, PATIENCE = 50, 5, 60


def schedule(frames: int) -> list[tuple[str, bool]]:
    """Each frame's way, and whether it counts."""
    turn = [(way, index >= WARM_UP) for way in WAYS for index in range(WARM_UP + TURN)]
    return turn * -(-frames // TURN)


def consume(address: str, queue: Any, reports: Any, frames: int, busy_poll: float) -> None:
    torch.zeros(1, device="cuda")
    with cudaipc.Subscriber(address, timeout=PATIENCE, busy_poll=busy_poll) as subscriber:
        subscriber.receive()
        reports.send(None)
        for way, _ in schedule(frames):
            frame: Any = queue.get() if way == QUEUE else subscriber.receive()
            received = time.monotonic_ns()
            if way.endswith("capsule"):
                # PyTorch then does not look up its stream, which a complete frame has no use for.
                frame = frame.__dlpack__()
            tensor = frame if way == QUEUE else torch.from_dlpack(frame)
            in_hand = time.monotonic_ns()
            value = tensor[-1, -1].item()
            read = time.monotonic_ns()
            del frame, tensor
            reports.send((value, {"received": received, "handoff": in_hand, "read": read}))


def measure(
    address: str, frames: int, pause: float, busy_poll: float
) -> dict[str, dict[str, list[float]]]:
    spawn = torch.multiprocessing.get_context("spawn")
    queue, (reports, their_end) = spawn.Queue(), spawn.Pipe(duplex=False)
    consumer = spawn.Process(
        target=consume, args=(address, queue, their_end, frames, busy_poll), daemon=True
    )
    consumer.start()

    def report() -> Any:
        if not reports.poll(PATIENCE):
            raise SystemExit("the consumer stopped answering")
        return reports.recv()

    times: dict[str, dict[str, list[float]]] = {way: {} for way in WAYS}
    with cudaipc.Publisher(address) as publisher:
        publisher.send(torch.zeros(SHAPE, dtype=torch.uint8, device="cuda"))
        report()
        for number, (way, counts) in enumerate(schedule(frames)):
            if way.startswith("loan"):
                frame = publisher.loan(SHAPE, "uint8")
                torch.from_dlpack(frame).fill_(number % 256)
            else:
                frame = torch.full(SHAPE, number % 256, dtype=torch.uint8, device="cuda")
            stream = torch.cuda.current_stream() if way.endswith("stream=") else None
            torch.cuda.synchronize()
            start = time.monotonic_ns()
            if way == QUEUE:
                queue.put(frame)
            else:
                publisher.send(frame, stream=stream)
            sent = time.monotonic_ns()
            value, moments = report()
            if value != number % 256:
                raise SystemExit(f"{way} delivered a wrong frame")
            if counts:
                for name, moment in {"sent": sent, **moments}.items():
                    times[way].setdefault(name, []).append((moment - start) / 1000)
            time.sleep(pause)
    consumer.join(PATIENCE)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=500, help="for each way")
    parser.add_argument("--pause", type=float, default=0.003, help="seconds between frames")
    parser.add_argument("--busy-poll", type=float, default=0.0, help="the subscriber's, in seconds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    if options.frames < 1 or not (options.pause >= 0 and options.busy_poll >= 0):
        parser.error("--frames must be positive, and no time may be negative")
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a PyTorch that is built for CUDA")

    with tempfile.TemporaryDirectory() as directory:
        times = measure(f"{directory}/bench", options.frames, options.pause, options.busy_poll)
    figures = {
        way: {
            f"{name}_p{rank}_us": statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]
            for name, samples in times[way].items()
            for rank in (50, 99)
        }
        for way in WAYS
    }
    gpu, frames = torch.cuda.get_device_name(), len(times[QUEUE]["read"])
    print(f"{gpu}, PyTorch {torch.__version__}, {frames} frames each, microseconds")
    columns = ("sent_p50", "received_p50", "handoff_p50", "handoff_p99", "read_p50", "read_p99")
    print(" " * 28 + "".join(f"{it.replace('_', ' '):>13}" for it in (*columns, "speed-up")))
    for way, row in figures.items():
        cells = "".join(f"{row[f'{column}_us']:13.0f}" for column in columns)
        row["handoff_speed_up"] = figures[QUEUE]["handoff_p50_us"] / row["handoff_p50_us"]
        print(f"{way:28}{cells}{row['handoff_speed_up']:12.1f}x")
    if options.json:
        result = {"gpu": gpu, "torch": torch.__version__, "frames": frames, "ways": figures}
        result.update(pause=options.pause, busy_poll=options.busy_poll)
        options.json.write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main()
