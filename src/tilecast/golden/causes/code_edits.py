"""What a rule can do to a code: replace it, change its sign, mask it, or move it by some steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format
from tilecast.golden.causes.regions import Facts
from tilecast.golden.wording import code_and_value, counted
from tilecast.program.elements import (
    Sort,
    is_infinite,
    is_nan,
    is_negative,
    place,
    sign_bit,
    zeroed,
)

CODE, COUNT = "CODE", "N"
CONSTANT = "code"  # a rule spells it as the code alone
MOST_STEPS = 1 << 60


class CodeEdit(NamedTuple):
    apply: Callable[[Codes, int, Facts], Any]
    text: Callable[[int, Format], str]  # completes "these values ..."
    takes: str | None = None
    applies: Callable[[Format], bool] = lambda fmt: True


def _word(number: int, fmt: Format) -> Any:
    return fmt.code_dtype.type(number % (1 << fmt.bits))


def _plus(codes: Codes, number: int, fmt: Format) -> Any:
    return (codes + _word(number, fmt)) & _word(-1, fmt)


def _has_sign(fmt: Format) -> bool:
    return fmt.is_integer or isinstance(fmt, FloatFormat)


def _negated(codes: Codes, fmt: Format) -> Any:
    if fmt.is_integer:
        return _plus(~codes, 1, fmt)
    sign = _word(sign_bit(fmt), fmt)
    return np.where(fmt.descriptor.has_signed_zero | (codes & ~sign != 0), codes ^ sign, codes)


def _with_sign(code: int, negative: Any, fmt: Format) -> Any:
    codes = np.full(negative.shape, code, fmt.code_dtype)
    return np.where(negative, _negated(codes, fmt), codes)


def _absolute(codes: Codes, _: int, facts: Facts) -> Any:
    fmt = facts.format
    return np.where(is_negative(Array(codes, fmt)), _negated(codes, fmt), codes)


def _largest(codes: Codes, _: int, facts: Facts) -> Any:
    fmt = facts.format
    held = Array(codes, fmt)
    negative = np.where(is_infinite(held), is_negative(held), facts.negative)
    return np.where(negative, _word(fmt.min_code, fmt), _word(fmt.max_code, fmt))


def _signed(codes: Codes, _: int, facts: Facts) -> Any:
    return np.where(is_negative(facts.first_input), codes | sign_bit(facts.format), codes)


def _up(codes: Codes, count: int, facts: Facts) -> Any:
    fmt = facts.format
    if not isinstance(fmt, FloatFormat):
        return _plus(codes, count, fmt)
    placed, last = place(codes, fmt), fmt.ordinals[1]
    moved = np.clip(placed.ordinal, -last - min(count, 0), last - max(count, 0)) + count
    moved = np.clip(moved, -last, last)
    stepped = np.where(moved == 0, zeroed(Array(codes, fmt)).codes, fmt.from_ordinal(moved))
    return np.where(placed.sort < Sort.NAN, stepped, codes)


def _away(codes: Codes, count: int, facts: Facts) -> Any:
    fmt = facts.format
    if not isinstance(fmt, FloatFormat):
        return np.where(facts.negative, _plus(codes, -count, fmt), _plus(codes, count, fmt))
    placed, last = place(codes, fmt), fmt.ordinals[1]
    rank = np.clip(np.minimum(np.abs(placed.ordinal), last - max(count, 0)) + count, 0, last)
    stepped = fmt.from_ordinal(rank)
    stepped = np.where(is_negative(Array(codes, fmt)), _negated(stepped, fmt), stepped)
    return np.where(placed.sort < Sort.NAN, stepped, codes)


def _limited(codes: Codes, limit: int, facts: Facts) -> Any:
    """A float keeps its sign. An integer is held on the limit's side of zero only."""
    fmt = facts.format
    ordinal, bound = place(codes, fmt).ordinal, place(np.array([limit], codes.dtype), fmt).ordinal
    if isinstance(fmt, FloatFormat):
        held = _with_sign(limit & ~sign_bit(fmt), ordinal < 0, fmt)
        return np.where(np.abs(ordinal) > np.abs(bound), held, codes)
    return np.where(ordinal < bound if bound[0] < 0 else ordinal > bound, _word(limit, fmt), codes)


