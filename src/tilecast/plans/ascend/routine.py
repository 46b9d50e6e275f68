"""A vector routine: the casts and the arithmetic instructions that one element goes through."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tilecast.control import ASCEND, RoundingLike
from tilecast.formats import Format
from tilecast.formats.catalog import FP32
from tilecast.plans.conversion import Conversion, resolve_conversion


class Instruction(enum.Enum):
    """An arithmetic instruction. All of them round to nearest even."""

    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    FLUSHING_DIVIDE = enum.auto()


class Step(NamedTuple):
    instruction: Instruction
    operand: int  # the place of its second argument among the routine's operands


@dataclass(frozen=True)
class Routine:
    source: Format
    destination: Format
    steps: tuple[Conversion | Step, ...]
    operands: int = 0  # how many it takes besides the element, even if no step reads them
    working: Format = FP32  # the type of those operands, and of the arithmetic


@dataclass(frozen=True)
class Cast(Routine):
    """A routine that only casts. It records the mode and the saturation that take effect."""

    rounding: RoundingLike = field(default=None, compare=False)
    saturate: bool = field(default=True, compare=False)


def device_cast(
    source: Format, fmt: Format, rounding: RoundingLike = None, saturate: bool = True
) -> Conversion:
    return resolve_conversion(source, fmt, rounding, saturate, ASCEND)


def arithmetic_routine(
    source: Format,
    steps: Iterable[Step],
    operands: int,
    fmt: Format,
    rounding: RoundingLike = None,
    saturate: bool = True,
    working: Format = FP32,
) -> Routine:
    """Casts to `working`, applies the steps, and casts to `fmt` with `rounding` and `saturate`."""
    first = [] if source == working else [device_cast(source, working)]
    last = [] if fmt == working else [device_cast(working, fmt, rounding, saturate)]
    return Routine(source, fmt, (*first, *steps, *last), operands, working)
