"""The CPU's results against OpenCV, Pillow and FFmpeg's swscale. Tolerances are in 8-bit levels."""

from __future__ import annotations

import json
import subprocess
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pytest
from PIL import Image

# Each is the size of a source and of an output.
SIZES = [
    ((320, 180), (64, 64)),
    ((301, 203), (97, 131)),
    ((37, 21), (150, 100)),
    ((640, 9), (5, 40)),
    ((1, 1), (3, 2)),
]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@cache
def program() -> str:
    build = "cargo --locked build --workspace --example convert_raw --message-format json"
    lines = subprocess.check_output(build.split(), cwd=Path(__file__).parent).splitlines()
    return next(filter(None, (json.loads(line).get("executable") for line in lines)))


def convert(name: str, size: tuple[int, int], data: Any, *options: str) -> Any:
    command = [program(), name, *map(str, size), *options]
    return np.frombuffer(subprocess.check_output(command, input=bytes(data)), np.uint8)


def sized(size: tuple[int, int]) -> tuple[str, ...]:
    return f"width={size[0]}", f"height={size[1]}", "layout=hwc"


def noise(size: tuple[int, int], channels: int = 3, low: int = 0, high: int = 256) -> Any:
    return np.random.default_rng(1).integers(low, high, (size[1], size[0], channels), np.uint8)


def scene(size: tuple[int, int]) -> Any:
    """Like a photograph, it has sharp detail in brightness, and colour that changes slowly."""
    colour = cv2.resize(noise((4, 3), low=10, high=170), size, interpolation=cv2.INTER_LINEAR)
    return colour + noise(size, 1, high=80)


def assert_within(ours: Any, theirs: Any, most: float, on_average: float = 0.5) -> None:
    error = np.abs(ours.astype(float).reshape(np.shape(theirs)) - theirs)
    assert error.max() <= most and error.mean() <= on_average, (error.max(), error.mean())


@pytest.mark.parametrize(("source", "output"), SIZES)
def test_bilinear_is_opencvs(source: Any, output: Any) -> None:
    rgb = noise(source)
    assert_within(convert("RGB", source, rgb, *sized(output)), cv2.resize(rgb, output), 1, 0.25)


@pytest.mark.parametrize(("source", "output"), SIZES)
def test_antialias_is_pillows(source: Any, output: Any) -> None:
    rgb = noise(source)
    theirs = Image.fromarray(rgb).resize(output, Image.Resampling.BILINEAR)
    ours = convert("RGB", source, rgb, *sized(output), "antialias=true")
    assert_within(ours, np.asarray(theirs), 1, 0.25)


def test_fit_crop_is_pillows_resize_and_centre_crop() -> None:
    rgb = noise((320, 180))
    theirs = Image.fromarray(rgb).resize((114, 64), Image.Resampling.BILINEAR).crop((25, 0, 89, 64))
    ours = convert("RGB", (320, 180), rgb, *sized((64, 64)), "antialias=true", "fit=crop")
    assert_within(ours, np.asarray(theirs), 1, 0.25)


def test_a_crop_is_opencvs_resize_of_a_slice() -> None:
    rgb = noise((320, 180))
    boxes = [(11, 7, 40, 31), (0, 0, 320, 180), (100, 21, 319, 180), (300, 170, 400, 400)]
    crops = ["crop={},{},{},{}".format(*box) for box in boxes]
    theirs = [cv2.resize(rgb[y1:y2, x1:x2], (48, 56)) for x1, y1, x2, y2 in boxes]
    assert_within(convert("RGB", (320, 180), rgb, *sized((48, 56)), *crops), np.stack(theirs), 1)


@pytest.mark.parametrize(
    ("name", "output", "code"),
    [
        ("RGB", "GRAY8", cv2.COLOR_RGB2GRAY),
        ("BGRx", "GRAY8", cv2.COLOR_BGRA2GRAY),
        ("BGRA", "RGB", cv2.COLOR_BGRA2RGB),
        ("RGB", "BGR", cv2.COLOR_RGB2BGR),
    ],
)
def test_grey_and_channel_order_are_opencvs(name: str, output: str, code: int) -> None:
    picture = noise((61, 33), len(name))
    ours = convert(name, (61, 33), picture, f"format={output}", "layout=hwc")
    assert_within(ours, cv2.cvtColor(picture, code), int(output == "GRAY8"), 0.01)


