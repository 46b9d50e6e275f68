"""The casebook of conversion."""

from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.control import ASCEND, OCP, PROFILES, Rounding, SpecialRounding
from tilecast.formats import BinaryFormat, Format, catalog
from tilecast.golden.elements import is_nan
from tilecast.golden.job import Casebook, Job, run
from tilecast.golden.memo import convert
from tilecast.golden.operations import causes, shorthands
from tilecast.golden.operations.causes import Cause, has_plain_mode, setting
from tilecast.golden.operations.convert_inputs import conversion_inputs
from tilecast.golden.operations.faults import RNE, RTO, RTZ, Step, rounded, sign_bit
from tilecast.golden.operations.idioms.fields import CARRIES, PACKING, READING
from tilecast.golden.operations.idioms.hif8 import HIF8_TABLE
from tilecast.golden.operations.idioms.integers import CLAMPING, STORING
from tilecast.golden.operations.idioms.rounding import HOPPING, OTHER_MODES, to_whole_numbers
from tilecast.golden.operations.ties import is_tie
from tilecast.ops.convert import CONVERT


def _unchecked_nan(job: Job) -> Array:
    """With the top bit of its exponent taken out for the time, a NaN rounds as a number does."""
    nan = is_nan(job.x.codes, job.source)
    result = run(job).codes
    if nan.any():
        numbers = Array(job.x.codes ^ (sign_bit(job.source) >> 1), job.source)
        rounded = run(job.but(x=numbers)).codes + (sign_bit(job.destination) >> 1)
        result = np.where(nan, rounded, result)
    return Array(result, job.destination)


def _shares_exponent(job: Job) -> bool:
    a, b = job.source, job.destination
    if not (isinstance(a, BinaryFormat) and isinstance(b, BinaryFormat)):
        return False
    return a.bias == b.bias and a.precision > b.precision and b.descriptor.has_infinity


def _hop(hop: Format, mode: Rounding | None) -> Step:
    """With no mode, the hop rounds and saturates as the last step does."""

    def step(job: Job) -> Array:
        rounding = mode or (job.rounding if has_plain_mode(job) else RNE)
        saturate = job["saturate"] and mode is None
        between = convert(job.x, hop, rounding=rounding, saturate=saturate, profile=job["profile"])
        is_hybrid_on_bf16 = hop == catalog.BF16 and not has_plain_mode(job)
        return run(job.but(x=rounded(catalog.FP32, between) if is_hybrid_on_bf16 else between))

    return step


def _hops(hop: Format) -> list[Cause]:
    def applies(job: Job) -> bool:
        return hop != job.destination and causes.loses(hop, job)

    name, text = f"via-{hop.name.lower()}", f"a hop through {hop} that"
    alike = f"{text} rounds and saturates as the last step does"
    return [
        causes.via(hop, applies, _hop(hop, RNE)),
        Cause(f"{name}-rtz", f"{text} truncates", "hop", applies, _hop(hop, RTZ)),
        Cause(f"{name}-alike", alike, "hop -ties", applies, _hop(hop, None)),
    ]


def _mistaken_types(fmt: Format, kin: tuple[Format, ...]) -> list[Cause]:
    """Types of one width are easily taken for each other."""
    name, others = fmt.name.lower(), [other for other in kin if other != fmt]

    def applies(side: str) -> causes.Test:
        return lambda job: has_plain_mode(job) and not job.quirks and getattr(job, side) in others

    def reread(job: Job) -> Job:
        return job.but(x=Array(job.x.codes, fmt))

    result, misread = f"the result is {fmt}", f"the input is read as {fmt}"
    return [
        setting(f"to-{name}", result, "type nan zero", applies("destination"), destination=fmt),
        Cause(f"from-{name}", misread, "type nan", applies("source"), change=reread),
    ]


def _is_long_integer(job: Job) -> bool:
    return job.source.is_integer and job.source.bits == 64


def _is_float_to_integer(job: Job) -> bool:
    return job.destination.is_integer and not job.source.is_integer


_INTEGER_KIN = tuple(
    (getattr(catalog, f"S{width}"), getattr(catalog, f"U{width}"))
    for width in ("4X2", 8, 16, 32, 64)
)
_KIN: tuple[tuple[Format, ...], ...] = (
    (catalog.FP16, catalog.BF16),
    (catalog.HIF8, catalog.E4M3, catalog.E5M2),
    (catalog.E2M1X2, catalog.E1M2X2),
)
# fmt: off
_CAUSES = (
    *causes.MODES,
    setting("hybrid", "HYBRID rounding, as on Ascend", "rounding profile type",
            lambda job: job.destination == catalog.HIF8
            and job.source in (catalog.FP32, catalog.FP16),
            rounding=SpecialRounding.HYBRID, profile=ASCEND),
    *causes.SATURATION,
    setting("staged", "TCVT takes its longer route", "route", staged=True),
    setting("no-staged", "TCVT is one instruction", "route", staged=False),
    *(setting(f"profile-{name}", f"the profile {name}'s rules for NaN and infinity", "profile",
              has_plain_mode, profile=profile)
      for name, profile in PROFILES.items()),
    setting("saturate-keep-nan", "saturation is on, and keeps a NaN", "saturation profile",
            lambda job: not job["saturate"] and job["profile"].name == "pto",
            saturate=True, profile=OCP, sums_up=("saturate", "profile-ocp")),
    *(cause for kin in _KIN for fmt in kin for cause in _mistaken_types(fmt, kin)),
    *(replace(cause, is_rare=True)
      for kin in _INTEGER_KIN for fmt in kin for cause in _mistaken_types(fmt, kin)),
    *STORING,
    shorthands.POSITIVE_ZERO,
    Cause("unchecked-nan", "a NaN's bits are rounded like a number's", "nan",
          _shares_exponent, _unchecked_nan),
    shorthands.SATURATE_FINITE,
    shorthands.FLUSH_RESULTS,
    causes.FLUSH_INPUTS,
    *READING,
    *(cause for hop in causes.HOPS for cause in _hops(hop)),
    replace(causes.via(catalog.FP64, _is_long_integer, _hop(catalog.FP64, RNE)), is_rare=True),
    *to_whole_numbers(_is_float_to_integer, lambda job, whole: run(job.but(x=whole))),
    *HOPPING,
    shorthands.FLUSH_UNROUNDED,
    HIF8_TABLE,
    *CLAMPING,
    *PACKING,
    *CARRIES,
    *OTHER_MODES,
)
# fmt: on
CASEBOOK = Casebook(
    CONVERT,
    lambda job, dice: conversion_inputs(job.source, job.destination, dice, job.x.size),
    _CAUSES,
    lambda job: is_tie(job.x, job.destination),
    command="convert",
    exact=lambda job: rounded(catalog.FP64, job.x, RTO),
)
