"""Element types and devices, by name and as DLPack numbers them."""

from __future__ import annotations

import re

CPU, CUDA, CUDA_MANAGED = 1, 2, 13

# For each DLPack code: its name, its letter in an array interface, and its sizes in bits.
_KINDS = {
    0: ("int", "i", (8, 16, 32, 64)),
    1: ("uint", "u", (8, 16, 32, 64)),
    2: ("float", "f", (16, 32, 64)),
    4: ("bfloat", "V", (16,)),
    5: ("complex", "c", (32, 64, 128)),
}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

_NAMES = {(code, bits): f"{it[0]}{bits}" for code, it in _KINDS.items() for bits in it[2]}
_NAMES[6, 8] = "bool"
_NAMES.update({(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, start=7)})
_LETTERS = {6: "b", **{code: it[1] for code, it in _KINDS.items()}}


def name_of(data_type: tuple[int, int]) -> str:
    return _NAMES.get(data_type) or "dlpack{}_{}".format(*data_type)


def named(dtype: object) -> tuple[int, int]:
    """Takes a name, or the dtype of any library."""
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2].rstrip("_")
    for data_type, known in _NAMES.items():
        if known == name:
            return data_type
    raise ValueError(f"{dtype!r} is not an element type; use one of {', '.join(_NAMES.values())}")


def typestr_of(data_type: tuple[int, int]) -> str:
    code, bits = data_type
    return f"{'|' if bits == 8 else '<'}{_LETTERS.get(code, 'V')}{bits // 8}"


def from_typestr(typestr: str) -> tuple[int, int]:
    for data_type in _NAMES:
        if typestr[1:] == typestr_of(data_type)[1:] and typestr[0] != ">" and "V" not in typestr:
            return data_type
    raise TypeError(f"cannot send elements of type {typestr!r}; use little-endian numbers")


def gpu_named(device: object) -> int | None:
    """The number of the GPU in ``"cuda"`` or ``"cuda:1"``, or None for ``"cpu"``."""
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if not match:
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    return None if match[0] == "cpu" else int(match[1] or 0)
