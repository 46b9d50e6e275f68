"""Causes of a block quantization: other blocks, other scales, and scales that are used wrongly.

The cast of the elements has the causes of any conversion.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat
from tilecast.formats.blocks import Family as BlockFamily
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.golden.causes.cause import Cause, Edit, Family, Test, option
from tilecast.golden.limits import (
    LEAST_LIMIT,
    MOST_LIMIT,
    describe_limit,
    likeliest_limits,
    scaled_maxima,
)
from tilecast.ops.blocks.tensor_scale import get_tensor_scale, tensor_scale_of
from tilecast.ops.creation import asarray
from tilecast.plans.blocks import SCALE_RULES, ScaleRule
from tilecast.program.blocks import (
    BlockInput,
    BlockScales,
    BlockStep,
    Multipliers,
    TensorScale,
    UsedTensorScale,
)
from tilecast.program.elements import is_nan, rounded, shortest_decimal
from tilecast.program.products import Floats

_FEW_ULPS = 2.0**-21  # of FP32


def _is_mx(step: BlockStep) -> bool:
    return step.whole.format.family is BlockFamily.MX


def _other_axes(step: BlockInput) -> Iterator[Cause]:
    for axis in range(len(step.whole.shape)):
        name, text = f"axis-{axis}", f"the blocks lie along axis {axis}"
        yield option(name, text, "axis", BlockInput, axis=axis)


def _scale_rules() -> Iterator[Cause]:
    for rule in ScaleRule:
        # A rule of HiF4 also decides the type that the input is read in, and how it is scaled.
        serves = BlockInput if rule in SCALE_RULES[BlockFamily.HIF4] else BlockScales
        yield option(rule.value, f"the scale rule is {rule}", "rule", serves, scale_rule=rule)


def _tensor_scale_of(step: TensorScale, dump: Array) -> list[Cause]:
    scale, own = get_tensor_scale(dump), step.result.reshape(())

    def edit(step: TensorScale) -> TensorScale:
        return step.but(tensor_scale=scale)

    is_inverse = math.isclose(scale.item() * own.item(), 1, rel_tol=_FEW_ULPS)
    relation = "the reciprocal of" if is_inverse else "not"
    text = f"the tensor scale is {shortest_decimal(scale)}, {relation} {shortest_decimal(own)}"
    return [Cause("tensor-scale", text, "tensor-scale", TensorScale, edit=edit, has_options=True)]


def _values(x: Array) -> Floats:
    return rounded(FP64, x).codes.view(np.float64)


def _from_terms(change: Callable[[Floats], Any]) -> Edit:
    def edit(step: BlockScales) -> BlockScales:
        with np.errstate(all="ignore"):
            return step.but(x=asarray(np.ascontiguousarray(change(_values(step.x)))))

    return edit


def _from_maximum(change: Callable[[Floats, BlockScales], Any]) -> Edit:
    def edit(step: BlockScales) -> BlockScales:
        with np.errstate(all="ignore"):
            largest = change(np.abs(_values(step.element_inputs[0])), step)
        return step.but(x=asarray(np.asarray(largest)[..., None]))

    return edit


def _shortened(values: Floats, hop: BinaryFormat, whole: Callable[[Floats], Any] = np.rint) -> Any:
    """Rounds to the precision of `hop`. Kernels do this on the bits, where it cannot overflow."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(whole(np.ldexp(fractions, hop.precision)), exponents - hop.precision)


def _largest_element(step: BlockStep) -> float:
    fmt = step.whole.format
    return float(fmt.element.max * 2.0**fmt.element_exponent)


def _headroom(step: BlockStep) -> float:
    return float(2.0 ** np.floor(np.log2(_largest_element(step))))


def _of_maximum(name: str, text: str, replaces: str, when: Test, change: Any) -> Cause:
    return Cause(name, text, replaces, BlockScales, when, edit=_from_maximum(change))


def _narrowed_maximum(hop: BinaryFormat) -> Iterator[Cause]:
    def narrows(step: BlockScales) -> bool:
        return hop.precision < step.request().source.precision

    name = f"max-in-{hop.name.lower()}"
    # fmt: off
    yield _of_maximum(name, f"the maximum is rounded first, to {hop}", "max", narrows,
                      lambda largest, _: _shortened(largest, hop))
    yield _of_maximum(f"{name}-rtz", f"the maximum is cut first, to {hop}", "max", narrows,
                      lambda largest, _: _shortened(largest, hop, np.trunc))
    # fmt: on


def _narrowed_logarithm(hop: BinaryFormat) -> Cause:
    def change(largest: Floats, step: BlockScales) -> Any:
        unit = _largest_element(step) if step["scale_rule"] is ScaleRule.RCEIL else 1.0
        ratio = largest if unit == 1 else _shortened(largest / unit, hop)
        power = _shortened(np.log2(ratio), hop)
        return np.where(power % 1 == 0, np.ldexp(np.float64(unit), power.astype(np.intc)), largest)

    def takes_logarithm(step: BlockScales) -> bool:
        rules = ScaleRule.FLOOR, ScaleRule.CEIL, ScaleRule.RCEIL
        return _is_mx(step) and step["scale_rule"] in rules

    text = f"the maximum's logarithm is rounded to {hop}, which can make it whole"
    return _of_maximum(f"log2-in-{hop.name.lower()}", text, "log", takes_logarithm, change)


