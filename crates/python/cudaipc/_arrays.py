"""Frames, planes and loans, and the protocols by which other libraries read them."""

from __future__ import annotations

from collections import Counter
from typing import Any, NoReturn

from . import _native, _types


class Array(_native.Buffer):
    """Memory that an array library can use in place.

    It offers DLPack, with ``__cuda_array_interface__`` on a GPU and the buffer protocol on the
    host. Whatever is made from it keeps the memory valid.
    """

    __slots__ = ("__weakref__", "_block", "_copies", "_plane")

    def __init__(self, block: _native.Block, plane: int | None, copies: Counter[str]) -> None:
        self._block = block
        self._plane = plane
        self._copies = copies

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
        return tuple(self._block.geometry(self._plane)[0])

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes of one step along each dimension."""
        return tuple(self._block.geometry(self._plane)[1])

    @property
    def dtype(self) -> str:
        """The element type, such as ``"uint8"`` or ``"bfloat16"``."""
        return _types.name_of(self._block.data_type())

    @property
    def device(self) -> str:
        """``"cpu"``, or a GPU such as ``"cuda:0"``."""
        gpu = self._block.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"

    @property
    def memory(self) -> str:
        """``"mmap"``, ``"legacy"``, ``"pinned"`` or ``"host"`` if shared, or ``"private"``."""
        return self._block.memory

    @property
    def readonly(self) -> bool:
        """True for every received frame. Most GPU libraries do not check this."""
        return self._block.readonly

    @property
    def pointer(self) -> int:
        """The address of the first element. Keep this object until all work on it is queued."""
        return self._block.pointer(self._plane)

    @property
    def pitch(self) -> int:
        """The bytes from one row of a picture to the next, or the first stride of a tensor."""
        strides = self._block.geometry(self._plane or 0)[1]
        return strides[0] if strides else self._block.data_type()[1] // 8

    def _copied(self, device: object) -> _native.Block:
        gpu = self._block.gpu if device is None else _types.gpu_named(device)
        if gpu not in (None, self._block.gpu):
            raise ValueError(f'a copy can be on "cpu" or {self.device!r}, not on {device!r}')
        block = self._block.copy(self._plane, gpu is None)
        self._copies["requested"] += 1
        return block

    def copy(self, device: object = None) -> Array:
        """A compact, writable, private copy: beside this one, or with ``"cpu"`` on the host."""
        return Array(self._copied(device), None, self._copies)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._block.gpu
        return (_types.CPU, 0) if gpu is None else (_types.CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # The memory is complete, so no stream has anything to wait for.
        versioned = max_version is not None and max_version[0] >= 1
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (copy is False or dl_device != (_types.CPU, 0)):
            raise BufferError(f"the frame is on {self.device}, and can only be copied to the host")
        if copy or moves:
            return self._copied("cpu" if moves else None).dlpack(None, versioned, True)
        return self._block.dlpack(self._plane, versioned, False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._block.gpu is None:
            raise AttributeError("the frame is in host memory, so it is no CUDA array")
        shape, strides, is_dense = self._block.geometry(self._plane)
        return {
            "version": 3,
            "shape": tuple(shape),
            "strides": None if is_dense else tuple(strides),
            "typestr": _types.typestr_of(self._block.data_type()),
            # PyTorch refuses an array that admits to being read-only.
            "data": (0 if 0 in shape else self.pointer, False),
            "stream": None,
        }

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        # NumPy hides why the buffer protocol failed, and would make an array of one object.
        view = memoryview(self)
        import numpy

        return numpy.array(view, dtype) if copy else numpy.asarray(view, dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a frame cannot be pickled; subscribe in the other process, or use copy()")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._summary()} on {self.device}, {self.memory}>"

    def _summary(self) -> str:
        return f"{self.dtype} {self.shape}"


class Plane(Array):
    """One plane: height x width, or height x width x channels where those interleave."""

    __slots__ = ()


class _Content(Array):
    """A whole picture or tensor."""

    __slots__ = ()

    def _video(self, field: int) -> Any:
        video = self._block.video
        return video and video[field]

    @property
    def format(self) -> str | None:
        """GStreamer's name for the pixel format, such as ``"NV12"``. None for a tensor."""
        format: str | None = self._video(0)
        return format

    @property
    def width(self) -> int | None:
        """The width in pixels. None for a tensor."""
        width: int | None = self._video(1)
        return width

    @property
    def height(self) -> int | None:
        """The height in pixels. None for a tensor."""
        height: int | None = self._video(2)
        return height

    @property
    def caps(self) -> str | None:
        """The full GStreamer caps, with frame rate and colorimetry. None for a tensor."""
        caps: str | None = self._video(3)
        return caps

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The planes in memory order. A tensor has one."""
        indices = range(self._block.plane_count)
        return tuple(Plane(self._block, index, self._copies) for index in indices)

    def _summary(self) -> str:
        if self.format is None:
            return super()._summary()
        return f"{self.format!r} {self.width}x{self.height}"


class Frame(_Content):
    """A complete picture or tensor from a publisher.

    **It is read-only.** A GPU kernel that writes to it ends this process's CUDA context with an
    illegal-address error, and a write on the host is a segmentation fault where the library does
    not check, as PyTorch does not. Write to ``frame.copy()``.

    A packed picture is height x width x channels, and planar RGB is channels x height x width.
    Read YUV through ``planes``. The publisher gets the memory back once the frame and every array
    made from it are gone, and the GPU work queued by then has ended.
    """

    __slots__ = ("_details", "_metas")

    def __init__(
        self, block: _native.Block, details: _native.Details, copies: Counter[str]
    ) -> None:
        super().__init__(block, None, copies)
        self._details = details
        self._metas: dict[str, list[dict[str, Any]]] | None = None

    @property
    def sequence(self) -> int:
        """Its number among the frames of its publisher, from 0."""
        return self._details.sequence

    @property
    def dropped(self) -> int:
        """How many frames this subscriber missed just before this one."""
        return self._details.dropped

    @property
    def pts(self) -> int | None:
        """The presentation timestamp, in nanoseconds."""
        return self._details.pts

    @property
    def dts(self) -> int | None:
        """The decoding timestamp, in nanoseconds."""
        return self._details.dts

    @property
    def duration(self) -> int | None:
        """How long it lasts, in nanoseconds."""
        return self._details.duration

    @property
    def published(self) -> int:
        """When it was published, on the clock of ``time.monotonic_ns``."""
        return self._details.published

    @property
    def metas(self) -> dict[str, list[dict[str, Any]]]:
        """For each kind of meta, such as ``"region-of-interest"``, the fields of each."""
        if self._metas is None:
            self._metas = self._details.metas()
        return self._metas

    def copy(self, device: object = None) -> Frame:
        """A compact, writable, private frame: beside this one, or with ``"cpu"`` on the host."""
        return Frame(self._copied(device), self._details, self._copies)


class Loan(_Content):
    """Shared memory to write a frame into. It holds an earlier frame's bytes until you do.

    Pass it to ``Publisher.send``, once, and do not write to it after that.
    """

    __slots__ = ()
