"""One element of a matrix product: a row times a column."""

import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

from tilecast.control import PTO, Rounding, RoundingLike
from tilecast.errors import ArgumentError
from tilecast.exact.arithmetic import is_zero, product, total
from tilecast.exact.conversion import convert_value
from tilecast.exact.floats import beyond, rounded_to, to_float
from tilecast.exact.values import (
    OVERFLOW,
    Kind,
    Result,
    Value,
    decode,
    finite,
    floor_log2,
    round_to_integer,
)
from tilecast.exact.values import power_of_two as two_to
from tilecast.formats import FloatFormat, FormatLike, get_format
from tilecast.formats.catalog import E8M0, FP32, S32
from tilecast.plans.accumulation import Ideal, Place, float_format
from tilecast.plans.matmul import (
    BlockRule,
    Matmul,
    has_integers,
    resolve_integer_matmul,
    resolve_matmul,
)

_ZERO = Value(False)


class _Term(NamedTuple):
    value: Value
    exponent: int  # as it is stored, so a subnormal has that of the smallest normal


def matmul(
    a: Sequence[int],
    b: Sequence[int],
    a_format: FormatLike,
    b_format: FormatLike | None = None,
    c: int = 0,
    accumulation: Any = "exact",
    format: FormatLike = None,
    *,
    c_format: FormatLike = None,
    a_scales: Sequence[int] | None = None,
    b_scales: Sequence[int] | None = None,
    accumulator: FormatLike | None = None,
    operand_format: FormatLike | None = None,
    operand_rounding: RoundingLike = None,
    rounding: RoundingLike = None,
    saturate: bool = False,
) -> Result:
    """c plus the products of the codes `a` and `b`. MX scales are one E8M0 code for each code.

    `format` and `c_format` are FP32 by default, or S32 in a product of integers.
    """
    sources = get_format(a_format), get_format(a_format if b_format is None else b_format)
    options = accumulation, accumulator, operand_format, operand_rounding, rounding, saturate
    if any(codes is not None and len(codes) != len(a) for codes in (b, a_scales, b_scales)):
        raise ArgumentError(f"a has {len(a)} codes, and b and any scales must have as many")
    if has_integers(*sources):
        formats = *sources, S32 if c_format is None else get_format(c_format)
        last = resolve_integer_matmul(formats, format, *options)
        left, right = (
            [decode(x, fmt).signed for x in codes]
            for codes, fmt in zip((a, b), sources, strict=True)
        )
        whole = sum(map(operator.mul, left, right), decode(c, formats[2]).signed)
        return convert_value(finite(whole), last)

    plan = resolve_matmul(sources, format, *options)
    row = _operands(a, float_format(sources[0], "a_format"), a_scales, plan)
    column = _operands(b, float_format(sources[1], "b_format"), b_scales, plan)
    terms = [
        _Term(product(x.value, y.value), x.exponent + y.exponent)
        for x, y in zip(row, column, strict=True)
    ]
    start = decode(c, FP32 if c_format is None else float_format(c_format, "c_format"))
    kept_in = plan.accumulator

    if plan.rule is Ideal.EXACT:
        value = _exact_sum([start, *(term.value for term in terms)], plan.rounding)
    elif isinstance(plan.rule, BlockRule):
        value = _in_blocks(terms, rounded_to(start, kept_in), plan.rule)
        if value.is_nan and plan.destination == kept_in and not plan.saturate:
            return Result(plan.rule.nan)
    else:  # PTO v0.58.3, spec/hardware-conformance-profile.json, key "matrix"
        value = rounded_to(start, kept_in)
        for term in terms:
            value = rounded_to(total(term.value, value), kept_in)
    return to_float(value, plan.destination, plan.rounding, plan.saturate, PTO)


def _operands(
    codes: Sequence[int], fmt: FloatFormat, scales: Sequence[int] | None, plan: Matmul
) -> list[_Term]:
    operands = []
    for position, code in enumerate(codes):
        value, exponent = _stored(decode(code, fmt), fmt)
        if scales is not None:
            value = product(value, decode(scales[position], E8M0))
            exponent += scales[position] - 127
        for narrower, mode in plan.casts:
            value, exponent = _stored(rounded_to(value, narrower, mode), narrower)
        operands.append(_Term(value, exponent))
    return operands


def _stored(value: Value, fmt: FloatFormat) -> _Term:
    return _Term(value, floor_log2(max(value.magnitude, two_to(fmt.min_exponent))))


def _exact_sum(values: list[Value], mode: Rounding = Rounding.RNE) -> Value:
    """Adds without rounding.

    NaNs come last, so that a quiet one cannot hide infinity minus infinity.
    """
    return reduce(lambda x, y: total(x, y, mode), sorted(values, key=lambda value: value.is_nan))


def _in_blocks(terms: list[_Term], c: Value, rule: BlockRule) -> Value:
    """Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores"."""
    running = _ZERO if rule.c is Place.LAST else c
    length = rule.block * rule.chained_blocks
    for first in range(0, len(terms), length):
        blocks: list[list[_Term]] = [[] for _ in range(rule.chained_blocks)]
        for k, term in enumerate(terms[first : first + length]):
            blocks[k // (rule.interleave or 1) % len(blocks)].append(term)
        value = _ZERO if rule.c is Place.AFTER else running
        for block in blocks:
            value = _block_sum([*block, _stored(value, rule.accumulator)], rule)
        running = (
            rounded_to(total(running, value), rule.accumulator) if rule.c is Place.AFTER else value
        )
    return rounded_to(total(c, running), rule.accumulator) if rule.c is Place.LAST else running


def _block_sum(terms: list[_Term], rule: BlockRule) -> Value:
    if any(value.kind is not Kind.FINITE for value, _ in terms):
        return rounded_to(_exact_sum([value for value, _ in terms]), rule.accumulator)
    exponents = [exponent for value, exponent in terms if not is_zero(value)]
    largest = max(exponents + ([] if rule.floor is None else [rule.floor]), default=0)
    step: Fraction = two_to(largest - rule.fraction_bits)
    steps = sum(round_to_integer(value.signed / step, rule.alignment) for value, _ in terms)
    code, flags = to_float(finite(steps * step), rule.sum_format, rule.rounding, False, PTO)
    if flags == OVERFLOW:  # even when truncating
        code = beyond(steps < 0, rule.sum_format)
    value = decode(code, rule.accumulator)
    return _ZERO if is_zero(value) else value
