"""The steps of the device's FP32 routines, for a float route that rounds to nearest even.

Each gives codes, and the flags that the CPU does not raise itself. A NaN is any NaN until a cast
or `canonical` ends the routine. `proof/device_routes.py` compares them with the integer steps.
"""

from collections.abc import Callable

from tilecast.control import Flags, Rounding
from tilecast.engine import FloatRoute, Lanes, floats, where
from tilecast.engine.kernel import Body, flags_of
from tilecast.formats import IntegerFormat
from tilecast.formats.catalog import BF16, FP16, FP32, S32
from tilecast.kernels.ascend.casts import cast_lanes
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW
from tilecast.kernels.core.unpack import unpack_integer
from tilecast.kernels.float_routes import IEEE_FLAGS, conversion_route
from tilecast.plans.ascend.routine import Instruction
from tilecast.plans.conversion import Conversion

_MAGNITUDE = 0x7FFFFFFF
_UNITS = 0x4B400000  # 1.5 * 2**23: the floats around it are the whole numbers
_ARITHMETIC: dict[Instruction, Callable[[Lanes, Lanes], Lanes]] = {
    Instruction.ADD: floats.add,
    Instruction.SUBTRACT: floats.subtract,
    Instruction.MULTIPLY: floats.multiply,
    Instruction.DIVIDE: floats.divide,
}


def route(body: Body) -> FloatRoute:
    return FloatRoute(body, Rounding.RNE.value, IEEE_FLAGS)


def apply(instruction: Instruction, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    if instruction is not Instruction.FLUSHING_DIVIDE:
        return _ARITHMETIC[instruction](a, b), a.like(0)
    quotient = floats.divide(_flushed(a), _flushed(b))
    return _flushed(quotient), where(_flushed(quotient) != quotient, UNDERFLOW, 0)


def cast(codes: Lanes, conversion: Conversion) -> tuple[Lanes, Lanes]:
    """In lanes of 32 bits. A signalling NaN from BF16 stays one, and the next step signals."""
    source, fmt = conversion.source, conversion.destination
    zero, is_rne = codes.resize(32).like(0), conversion.rounding is Rounding.RNE
    if (source, fmt) == (BF16, FP32):
        return codes.resize(32) << 16, zero
    if (source, fmt) == (FP16, FP32):
        return floats.resize(codes.resize(16), 32), zero
    if is_rne and fmt == FP32 and isinstance(source, IntegerFormat) and source.max <= S32.max:
        return floats.from_integer(unpack_integer(codes, source, 32)), zero
    if is_rne and source == FP32:
        if isinstance(fmt, IntegerFormat) and fmt.bits <= 16 and conversion.saturate:
            whole, flags = _to_whole(codes, fmt)
            return whole & (1 << fmt.bits) - 1, flags
        if native := conversion_route(conversion):
            result, signals = native.body(codes)
            assert isinstance(result, Lanes) and isinstance(signals, list)
            return result.resize(32), flags_of(signals, zero)
    result, flags = cast_lanes(codes, conversion)
    return result.resize(32), flags.resize(32)


def _to_whole(codes: Lanes, fmt: IntegerFormat) -> tuple[Lanes, Lanes]:
    """The clamped value. Far from `_UNITS` the sum's code is no count, but is on the right side."""
    whole = floats.add(codes, codes.like(_UNITS)).max(0) - _UNITS
    clamped, is_nan = whole.clamp(fmt.min, fmt.max), floats.is_nan(codes)
    flags = where(is_nan, Flags.NV, where(clamped != whole, OVERFLOW, 0))
    return where(is_nan, 0, clamped), flags


def canonical(codes: Lanes) -> Lanes:
    return where(floats.is_nan(codes), FP32.canonical_nan or 0, codes)


def _flushed(codes: Lanes) -> Lanes:
    return where(codes & _MAGNITUDE < FP32.normal_rank, codes & 1 << FP32.sign_bit, codes)
