"""A vector routine: widen to FP32, apply operations that each round to FP32, and cast."""

import enum
from functools import lru_cache

from tilecast.control import Rounding
from tilecast.engine import Kernel, Lanes, Port
from tilecast.formats import Format
from tilecast.formats.catalog import FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import convert_lanes, port
from tilecast.kernels.core import arithmetic
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.unpack import unpack
from tilecast.plans.conversion import Conversion


class Instruction(enum.Enum):
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    FLUSHING_DIVIDE = enum.auto()


@lru_cache(maxsize=CACHED_KERNELS)
def steps_kernel(source: Format, instructions: tuple[Instruction, ...], cast: Conversion) -> Kernel:
    """Takes codes of `source`, then an FP32 operand for each instruction. `cast` is from FP32.

    The flags are those of all steps together.
    """

    def body(value: Lanes, *operands: Lanes) -> tuple[Lanes, Lanes]:
        flags = value.resize(32).like(0)
        if source != FP32:
            value, flags = pack_float(unpack(value, source, 32), FP32, Rounding.RNE)
        for instruction, operand in zip(instructions, operands, strict=True):
            value, raised = _operate(instruction, value, operand)
            flags |= raised
        if cast.destination == FP32:
            return value, flags
        value, raised = convert_lanes(value, cast)
        return value, flags | raised

    return Kernel(body, [port(source), *[Port(32)] * len(instructions)], [port(cast.destination)])


def _operate(instruction: Instruction, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    match instruction:
        case Instruction.ADD:
            return arithmetic.add(a, b, FP32)
        case Instruction.SUBTRACT:
            return arithmetic.subtract(a, b, FP32)
        case Instruction.MULTIPLY:
            return arithmetic.multiply(a, b, FP32)
    return arithmetic.divide(a, b, FP32, flush=instruction is Instruction.FLUSHING_DIVIDE)
