"""Sums and products that stop too early or too late. Their length is found from the dump."""

from collections.abc import Iterator

import numpy as np

from tilecast.array import Array
from tilecast.golden.causes.cause import Cause, Family, as_read
from tilecast.golden.sampling import spread_over
from tilecast.golden.wording import counted
from tilecast.program.products import Floats, Product, values_of
from tilecast.program.sums import Sum

Summing = Sum | Product

_MOST_EXTRA = 256
_SAMPLE = 64  # sums
_TRIED = 2  # lengths
_LEAST_ERROR, _MOST_ERROR = 2.0**-60, 2.0**8  # beside a typical term


def _with_length(step: Summing, length: int) -> Cause:
    count, noun = length - step.length, "product" if isinstance(step, Product) else "term"

    def edit(step: Summing) -> Summing:
        return step.longer_by(count)

    if count < 0:
        name, text = f"k-tail={-count}", f"each sum lacks its last {counted(-count, noun)}"
        return Cause(name, text, "tail", Summing, edit=edit, choices=step.length)
    lines = "row of A and each column of B" if isinstance(step, Product) else "row"
    return Cause(
        f"k-extra={count}",
        f"each sum has {length:,} {noun}s, the last {count:,} from what lies beyond each {lines}",
        "tail",
        Summing,
        edit=edit,
        choices=_MOST_EXTRA,
        leaves_open=lambda step: step.reach() < count,
    )


def _vector_tail(step: Summing) -> int:
    """How many terms of a sum follow its last whole vector."""
    if isinstance(step, Product) or step.length <= step.plan.vector_lanes:
        return 0
    return int(step.length % step.plan.vector_lanes)


def _most_extra(step: Summing) -> int:
    """The scales of a block format lie apart, so what follows its rows is not known."""
    return _MOST_EXTRA if all(isinstance(x, Array) for x in step.inputs) else 0


def _all_lengths(step: Summing) -> Iterator[Cause]:
    lengths = *range(step.length - 1, 0, -1), *step.length + 1 + np.arange(_most_extra(step))
    return (_with_length(step, int(length)) for length in lengths)


def _likely_lengths(step: Summing, dump: Array) -> list[Cause]:
    """The lengths at which the partial sums come nearest to the dump."""
    at = spread_over(step.size, _SAMPLE)
    read, extra = as_read(step).select(at), _most_extra(step)
    terms, start = read.longer_by(extra).terms()
    bits = _error_bits(terms, start - values_of(dump)[at], step)
    # An element says nothing about lengths that reach past the end of its input.
    is_known = np.arange(terms.shape[1]) < step.length + (read.reach()[:, None] if extra else 0)
    gains = ((bits[:, [step.length - 1]] - bits) * is_known).mean(axis=0)
    gains[np.atleast_2d(is_known).mean(axis=0) < 0.5] = 0
    best = (1 + int(n) for n in np.argsort(-gains, kind="stable")[:_TRIED] if gains[n] > 0)
    return [_with_length(step, x) for x in best if x != step.length - _vector_tail(step)]


@np.errstate(all="ignore")
def _error_bits(terms: Floats, start: Floats, step: Summing) -> Floats:
    """The logarithm of each partial sum's size, which a few huge sums do not dominate."""
    sums, fmt = np.cumsum(terms, axis=1), step.destination
    errors = sums + start[:, None]
    if fmt.is_integer:  # it may have wrapped
        errors -= np.rint(errors / 2.0**fmt.bits) * 2.0**fmt.bits
    errors[~np.isfinite(sums) & ~np.isfinite(start)[:, None]] = 0
    typical = np.abs(np.nan_to_num(terms[:, : step.length], posinf=0, neginf=0)).mean(axis=1)
    sizes = np.abs(errors) / np.where(typical > 0, typical, 1)[:, None]
    return np.asarray(np.log2(np.fmin(sizes, _MOST_ERROR).clip(_LEAST_ERROR)))


LENGTHS = Family(Summing, _all_lengths, _likely_lengths)
VECTOR_TAIL = Cause(
    "drop-tail",
    "the terms after the last whole vector are left out",
    "tail",
    Sum,
    _vector_tail,
    edit=lambda step: step.longer_by(-_vector_tail(step)),
)
