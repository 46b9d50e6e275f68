"""The kernels of elements with float scales: extents, then scales, then elements, and back.

Scales travel as FP32 codes, and zero points as codes of the element type. `per` lanes share one
entry of those; it is 1, or a power of two that divides the length of every group.
"""

from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from tilecast.control import PTO, Rounding, SpecialRounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats import BinaryFormat, FloatFormat, Format, IntegerFormat
from tilecast.formats.catalog import FP32, S16
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.blocks.common import constant
from tilecast.kernels.convert import convert_lanes, port
from tilecast.kernels.core.arithmetic import add, divide, multiply
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.integers import pack_integer
from tilecast.kernels.core.number import OVERFLOW, unpack, unpack_integer
from tilecast.kernels.core.rounding import RANDOM_PORTS, random_threshold
from tilecast.kernels.core.unrounded import product
from tilecast.plans.conversion import Conversion
from tilecast.plans.scaling import Preset, ScaledConversion

_ONE = 0x3F800000


@lru_cache(maxsize=CACHED_KERNELS)
def extents_kernel(source: BinaryFormat, two_sided: bool, per: int) -> Kernel:
    """Finds the largest finite magnitude, or with `two_sided` the largest above and below zero.

    Magnitudes are in the order of their codes, so this is an integer maximum.
    """

    def body(codes: Lanes) -> tuple[Lanes, ...]:
        magnitude = codes & ((1 << source.sign_bit) - 1)
        magnitude = where(magnitude > source.max_code, 0, magnitude)
        below = where(codes < 0, magnitude, 0)
        sides = (magnitude - below, below) if two_sided else (magnitude,)
        return (*(side.group_max(per) if per > 1 else side for side in sides), codes.like(0))

    outputs = [port(source, per)] * (2 if two_sided else 1)
    return Kernel(body, [port(source)], outputs, source.bits)


@lru_cache(maxsize=CACHED_KERNELS)
def scale_kernel(plan: ScaledConversion) -> Kernel:
    """Takes a group's extents in each lane, and gives its scale and any zero point."""

    def body(*extents: Lanes) -> tuple[Lanes, ...]:
        sides = [_cast(side, plan.source, FP32) for side in extents]
        scale = _scale(sides, plan)
        zero_points = [_zero_point(sides[1], scale, plan)] if plan.zero_point else []
        return (scale, *zero_points, scale.like(0))

    inputs = [port(plan.source)] * (2 if plan.zero_point else 1)
    return Kernel(body, inputs, _scale_ports(plan.zero_point, 1))


@lru_cache(maxsize=CACHED_KERNELS)
def element_kernel(plan: ScaledConversion, per: int) -> Kernel:
    """Takes the values, their scales, any zero points, and any seed and index."""

    def body(codes: Lanes, scale: Lanes, *more: Lanes) -> tuple[Lanes, Lanes]:
        quotient = _quotient(_cast(codes, plan.source, FP32), scale, plan)
        if not plan.zero_point:
            return _round(quotient, plan.element, more)
        zero_point, *random = more
        adds_first = plan.preset in (Preset.COMPRESSED_TENSORS, Preset.MSMODELSLIM)
        offset = unpack_integer(zero_point, _integer(plan.format), 32)
        return _shifted(quotient, offset, plan, adds_first, tuple(random))

    inputs = [port(plan.source), *_scale_ports(plan.zero_point, per)]
    if plan.element.rounding is SpecialRounding.STOCHASTIC:
        inputs += RANDOM_PORTS
    return Kernel(body, inputs, [port(plan.format)])


@lru_cache(maxsize=CACHED_KERNELS)
def value_kernel(conversion: Conversion, zero_point: bool, per: int) -> Kernel:
    """Takes elements, their scales and any zero points. Gives (element - zero point) * scale."""
    fmt, destination, mode = conversion.source, conversion.destination, conversion.rounding
    assert isinstance(destination, FloatFormat) and isinstance(mode, Rounding)
    bits = 32 if max(destination.bits, destination.precision + 4) <= 32 else 64

    def body(elements: Lanes, scale: Lanes, *zero_points: Lanes) -> tuple[Lanes, Lanes]:
        if zero_points:
            whole, offset = (unpack_integer(x, _integer(fmt), 16) for x in (elements, *zero_points))
            steps = unpack(whole - offset, S16, 32)
        else:
            steps = unpack(elements, fmt, 32)
        factors = (x.normalized().resized(bits) for x in (steps, unpack(scale, FP32, 32)))
        saturate, profile = conversion.saturate, conversion.profile
        return pack_float(product(*factors), destination, mode, saturate, profile)

    return Kernel(body, [port(fmt), *_scale_ports(zero_point, per)], [port(destination)], bits)


