"""Frames that NVDEC has decoded equal the software decoder's, as H.264 and H.265 promise."""

from __future__ import annotations

import importlib.util
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, output_of
from test_arrays import noise
from test_pyav import av, write_clip

import cudaipc

pytestmark = pytest.mark.gpu
CLIPS = {8: ("libx264", "yuv420p"), 10: ("libx265", "yuv420p10le")}


def decode_with_pyav(address: str) -> None:
    # FFmpeg must be the first in its process to use the primary context.
    from av.codec.hwaccel import HWAccel

    on_gpu = HWAccel("cuda", allow_software_fallback=False, is_hw_owned=True)
    with cudaipc.Publisher(address, delivery="lossless") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        with av.open(f"{address}.mp4", hwaccel=on_gpu) as file:
            for frame in file.decode(video=0):
                publisher.send(frame)


def decode_with_pynvvideocodec(address: str, on_gpu: bool, colour: str) -> None:
    import PyNvVideoCodec as nvc

    demuxer = nvc.CreateDemuxer(filename=f"{address}.mp4")
    decoder = nvc.CreateDecoder(
        gpuid=0,
        codec=demuxer.GetNvCodecId(),
        usedevicememory=on_gpu,
        outputColorType=getattr(nvc.OutputColorType, colour),
    )
    with cudaipc.Publisher(address, framerate=25, delivery="lossless") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for packet in demuxer:
            for frame in decoder.Decode(packet):
                publisher.send(frame)


def received(address: str, producer: Any, memory: str) -> list[tuple[cudaipc.Frame, Any]]:
    """A copy of each frame, with the software decoder's."""
    with cudaipc.Subscriber(address, timeout=PATIENCE, reconnect=False) as frames:
        copies = [frame.copy("cpu") for frame in frames]
        assert frames.stats().memory == memory
    output_of(producer)
    assert [it.pts for it in copies] == [number * 40_000_000 for number in range(12)]
    with av.open(f"{address}.mp4") as file:
        return list(zip(copies, file.decode(video=0)))


def check_planes(frame: cudaipc.Frame, reference: Any, bits: int) -> None:
    luma, chroma = (np.asarray(it) >> (0 if bits == 8 else 16 - bits) for it in frame.planes)
    for plane, expected in zip((luma, chroma[..., 0], chroma[..., 1]), reference.planes):
        assert np.array_equal(plane, np.from_dlpack(expected))


@pytest.mark.parametrize(("bits", "format"), [(8, "NV12"), (10, "P010_10LE")])
def test_pyav_publishes_what_it_decodes(address: str, start: Any, bits: int, format: str) -> None:
    write_clip(f"{address}.mp4", *CLIPS[bits])
    for frame, reference in received(address, start(decode_with_pyav, address), "mmap"):
        assert frame.format == format
        check_planes(frame, reference, bits)


def test_pyav_reads_a_frame_in_place(pair: Any, address: str) -> None:
    publisher, frames = pair(format="NV12", memory="mmap")
    planes = noise(48, 64), noise(24, 32, 2)
    publisher.send(planes, pts=5)
    frame = frames.receive()
    wrapped = frame.to_av()
    assert (wrapped.format.name, wrapped.pts, frames.stats().copies) == ("cuda", 5, {})
    assert [it.buffer_ptr for it in wrapped.planes] == [it.pointer for it in frame.planes]
    del frame
    relay, relayed = pair(f"{address}2")
    relay.send(wrapped)
    assert all(map(np.array_equal, relayed.receive().copy("cpu").planes, planes))
    # FFmpeg itself downloads it.
    assert np.array_equal(np.from_dlpack(wrapped.reformat(format="yuv420p").planes[0]), planes[0])


@pytest.mark.skipif(not importlib.util.find_spec("PyNvVideoCodec"), reason="needs PyNvVideoCodec")
@pytest.mark.parametrize(
    ("bits", "memory", "format"),
    [
        (8, "mmap", "NV12"),
        (8, "host", "NV12"),
        (10, "mmap", "P016_LE"),
        (8, "mmap", "RGB"),
        (8, "mmap", "RGBP"),
    ],
)
def test_pynvvideocodec_publishes_what_it_decodes(
    address: str, start: Any, bits: int, memory: str, format: str
) -> None:
    write_clip(f"{address}.mp4", *CLIPS[bits])
    colour = format if "RGB" in format else "NATIVE"
    producer = start(decode_with_pynvvideocodec, address, memory != "host", colour)
    for frame, reference in received(address, producer, memory):
        assert (frame.format, frame.width, frame.height) == (format, 328, 184)
        if colour == "NATIVE":
            check_planes(frame, reference, bits)
        else:
            # The two may assume different matrices. A wrong frame or layout is off by about 60.
            pixels = np.moveaxis(np.asarray(frame), 0, 2 if format == "RGBP" else 0)
            assert np.abs(pixels.astype(int) - reference.to_ndarray(format="rgb24")).mean() < 20
