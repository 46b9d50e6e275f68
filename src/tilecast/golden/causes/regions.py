"""Splitting the elements of a step by what they are: NaNs, ties, overflows and so on.

A region is a few terms that must all hold, such as `negative,ties,not-tiny`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.control import Flags, Rounding
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.formats.catalog import FP64
from tilecast.golden.causes.settings import TRUNCATION
from tilecast.ops.convert import convert
from tilecast.program.elements import (
    RTO,
    Mask,
    is_infinite,
    is_nan,
    is_negative,
    is_tiny,
    is_zero,
    rounded,
)
from tilecast.program.steps import Step

_MAGNITUDE, _INFINITY = np.uint64((1 << 63) - 1), np.uint64(FP64.max_code + 1)
SIGNS = ("negative", "positive")
FROM, BELOW, NOT = "exponent-from:", "exponent-below:", "not-"


class Facts:
    """What is known of each element of a step that has no rules. Each fact is found on demand."""

    def __init__(self, step: Step) -> None:
        self.step, self.format = step, step.destination
        self._terms: dict[str, Mask] = {}

    @cached_property
    def result(self) -> Codes:
        return self.step.result.codes

    @cached_property
    def result_with_carry(self) -> Array:
        """The result if no carry is lost: losing one does not change which elements carry."""
        kept = tuple(quirk for quirk in self.step.quirks if quirk.replaces != "carry")
        return self.step.with_quirks(kept).result

    @cached_property
    def first_input(self) -> Array:
        """A product's element has no one input, so its exact value stands in."""
        return inputs[0] if (inputs := self.step.element_inputs) else Array(self.exact, FP64)

    @cached_property
    def exact(self) -> Codes:
        return self.step.exact().codes

    @cached_property
    def magnitude(self) -> Codes:
        return np.asarray(self.exact & _MAGNITUDE)

    @cached_property
    def exponent(self) -> Codes:
        return exponent_of(self.exact)

    @cached_property
    def negative(self) -> Mask:
        """A NaN result has the sign of the first input."""
        is_number = self.magnitude <= _INFINITY
        return np.where(is_number, self.exact > _MAGNITUDE, is_negative(self.first_input))

    @cached_property
    def is_number(self) -> Mask:
        """Which exact results are finite and not zero."""
        return np.asarray((self.magnitude != 0) & (self.magnitude < _INFINITY))

    def __getitem__(self, name: str) -> Mask:
        if name not in self._terms:
            self._terms[name] = np.asarray(TERMS[name].of_step(self))
        return self._terms[name]

    def holds(self, term: str, codes: Codes) -> Mask:
        """Where the term holds. `codes` are the results that the rules so far have left."""
        if term.startswith(NOT):
            return ~self.holds(term.removeprefix(NOT), codes)
        if term.startswith((FROM, BELOW)):
            is_below = self.exponent < int(term.partition(":")[2])
            return np.asarray(self.is_number & (is_below == term.startswith(BELOW)))
        of_codes = TERMS[term].of_codes
        return np.asarray(of_codes(Array(codes, self.format))) if of_codes else self[term]

    def region(self, terms: tuple[str, ...], codes: Codes) -> Mask:
        return np.asarray(np.logical_and.reduce([self.holds(term, codes) for term in terms]))

    def of_inputs(self, test: Callable[[Array], Any]) -> Mask:
        inputs = self.step.element_inputs or (self.first_input,)
        return np.asarray(np.logical_or.reduce([test(x) for x in inputs]))


def exponent_of(doubles: Codes) -> Codes:
    return np.asarray(((doubles & _MAGNITUDE) >> np.uint64(52)).astype(np.int16) - 1023)


def _magnitude(array: Array) -> Codes:
    return np.asarray(rounded(FP64, array, RTO).codes & _MAGNITUDE)


def _magnitude_of(code: int, fmt: Format) -> Codes:
    return _magnitude(Array(np.array([code], fmt.code_dtype), fmt))


def _is_zero(array: Array) -> Any:
    return is_zero(array.codes, array.format)


def _is_nan(array: Array) -> Mask:
    return is_nan(array.codes, array.format)


def _is_subnormal(array: Array) -> Any:
    return is_tiny(array) & ~_is_zero(array)


def _beyond(facts: Facts) -> Any:
    fmt = facts.format
    high, low = (_magnitude_of(code, fmt) for code in (fmt.max_code, fmt.min_code))
    return facts.is_number & (facts.magnitude > np.where(facts.negative, low, high))


def _overflow(facts: Facts) -> Any:
    over, mode = facts["beyond"].copy(), facts.step.rounding
    if over.any():
        mode = mode if isinstance(mode, Rounding) else Rounding.RNA
        exact = Array(facts.exact[over], FP64)
        flags = convert(exact, facts.format, rounding=mode, element_flags=True).element_flags
        assert flags is not None
        over[facts["beyond"]] = flags & int(Flags.OF) != 0
    if facts.format == FP64:  # where the exact result stops at the largest value
        over |= facts.is_number & is_infinite(Array(facts.result, FP64))
    return over


def _tiny(facts: Facts) -> Any:
    step = facts.step
    cut = TRUNCATION.result_of(step) if step.rounds else step.result
    return is_tiny(cut) & facts.is_number


def _upper_subnormal(facts: Facts) -> Any:
    fmt = facts.format
    return facts["tiny"] & (isinstance(fmt, FloatFormat) and facts.exponent == fmt.min_exponent - 1)


