"""Sums along an axis, in a stated order."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast.array import Array, stored_codes
from tilecast.control import RoundingLike
from tilecast.engine import Kernel, run
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.catalog import FP32
from tilecast.kernels.convert import conversion_kernel
from tilecast.kernels.sums import UNROLLED, chain_kernel, exact_kernel, run_shape
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import deliver, valid_codes
from tilecast.ops.operands import is_untyped, same_format
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, Option
from tilecast.plans.sums import Adder, Order, Summation, get_order, resolve_sum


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


ORDER = Option(
    "order", get_order, "sequential", f"The order of a sum: {', '.join(Order)}.", "ORDER"
)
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
            neighbours. "exact" rounds only the true sum. "lane-by-lane" adds vectors of 256 bytes
            in turn and then their lanes as a tree, as Ascend C's SoftMax does. The orders of
            `ascend.row_sum` and `ascend.col_sum` have names too, such as "950-row".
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


# A pass is one run of a kernel over the terms of many sums at once.


_LONGEST_VECTOR = 128
_LARGE = 1 << 16  # terms; fewer may run in NumPy, where several narrow passes are faster


class Terms(NamedTuple):
    """The terms of many sums, on three axes. The middle axis is the one that is summed."""

    codes: Codes
    format: Format

    @property
    def length(self) -> int:
        return int(self.codes.shape[1])

    @property
    def are_many_rows(self) -> bool:
        """Whether there are enough rows to fill the CPU's lanes, so that each lane sums one row."""
        before, _, after = self.codes.shape
        return bool(after == 1 and before >= 16 and self.codes.size >= _LARGE)

    def part(self, start: int, stop: int | None = None) -> "Terms":
        return Terms(self.codes[:, start:stop], self.format)

    def split(self, size: int) -> tuple["Terms", "Terms"]:
        """Splits the terms into the whole runs of `size`, and what is left over."""
        whole = self.length - self.length % size
        return self.part(0, whole), self.part(whole)

    def in_vectors(self, lanes: int) -> "Terms":
        """Treats each run of `lanes` terms as one vector, to be added lane by lane."""
        before, length, after = self.codes.shape
        return Terms(self.codes.reshape(before, length // lanes, lanes * after), self.format)

    def in_lanes(self, lanes: int) -> "Terms":
        """The reverse of `in_vectors`."""
        before, length, after = self.codes.shape
        return Terms(self.codes.reshape(before, length * lanes, after // lanes), self.format)


class Passes:
    """Runs kernels over terms, and collects their flags.

    Each pass gives new terms in the adder's format.
    """

    def __init__(self, adder: Adder, before: int, after: int, element_flags: bool) -> None:
        self.adder, self.flags = adder, 0
        self.each = np.zeros((before, after), np.uint8) if element_flags else None

    def chain(self, terms: Terms, start: Terms | int, width: int = 1) -> Terms:
        """Adds to `start`, in turn, the tree of each `width` terms and each term left over."""
        before, length, after = terms.codes.shape
        total = start if isinstance(start, int) else self.converted(start).codes[:, 0]
        # Where neighbours in the sum are neighbours in memory, several are loaded at once.
        is_long_row = after == 1 and length >= 4 * UNROLLED
        sizes = (max(width, UNROLLED), width, 1) if is_long_row else (width, 1)
        for size in sizes:
            if terms.length >= size:
                whole, terms = terms.split(size)
                runs = whole.codes.swapaxes(0, 1).reshape(-1, *run_shape(size), before, after)
                kernel = self._kernel(terms, size, min(size, width))
                total = self._run(kernel, runs, total)
        assert not isinstance(total, int)
        return Terms(total[:, None], self.adder.format)

    def trees(self, terms: Terms, width: int, pad: int = 0) -> Terms:
        """Sums each `width` terms, a power of two, as a balanced tree.

        `pad` fills up the last tree.
        """
        while width > 1:
            size = min(width, _widest(terms))
            whole, rest = terms.split(size)
            parts = [whole] if whole.length else []
            if rest.length:
                parts.append(self.padded(rest, size, pad))
            sums = [self._trees(part, size) for part in parts]
            joined = np.concatenate(sums, axis=1) if len(sums) > 1 else sums[0]
            terms, width = Terms(joined, self.adder.format), width // size
        return terms

    def exactly(self, terms: Terms) -> Terms:
        total = self._run(exact_kernel(terms.format, self.adder), terms.codes.swapaxes(0, 1), 0)
        return Terms(total[:, None], self.adder.format)

    def add_to(self, sums: Terms, place: int, term: Terms) -> None:
        sums.codes[:, place] = self.chain(term, sums.part(place, place + 1)).codes[:, 0]

    def padded(self, terms: Terms, length: int, pad: int = 0) -> Terms:
        """Returns a copy in the adder's format, filled up with `pad` to `length` terms."""
        before, given, after = terms.codes.shape
        codes = np.full((before, length, after), pad, self.adder.format.code_dtype)
        codes[:, :given] = self.converted(terms).codes
        return Terms(codes, self.adder.format)

    def converted(self, terms: Terms, fmt: Format | None = None) -> Terms:
        """Converts the terms to `fmt`, by default the adder's.

        The result may be the terms themselves.
        """
        fmt = fmt or self.adder.format
        if terms.format == fmt:
            return terms
        kernel = conversion_kernel(self.adder.conversion(terms.format, fmt))
        return Terms(self._run(kernel, terms.codes), fmt)

    def _trees(self, terms: Terms, size: int) -> Codes:
        before, length, after = terms.codes.shape
        runs = terms.codes.reshape(before, length // size, size, after).transpose(2, 0, 1, 3)
        runs = runs.reshape(1, *run_shape(size), *runs.shape[1:])
        return self._run(self._kernel(terms, size, size), runs, self.adder.identity)

    def _kernel(self, terms: Terms, run: int, width: int) -> Kernel:
        return chain_kernel(terms.format, self.adder, run, width, terms.codes.shape[2] >= 64)

    def _run(self, kernel: Kernel, codes: Codes, *others: Codes | int) -> Codes:
        """The result has the shape of `codes` without the axes that the kernel folds."""
        shape = codes.shape[len(getattr(kernel.inputs[0], "lengths", ())) :]
        result = np.empty(shape, f"u{kernel.outputs[0].bits // 8}")
        raised = None if self.each is None else np.empty(shape, np.uint8)
        self.flags |= run(kernel, [codes, *others], [result], raised)
        if self.each is not None and raised is not None:
            before, after = self.each.shape
            self.each |= np.bitwise_or.reduce(raised.reshape(before, -1, after), axis=1)
        return result


def _widest(terms: Terms) -> int:
    """How many terms a lane should take in one pass. Too many far apart would defeat the cache."""
    if terms.codes.shape[2] > _LONGEST_VECTOR or terms.codes.size < _LARGE:
        return UNROLLED
    if terms.are_many_rows:
        return max(_LONGEST_VECTOR, 1 << (terms.length.bit_length() - 1))
    return _LONGEST_VECTOR


# Each order is built from passes. exact/sums.py has the rules and sources.


_BLOCK = 8  # FP32 lanes in 32 bytes


def add_up(passes: Passes, terms: Terms, order: Order, lanes: int) -> Terms:
    """Sums one or more terms in `order`. The devices' orders work on vectors of `lanes` terms."""
    match order:
        case _ if terms.format.is_integer:  # wrapping makes all orders agree
            return passes.chain(terms, 0)
        case Order.EXACT:
            return passes.exactly(terms)
        case Order.SEQUENTIAL:
            return passes.chain(terms, 0)
        case Order.PAIRWISE:
            width = max(1 << (terms.length - 1).bit_length(), 2)
            return passes.trees(terms, width, passes.adder.identity)
        case Order.LANE_BY_LANE:
            return passes.trees(_sums_of_lanes(passes, terms, lanes), lanes)
        case Order.ROW_950:
            return _vector_by_vector(passes, terms, lanes)
        case Order.COLUMN_950 | Order.COLUMN_A2:
            width = 2 if order is Order.COLUMN_950 else 1
            return passes.chain(terms.part(1), terms.part(0, 1), width)
        case Order.BINARY_950 if terms.length == 1:
            return passes.chain(terms, 0)
        case Order.BINARY_950 | Order.BINARY_A2:
            return _paired_down(passes, terms, to_first=order is Order.BINARY_A2)
        case Order.ROW_A2:
            return passes.trees(_in_one_vector(passes, terms, lanes), lanes)
    assert order is Order.SPECIAL_A2
    blocks = passes.trees(terms, _BLOCK**2 if terms.length >= 512 else _BLOCK)
    block = _paired_down(passes, blocks.in_vectors(_BLOCK))
    return passes.trees(block.in_lanes(_BLOCK), _BLOCK)


def _sums_of_lanes(passes: Passes, terms: Terms, lanes: int) -> Terms:
    whole, tail = terms.split(lanes)
    total = passes.chain(whole.in_vectors(lanes), 0) if whole.length else None
    if total is None or tail.length:
        total = passes.chain(passes.padded(tail, lanes).in_vectors(lanes), total or 0)
    return total.in_lanes(lanes)


def _vector_by_vector(passes: Passes, terms: Terms, lanes: int) -> Terms:
    whole, tail = terms.split(lanes)
    if not (whole.length and terms.are_many_rows):
        return passes.chain(passes.trees(terms, lanes), 0)
    total = passes.chain(whole, 0, lanes)
    return passes.chain(passes.padded(tail, lanes), total, lanes) if tail.length else total


def _in_one_vector(passes: Passes, terms: Terms, lanes: int) -> Terms:
    if terms.length <= lanes:
        return terms
    whole, tail = terms.split(lanes)
    vectors = whole.in_vectors(lanes)
    if vectors.length == 1:
        vectors = passes.padded(vectors, 1)
    elif tail.length or vectors.length % 2:  # otherwise the first round needs no special care
        vectors = _paired(passes, vectors, 2, to_first=True)
    if tail.length:
        leading = vectors.in_lanes(lanes).part(0, tail.length)
        passes.add_to(leading.in_vectors(tail.length), 0, tail.in_vectors(tail.length))
    return _paired_down(passes, vectors).in_lanes(lanes)


def _paired_down(passes: Passes, terms: Terms, to_first: bool = False) -> Terms:
    """Adds neighbouring terms, round after round, until one is left."""
    while terms.length > 1:
        # Rounds that leave nothing over are done together.
        width = max(terms.length & -terms.length, 2)
        terms = _paired(passes, terms, width, to_first)
    return passes.converted(terms)


def _paired(passes: Passes, terms: Terms, width: int, to_first: bool) -> Terms:
    """Adds each `width` neighbours. A term that is left over joins the first sum or the last."""
    whole, leftover = terms.split(width)
    sums = passes.trees(whole, width)
    if leftover.length:
        passes.add_to(sums, 0 if to_first else sums.length - 1, leftover)
    return sums
