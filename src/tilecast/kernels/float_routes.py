"""Bodies that leave the rounding to the CPU, where IEEE 754 and our rules ask for the same.

The integer bodies remain the definition. `proof/routes.py` compares these with them.
"""

from collections.abc import Callable
from functools import partial

from tilecast.control import Flags, Rounding
from tilecast.engine import FloatRoute, Lanes, Signal, floats, where
from tilecast.formats import BinaryFormat, Format
from tilecast.formats.catalog import FP16, FP32, FP64
from tilecast.kernels.core.number import OVERFLOW
from tilecast.plans.arithmetic import Arithmetic
from tilecast.plans.conversion import Conversion

CPU_MODES = (Rounding.RNE, Rounding.RTM, Rounding.RTP, Rounding.RTZ)
IEEE_FLAGS = (Flags.NV, Flags.DZ, Flags.OF, Flags.UF, Flags.NX)
_CASTS = ((FP32, FP16), (FP16, FP32), (FP64, FP32), (FP32, FP64))

# Takes the operands. Returns the result, and signals for any flags that the CPU does not raise.
Instruction = Callable[..., tuple[Lanes, list[Signal]]]


def conversion_route(conversion: Conversion) -> FloatRoute | None:
    source, fmt, mode = conversion.source, conversion.destination, conversion.rounding
    if (source, fmt) not in _CASTS or mode not in CPU_MODES:
        return None
    body = partial(_convert, conversion=conversion)
    return FloatRoute(body, mode.value, IEEE_FLAGS, max(source.bits, fmt.bits))


def arithmetic_route(instruction: Instruction, plan: Arithmetic) -> FloatRoute | None:
    """Returns the route of an arithmetic instruction, or None if the CPU cannot serve the plan.

    FP16 is computed in FP32 and rounded again. FP32's 24 bits are twice FP16's 11 and two more, so
    for a sum, a product or a quotient the two roundings give the code and the flags of a single one
    (Figueroa, "When is double rounding innocuous?", 1995). That does not hold for fma.
    """
    fmt = plan.source
    served = (FP32, FP64) if instruction is fused else (FP16, FP32, FP64)
    if fmt not in served or plan.rounding not in CPU_MODES or plan.flush_subnormals:
        return None
    bits = max(fmt.bits, 32)

    def body(*codes: Lanes) -> tuple[Lanes, list[Signal]]:
        result, signals = instruction(*(floats.resize(x, bits) for x in codes))
        return floats.resize(_canonical(result), fmt.bits), signals

    return FloatRoute(body, plan.rounding.value, IEEE_FLAGS, bits)


def plainly(operation: Callable[..., Lanes]) -> Instruction:
    """Makes an `Instruction` of an operation whose flags the CPU raises by itself."""
    return lambda *operands: (operation(*operands), [])


def fused(a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, list[Signal]]:
    """The CPU's fma, with NV for zero times infinity even if `c` is a quiet NaN."""
    fmt = _format_of(a)
    x, y = _magnitude(a), _magnitude(b)
    invalid = (x.min(y) == 0) & (x.max(y) == fmt.max_code + 1)
    return floats.fma(a, b, c), [Signal(Flags.NV, where(invalid, 1, 0))]


def _convert(codes: Lanes, conversion: Conversion) -> tuple[Lanes, list[Signal]]:
    source, fmt = conversion.source, conversion.destination
    if fmt.bits > source.bits:
        result = _canonical(floats.resize(codes, fmt.bits))
    else:  # narrowing keeps the top of a NaN's payload, so the canonical one stays canonical
        result = floats.resize(_canonical(codes), fmt.bits)
    if not conversion.saturate:
        return result, []
    infinity = fmt.max_code + 1
    clamped = where(_magnitude(result) == infinity, result - 1, result)
    if not conversion.profile.saturation_keeps_nan:
        clamped = where(_magnitude(result) > infinity, 0, clamped)
    was_infinite = source.max_code + 1
    return clamped, [Signal.between(OVERFLOW, _magnitude(codes), was_infinite, was_infinite)]


def _canonical(codes: Lanes) -> Lanes:
    return where(floats.is_nan(codes), _format_of(codes).canonical_nan or 0, codes)


def _magnitude(codes: Lanes) -> Lanes:
    return codes & ((1 << (codes.bits - 1)) - 1)


def _format_of(codes: Lanes) -> Format:
    formats: dict[int, BinaryFormat] = {16: FP16, 32: FP32, 64: FP64}
    return formats[codes.bits]
