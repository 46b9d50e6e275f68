"""What single elements are, and the small changes that steps and causes make to them."""

import enum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.floors import bit_lengths
from tilecast.array import Array
from tilecast.control import Flags, Rounding
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format
from tilecast.formats.catalog import BF16, FP16, FP32, FP64, U64
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.program.memo import remembered

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
RNE, RTO, RTZ = Rounding.RNE, Rounding.RTO, Rounding.RTZ
HOPS = (FP32, FP16, BF16)  # the types that a kernel may pass through
_NAN_BITS = 32  # how far a NaN counts as being from a number


class Sort(enum.IntEnum):
    NORMAL = 0
    SUBNORMAL = 1
    ZERO = 2
    INFINITE = 3
    NAN = 4
    INVALID = 5


class Placed(NamedTuple):
    sort: NDArray[np.uint8]
    ordinal: NDArray[Any]  # 0 for a NaN or an invalid encoding


def place(codes: Codes, fmt: Format) -> Placed:
    """What sort of value each code is, and its position in the order of values."""
    if fmt.bits > 16 or codes.size < 1 << fmt.bits:
        return _place(codes, fmt)
    return Placed(*(column.take(codes) for column in _table(fmt)))


@lru_cache(maxsize=32)
def _table(fmt: Format) -> Placed:
    return _place(np.arange(1 << fmt.bits), fmt)


def _place(codes: Codes, fmt: Format) -> Placed:
    sort = np.zeros(codes.shape, np.uint8)
    if fmt.is_integer:
        ordinal = fmt.ordinal(codes)
        sort[ordinal == 0] = Sort.ZERO
        return Placed(sort, ordinal)
    if isinstance(fmt, BinaryFormat) and fmt in (FP32, FP64):  # too wide for a table
        rank = (codes & codes.dtype.type((1 << fmt.sign_bit) - 1)).astype(np.int64)
        sort[rank < fmt.normal_rank] = Sort.SUBNORMAL
        sort[rank == 0] = Sort.ZERO
        sort[rank > fmt.max_rank] = Sort.INFINITE
        sort[nan := rank > fmt.max_rank + 1] = Sort.NAN
        rank[nan] = 0
        return Placed(sort, rank * (1 - 2 * (codes >> codes.dtype.type(fmt.sign_bit)).astype("i1")))
    nan, invalid = is_nan(codes, fmt), codes & fmt.reserved_bits != 0
    ordinal = fmt.ordinal(np.where(nan | invalid, 0, codes))
    if isinstance(fmt, FloatFormat):
        rank = np.abs(ordinal)
        sort[rank < fmt.normal_rank] = Sort.SUBNORMAL
        sort[rank == 0] = Sort.ZERO
        sort[rank > fmt.max_rank] = Sort.INFINITE
    sort[nan] = Sort.NAN
    sort[invalid] = Sort.INVALID
    return Placed(sort, ordinal)


def is_nan(codes: Codes, fmt: Format) -> Mask:
    """As `Format.is_nan`, without its 64-bit temporaries."""
    if fmt.canonical_nan is None:
        return np.zeros(codes.shape, bool)
    if not (isinstance(fmt, FloatFormat) and fmt.descriptor.has_signed_zero):
        return np.asarray(codes == fmt.canonical_nan)
    beyond = codes & ((1 << fmt.sign_bit) - 1) > fmt.from_ordinal(fmt.ordinals[1])
    return np.asarray(beyond & (codes & fmt.reserved_bits == 0) if fmt.reserved_bits else beyond)


def is_zero(codes: Codes, fmt: Format) -> Mask:
    """Where the bits are all zero, but for the sign of -0."""
    if isinstance(fmt, FloatFormat) and fmt.descriptor.has_signed_zero:
        return np.asarray((codes == 0) | (codes == codes.dtype.type(1 << fmt.sign_bit)))
    return np.asarray(codes == 0)


def sign_bit(fmt: Format) -> int:
    assert isinstance(fmt, FloatFormat)
    return 1 << fmt.sign_bit


def is_negative(array: Array) -> Mask:
    """Tests the sign bit, so that -0 and a NaN can be negative too."""
    fmt = array.format
    if isinstance(fmt, FloatFormat):
        return np.asarray(array.codes & sign_bit(fmt) != 0)
    return np.asarray((array.codes > fmt.max_code) & (fmt.min < 0))


def is_infinite(array: Array) -> Mask:
    fmt = array.format
    if not fmt.descriptor.has_infinity:
        return np.zeros(array.shape, bool)
    return np.asarray(array.codes & (sign_bit(fmt) - 1) == fmt.from_ordinal(fmt.ordinals[1]))