def _step_at(limit: float, is_above: bool) -> Cause:
    """The rule that takes the least scale under which the maximum stays below, or at, `limit`."""

    def change(largest: Floats, step: BlockScales) -> Any:
        return largest / (np.nextafter(limit, np.inf) if is_above else limit) * 2 * _headroom(step)

    def edit(step: BlockScales) -> BlockScales:
        edited: BlockScales = _from_maximum(change)(step)
        return edited.but(scale_rule=ScaleRule.FLOOR)

    name = f"step-{'above' if is_above else 'at'}={limit!r}".removesuffix(".0")
    text = describe_limit(limit, is_above)
    return Cause(name, text, "rule max log bias", BlockScales, _is_mx, edit=edit, is_rare=True)


def _parse_step(name: str) -> Cause | None:
    kind, _, number = name.partition("=")
    if kind not in ("step-at", "step-above"):
        return None
    with suppress(ValueError):
        if LEAST_LIMIT <= float(number) <= MOST_LIMIT:
            return _step_at(float(number), kind == "step-above")
    raise ArgumentError(f"{kind} takes a number from 2^-64 to 2^64, as in scales:{kind}=448")


def _fitted_step(step: BlockScales, dump: Array) -> list[Cause]:
    if not _is_mx(step):
        return []
    if not (scaled := scaled_maxima(np.abs(_values(step.element_inputs[0])), dump)).size:
        return []
    limits = likeliest_limits(scaled)
    cause = _step_at(limits.roundest, limits.is_above)
    return [replace(cause, text=str(limits), choices=scaled.size)]


def _has_several_terms(step: BlockScales) -> bool:
    return step.length > 1


def _nan_scale_as_number(step: Multipliers) -> Array:
    multiplier = 2.0 ** (-128 - step.whole.format.element_exponent)
    return asarray(np.where(is_nan(step.x.codes, step.source), multiplier, _values(step.result)))


def _lowest_scale_zero(step: Multipliers) -> Array:
    return asarray(np.where(step.x.codes == 0, 0.0, _values(step.result)))


# fmt: off
CAUSES: tuple[Cause | Family, ...] = (
    Family(BlockInput, _other_axes),
    *(option(f"block-size-{size}", f"a block has {size} elements", "block-size", BlockInput,
             block_size=size)
      for size in (16, 32, 64, 128)),
    option("950", "infinities and NaNs are treated as by the 950's TQUANT", "device", BlockInput,
           lambda step: step["device"] is None, device="950", is_rare=True),
    Family(TensorScale, lambda step: (), _tensor_scale_of),
    Cause("stored-tensor-scale-only", "the blocks were quantized under the right tensor scale",
          "used", UsedTensorScale, compute=lambda step: tensor_scale_of(step.inputs[1:])),
    *_scale_rules(),
    Cause("half-block", "the maximum is that of the block's first half", "terms", BlockScales,
          _has_several_terms, edit=_from_terms(lambda x: x[..., : x.shape[-1] // 2])),
    Cause("ignores-nan", "the maximum passes over a NaN", "nan", BlockScales,
          edit=_from_terms(lambda x: np.where(np.isnan(x), 0, x))),
    Cause("ignores-infinity", "the maximum passes over an infinity", "infinity", BlockScales,
          edit=_from_terms(lambda x: np.where(np.isinf(x), 0, x))),
    Cause("infinity-as-number", "an infinity counts as 2^128", "infinity", BlockScales,
          edit=_from_terms(lambda x: np.where(np.isinf(x), np.copysign(2.0**128, x), x))),
    Cause("signed-max", "the maximum is of the values, and not of their magnitudes", "terms",
          BlockScales, _has_several_terms, edit=_from_terms(lambda x: x.max(-1, keepdims=True))),
    *(cause for hop in (BF16, FP16) for cause in _narrowed_maximum(hop)),
    *map(_narrowed_logarithm, (FP32, BF16, FP16)),
    _of_maximum("nearest-log2", "the maximum's logarithm is rounded to nearest, and not down",
                "log rule", lambda step: step["scale_rule"] is ScaleRule.FLOOR,
                lambda largest, _: largest * 2**0.5),
    _of_maximum("one-higher", "every exponent is one too high", "bias", _is_mx,
                lambda largest, _: largest * 2),
    _of_maximum("one-lower", "every exponent is one too low", "bias", _is_mx,
                lambda largest, _: largest * 0.5),
    _of_maximum("no-emax", "the element type's largest exponent is not subtracted", "bias",
                lambda step: _is_mx(step) and _headroom(step) > 2,
                lambda largest, step: largest * _headroom(step)),
    Family(BlockScales, lambda step: [_step_at(_largest_element(step), x) for x in (False, True)],
           _fitted_step, _parse_step, is_rare=True),
    Cause("stored-scale-only", "only the stored scales are wrong, and not those that are used",
          "scales", Multipliers, edit=lambda step: step.but(x=step.right_scales())),
    Cause("nan-scale-as-number", "under the scale FF, elements are divided by 2^128", "nan",
          Multipliers, _is_mx, _nan_scale_as_number),
    Cause("lowest-scale-zero", "under the scale 00, elements are multiplied by zero", "lowest",
          Multipliers, _is_mx, _lowest_scale_zero),
    Cause("lowest-scale-doubled", "under the scale 00, elements are divided by 2^-126", "lowest",
          Multipliers, _is_mx,
          edit=lambda step: step.but(x=Array(np.maximum(step.x.codes, 1), step.source))),
)
# fmt: on
