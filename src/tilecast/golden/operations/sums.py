"""Sums: terms that tell the orders apart, and the orders and accumulators that kernels use."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.golden.elements import Mask
from tilecast.golden.job import Casebook, Job, run
from tilecast.golden.operations import causes, shorthands
from tilecast.golden.operations.causes import Cause, setting
from tilecast.golden.operations.faults import RTO, Step, flushed, rounded
from tilecast.golden.operations.streams import Dice
from tilecast.golden.operations.ties import is_tie
from tilecast.ops.convert import convert
from tilecast.ops.sums import SUM, sum
from tilecast.plans.sums import SPECIAL_SHAPES, Order

_SPECIALS_FROM = 8  # the first sums are worth more for the order


def _telling_terms(job: Job, dice: Dice) -> Codes:
    fmt, count, length = job.source, job.x.size, job.length
    if not isinstance(fmt, FloatFormat):
        return dice.codes(fmt, count * length).reshape(count, length)

    def drawn(lowest: int, highest: int, *shape: int) -> np.ndarray:
        size, least = int(np.prod(shape)), fmt.min_exponent - fmt.precision
        significands = dice.between(-(1 << 52), 1 << 52, size).astype(np.float64)
        exponents = dice.between(max(lowest, least), max(highest, least), size) - 52
        return np.ldexp(significands, exponents.astype(np.intc)).reshape(shape)

    # Terms of like size show each order's roundings. A random walk of them should stay in range.
    top = max(min(fmt.max_exponent - length.bit_length() // 2 - 2, 8), fmt.min_exponent + 1)
    rows = drawn(top - 3, top, count, length)
    # Terms that cancel leave only the roundings, even those of a far wider accumulator.
    pairs, odd = (length - 1) // 2, count // 2
    cancelling = drawn(top - 8 - 2 * fmt.precision, top, odd, pairs)
    mixed = np.hstack([cancelling, -cancelling, drawn(top - 20, top - 16, odd, length - 2 * pairs)])
    order = np.argsort(dice.words(mixed.size).reshape(mixed.shape), axis=1, kind="stable")
    rows[1::2] = np.take_along_axis(mixed, order, 1)

    subnormals = drawn(fmt.min_exponent - 3, fmt.min_exponent - 1, length)
    specials = [-0.0, subnormals, np.resize([fmt.max, fmt.max, -fmt.max, -fmt.max], length)]
    specials += [np.append(rows[0, 1:], last) for last in (np.inf, -np.inf, np.nan)]
    for row, special in zip(rows[_SPECIALS_FROM::2], specials, strict=False):
        row[:] = special
    return convert(rows, fmt, saturate=not fmt.descriptor.has_infinity, profile="ocp").codes


def _unrounded(job: Job) -> Array:
    """What the accumulator holds at the end."""
    return rounded(FP64, run(replace(job, quirks=()).but(destination=job["accumulator"])), RTO)


def _is_tie(job: Job) -> Mask:
    if not _is_float(job):
        return np.zeros(job.x.shape, bool)
    return is_tie(_unrounded(job), job.destination)


def _is_float(job: Job) -> bool:
    return not job.source.is_integer


def _rearranged(change: Callable[[Job, Codes], Codes], **settings: Order) -> Step:
    def step(job: Job) -> Array:
        rows = job.rows
        changed = job.with_terms(Array(change(job, rows.codes), rows.format))
        return run(changed.but(None, None, **settings))

    return step


def _filled(codes: Codes, multiple: int) -> Codes:
    return np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % multiple)])


def _bit_reversed(job: Job, codes: Codes) -> Codes:
    bits = (job.length - 1).bit_length()
    return _filled(codes, 1 << bits)[..., np.arange(1 << bits).reshape((2,) * bits).T.ravel()]


def _tail(job: Job) -> int:
    lanes = job.plan().vector_lanes
    return int(job.length % lanes if job.length > lanes else 0)


def _lane_by_lane(job: Job) -> Array:
    lanes, fmt, rows = job.plan().vector_lanes, job["accumulator"], job.rows
    vectors = Array(_filled(rows.codes, lanes).reshape(*job.x.shape, -1, lanes), rows.format)
    options = {"rounding": job.rounding, "saturate": job["saturate"]}
    sums = sum(vectors, -2, accumulator=fmt, format=fmt, **options)
    return run(job.with_terms(sums).but(order=Order.PAIRWISE))


def _order(order: Order, text: str) -> Cause:
    def applies(job: Job) -> bool:
        fits = order is not Order.SPECIAL_A2 or job.length in dict(SPECIAL_SHAPES).values()
        return _is_float(job) and fits

    return setting(order.value, text, "order", applies, order=order)


def _accumulator(fmt: Format) -> Cause:
    name, text = f"summed-in-{fmt.name.lower()}", f"each step is rounded to {fmt}"
    return setting(name, text, "accumulator", _is_float, accumulator=fmt)


def _only_if(test: causes.Test, cause: Cause) -> Cause:
    return replace(cause, applies=lambda job: test(job) and cause.applies(job))


# fmt: off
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
_CAUSES = (
    *(_order(order, text) for order, text in _ORDERS.items()),
    *map(_accumulator, (FP32, FP16, BF16, FP64)),
    *(mode for mode in causes.MODES if mode.name in ("rne", "rtz")),
    *(_only_if(lambda job: job.source == FP16, cause) for cause in causes.SATURATION),
    shorthands.POSITIVE_ZERO,
    shorthands.FLUSH_RESULTS,
    replace(causes.FLUSH_INPUTS, step=lambda job: run(job.with_terms(flushed(job.rows)))),
    Cause("drop-tail", "the terms after the last whole vector are left out", "tail",
          lambda job: _tail(job) and job["order"] is not Order.SPECIAL_A2,
          _rearranged(lambda job, codes: codes[..., : job.length - _tail(job)])),
    Cause("backwards", "the terms are added one by one, from the last", "order", _is_float,
          _rearranged(lambda job, codes: codes[..., ::-1], order=Order.SEQUENTIAL)),
    Cause("halves", "the upper half is added to the lower, again and again", "order", _is_float,
          _rearranged(_bit_reversed, order=Order.PAIRWISE)),
    Cause("lane-by-lane", "the vectors are added one by one, and then the lanes in a tree",
          "order", _is_float, _lane_by_lane),
)
# fmt: on
CASEBOOK = Casebook(SUM, _telling_terms, _CAUSES, _is_tie, ("largest term",), exact=_unrounded)
