"""Causes that round more often: a hop through another type, or one operation done as two."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.formats import Format
from tilecast.formats.catalog import FP16, FP32, FP64
from tilecast.golden.causes.cause import Cause, Compute, Test
from tilecast.ops.arithmetic import add, multiply
from tilecast.ops.convert import convert
from tilecast.ops.functions import RECIPROCAL, SQRT
from tilecast.ops.operation import Operation
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.vector import ESTIMATED
from tilecast.program.elements import HOPS, RNE, RTZ, flushed, rounded
from tilecast.program.elementwise import Arithmetic, Conversion, Division
from tilecast.program.fixpipe import Fixpipe
from tilecast.program.products import Product
from tilecast.program.quantization import Quantization
from tilecast.program.steps import Step
from tilecast.program.sums import Sum

# A kernel that ends with a plain cast has none of the idioms of a hand-written rounding.
_PLAIN_CAST = "ties carry"


def _via(hop: Format) -> Compute:
    return lambda step: step.finish(step.held_in(hop))


def _hops(hop: Format) -> Iterator[Cause]:
    def may_pass(step: Step) -> bool:
        return step.may_pass_through(hop)

    def truncated(step: Conversion) -> Array:
        return step.finish(step.held_in(hop, RTZ))

    def alike(step: Conversion) -> Array:
        mode = step.rounding if step.has_plain_mode else RNE
        return step.finish(step.held_in(hop, mode, step["saturate"]))

    def product_in(step: Quantization) -> Array:
        return step.from_product(rounded(hop, step.product()))

    name, text = f"via-{hop.name.lower()}", f"a hop through {hop}"
    # fmt: off
    yield Cause(name, f"{text}: two roundings", "hop", (Conversion, Quantization), may_pass,
                _via(hop))
    yield Cause(name, f"{text}: two roundings", "hop", (Arithmetic, Fixpipe, Sum, Product),
                may_pass, _via(hop), excludes=_PLAIN_CAST)
    yield Cause(f"{name}-rtz", f"{text} that truncates", "hop", Conversion, may_pass, truncated)
    yield Cause(f"{name}-alike", f"{text} that rounds and saturates as the last step does", "hop",
                Conversion, may_pass, alike, excludes="ties")
    yield Cause(f"product-in-{hop.name.lower()}",
                f"the product is rounded to {hop} before the zero point is added", "hop",
                Quantization, lambda step: may_pass(step) and step.offsets.any(), product_in)
    # fmt: on


def _may_be_in_fp16(step: Arithmetic | Quantization) -> bool:
    if isinstance(step, Quantization):
        return step.has_general_parameters
    # The exact algos of Div are for FP32 alone.
    return step.is_in_floats and step.source == FP32 and (step.algo is None or step.max_ulp > 0)


def _all_in_fp16(step: Arithmetic | Quantization) -> Array:
    if isinstance(step, Quantization):
        return step.finish(step.held_in(FP16, FP16))
    return rounded(FP32, step.computed_in(FP16).result)


def _times_reciprocal(step: Division) -> Array:
    ones = Array(np.broadcast_to(convert(1, step.source).codes, step.shape), step.source)
    result = multiply(step.x, step.but(x=ones).result, rounding=step.rounding)
    return flushed(result) if step["flush_subnormals"] else result


def _unfused(step: Arithmetic) -> Array:
    a, b, c = step.inputs
    options = {"rounding": step.rounding, "flush_subnormals": step["flush_subnormals"]}
    return add(multiply(a, b, **options), c, **options)


def _in_two_steps(first: Operation, second: Operation) -> Compute:
    def compute(step: Arithmetic) -> Array:
        options = step.rounding, step["flush_subnormals"] or bool(step.settings.get("ftz"))
        return second([first(step.inputs, None, options)], None, options)

    return compute


def _may_be_estimated(step: Arithmetic) -> bool:
    is_offered = step.records.name in ESTIMATED and step.source in (FP32, FP16)
    return is_offered and not step.settings.get("estimate")


def _estimated(step: Arithmetic) -> Arithmetic:
    """The same call on A2/A3. It is a quirk of a step that has no device."""
    kept = {"ftz": step["flush_subnormals"], "high_precision": False, "saturate": False}
    settings = {**kept, **step.settings, "estimate": True, "device": Device.A2_A3}
    return replace(step, settings=settings)


def _times_estimate(step: Division) -> Array:
    from tilecast.ascend.vector import reciprocal

    flushes = step["flush_subnormals"]
    estimate = reciprocal(step.inputs[1], ftz=flushes, estimate=True, device="a2")
    return multiply(step.x, estimate, rounding=step.rounding, flush_subnormals=flushes)


def _is(operation: str) -> Test:
    return lambda step: step.records.name == operation and not step.source.is_integer


# fmt: off
CAUSES = (
    *(cause for hop in HOPS for cause in _hops(hop)),
    Cause("via-fp64", f"a hop through {FP64}: two roundings", "hop", Conversion,
          lambda step: step.source.is_integer and step.source.bits == 64, _via(FP64), is_rare=True),
    Cause("all-in-fp16", "inputs and arithmetic are all in FP16", "hop inputs",
          (Arithmetic, Quantization), _may_be_in_fp16, _all_in_fp16),
    Cause("times-reciprocal", "it multiplies by a rounded 1 / divisor", "operands", Division,
          _is("divide"), _times_reciprocal, excludes=_PLAIN_CAST),
    Cause("unfused", "the product is rounded before it is added", "operands", Arithmetic,
          _is("fma"), _unfused, excludes=_PLAIN_CAST),
    Cause("estimate", "it uses the 8-bit estimate of A2/A3's Reciprocal or Rsqrt", "operands hop",
          Arithmetic, _may_be_estimated, edit=_estimated, has_options=True, excludes=_PLAIN_CAST),
    Cause("times-estimate", "it multiplies by the 8-bit estimate of A2/A3's Reciprocal",
          "operands hop", Division, lambda step: step.source in (FP32, FP16), _times_estimate,
          excludes=f"{_PLAIN_CAST} inputs"),
    Cause("root-first", "it divides 1 by the rounded root", "operands", Arithmetic,
          _is("rsqrt"), _in_two_steps(SQRT, RECIPROCAL), excludes=_PLAIN_CAST),
    Cause("root-last", "it takes the root of a rounded 1 / x", "operands", Arithmetic,
          _is("rsqrt"), _in_two_steps(RECIPROCAL, SQRT), excludes=_PLAIN_CAST),
)
# fmt: on
