"""What the steps of all block formats share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

from tilecast.control import Flags, Rounding, SpecialRounding
from tilecast.engine import Kernel, Lanes, Mask, Port, where
from tilecast.formats import BinaryFormat, FloatFormat, Format, IntegerFormat
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.catalog import FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.integers import pack_integer
from tilecast.kernels.core.number import Number, unpack
from tilecast.kernels.core.rounding import RANDOM_PORTS, Mode, random_threshold, shift_and_round
from tilecast.kernels.core.unrounded import product
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.conversion import Conversion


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


# The kernel that multiplies elements by their scales.


@lru_cache(maxsize=CACHED_KERNELS)
def dequantize_kernel(fmt: BlockFormat, conversion: Conversion, spans: tuple[int, ...]) -> Kernel:
    """Takes the elements, a scale for each of `spans`, and NVFP4's tensor scale."""
    inputs = [Port(8), *(Port(8, span) for span in spans)]
    if fmt.family is Family.NVFP4:
        inputs.append(Port(32))
    body = partial(_dequantize_lanes, fmt=fmt, conversion=conversion)
    return Kernel(body, inputs, [port(conversion.destination)], _lane_bits(conversion))


def _dequantize_lanes(
    elements: Lanes, scales: Lanes, *more: Lanes, fmt: BlockFormat, conversion: Conversion
) -> tuple[Lanes, Lanes]:
    scale = unpack(scales, fmt.scale, 32)
    if fmt.family is Family.NVFP4:
        combined = product(unpack(more[0], FP32, 32), scale)
        scale = unpack(pack_float(combined, FP32, Rounding.RNE)[0], FP32, 32)
    elif fmt.family is Family.HIF4:
        scale = scale.scaled((more[0] + more[1]).resize(32), 0, 2)
    elif power := fmt.element_exponent:
        scale = scale.scaled(scale.exponent.like(power), power, power)
    value = product(unpack(elements, fmt.element, 32), scale).resized(_lane_bits(conversion))
    destination, mode = conversion.destination, conversion.rounding
    assert isinstance(destination, FloatFormat) and isinstance(mode, Rounding)
    return pack_float(value, destination, mode, conversion.saturate, conversion.profile)


def _lane_bits(conversion: Conversion) -> int:
    destination = conversion.destination
    assert isinstance(destination, FloatFormat)
    return 32 if max(destination.bits, destination.precision + 4) <= 32 else 64
