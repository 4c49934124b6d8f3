"""Frames, planes and loans, and the protocols by which other libraries read them."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from . import _native, _types
from ._decoders import to_av
from ._libraries import LEGACY, handle_of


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

    @property
    def _exporter(self) -> Array:
        """What a view by the buffer protocol keeps alive."""
        return self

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
        versioned = max_version is not None and max_version[0] >= 1
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (copy is False or dl_device != (_types.CPU, 0)):
            raise BufferError(f"the frame is on {self.device}, and can only be copied to the host")
        if copy or moves:
            return self._copied("cpu" if moves else None).dlpack(None, versioned, True)
        if stream != -1:
            self._block.use_on(handle_of(stream or LEGACY))
        return self._block.dlpack(self._plane, versioned, False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._block.gpu is None:
            raise AttributeError("the frame is in host memory, so it is no CUDA array")
        self._block.use_on(None)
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

    @property
    def format(self) -> str | None:
        """GStreamer's name for the pixel format, such as ``"NV12"``. None for a tensor."""
        return video[0] if (video := self._block.video) else None

    @property
    def width(self) -> int | None:
        """The width in pixels. None for a tensor."""
        return video[1] if (video := self._block.video) else None

    @property
    def height(self) -> int | None:
        """The height in pixels. None for a tensor."""
        return video[2] if (video := self._block.video) else None

    @property
    def caps(self) -> str | None:
        """The full GStreamer caps of a picture or of other media. None for a tensor."""
        return video[3] if (video := self._block.video) else self._block.media_caps

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The planes in memory order. A tensor has one."""
        indices = range(self._block.plane_count)
        return tuple(Plane(self._block, index, self._copies) for index in indices)

    def _summary(self) -> str:
        if self.format is None:
            return super()._summary()
        return f"{self.format!r} {self.width}x{self.height}"


class FrameId(NamedTuple):
    """Names a frame. No other frame has it, even after a restart."""

    stream: int
    """A random number for one run of the frame's first publisher."""
    number: int
    """It rises with each frame of that stream."""

    def __str__(self) -> str:
        return f"{self.stream:016x}-{self.number}"


class Frame(_Content):
    """A picture, tensor or buffer from a publisher. GPU work that is queued from now may read it.

    **It is read-only.** A GPU kernel that writes to it ends this process's CUDA context with an
    illegal-address error, and a write on the host is a segmentation fault where the library does
    not check, as PyTorch does not. Write to ``frame.copy()``.

    A packed picture is height x width x channels, and planar RGB is channels x height x width.
    Read YUV through ``planes``. The publisher gets the memory back once the frame and every array
    made from it are gone, and the GPU work queued by then has ended.
    """

    __slots__ = ("_metas", "_numbers")

    def __init__(
        self, block: _native.Block, numbers: _native._Numbers, copies: Counter[str]
    ) -> None:
        self._block, self._plane, self._copies, self._numbers = block, None, copies, numbers
        self._metas: dict[str, list[dict[str, Any]]] | None = None

    @property
    def id(self) -> FrameId:
        """What its first publisher named it. Relays, conversions and filters keep that."""
        return FrameId(*self._block.identity[:2])

    @property
    def address(self) -> str:
        """The address that it came from."""
        return self._numbers[6]

    @property
    def is_key_frame(self) -> bool:
        """False for encoded video that cannot be decoded without the buffers before it."""
        return self._block.identity[2]

    @property
    def sample_rate(self) -> int | None:
        """The samples in a second, if it is an array of audio."""
        return self._block.sample_rate

    @property
    def sequence(self) -> int:
        """Its number among the frames of its publisher, from 0."""
        return self._numbers[0]

    @property
    def dropped(self) -> int:
        """How many frames this subscriber missed just before this one."""
        return self._numbers[1]

    @property
    def pts(self) -> int | None:
        """The presentation timestamp, in nanoseconds."""
        return self._numbers[2]

    @property
    def dts(self) -> int | None:
        """The decoding timestamp, in nanoseconds."""
        return self._numbers[3]

    @property
    def duration(self) -> int | None:
        """How long it lasts, in nanoseconds."""
        return self._numbers[4]

    @property
    def published(self) -> int:
        """When it was published, by ``time.monotonic_ns``, or on Windows ``perf_counter_ns``."""
        return self._numbers[5]

    @property
    def metas(self) -> dict[str, list[dict[str, Any]]]:
        """For each kind of meta, such as ``"region-of-interest"``, the fields of each."""
        if self._metas is None:
            self._metas = self._block.metas()
        return self._metas

    def wait_until_complete(self) -> bool:
        """With ``wait_on="gpu"``, waits for the publisher's write. False means it was given up.

        What was made of the frame must then be discarded. Once a result of the frame is on the CPU,
        this does not wait.
        """
        return self._block.wait_until_complete()

    def to_av(self) -> Any:
        """The picture as a PyAV ``VideoFrame``, with its times and colorimetry.

        On a GPU that is the same read-only memory. On the host it is a writable copy.
        """
        return to_av(self)

    def copy(self, device: object = None) -> Frame:
        """A compact, writable, private frame: beside this one, or with ``"cpu"`` on the host."""
        return Frame(self._copied(device), self._numbers, self._copies)


class Loan(_Content):
    """Shared memory to write a frame into. It holds an earlier frame's bytes until you do.

    Pass it to ``Publisher.send``, once, and do not write to it after that.
    """

    __slots__ = ()
