"""The vector unit's arithmetic for one element, and the tile library's sums for one row or column.

Each takes codes and their format, and then the options of its namesake in `tilecast.ascend`.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any

from tilecast.control import ASCEND, Flags, Rounding
from tilecast.errors import ArgumentError
from tilecast.exact import arithmetic, functions
from tilecast.exact.conversion import convert, fit
from tilecast.exact.floats import to_float
from tilecast.exact.sums import summed
from tilecast.exact.values import UNDERFLOW, Kind, Result, Value, decode, floor_log2, power_of_two
from tilecast.formats import BinaryFormat, Format, FormatLike, IntegerFormat, get_format
from tilecast.formats.catalog import FP16, FP32, FP64
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.sums import for_tile, resolve_col_sum, resolve_row_sum
from tilecast.plans.ascend.vector import TileDivision, resolve_instruction


class _Unit:
    """Runs instructions one after the other, and keeps the flags of all."""

    def __init__(
        self, name: str, format: FormatLike, saturate: bool, device: str, **options: Any
    ) -> None:
        source = get_format(format)
        self.plan = resolve_instruction(name, source, saturate, get_device(device), **options)
        self.format, self.flags = self.plan.source, Flags.NONE

    def run(self, rule: Callable[..., Result], *codes: int, **options: object) -> int:
        code, flags = rule(*codes, self.format, **options)
        self.flags |= flags
        return _written(code, self.format, self.plan.saturate)

    def core(self, rule: Callable[..., Result], x: int) -> int:
        return self.run(rule, x, flush_subnormals=self.plan.ftz or self.plan.is_wrapped)

    def scaled(self, x: int, power: int) -> int:
        factor = convert((1023 + power) << 52, FP64, self.format).code
        return self.run(arithmetic.multiply, x, factor)

    def takes_as_subnormal(self, x: int) -> bool:
        """The wrappers test with < where they mean <=, and so miss the largest subnormal."""
        is_less = decode(x, self.format).negative or x < (
            0x3FF if self.format == FP16 else 0x7FFFFF
        )
        return self.plan.is_wrapped and is_less

    def result(self, code: int) -> Result:
        return Result(code, self.flags)


def _written(code: int, fmt: Format, saturate: bool) -> int:
    return convert(code, fmt, fmt, saturate=True).code if saturate else code


def _binary(name: str, exactly: Callable[[int, int], int], **options: str) -> Callable[..., Result]:
    def rule(
        a: int, b: int, format: FormatLike, *, saturate: bool = False, device: str = "950"
    ) -> Result:
        unit = _Unit(name, format, saturate, device)
        fmt = unit.format
        if isinstance(fmt, IntegerFormat):
            return Result(
                fit(exactly(*(int(decode(x, fmt).signed) for x in (a, b))), fmt, saturate)
            )
        return unit.result(unit.run(getattr(arithmetic, name), a, b, **options))

    return rule


add = _binary("add", operator.add)
subtract = _binary("subtract", operator.sub)
multiply = _binary("multiply", operator.mul)
maximum = _binary("maximum", max, nan="propagate")
minimum = _binary("minimum", min, nan="propagate")


def multiply_add(
    a: int, b: int, c: int, format: FormatLike, *, saturate: bool = False, device: str = "950"
) -> Result:
    unit = _Unit("multiply_add", format, saturate, device)
    if unit.plan.device is Device.ASCEND_950:
        return unit.result(unit.run(arithmetic.fma, a, b, c))
    return unit.result(unit.run(arithmetic.add, unit.run(arithmetic.multiply, a, b), c))


def _sqrt(unit: _Unit, x: int) -> int:
    if unit.plan.refines_root:
        return unit.run(functions.sqrt, x)
    if not unit.takes_as_subnormal(x):
        return unit.core(functions.sqrt, x)
    power = 24 if unit.format == FP32 else 12
    return unit.scaled(unit.core(functions.sqrt, unit.scaled(x, power)), -power // 2)


def _log(unit: _Unit, x: int) -> int:
    if not unit.takes_as_subnormal(x):
        return unit.core(functions.log, x)
    power = 23 if unit.format == FP32 else 10
    correction = convert(functions.log((1023 - power) << 52, FP64).code, FP64, unit.format).code
    return unit.run(arithmetic.add, unit.core(functions.log, unit.scaled(x, power)), correction)


def _exp(unit: _Unit, x: int) -> int:
    plain = unit.core(functions.exp, x)
    if plain or not unit.plan.is_wrapped:
        return plain
    unit.flags = Flags.NONE  # the first result is thrown away
    root = unit.core(functions.exp, unit.scaled(x, -1))
    return unit.run(arithmetic.multiply, root, root)


def _reciprocal(unit: _Unit, x: int) -> int:
    plan, fmt = unit.plan, unit.format
    rounded = unit.run(functions.reciprocal, x, flush_subnormals=plan.ftz)
    if plan.device is Device.A2_A3:
        return rounded
    one = convert(1023 << 52, FP64, fmt).code
    is_constant = plan.is_wrapped and fmt.is_nan(x)  # which no instruction computes
    return _written(
        div(one, x, fmt, wrapped=plan.is_wrapped), fmt, plan.saturate and not is_constant
    )


def _estimate(name: str, x: int, fmt: BinaryFormat, flush_subnormals: bool) -> Result:
    """A2/A3's Reciprocal or Rsqrt: the function at the middle of a cell, rounded to 9 bits.

    Each binade is cut into 256 equal cells for the reciprocal, and into 128 for the root.
    """
    degree, cells = (1, 256) if name == "reciprocal" else (2, 128)
    value = decode(arithmetic.flushed(x, fmt) if flush_subnormals else x, fmt)
    is_ordinary = value.kind is Kind.FINITE and value.magnitude != 0
    if not is_ordinary or (value.negative and name == "rsqrt"):
        true_function = functions.reciprocal if name == "reciprocal" else functions.rsqrt
        return true_function(x, fmt, flush_subnormals=flush_subnormals)

    binade = floor_log2(value.magnitude)
    width, exponent = power_of_two(binade) / cells, binade // degree
    middle = (value.magnitude // width + Fraction(1, 2)) * width
    estimate = _in_512ths(middle / power_of_two(degree * exponent), degree)
    result = Value(value.negative, estimate / power_of_two(exponent))
    code, flags = to_float(result, fmt, Rounding.RNE, False, ASCEND)
    if (flushed := arithmetic.flushed(code, fmt)) != code:
        return Result(flushed if flush_subnormals else code, UNDERFLOW)
    return Result(code, flags | Flags.NX)  # an estimate is never the true value


@cache
def _in_512ths(middle: Fraction, degree: int) -> Fraction:
    """Returns the multiple of 1/512 that is nearest to middle ** (-1 / degree)."""
    n = next(n for n in itertools.count(256) if Fraction(2 * n + 1, 1024) ** degree * middle > 1)
    return Fraction(n, 512)


def _function(name: str, steps: Callable[[_Unit, int], int]) -> Callable[..., Result]:
    def rule(
        x: int,
        format: FormatLike,
        *,
        ftz: bool | None = None,
        high_precision: bool = False,
        estimate: bool = False,
        saturate: bool = False,
        device: str = "950",
    ) -> Result:
        options = {"ftz": ftz, "high_precision": high_precision, "estimate": estimate}
        unit = _Unit(name, format, saturate, device, **options)
        return unit.result(unit.core(partial(_estimate, name), x) if estimate else steps(unit, x))

    return rule


sqrt = _function("sqrt", _sqrt)
rsqrt = _function("rsqrt", lambda unit, x: _reciprocal(unit, _sqrt(unit, x)))
reciprocal = _function("reciprocal", _reciprocal)
exp = _function("exp", _exp)
log = _function("log", _log)


def row_sum(
    row: Sequence[int],
    format: FormatLike,
    *,
    rows: int = 1,
    special_shapes: bool = True,
    saturate: bool = False,
    device: str = "950",
) -> Result:
    """The sum of one row. `rows` is the tile's height, which can change the order of addition."""
    plan = resolve_row_sum(get_format(format), special_shapes, saturate, get_device(device))
    return summed(row, for_tile(plan, (rows, len(row))))


