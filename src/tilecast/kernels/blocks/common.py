"""What the steps of all block formats share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from tilecast.control import Flags, Rounding, SpecialRounding
from tilecast.engine import Lanes, Mask, Port, where
from tilecast.formats import BinaryFormat, FloatFormat, Format, IntegerFormat
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.integers import pack_integer
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.rounding import Mode, shift_and_round
from tilecast.kernels.core.thresholds import RANDOM_PORTS, random_threshold
from tilecast.kernels.core.unpack import unpack
from tilecast.plans.blocks import BlockConversion


@dataclass(frozen=True)
class Block:
    """What a lane knows of its block. The codes are of the source format, in working lanes."""

    codes: Lanes
    # The largest magnitude of its block, and of each smaller group unless the kernel is fused.
    largest: tuple[Lanes, ...]
    mode: Mode


class Quantized(NamedTuple):
    elements: Lanes
    scales: tuple[Lanes, ...]  # that of the block, and that of each smaller group
    flags: Lanes


def mode_ports(request: BlockConversion) -> tuple[Port, ...]:
    return RANDOM_PORTS if request.rounding is SpecialRounding.STOCHASTIC else ()


def mode_of(request: BlockConversion, operands: Sequence[Lanes], bits: int) -> Mode:
    """Returns the request's rounding mode. `operands` are the inputs of `mode_ports`."""
    if isinstance(request.rounding, Rounding):
        return request.rounding
    seed, index = operands
    return random_threshold(seed, index, bits)


def finite(codes: Lanes, fmt: Format) -> Number:
    """Unpacks codes as if none were infinite or NaN.

    The caller must replace the results of those that are.
    """
    return replace(unpack(codes, fmt, codes.bits), infinite=codes.never, nan=codes.never)


def rounded(number: Number, precision: int) -> Number:
    """Rounds a normalized intermediate result to nearest even, with no limit on its exponent."""
    if number.precision <= precision:
        return number
    never = number.significand.never
    significand = shift_and_round(
        number.significand, number.precision - precision, never, Rounding.RNE
    )
    carry = significand >> precision
    return replace(
        number,
        significand=significand >> carry,
        exponent=number.exponent + carry,
        precision=precision,
        max_exponent=number.max_exponent + 1,
    )


def constant(value: Fraction, precision: int, like: Lanes) -> Number:
    """The nearest number of that precision to a positive value, in every lane."""
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= value < Fraction(2) ** exponent
    significand = round(value / Fraction(2) ** (exponent - precision + 1))
    if significand >> precision:
        significand, exponent = significand >> 1, exponent + 1
    never, top = like.never, like.like(exponent)
    return Number(
        never, like.like(significand), top, never, never, never, precision, exponent, exponent, True
    )


def is_special(largest: Lanes, fmt: BinaryFormat) -> Mask:
    return largest > fmt.max_code


def pack_element(number: Number, fmt: Format, mode: Mode) -> tuple[Lanes, Lanes]:
    if isinstance(fmt, IntegerFormat):
        return pack_integer(number, fmt, mode, saturate=True)
    assert isinstance(fmt, FloatFormat)
    return pack_float(number, fmt, mode, saturate=True)


def nan_blocks_where(
    is_nan: Mask, result: Quantized, nan_scale: int | None, element: int = 0
) -> Quantized:
    """Gives blocks a NaN scale, which makes all of their values NaN."""
    assert nan_scale is not None
    scale, *finer = result.scales
    return Quantized(
        where(is_nan, element, result.elements),
        (where(is_nan, nan_scale, scale), *(where(is_nan, 0, bit) for bit in finer)),
        where(is_nan, Flags.NV, result.flags),
    )
