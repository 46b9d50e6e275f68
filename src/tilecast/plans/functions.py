"""Which formats the functions take. Their plan is that of the arithmetic."""

from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat, Format, FormatLike
from tilecast.formats.catalog import FP32
from tilecast.plans.arithmetic import Arithmetic, arithmetic_format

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
