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
    """Each rounds to nearest even."""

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
    operands: int = 0  # beside the element; a step need not read each
    working: Format = FP32  # the type of those operands, and of the arithmetic


@dataclass(frozen=True)
class Cast(Routine):
    """A routine of casts alone, with the options that the device fills in if they are left out."""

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
    """Casts to `working`, applies the steps, and casts to `fmt` as the two options say."""
    first = [device_cast(source, working)] * (source != working)
    last = [device_cast(working, fmt, rounding, saturate)] * (fmt != working)
    return Routine(source, fmt, (*first, *steps, *last), operands, working)
