"""Sums along an axis, in a stated order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast.array import Array, stored_codes
from tilecast.control import RoundingLike
from tilecast.engine import Kernel, Run, run
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.catalog import FP32
from tilecast.kernels.convert import conversion_kernel
from tilecast.kernels.sums import UNROLLED, chain_kernel, copy_kernel, exact_kernel, run_shape
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import deliver, valid_codes
from tilecast.ops.operands import is_untyped, same_format
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, Option
from tilecast.ops.prepared import Call, PreparedCall
from tilecast.plans.sums import Adder, Order, Summation, get_order, resolve_sum


def compute(plan: Summation, inputs: Sequence[Array], element_flags: bool, out: Any) -> Array:
    return deliver(_summed(plan, inputs[0], element_flags)[0], out)


def bind_sum(
    plan: Summation, x: Array, keepdims: bool, element_flags: bool, out: Any
) -> Call | Array:
    """Checks the arguments that all public sums have, and computes the sum."""
    codes = valid_codes(x)
    plan = replace(plan, keepdims=True) if get_switch(keepdims, "keepdims") else plan
    result, runs = _summed(plan, x, each := get_switch(element_flags, "element_flags"))
    if each or out is not None or not runs:
        return deliver(result, out)
    return Call(runs[-1].kernel, [codes], result.format, False, None, 1, (result, runs))


def _summed(plan: Summation, x: Array, element_flags: bool) -> tuple[Array, list[Run]]:
    axes, shape, fmt = plan.summed_axes(x.shape), plan.result_shape(x.shape), plan.destination
    parts = x.shape[: axes.start], x.shape[axes.start : axes.stop], x.shape[axes.stop :]
    before, length, after = map(math.prod, parts)
    plan.check_length(length)
    passes = Passes(plan.adder, before, after, element_flags)
    if x.size:
        terms = Terms(stored_codes(x).reshape(before, length, after), x.format)
        total = add_up(passes, terms, plan.order, plan.vector_lanes)
        if total.format != fmt or not passes.runs:
            total = passes.copy(total, passes.room(total, 1, fmt))
        codes = np.ascontiguousarray(total.codes).reshape(shape)
    else:
        codes = np.zeros(shape, fmt.code_dtype)
    each = None if passes.each is None else passes.each.reshape(shape)
    return Array(codes, fmt, passes.flags, each), passes.runs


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
    options = order, accumulator, rounding, saturate
    return _PREPARED.enter(x, axis, format, *options, keepdims, element_flags, out)


def _bind_arguments(x: Values, axis: int | None, format: FormatLike, *rest: Any) -> Call | Array:
    array = same_format({"x": x}, [FP32])[0] if is_untyped(x) else asarray(x)
    plan = SUM.prepare(array.format, format, *rest[:4]).plan
    if not (type(axis) is int and axis == plan.axis):
        plan = replace(plan, axis=axis)
    return bind_sum(plan, array, *rest[4:])


_PREPARED = PreparedCall(_bind_arguments)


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

    @property
    def has_adjacent_rows(self) -> bool:
        return len(self.codes) > 1 and self.codes.strides[0] == self.codes.itemsize

    def are_best_by_rows(self, size: int) -> bool:
        """Whether a pass over runs of `size` terms should give each lane a row of its own.

        With short runs, that would read a large array from memory several times.
        """
        before, _, after = self.codes.shape
        suits_cache = size >= 4 * UNROLLED or self.codes.size < _LARGE
        return self.has_adjacent_rows or bool(after == 1 and before >= 16 and suits_cache)

    def part(self, start: int, stop: int | None = None) -> "Terms":
        return Terms(self.codes[:, start:stop], self.format)

    def split(self, size: int) -> tuple["Terms", "Terms"]:
        """Splits the terms into the whole runs of `size`, and what is left over."""
        whole = self.length - self.length % size
        return self.part(0, whole), self.part(whole)

    @property
    def trees_in_a_pass(self) -> int:
        """How many trees to add to these sums at once. Only many sums repay the extra kernels."""
        return 4 if self.codes.size >= _LARGE // UNROLLED else 1

    def in_runs(self, size: int) -> Codes:
        """Returns the steps of a kernel that takes `size` terms at a time."""
        before, _, after = self.codes.shape
        return self.codes.swapaxes(0, 1).reshape(-1, *run_shape(size), before, 1, after)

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

    Each pass gives new terms in the adder's format. Only kernels move codes, so the native entry
    can repeat a sum from its `runs`.
    """

    def __init__(self, adder: Adder, before: int, after: int, element_flags: bool) -> None:
        self.adder, self.flags = adder, 0
        self.runs: list[Run] = []
        self.each = np.zeros((before, after), np.uint8) if element_flags else None

    def chain(
        self, terms: Terms, start: Terms | int, width: int = 1, into: Terms | None = None
    ) -> Terms:
        """Adds to `start`, in turn, the tree of each `width` terms and each term left over."""
        _, length, after = terms.codes.shape
        total = start if isinstance(start, int) else self.converted(start)
        into = into or self.room(terms, 1)
        # Where neighbours in the sum are neighbours in memory, several are loaded at once.
        is_long_row = after == 1 and length >= 4 * UNROLLED
        sizes = (max(width, UNROLLED), width, 1) if is_long_row else (width, 1)
        for size in sizes:
            if terms.length >= size:
                whole, terms = terms.split(size)
                kernel = self._kernel(terms, (size,), min(size, width))
                first = total if isinstance(total, int) else total.codes
                self._run(kernel, [first, whole.in_runs(size)], into)
                total = into
        assert not isinstance(total, int)
        return total

    def trees(self, terms: Terms, width: int, pad: int = 0) -> Terms:
        """Sums each `width` terms, a power of two, as a balanced tree.

        `pad`, a zero, fills up the last tree.
        """
        while width > 1:
            size = min(width, _widest(terms))
            whole, rest = terms.split(size)
            before, _, after = terms.codes.shape
            count = whole.length // size
            sums = self.room(terms, count + bool(rest.length), by_rows=terms.are_best_by_rows(size))
            if count:
                runs = whole.codes.reshape(before, count, size, after).transpose(2, 0, 1, 3)
                runs = runs.reshape(1, *run_shape(size), before, count, after)
                kernel = self._kernel(terms, (size,), size)
                self._run(kernel, [self.adder.identity, runs], sums.part(0, count))
            self._last_tree(rest, pad, sums.part(count))
            terms, width = sums, width // size
        return terms

    def _last_tree(self, terms: Terms, pad: int, into: Terms) -> None:
        """Sums a tree that is not full: its whole subtrees join the padding, the smallest first."""
        total: Terms | int = pad
        while terms.length:
            size = terms.length & -terms.length
            total = self.chain(terms.part(-size), total, size, into)
            terms = terms.part(0, -size)

    def exactly(self, terms: Terms) -> Terms:
        steps, total = terms.codes.swapaxes(0, 1)[:, :, None], self.room(terms, 1)
        whole = terms.length - terms.length % UNROLLED
        runs = steps[:whole].reshape(-1, UNROLLED, *total.codes.shape)
        self._run(exact_kernel(terms.format, self.adder), [steps, runs, steps[whole:], 0], total)
        return total

    def tree(self, terms: Terms, *parts: Terms) -> Terms:
        """Returns, in new memory, the balanced tree of the terms plus that of each part in turn."""
        if terms.length == 1:
            return self.add_trees(self.copy(terms, self.room(terms, 1)), *parts)
        if terms.length > _widest(terms):
            return self.add_trees(self.trees(terms, terms.length), *parts)
        into = self.room(terms, 1, by_rows=terms.are_best_by_rows(terms.length))
        return self._add_trees(self.adder.identity, (terms, *parts), into)

    def add_trees(self, total: Terms, *parts: Terms, last: Sequence[Terms] = ()) -> Terms:
        """Adds to `total`, in place, the balanced tree of each part that is not empty.

        Then it adds `tree(*last)`, if there are such parts. The first must have two terms or more.
        """
        every = *parts, *last
        if last and (len(every) > total.trees_in_a_pass or any(x.length > UNROLLED for x in every)):
            return self.add_trees(total, *parts, self.tree(*last))
        return self._add_trees(total.codes, every, total, len(last))

    def _add_trees(
        self, start: Codes | int, parts: Sequence[Terms], into: Terms, aside: int = 0
    ) -> Terms:
        trees = [self.tree(x) if x.length > _widest(x) else x for x in parts if x.length]
        at_once = into.trees_in_a_pass
        for _, group in groupby(trees, lambda x: x.format):
            alike = list(group)
            while some := alike[:at_once]:
                lengths = tuple(x.length for x in some)
                kernel = self._kernel(some[0], lengths, max(lengths), aside)
                self._run(kernel, [start, *(x.in_runs(x.length) for x in some)], into)
                start, alike = into.codes, alike[at_once:]
        return into

    def converted(self, terms: Terms) -> Terms:
        """Converts the terms to the adder's format. The result may be the terms themselves."""
        if terms.format == self.adder.format:
            return terms
        return self.copy(terms, self.room(terms, terms.length))

    def copy(self, terms: Terms, into: Terms) -> Terms:
        if terms.format == into.format:
            kernel = copy_kernel(terms.format)
        else:
            kernel = conversion_kernel(self.adder.conversion(terms.format, into.format))
        self._run(kernel, [terms.codes], into)
        return into

    def room(
        self, like: Terms, length: int, fmt: Format | None = None, by_rows: bool = False
    ) -> Terms:
        """Returns memory for `length` terms of each sum. `by_rows` makes the rows adjacent."""
        (before, _, after), fmt = like.codes.shape, fmt or self.adder.format
        if by_rows:
            return Terms(np.empty((length, after, before), fmt.code_dtype).transpose(2, 0, 1), fmt)
        return Terms(np.empty((before, length, after), fmt.code_dtype), fmt)

    def _kernel(self, terms: Terms, runs: tuple[int, ...], width: int, aside: int = 0) -> Kernel:
        is_wide = terms.codes.shape[2] >= 64
        return chain_kernel(terms.format, self.adder, runs, width, aside, is_wide)

    def _run(self, kernel: Kernel, inputs: list[Codes | int], into: Terms) -> None:
        """The last three axes of each input are those of `into`."""
        output, rotate = into.codes, partial(np.moveaxis, source=-3, destination=-1)
        raised = each = None if self.each is None else np.empty_like(output, np.uint8)
        if into.has_adjacent_rows:  # lanes run along the last axis
            inputs = [x if isinstance(x, int) else rotate(x) for x in inputs]
            output, raised = rotate(output), None if raised is None else rotate(raised)
        self.flags |= run(kernel, inputs, [output], raised)
        self.runs.append(Run(kernel, inputs, output))
        if self.each is not None and each is not None:
            before, after = self.each.shape
            self.each |= np.bitwise_or.reduce(each.reshape(before, -1, after), axis=1)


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
        case Order.BINARY_950:
            return _paired_to_last(passes, terms)
        case Order.BINARY_A2:
            return _paired_to_first(passes, terms)
        case Order.ROW_A2:
            return passes.trees(_in_one_vector(passes, terms, lanes), lanes)
    assert order is Order.SPECIAL_A2
    blocks = passes.trees(terms, _BLOCK**2 if terms.length >= 512 else _BLOCK)
    block = _paired_to_last(passes, blocks.in_vectors(_BLOCK))
    return passes.trees(block.in_lanes(_BLOCK), _BLOCK)


