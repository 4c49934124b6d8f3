"""The producers and consumers of handoff.py: what they do, and the processes that they run in.

The driving process must never start CUDA, since it forks them.
"""

from __future__ import annotations

import contextlib
import faulthandler
import logging
import os
import signal
import time
import traceback
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from handoff_ways import FORK, PATIENCE, Way, take

VALUES = 251  # A prime, so that a buffer's old contents do not pass for its new ones.


class Role:
    """Each method is a request that the driving process can make. Times are in nanoseconds."""

    def __init__(self, way: Way) -> None:
        self.way, self.done, self.number = way, FORK.Semaphore(0), 0

    def load(self) -> tuple[str, str]:
        version = self.way.load()
        return version, torch.cuda.get_device_name() if self.way.device == "cuda" else "no GPU"

    def next_value(self) -> int:
        self.number += 1
        return self.number % VALUES

    def check(self, values: list[int]) -> None:
        for value in values:
            if value != (expected := self.next_value()):
                raise ValueError(f"frame {self.number} held {value}, not {expected}")

    def send_first(self) -> tuple[int, int]:
        """Returns when it began to open the producer, and when that was ready to publish."""
        began = time.monotonic_ns()
        self.way.open_producer()
        ready = time.monotonic_ns()
        self.way.await_consumer()
        self.way.send(self.way.write(self.next_value()))
        return began, ready

    def receive_first(self) -> int:
        self.number = 0
        self.way.open_consumer()
        tensor = self.way.receive(PATIENCE)
        moment = time.monotonic_ns()
        self.check([tensor[-1, -1].item()])
        return moment

    def send_paced(self, frames: int, pause: float) -> list[int]:
        starts = []
        for _ in range(frames):
            time.sleep(pause)
            frame = self.way.write(self.next_value())
            self.way.synchronize()
            starts.append(time.monotonic_ns())
            self.way.send(frame)
            take(self.done, "the consumer to finish with a frame")
            del frame
        return starts

    def receive_paced(self, frames: int) -> list[tuple[int, int]]:
        """For each frame, when it was a tensor, and when a value had been read from it."""
        moments = []
        for _ in range(frames):
            tensor = self.way.receive(PATIENCE)
            in_hand = time.monotonic_ns()
            value = tensor[-1, -1].item()
            moments.append((in_hand, time.monotonic_ns()))
            del tensor
            self.check([value])
            self.done.release()
        return moments

    def send_unpaced(self, frames: int) -> int:
        start = time.monotonic_ns()
        for _ in range(frames):
            self.way.send(self.way.write(self.next_value()))
        return start

    def receive_unpaced(self, frames: int) -> int:
        # Values are gathered on the GPU, so that checking them makes no frame wait.
        gathered = torch.empty(frames, dtype=torch.uint8, device=self.way.device)
        for place in gathered:
            place.copy_(self.way.receive(PATIENCE)[-1, -1])
        values = gathered.tolist()
        end = time.monotonic_ns()
        self.check(values)
        return end

    def wait_in_vain(self, seconds: float) -> float:
        """The share of a core, in percent, that the process uses while there is no producer."""
        self.way.open_consumer()
        for timeout in (seconds / 10, seconds):  # The first wait lets it settle.
            cpu, start = time.process_time(), time.monotonic()
            with contextlib.suppress(TimeoutError):
                self.way.receive(timeout)
        return 100 * (time.process_time() - cpu) / (time.monotonic() - start)

    def close(self) -> None:
        self.way.close()


def serve(role: Role, requests: Connection) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    logging.getLogger("cudaipc").setLevel(logging.ERROR)  # It would tell of each killed producer.
    driver = os.getppid()
    while os.getppid() == driver:
        if requests.poll(1):
            method, arguments = requests.recv()
            try:
                requests.send((True, getattr(role, method)(*arguments)))
            except Exception:
                requests.send((False, traceback.format_exc()))


class Process:
    def __init__(self, name: str, role: Role) -> None:
        self.name = name
        self.connection, theirs = FORK.Pipe()
        self.process = FORK.Process(target=serve, args=(role, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.ask("load")

    def ask(self, method: str, *arguments: object) -> Process:
        self.method = method
        self.connection.send((method, arguments))
        return self

    def answer(self) -> Any:
        try:
            succeeded, value = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(1)
            succeeded, value = False, f"it ended with status {self.process.exitcode}"
        if not succeeded:
            raise RuntimeError(f"the {self.name} failed in {self.method}:\n{value}")
        return value

    def kill(self) -> None:
        self.process.kill()
        self.process.join(PATIENCE)


def answers(*processes: Process, limit: float = 2 * PATIENCE) -> list[Any]:
    """Each one's answer. The first failure is raised, since it is the cause of any other."""
    deadline, values = time.monotonic() + limit, {}
    while silent := [it for it in processes if it not in values]:
        ready = wait([it.connection for it in silent], max(deadline - time.monotonic(), 0))
        values.update({it: it.answer() for it in silent if it.connection in ready})
        if not ready:
            for it in silent:
                assert it.process.pid is not None
                os.kill(it.process.pid, signal.SIGUSR1)  # It prints where each of its threads is.
                it.process.join(0.1)
            stuck = " and ".join(f"the {it.name} in {it.method}" for it in silent)
            raise TimeoutError(f"waited {limit} s for {stuck}")
    return [values[it] for it in processes]
