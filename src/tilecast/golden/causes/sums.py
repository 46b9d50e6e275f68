"""Causes of a sum: the orders and accumulators that kernels use, and terms that are left out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.golden.causes.cause import Cause, Edit, option
from tilecast.plans.sums import SPECIAL_SHAPES, Order
from tilecast.program.sums import Sum

_ORDERS = {
    Order.SEQUENTIAL: "the terms are added one by one, from +0, as PTO specifies",
    Order.PAIRWISE: "the terms are added in a balanced tree of neighbours",
    Order.EXACT: "only the true sum is rounded",
    Order.ROW_950: "it has the order of the 950's TROWSUM",
    Order.ROW_A2: "it has the order of A2/A3's TROWSUM",
    Order.SPECIAL_A2: "it has the order of A2/A3's TROWSUM for a special shape",
    Order.COLUMN_950: "it has the order of the 950's TCOLSUM",
    Order.COLUMN_A2: "the terms are added one by one, from the first, as in A2/A3's TCOLSUM",
    Order.BINARY_950: "it has the order of the 950's TCOLSUM with isBinary",
    Order.BINARY_A2: "it has the order of A2/A3's TCOLSUM with isBinary",
}


def _rounds(step: Sum) -> bool:
    return step.rounds


def _order(order: Order, text: str) -> Cause:
    def fits(step: Sum) -> bool:
        is_special = step.length in dict(SPECIAL_SHAPES).values()
        return step.rounds and (order is not Order.SPECIAL_A2 or is_special)

    return option(order.value, text, "order", Sum, fits, order=order)


def _rearranged(change: Callable[[Sum], Codes], **settings: Any) -> Edit:
    return lambda step: step.but(x=Array(change(step), step.source), **settings)


def _filled(codes: Codes, multiple: int) -> Codes:
    return np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % multiple)])


def _bit_reversed(step: Sum) -> Codes:
    bits = (step.length - 1).bit_length()
    order = np.arange(1 << bits).reshape((2,) * bits).T.ravel()
    return _filled(step.x.codes, 1 << bits)[..., order]


# fmt: off
OPTIONS = (
    *(_order(order, text) for order, text in _ORDERS.items()),
    *(option(f"summed-in-{fmt.name.lower()}", f"each step is rounded to {fmt}", "accumulator",
             Sum, _rounds, accumulator=fmt)
      for fmt in (FP32, FP16, BF16, FP64)),
)
QUIRKS = (
    Cause("backwards", "the terms are added one by one, from the last", "order", Sum, _rounds,
          edit=_rearranged(lambda step: step.x.codes[..., ::-1], order=Order.SEQUENTIAL)),
    Cause("halves", "the upper half is added to the lower, again and again", "order", Sum, _rounds,
          edit=_rearranged(_bit_reversed, order=Order.PAIRWISE)),
    _order(Order.LANE_BY_LANE, "the vectors are added one by one, and then the lanes in a tree"),
)
# fmt: on
