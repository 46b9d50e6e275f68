"""A matrix product with its names resolved and its defaults filled in."""

from dataclasses import dataclass, replace
from typing import Any

from tilecast._support.arguments import alternatives, get_switch
from tilecast.control import Rounding, RoundingLike, get_rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import (
    BinaryFormat,
    FloatFormat,
    Format,
    FormatLike,
    IntegerFormat,
    get_format,
)
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, FP16, FP32, FP64, S32, S64, TF32
from tilecast.plans.accumulation import (
    Accumulation,
    Chip,
    Ideal,
    Place,
    block_accumulator,
    float_format,
    get_accumulation,
)
from tilecast.plans.conversion import Conversion, resolve_conversion

Source = Format | BlockFormat

_CHAIN_ACCUMULATORS = (FP32, FP16, BF16, FP64)
_WIDEST_INTEGERS = 16, 16, 32  # the bits of a, b and c, so that S64 holds the exact sum


@dataclass(frozen=True)
class BlockRule:
    """An `Accumulation` with its defaults filled in for one accumulator."""

    block: int
    fraction_bits: int
    rounding: Rounding
    alignment: Rounding
    c: Place
    floor: int | None
    interleave: int | None
    accumulator: BinaryFormat
    sum_format: BinaryFormat  # the accumulator's codes, with the unused fraction bits zero

    @property
    def chained_blocks(self) -> int:
        """How many blocks share one run of products."""
        return 2 if self.interleave else 1

    @property
    def nan(self) -> int:
        return (1 << self.accumulator.sign_bit) - 1


@dataclass(frozen=True)
class Matmul:
    casts: tuple[tuple[FloatFormat, Rounding], ...]  # applied to each operand first
    rule: Ideal | BlockRule
    accumulator: BinaryFormat  # an exact sum ignores it
    destination: FloatFormat
    rounding: Rounding
    saturate: bool


def resolve_matmul(
    source: Source | tuple[Source, Source],
    format: FormatLike,
    accumulation: Any = "exact",
    accumulator: FormatLike | None = None,
    operand_format: FormatLike | None = None,
    operand_rounding: RoundingLike = None,
    rounding: RoundingLike = None,
    saturate: bool = False,
) -> Matmul:
    sources = source if isinstance(source, tuple) else (source, source)
    for name, held in zip("ab", sources, strict=True):
        if not isinstance(held, FloatFormat | BlockFormat):
            raise ArgumentTypeError(
                f"{name} holds {held}, and matmul takes floats here; convert it with "
                "tilecast.convert. A product of integers is exact, so it needs no enclosure and no "
                "generated case: compute it with tilecast.matmul, and compare with verify"
            )
    destination = FP32 if format is None else float_format(format, "format")
    unit = get_accumulation(accumulation)
    casts, operand_mode = [], get_rounding(operand_rounding)
    if operand_format is not None:
        rounded_to = float_format(operand_format, "operand_format")
        casts, sources = [(rounded_to, operand_mode)], (rounded_to, rounded_to)

    rule: Ideal | BlockRule
    if isinstance(unit, Ideal):
        rule, kept_in = unit, _ideal_accumulator(unit, accumulator)
    else:
        if accumulator is None:  # as in an mma instruction, where the result is the accumulator
            has_fp16 = not any(held in (BF16, TF32, FP32) for held in sources)
            accumulator = FP16 if destination == FP16 and has_fp16 else FP32
        kept_in = block_accumulator(accumulator)
        if isinstance(unit, Chip):
            unit = _of_chip(unit, sources, kept_in)
        rule = _block_rule(unit, kept_in)
        if isinstance(unit.operands, FloatFormat):
            casts.append((unit.operands, Rounding.RNE))
    final = get_rounding(rounding), get_switch(saturate, "saturate")
    return Matmul(tuple(casts), rule, kept_in, destination, *final)


def has_integers(*sources: Source) -> bool:
    return any(isinstance(held, IntegerFormat) for held in sources)


def resolve_integer_matmul(
    sources: tuple[Source, Source, Source],
    format: FormatLike,
    accumulation: Any,
    accumulator: FormatLike,
    operand_format: FormatLike,
    operand_rounding: RoundingLike,
    rounding: RoundingLike,
    saturate: bool,
) -> Conversion:
    """Checks the types of a, b and c, and returns the conversion of the exact sum."""
    for name, held, widest in zip("abc", sources, _WIDEST_INTEGERS, strict=True):
        if not isinstance(held, IntegerFormat) or held.bits > widest:
            raise ArgumentTypeError(
                f"{name} holds {held}, but in a product of integers it must hold integers of up "
                f"to {widest} bits; convert the operands with tilecast.convert"
            )
    is_exact = get_accumulation(accumulation) is Ideal.EXACT
    if not is_exact or accumulator is not None or operand_format is not None:
        raise ArgumentError(
            "integers are multiplied and added exactly; leave out accumulation, accumulator and "
            "operand_format"
        )
    destination = S32 if format is None else get_format(format)
    return resolve_conversion(S64, destination, get_rounding(rounding), saturate)


def _ideal_accumulator(ideal: Ideal, given: FormatLike | None) -> BinaryFormat:
    if given is not None and ideal is Ideal.EXACT:
        raise ArgumentError("an exact sum has no accumulator; format says what it is rounded to")
    fmt = FP32 if given is None else get_format(given)
    if not isinstance(fmt, BinaryFormat) or fmt not in _CHAIN_ACCUMULATORS:
        raise ArgumentError(f"accumulator must be {alternatives(_CHAIN_ACCUMULATORS)}, not {fmt}")
    return fmt


def _of_chip(chip: Chip, sources: tuple[Any, Any], accumulator: BinaryFormat) -> Accumulation:
    a, b = sources
    unit, _ = (Accumulation.of(chip.name, source, accumulator) for source in sources)
    if a != b and (a.bits, b.bits) != (8, 8):
        raise ArgumentError(f"the {chip} does not multiply {a} by {b}; only its FP8 types mix")
    return unit


def _block_rule(unit: Accumulation, accumulator: BinaryFormat) -> BlockRule:
    kept = min(unit.sum_bits or accumulator.fraction_bits, accumulator.fraction_bits)
    return BlockRule(
        unit.block,
        unit.fraction_bits,
        get_rounding(unit.rounding, Rounding.RNE if accumulator == FP16 else Rounding.RTZ),
        get_rounding(unit.alignment),
        Place(unit.c),
        unit.floor,
        unit.interleave,
        accumulator,
        replace(accumulator, fraction_bits=kept, low_zero_bits=accumulator.fraction_bits - kept),
    )
