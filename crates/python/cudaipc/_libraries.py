"""The arrays and CUDA streams of other libraries. None of those is ever imported here."""

from __future__ import annotations

import sys
from typing import Any

from . import _native, _types

# CUDA's handle for the legacy default stream. DLPack forbids its other name, 0.
LEGACY = 1
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__array_interface__", "cudaPtr")
# The element type of each of OpenCV's depths.
_DEPTHS = "uint8 int8 uint16 int16 int32 float32 float64 float16 bfloat16 bool uint64 int64 uint32"


def described(array: Any, stream: int | None) -> object:
    """A capsule, or the fields of an array interface, for use on that stream or else on ours."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        # Its work is queued already, so it needs no stream. This way is quicker, and takes a tensor
        # that is not on the current GPU.
        if array.requires_grad or array.is_conj() or array.is_neg():
            array = array.detach().resolve_conj().resolve_neg()
        return torch.utils.dlpack.to_dlpack(array)
    if hasattr(array, "cudaPtr") and hasattr(array, "depth"):
        return _described_gpu_mat(array)
    refusal = None
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        try:
            return capsule_of(array, stream)
        except (BufferError, TypeError) as error:
            # NumPy 1 refuses read-only arrays, for one.
            refusal = error
    for name, is_on_gpu in (("__cuda_array_interface__", True), ("__array_interface__", False)):
        interface = getattr(array, name, None)
        if interface and isinstance(interface.get("data"), tuple) and not interface.get("mask"):
            data_type = _types.from_typestr(interface["typestr"])
            data = interface["data"][0] or 0, bool(interface["data"][1])
            return array, data, is_on_gpu, data_type, interface["shape"], interface.get("strides")
    if refusal:
        raise refusal
    try:
        view = memoryview(array)
    except TypeError:
        raise TypeError(
            f"cannot send a {type(array).__name__}; send a loan, bytes, or an array that offers "
            "DLPack or __cuda_array_interface__"
        ) from None
    return _described_buffer(view)


def described_for_writing(array: Any, stream: int | None) -> object:
    """The same for ``out``."""
    if any(hasattr(array, name) for name in _PROTOCOLS):
        return described(array, stream)
    try:
        view = memoryview(array)
        if view.readonly or not view.c_contiguous:
            raise TypeError("it is read-only" if view.readonly else "it has gaps")
    except TypeError as error:
        raise TypeError(
            f"out cannot be this {type(array).__name__} ({error}); give a loan, an array that "
            "offers DLPack or __cuda_array_interface__, or a writable buffer with no gaps"
        ) from None
    return _described_buffer(view)


def _described_gpu_mat(mat: Any) -> object:
    """OpenCV 4 has no DLPack, and that of OpenCV 5 takes no stream handle."""
    (width, height), channels, item = mat.size(), mat.channels(), mat.elemSize1()
    shape, strides = (height, width, channels), (mat.step, channels * item, item)
    count = 2 if channels == 1 else 3
    data_type = _types.named(_DEPTHS.split()[mat.depth()])
    return mat, (mat.cudaPtr(), False), True, data_type, shape[:count], strides[:count]


def _described_buffer(view: memoryview) -> object:
    letter = "f" if view.format[-1] in "efd" else "u" if view.format[-1] in "BHILQc" else "i"
    data_type = _types.from_typestr(f"{view.format[:-1] or '<'}{letter}{view.itemsize}")
    data = _native.address_of(view), view.readonly
    return view, data, False, data_type, view.shape, view.strides


def capsule_of(array: Any, stream: int | None) -> object:
    kind, number = array.__dlpack_device__()
    is_on_gpu = kind in (_types.CUDA, _types.CUDA_MANAGED)
    ordering = {"stream": stream or _native.stream_on(number)} if is_on_gpu else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **ordering)
    except TypeError:
        return array.__dlpack__(**ordering)


def handle_of(stream: Any) -> int:
    """The ``CUstream`` of a PyTorch, CuPy, Numba, PyCUDA, OpenCV or cuda.core stream."""
    if type(stream) is int:
        handle: Any = stream
    elif (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    elif hasattr(stream, "cudaPtr"):
        handle = stream.cudaPtr()
    else:
        names = (name for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name))
        handle = next((getattr(stream, name) for name in names), stream)
        handle = getattr(handle, "value", handle) or 0
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"{stream!r} is not a CUDA stream; give a stream object or its handle")
    return handle or LEGACY


def meet_pycuda() -> None:
    """Tells the native code of PyCUDA's current context, which is seldom the primary one."""
    driver = sys.modules.get("pycuda.driver")
    if driver and (context := driver.Context.get_current()) is not None:
        _native.adopt_context(context.handle, context)


def is_capturing() -> bool:
    """Whether PyTorch or CuPy is capturing a CUDA graph on this thread."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    try:
        if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return True
        stream = cupy.cuda.get_current_stream() if cupy else None
        return bool(stream and stream.ptr and stream.is_capturing())
    except Exception:
        # A library that is half imported, or whose context has failed, captures nothing.
        return False
