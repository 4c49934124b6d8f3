"""One consumer of the camera site: ResNet-18 in float16 on every frame of every camera."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
import torchvision
from preprocessing import TunedPyTorch

import cudaipc

# The model is captured as a CUDA graph for batches of these sizes, much as an engine is built.
ROWS = (4, 8, 12, 16, 24, 32, 48, 64)
LINGER = 0.005


class Analytics:
    def __init__(self, side: int, device: str) -> None:
        logging.getLogger("cudaipc").setLevel(logging.ERROR)
        self.on_gpu = device == "cuda"
        dtype = torch.half if self.on_gpu else torch.float
        self.input = torch.zeros(ROWS[-1], 3, side, side, dtype=dtype, device=device)
        self.classes = torch.zeros(ROWS[-1], dtype=torch.long, pin_memory=self.on_gpu)
        self.tuned = TunedPyTorch(self.input)
        name = str(dtype).removeprefix("torch.")
        self.converter = cudaipc.Converter(width=side, height=side, dtype=name, fit="letterbox")
        # The weights are random, which does not change what the model costs.
        model = torchvision.models.resnet18().eval().requires_grad_(False)
        self.model = model.to(device, dtype, memory_format=torch.channels_last)
        self.pool = torch.cuda.graph_pool_handle() if self.on_gpu else None
        self.runs = {rows: self.capture(rows) for rows in reversed(ROWS)}
        if self.on_gpu:
            torch.cuda.empty_cache()
        self.thread, self.is_stopping = ThreadPoolExecutor(1), threading.Event()
        self.results: Future[list[tuple[int, int]]] = Future()

    def capture(self, rows: int) -> Callable[[], None]:
        def run() -> None:
            batch = self.input[:rows].contiguous(memory_format=torch.channels_last)
            self.classes[:rows].copy_(self.model(batch).argmax(1), non_blocking=True)

        if not self.on_gpu:
            return run
        run()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self.pool):
            run()
        replay: Callable[[], None] = graph.replay
        return replay

    def classify(self, frames: Sequence[cudaipc.Frame], uses_converter: bool) -> None:
        if uses_converter:
            self.converter(frames, out=self.input)
        else:
            self.tuned(*([torch.from_dlpack(it.planes[n]) for it in frames] for n in (0, 1)))
        self.runs[next(rows for rows in ROWS if rows >= len(frames))]()
        if self.on_gpu:
            # An ordinary synchronize spins, which would count as CPU time in every way.
            done = torch.cuda.Event(blocking=True)
            done.record()
            done.synchronize()

    def analyse(self, addresses: list[str], uses_converter: bool) -> list[tuple[int, int]]:
        """Gives, for each frame, when it was published and when its result was on the CPU."""
        results: list[tuple[int, int]] = []
        cameras = [cudaipc.Subscriber(address, timeout=20) for address in addresses]
        for batch in cudaipc.batches(cameras, linger=LINGER):
            frames = [frame for frame in batch if frame is not None]
            for first in range(0, len(frames), ROWS[-1]):
                part = frames[first : first + ROWS[-1]]
                self.classify(part, uses_converter)
                now = time.monotonic_ns()
                results += [(frame.published, now) for frame in part]
            if self.is_stopping.is_set():
                break
        for camera in cameras:
            camera.close()
        return results

    def start(self, addresses: list[str], uses_converter: bool) -> None:
        self.is_stopping.clear()
        self.results = self.thread.submit(self.analyse, addresses, uses_converter)

    def stop(self) -> list[tuple[int, int]]:
        self.is_stopping.set()
        return self.results.result()

    def gpu_mib(self) -> float:
        """What all processes use of the GPU's memory."""
        free, total = torch.cuda.mem_get_info() if self.on_gpu else (0, 0)
        return float(total - free) / 2**20
