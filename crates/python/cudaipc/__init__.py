"""GPU frames and tensors between processes, with no copy.

    to_input = cudaipc.Converter(width=640, height=640, dtype="float16", fit="letterbox")
    with cudaipc.Subscriber("/tmp/cam0") as frames:
        for frame in frames:
            luma = torch.from_dlpack(frame.planes[0])  # the shared frame itself
            images = torch.from_dlpack(to_input(frame))  # RGB, 1 x 3 x 640 x 640

Received frames are read-only. A GPU kernel that writes to one, as ``luma.add_(1)`` does, ends this
process's CUDA context. Write to ``frame.copy()`` instead.
"""

from ._arrays import Array, Frame, FrameId, Loan, Plane
from ._batches import batches
from ._capture import VideoCapture
from ._converter import Batch, Converter
from ._errors import (
    AccessDeniedError,
    AddressError,
    CudaError,
    DisconnectedError,
    EndOfStreamError,
    Error,
    NoPublisherError,
    ProtocolError,
    PublisherFailedError,
    RefusedError,
    TimedOutError,
)
from ._native import DEFAULT_ADDRESS, __version__
from ._publisher import PeerStats, Publisher, PublisherStats
from ._streams import Stream, streams
from ._subscriber import Subscriber, SubscriberStats

__all__ = [
    "DEFAULT_ADDRESS",
    "AccessDeniedError",
    "AddressError",
    "Array",
    "Batch",
    "Converter",
    "CudaError",
    "DisconnectedError",
    "EndOfStreamError",
    "Error",
    "Frame",
    "FrameId",
    "Loan",
    "NoPublisherError",
    "PeerStats",
    "Plane",
    "ProtocolError",
    "Publisher",
    "PublisherFailedError",
    "PublisherStats",
    "RefusedError",
    "Stream",
    "Subscriber",
    "SubscriberStats",
    "TimedOutError",
    "VideoCapture",
    "__version__",
    "batches",
    "streams",
]

# Tracebacks show the names that users import.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
