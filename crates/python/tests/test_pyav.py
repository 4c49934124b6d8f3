"""PyAV's frames, both ways, in host memory."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
import pytest
from support import PATIENCE
from test_arrays import noise

import cudaipc
from cudaipc._decoders import _TO_FFMPEG

av = pytest.importorskip("av")
SINK = "rscudaipcsink delivery=lossless wait-for-subscribers=1 sync=false address="


def write_clip(path: str, codec: str = "libx264", format: str = "yuv420p") -> None:
    """Twelve different frames, of a size that decoders pad."""
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=25, width=328, height=184, pix_fmt=format)
        for number in range(12):
            picture = np.roll(noise(23, 41, 3), number, 1).repeat(8, 0).repeat(8, 1)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        file.mux(stream.encode())


def rgb_of(frame: Any) -> Any:
    return frame.to_ndarray(format="rgb24").astype(int)


@pytest.mark.parametrize("format", _TO_FFMPEG)
def test_pyav_and_gstreamer_mean_the_same_by_each_format(
    address: str, launch: Any, format: str
) -> None:
    caps = f"video/x-raw,format={format},width=34,height=6"
    source = "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xffc08040"
    if launch(f"{source} ! {caps} ! fakesink").wait(PATIENCE):
        pytest.skip(f"this GStreamer cannot make {format}")
    launch(f"{source} ! {caps} ! {SINK}{address}")
    frame = cudaipc.Subscriber(address).receive(PATIENCE)
    converted = frame.to_av()
    # GStreamer's grey is the luma of limited range.
    colour = 136 if format.startswith("GRAY") else [0xC0, 0x80, 0x40]
    assert np.abs(rgb_of(converted) - colour).max() <= 4
    with cudaipc.Publisher(f"{address}2") as publisher:
        publisher.send(converted)
        back = cudaipc.Subscriber(publisher.address).receive(PATIENCE)
    assert back.format == format and all(map(np.array_equal, back.planes, frame.planes))


@pytest.mark.parametrize(("codec", "format"), [("libx264", "yuv420p"), ("mjpeg", "yuvj444p")])
def test_decoded_frames_cross_with_their_times_and_colours(
    pair: Any, address: str, codec: str, format: str
) -> None:
    write_clip(f"{address}.mkv", codec, format)
    publisher, frames = pair()
    to_rgb = cudaipc.Converter(layout="hwc")
    with av.open(f"{address}.mkv") as file:
        for number, decoded in enumerate(file.decode(video=0)):
            publisher.send(decoded)
            frame = frames.receive()
            assert (frame.pts, frame.duration) == (number * 40_000_000, 40_000_000)
            back = frame.to_av()
            assert back.time == pytest.approx(decoded.time)
            assert np.array_equal(rgb_of(back), rgb_of(decoded))
            if codec == "mjpeg":
                assert np.abs(np.asarray(to_rgb(frame))[0] - rgb_of(decoded)).max() <= 2
    assert publisher.stats().copies == {"send": 12} and frames.stats().copies == {"requested": 12}


def test_pyav_encodes_a_stream(pair: Any, address: str) -> None:
    publisher, frames = pair(format="I420", framerate=25, caps="video/x-raw,colorimetry=bt709")
    planes = noise(16, 32), noise(8, 16), 255 - noise(8, 16)
    with av.open(f"{address}.mkv", "w") as file:
        stream = file.add_stream("ffv1", rate=25, width=32, height=16, pix_fmt="yuv420p")
        for _ in range(3):
            publisher.send(planes)
            frame = frames.receive().to_av()
            assert (frame.color_range, frame.colorspace, frame.color_primaries) == (1, 1, 1)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    with av.open(f"{address}.mkv") as file:
        decoded = list(file.decode(video=0))
    assert [it.time for it in decoded] == pytest.approx([0, 0.04, 0.08])
    assert decoded[2].to_ndarray().tobytes() == b"".join(it.tobytes() for it in planes)


def test_a_picture_whose_rows_run_upwards_is_sent(pair: Any) -> None:
    publisher, frames = pair()
    picture = noise(5, 7, 4)
    frame = av.VideoFrame.from_bytes(picture.tobytes(), 7, 5, flip_vertical=True)
    frame.time_base, frame.pts = Fraction(1, 25), -1
    publisher.send(frame)
    received = frames.receive()
    assert np.array_equal(received, picture[::-1]) and received.pts is None


def test_what_cannot_cross_is_named(pair: Any, address: str) -> None:
    publisher, frames = pair(format="RGBP")
    with pytest.raises(ValueError, match="is 4x2 I420, unlike"):
        publisher.send(av.VideoFrame(4, 2, "yuv420p"))
    with pytest.raises(ValueError, match=r"PyAV's pal8; use frame\.reformat"):
        publisher.send(av.VideoFrame(4, 2, "pal8"))
    publisher.send(noise(3, 2, 2))
    with pytest.raises(ValueError, match=r"PyAV cannot take .*RGBP"):
        frames.receive().to_av()
