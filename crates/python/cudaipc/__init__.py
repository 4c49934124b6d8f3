"""GPU frames and tensors between processes, with no copy.

    with cudaipc.Subscriber("/tmp/cam0") as frames:
        for frame in frames:
            image = torch.from_dlpack(frame)  # on the GPU, no copy, complete

Received frames are read-only. A GPU kernel that writes to one, as ``image.add_(1)`` does, ends this
process's CUDA context. Write to ``frame.copy()`` instead.
"""

from ._arrays import Array, Frame, Loan, Plane
from ._errors import (
    AccessDeniedError,
    AddressError,
    CudaError,
    DisconnectedError,
    EndOfStreamError,
    Error,
    NoPublisherError,
    ProtocolError,
    RefusedError,
    TimedOutError,
)
from ._native import DEFAULT_ADDRESS, __version__
from ._publisher import PeerStats, Publisher, PublisherStats
from ._subscriber import Subscriber, SubscriberStats, batches

__all__ = [
    "DEFAULT_ADDRESS",
    "AccessDeniedError",
    "AddressError",
    "Array",
    "CudaError",
    "DisconnectedError",
    "EndOfStreamError",
    "Error",
    "Frame",
    "Loan",
    "NoPublisherError",
    "PeerStats",
    "Plane",
    "ProtocolError",
    "Publisher",
    "PublisherStats",
    "RefusedError",
    "Subscriber",
    "SubscriberStats",
    "TimedOutError",
    "__version__",
    "batches",
]

# Tracebacks show the names that users import.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