def _to_power(facts: Facts) -> Any:
    fmt, result = facts.format, facts.result_with_carry
    if not isinstance(fmt, FloatFormat):
        return np.zeros(result.shape, bool)
    reached = exponent_of(_magnitude(result))
    return (reached > facts.exponent) & facts.is_number & ~facts["beyond"] & ~_is_zero(result)


def _carry(facts: Facts) -> Any:
    fmt, result = facts.format, facts.result_with_carry
    if not isinstance(fmt, FloatFormat):
        return np.zeros(result.shape, bool)
    reached = np.minimum(exponent_of(_magnitude(result)), fmt.max_exponent + 1)
    return (reached == facts.exponent + 1) & facts.is_number & ~is_tiny(result) & ~_is_nan(result)


def _ordinary(facts: Facts) -> Any:
    return facts.is_number & ~(facts["overflow"] | facts["tiny"] | facts["subnormal-input"])


class Term(NamedTuple):
    text: str
    of_step: Callable[[Facts], Any]
    of_codes: Callable[[Array], Any] | None = None  # if it looks at what earlier rules left
    is_special: bool = False  # a value that kernels treat apart, often wrongly


def _input(text: str, test: Callable[[Array], Any], is_special: bool = True) -> Term:
    return Term(text, lambda facts: facts.of_inputs(test), None, is_special)


def _result(text: str, test: Callable[[Array], Any], is_special: bool = True) -> Term:
    return Term(text, lambda facts: test(Array(facts.result, facts.format)), test, is_special)


# Of two that hold the same elements, the first is reported.
# fmt: off
TERMS = {
    "all": Term("values", lambda f: np.ones(f.result.shape, bool)),
    "negative": Term("negative values", lambda f: f.negative),
    "positive": Term("positive values", lambda f: ~f.negative),
    "nan-input": _input("NaN inputs", _is_nan),
    "nan-result": _result("NaN results", _is_nan),
    "infinite-input": _input("infinite inputs", is_infinite),
    "zero-input": _input("zero inputs", _is_zero),
    "finite": Term("finite inputs", lambda f: ~(f["nan-input"] | f["infinite-input"])),
    "overflow": Term("overflows", _overflow),
    "out-of-range": Term("overflows and infinities",
                         lambda f: f["overflow"] | (f.magnitude == _INFINITY)),
    "in-range": Term("values in range", lambda f: (f.magnitude < _INFINITY) & ~f["overflow"]),
    "beyond": Term("values past the largest", _beyond),
    "ties": Term("ties", lambda f: f.step.is_tie()),
    "carry": Term("carries into the exponent", _carry),
    "to-power": Term("values that round up to a power of two", _to_power),
    "subnormal-input": _input("subnormal inputs", _is_subnormal, False),
    "tiny": Term("values below the smallest normal", _tiny),
    "subnormal-result": _result("subnormal results", _is_subnormal, False),
    "zero-result": _result("zero results", _is_zero),
    "infinite-result": _result("infinite results", is_infinite),
    "lowest-result": _result("results with the lowest code",
                             lambda y: y.codes == y.format.min_code, False),
    "underflow": Term("values that round to zero", lambda f: f.is_number & f["zero-result"]),
    "upper-subnormal": Term("values in the binade below the smallest normal", _upper_subnormal),
    "ordinary": Term("ordinary values", _ordinary),
    "rest": Term("ordinary values with no tie or carry", lambda f: f["untied"] & ~f["carry"]),
    "untied": Term("ordinary values with no tie", lambda f: f["ordinary"] & ~f["ties"]),
    "nonzero": Term("nonzero values", lambda f: f.is_number | (f.magnitude == _INFINITY)),
    "exact": Term("values that need no rounding",
                  lambda f: f.is_number & (_magnitude(Array(f.result, f.format)) == f.magnitude)),
    "negative-input": Term("values whose first input is negative",
                           lambda f: is_negative(f.first_input)),
}
# fmt: on
_OPPOSITES = {
    "not-finite": "infinite and NaN inputs",
    "not-in-range": "overflows, infinities and NaNs",
}


def is_term(term: str) -> bool:
    term = term.removeprefix(NOT)
    name, _, power = term.partition(":")
    digits = power.removeprefix("-")
    is_power = digits.isascii() and digits.isdigit() and len(digits) <= 4
    return term in TERMS or (f"{name}:" in (FROM, BELOW) and is_power)


def describe(terms: tuple[str, ...]) -> str:
    """A plural, such as "negative ties among subnormal results"."""
    nouns = [_OPPOSITES.get(term) or TERMS[term].text for term in terms if _is_noun(term)]
    words = [*(term for term in terms if term in SIGNS), " among ".join(nouns or ["values"])]
    words += [_magnitudes(term) for term in terms if term.startswith((FROM, BELOW))]
    others = [
        term.removeprefix(NOT) for term in terms if term.startswith(NOT) and not _is_noun(term)
    ]
    text = "all values" if words == ["values"] else " ".join(words)
    if others:
        text += f", except {' and '.join(describe((term,)) for term in others)},"
    return text


def _is_noun(term: str) -> bool:
    return term in _OPPOSITES or (term in TERMS and term not in SIGNS)


def _magnitudes(term: str) -> str:
    power = term.partition(":")[2]
    return (
        f"from 2^{power} in magnitude" if term.startswith(FROM) else f"below 2^{power} in magnitude"
    )
