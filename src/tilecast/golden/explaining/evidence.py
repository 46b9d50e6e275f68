"""Whether a rule says more than chance would, in bits.

The rival is random corruption. A rule gains the bits that it would take to say which elements it
mends and what they hold, and pays for its misses and for having been picked among many.
"""

import math

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.golden.elements import Mask, differs
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.edits import CODE, CONSTANT, COUNT, EDITS
from tilecast.golden.operations.regions import NOT, SIGNS, TERMS
from tilecast.golden.operations.rules import Action, Rule

# What a rule must gain: as the only one, beside others that are proved, and with elements left.
ALONE, IN_COMPANY, INCOMPLETE = 6, 3, 16
# Kernels treat special values apart so often that a small case counts for as much as this one.
_USUAL_SIZE = 1024
_PLAIN_EDITS = {
    "signed": 1,
    CONSTANT: 2,
    "zero": 2,
    "keep": 3,
    "plus-minus": 4,
    "add": 6,
    "flip": 6,
}


def term_cost(term: str) -> int:
    if term.startswith(NOT):
        return 5
    if term not in TERMS:  # it has an exponent
        return 8
    return 1 if term in ("all", *SIGNS) or TERMS[term].is_special else 4


def region_cost(terms: tuple[str, ...]) -> int:
    return sum(map(term_cost, terms)) + 3 * max(sum(term not in SIGNS for term in terms) - 1, 0)


def action_cost(action: Action) -> int:
    if action.cause:
        return 5 if action.cause.is_rare else 4 if action.cause.step else 3
    return _PLAIN_EDITS.get(action.edit, 5 if EDITS[action.edit].takes else 3)


def cost(cause: Cause) -> int:
    """How far from simple it is. A rule costs more than a cause that acts on all elements."""
    if isinstance(cause, Rule):
        return 2 + region_cost(cause.terms) + action_cost(cause.action)
    return 5 if cause.is_rare else 4


def _amount_bits(action: Action, fmt: Format) -> float:
    takes = None if action.cause else EDITS[action.edit].takes
    if takes == COUNT:
        return 2 * math.log2(abs(action.amount) or 1)
    return fmt.bits + 3 if takes == CODE and action.amount not in _landmarks(fmt) else 0


def _landmarks(fmt: Format) -> set[int | None]:
    top = 1 << (fmt.sign_bit if isinstance(fmt, FloatFormat) else fmt.bits - 1)
    ends = map(fmt.from_ordinal, fmt.ordinals)
    return {0, top, top - 1, 2 * top - 1, fmt.max_code, fmt.min_code, fmt.canonical_nan, *ends}


def evidence(cause: Cause, without: Codes, with_it: Array, held: Codes, size: int) -> float:
    """For a cause that turns `without` into `with_it`, on a sample of `size` elements."""
    fmt, changed = with_it.format, without != with_it.codes
    mended, left = changed & (with_it.codes == held), differs(with_it, held)
    count, others = int(mended.sum()), int(left.sum())
    if count <= 2 * np.count_nonzero(changed & (without == held)):
        return -math.inf
    size, price = held.size if others else size, float(cost(cause))
    if isinstance(cause, Rule):
        price += _amount_bits(cause.action, fmt) - 2
        if all(term_cost(term) == 1 for term in cause.terms) and {*cause.terms} - {"all", *SIGNS}:
            size = max(size, _USUAL_SIZE)
    places = _log_choices(size, count) - _log_choices(others + count, count)
    misses = _log_choices(int(changed.sum()), count)
    return places + _surprise(without, held, mended, left, fmt) - misses - price


def _surprise(without: Codes, held: Codes, mended: Mask, left: Mask, fmt: Format) -> float:
    """Corruption often zeroes a code, flips one bit or moves by one, or repeats itself."""
    was, now = without[mended], held[mended]
    flipped = was ^ now
    is_usual = (now == 0) | (flipped & (flipped - 1) == 0) | (was - now == 1) | (now - was == 1)
    chance = np.where(is_usual, 0.5, 2.0**-fmt.bits)
    for own, others in ((now, held[left]), (flipped, (without ^ held)[left])):
        others.sort()
        alike = others.searchsorted(own, "right") - others.searchsorted(own)
        chance = np.maximum(chance, alike / (others.size + 1))
    return float(-np.log2(chance).sum())


def _log_choices(size: int, count: int) -> float:
    ways = math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
    return ways / math.log(2)
