"""One group of elements that share a float scale, and maybe a zero point.

The presets follow, step by step: torchao/quantization/quant_primitives.py,
compressed_tensors/quantization/utils/helpers.py and msmodelslim/ir/api/impl/int_quantization.py.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from tilecast.control import PTO, Rounding, SpecialRounding
from tilecast.exact.arithmetic import product, ratio, total
from tilecast.exact.conversion import convert_value, draw, fit, round_stochastically
from tilecast.exact.floats import rounded_to, to_float
from tilecast.exact.values import OVERFLOW, Kind, Result, Value, decode, finite
from tilecast.formats import BinaryFormat, IntegerFormat
from tilecast.formats.catalog import FP32, S16
from tilecast.plans.conversion import Conversion
from tilecast.plans.scaling import Preset, ScaledConversion


class Group(NamedTuple):
    scale: int  # an FP32 code
    zero_point: int | None  # a code of the element type
    elements: list[Result]


def quantize_group(
    codes: Sequence[int], plan: ScaledConversion, seed: int = 0, indices: Sequence[int] = ()
) -> Group:
    """Quantizes one group.

    Stochastic rounding also needs the seed, and each element's index in the whole array.
    """
    values = [rounded_to(decode(code, plan.source), FP32) for code in codes]
    numbers = [Fraction(0), *(value.signed for value in values if value.kind is Kind.FINITE)]
    above, below = finite(max(numbers)), finite(-min(numbers))
    scale = _scale(above, below, plan)

    zero_point = None
    if plan.zero_point:
        nearest = replace(plan, element=replace(plan.element, rounding=Rounding.RNE))
        adds_first = plan.preset is Preset.COMPRESSED_TENSORS
        steps = _step(ratio(below, scale), plan)
        zero_point = _shifted(steps, int(plan.format.min), nearest, adds_first, None).code

    def element(value: Value, index: int) -> Result:
        is_stochastic = plan.element.rounding is SpecialRounding.STOCHASTIC
        steps, chance = _quotient(value, scale, plan), draw(seed, index) if is_stochastic else None
        if zero_point is None:
            return _round(steps, plan.element, chance)
        adds_first = plan.preset in (Preset.COMPRESSED_TENSORS, Preset.MSMODELSLIM)
        offset = int(decode(zero_point, plan.format).signed)
        return _shifted(steps, offset, plan, adds_first, chance)

    return Group(_code(scale), zero_point, list(map(element, values, indices or range(len(codes)))))


def value_of(element: int, scale: int, zero_point: int | None, conversion: Conversion) -> Result:
    """(element - zero point) * scale, rounded once."""
    steps = decode(element, conversion.source)
    if zero_point is not None:
        steps = finite(steps.signed - decode(zero_point, conversion.source).signed)
    return convert_value(product(steps, decode(scale, FP32)), conversion)


def _scale(above: Value, below: Value, plan: ScaledConversion) -> Value:
    target = rounded_to(finite(Fraction(plan.scale_to)), FP32)

    def over_target(extent: Value) -> Value:
        return _step(ratio(extent, target), plan)

    if not plan.zero_point:
        wanted = over_target(finite(max(above.magnitude, below.magnitude)))
    elif plan.preset is Preset.MSMODELSLIM:
        wanted = _step(total(over_target(above), over_target(below)), plan)
    else:
        wanted = over_target(_at_most(_step(total(above, below), plan), plan.step_format))
    bounded = max(_at_most(wanted, plan.scale_format).magnitude, Fraction(plan.least_scale))
    scale = rounded_to(finite(bounded), plan.scale_format)
    is_empty = above.magnitude == below.magnitude == 0 or scale.magnitude == 0
    return finite(Fraction(plan.empty_scale)) if is_empty else scale


def _quotient(value: Value, scale: Value, plan: ScaledConversion) -> Value:
    def step(exact: Value) -> Value:
        return rounded_to(rounded_to(exact, FP32), plan.quotient_format)

    if plan.preset is Preset.TORCHAO and plan.format.is_integer:
        return step(product(value, step(ratio(finite(1), scale))))
    return step(ratio(value, scale))


def _shifted(
    steps: Value, offset: int, plan: ScaledConversion, adds_first: bool, chance: Fraction | None
) -> Result:
    if adds_first:
        return _round(_step(total(steps, finite(offset)), plan), plan.element, chance)
    fmt = plan.format
    assert isinstance(fmt, IntegerFormat)
    code, flags = _round(steps, replace(plan.element, destination=S16), chance)
    whole = int(decode(code, S16).signed) + offset
    return Result(fit(whole, fmt, True), flags if fmt.min <= whole <= fmt.max else OVERFLOW)


def _round(value: Value, conversion: Conversion, chance: Fraction | None) -> Result:
    if chance is None:
        return convert_value(value, conversion, _code(value))
    return round_stochastically(value, conversion, chance)


def _step(value: Value, plan: ScaledConversion) -> Value:
    return rounded_to(rounded_to(value, FP32), plan.step_format)


def _at_most(value: Value, fmt: BinaryFormat) -> Value:
    is_beyond = value.kind is Kind.INFINITE or value.magnitude > fmt.max
    return finite(Fraction(fmt.max)) if is_beyond else value


def _code(value: Value) -> int:
    return to_float(value, FP32, Rounding.RNE, False, PTO).code
