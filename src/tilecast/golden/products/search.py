"""Finding the faults that turn a product into a dump, or that bring it nearest."""

import math
from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.golden.elements import Mask, Sort, distance, place
from tilecast.golden.operations.streams import Dice
from tilecast.golden.products.faults import applied, dropped_tail, faults_of, is_possible
from tilecast.golden.products.product import Fault, Floats, Indices, Product, values_of

Faults = tuple[Fault, ...]

MOST_FAULTS = 3
_WINDOW = 96  # elements on which candidates are ranked
_BEAM = 3
_FAULT_BITS = 8
_NAN_BITS = 32  # how far a NaN is from a number


class Found(NamedTuple):
    causes: list[Faults]  # each gives every value; all are equally short
    nearest: Faults  # if there is none


def unequal(first: Codes, second: Codes, fmt: Format) -> Mask:
    """In value. The bits of a NaN and the sign of a zero are a unit's own affair."""
    return np.asarray(bits_apart(first, second, fmt) > 0)


def remoteness(first: Codes, second: Codes, fmt: Format) -> float:
    """How many low bits are wrong, on average."""
    return float(bits_apart(first, second, fmt).mean())


def bits_apart(first: Codes, second: Codes, fmt: Format) -> Floats:
    x, y = place(first.ravel(), fmt), place(second.ravel(), fmt)
    bits = np.log2(1.0 + distance(x.ordinal, y.ordinal))
    return np.where((x.sort >= Sort.NAN) != (y.sort >= Sort.NAN), _NAN_BITS, bits)


def search(product: Product, expected: Codes, dump: Array) -> Found:
    fmt, at = dump.format, Dice(0).shuffled(np.arange(dump.size))
    wrong = at[unequal(expected, dump.codes, fmt)[at]]
    window = np.unique(np.concatenate([wrong[: _WINDOW // 2], at[: _WINDOW // 2]]))
    seen = Array(dump.codes.ravel()[window], fmt)

    def in_window(faults: Faults) -> float:
        return remoteness(applied(product, faults).dots(window).run().codes, seen.codes, fmt)

    def in_all(faults: Faults) -> float:
        return remoteness(applied(product, faults).run().codes, dump.codes, fmt)

    known, stated = faults_of(product), {quirk.topic for quirk in product.quirks}
    beam: dict[Faults, float] = {(): in_window(())}
    leaders: list[Faults] = [()]
    for _ in range(MOST_FAULTS):
        tried: dict[frozenset[Fault], Faults] = {}
        nearer: dict[Faults, float] = {}
        for faults, so_far in beam.items():
            base, taken = applied(product, faults), stated | {x.topic for x in faults}
            for fault in (*known, *_likely_tails(base, window, seen)):
                more = (*faults, fault)
                is_new = fault.topic not in taken and frozenset(more) not in tried
                if is_new and is_possible(base, fault):
                    tried[frozenset(more)] = more
                    if (score := in_window(more)) < so_far or score == 0:
                        nearer[more] = score
        if causes := [x for x, score in nearer.items() if score == 0 and in_all(x) == 0]:
            apart = bits_apart(expected, dump.codes, fmt)
            is_proved = any(_is_beyond_chance(x, apart, product.k) for x in causes)
            return Found(causes, ()) if is_proved else Found([], causes[0])
        beam = dict(sorted(nearer.items(), key=lambda item: item[1])[:_BEAM])
        leaders += list(beam)[:1]
    # Each fault must at least halve the distance, which chance does not.
    return Found([], min(leaders, key=lambda faults: in_all(faults) * 2 ** len(faults)))


def _is_beyond_chance(faults: Faults, apart: Floats, k: int) -> bool:
    """The bits that say which elements are wrong and how, against those that pick the faults."""
    wrong = int(np.count_nonzero(apart))
    places = min(wrong, apart.size - wrong) * math.log2(apart.size / max(wrong, 1))
    price = sum(_FAULT_BITS + (x.topic == "tail") * math.log2(k) for x in faults)
    return bool(wrong > 1 and apart.sum() + places >= price)


def _likely_tails(product: Product, window: Indices, seen: Array) -> list[Fault]:
    """The two lengths whose partial sums come nearest."""
    dots = product.dots(window)
    a, b = (values_of(x).reshape(len(window), -1) for x in (dots.a, dots.b))
    c = 0 if dots.c is None else values_of(dots.c).reshape(-1, 1)
    with np.errstate(all="ignore"):
        errors = np.abs(np.cumsum(a * b, 1) + c - values_of(seen)[:, None])[:, :-1]
        means = np.where(np.isfinite(errors), errors, 0).mean(0)
    return [dropped_tail(product.k - 1 - int(n)) for n in np.argsort(means, kind="stable")[:2]]
