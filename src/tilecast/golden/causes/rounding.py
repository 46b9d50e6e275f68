"""Causes in hand-written rounding: comparisons, added halves, magic numbers and C casts.

Where a public kernel or bug report has one of them, it is named beside it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import BinaryFormat, Format
from tilecast.formats.catalog import FP32, FP64, S32, S64
from tilecast.golden.causes.cause import Cause, Compute, Test
from tilecast.golden.causes.regions import Facts
from tilecast.golden.causes.results import rounds_once
from tilecast.ops import arithmetic
from tilecast.ops.arithmetic import add
from tilecast.ops.convert import convert
from tilecast.program.calls import Call
from tilecast.program.elements import RNE, RTZ, is_nan, is_negative, is_tie, number, rounded
from tilecast.program.elementwise import Conversion
from tilecast.program.quantization import Quantization
from tilecast.program.steps import Step


def is_float_to_float(step: Conversion) -> bool:
    is_binary = isinstance(step.destination, BinaryFormat)
    return is_binary and not step.source.is_integer and step.has_plain_mode


def on_numbers(step: Step, values: Array) -> Array:
    """The result for these values in place of the inputs. NaNs keep their own bits."""
    nan, result = is_nan(step.x.codes, step.source), step.but(x=values).result
    if not nan.any():
        return result
    return Array(np.where(nan, step.result.codes, result.codes), result.format)


def _whole(values: Array, mode: Rounding) -> Array:
    return arithmetic.round(values, rounding=mode)


def _other_ties(name: str, text: str, verb: str, goes_away: Callable[[Facts], Any]) -> Cause:
    """Rounding by comparisons, where > or >= decides the ties (ROCm/aiter, pull request 3992)."""

    def compute(step: Step) -> Array:
        facts = Facts(step.but(rounding=RNE))
        near, far = (step.but(rounding=mode).result.codes for mode in (RTZ, Rounding.RNA))
        codes = np.where(facts["ties"], np.where(goes_away(facts), far, near), facts.result)
        return Array(codes, step.destination)

    text, replaces = f"it rounds to nearest, and {text}", "rounding algo ties"
    return Cause(name, text, replaces, Call, rounds_once, compute, is_rare=True, verb=verb)


def _is_cut_by_rne(facts: Facts) -> Any:
    return facts.result == facts.step.but(rounding=RTZ).result.codes


def _away_from_zero(step: Step) -> Array:
    down, up = (step.but(rounding=mode).result.codes for mode in (Rounding.RTM, Rounding.RTP))
    return Array(np.where(Facts(step).negative, down, up), step.destination)


def _plus_half(x: Array) -> Array:
    return add(x, number(0.5, x.format))


def _plus_signed_half(x: Array) -> Array:
    return Array(
        np.where(is_negative(x), add(x, number(-0.5, x.format)).codes, _plus_half(x).codes),
        x.format,
    )


def _by_magic_number(x: Array) -> Array:
    """The sum has no fraction bits left, if x is below 2^22 in FP32."""
    magic = 1.5 * 2.0**x.format.descriptor.fraction_bits_max
    return add(add(x, number(magic, x.format)), number(-magic, x.format))


def _formula(name: str, formula: str, prepare: Callable[[Array], Array], mode: Rounding) -> Cause:
    """A way to round to a whole number: `prepare` the value, and then cut it in this mode."""

    def gives_whole_numbers(step: Conversion | Quantization) -> bool:
        if isinstance(step, Quantization):
            return step.has_general_parameters
        return step.destination.is_integer and not step.source.is_integer

    def compute(step: Step) -> Array:
        x = rounded(FP64 if step.source == FP64 else FP32, step.exact())
        return step.finish(_whole(prepare(x), mode))

    # fmt: off
    return Cause(name, f"it rounds as {formula}", "rounding", (Conversion, Quantization),
                 gives_whole_numbers, compute, is_rare=True, verb=f"round as {formula}")
    # fmt: on


def _via_whole(has_odd_ties: bool) -> Compute:
    """hw-native-sys/pto-isa, cpu/TCvt.hpp, for FP4. Its CAST_ODD is nearest, with ties to odd."""

    def compute(step: Step) -> Array:
        x = step.exact()
        whole = _whole(x, Rounding.RNE if has_odd_ties else step.rounding)
        if has_odd_ties:
            odd = _whole(x, Rounding.RTO).codes
            whole = Array(np.where(is_tie(x, S64), odd, whole.codes), FP64)
        return on_numbers(step.but(rounding=RTZ), whole)

    return compute


def _via_integer(hop: Format, saturates: bool) -> Compute:
    """A C cast. x86 gives the lowest integer for all that does not fit, and others clamp."""

    def compute(step: Step) -> Array:
        whole = convert(step.x, hop, rounding=step.rounding, saturate=True, element_flags=True)
        assert whole.element_flags is not None
        unfit = whole.element_flags & 0b101 != 0  # NV or OF
        codes = whole.codes if saturates else np.where(unfit, hop.min_code, whole.codes)
        return step.but(x=Array(codes.astype(hop.code_dtype), hop)).result

    return compute


def _narrows(hop: Format) -> Test:
    return lambda step: (
        step.destination.is_integer
        and not step.source.is_integer
        and step.destination.bits <= hop.bits
    )


def _all_ones_outside(is_unsigned_range: bool) -> Compute:
    """hw-native-sys/PTOAS, issue 1389, has the signed bound; min() on unsigned words the other."""

    def compute(step: Step) -> Array:
        fmt = step.destination
        ones = (1 << fmt.bits) - 1
        whole = convert(step.x, S64, rounding=step.rounding, saturate=True).codes
        outside = whole > np.uint64(ones if is_unsigned_range else fmt.max)
        codes = step.but(saturate=False).result.codes
        return Array(np.where(outside, fmt.code_dtype.type(ones), codes), fmt)

    return compute


def _clamps(step: Step) -> bool:
    return step.destination.is_integer and step.destination.bits < 64 and step["saturate"]


# fmt: off
FORMULAS = (
    # EarthScope/libmseed, issue 119.
    _formula("add-half-truncate", "(int)(x + 0.5f), wrong below zero", _plus_half, RTZ),
    # These two send 0.49999997 to 1, since the sum is rounded too.
    _formula("add-half-floor", "floorf(x + 0.5f)", _plus_half, Rounding.RTM),
    _formula("add-signed-half", "(int)(x + copysignf(0.5f, x))", _plus_signed_half, RTZ),
    # aetilius/pHash, issue 25.
    _formula("add-signed-half-floor", "floorf(x + copysignf(0.5f, x))", _plus_signed_half,
             Rounding.RTM),
    # RawTherapee/RawTherapee, issue 3429.
    _formula("magic-number", "x + 12582912.f - 12582912.f, wrong past 2^22", _by_magic_number, RTZ),
    Cause("via-whole", "it rounds to a whole number first, and truncates that", "hop", Conversion,
          is_float_to_float, _via_whole(False), excludes="ties", is_rare=True),
    Cause("via-whole-odd", "it rounds to the nearest whole number first, with ties to odd, and "
          "truncates that", "hop rounding", Conversion, is_float_to_float, _via_whole(True),
          is_rare=True),
    *(Cause(f"via-{hop.name.lower()}{suffix}",
            f"a hop through {hop} that {does} whatever does not fit", "hop", Conversion,
            _narrows(hop), _via_integer(hop, bool(suffix)), excludes="ties", is_rare=True)
      for hop in (S32, S64)
      for suffix, does in (("", "gives its lowest value for"), ("-clamped", "clamps"))),
)
CLAMPS = (
    Cause("clamp-to-ones", "a wrong clamp: whatever is negative or too large becomes all ones",
          "saturation", Conversion, _clamps, _all_ones_outside(False), excludes="ties",
          is_rare=True),
    Cause("unsigned-clamp", "a wrong clamp: values are compared as unsigned, with all ones",
          "saturation", Conversion, _clamps, _all_ones_outside(True), excludes="ties",
          is_rare=True),
)
OTHER_MODES = (
    _other_ties("ties-to-zero", "ties go toward zero", "round to nearest, toward zero on a tie",
                lambda facts: False),
    _other_ties("ties-down", "ties go down", "round to nearest, downward on a tie",
                lambda facts: facts.negative),
    _other_ties("ties-to-odd", "ties go to odd", "round to nearest, to odd on a tie",
                _is_cut_by_rne),
    Cause("away-from-zero", "it rounds away from zero", "rounding algo ties", Call, rounds_once,
          _away_from_zero, is_rare=True, verb="round away from zero"),
)
# fmt: on
