"""A vector routine: widen to FP32, apply operations that each round to FP32, and cast."""

import enum
from functools import lru_cache

from tilecast.control import Rounding, SpecialRounding
from tilecast.engine import Kernel, Lanes, Port
from tilecast.formats import FloatFormat, Format, IntegerFormat
from tilecast.formats.catalog import FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core import arithmetic
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.integers import pack_integer
from tilecast.kernels.core.thresholds import hybrid_threshold
from tilecast.kernels.core.unpack import unpack
from tilecast.plans.conversion import Conversion


class Operation(enum.Enum):
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    FLUSHING_DIVIDE = enum.auto()


@lru_cache(maxsize=CACHED_KERNELS)
def steps_kernel(source: Format, operations: tuple[Operation, ...], cast: Conversion) -> Kernel:
    """Takes codes of `source`, then an FP32 operand for each operation. `cast` is from FP32.

    The flags are those of all steps together.
    """

    def body(value: Lanes, *operands: Lanes) -> tuple[Lanes, Lanes]:
        flags = value.resize(32).like(0)
        if source != FP32:
            value, flags = pack_float(unpack(value, source, 32), FP32, Rounding.RNE)
        for operation, operand in zip(operations, operands, strict=True):
            value, raised = _operate(operation, value, operand)
            flags |= raised
        if cast.destination == FP32:
            return value, flags
        value, raised = _cast(value, cast)
        return value, flags | raised

    return Kernel(body, [port(source), *[Port(32)] * len(operations)], [port(cast.destination)])


def _operate(operation: Operation, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    match operation:
        case Operation.ADD:
            return arithmetic.add(a, b, FP32)
        case Operation.SUBTRACT:
            return arithmetic.subtract(a, b, FP32)
        case Operation.MULTIPLY:
            return arithmetic.multiply(a, b, FP32)
    return arithmetic.divide(a, b, FP32, flush=operation is Operation.FLUSHING_DIVIDE)


def _cast(codes: Lanes, cast: Conversion) -> tuple[Lanes, Lanes]:
    number, fmt, mode = unpack(codes, FP32, 32), cast.destination, cast.rounding
    if isinstance(fmt, IntegerFormat):
        assert isinstance(mode, Rounding)
        return pack_integer(number, fmt, mode, cast.saturate, cast.profile)
    assert isinstance(fmt, FloatFormat)
    rule = hybrid_threshold(codes, number, FP32) if isinstance(mode, SpecialRounding) else mode
    return pack_float(number, fmt, rule, cast.saturate, cast.profile)
