"""The casebook of a block's scale, which is a reduction of its elements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, Format
from tilecast.formats.blocks import Family
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.golden.blocks.inputs import block_inputs
from tilecast.golden.elements import largest_along_rows
from tilecast.golden.job import Casebook, Job, run
from tilecast.golden.operations.causes import Cause, Test, always, setting
from tilecast.golden.operations.faults import Step, rounded
from tilecast.golden.operations.streams import Dice
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.creation import asarray
from tilecast.ops.operation import Operation
from tilecast.ops.options import Option
from tilecast.plans.ascend.blocks import MX_ALGORITHMS
from tilecast.plans.blocks import SCALE_RULES, BlockConversion, ScaleRule, resolve_block_conversion

Floats = NDArray[np.float64]
_SCALE_RULE = Option("scale_rule", ScaleRule, None, "How a block's scale is found.", "RULE")


@dataclass(frozen=True)
class _Plan:
    source: Format
    destination: Format
    scale_rule: ScaleRule


@lru_cache(maxsize=32)
def scale_casebook(request: BlockConversion, tensor_scale: float | None) -> Casebook:
    fmt = request.format

    def compute(plan: _Plan, inputs: Sequence[Array], element_flags: bool, out: Any) -> Array:
        source = resolve_block_conversion(plan.source, fmt, None, plan.scale_rule).source
        asked = replace(request, source=source, scale_rule=plan.scale_rule)
        return quantize_blocks(inputs[0], asked, -1, None, tensor_scale).scales[..., 0]

    def edges(job: Job, dice: Dice) -> Codes:
        assert isinstance(job.source, BinaryFormat)
        return block_inputs(job.source, fmt, (job.x.size, job.length), 1, job.length, dice)

    operation = Operation("scale", ("x",), (_SCALE_RULE,), _Plan, None, "", True, compute=compute)
    causes = (*_rules(request), *_OF_TERMS, *_of_the_maximum(request))
    return Casebook(
        operation, edges, causes, lambda job: np.zeros(job.x.shape, bool), ("block's largest",)
    )


def _rules(request: BlockConversion) -> Iterator[Cause]:
    family = request.format.family
    rules = MX_ALGORITHMS.values() if request.device else SCALE_RULES[family]
    # HiF4's rule also decides how its elements are scaled.
    for rule in rules if family is not Family.HIF4 else ():
        yield setting(rule.value, f"the scale rule is {rule}", "rule", scale_rule=rule)


def _values(x: Array) -> Floats:
    return rounded(FP64, x).codes.view(np.float64)


def _from_terms(change: Callable[[Floats], Any]) -> Step:
    def step(job: Job) -> Array:
        with np.errstate(all="ignore"):
            return run(job.with_terms(asarray(np.ascontiguousarray(change(_values(job.rows))))))

    return step


def _from_maximum(change: Callable[[Floats, Job], Any]) -> Step:
    def step(job: Job) -> Array:
        with np.errstate(all="ignore"):
            largest = change(np.abs(_values(largest_along_rows(job.rows))), job)
        return run(job.with_terms(asarray(np.asarray(largest)[..., None])))

    return step


def _shortened(values: Floats, hop: BinaryFormat, whole: Callable[[Floats], Any] = np.rint) -> Any:
    """To the precision of `hop`. Kernels do this on the bits, where it cannot overflow."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(whole(np.ldexp(fractions, hop.precision)), exponents - hop.precision)


def _of_the_maximum(request: BlockConversion) -> Iterator[Cause]:
    fmt = request.format
    top = float(fmt.element.max) * 2.0**fmt.element_exponent

    def cause(name: str, text: str, topic: str, change: Any, applies: Test = always) -> Cause:
        return Cause(name, text, topic, applies, _from_maximum(change))

    def in_hop(hop: BinaryFormat, whole: Any) -> Any:
        return lambda largest, _: _shortened(largest, hop, whole)

    def by_logarithm(hop: BinaryFormat) -> Any:
        def change(largest: Floats, job: Job) -> Any:
            unit = top if job["scale_rule"] is ScaleRule.RCEIL else 1.0
            ratio = largest if unit == 1 else _shortened(largest / unit, hop)
            power = _shortened(np.log2(ratio), hop)
            return np.where(
                power % 1 == 0, np.ldexp(np.float64(unit), power.astype(np.intc)), largest
            )

        return change

    def times(factor: float) -> Any:
        return lambda largest, _: largest * factor

    for hop in (hop for hop in (BF16, FP16) if hop.precision < request.source.precision):
        name, text = f"max-in-{hop.name.lower()}", "the maximum is {} first, to " + hop.name
        yield cause(name, text.format("rounded"), "max", in_hop(hop, np.rint))
        yield cause(f"{name}-rtz", text.format("cut"), "max", in_hop(hop, np.trunc))
    if fmt.family is not Family.MX:
        return
    for hop in (FP32, BF16, FP16):
        text = f"the maximum's logarithm is rounded to {hop}, which can make it whole"
        yield cause(f"log2-in-{hop.name.lower()}", text, "log", by_logarithm(hop), _takes_logarithm)
    text = "the maximum's logarithm is rounded to nearest, and not down"
    yield cause("nearest-log2", text, "log rule", times(2**0.5), _rounds_down)
    yield cause("one-higher", "every exponent is one too high", "bias", times(2))
    yield cause("one-lower", "every exponent is one too low", "bias", times(0.5))
    if (headroom := 2.0 ** np.floor(np.log2(top))) > 2:
        text = "the element type's largest exponent is not subtracted"
        yield cause("no-emax", text, "bias", times(headroom))


def _takes_logarithm(job: Job) -> bool:
    return job["scale_rule"] in (ScaleRule.FLOOR, ScaleRule.CEIL, ScaleRule.RCEIL)


def _rounds_down(job: Job) -> bool:
    return job["scale_rule"] is ScaleRule.FLOOR


def _has_several(job: Job) -> bool:
    return job.length > 1


# fmt: off
_OF_TERMS = (
    Cause("half-block", "the maximum is that of the block's first half", "terms", _has_several,
          _from_terms(lambda x: x[..., : x.shape[-1] // 2])),
    Cause("ignores-nan", "the maximum passes over a NaN", "nan",
          step=_from_terms(lambda x: np.where(np.isnan(x), 0, x))),
    Cause("ignores-infinity", "the maximum passes over an infinity", "infinity",
          step=_from_terms(lambda x: np.where(np.isinf(x), 0, x))),
    Cause("infinity-as-number", "an infinity counts as 2^128", "infinity",
          step=_from_terms(lambda x: np.where(np.isinf(x), np.copysign(2.0**128, x), x))),
    Cause("signed-max", "the maximum is of the values, and not of their magnitudes", "terms",
          _has_several, _from_terms(lambda x: x.max(-1, keepdims=True))),
)
# fmt: on