def _scale_ports(zero_point: bool, per: int) -> list[Port]:
    return [Port(32, per), Port(8, per)] if zero_point else [Port(32, per)]


def _scale(sides: list[Lanes], plan: ScaledConversion) -> Lanes:
    def step(result: tuple[Lanes, Lanes]) -> Lanes:
        return _rounded_to(result[0], plan.step_format)

    def code(number: float) -> Lanes:
        if not number:
            return sides[0].like(0)
        return pack_float(constant(Fraction(number), 24, sides[0]), FP32, Rounding.RNE)[0]

    largest, target = code(plan.scale_format.max), code(plan.scale_to)
    if not plan.zero_point:
        scale = step(divide(sides[0], target, FP32))
    elif plan.preset is Preset.MSMODELSLIM:
        above, below = (step(divide(side, target, FP32)) for side in sides)
        scale = step(add(above, below, FP32))
    else:
        width = step(add(sides[0], sides[1], FP32)).min(code(plan.step_format.max))
        scale = step(divide(width, target, FP32))
    scale = _rounded_to(scale.max(code(plan.least_scale)).min(largest), plan.scale_format)
    return where((sides[0] | sides[-1] == 0) | (scale == 0), code(plan.empty_scale), scale)


def _zero_point(below: Lanes, scale: Lanes, plan: ScaledConversion) -> Lanes:
    nearest = replace(plan, element=replace(plan.element, rounding=Rounding.RNE))
    steps = _rounded_to(divide(below, scale, FP32)[0], plan.step_format)
    lowest = steps.like(_integer(plan.format).min)
    return _shifted(steps, lowest, nearest, plan.preset is Preset.COMPRESSED_TENSORS, ())[0]


def _quotient(value: Lanes, scale: Lanes, plan: ScaledConversion) -> Lanes:
    if plan.preset is not Preset.TORCHAO or not plan.format.is_integer:
        return _rounded_to(divide(value, scale, FP32)[0], plan.quotient_format)
    reciprocal = _rounded_to(divide(value.like(_ONE), scale, FP32)[0], plan.quotient_format)
    return _rounded_to(multiply(value, reciprocal, FP32)[0], plan.quotient_format)


def _shifted(
    steps: Lanes, offset: Lanes, plan: ScaledConversion, adds_first: bool, random: tuple[Lanes, ...]
) -> tuple[Lanes, Lanes]:
    """The element for `steps` plus a whole number, which is added before or after rounding."""
    if adds_first:
        total = add(steps, _cast(offset.resize(16), S16, FP32), FP32)[0]
        return _round(_rounded_to(total, plan.step_format), plan.element, random)
    fmt = _integer(plan.format)
    codes, flags = _round(steps, replace(plan.element, destination=S16), random)
    whole = unpack_integer(codes.resize(16), S16, 32) + offset
    clamped = whole.clamp(fmt.min, fmt.max)
    return clamped & ((1 << fmt.bits) - 1), where(clamped == whole, flags.resize(32), OVERFLOW)


def _round(codes: Lanes, conversion: Conversion, random: tuple[Lanes, ...]) -> tuple[Lanes, Lanes]:
    if not random:
        return convert_lanes(codes, conversion)
    seed, index = random
    number, threshold = unpack(codes, FP32, 32), random_threshold(seed, index, 32)
    if isinstance(fmt := conversion.destination, FloatFormat):
        return pack_float(number, fmt, threshold, True, conversion.profile)
    return pack_integer(number, _integer(fmt), threshold, True, conversion.profile)


def _rounded_to(codes: Lanes, fmt: BinaryFormat) -> Lanes:
    """Rounds FP32 codes to the values of `fmt`, and returns them as FP32 codes."""
    return _cast(_cast(codes, FP32, fmt).resize(fmt.bits), fmt, FP32)


def _cast(codes: Lanes, source: Format, destination: Format) -> Lanes:
    if source == destination:
        return codes
    return convert_lanes(codes, Conversion(source, destination, Rounding.RNE, False, PTO))[0]


def _integer(fmt: Format) -> IntegerFormat:
    assert isinstance(fmt, IntegerFormat)
    return fmt