def _sums_of_lanes(passes: Passes, terms: Terms, lanes: int) -> Terms:
    lanes = min(lanes, terms.length)
    whole, tail = terms.split(lanes)
    total = passes.chain(whole.in_vectors(lanes), 0)
    _add_to_first_lanes(passes, total, lanes, tail)
    return total.in_lanes(lanes)


def _add_to_first_lanes(passes: Passes, vectors: Terms, lanes: int, tail: Terms) -> None:
    if tail.length:
        leading = vectors.part(0, 1).in_lanes(lanes).part(0, tail.length)
        passes.add_trees(leading.in_vectors(tail.length), tail.in_vectors(tail.length))


def _vector_by_vector(passes: Passes, terms: Terms, lanes: int) -> Terms:
    whole, tail = terms.split(lanes)
    if not (whole.length and terms.are_many_rows):
        return passes.chain(passes.trees(terms, lanes), 0)
    total = passes.chain(whole, 0, lanes)
    return passes.chain(passes.trees(tail, lanes), total) if tail.length else total


def _in_one_vector(passes: Passes, terms: Terms, lanes: int) -> Terms:
    """The first round gives what it leaves over to the first sum, and the others to the last."""
    if terms.length <= lanes:
        return terms
    whole, tail = terms.split(lanes)
    paired, odd = whole.in_vectors(lanes).split(2)
    if not (odd.length or tail.length):
        return _paired_to_last(passes, paired).in_lanes(lanes)
    total = passes.tree(paired.part(0, 2), odd) if paired.length else passes.tree(odd)
    _add_to_first_lanes(passes, total, lanes, tail)
    if paired.length > 2:
        *others, first = _trees_from_last(paired, 2)
        sizes = (1 << level for level in range(1, first.length.bit_length() - 1))
        subtrees = (first.part(size, 2 * size) for size in sizes)
        passes.add_trees(total, *subtrees, last=others)
    return total.in_lanes(lanes)


# These orders add neighbours, round after round, until one sum is left. Only the sum at one end
# ever takes a term that is left over, so all that joins that sum is a balanced tree.


def _paired_to_first(passes: Passes, terms: Terms) -> Terms:
    size = terms.length & -terms.length  # the rounds up to here leave nothing over
    total = passes.tree(terms.part(0, size))
    while terms.length > size:
        terms, left_over = terms.split(2 * size)
        passes.add_trees(total, terms.part(size, 2 * size), left_over)
        size *= 2
    return total


def _paired_to_last(passes: Passes, terms: Terms) -> Terms:
    return passes.tree(*_trees_from_last(terms, terms.length & -terms.length))


def _trees_from_last(terms: Terms, size: int) -> Iterator[Terms]:
    """Yields the last `size` terms, and then the tree that joins their sum in each round."""
    count, stop = terms.length // size, terms.length - size
    yield terms.part(stop)
    while count > 1:
        start = stop - (size << count % 2)  # with an odd count, two sums are paired first
        yield terms.part(start, stop)
        count, size, stop = count // 2, size * 2, start
