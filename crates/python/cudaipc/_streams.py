"""The CUDA streams of other libraries. None of those is ever imported here."""

from __future__ import annotations

import sys
from typing import Any

# CUDA's handle for the legacy default stream. DLPack forbids its other name, 0.
_LEGACY = 1


def handle_of(stream: Any) -> int:
    """The ``CUstream`` of a PyTorch, CuPy, Numba, PyCUDA or cuda.core stream, or of a number."""
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        names = (name for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name))
        handle = next((getattr(stream, name) for name in names), stream)
        handle = getattr(handle, "value", handle) or 0
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"{stream!r} is not a CUDA stream; give a stream object or its handle")
    return handle or _LEGACY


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
