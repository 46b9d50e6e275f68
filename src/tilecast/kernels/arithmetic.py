"""The kernels of element-wise arithmetic: what each operation does to floats and to integers."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, floats, where
from tilecast.formats import FloatFormat, IntegerFormat
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core import arithmetic
from tilecast.kernels.core.integers import round_to_whole
from tilecast.kernels.core.number import unpack_integer
from tilecast.kernels.core.significands import whole_quotient
from tilecast.kernels.float_routes import Instruction, arithmetic_route, fused, plainly
from tilecast.plans.arithmetic import Arithmetic, NanRule

OnFloats = Callable[..., tuple[Lanes, Lanes]]


class Rule(NamedTuple):
    """How one operation is computed on floats, on integers and, optionally, by the CPU."""

    operands: int
    on_floats: OnFloats  # from the plan and the codes, to codes and flags
    on_integers: Callable[..., Lanes]  # from the format and the values, to a value that may wrap
    float_lanes: Callable[[FloatFormat], int] = arithmetic.lane_bits
    least_integer_lanes: int = 8
    on_cpu: Instruction | None = None


@lru_cache(maxsize=CACHED_KERNELS)
def arithmetic_kernel(rule: Rule, plan: Arithmetic) -> Kernel:
    fmt = plan.source
    if isinstance(fmt, FloatFormat):
        bits, body = rule.float_lanes(fmt), partial(rule.on_floats, plan)
    else:
        assert isinstance(fmt, IntegerFormat)
        bits = max(fmt.bits, rule.least_integer_lanes)
        body = partial(_wrapped, rule, fmt, bits)
    route = arithmetic_route(rule.on_cpu, plan) if rule.on_cpu else None
    return Kernel(body, [port(fmt)] * rule.operands, [port(fmt)], bits, float_route=route)


def _wrapped(rule: Rule, fmt: IntegerFormat, bits: int, *codes: Lanes) -> tuple[Lanes, Lanes]:
    """Integers keep their low bits and raise no flag (PTO's elementwise.asl)."""
    value = rule.on_integers(fmt, *(unpack_integer(x, fmt, bits) for x in codes))
    return value & ((1 << fmt.bits) - 1), value.like(0)


def _rounding(function: OnFloats) -> OnFloats:
    return lambda plan, *codes: function(*codes, plan.source, plan.rounding, plan.flush_subnormals)


def _signless(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Adapts an operation whose low bits are the same for signed and unsigned integers."""
    return lambda fmt, *values: function(*values)


def _truncated_quotient(fmt: IntegerFormat, a: Lanes, b: Lanes) -> Lanes:
    if not fmt.signed:
        return whole_quotient(a, b, fmt.bits)
    magnitude = whole_quotient(abs(a), abs(b), fmt.bits)
    return where(a ^ b < 0, -magnitude, magnitude)


def _extreme(largest: bool) -> Rule:
    def on_floats(plan: Arithmetic, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
        assert isinstance(plan.source, FloatFormat)
        propagate = plan.nan is NanRule.PROPAGATE
        return arithmetic.extreme(a, b, plan.source, largest, propagate, plan.flush_subnormals)

    def on_integers(fmt: IntegerFormat, a: Lanes, b: Lanes) -> Lanes:
        above = a > b if fmt.signed else a.above(b)
        return where(above, a, b) if largest else where(above, b, a)

    return Rule(2, on_floats, on_integers)


def _whole_number(x: Lanes, fmt: FloatFormat, mode: Rounding, flush: bool) -> tuple[Lanes, Lanes]:
    number = arithmetic.operand(x, fmt, flush)
    units = number.precision - 1  # from this exponent up, every number is whole
    magnitude, lost = round_to_whole(replace(number, exponent=number.exponent.min(units)), mode)
    whole = replace(
        number,
        significand=magnitude,
        exponent=number.exponent.max(units),
        min_exponent=max(number.min_exponent, units),
        max_exponent=max(number.max_exponent, units),
        is_normalized=False,
    )
    codes, flags = arithmetic.rounded(whole, fmt, mode, flush)
    return codes, flags | where((lost != 0) & ~(number.nan | number.infinite), Flags.NX, 0)


ADD = Rule(2, _rounding(arithmetic.add), _signless(operator.add), on_cpu=plainly(floats.add))
SUBTRACT = Rule(
    2, _rounding(arithmetic.subtract), _signless(operator.sub), on_cpu=plainly(floats.subtract)
)
MULTIPLY = Rule(
    2, _rounding(arithmetic.multiply), _signless(operator.mul), on_cpu=plainly(floats.multiply)
)
DIVIDE = Rule(
    2,
    _rounding(arithmetic.divide),
    _truncated_quotient,
    least_integer_lanes=32,
    on_cpu=plainly(floats.divide),
)
FMA = Rule(
    3,
    _rounding(arithmetic.fma),
    _signless(lambda a, b, c: a * b + c),
    arithmetic.fused_lane_bits,
    on_cpu=fused,
)
MAXIMUM = _extreme(largest=True)
MINIMUM = _extreme(largest=False)
ROUND = Rule(1, _rounding(_whole_number), _signless(lambda x: x))
