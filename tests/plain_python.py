"""Checks the installed wheel with the standard library alone, as on Python 3.8 or under qemu."""

from __future__ import annotations

import asyncio
import importlib
import pkgutil
import platform
import tempfile

import cudaipc

PATIENCE = 60


async def first(frames: cudaipc.Subscriber) -> cudaipc.Frame:
    return await frames.__anext__()


def main() -> None:
    for module in pkgutil.iter_modules(cudaipc.__path__, "cudaipc."):
        importlib.import_module(module.name)

    pixels = bytes(at % 251 for at in range(48 * 64 * 3))
    picture = memoryview(pixels).cast("B", (48, 64, 3))
    region = {"x": 1, "y": 2, "width": 3, "height": 4}
    with tempfile.TemporaryDirectory() as directory:
        publisher = cudaipc.Publisher(f"{directory}/cam", format="RGB")
        with publisher, cudaipc.Subscriber(f"{directory}/cam", timeout=PATIENCE) as frames:
            publisher.send(picture, metas={"region-of-interest": [region]})
            frame = frames.receive()
            assert memoryview(frame).readonly and memoryview(frame).tobytes() == pixels
            assert frame.metas["region-of-interest"] == [region]

            planar = cudaipc.Converter(width=64, height=48, dtype="uint8")(frame)
            assert memoryview(planar).tobytes() == pixels[0::3] + pixels[1::3] + pixels[2::3]

            publisher.send(picture)
            assert asyncio.run(first(frames)).sequence == frame.sequence + 1
    print(f"ok: the wheel on Python {platform.python_version()}, {platform.machine()}")


if __name__ == "__main__":
    main()
