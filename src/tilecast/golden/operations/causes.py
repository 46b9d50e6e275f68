"""The numeric causes that `explain` tries. A new cause is one entry in `CAUSES`.

A cause either changes settings, and is then printed as the options that say so, or wraps the
computation in a step, and is printed as `--quirk NAME`. Steps nest in the order of the table.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilecast.array import Array
from tilecast.control import ASCEND, OCP, PROFILES, Rounding, SpecialRounding
from tilecast.formats import BinaryFormat, FloatFormat, Format
from tilecast.formats.catalog import BF16, E1M2X2, E2M1X2, E4M3, E5M2, FP16, FP32, HIF8, S8, TF32
from tilecast.golden.job import CONVERT, DIVIDE, NO_OFFSET, QUANTIZE, Job, Step
from tilecast.golden.operations import faults
from tilecast.golden.operations.memo import divide

Test = Callable[[Job], Any]


@dataclass(frozen=True, eq=False)
class Cause:
    name: str
    text: str
    topics: str  # two causes that share one of these words are not tried together
    applies: Test
    step: Step | None = None
    change: Callable[[Job], Job] | None = None
    sums_up: tuple[str, ...] = ()  # the causes that this one is short for

    @cached_property
    def parts(self) -> frozenset[str]:
        return frozenset(self.sums_up or (self.name,))

    def apply(self, job: Job) -> Job:
        if self.change is None:
            return self.as_quirk(job)
        changed = self.change(job)
        pairs = (job.multiplier, changed.multiplier), (job.zero_point, changed.zero_point)
        # No option can spell a change to every channel's parameter.
        by_channel = any(new is not old and new.ndim for old, new in pairs)
        return self.as_quirk(job) if by_channel else changed

    def as_quirk(self, job: Job) -> Job:
        change = self.change or (lambda job: job)
        step = self.step or (lambda job, run: run(change(job)))
        depth = CAUSES.index(self) if self in CAUSES else -1
        quirks = sorted([*job.quirks, (depth, self.name, step)], key=lambda quirk: quirk[0])
        return job.but(quirks=tuple(quirks))


def _setting(name: str, text: str, topics: str, applies: Test, **changes: Any) -> Cause:
    def is_new(job: Job) -> bool:
        return applies(job) and any(getattr(job, key) != new for key, new in changes.items())

    parts = changes.pop("sums_up", ())
    return Cause(name, text, topics, is_new, None, lambda job: job.but(**changes), parts)


def _converts(job: Job) -> bool:
    return job.operation == CONVERT


def _converts_plainly(job: Job) -> bool:
    return _converts(job) and isinstance(job.rounding, Rounding) and not job.quirks


def _quantizes(job: Job) -> bool:
    return job.operation == QUANTIZE


def _divides(job: Job) -> bool:
    return job.operation == DIVIDE


def _rounds(job: Job) -> bool:
    both_whole = _converts(job) and job.source.is_integer and job.destination.is_integer
    return job.algo is None and not both_whole


def _is_float(fmt: Format) -> bool:
    return isinstance(fmt, FloatFormat)


def _from_float(job: Job) -> bool:
    return _is_float(job.source) and not job.flush_subnormals


def _to_float(job: Job) -> bool:
    return _is_float(job.destination) and not job.flush_subnormals


def _has_offset(job: Job) -> bool:
    return _quantizes(job) and bool(job.zero_point.any())


def _offset_has_top_bit(job: Job) -> bool:
    return _quantizes(job) and job.saturate and bool((job.zero_point & 0x80).any())


def _has_reciprocal(job: Job) -> bool:
    return _quantizes(job) and bool(divide(1.0, job.multiplier).codes.max() <= FP32.max_code)


def _shares_exponent(job: Job) -> bool:
    a, b = job.source, job.destination
    if not (_converts(job) and isinstance(a, BinaryFormat) and isinstance(b, BinaryFormat)):
        return False
    return a.bias == b.bias and a.precision > b.precision and b.descriptor.has_infinity


def _loses(hop: Format) -> Test:
    """Whether some source value is none of `hop`."""
    holds = (FP32, FP16, BF16) if hop == FP32 else (hop,)
    return lambda job: job.source not in holds and job.source.bits > 8


def _hops(hop: Format) -> list[Cause]:
    name, loses = hop.name.lower(), _loses(hop)

    def converts(job: Job) -> bool:
        return _converts(job) and hop != job.destination and loses(job)

    def applies(job: Job) -> bool:
        divides = _divides(job) and job.algo is None and hop != job.source
        return converts(job) or divides or _quantizes(job)

    return [
        Cause(
            f"via-{name}", f"a hop through {hop}: two roundings", "hop", applies, faults.via(hop)
        ),
        Cause(
            f"via-{name}-rtz",
            f"a hop through {hop} that truncates",
            "hop",
            converts,
            faults.via(hop, Rounding.RTZ),
        ),
        Cause(
            f"via-{name}-alike",
            f"a hop through {hop} that rounds and saturates as the last step does",
            "hop",
            converts,
            faults.via(hop, None),
        ),
        Cause(
            f"product-in-{name}",
            f"the product is rounded to {hop} before the zero point is added",
            "hop",
            _has_offset,
            faults.product_in(hop),
        ),
    ]


def _mistaken_types(fmt: Format, kin: tuple[Format, ...]) -> list[Cause]:
    """Types of one width are easily taken for each other."""
    name, others = fmt.name.lower(), [other for other in kin if other != fmt]

    def applies(side: str) -> Test:
        return lambda job: _converts_plainly(job) and getattr(job, side) in others

    return [
        _setting(
            f"to-{name}",
            f"the result is {fmt}",
            "type nan zero",
            applies("destination"),
            destination=fmt,
        ),
        Cause(
            f"from-{name}",
            f"the input is read as {fmt}",
            "type nan",
            applies("source"),
            change=lambda job: job.but(x=Array(job.x.codes, fmt)),
        ),
    ]


_KIN: tuple[tuple[Format, ...], ...] = ((FP16, BF16), (HIF8, E4M3, E5M2), (E2M1X2, E1M2X2))
_MODES = {
    Rounding.RNE: "ties go to even",
    Rounding.RNA: "ties go away from zero",
    Rounding.RHB: "ties go up",
    Rounding.RTZ: "it truncates toward zero",
    Rounding.RTM: "it rounds down",
    Rounding.RTP: "it rounds up",
    Rounding.RTO: "it rounds to odd",
}

# fmt: off
CAUSES: tuple[Cause, ...] = (
    *(_setting(mode.value, how, "rounding algo", _rounds, rounding=mode)
      for mode, how in _MODES.items()),
    _setting("hybrid", "HYBRID rounding, as on Ascend", "rounding profile type",
             lambda job: _converts(job) and job.destination == HIF8 and job.source in (FP32, FP16),
             rounding=SpecialRounding.HYBRID, profile=ASCEND),
    _setting("saturate", "saturation is on", "saturation",
             lambda job: not _divides(job), saturate=True),
    _setting("no-saturate", "saturation is off", "saturation",
             lambda job: not _divides(job), saturate=False),
    *(_setting(f"profile-{name}", f"the profile {name}'s rules for NaN and infinity", "profile",
               lambda job: _converts(job) and isinstance(job.rounding, Rounding), profile=profile)
      for name, profile in PROFILES.items()),
    _setting("saturate-keep-nan", "saturation is on, and keeps a NaN", "saturation profile",
             lambda job: _converts(job) and not job.saturate and job.profile.name == "pto",
             saturate=True, profile=OCP, sums_up=("saturate", "profile-ocp")),
    *(cause for kin in _KIN for fmt in kin for cause in _mistaken_types(fmt, kin)),
    _setting("flush-subnormals", "subnormal inputs and results are flushed to zero", "in out",
             lambda job: _divides(job) and job.algo is None,
             flush_subnormals=True, sums_up=("flush-inputs", "flush-results")),
    _setting("keep-subnormals", "subnormals are kept", "in out",
             lambda job: _divides(job) and job.algo is None, flush_subnormals=False),
    _setting("ieee", "plain IEEE division", "algo", _divides, algo=None),
    *(_setting(name, text, "algo in out hop", lambda job: _divides(job) and job.source != BF16,
               algo=algo, rounding=Rounding.RNE, flush_subnormals=False)
      for name, algo, text in (
          ("div-ftz-true", "PRECISION_1ULP_FTZ_TRUE", "Ascend's Div, which flushes subnormals"),
          ("div-ftz-false", "PRECISION_1ULP_FTZ_FALSE",
           "Ascend's Div with its subnormal wrapper, which rounds twice"))),

    Cause("positive-zero", "a zero result loses its sign", "zero",
          lambda job: job.destination.descriptor.has_signed_zero, faults.positive_zero),
    Cause("unchecked-nan", "a NaN's bits are rounded like a number's", "nan",
          _shares_exponent, faults.unchecked_nan),
    Cause("saturate-finite", "only finite inputs saturate; infinities and NaNs pass", "saturation",
          lambda job: _converts(job) and _from_float(job) and _to_float(job),
          faults.saturate_finite),
    Cause("saturate-result", "infinite results are clamped, and NaNs become zero", "saturation",
          _divides, faults.saturate_result),
    Cause("flush-results", "subnormal results are flushed to zero", "out",
          _to_float, faults.flush_results),
    Cause("flush-inputs", "subnormal inputs are flushed to zero", "in",
          _from_float, faults.flush_inputs),
    Cause("flush-unrounded", "results that are subnormal before rounding are flushed", "out",
          lambda job: _to_float(job) and job.algo is None, faults.flush_unrounded),

    Cause("narrow-range", "the lowest code is not used, as in a clamp to -127..127", "saturation",
          lambda job: _quantizes(job) and job.saturate, faults.narrow_range),

    Cause("unsigned-result", "the result has the other signedness, with the same zero point byte",
          "offset", _quantizes, change=faults.other_signedness(shifted=False)),
    Cause("offset-128", "an unsigned offset: the result is moved by 128, to the other type",
          "offset", _quantizes, change=faults.other_signedness(shifted=True)),
    Cause("no-zero-point", "the zero point is not added", "offset",
          _has_offset, change=lambda job: job.but(zero_point=NO_OFFSET)),
    Cause("negated-zero-point", "the zero point is subtracted", "offset",
          lambda job: _has_offset(job) and job.destination == S8 and job.zero_point.min() > -128,
          change=faults.negated_zero_point),
    # FP19 is the top 19 bits of FP32, as TF32 is.
    Cause("fp19-multiplier", "the multiplier is cut to FP19", "multiplier",
          _quantizes, change=faults.multiplier_in(TF32, Rounding.RTZ)),
    Cause("fp19-multiplier-rne", "the multiplier is rounded to FP19", "multiplier",
          _quantizes, change=faults.multiplier_in(TF32, Rounding.RNE)),
    Cause("bf16-multiplier", "the multiplier is rounded to BF16", "multiplier",
          _quantizes, change=faults.multiplier_in(BF16, Rounding.RNE)),
    Cause("inverted-multiplier", "it multiplies by 1 / multiplier", "scaling",
          _has_reciprocal, change=lambda job: job.but(multiplier=divide(1.0, job.multiplier))),
    *(Cause(f"inputs-in-{hop.name.lower()}", f"the inputs are rounded to {hop} first", "inputs",
            lambda job, hop=hop: not _converts(job) and _loses(hop)(job),  # type: ignore[misc]
            faults.inputs_in(hop))
      for hop in (FP16, BF16)),
    Cause("divide", "it divides by the multiplier, in FP32", "scaling",
          _quantizes, faults.divide_by_multiplier),
    Cause("divide-by-reciprocal", "it divides by 1 / multiplier, in FP32", "scaling",
          _quantizes, faults.divide_by_reciprocal),
    Cause("swapped-operands", "dividend and divisor are swapped", "operands",
          _divides, lambda job, run: run(job.but(x=job.divisor, divisor=job.x))),
    *(cause for hop in (FP32, FP16, BF16) for cause in _hops(hop)),
    Cause("all-in-fp16", "inputs and arithmetic are all in FP16", "hop inputs",
          lambda job: _quantizes(job) or (_divides(job) and job.source == FP32),
          faults.all_in(FP16)),
    Cause("times-reciprocal", "it multiplies by a rounded 1 / divisor", "operands",
          _divides, faults.times_reciprocal),
    Cause("late-zero-point", "the zero point is added after rounding", "offset",
          _has_offset, faults.late_zero_point),
    Cause("clamp-before-zero-point", "it rounds and clamps, and then adds the zero point",
          "offset saturation",
          lambda job: _has_offset(job) and job.saturate and job.destination == S8,
          faults.clamp_before_zero_point),
    Cause("early-zero-point", "the zero point is added before multiplying, in FP32", "offset",
          _has_offset, faults.early_zero_point),
    Cause("unsigned-offset", "an unsigned offset: the zero point's top bit is misread", "offset",
          _offset_has_top_bit, faults.misread_zero_point(8)),
    Cause("unsigned-offset-9", "an unsigned offset: the 9-bit field loses its sign", "offset",
          lambda job: _offset_has_top_bit(job) and job.destination == S8,
          faults.misread_zero_point(9)),
)
# fmt: on


def causes_for(job: Job) -> list[Cause]:
    """Those that are not in force, and that do not contradict a quirk that is."""
    in_force = {name for _, name, _ in job.quirks}
    taken = {topic for cause in CAUSES if cause.name in in_force for topic in cause.topics.split()}
    return [c for c in CAUSES if c.applies(job) and not taken.intersection(c.topics.split())]