def is_tiny(array: Array) -> Mask:
    """Which floats are zero or subnormal."""
    fmt = array.format
    if not isinstance(fmt, FloatFormat):
        return np.zeros(array.shape, bool)
    # Also in HiF8, the subnormals are the lowest codes. FP4's count, though PTO calls them normal.
    lowest = fmt.normal_rank
    if isinstance(fmt, BinaryFormat):
        lowest = 1 << (fmt.fraction_bits + fmt.low_zero_bits)
    magnitude = array.codes & (sign_bit(fmt) - 1)
    return np.asarray((magnitude < lowest) & ~is_nan(array.codes, fmt))


def lowest_bit(array: Array) -> tuple[Mask, Codes]:
    """Which values are finite and not zero, and the exponent of the lowest set bit of each."""
    fmt = array.format
    if fmt.is_integer:
        significand, exponent = np.abs(fmt.ordinal(array.codes)).view(np.uint64), 0
    else:
        _, _, significand, exponent = fmt.decompose(array.codes)
    significand = np.atleast_1d(significand).astype(np.uint64)
    zeros = bit_lengths(~significand & (significand - np.uint64(1)))
    return significand != 0, zeros.astype(np.int64) + exponent


def is_tie(exact: Array, fmt: Format) -> Mask:
    """Which values lie halfway between two of `fmt`. The lowest bit of those is half a step."""
    possible, power = lowest_bit(exact)
    if fmt.is_integer:
        return np.asarray(possible & (power == -1))
    if not isinstance(fmt, FloatFormat):
        return np.zeros(possible.shape, bool)
    cut = convert(exact, fmt, rounding="rtz", element_flags=True)
    is_zero = place(cut.codes, fmt).sort == Sort.ZERO
    step = fmt.decompose(np.where(is_zero, fmt.from_ordinal(1), cut.codes)).exponent
    assert cut.element_flags is not None
    return np.asarray(possible & (power == step - 1) & (cut.element_flags & int(Flags.OF) == 0))


def differs(output: Array, second: Codes) -> Mask:
    """Which codes differ, where all NaNs count as equal."""
    first, fmt = output.codes, output.format
    different = np.asarray(first != second)
    if fmt.canonical_nan is not None and (nan := is_nan(first, fmt)).any():
        different &= ~(nan & is_nan(second, fmt))
    return different


def distance(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.uint64]:
    """The steps between two arrays of ordinals, which may need all 64 bits."""
    high, low = np.maximum(first, second), np.minimum(first, second)
    return np.asarray(high.view(np.uint64) - low.view(np.uint64))


def bits_apart(output: Array, second: Codes) -> NDArray[np.float64]:
    """How many low bits of each value are wrong. Any two NaNs are equal, and so are both zeros."""
    x, y = place(output.codes, output.format), place(second, output.format)
    bits = np.log2(1.0 + distance(x.ordinal, y.ordinal))
    return np.where((x.sort >= Sort.NAN) != (y.sort >= Sort.NAN), _NAN_BITS, bits)


def largest_along_rows(rows: Array) -> Array:
    """The element of the largest magnitude in each row. A NaN counts as larger than all."""
    codes, fmt = rows.codes, rows.format
    if isinstance(fmt, BinaryFormat) and fmt.descriptor.has_signed_zero:
        sizes = codes & ((1 << fmt.sign_bit) - 1)
    else:
        sizes = np.where(is_nan(codes, fmt), np.inf, np.abs(place(codes, fmt).ordinal * 1.0))
    return Array(np.take_along_axis(codes, sizes.argmax(-1)[..., None], -1)[..., 0], fmt)


def rounded(fmt: Format, values: Array, mode: Rounding = RNE) -> Array:
    return values if values.format == fmt else remembered(convert, values, fmt, rounding=mode)


def number(value: float, fmt: Format) -> Array:
    return rounded(fmt, asarray(value))


def zeroed(array: Array) -> Array:
    kept = sign_bit(array.format) * array.format.descriptor.has_signed_zero
    return Array(np.asarray(array.codes & kept), array.format)


def flushed(array: Array) -> Array:
    tiny = is_tiny(array)
    if not tiny.any():
        return array
    return Array(np.where(tiny, zeroed(array).codes, array.codes), array.format)


def shortest_decimal(value: Array) -> str:
    """The fewest digits that give one FP32 or whole value back. A 64-bit word is in hex."""
    if value.format == U64:
        return hex(int(value.codes))
    if value.format.is_integer:
        return str(value.item())
    return repr(float(str(np.float32(value.item())))).removesuffix(".0")
