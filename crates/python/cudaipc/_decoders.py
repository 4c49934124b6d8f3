"""The pictures of PyAV and PyNvVideoCodec, which know their own format."""

from __future__ import annotations

import math
import sys
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native, _types
from ._libraries import capsule_of, meet_pycuda

if TYPE_CHECKING:
    from ._arrays import Frame

_NANOSECOND = Fraction(1, 1_000_000_000)

# FFmpeg's name for each of GStreamer's pixel formats.
_TO_FFMPEG = {
    **{it: it.lower() for it in ("RGBA", "BGRA", "ARGB", "ABGR", "NV12", "NV21", "NV16", "NV24")},
    "GRAY8": "gray",
    "GRAY16_LE": "gray16le",
    "RGB": "rgb24",
    "BGR": "bgr24",
    "RGBx": "rgb0",
    "BGRx": "bgr0",
    "xRGB": "0rgb",
    "xBGR": "0bgr",
    "RGBA64_LE": "rgba64le",
    "YUY2": "yuyv422",
    "UYVY": "uyvy422",
    "YVYU": "yvyu422",
    "P010_10LE": "p010le",
    "P012_LE": "p012le",
    "P016_LE": "p016le",
    "I420": "yuv420p",
    "I420_10LE": "yuv420p10le",
    "I420_12LE": "yuv420p12le",
    "Y42B": "yuv422p",
    "I422_10LE": "yuv422p10le",
    "I422_12LE": "yuv422p12le",
    "Y444": "yuv444p",
    "Y444_10LE": "yuv444p10le",
    "Y444_12LE": "yuv444p12le",
    "Y444_16LE": "yuv444p16le",
    "GBR": "gbrp",
    "GBR_10LE": "gbrp10le",
    "GBR_12LE": "gbrp12le",
    "GBR_16LE": "gbrp16le",
    "GBRA": "gbrap",
}
_FROM_FFMPEG = {theirs: ours for ours, theirs in _TO_FFMPEG.items()}

# FFmpeg's number for each of GStreamer's ranges, matrices, transfer functions and primaries.
_COLOUR = {
    "color_range": {1: 2, 2: 1},
    "colorspace": {1: 0, 2: 4, 3: 1, 4: 6, 5: 7, 6: 9},
    "color_trc": {1: 8, 4: 4, 5: 1, 6: 7, 7: 13, 8: 5, 11: 15, 13: 14, 14: 16, 15: 18, 16: 6},
    "color_primaries": {1: 1, 2: 4, 3: 5, 4: 6, 5: 7, 6: 8, 7: 9, 9: 11, 10: 12, 11: 22},
}
_COLORIMETRIES = {
    "bt601": "2:4:16:4",
    "bt709": "2:3:5:1",
    "smpte240m": "2:5:6:5",
    "sRGB": "1:1:7:1",
    "bt2020": "2:6:11:7",
    "bt2020-10": "2:6:13:7",
    "bt2100-pq": "2:6:14:7",
    "bt2100-hlg": "2:6:15:7",
}

# For each format of PyNvVideoCodec: GStreamer's name, and the samples of one pixel.
_FROM_NVDEC = {
    "NV12": ("NV12", 1.5),
    "P016": ("P016_LE", 1.5),
    "NV16": ("NV16", 2),
    "YUV444": ("Y444", 3),
    "YUV444_16Bit": ("Y444_16LE", 3),
    "RGB": ("RGB", 3),
    "RGBP": ("RGBP", 3),
}

# PyAV's wrapper for each CUDA context. An encoder needs all its frames to share one.
_av_contexts: dict[int, Any] = {}


class Picture(NamedTuple):
    """Another library's picture, as the native code reads it."""

    owner: object
    format: str
    size: tuple[int, int]
    caps: str
    is_on_gpu: bool
    planes: list[tuple[int, int | None]]
    """Each plane's address and pitch. One with no pitch is all the planes, with no gaps."""
    pts: int | None = None
    duration: int | None = None


def picture_of(frame: Any, stream: int | None) -> Picture | None:
    av = sys.modules.get("av")
    if av and isinstance(frame, av.VideoFrame):
        return _from_av(frame)
    return _from_nvdec(frame, stream) if hasattr(frame, "GetPtrToPlane") else None


