"""Causes that are other values of an elementwise operation's options and types."""

from tilecast.array import Array
from tilecast.control import ASCEND, OCP, PROFILES, Rounding, SpecialRounding
from tilecast.formats import Format, catalog
from tilecast.formats.catalog import FP16, FP32, HIF8
from tilecast.golden.causes.cause import Cause, Test, option
from tilecast.plans.ascend.device import Device
from tilecast.program.calls import Call
from tilecast.program.elementwise import Arithmetic, Conversion, Division, Elementwise
from tilecast.program.fixpipe import Fixpipe
from tilecast.program.steps import Step
from tilecast.program.sums import Sum

_MODES = {
    Rounding.RNE: ("ties go to even", "round to nearest even"),
    Rounding.RNA: ("ties go away from zero", "round to nearest, away from zero on a tie"),
    Rounding.RHB: ("ties go up", "round to nearest, upward on a tie"),
    Rounding.RTZ: ("it truncates toward zero", "truncate toward zero"),
    Rounding.RTM: ("it rounds down", "round down"),
    Rounding.RTP: ("it rounds up", "round up"),
    Rounding.RTO: ("it rounds to odd", "round to odd"),
}
# Types of one width are easily taken for each other.
_FLOAT_KIN = (
    (catalog.FP16, catalog.BF16),
    (catalog.HIF8, catalog.E4M3, catalog.E5M2),
    (catalog.E2M1X2, catalog.E1M2X2),
)
_INTEGER_KIN = tuple(
    (getattr(catalog, f"S{width}"), getattr(catalog, f"U{width}"))
    for width in ("4X2", 8, 16, 32, 64)
)


def _mode(mode: Rounding, text: str, verb: str) -> Cause:
    # Adders only round to nearest or truncate.
    serves = (Elementwise, Sum) if mode in (Rounding.RNE, Rounding.RTZ) else Elementwise
    return option(
        mode.value, text, "rounding algo", serves, lambda x: x.rounds, rounding=mode, verb=verb
    )


def _mistaken_types(fmt: Format, kin: tuple[Format, ...]) -> list[Cause]:
    def is_other_kin(side: str) -> Test:
        return lambda step: (
            step.has("destination")
            and step.has_plain_mode
            and not step.quirks
            and getattr(step, side) in kin
            and getattr(step, side) != fmt
        )

    def reread(step: Step) -> Step:
        return step.but(x=Array(step.x.codes, fmt))

    def can_reread(step: Step) -> bool:
        return is_other_kin("source")(step) and reread(step).is_offered()

    name, is_rare = fmt.name.lower(), fmt.is_integer
    # fmt: off
    return [
        option(f"to-{name}", f"the result is {fmt}", "type nan zero", Conversion,
               is_other_kin("destination"), destination=fmt, is_rare=is_rare),
        Cause(f"from-{name}", f"the input is read as {fmt}", "type nan", Conversion, can_reread,
              edit=reread, has_options=True, is_rare=is_rare),
    ]
    # fmt: on


def _may_saturate(step: Call) -> bool:
    """Among the types of the device's adders, only FP16 obeys its saturation mode."""
    if isinstance(step, Sum):
        return step.source == FP16
    return not isinstance(step, Arithmetic) or step.source == FP16 or step.source.is_integer


def _is_ieee(step: Arithmetic) -> bool:
    return step.is_in_floats and step.algo is None


def _may_refine_root(step: Arithmetic) -> bool:
    is_root = step.records.name in ("sqrt", "rsqrt")
    return is_root and step.source == FP32 and step["device"] is Device.ASCEND_950


def _algo(name: str, algo: str, text: str) -> Cause:
    # fmt: off
    return option(name, text, "algo flush-in flush-out hop", Division,
                  lambda step: step.source in (FP32, FP16),
                  algo=algo, rounding=Rounding.RNE, flush_subnormals=False)
    # fmt: on


# fmt: off
MODES = [_mode(mode, *words) for mode, words in _MODES.items()]
TRUNCATION = next(mode for mode in MODES if mode.name == "rtz")
SATURATION = (
    option("saturate", "saturation is on", "saturation", (Elementwise, Sum), _may_saturate,
           saturate=True, verb="saturate"),
    option("no-saturate", "saturation is off", "saturation", (Elementwise, Sum), _may_saturate,
           saturate=False, verb="do not saturate"),
)
CAUSES = (
    *MODES,
    option("hybrid", "HYBRID rounding, as on Ascend", "rounding profile type", Conversion,
           lambda step: step.destination == HIF8 and step.source in (FP32, FP16),
           rounding=SpecialRounding.HYBRID, profile=ASCEND),
    option("relu", "negative accumulators count as zero", "relu", Fixpipe, relu=True),
    option("no-relu", "there is no ReLU", "relu", Fixpipe, relu=False),
    *SATURATION,
    option("staged", "TCVT takes its longer route", "route", Conversion, staged=True),
    option("no-staged", "TCVT is one instruction", "route", Conversion, staged=False),
    *(option(f"profile-{name}", f"the profile {name}'s rules for NaN and infinity", "profile",
             Conversion, lambda step: step.has_plain_mode, profile=profile)
      for name, profile in PROFILES.items()),
    option("saturate-keep-nan", "saturation is on, and keeps a NaN", "saturation profile",
           Conversion, lambda step: not step["saturate"] and step["profile"].name == "pto",
           saturate=True, profile=OCP, stands_for=("saturate", "profile-ocp")),
    *(cause for kin in (*_FLOAT_KIN, *_INTEGER_KIN) for fmt in kin
      for cause in _mistaken_types(fmt, kin)),
    option("flush-subnormals", "subnormal inputs and results are flushed to zero",
           "flush-in flush-out", Arithmetic, _is_ieee,
           flush_subnormals=True, stands_for=("flush-inputs", "flush-results")),
    option("keep-subnormals", "subnormals are kept", "flush-in flush-out", Arithmetic, _is_ieee,
           flush_subnormals=False),
    option("ftz", "the device flushes subnormal inputs and results", "flush-in flush-out",
           Arithmetic, ftz=True, stands_for=("flush-inputs", "flush-results")),
    option("no-ftz", "the device keeps subnormals", "flush-in flush-out", Arithmetic, ftz=False),
    option("high-precision", "the root is corrected to the last bit", "flush-in flush-out",
           Arithmetic, _may_refine_root, high_precision=True, ftz=False),
    option("no-high-precision", "the root is not corrected", "flush-in flush-out", Arithmetic,
           lambda step: step["high_precision"] and _may_refine_root(step),
           high_precision=False, ftz=True),
    option("no-estimate", "it divides, and does not use the 8-bit estimate", "operands",
           Arithmetic, estimate=False),
    option("nan-propagate", "a NaN operand gives a NaN", "nan-rule", Arithmetic, _is_ieee,
           nan="propagate"),
    option("nan-ignore", "a single NaN operand is ignored", "nan-rule", Arithmetic, _is_ieee,
           nan="ignore"),
    option("ieee", "plain IEEE division", "algo", Division, algo=None),
    _algo("div-ftz-true", "PRECISION_1ULP_FTZ_TRUE", "Ascend's Div, which flushes subnormals"),
    _algo("div-ftz-false", "PRECISION_1ULP_FTZ_FALSE",
          "Ascend's Div with its subnormal wrapper, which rounds twice"),
)
# fmt: on
