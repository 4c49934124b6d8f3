"""Pretend cameras: pipelines in this process that play an H.264 clip in real time into our sink.

GStreamer is called through ctypes, so that a host needs no Python bindings for it.
"""

from __future__ import annotations

import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

FPS = 30
NULL, PAUSED, PLAYING = 1, 3, 4
TIME_FORMAT, SECOND = 3, 10**9


def function(library: str, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.CDLL(library)))


def gst(name: str, result: Any, *arguments: Any) -> Any:
    return function("libgstreamer-1.0.so.0", f"gst_{name}", result, *arguments)


def primary_context() -> int:
    """A GstContext by which every decoder works in the CUDA context that PyTorch uses."""
    cuda, context, library = ctypes.CDLL("libcuda.so.1"), c_void_p(), "libgstcuda-1.0.so.0"
    if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0):
        raise RuntimeError("there is no CUDA context")
    function(library, "gst_cuda_load_library", c_int)()
    wrapped = function(library, "gst_cuda_context_new_wrapped", c_void_p, c_void_p, c_int)
    share = function(library, "gst_context_new_cuda_context", c_void_p, c_void_p)
    return int(share(wrapped(context, 0)))


class Decoders:
    def __init__(self, clip: Path, directory: Path, on_gpu: bool) -> None:
        gst("init", None, c_void_p, c_void_p)(None, None)
        decoder = "nvh264dec ! video/x-raw(memory:CUDAMemory)" if on_gpu else "avdec_h264"
        to_nv12 = "" if on_gpu else "videoconvert ! video/x-raw,format=NV12 !"
        self.launch = (
            f'filesrc location="{clip}" blocksize=65536 ! video/x-h264,framerate={FPS}/1 ! '
            f'h264parse ! {decoder} ! {to_nv12} rscudaipcsink address="{directory}/%d"'
        )
        self.context = primary_context() if on_gpu else None
        self.pipelines: list[int] = []

    def play(self, count: int) -> None:
        """Has that many cameras play. None owes earlier frames, or is in step with another."""
        while len(self.pipelines) < count:
            launch = (self.launch % len(self.pipelines)).encode()
            pipeline = gst("parse_launch", c_void_p, c_char_p, c_void_p)(launch, None)
            if self.context:
                gst("element_set_context", None, c_void_p, c_void_p)(pipeline, self.context)
            self.pipelines.append(pipeline)
        with ThreadPoolExecutor(16) as pool:
            states = [PAUSED if index < count else NULL for index in range(len(self.pipelines))]
            list(pool.map(set_state, self.pipelines, states))
        while len(self.pipelines) > count:
            gst("object_unref", None, c_void_p)(self.pipelines.pop())
        for index, pipeline in enumerate(self.pipelines):
            position = c_int64()
            query = gst("element_query_position", c_int, c_void_p, c_int, c_void_p)
            query(pipeline, TIME_FORMAT, byref(position))
            start = max(position.value, 0) + SECOND * index // count // FPS
            gst("element_set_start_time", None, c_void_p, c_uint64)(pipeline, start)
            set_state(pipeline, PLAYING)


def set_state(pipeline: int, state: int) -> None:
    gst("element_set_state", c_int, c_void_p, c_int)(pipeline, state)
    wait = gst("element_get_state", c_int, c_void_p, c_void_p, c_void_p, c_uint64)
    if wait(pipeline, None, None, 60 * SECOND) != 1:
        raise RuntimeError("a camera's pipeline failed; run it with GST_DEBUG=2 for the cause")
