"""The rules for arithmetic and functions. Errors pass through first derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from tilecast.formats.catalog import FP64
from tilecast.program.recorded.estimate import (
    REACH,
    TINY,
    Estimate,
    Values,
    is_nothing,
    plus,
    squared,
    wide,
)
from tilecast.program.recorded.model import Run
from tilecast.program.recorded.record import Recorded

# The largest error of an operation, in roundings. A function may be an ulp off, which is two, a
# quotient may be a product with a reciprocal, and rsqrt may be a reciprocal of a root.
_FUNCTION, _TWO_FUNCTIONS = 4, 6
_LARGEST = float(np.finfo(np.float32).max)
_LINEAR = 1e-3  # up to this variance of its argument, exp is as good as linear
_SMALLEST_NORMAL = 2.0**-126
_ERF_NODES, _ERF_END = 512, 6  # nodes for each unit of the argument; erf is 1 beyond the end


def noise(step: Recorded, run: Run, roundings: float = 1) -> float:
    """The relative variance of an error that is spread evenly up to so many roundings."""
    return (roundings * run.model.unit(step.destination)) ** 2 / 3


def finished(
    step: Recorded, run: Run, value: Values, relative: Values, absolute: Values
) -> Estimate:
    """Lets a result overflow as its type does. An infinity or a NaN has no error."""
    value = np.asarray(value)
    if step.destination.is_integer:
        result = Estimate(wrapped(value, step), 0.0, absolute)
        return result if is_nothing(relative) else result._replace(relative=relative)
    if run.model.is_careful:
        underflows = (np.abs(value) < _SMALLEST_NORMAL) & (value != 0)
        if underflows.any():
            absolute = absolute + underflows * _SMALLEST_NORMAL**2
    flat = value.ravel("K")
    if float(flat @ flat) < _LARGEST**2:
        return Estimate(value, relative, absolute)
    if step.destination != FP64:
        value = np.where(np.isinf(value.astype(np.float32)), value * np.inf, value)
    variance = Estimate(value, relative, absolute).variance()
    if is_nothing(variance):
        return Estimate(value)
    return Estimate(value, 0.0, np.where(np.isfinite(value), variance, 0.0))


def wrapped(value: Values, step: Recorded) -> Values:
    """Whole numbers in the integer type of the step, wrapped around as it would."""
    fmt = step.destination
    dtype = f"{'i' if fmt.min < 0 else 'u'}{fmt.code_dtype.itemsize}"
    return (value.astype(np.int64) if value.dtype.kind == "f" else value).astype(dtype, copy=False)


def _rounded_once(
    step: Recorded, run: Run, value: Values, relative: Values, absolute: Values
) -> Estimate:
    """Adds the error of one rounding, unless FP32 holds the result.

    That is looked into only if it holds most results. Then even a tie in a later cast is judged.
    """
    if step.destination.is_integer:
        return finished(step, run, value, relative, absolute)
    value, rounding = np.asarray(value), noise(step, run)
    first = value.flat[:: value.size // 61 + 1]
    if 2 * np.count_nonzero(first.astype(np.float32) == first) > first.size:
        narrow = value.astype(np.float32)
        is_rounded = narrow != value
        if is_rounded.any():
            rounding = is_rounded * rounding
        elif is_nothing(relative) and is_nothing(absolute):
            return Estimate(narrow)
    return finished(step, run, value, relative + rounding, absolute)


def in_fp32(value: Values) -> Values | None:
    """The values as FP32, if that holds all of them."""
    value = np.asarray(value)
    first = value.flat[:64]
    if not np.array_equal(first.astype(np.float32), first):
        return None
    narrow = value.astype(np.float32, copy=False)
    return narrow if np.array_equal(narrow, value) else None


def _combined(step: Recorded, ufunc: np.ufunc, *operands: Estimate) -> Values:
    dtype = np.int64 if step.destination.is_integer else np.float64
    return ufunc(*(x.value for x in operands), dtype=dtype, casting="unsafe")


def add(step: Recorded, run: Run, a: Estimate, b: Estimate) -> Estimate:
    value = _combined(step, getattr(np, step.operation), a, b)
    if chain := step.settings.get("chain_format"):
        # In another order of the chain, either term is rounded together with some other term.
        extra = run.model.unit(chain) ** 2 / 2
        a, b = (x._replace(relative=x.relative + extra) for x in (a, b))
    return _rounded_once(step, run, value, 0.0, plus(a.variance(), b.variance()))


def multiply(step: Recorded, run: Run, a: Estimate, b: Estimate) -> Estimate:
    absolute: Values = 0.0
    if not is_nothing(a.absolute):
        # The product of two errors has long tails, and matters where both values are near zero.
        absolute = a.absolute * plus(squared(b.value), REACH**2 * b.absolute)
    if not is_nothing(b.absolute):
        absolute = plus(absolute, b.absolute * squared(a.value))
    value = _combined(step, np.multiply, a, b)
    return _rounded_once(step, run, value, plus(a.relative, b.relative), absolute)


def square(step: Recorded, run: Run, x: Estimate) -> Estimate:
    value, absolute = _combined(step, np.square, x), x.absolute
    if not is_nothing(absolute):
        absolute = absolute * (4.0 * value + REACH**2 * absolute)
    return _rounded_once(step, run, value, 4 * x.relative, absolute)


def _off_the_pole(x: Estimate, *, is_positive: bool = False) -> Estimate:
    """A divisor with all its variance relative. If it could be zero, that is infinite."""
    relative = x.relative_variance()
    is_doubtful = relative > 1 / REACH**2
    if not np.any(is_doubtful):
        return Estimate(x.value, relative)
    is_undefined = is_doubtful & (x.value <= 0 if is_positive else x.value == 0)
    value = np.where(is_undefined, np.fmin(x.deviation(), 1), x.value)
    return Estimate(value, np.where(is_doubtful, np.inf, relative))


def _overflow_slack(run: Run, dividend: Values, divisor: Values) -> Values:
    """A divisor that overflows gives zero. A kernel that avoids the overflow gets a tiny value."""
    if not run.model.is_careful or not (is_infinite := np.isinf(divisor)).any():
        return 0.0
    return np.where(is_infinite, squared(dividend) / _LARGEST**2, 0.0)


def _at_zeros(x: Estimate) -> Values:
    """The variance of the elements that are zero, which no relative variance can carry."""
    if is_nothing(x.absolute) or x.value.all():
        return 0.0
    return np.where(x.value == 0, x.absolute, 0.0)


def divide(step: Recorded, run: Run, a: Estimate, b: Estimate) -> Estimate:
    b = _off_the_pole(b)
    if step.settings.get("is_share"):  # the error of the dividend is in the divisor too
        value = a.value / wide(b.value)
        own, share = a.relative_variance(), np.clip(value, 0, 1)
        # A divisor that comes from a dump has less variance than it would inherit.
        relative = own + b.relative - 2 * np.minimum(share * own, np.sqrt(own * b.relative))
        relative = np.abs(relative) + noise(step, run, _FUNCTION)
        return finished(step, run, value, relative, _at_zeros(a) / squared(b.value))
    relative = a.relative + b.relative + noise(step, run, _FUNCTION)
    absolute = a.absolute if is_nothing(a.absolute) else a.absolute / squared(b.value)
    absolute = plus(absolute, _overflow_slack(run, a.value, b.value))
    return finished(step, run, _combined(step, np.divide, a, b), relative, absolute)


def change_sign(step: Recorded, run: Run, x: Estimate) -> Estimate:
    return x._replace(value=np.asarray(getattr(np, step.operation)(x.value)))


def exp(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """A kernel may scale the argument to take a power of two, and that product is rounded."""
    relative = squared(x.value).clip(0, 1e6)  # the cap is for masks of minus infinity
    relative *= x.relative + noise(step, run)
    relative += x.absolute + noise(step, run, _FUNCTION)
    if np.max(relative, initial=0) > _LINEAR:
        relative = squared(np.expm1(np.minimum(REACH * np.sqrt(relative), 80)) / REACH)
    return finished(step, run, np.exp(x.value, dtype=np.float64), relative, 0.0)


def root(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """The powers -1, 1/2 and -1/2."""
    if step.operation != "sqrt":
        x = _off_the_pole(x, is_positive=step.operation == "rsqrt")
    value = wide(x.value)
    if step.operation == "reciprocal":
        relative = x.relative + noise(step, run, _FUNCTION)
        return finished(step, run, 1 / value, relative, _overflow_slack(run, 1.0, value))
    if step.operation == "rsqrt":
        relative = x.relative / 4 + noise(step, run, _TWO_FUNCTIONS)
        return finished(step, run, 1 / np.sqrt(value), relative, 0.0)
    absolute = x.absolute
    if not is_nothing(absolute):  # at zero, the error is the root of the operand's error
        value = np.where(value * value < REACH**2 * absolute, np.maximum(value, 0), value)
        absolute = absolute / (4 * np.abs(value) + REACH * np.sqrt(absolute) + TINY)
    relative = x.relative / 4 + noise(step, run, _FUNCTION)
    return finished(step, run, np.sqrt(value), relative, absolute)


def power(step: Recorded, run: Run, x: Estimate, exponent: Estimate) -> Estimate:
    """A kernel may compute it as exp(exponent * log(x))."""
    log = np.log(np.abs(wide(x.value)) + TINY)
    logarithm = Estimate(log, noise(step, run, _FUNCTION), x.relative_variance()).variance()
    relative = logarithm * squared(exponent.value) + squared(log) * exponent.variance()
    value = _combined(step, np.power, x, exponent)
    absolute: Values = 0.0
    if not is_nothing(x.absolute):  # near zero, the slope says little
        size, reach = np.abs(x.value), REACH * x.deviation()
        is_near = (size < reach) & (exponent.value > 0)
        absolute = np.where(is_near, squared((size + reach) ** exponent.value / REACH), 0.0)
    relative = np.where(value == 0, 0.0, relative + noise(step, run, _FUNCTION))
    return finished(step, run, value, relative, absolute)


def function(step: Recorded, run: Run, x: Estimate) -> Estimate:
    compute, slope = FUNCTIONS[step.operation]
    if step.operation in ("log", "log2"):
        x = _off_the_pole(x, is_positive=True)
    argument = wide(x.value)
    value = compute(argument)
    absolute = 0.0 if x.is_exact else squared(slope(argument, value)) * x.variance()
    relative = noise(step, run, _FUNCTION) + (1e-24 if step.operation == "erf" else 0)
    return finished(step, run, value, relative, absolute)


def pointwise(step: Recorded, run: Run, *operands: Estimate) -> Estimate:
    """Any other function of single elements. Its own library computes it in FP64.

    It may jump, as a remainder does, so it is tried at the ends of each operand's range.
    """
    values, compute = [x.value for x in operands], step["function"]
    value = wide(compute(*values))
    absolute: Values = 0.0
    for at, x in enumerate(operands):
        if not x.is_exact:
            moved = [compute(*values[:at], end, *values[at + 1 :]) - value for end in x.ends()]
            absolute = absolute + np.fmax(*map(squared, moved)) / (REACH - 1) ** 2
    is_rounded = value.astype(np.float32) != value
    return finished(step, run, value, is_rounded * noise(step, run, _FUNCTION), absolute)


def product(step: Recorded, run: Run, x: Estimate) -> Estimate:
    axes, each = step["axes"], x.relative_variance() + noise(step, run)
    relative = np.broadcast_to(each, x.value.shape).sum(axes, keepdims=True)
    value, absolute = x.value.prod(axes, np.float64, keepdims=True), _at_zeros(x)
    if not is_nothing(absolute):
        absolute = (squared(x.value) + absolute).prod(axes, keepdims=True) * (value == 0)
    return finished(step, run, value, np.where(value == 0, 0.0, relative), absolute)


def ramp(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """Evenly spaced values. A kernel adds a product to the first, and both are rounded."""
    values = wide(x.value)
    return Estimate(
        values, 0.0, noise(step, run, _FUNCTION) * squared(abs(values) + abs(values[0]))
    )


def _erf_slope(x: Values) -> Values:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


@cache
def _erf_table() -> tuple[Values, Values]:
    nodes = np.arange(_ERF_END * _ERF_NODES + 1) / _ERF_NODES
    return np.array([math.erf(node) for node in nodes]), _erf_slope(nodes)


def _erf(x: Values) -> Values:
    """NumPy has none. This is a Taylor series around the nearest node, good to 1e-12."""
    size = np.minimum(np.abs(x), _ERF_END)
    nearest = np.rint(size * _ERF_NODES)
    values, slopes = (column.take(nearest.astype(np.intp), mode="clip") for column in _erf_table())
    node = nearest / _ERF_NODES
    h = size - node
    return np.copysign(values + slopes * h * (1 - h * (node - h * (2 * node * node - 1) / 3)), x)


# Each function, and its slope from the argument and the result.
FUNCTIONS: dict[str, tuple[Callable[[Values], Values], Callable[[Values, Values], Values]]] = {
    "exp2": (np.exp2, lambda x, y: y * math.log(2)),
    "expm1": (np.expm1, lambda x, y: y + 1),
    "log": (np.log, lambda x, y: 1 / x),
    "log2": (np.log2, lambda x, y: 1 / (x * math.log(2))),
    "log1p": (np.log1p, lambda x, y: 1 / (1 + x)),
    "sin": (np.sin, lambda x, y: np.cos(x)),
    "cos": (np.cos, lambda x, y: np.sin(x)),
    "sinh": (np.sinh, lambda x, y: np.cosh(x)),
    "cosh": (np.cosh, lambda x, y: np.sinh(x)),
    "tanh": (np.tanh, lambda x, y: 1 - y * y),
    "erf": (_erf, lambda x, y: _erf_slope(x)),
}
