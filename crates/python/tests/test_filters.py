"""A filter keeps all that a frame has beside its pixels."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, output_of
from test_arrays import noise

import cudaipc

CAPS = "video/x-raw, colorimetry=1:4:5:1, pixel-aspect-ratio=4/3"
BOX = {"x": 2, "y": 2, "width": 4, "height": 2}
METAS = {"region-of-interest": [BOX], "note": [{"n": 1}]}


@pytest.fixture
def original(pair: Any, address: str) -> cudaipc.Frame:
    publisher, frames = pair(f"{address}.in", format="NV12", framerate=25, caps=CAPS)
    publisher.send((noise(4, 8), noise(2, 4, 2)), pts=70, dts=60, duration=5, metas=METAS)
    return frames.receive()


def details(frame: cudaipc.Frame) -> tuple[object, ...]:
    return frame.id, frame.caps, frame.pts, frame.dts, frame.duration, frame.metas


def test_ids_differ_between_frames_and_across_restarts(address: str) -> None:
    ids = []
    for _ in range(2):
        with cudaipc.Publisher(address) as publisher, cudaipc.Subscriber(address) as frames:
            for _ in range(2):
                publisher.send(noise(1))
                ids.append(frames.receive(PATIENCE).id)
    assert len(set(ids)) == len(set(map(str, ids))) == 4
    assert ids[0].stream == ids[1].stream and ids[0] < ids[1]


@pytest.mark.parametrize("options", [{}, {"format": "NV12"}])
def test_a_frame_and_its_copies_are_sent_as_they_came(
    pair: Any, original: cudaipc.Frame, options: dict[str, str]
) -> None:
    publisher, frames = pair(**options)
    for sent in (original, original.copy(), pickle.loads(pickle.dumps(original.copy()))):
        publisher.send(sent)
        frame = frames.receive()
        assert details(frame) == details(original) and "colorimetry=1:4:5:1" in frame.caps
        assert all(map(np.array_equal, frame.planes, original.planes))


def test_what_the_array_changes_is_changed(
    pair: Any, address: str, original: cudaipc.Frame
) -> None:
    publisher, frames = pair()
    publisher.send((noise(2, 4), noise(1, 2, 2)), like=original)
    half = frames.receive()
    assert (half.id, half.format, half.width) == (original.id, "NV12", 4)
    assert half.metas["region-of-interest"] == [{"x": 1, "y": 1, "width": 2, "height": 1}]
    assert "colorimetry=1:4:5:1" in half.caps

    publisher.send(noise(7, dtype="float32"), like=original)
    tensor = frames.receive()
    assert (tensor.id, tensor.pts, tensor.caps, tensor.shape) == (original.id, 70, None, (7,))

    publisher, frames = pair(f"{address}.rgb", format="RGB", width=8, height=4, memory="host")
    publisher.send(publisher.loan(), like=original)
    rgb = frames.receive()
    assert (rgb.id, rgb.metas, publisher.stats().copies) == (original.id, METAS, {})
    assert "colorimetry" not in rgb.caps and "4/3" in rgb.caps and "25/1" in rgb.caps


def test_arguments_replace_what_is_kept(pair: Any, original: cudaipc.Frame) -> None:
    publisher, frames = pair(caps="video/x-raw,colorimetry=bt709")
    publisher.send(original, pts=9, metas={"region-of-interest": [], "new": {"n": 2}})
    frame = frames.receive()
    assert (frame.pts, frame.dts, frame.duration) == (9, None, 5)
    assert frame.metas == {"note": [{"n": 1}], "new": [{"n": 2}]}
    assert "bt709" in frame.caps and "1:4:5:1" not in frame.caps


def test_caps_alone_describe_the_pictures(pair: Any) -> None:
    caps = "video/x-raw,format=gray8,width=4,height=2,framerate=10/1"
    publisher, frames = pair(caps=caps, memory="host")
    publisher.send(publisher.loan())
    frame = frames.receive()
    assert (frame.format, frame.shape, frame.duration) == ("GRAY8", (2, 4, 1), 100_000_000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"caps": "RGB"}, "must begin with a media type"),
        ({"caps": "video/x-raw(memory:CUDAMemory)"}, "video/x-raw"),
        ({"caps": "audio/x-raw", "format": "RGB"}, "need caps of video/x-raw"),
        ({"width": 2, "height": 2}, "need a format"),
        ({"tags": {"a title": "x"}}, "cannot send the tag 'a title'"),
        ({"tags": "title"}, "must be a dict"),
    ],
)
def test_bad_caps_and_tags_are_named(address: str, options: dict[str, Any], cause: str) -> None:
    with pytest.raises((ValueError, TypeError), match=cause):
        cudaipc.Publisher(address, **options)


def test_a_bad_original_is_named(pair: Any, original: cudaipc.Frame) -> None:
    publisher, _ = pair()
    with pytest.raises(TypeError, match="like must be a received frame"):
        publisher.send(noise(2), like=noise(2))
    with pytest.raises(ValueError, match="give the publisher a format"):
        publisher.send((noise(4, 8), noise(4, 8)), like=original)


@pytest.mark.parametrize(("tags", "title"), [(None, b"Door"), ({"title": 'a, "b"'}, b'a, "b"')])
def test_a_pipeline_gets_the_tags_and_caps_through_a_filter(
    address: str, launch: Any, start: Any, tags: dict[str, str] | None, title: bytes
) -> None:
    caps = "video/x-raw,format=Y444,width=8,height=4,colorimetry=1:4:5:1"
    launch(
        f"videotestsrc num-buffers=5 ! {caps} ! taginject tags=title=Door ! rscudaipcsink "
        f"delivery=lossless wait-for-subscribers=1 sync=false address={address}.in"
    )
    viewer = f"rscudaipcsrc is-live=false address={address} ! fakesink silent=false"
    viewer_process = start(["gst-launch-1.0", "-tv", *viewer.split()])
    with cudaipc.Publisher(address, delivery="lossless", tags=tags) as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for frame in cudaipc.Subscriber(f"{address}.in", timeout=PATIENCE):
            publisher.send(255 - np.asarray(frame), like=frame)
    output = output_of(viewer_process)
    titles = {it.split(b"title: ")[1] for it in output.splitlines() if b" title: " in it}
    assert titles == {title} and b"colorimetry=(string)1:4:5:1" in output


def test_setting_the_address_switches_streams(pair: Any, address: str) -> None:
    first, frames = pair()
    first.send(noise(1))
    before = frames.receive()
    with cudaipc.Publisher(f"{address}2") as second:
        second.send(noise(2))
        with pytest.raises(cudaipc.AddressError):
            frames.address = "x" * 5000
        frames.address = second.address
        after = frames.receive()
    assert (before.address, before.shape) == (address, (1,))
    assert (after.address, after.shape) == (frames.address, (2,)) == (f"{address}2", (2,))
