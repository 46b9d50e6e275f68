"""Edits of sums, maxima and products: too few terms, too many, and a narrow accumulator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.golden.expecting.causes.edit import Kind, Patch, Scope, Test
from tilecast.golden.expecting.causes.reads import ENDS, within
from tilecast.golden.expecting.causes.sample import every, in_window, terms_of, window_of
from tilecast.golden.expecting.causes.values import ROUNDINGS, is_pointwise
from tilecast.ops import sums
from tilecast.program.elements import Indices
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.record import Record, Recorded
from tilecast.program.recorded.rules.moves import Window
from tilecast.program.recorded.rules.roundings import nearest

_TILES = tuple(1 << n for n in range(2, 13))
_DEEPEST = 5  # padding is followed through so many operations before the sum
_FEW_TERMS, _MOST_TILES = 16, 64
_LONGEST = 1 << 16  # of a block, or of the padding
_LEAST_PRODUCTS = 16  # the Cube adds so many products at once
_MOST_PARTS = 1 << 25  # elements of all partial products
_JOINING = {"sum": "add", "matmul": "add", "max": "maximum", "min": "minimum"}


def _axis(x: Recorded, operand: int = 0) -> int:
    """The axis of an operand, counted from the end, along which its last terms lie."""
    return -1 - operand if x.operation == "matmul" else int(x["axes"][-1] - len(x.shape))


def _length(record: Record, x: Recorded) -> int:
    if x.operation not in _JOINING or not x.shape:
        return 0
    return record[x.inputs[0]].shape[_axis(x)]


def _has_terms(record: Record, x: Recorded) -> bool:
    return _length(record, x) > 1


def _tails(record: Record, x: Recorded) -> Iterator[int]:
    length = _length(record, x)
    counts = {1, 2, length // 2, *_TILES, *(length % tile for tile in _TILES)}
    return (n for n in sorted(counts) if 0 < n < length)


def _extras(record: Record, x: Recorded) -> list[int]:
    length = _length(record, x)
    counts = {1, 8, 16, 32, 64, *(-length % tile for tile in _TILES)}
    return [n for n in sorted(counts) if 0 < n <= max(length, _FEW_TERMS)]


def _shortened(patch: Patch, x: Recorded, count: int, mean: str) -> Recorded:
    first, *others = patch.operands(x)
    length, stride = first.shape[_axis(x)], window_of(first.shape).strides[_axis(x)]
    if count >= length:
        raise ArgumentError(f"k-tail={count} is too long, since {x} has only {length:,} terms")
    nothing = {"max": np.float32(-np.inf), "min": np.float32(np.inf)}.get(x.operation, False)

    def sources(at: Indices) -> Indices:
        return np.where(at // stride % length < length - count, at, -1)

    result = patch.again(x, patch.gather(first, sources, other=patch.filler(x, nothing)), *others)
    return _as_mean(patch, result, length, length - count, mean)


def _as_mean(patch: Patch, x: Recorded, length: int, used: int, mean: str) -> Recorded:
    if mean == "golden" or x.destination.is_integer or used < 1:
        return x
    return patch.add("multiply", x, patch.number(length / used, x.destination))


def _lengthened(
    patch: Patch, x: Recorded, count: int, padding: str, of: str, ends: str, mean: str
) -> Recorded:
    @cache
    def beyond(y: Recorded, axis: int, depth: int) -> Recorded:
        if len(y.shape) < -axis or y.shape[axis] == 1:
            return y
        shape = (*y.shape[:axis], count, *y.shape[axis:][1:])
        if y.operation == "widen" or (depth and is_pointwise(y)):
            left = depth - (y.operation not in ROUNDINGS)
            return patch.again(y, *(beyond(z, axis, left) for z in patch.operands(y)), shape=shape)
        if padding == "zeros":
            return patch.spread(patch.filler(y), shape)
        block, (_, strides, start) = y, window_of(y.shape)
        if padding == "memory" and y.operation == "view" and not y["block_changes"]:
            block, (_, strides, start) = patch.operands(y)[0], y["window"]
        if padding == "transposed" and axis == -2:
            *batch, rows, columns = y.shape
            by_columns = Window((*batch, columns, rows), (*strides[:-2], 1, columns))
            block = patch.gather(y, partial(in_window, by_columns), by_columns.shape)
            strides = (*strides[:-2], 1, rows)
        steps = {"first": 0, "last": y.shape[axis] - count}.get(padding, y.shape[axis])
        window = Window(shape, strides, start + steps * strides[axis])
        return within(patch, block, partial(in_window, window), ends, shape)

    operands, depth = patch.operands(x), _DEEPEST if of == "inputs" else 0
    extra = patch.again(x, *(beyond(y, _axis(x, at), depth) for at, y in enumerate(operands)))
    length = operands[0].shape[_axis(x)]
    return _as_mean(patch, patch.add(_JOINING[x.operation], x, extra), length, length + count, mean)


def _running(fmt: BinaryFormat, parts: str, terms: Values) -> Values:
    """Adds along the last axis, and rounds the sum so far after each term."""
    if parts == "rounded":
        return sums.sum(nearest(terms, fmt).astype(np.float32), accumulator=fmt).to_numpy()
    total, (_, least) = np.zeros(terms.shape[:-1]), math.frexp(fmt.smallest_normal)
    for term in np.moveaxis(terms, -1, 0):
        total = total + term
        scale = fmt.precision - np.maximum(np.frexp(total)[1], least)
        total = np.ldexp(np.rint(np.ldexp(total, scale)), -scale)
    return nearest(total, fmt)


def _tree(fmt: BinaryFormat, terms: Values) -> Values:
    rounded = nearest(terms, fmt).astype(np.float32)
    return sums.sum(rounded, order="pairwise", accumulator=fmt).to_numpy()


def _reduce(patch: Patch, x: Recorded, axis: int, operation: str, **settings: object) -> Recorded:
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return patch.add(operation, x, fmt=FP32, shape=shape, axes=(axis,), **settings)


def _in_blocks(patch: Patch, x: Recorded, size: int) -> Recorded:
    """The terms of a sum, in the shape (sums, blocks, size). Zeros fill the last block."""
    (y,) = patch.operands(x)
    firsts, terms = terms_of(y.shape, x["axes"])
    offsets = every(terms)
    count = -(-offsets.size // size)

    def sources(at: Indices) -> Indices:
        row, term = np.divmod(at, count * size)
        return np.where(
            term < offsets.size, in_window(firsts, row) + offsets.take(term, mode="clip"), -1
        )

    return patch.gather(y, sources, (x.size, count, size))


def _summed_in(fmt: BinaryFormat, patch: Patch, x: Recorded, size: int, parts: str) -> Recorded:
    if x.operation == "sum":
        blocks, axis = _reduce(patch, _in_blocks(patch, x, size), 2, "sum"), 1
    else:
        a, b = patch.operands(x)
        (rows, length), columns = a.shape[-2:], b.shape[-1]
        count, axis = -(-length // size), len(x.shape) - 2

        def split(y: Recorded, sides: tuple[int, int], along: int) -> Recorded:
            def sources(at: Indices) -> Indices:
                batch, block, *index = np.unravel_index(at, (y.size, count, *sides))
                index[along] = index[along] + block * size
                found = (batch * y.shape[-2] + index[0]) * y.shape[-1] + index[1]
                return np.where(index[along] < length, found, -1)

            return patch.gather(y, sources, (*y.shape[:-2], count, *sides))

        operands = split(a, (rows, size), 1), split(b, (size, columns), 0)
        blocks = patch.again(x, *operands, shape=(*x.shape[:-2], count, rows, columns))
    total = _reduce(patch, blocks, axis, "fold", function=partial(_running, fmt, parts))
    return patch.gather(total, np.asarray, x.shape)


def in_lanes(
    fmt: BinaryFormat, patch: Patch, x: Recorded, size: int, parts: str, end: str
) -> Recorded:
    running = partial(_running, fmt, parts)
    lanes = _reduce(patch, _in_blocks(patch, x, size), 1, "fold", function=running)
    if end in ("tree", "in-turn"):
        function = partial(_tree, fmt) if end == "tree" else running
        total = _reduce(patch, lanes, 2, "fold", function=function)
    else:
        total = _reduce(patch, lanes, 2, "sum")
        if end == "rounded":
            total = patch.add("widen", patch.add("cast", total, fmt=fmt), fmt=FP32)
    return patch.gather(total, np.asarray, x.shape)


def _block_sizes(record: Record, x: Recorded) -> list[int]:
    length = _length(record, x)
    if x.operation == "sum":
        return [1] if length < _FEW_TERMS else [n for n in (1, *_TILES) if n < 2 * length]
    sizes = (n for n in _TILES if _LEAST_PRODUCTS <= n < length)
    return [n for n in sizes if x.size * length <= n * _MOST_PARTS]


def _accumulators(fmt: BinaryFormat) -> Iterator[Kind]:
    def rounds(*operations: str) -> Test:
        return lambda record, x: (
            x.operation in operations and _has_terms(record, x) and not x.destination.is_integer
        )

    parts = {"exact": "", "rounded": ", and so is what is added"}
    ends = {
        "wide": "in FP32",
        "rounded": f"in FP32, and rounded to {fmt}",
        "tree": f"in a tree, in {fmt}",
        "in-turn": f"one by one, in {fmt}",
    }
    text = f"{{it}} is accumulated in {fmt}"
    # fmt: off
    yield Kind(f"summed-in-{fmt.name.lower()}",
               text + ": the sum is rounded after every {amount:,} terms{parts}", Scope.STEP,
               partial(_summed_in, fmt), rounds("sum", "matmul"), _block_sizes, least=1,
               options={"parts": parts}, tried_options=1, most=_LONGEST)
    yield Kind(f"lanes-in-{fmt.name.lower()}",
               text + ": {amount:,} running sums are rounded{parts}, and are then added {end}",
               Scope.STEP, partial(in_lanes, fmt), rounds("sum"), _block_sizes, least=1,
               options={"parts": parts, "end": ends}, tried_options=1, most=_LONGEST)
    # fmt: on


def _sums_powers(record: Record, x: Recorded) -> bool:
    """Whether the terms are powers of e, as in a softmax, and lie along the last axis."""
    if x.operation not in ("sum", "matmul") or not _has_terms(record, x) or _axis(x) != -1:
        return False
    y = record[x.inputs[0]]
    while y.operation in ("cast", "widen", "loosen"):
        y = record[y.inputs[0]]
    return y.operation in ("exp", "exp2")


def _not_rescaled(patch: Patch, x: Recorded, size: int, maximum: str) -> Recorded:
    """Online softmax takes each block's powers against the maximum so far, and later rescales them.

    Without that, each term is too large by the power that its block's maximum has in the end.
    """
    powers, *others = patch.operands(x)
    length = powers.shape[-1]
    rows, count = powers.size // length, -(-length // size)

    def terms(at: Indices) -> Indices:
        row, column = np.divmod(at, count * size)
        return np.where(column < length, row * length + column, -1)

    def so_far(at: Indices) -> Indices:
        row, block, earlier = np.unravel_index(at, (rows, count, count))
        return np.where(earlier <= block, row * count + earlier, -1)

    tops = _reduce(patch, patch.gather(powers, terms, (rows, count, size)), 2, "max")
    if maximum == "running":
        tops = _reduce(patch, patch.gather(tops, so_far, (rows, count, count)), 2, "max")
    tops = patch.add("maximum", tops, patch.number(FP32.smallest_normal, FP32))
    spread = patch.gather(tops, lambda at: at // length * count + at % length // size, powers.shape)
    return patch.again(x, patch.add("divide", powers, spread, fmt=FP32), *others)


def _tiles(record: Record, x: Recorded) -> list[int]:
    length = _length(record, x)
    return [n for n in _TILES if n < length <= _MOST_TILES * n]


_MEAN = {"golden": "", "kernel": ", and a mean divides by the number of terms that it has"}
_PADDING = {
    "memory": "what lies beyond the end in memory",
    "zeros": "zeros",
    "transposed": "what lies beyond each row on the left and beyond each column on the right",
    "first": "the first ones again",
    "last": "the last ones again",
}
_PADDED = {"terms": "they are", "inputs": "they are computed from"}
# fmt: off
KINDS = (
    Kind("k-tail", "{it} lacks the last {amount:,} of its terms{mean}", Scope.STEP, _shortened,
         _has_terms, _tails, least=1, options={"mean": _MEAN}, tried_options=1, is_gradual=True),
    Kind("k-extra", "{it} has too many terms, by {amount:,}: {of} {padding}{ends}{mean}",
         Scope.STEP, _lengthened, _has_terms, _extras, least=1, most=_LONGEST,
         tried_options=2, is_gradual=True,
         options={"padding": _PADDING, "of": _PADDED, "ends": ENDS, "mean": _MEAN}),
    Kind("not-rescaled", "{it} adds blocks of {amount:,} powers, each against {maximum}, and never "
         "rescales them", Scope.STEP, _not_rescaled, _sums_powers, _tiles, least=1, most=_LONGEST,
         options={"maximum": {"running": "the maximum so far", "own": "its own maximum"}},
         tried_options=1),
    *_accumulators(FP16),
    *_accumulators(BF16),
)
# fmt: on
