"""Device bytes: little-endian, with 4-bit elements two to a byte, the first in the low nibble."""

import numpy as np
from numpy.typing import NDArray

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