def _payload(is_quieted: bool) -> Callable[[Codes, int, Facts], Any]:
    """IEEE 754-2019, 6.2.3. Of several NaN operands, x86 and AArch64 pass on the first."""

    def apply(codes: Codes, _: int, facts: Facts) -> Any:
        fmt = facts.format
        assert isinstance(fmt, BinaryFormat)
        assert fmt.canonical_nan is not None
        infinity = np.uint64(fmt.max_code + (1 << fmt.low_zero_bits))
        for x in reversed(facts.step.element_inputs):
            if not isinstance(source := x.format, BinaryFormat):
                continue
            fraction = x.codes.astype(np.uint64) << np.uint64(64 - source.sign_bit)
            fraction <<= np.uint64(source.exponent_bits)
            kept = fraction >> np.uint64(64 - fmt.fraction_bits)
            if is_quieted:
                nan = kept << np.uint64(fmt.low_zero_bits) | np.uint64(fmt.canonical_nan)
            else:  # as NumPy, which keeps it from turning into an infinity
                nan = np.maximum(kept, np.uint64(1)) << np.uint64(fmt.low_zero_bits) | infinity
            nan |= is_negative(x).astype(np.uint64) << np.uint64(fmt.sign_bit)
            codes = np.where(is_nan(x.codes, source), nan.astype(codes.dtype), codes)
        return codes

    return apply


def _has_payload(fmt: Format) -> bool:
    return isinstance(fmt, BinaryFormat) and fmt.descriptor.has_infinity


def _says(text: str) -> Callable[[int, Format], str]:
    return lambda *_: text


def _moves(forward: str, backward: str) -> Callable[[int, Format], str]:
    return lambda n, _: f"lie {counted(abs(n), 'step')} {forward if n > 0 else backward}"


def _masks(verb: str) -> Callable[[int, Format], str]:
    return lambda mask, fmt: f"have the bits {fmt.hex(mask)} {verb}"


# Of two that fit alike, the first is reported.
# fmt: off
CODE_EDITS = {
    "keep": CodeEdit(lambda codes, _, f: f.result, _says("are not affected")),
    CONSTANT: CodeEdit(lambda codes, code, f: np.full_like(codes, code),
                       lambda code, fmt: f"give {code_and_value(code, fmt)}", CODE),
    "zero": CodeEdit(lambda codes, _, f: zeroed(Array(codes, f.format)).codes,
                     _says("give a zero of their sign"), None,
                     lambda x: isinstance(x, FloatFormat)),
    "largest": CodeEdit(_largest, _says("give the largest finite value of their sign")),
    "signed": CodeEdit(_signed, _says("take the sign of the first input"), None,
                       lambda fmt: fmt.descriptor.has_signed_zero),
    "abs": CodeEdit(_absolute, _says("lose their sign"), None, _has_sign),
    "negate": CodeEdit(lambda codes, _, f: _negated(codes, f.format),
                       _says("have the opposite sign"), None, _has_sign),
    "payload": CodeEdit(_payload(True), _says("keep their sign and payload, and become quiet"),
                        None, _has_payload),
    "raw-payload": CodeEdit(_payload(False), _says("keep their sign and payload, quiet or not"),
                            None, _has_payload),
    "plus-minus": CodeEdit(lambda _, code, f: _with_sign(code, f.negative, f.format),
                           lambda code, fmt: f"give {code_and_value(code, fmt)}, negated if "
                           "negative", CODE, _has_sign),
    "limit": CodeEdit(_limited,
                      lambda code, fmt: f"are clamped at {code_and_value(code, fmt)}", CODE),
    "up": CodeEdit(_up, _moves("too high", "too low"), COUNT),
    "away": CodeEdit(_away, _moves("further from zero", "nearer to zero"), COUNT, _has_sign),
    "add": CodeEdit(lambda codes, n, f: _plus(codes, n, f.format),
                    lambda n, _: f"have {abs(n):,} {'added to' if n > 0 else 'taken from'} "
                    "their code", COUNT),
    "clear": CodeEdit(lambda codes, mask, f: codes & ~_word(mask, f.format),
                      _masks("cleared"), CODE),
    "set": CodeEdit(lambda codes, mask, f: codes | _word(mask, f.format), _masks("set"), CODE),
    "flip": CodeEdit(lambda codes, mask, f: codes ^ _word(mask, f.format), _masks("flipped"), CODE),
}
# fmt: on