def col_sum(
    column: Sequence[int],
    format: FormatLike,
    *,
    binary: bool = False,
    post_update: bool = True,
    saturate: bool = False,
    device: str = "950",
) -> Result:
    plan = resolve_col_sum(get_format(format), binary, post_update, saturate, get_device(device))
    return summed(column, for_tile(plan, (len(column), 1)))


def div(a: int, b: int, format: FormatLike, *, wrapped: bool) -> int:
    """The code of a / b from the flushing core, or from the subnormal wrapper around it."""
    fmt = get_format(format)
    if fmt not in (FP32, FP16):
        raise ArgumentError(f"format must be FP32 or FP16, not {fmt}")
    assert isinstance(fmt, BinaryFormat)
    return _wrapped_div(int(a), int(b), fmt) if wrapped else _flushing_div(int(a), int(b), fmt)


def tdiv(
    a: int, b: int, format: FormatLike, *, high_precision: bool = False, device: str = "950"
) -> int:
    """The code of the tile library's a / b."""
    plan = TileDivision(get_format(format), high_precision, get_device(device))
    if plan.device is Device.ASCEND_950 and plan.source in (FP32, FP16):
        return div(a, b, format, wrapped=high_precision and plan.source == FP16)
    return 0 if plan.source.bits == 64 and not b else arithmetic.divide(a, b, format).code


def _flushing_div(a: int, b: int, fmt: BinaryFormat) -> int:
    code = arithmetic.divide(a, b, fmt, flush_subnormals=True).code
    return (1 << fmt.sign_bit) - 1 if fmt.is_nan(code) else code


def _wrapped_div(a: int, b: int, fmt: BinaryFormat) -> int:
    p, bias, sign_bit = fmt.fraction_bits, fmt.bias, 1 << fmt.sign_bit
    lowest, highest = (-23, 255) if fmt == FP32 else (-9, 31)
    if fmt.is_nan(a) or fmt.is_nan(b):
        return fmt.canonical_nan or 0

    scaled = [code % sign_bit < (1 << p) - 1 for code in (a, b)]  # all subnormals but the largest
    big_a, big_b = (
        _times_power_of_two(code, p * up, fmt) for code, up in zip((a, b), scaled, strict=True)
    )
    if any(code % sign_bit == 0 or fmt.is_infinite(code) for code in (a, b)):
        return _flushing_div(big_a, big_b, fmt)

    unit_a, unit_b = (code & ~(highest << p) | bias << p for code in (big_a, big_b))
    quotient = _times_power_of_two(
        _flushing_div(unit_a, unit_b, fmt), p * (scaled[1] - scaled[0]), fmt
    )
    field = (big_a >> p & highest) - (big_b >> p & highest) + bias
    sign = quotient & sign_bit
    if field > highest:
        return sign | highest << p
    if field <= lowest:
        return sign | (field == lowest and unit_a % sign_bit > unit_b % sign_bit)
    return _times_power_of_two(quotient, field - bias, fmt)


def _times_power_of_two(code: int, exponent: int, fmt: BinaryFormat) -> int:
    product = arithmetic.product(decode(code, fmt), Value(False, power_of_two(exponent)))
    return to_float(product, fmt, Rounding.RNE, False, ASCEND).code
