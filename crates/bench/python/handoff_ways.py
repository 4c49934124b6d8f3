"""The ways to hand a frame to PyTorch in another process, for handoff.py.

A way is made before its processes are forked, and each of them then opens one end. Every peer has
the way that its users usually write, and a tuned one. Consumers sleep while they wait.
"""

from __future__ import annotations

import multiprocessing
import queue
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing

import cudaipc

SHAPE = (1620, 1920)  # the bytes of 1080p NV12
SIZE = SHAPE[0] * SHAPE[1]
DEPTH = 16  # the most frames that wait for a consumer
PATIENCE = 5.0  # seconds

FORK = multiprocessing.get_context("fork")


def take(semaphore: Any, awaited: str) -> None:
    if not semaphore.acquire(timeout=PATIENCE):
        raise TimeoutError(f"waited {PATIENCE} s for {awaited}")


class Way(ABC):
    can_restart = True

    def __init__(self, address: Path, device: str, is_tuned: bool) -> None:
        self.address, self.device, self.is_tuned = address, device, is_tuned
        # These are for the peers that cannot make a producer wait for its consumer.
        self.room = FORK.Semaphore(DEPTH)
        self.stream: Any = None

    def load(self) -> str:
        """Does all that a process does only once, and returns the peer's version."""
        torch.set_num_threads(1)
        if self.device == "cuda":
            if self.is_tuned:
                torch.cuda.set_stream(torch.cuda.Stream())
            self.stream = torch.cuda.current_stream()
        torch.empty(SHAPE, dtype=torch.uint8, device=self.device).fill_(1)[-1, -1].item()
        return str(torch.__version__)

    def synchronize(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()

    @abstractmethod
    def open_producer(self) -> None: ...

    @abstractmethod
    def await_consumer(self) -> None: ...

    @abstractmethod
    def write(self, value: int) -> Any:
        """A new frame that is being filled with the value."""

    @abstractmethod
    def send(self, frame: Any) -> None: ...

    @abstractmethod
    def open_consumer(self) -> None:
        """This is called again whenever the producer has been killed."""

    @abstractmethod
    def receive(self, timeout: float) -> Any:
        """The next frame as a torch tensor, or else TimeoutError."""

    @abstractmethod
    def close(self) -> None: ...


class CudaIpc(Way):
    """Tuned, it names its stream at both ends and gives PyTorch a capsule."""

    publisher: cudaipc.Publisher
    subscriber: cudaipc.Subscriber | None = None

    def load(self) -> str:
        super().load()
        self.named = self.stream if self.is_tuned else None
        return cudaipc.__version__

    def open_producer(self) -> None:
        self.publisher = cudaipc.Publisher(self.address, delivery="lossless")

    def await_consumer(self) -> None:
        self.publisher.wait_for_subscribers(1, PATIENCE)

    def write(self, value: int) -> Any:
        loan = self.publisher.loan(SHAPE, "uint8", device=self.device)
        torch.from_dlpack(loan.__dlpack__() if self.is_tuned else loan).fill_(value)
        return loan

    def send(self, frame: Any) -> None:
        self.publisher.send(frame, stream=self.named, timeout=PATIENCE)

    def open_consumer(self) -> None:
        if self.subscriber is None:
            streams = None if self.named is None else [self.named]
            self.subscriber = cudaipc.Subscriber(self.address, buffer_size=DEPTH, streams=streams)

    def receive(self, timeout: float) -> Any:
        assert self.subscriber is not None
        frame = self.subscriber.receive(timeout)
        return torch.from_dlpack(frame.__dlpack__() if self.is_tuned else frame)

    def close(self) -> None:
        (self.subscriber or self.publisher).close()


class TorchQueue(Way):
    """Tuned, it has no feeder thread, and its consumer maps the GPU memory only once."""

    can_restart = False  # Only a relative of the consumer can have the queue.

    def __init__(self, address: Path, device: str, is_tuned: bool) -> None:
        super().__init__(address, device, is_tuned)
        context = torch.multiprocessing.get_context("fork")
        self.queue = context.SimpleQueue() if is_tuned else context.Queue()
        self.first = None

    def open_producer(self) -> None:
        if self.is_tuned:
            # PyTorch's allocator keeps this block, and cuts every later frame from it.
            torch.cuda.empty_cache()
            torch.empty(8 * DEPTH * SIZE, dtype=torch.uint8, device=self.device)

    def await_consumer(self) -> None:
        pass

    def write(self, value: int) -> Any:
        take(self.room, "room in the queue")
        frame = torch.empty(SHAPE, dtype=torch.uint8, device=self.device)
        return frame.share_memory_().fill_(value)

    def send(self, frame: Any) -> None:
        self.queue.put(frame)

    def open_consumer(self) -> None:
        pass

    def receive(self, timeout: float) -> Any:
        if self.is_tuned and self.first is not None:
            tensor = self.queue.get()  # It takes no timeout, but the driving process has one.
        elif self.is_tuned:
            if not self.queue._reader.poll(timeout):
                raise TimeoutError("no tensor came")
            # The block stays mapped for as long as one tensor in it is kept.
            tensor = self.first = self.queue.get()
        else:
            try:
                tensor = self.queue.get(timeout=timeout)
            except queue.Empty:
                raise TimeoutError("no tensor came") from None
        self.room.release()
        return tensor

    def close(self) -> None:
        self.first = None
        if self.stream is not None:
            torch.cuda.ipc_collect()
