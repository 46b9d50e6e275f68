"""The plan of an element-wise operation whose operands and result have one format."""

from dataclasses import dataclass

from tilecast._support.arguments import choose
from tilecast._support.floors import StrEnum
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat, Format, FormatLike, ScaleFormat, get_format
from tilecast.formats.catalog import FP32


class NanRule(StrEnum):
    """What a maximum or a minimum gives when one operand is a NaN."""

    IGNORE = "ignore"  # PTO's TMAX and TMIN, and IEEE 754's maximumNumber
    PROPAGATE = "propagate"  # Ascend's Max and Min, and IEEE 754's maximum


def get_nan_rule(nan: object) -> NanRule:
    return choose(nan, {rule.value: rule for rule in NanRule}, "rule for nan")


@dataclass(frozen=True)
class Arithmetic:
    source: Format
    rounding: Rounding = Rounding.RNE
    flush_subnormals: bool = False
    nan: NanRule = NanRule.IGNORE

    def __post_init__(self) -> None:
        arithmetic_format(self.source)

    @property
    def destination(self) -> Format:
        return self.source


def arithmetic_format(format: FormatLike) -> Format:
    """Returns the format, and refuses one that cannot hold every result of arithmetic."""
    fmt = get_format(format)
    if isinstance(fmt, ScaleFormat):
        lack = "it is a scale type, with no zero and no sign"
    elif not fmt.is_integer and fmt.canonical_nan is None:
        lack = "it has no NaN for an invalid result"
    else:
        return fmt
    raise ArgumentError(
        f"{fmt} has no arithmetic, since {lack}; convert it to a type such as FP32 first"
    )


def resolve_division(
    source: Format, rounding: Rounding | None, flush_subnormals: bool
) -> Arithmetic:
    default = Rounding.RTZ if source.is_integer else Rounding.RNE
    if source.is_integer and rounding not in (None, default):
        raise ArgumentError(
            f"{source} is always divided toward zero, not under {rounding}; leave the rounding "
            "out, or divide in FP64 and convert the quotient with that mode"
        )
    return Arithmetic(source, rounding or default, flush_subnormals)


TRANSCENDENTAL = ("exp", "log")


def function_format(name: str, format: FormatLike) -> FloatFormat:
    fmt = arithmetic_format(format)
    if not isinstance(fmt, FloatFormat):
        raise ArgumentError(f"{name} takes floats, not {fmt}; convert it to a type such as FP32")
    return fmt


def resolve_function(
    name: str, source: Format, rounding: Rounding, flush_subnormals: bool
) -> Arithmetic:
    fmt = function_format(name, source)
    if name in TRANSCENDENTAL and fmt.precision > FP32.precision:
        raise ArgumentError(
            f"{name} takes floats of up to {FP32.precision} significant bits, and {fmt} has "
            f"{fmt.precision}; convert it to FP32, or use tilecast.exact.{name} on single values"
        )
    return Arithmetic(fmt, rounding, flush_subnormals)
