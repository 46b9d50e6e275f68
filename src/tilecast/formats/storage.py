"""Codes as a device stores them, and refusing those that are not elements of their type.

Bytes are little-endian. A byte holds two 4-bit elements, the first in its low nibble.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.errors import EncodingError
from tilecast.formats.base import Codes, Format

Bytes = NDArray[np.uint8]


def byte_count(fmt: Format, elements: int) -> int:
    return (elements * fmt.bits + 7) // 8


def pack_nibbles(codes: Codes) -> Bytes:
    """Pairs codes along the last axis; an odd length is completed with a zero nibble."""
    if codes.shape[-1] % 2:
        codes = np.concatenate([codes, np.zeros((*codes.shape[:-1], 1), np.uint8)], axis=-1)
    pairs = np.ascontiguousarray(codes).view("<u2")
    packed: Bytes = (pairs | pairs >> 4).astype(np.uint8)
    return packed


def unpack_nibbles(packed: Bytes) -> Bytes:
    """Splits each byte into two codes, which doubles the last axis."""
    pairs = packed.astype("<u2", order="C")
    pairs |= pairs << 4
    pairs &= 0x0F0F
    return pairs.view(np.uint8)


def swap_nibbles(packed: Bytes) -> Bytes:
    return (packed << 4 | packed >> 4).astype(np.uint8, copy=False)


def to_device_bytes(codes: Codes, fmt: Format) -> Bytes:
    flat = np.ascontiguousarray(codes, dtype=fmt.code_dtype.newbyteorder("<")).reshape(-1)
    return pack_nibbles(flat) if fmt.bits == 4 else flat.view(np.uint8)


def from_device_bytes(data: Bytes, fmt: Format) -> Codes:
    """The codes in `data`, which must hold a whole number of elements."""
    return unpack_nibbles(data) if fmt.bits == 4 else data.view(fmt.code_dtype.newbyteorder("<"))


_SEARCH_CHUNK = 1 << 16


def first_index(array: Codes, test: Callable[[Any], Any]) -> tuple[int, ...] | None:
    """Where `test` first holds, in C order, without a temporary as large as the array."""
    for start in range(0, array.size, _SEARCH_CHUNK):
        hits = np.flatnonzero(test(array.flat[start : start + _SEARCH_CHUNK]))
        if hits.size:
            return tuple(int(axis) for axis in np.unravel_index(start + hits[0], array.shape))
    return None


def describe_index(index: tuple[int, ...], offset: int = 0) -> str:
    """Spells an index for a message. `offset` is where a flat piece starts in its stream."""
    return f"index {index[0] + offset if len(index) == 1 else index or 0}"


def check_width(codes: Codes, fmt: Format, offset: int = 0) -> None:
    limit = (1 << fmt.bits) - 1
    may_be_negative = codes.dtype.kind == "i"
    if codes.size == 0 or (not may_be_negative and codes.dtype.itemsize * 8 <= fmt.bits):
        return
    if int(codes.max()) <= limit and not (may_be_negative and codes.min() < 0):
        return
    index = first_index(codes, lambda piece: (piece < 0) | (piece > limit)) or ()
    code = int(codes[index])
    problem = "is negative" if code < 0 else f"is too wide for the {fmt.bits} bits of {fmt}"
    advice = "; packed bytes are read by frombuffer" if fmt.bits == 4 and code > 0 else ""
    raise EncodingError(
        f"code {code:#x} at {describe_index(index, offset)} {problem}: "
        f"{fmt} codes run from 0 to {limit:#x}{advice}"
    )


def check_encodings(codes: Codes, fmt: Format, offset: int = 0) -> None:
    reserved = fmt.reserved_bits
    if not reserved or not int(np.bitwise_or.reduce(codes, axis=None)) & reserved:
        return
    index = first_index(codes, lambda piece: piece & reserved) or ()
    raise invalid_encoding(codes[index], fmt, f" at {describe_index(index, offset)}")


def invalid_encoding(code: int, fmt: Format, where: str = "", owner: str = "") -> EncodingError:
    problem = f"is an invalid {fmt} encoding: the bits {fmt.hex(fmt.reserved_bits)} must be zero"
    return EncodingError(f"{owner}code {fmt.hex(code)}{where} {problem}")
