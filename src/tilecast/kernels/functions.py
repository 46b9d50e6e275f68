"""The kernels of sqrt, rsqrt, reciprocal, exp and log."""

from collections.abc import Callable
from functools import lru_cache, partial

from tilecast.control import Flags, Rounding
from tilecast.engine import FloatRoute, Kernel, Lanes, fast_path, floats, where
from tilecast.formats import FloatFormat
from tilecast.formats.catalog import FP32, FP64
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core import doubles, exponentials, unrounded
from tilecast.kernels.core.arithmetic import lane_bits, operand, rounded
from tilecast.kernels.core.number import Number
from tilecast.kernels.float_routes import arithmetic_route, plainly
from tilecast.plans.arithmetic import Arithmetic

Function = Callable[[Number], Number]
FUNCTIONS: dict[str, Function] = {
    "sqrt": unrounded.square_root,
    "rsqrt": unrounded.reciprocal_root,
    "reciprocal": unrounded.reciprocal,
    "exp": exponentials.exponential,
    "log": exponentials.logarithm,
}
# The same, by the CPU's FP64 instructions.
IN_DOUBLES: dict[str, Function] = {
    "sqrt": doubles.square_root,
    "rsqrt": doubles.reciprocal_root,
    "exp": partial(exponentials.exponential, digits=doubles.exp_digits),
    "log": partial(exponentials.logarithm, digits=doubles.log_digits),
}
_ONES = {fmt.bits: fmt.bias << fmt.fraction_bits for fmt in (FP32, FP64)}
# For the formats and modes in which the CPU can do the rounding too.
_INSTRUCTIONS = {
    "sqrt": plainly(floats.sqrt),
    "reciprocal": plainly(lambda x: floats.divide(x.like(_ONES[x.bits]), x)),
}


@lru_cache(maxsize=CACHED_KERNELS)
def function_kernel(name: str, plan: Arithmetic) -> Kernel:
    fmt = plan.source
    assert isinstance(fmt, FloatFormat)
    route = arithmetic_route(_INSTRUCTIONS[name], plan) if name in _INSTRUCTIONS else None
    if route is None and name in IN_DOUBLES and fmt.precision <= exponentials.OPERAND_BITS:
        in_doubles = partial(function_lanes, IN_DOUBLES[name], plan)
        has_quicker = (name, fmt, plan.rounding) == ("rsqrt", FP32, Rounding.RNE)
        route = flagless_route(partial(_fp32_rsqrt, in_doubles) if has_quicker else in_doubles)
    body = partial(function_lanes, FUNCTIONS[name], plan)
    return Kernel(body, [port(fmt)], [port(fmt)], lane_bits(fmt), float_route=route)


def _fp32_rsqrt(general: Callable[[Lanes], tuple[Lanes, Lanes]], x: Lanes) -> tuple[Lanes, ...]:
    """Refines FP32's sqrt(x) / x, which rounds twice, by one step of Newton's method.

    proof/functions.py shows that the result is correctly rounded for every positive normal x.
    Some other forms of the same step are wrong for one x in 2**24.
    """
    one, fraction, sign = _ONES[32], FP32.fraction_bits, 1 << FP32.sign_bit

    def quickly() -> tuple[Lanes, Lanes]:
        y = floats.divide(floats.sqrt(x), x)
        high = floats.multiply(x ^ sign, y)
        low = floats.fma(x, y, high)  # so that x * y is exactly low - high
        error = floats.fma(low ^ sign, y, floats.fma(high, y, x.like(one)))  # 1 - x * y * y
        step = floats.multiply(error, x.like(one - (1 << fraction)))  # half of it
        is_power_of_four = x & (2 << fraction) - 1 == 1 << fraction
        return floats.fma(y, step, y), where(is_power_of_four, 0, Flags.NX)

    is_ordinary = ~(x - (1 << fraction)).above(FP32.max_code - (1 << fraction))
    return fast_path(is_ordinary, quickly, lambda: general(x))


def flagless_route(body: Callable[..., tuple[Lanes, ...]]) -> FloatRoute:
    """Returns a route for a body that works out its own flags, as those of `IN_DOUBLES` do."""
    return FloatRoute(body, "rne", raises=(0, 0, 0, 0, 0))


def function_lanes(function: Function, plan: Arithmetic, codes: Lanes) -> tuple[Lanes, Lanes]:
    fmt, flush = plan.source, plan.flush_subnormals
    assert isinstance(fmt, FloatFormat)
    x = operand(codes, fmt, flush)
    y = function(x).resized(lane_bits(fmt))
    codes, flags = rounded(y, fmt, plan.rounding, flush)
    return codes, where(y.infinite & x.zero, Flags.DZ, flags)  # a pole: IEEE 754, 7.3
