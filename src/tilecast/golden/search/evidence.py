"""Whether a cause explains more than random corruption would, counted in bits.

A cause gains the bits that it would take to say which elements it fixes and what they hold. It pays
for the elements that it gets wrong, and for having been picked among many.
"""

import math

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.golden.causes.cause import Cause, Causes
from tilecast.golden.causes.code_edits import CODE, CODE_EDITS, CONSTANT, COUNT
from tilecast.golden.causes.regions import NOT, SIGNS, TERMS
from tilecast.golden.causes.rules import Action, Rule
from tilecast.golden.sampling import choice_bits
from tilecast.program.elements import Mask, differs
from tilecast.program.products import Floats

# The bits that a rule must gain if it is the only one, if it stands beside rules that are proved,
# and if elements are left unexplained.
ALONE, IN_COMPANY, INCOMPLETE = 6, 3, 16
# Kernels treat special values apart so often that a small case counts for as much as this one.
_USUAL_SIZE = 1024
_CAUSE_BITS = 8  # to pick one of the causes of a step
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
        return 5 if action.cause.is_rare else 3 if action.cause.has_options else 4
    return _PLAIN_EDITS.get(action.edit, 5 if CODE_EDITS[action.edit].takes else 3)


def cost(cause: Cause) -> int:
    """How far from simple it is. A rule costs more than a cause that acts on all elements."""
    if isinstance(cause, Rule):
        return 2 + region_cost(cause.terms) + action_cost(cause.action)
    return 5 if cause.is_rare else 4


def _amount_bits(action: Action, fmt: Format) -> float:
    takes = None if action.cause else CODE_EDITS[action.edit].takes
    if takes == COUNT:
        return 2 * math.log2(abs(action.amount) or 1)
    return fmt.bits + 3 if takes == CODE and action.amount not in _landmarks(fmt) else 0


def _landmarks(fmt: Format) -> set[int | None]:
    top = 1 << (fmt.sign_bit if isinstance(fmt, FloatFormat) else fmt.bits - 1)
    ends = map(fmt.from_ordinal, fmt.ordinals)
    return {0, top, top - 1, 2 * top - 1, fmt.max_code, fmt.min_code, fmt.canonical_nan, *ends}


def evidence(cause: Cause, without: Codes, with_it: Array, held: Codes, size: int) -> float:
    """The bits that a cause gains by turning `without` into `with_it`.

    `held` is a sample of a dump of `size` elements.
    """
    fmt, changed = with_it.format, without != with_it.codes
    fixed, left = changed & (with_it.codes == held), differs(with_it, held)
    count, others = int(fixed.sum()), int(left.sum())
    if count <= 2 * np.count_nonzero(changed & (without == held)):
        return -math.inf
    size, price = held.size if others else size, cost(cause) + math.log2(cause.choices)
    if isinstance(cause, Rule):
        price += _amount_bits(cause.action, fmt) - 2
        if all(term_cost(term) == 1 for term in cause.terms) and {*cause.terms} - {"all", *SIGNS}:
            size = max(size, _USUAL_SIZE)
    places = choice_bits(size, count) - choice_bits(others + count, count)
    misses = choice_bits(int(changed.sum()), count)
    return places + _surprise(without, held, fixed, left, fmt) - misses - price


def _surprise(without: Codes, held: Codes, fixed: Mask, left: Mask, fmt: Format) -> float:
    """Corruption often zeroes a code, flips one bit or moves by one, or repeats itself."""
    was, now = without[fixed], held[fixed]
    flipped = was ^ now
    is_usual = (now == 0) | (flipped & (flipped - 1) == 0) | (was - now == 1) | (now - was == 1)
    chance = np.where(is_usual, 0.5, 2.0**-fmt.bits)
    for own, others in ((now, held[left]), (flipped, (without ^ held)[left])):
        others.sort()
        alike = others.searchsorted(own, "right") - others.searchsorted(own)
        chance = np.maximum(chance, alike / (others.size + 1))
    return float(-np.log2(chance).sum())


def outweighs_chance(causes: Causes, wrong_bits: Floats) -> bool:
    """Whether the bits that say which elements are wrong, and how, pay for picking these causes."""
    wrong = int(np.count_nonzero(wrong_bits))
    places = min(wrong, wrong_bits.size - wrong) * math.log2(wrong_bits.size / max(wrong, 1))
    price = sum(_CAUSE_BITS + math.log2(x.choices) for x in causes)
    return bool(wrong > 1 and wrong_bits.sum() + places >= price)
