"""Rounding by comparisons, by adding a half or a magic number, and through a C cast."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import Format
from tilecast.formats.catalog import FP32, FP64, S32, S64
from tilecast.golden.job import Job, run
from tilecast.golden.memo import add, convert
from tilecast.golden.operations.causes import (
    Cause,
    Test,
    idiom,
    is_float_to_float,
    rounds,
)
from tilecast.golden.operations.faults import (
    RNE,
    RTZ,
    Step,
    is_negative,
    number,
    on_numbers,
    rounded,
)
from tilecast.golden.operations.regions import Facts, exact_result
from tilecast.golden.operations.ties import is_tie
from tilecast.ops import arithmetic

Finish = Callable[[Job, Array], Array]  # the job's result, had it come to this value unrounded


def _whole(values: Array, mode: Rounding) -> Array:
    return arithmetic.round(values, rounding=mode)


# Rounding by comparisons, whose choice of > or >= decides the ties (ROCm/aiter, pull request 3992).


def _other_mode(name: str, text: str, does: str, goes_away: Callable[[Facts], Any]) -> Cause:
    def step(job: Job) -> Array:
        facts = Facts(job.but(rounding=RNE))
        near, far = (run(job.but(rounding=mode)).codes for mode in (RTZ, Rounding.RNA))
        codes = np.where(facts["ties"], np.where(goes_away(facts), far, near), facts.result)
        return Array(codes, job.destination)

    text = f"it rounds to nearest, and {text}"
    return idiom(name, text, "rounding algo ties", rounds, step, does)


def _is_cut_by_rne(facts: Facts) -> Any:
    return facts.result == run(facts.job.but(rounding=RTZ)).codes


def _away_from_zero(job: Job) -> Array:
    down, up = (run(job.but(rounding=mode)).codes for mode in (Rounding.RTM, Rounding.RTP))
    return Array(np.where(Facts(job).negative, down, up), job.destination)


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


def to_whole_numbers(applies: Test, finish: Finish) -> list[Cause]:
    def by(name: str, formula: str, add: Callable[[Array], Array], mode: Rounding) -> Cause:
        def step(job: Job) -> Array:
            x = rounded(FP64 if job.source == FP64 else FP32, exact_result(job))
            return finish(job, _whole(add(x), mode))

        text, does = f"it rounds as {formula}", f"round as {formula}"
        return idiom(name, text, "rounding", lambda job: rounds(job) and applies(job), step, does)

    return [
        # EarthScope/libmseed, issue 119.
        by("add-half-truncate", "(int)(x + 0.5f), wrong below zero", _plus_half, RTZ),
        # These two send 0.49999997 to 1, since the sum is rounded too.
        by("add-half-floor", "floorf(x + 0.5f)", _plus_half, Rounding.RTM),
        by("add-signed-half", "(int)(x + copysignf(0.5f, x))", _plus_signed_half, RTZ),
        # aetilius/pHash, issue 25.
        by(
            "add-signed-half-floor",
            "floorf(x + copysignf(0.5f, x))",
            _plus_signed_half,
            Rounding.RTM,
        ),
        # RawTherapee/RawTherapee, issue 3429.
        by("magic-number", "x + 12582912.f - 12582912.f, wrong past 2^22", _by_magic_number, RTZ),
    ]


def _via_whole(has_odd_ties: bool) -> Step:
    """hw-native-sys/pto-isa, cpu/TCvt.hpp, for FP4. Its CAST_ODD is nearest, with ties to odd."""

    def step(job: Job) -> Array:
        x = exact_result(job)
        whole = _whole(x, Rounding.RNE if has_odd_ties else job.rounding)
        if has_odd_ties:
            odd = _whole(x, Rounding.RTO).codes
            whole = Array(np.where(is_tie(x, S64), odd, whole.codes), FP64)
        return on_numbers(job.but(rounding=RTZ), whole)

    return step


def _via_integer(hop: Format, saturates: bool) -> Step:
    """A C cast. x86 gives the lowest integer for all that does not fit, and others clamp."""

    def step(job: Job) -> Array:
        whole = convert(job.x, hop, rounding=job.rounding, saturate=True, element_flags=True)
        assert whole.element_flags is not None
        unfit = whole.element_flags & 0b101 != 0  # NV or OF
        codes = whole.codes if saturates else np.where(unfit, hop.min_code, whole.codes)
        return run(job.but(x=Array(codes.astype(hop.code_dtype), hop)))

    return step


def _narrows(hop: Format) -> Test:
    return lambda job: (
        job.destination.is_integer
        and not job.source.is_integer
        and job.destination.bits <= hop.bits
    )


# fmt: off
HOPPING = (
    idiom("via-whole", "it rounds to a whole number first, and truncates that", "hop -ties",
          is_float_to_float, _via_whole(False)),
    idiom("via-whole-odd", "it rounds to the nearest whole number first, with ties to odd, and "
          "truncates that", "hop rounding", is_float_to_float, _via_whole(True)),
    *(idiom(f"via-{hop.name.lower()}{'-clamped' * saturates}",
            f"a hop through {hop} that {'clamps' if saturates else 'gives its lowest value for'} "
            "whatever does not fit", "hop -ties", _narrows(hop), _via_integer(hop, saturates))
      for hop in (S32, S64) for saturates in (False, True)),
)
# They stand last in a casebook, so that they see the value that reaches the last rounding.
OTHER_MODES = (
    _other_mode("ties-to-zero", "ties go toward zero", "round to nearest, toward zero on a tie",
                lambda facts: False),
    _other_mode("ties-down", "ties go down", "round to nearest, downward on a tie",
                lambda facts: facts.negative),
    _other_mode("ties-to-odd", "ties go to odd", "round to nearest, to odd on a tie",
                _is_cut_by_rne),
    idiom("away-from-zero", "it rounds away from zero", "rounding algo ties", rounds,
          _away_from_zero, "round away from zero"),
)
# fmt: on
