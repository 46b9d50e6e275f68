"""Sums along an axis, in a stated order."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast.array import Array, stored_codes
from tilecast.control import RoundingLike
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import FP32
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import deliver, valid_codes
from tilecast.ops.operands import is_untyped, same_format
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, Option
from tilecast.ops.sums.orders import add_up
from tilecast.ops.sums.terms import Passes, Terms
from tilecast.plans.sums import Order, Summation, get_order, resolve_sum


def compute(plan: Summation, inputs: Sequence[Array], element_flags: bool, out: Any) -> Array:
    (x,) = inputs
    axes, shape, fmt = plan.summed_axes(x.shape), plan.result_shape(x.shape), plan.destination
    parts = x.shape[: axes.start], x.shape[axes.start : axes.stop], x.shape[axes.stop :]
    before, length, after = map(math.prod, parts)
    plan.check_length(length)
    passes, codes = (
        Passes(plan.adder, before, after, element_flags),
        np.zeros(shape, fmt.code_dtype),
    )
    if x.size:
        terms = Terms(stored_codes(x).reshape(before, length, after), x.format)
        total = add_up(passes, terms, plan.order, plan.vector_lanes)
        codes[...] = passes.converted(total, fmt).codes.reshape(shape)
    each = None if passes.each is None else passes.each.reshape(shape)
    return deliver(Array(codes, fmt, passes.flags, each), out)


def run_sum(plan: Summation, x: Array, keepdims: bool, element_flags: bool, out: Any) -> Array:
    """Checks the arguments that all public sums have, and computes the sum."""
    valid_codes(x)
    plan = replace(plan, keepdims=True) if get_switch(keepdims, "keepdims") else plan
    return compute(plan, [x], get_switch(element_flags, "element_flags"), out)


def _get_accumulator(name: FormatLike) -> Format | None:
    return None if name is None else get_format(name)


ORDER = Option("order", get_order, "sequential", f"The order of a sum: {', '.join(Order)}.", "ORDER")
ACCUMULATOR = Option(
    "accumulator",
    _get_accumulator,
    None,
    "The type that each step of a sum is rounded to.",
    "TYPE",
    "summed in {}".format,
)
SUM = Operation(  # along the last axis
    "sum",
    ("x",),
    (ORDER, ACCUMULATOR, ROUNDING, SATURATE),
    resolve_sum,
    None,
    "tilecast.exact.sums:sum",
    takes_format=True,
    compute=compute,
    result_shape=Summation.result_shape,
)


def sum(
    x: Values,
    axis: int | None = -1,
    order: str = "sequential",
    *,
    accumulator: FormatLike = None,
    format: FormatLike = None,
    rounding: RoundingLike = "rne",
    saturate: bool = False,
    keepdims: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """The sums along an axis, with the flags of all their steps. Integers wrap.

    Python numbers are rounded to FP32 first. The sum of no terms is +0.

    Args:
        axis: None sums all elements, taken in C order.
        order: "sequential" is PTO's, from +0 by rising index. "pairwise" is a balanced tree of
            neighbours. "exact" rounds only the true sum. The orders of `ascend.row_sum` and
            `ascend.col_sum` have names too, such as "950-row".
        accumulator: The type that each term and each addition is rounded to. By default it is
            that of x, or `format` if that is at least as wide or the order is "exact".
        format: The result's type, by default that of x.
        rounding, saturate: How every step rounds, as for `convert`.
        keepdims: Leave the summed axes in the result, with the length 1.
        element_flags: Also return the flags of each sum.
        out: Where to write, as for `convert`.
    """
    array = same_format({"x": x}, [FP32])[0] if is_untyped(x) else asarray(x)
    plan = SUM.prepare(array.format, format, order, accumulator, rounding, saturate).plan
    if not (type(axis) is int and axis == plan.axis):
        plan = replace(plan, axis=axis)
    return run_sum(plan, array, keepdims, element_flags, out)
