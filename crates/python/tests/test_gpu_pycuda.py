"""PyCUDA, in a context of its own and in the primary one. It needs its own process, and nvcc."""

from __future__ import annotations

import importlib
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, held, output_of, wait_until
from test_arrays import noise

import cudaipc

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("pycuda"), reason="needs PyCUDA"),
    pytest.mark.parametrize("setup", ["autoinit", "autoprimaryctx"]),
]
HEIGHT, WIDTH, COUNT = 6, 40, 6
# It dawdles first, so that whatever is not ordered with it overtakes it.
KERNEL = """
__global__ void slow_copy(unsigned char *to, int to_pitch, unsigned char *from, int from_pitch) {
    for (long long start = clock64(); clock64() - start < 100000000;) {}
    to[blockIdx.x * to_pitch + threadIdx.x] = from[blockIdx.x * from_pitch + threadIdx.x];
}
"""


def picture(number: int) -> Any:
    return noise(HEIGHT, WIDTH) + np.uint8(number)


def start_pycuda(setup: str) -> tuple[Any, Any]:
    """Gives gpuarray, and a function that queues a slow copy on a stream that follows no other."""
    importlib.import_module(f"pycuda.{setup}")
    from pycuda import compiler, driver, gpuarray

    kernel = compiler.SourceModule(KERNEL).get_function("slow_copy")
    stream = driver.Stream(1)

    def slow_copy(to: Any, source: Any) -> Any:
        arguments = to, np.int32(to.strides[0]), source, np.int32(source.strides[0])
        kernel(*arguments, block=(WIDTH, 1, 1), grid=(HEIGHT, 1), stream=stream)
        return stream

    return gpuarray, slow_copy


def produce(address: str, setup: str) -> None:
    gpuarray, slow_copy = start_pycuda(setup)
    sources = [gpuarray.to_gpu(picture(number)) for number in range(COUNT)]
    scratch = gpuarray.to_gpu(picture(50))
    options: dict[str, Any] = {"format": "GRAY8", "width": WIDTH, "height": HEIGHT}
    with cudaipc.Publisher(address, delivery="lossless", **options) as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for number, source in enumerate(sources):
            sent = publisher.loan() if number % 3 == 2 else scratch
            stream = slow_copy(sent, source)
            publisher.send(sent, stream=stream if number % 3 == 1 else None)
        assert publisher.stats().copies == {"send": 4}


def test_pycuda_publishes_what_its_kernels_are_still_writing(
    address: str, start: Any, setup: str
) -> None:
    producer = start(produce, address, setup)
    with cudaipc.Subscriber(address, timeout=PATIENCE, reconnect=False) as frames:
        got = [np.asarray(frame.planes[0].copy("cpu")) for frame in frames]
        assert frames.stats().memory == "mmap"
    assert np.array_equal(got, [picture(number) for number in range(COUNT)])
    output_of(producer)


def consume(address: str, setup: str) -> None:
    gpuarray, slow_copy = start_pycuda(setup)
    results = [gpuarray.empty((HEIGHT, WIDTH), "uint8") for _ in range(COUNT)]
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames, ThreadPoolExecutor(1) as thread:
        for number, result in enumerate(results):
            frame = frames.receive() if number else thread.submit(frames.receive).result()
            stream = slow_copy(result, frame)
            del frame
        stream.synchronize()
        assert np.array_equal([it.get() for it in results], [picture(it) for it in range(COUNT)])

        frame = frames.receive()
        luma = frame.planes[0]
        wrapped = gpuarray.GPUArray(
            luma.shape, luma.dtype, gpudata=luma.pointer, strides=luma.strides, base=luma
        )
        assert np.array_equal(wrapped.get(), picture(COUNT))
        batch = gpuarray.empty((1, 1, HEIGHT, WIDTH), "uint8")
        cudaipc.Converter(format="GRAY8")(frame, out=batch)
        assert np.array_equal(batch.get()[0, 0], picture(COUNT))
        assert frames.stats().copies == {}


@pytest.mark.parametrize("memory", ["mmap", "legacy"])
def test_a_frame_stays_on_loan_while_pycudas_kernels_read_it(
    address: str, start: Any, setup: str, memory: str
) -> None:
    with cudaipc.Publisher(address, format="GRAY8", delivery="lossless", memory=memory) as sender:
        consumer = start(consume, address, setup)
        sender.wait_for_subscribers(timeout=PATIENCE)
        for number in range(COUNT + 1):
            # The memory is written again as soon as it is back.
            sender.send(picture(number))
            wait_until(lambda: held(sender) == 0)
        output_of(consumer)
