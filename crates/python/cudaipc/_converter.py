"""From frames to a model's input."""

from __future__ import annotations

import operator
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NoReturn

from . import _native
from ._arrays import Array, Frame, Loan
from ._libraries import LEGACY, described_for_writing, handle_of, meet_pycuda


class Batch(Array):
    """One array with a row for each frame or crop: rows x channels x height x width by default.

    It is writable, and stays valid while it or any array made from it is referenced. The batch
    itself also keeps its frames, which such an array does not.
    """

    __slots__ = ("_sources", "_stream")

    def __init__(
        self,
        block: _native.Block,
        sources: Sequence[Any],
        stream: object,
        copies: Counter[str],
    ) -> None:
        self._block, self._plane, self._copies = block, None, copies
        self._sources, self._stream = sources, stream

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def indices(self) -> list[int]:
        """For each row, the place of its frame in the list that was converted."""
        return self._block.indices()

    @property
    def frames(self) -> list[Frame]:
        """The frame of each row."""
        return [self._sources[index] for index in self._block.indices()]

    def to_frame(self, row: int, boxes: Any) -> Any:
        """Takes boxes of x1, y1, x2, y2 in a row to the same in its frame's own pixels.

        ``boxes`` is one box or N x 4, as a list or as a NumPy, CuPy or PyTorch array. The result is
        of the same kind and on the same device, in floats of at least 32 bits. What lies in the
        padding is cut off.
        """
        axes = self._block.axes_of_row(operator.index(row))
        if not hasattr(boxes, "shape"):
            listed, is_one = _listed(boxes)
            moved = [
                [min(max(at * k + b, low), high) for at, (k, b, low, high) in zip(box, axes * 2)]
                for box in listed
            ]
            return moved[0] if is_one else moved
        if tuple(boxes.shape[-1:]) != (4,) and tuple(boxes.shape) != (0,):
            raise ValueError(f"{_BOXES}, not the shape {tuple(boxes.shape)}")
        torch = sys.modules.get("torch")
        if torch and isinstance(boxes, torch.Tensor):
            result = boxes.to(torch.promote_types(boxes.dtype, torch.float32), copy=True)
        else:
            result = boxes.astype("float64" if boxes.dtype.itemsize > 4 else "float32")
        for axis, (scale, offset, low, high) in enumerate(axes):
            result[..., axis::2] = (result[..., axis::2] * scale + offset).clip(low, high)
        return result

    @property
    def _exporter(self) -> Array:
        return Array(self._block, None, self._copies)

    def _use_on(self, stream: object) -> None:
        """Orders it with every stream, if it was made for one and is to be used on another."""
        if self._stream is not None and stream != (own := handle_of(self._stream)):
            self._block.share_from(own)
            self._stream = None

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self._use_on(stream or LEGACY)
        return Array.__dlpack__(self, max_version=max_version, dl_device=dl_device, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._use_on(None)
        return super().__cuda_array_interface__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a batch cannot be pickled; use copy()")


class Converter:
    """Makes one batch of frames of any sizes and pixel formats, with one kernel on a GPU.

    Args:
        width, height: The size of a row. One alone keeps the aspect ratio. None is the frame's own.
        format: ``"RGB"``, ``"BGR"`` or ``"GRAY8"``.
        layout: ``"chw"`` or ``"hwc"``.
        dtype: ``"uint8"``, which is from 0 to 255; or ``"float16"``, ``"bfloat16"`` or
            ``"float32"``, which are from 0 to 1. Any library's own name for one will do.
        mean, std: Floats become ``(value - mean) / std``. One number, or one for each channel.
        fit: ``"letterbox"`` centres and pads the picture, and ``"crop"`` centres and cuts it.
        pad: The padding's value from 0 to 255. One number, or one for each channel.
        antialias: Scales as Pillow does, and not as OpenCV does.
        device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. None is where ``out`` or the frames are.
    """

    def __init__(
        self,
        *,
        width: int | None = None,
        height: int | None = None,
        format: str = "RGB",
        layout: Literal["chw", "hwc"] = "chw",
        dtype: object = "uint8",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        fit: Literal["stretch", "letterbox", "crop"] = "stretch",
        pad: float | Sequence[float] = 114,
        antialias: bool = False,
        device: object = None,
    ) -> None:
        settings = {
            "width": width,
            "height": height,
            "format": format,
            "layout": layout,
            "dtype": getattr(dtype, "__name__", dtype),
            "mean": mean,
            "std": std,
            "fit": fit,
            "pad": pad,
            "antialias": antialias,
            "device": device,
        }
        texts = [(name, _text(value)) for name, value in settings.items() if value is not None]
        self._native = _native.Converter(texts)
        self._copies: Counter[str] = Counter()

    def __call__(
        self,
        frames: Frame | Iterable[Frame | None],
        *,
        crops: Any = None,
        out: Any = None,
        stream: object = None,
    ) -> Batch:
        """Converts a frame, or a list in which each None is skipped. It does not wait for the GPU.

        Args:
            crops: Boxes of x1, y1, x2, y2 in the frame's own pixels, each of which gets a row. For
                a list of frames, a list with the boxes of each, or None.
            out: The array to write into: a loan, or any that offers DLPack,
                ``__cuda_array_interface__`` or a buffer. Rows beyond the batch stay as they are.
            stream: The one CUDA stream that uses the batch. By default it is ordered with all.
        """
        is_one = type(frames) is Frame or not (type(frames) is list or isinstance(frames, Iterable))
        sources = (frames,) if is_one else tuple(frames)  # type: ignore[arg-type]
        handle = None if stream is None else handle_of(stream)
        if crops is not None:
            crops = _rows([crops] if is_one else crops, len(sources))
        meet_pycuda()
        if out is not None:
            if type(out) is Loan and out._block.is_sent:
                raise ValueError("out was sent already; take a new loan for each frame")
            out = described_for_writing(out, handle)
        block = self._native.convert(sources, crops, out, handle)
        return Batch(block, sources, stream, self._copies)

    @property
    def copies(self) -> dict[str, int]:
        """Copies by reason: ``"device"`` for each frame on another device, or ``"requested"``."""
        return dict(self._copies + Counter(device=self._native.copies()))


_BOXES = "boxes must be x1, y1, x2, y2, or N x 4 of those"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _text(value: Any) -> str:
    value = _plain(value)
    return ",".join(map(_text, value)) if isinstance(value, (list, tuple)) else str(value)


def _listed(boxes: Any) -> tuple[list[list[float]], bool]:
    """The boxes as lists, and whether they were one box that was not in a list."""
    try:
        items = [_plain(item) for item in _plain(boxes)]
        is_one = bool(items) and not isinstance(items[0], Iterable)
        listed = [[float(at) for at in box] for box in ([items] if is_one else items)]
    except (TypeError, ValueError):
        raise TypeError(f"{_BOXES}, not {boxes!r:.200}") from None
    if any(len(box) != 4 for box in listed):
        raise ValueError(f"{_BOXES}, not {boxes!r:.200}")
    return listed, is_one


def _rows(crops: Any, count: int) -> list[tuple[int, list[float]]]:
    crops = list(_plain(crops))
    if len(crops) != count:
        raise ValueError(
            f"crops has {len(crops)} items for {count} frames; give the boxes of each, or None"
        )
    present = ((index, boxes) for index, boxes in enumerate(crops) if boxes is not None)
    return [(index, box) for index, boxes in present for box in _listed(boxes)[0]]