def _from_nvdec(frame: Any, stream: int | None) -> Picture:
    if frame.format.name not in _FROM_NVDEC:
        raise ValueError(
            f"cannot send PyNvVideoCodec's {frame.format.name}; decode to RGB, or to one of "
            f"{', '.join(_FROM_NVDEC)}"
        )
    name, samples = _FROM_NVDEC[frame.format.name]
    width = frame.shape[1 if name == "RGB" else -1]
    size = width, round(math.prod(frame.shape) / samples / width)
    kind, gpu = frame.__dlpack_device__()
    if is_on_gpu := kind == _types.CUDA:
        # This puts the stream behind the decoder. The capsule's strides are wrong for 16 bits.
        _native.call_in_context(gpu, lambda _: capsule_of(frame, stream))
    planes: list[tuple[int, int | None]] = [(frame.GetPtrToPlane(0), None)]
    return Picture(frame, name, size, "video/x-raw", is_on_gpu, planes)


def _from_av(frame: Any) -> Picture:
    is_on_gpu = frame.format.name == "cuda"
    layout = frame.sw_format if is_on_gpu else frame.format
    name = _FROM_FFMPEG.get(layout.name.replace("yuvj", "yuv"))
    if name is None:
        raise ValueError(f'cannot send PyAV\'s {layout.name}; use frame.reformat(format="yuv420p")')
    caps = "video/x-raw"
    if _is_yuv(name):
        given = {field: int(getattr(frame, field, 2)) for field in _COLOUR}
        # FFmpeg has two numbers for BT.601's matrix.
        given["colorspace"] += given["colorspace"] == 5
        extent, matrix, transfer, primaries = (
            next((ours for ours, theirs in numbers.items() if theirs == given[field]), 0)
            for field, numbers in _COLOUR.items()
        )
        extent = 1 if "yuvj" in layout.name else extent
        if extent or matrix > 1:
            # GStreamer ignores all of a colorimetry whose range or matrix is unknown.
            matrix = matrix if matrix > 1 else 3 if frame.height > 576 else 4
            numbers = f"{extent or 2}:{matrix}:{transfer}:{primaries}"
            names = (known for known, it in _COLORIMETRIES.items() if it == numbers)
            caps += f", colorimetry=(string){next(names, numbers)}"

    def nanoseconds(ticks: int | None) -> int | None:
        if ticks is None or ticks < 0 or not frame.time_base:
            return None
        return int(ticks * frame.time_base.numerator * 1_000_000_000 // frame.time_base.denominator)

    planes = [(plane.buffer_ptr, plane.line_size) for plane in frame.planes]
    times = nanoseconds(frame.pts), nanoseconds(getattr(frame, "duration", 0) or None)
    return Picture(frame, name, (frame.width, frame.height), caps, is_on_gpu, planes, *times)


def _is_yuv(name: str) -> bool:
    """The name of every RGB and grey format has a G."""
    return "G" not in name


def to_av(frame: Frame) -> Any:
    import av

    name = _TO_FFMPEG.get(frame.format or "")
    if name is None:
        raise ValueError(f'PyAV cannot take {frame!r}; use Subscriber(address, format="NV12")')
    result: Any
    if (gpu := frame._block.gpu) is None:
        # FFmpeg reads past the ends of rows, and takes an imported frame for writable.
        result = av.VideoFrame(frame.width or 0, frame.height or 0, name)
        frame._block.copy_into([(it.buffer_ptr, it.line_size) for it in result.planes])
        frame._copies["requested"] += 1
    elif name in ("nv12", "p010le", "p016le"):

        def wrap(context: int) -> Any:
            # FFmpeg refuses to retain a primary context that is already in use, so it borrows ours.
            if context not in _av_contexts:
                _av_contexts[context] = av.video.frame.CudaContext(gpu, False, True)
            return av.VideoFrame.from_dlpack(frame.planes, name, cuda_context=_av_contexts[context])

        meet_pycuda()
        result = _native.call_in_context(gpu, wrap)
    else:
        raise ValueError(
            f'on a GPU, PyAV takes only NV12 and P010, not {frame.format}; use copy("cpu").to_av()'
        )
    result.time_base, result.pts, result.duration = _NANOSECOND, frame.pts, frame.duration or 0
    if _is_yuv(frame.format or ""):
        default = "bt709" if result.height > 576 else "bt601"
        text = frame._block.caps_field("colorimetry") or default
        parts = _COLORIMETRIES.get(text, text).split(":")
        for (field, numbers), part in zip(_COLOUR.items(), parts):
            if part.isdecimal() and int(part) in numbers:
                setattr(result, field, numbers[int(part)])
    return result