def nv12_of(rgb: Any) -> Any:
    i420, height = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), len(rgb)
    chroma = i420[height:].reshape(2, -1).T.reshape(height // 2, -1)
    return np.concatenate([i420[:height], chroma])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_detectors_input_is_that_of_cvtcolor_resize_and_blobfromimage(dtype: str) -> None:
    """OpenCV repeats chroma where we interpolate it, and rounds to bytes twice."""
    nv12 = nv12_of(scene((960, 540)))
    scaled = cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), (416, 234))
    padded = cv2.copyMakeBorder(scaled, 91, 91, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    theirs = cv2.dnn.blobFromImage(padded)[0]

    levels = ["mean={},{},{}".format(*MEAN), "std={},{},{}".format(*STD), f"dtype={dtype}"]
    ours = convert("NV12", (960, 540), nv12, "width=416", "height=416", "fit=letterbox", *levels)
    if dtype == "bfloat16":
        ours, dtype = ours.view(np.uint16).astype(np.uint32) << 16, "float32"
    ours = ours.view(dtype).reshape(3, 416, 416) * STD[:, None, None] + MEAN[:, None, None]
    assert_within(ours * 255, theirs, 3)


def swscale(frame: Any, pixel_format: str, options: str) -> Any:
    """FFmpeg's `scale` filter at its most exact."""
    graph = av.filter.Graph()
    flags = "flags=bilinear+accurate_rnd+full_chroma_int+full_chroma_inp"
    size = {"width": frame.width, "height": frame.height}
    graph.link_nodes(
        graph.add_buffer(format=frame.format, time_base=Fraction(1), **size),
        graph.add("scale", f"{options}:{flags}"),
        graph.add("format", pixel_format),
        graph.add("buffersink"),
    ).configure()
    graph.push(frame)
    return graph.pull()


def packed(frame: Any) -> Any:
    """The planes without padding. The width must be even."""
    name, planes = frame.format.name, []
    for index, plane in enumerate(frame.planes):
        if len(frame.planes) == 1:
            pixel_bytes = frame.format.padded_bits_per_pixel // 8
        else:
            pixel_bytes = (1 + name.endswith("le")) * (2 if index and len(frame.planes) == 2 else 1)
        lines = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        planes.append(lines[: plane.height, : plane.width * pixel_bytes].ravel())
    return np.concatenate(planes)


FORMATS = {
    "NV12": "nv12",
    "I420": "yuv420p",
    "P010_10LE": "p010le",
    "Y444": "yuv444p",
    "YUY2": "yuyv422",
    "UYVY": "uyvy422",
}
# GStreamer's colorimetry, and FFmpeg's matrix and range.
COLORIMETRIES = {
    "bt601": ("bt601", "tv"),
    "bt709": ("bt709", "tv"),
    "bt2020": ("bt2020", "tv"),
    "1:4:7:1": ("bt601", "pc"),
    "1:3:5:1": ("bt709", "pc"),
}
SITES = {"jpeg": "center", "mpeg2": "left", "cosited": "topleft"}
YUV_CASES = [
    *((name, "bt709", "mpeg2") for name in FORMATS),
    *(
        (name, colorimetry, "jpeg")
        for name in ("NV12", "P010_10LE")
        for colorimetry in COLORIMETRIES
    ),
    ("I420", "bt601", "cosited"),
    ("YUY2", "bt601", "jpeg"),
]


def meaning(side: str, colorimetry: str, site: str) -> str:
    matrix, levels = COLORIMETRIES[colorimetry]
    return f"{side}_color_matrix={matrix}:{side}_range={levels}:{side}_chroma_loc={SITES[site]}"


def colourful() -> Any:
    """A 192x96 picture within the gamut, whose colour changes at each pixel to show a wrong siting.

    Its border is flat, since swscale repeats the last pixel where we and Pillow leave it out.
    """
    rgb = np.pad(noise((176, 80), low=64, high=192), [(8, 8), (8, 8), (0, 0)], constant_values=99)
    return av.VideoFrame.from_ndarray(rgb, format="rgb24")


@pytest.mark.parametrize("output", [(192, 96), (80, 52)])
@pytest.mark.parametrize(("name", "colorimetry", "site"), YUV_CASES)
def test_yuv_is_read_as_by_swscale(name: str, colorimetry: str, site: str, output: Any) -> None:
    yuv = swscale(colourful(), FORMATS[name], meaning("out", colorimetry, site))
    theirs = swscale(yuv, "rgb24", "w={}:h={}:".format(*output) + meaning("in", colorimetry, site))
    caps = f"caps=colorimetry={colorimetry}", f"caps=chroma-site={site}"
    ours = convert(name, (192, 96), packed(yuv), *sized(output), "antialias=true", *caps)
    assert_within(ours, theirs.to_ndarray(), 1)


@pytest.mark.parametrize(
    ("name", "colorimetry", "site"), [c for c in YUV_CASES if "P0" not in c[0]]
)
def test_yuv_is_written_as_by_swscale(name: str, colorimetry: str, site: str) -> None:
    rgb = colourful()
    theirs = swscale(rgb, FORMATS[name], "w=128:h=64:" + meaning("out", colorimetry, site))
    caps = f"to-caps=colorimetry={colorimetry}", f"to-caps=chroma-site={site}"
    options = f"to={name}", "width=128", "height=64", "antialias=true", *caps
    assert_within(convert("RGB", (192, 96), packed(rgb), *options), packed(theirs), 1)
