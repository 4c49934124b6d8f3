"""Reading the array of any other library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from . import _types
from ._native import Source


def source_of(array: Any, stream_on: Callable[[int], int]) -> Source:
    """``stream_on`` gives the stream that will read an array which is on that GPU."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        # Its work is queued already, so it needs no stream. This way is quicker, and takes a tensor
        # that is not on the current GPU.
        if array.requires_grad or array.is_conj() or array.is_neg():
            array = array.detach().resolve_conj().resolve_neg()
        return Source.from_capsule(torch.utils.dlpack.to_dlpack(array))
    refusal = None
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        try:
            return _from_dlpack(array, stream_on)
        except (BufferError, TypeError) as error:
            # NumPy 1 refuses read-only arrays, for one.
            refusal = error
    for name, is_on_gpu in (("__cuda_array_interface__", True), ("__array_interface__", False)):
        interface = getattr(array, name, None)
        if interface and isinstance(interface.get("data"), tuple) and not interface.get("mask"):
            data_type = _types.from_typestr(interface["typestr"])
            address, shape = interface["data"][0] or 0, interface["shape"]
            strides = interface.get("strides")
            return Source.from_interface(array, address, is_on_gpu, data_type, shape, strides)
    raise refusal or TypeError(
        f"cannot send a {type(array).__name__}; send a loan, or an array that offers DLPack or "
        "__cuda_array_interface__"
    )


def _from_dlpack(array: Any, stream_on: Callable[[int], int]) -> Source:
    kind, number = array.__dlpack_device__()
    ordering = {"stream": stream_on(number)} if kind in (_types.CUDA, _types.CUDA_MANAGED) else {}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **ordering)
    except TypeError:
        capsule = array.__dlpack__(**ordering)
    return Source.from_capsule(capsule)
