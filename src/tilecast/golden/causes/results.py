"""Causes that change a result after it was rounded: flushing, clamping and ways to store it."""

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, FloatFormat, Format
from tilecast.golden.causes.cause import Cause
from tilecast.golden.causes.rules import Shorthand
from tilecast.program.calls import Call
from tilecast.program.elements import is_nan, is_negative, sign_bit
from tilecast.program.elementwise import Arithmetic, Conversion
from tilecast.program.steps import Step


def keeps_subnormals(fmt: Format, step: Step) -> bool:
    is_flushing = step.settings.get("flush_subnormals") or step.settings.get("ftz")
    return isinstance(fmt, FloatFormat) and not is_flushing


def rounds_once(step: Call) -> bool:
    return step.rounds and step.rounds_once


def _is_signed_integer(step: Step) -> bool:
    return step.destination.is_integer and step.destination.min < 0


def _offset_binary(step: Step) -> Array:
    """GPTQ's and GGML's int4 hold the value plus 8."""
    fmt = step.destination
    return Array(step.result.codes ^ fmt.code_dtype.type(fmt.min_code), fmt)


def _sign_magnitude(step: Step) -> Array:
    """As Tenstorrent's packer stores integers (tenstorrent/tt-metal, pull request 48967)."""
    result, fmt = step.result, step.destination
    top = fmt.code_dtype.type(fmt.min_code)
    magnitude = np.minimum((~result.codes & (top - np.uint8(1))) + np.uint8(1), top - np.uint8(1))
    return Array(np.where(is_negative(result), magnitude | top, result.codes), fmt)


def _shares_exponent(step: Step) -> bool:
    a, b = step.source, step.destination
    if not (isinstance(a, BinaryFormat) and isinstance(b, BinaryFormat)):
        return False
    return a.bias == b.bias and a.precision > b.precision and b.descriptor.has_infinity


def _unchecked_nan(step: Step) -> Array:
    """A NaN rounds as a number does if the top bit of its exponent is cleared meanwhile."""
    nan, result = is_nan(step.x.codes, step.source), step.result.codes
    if nan.any():
        numbers = Array(step.x.codes ^ (sign_bit(step.source) >> 1), step.source)
        rounded = step.but(x=numbers).result.codes + (sign_bit(step.destination) >> 1)
        result = np.where(nan, rounded, result)
    return Array(result, step.destination)


# fmt: off
FLUSH_UNROUNDED = Shorthand(
    "flush-unrounded", "results that are subnormal before rounding are flushed", "flush-out", Call,
    lambda step: keeps_subnormals(step.destination, step) and rounds_once(step),
    rules=("tiny=zero",))
CAUSES = (
    Cause("offset-binary", "each integer is stored with half the range added, as int4 value + 8",
          "storing", Call, _is_signed_integer, _offset_binary, is_rare=True),
    Cause("sign-magnitude", "each integer is stored as a sign and a magnitude",
          "storing", Call, _is_signed_integer, _sign_magnitude, is_rare=True),
    Shorthand("positive-zero", "a zero result loses its sign", "zero", Call,
              lambda step: step.destination.descriptor.has_signed_zero,
              rules=("zero-result=0x0",)),
    Cause("unchecked-nan", "a NaN's bits are rounded like a number's", "nan", Conversion,
          _shares_exponent, _unchecked_nan),
    Shorthand("saturate-finite", "only finite inputs saturate; infinities and NaNs pass",
              "saturation", Conversion,
              lambda step: all(isinstance(x, FloatFormat) for x in (step.source, step.destination)),
              rules=("finite=saturate", "not-finite=no-saturate")),
    Shorthand("saturate-result", "infinite results are clamped, and NaNs become zero",
              "saturation", Arithmetic, lambda step: step.is_in_floats,
              rules=("infinite-result=largest", "nan-result=0x0")),
    Shorthand("flush-results", "subnormal results are flushed to zero", "flush-out", Call,
              lambda step: keeps_subnormals(step.destination, step),
              rules=("subnormal-result=zero",)),
)
# fmt: on
