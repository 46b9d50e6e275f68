"""The vector unit's arithmetic for one element, and the tile library's sums for one row or column.

Each takes codes and their format, and then the options of its namesake in `tilecast.ascend`.
"""

import operator
from collections.abc import Callable, Sequence

from tilecast.control import Flags
from tilecast.exact import arithmetic, functions
from tilecast.exact.ascend.division import div
from tilecast.exact.conversion import convert
from tilecast.exact.integers import fit
from tilecast.exact.sums import summed
from tilecast.exact.values import Result, decode
from tilecast.formats import Format, FormatLike, IntegerFormat, get_format
from tilecast.formats.catalog import FP16, FP32, FP64
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.sums import for_tile, resolve_col_sum, resolve_row_sum
from tilecast.plans.ascend.vector import resolve_instruction


class _Unit:
    """Runs instructions one after the other, and keeps the flags of all."""

    def __init__(
        self, name: str, format: FormatLike, saturate: bool, device: str, ftz: bool | None = None
    ) -> None:
        self.plan = resolve_instruction(name, get_format(format), saturate, get_device(device), ftz)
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
        """The wrappers ask for less than the largest subnormal, where they mean no more than it."""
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


def _function(name: str, steps: Callable[[_Unit, int], int]) -> Callable[..., Result]:
    def rule(
        x: int,
        format: FormatLike,
        *,
        ftz: bool | None = None,
        saturate: bool = False,
        device: str = "950",
    ) -> Result:
        unit = _Unit(name, format, saturate, device, ftz)
        return unit.result(steps(unit, x))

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
    """One row of a tile that has `rows`."""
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
