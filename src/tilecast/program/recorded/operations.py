"""Operations on the nodes of a record, and compound ones written out as their parts.

A front end looks an operation up in `OPERATIONS` under NumPy's name for it, and gives it to
`apply`, which deals with the types and with Python numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tilecast.formats import Format
from tilecast.formats.catalog import FP32, FP64, S64, U8
from tilecast.placement.shapes import Shape
from tilecast.program.recorded.estimate import Values, wide
from tilecast.program.recorded.recorder import Node, Recorder, holds
from tilecast.program.recorded.rules.arithmetic import FUNCTIONS, in_fp32

Operand = Any  # a Node or a Python number
Axes = int | Iterable[int] | None
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
# How many roundings of a narrow type an operation may be off, before its own result is rounded.
# One makes it good to an ulp. A quotient may be a product with a reciprocal that is good to an ulp.
_SLACK = {
    **dict.fromkeys((*FUNCTIONS, "exp", "reciprocal", "sqrt", "power", "pointwise"), 1),
    **{"divide": 2, "rsqrt": 3},
}


def apply(recorder: Recorder, name: str, fmt: Format, *operands: Operand, **options: Any) -> Node:
    """Records an operation whose result has the type `fmt`.

    A narrow float type is computed in FP32 and then rounded, as torch, NumPy and the devices do.
    """
    if name in _SELECTIONS:
        return _SELECTIONS[name](*(as_type(recorder, x, fmt) for x in operands), **options)
    working = fmt if fmt.is_integer or fmt == FP64 else FP32
    nodes = []
    for x in operands:
        if not isinstance(x, Node):
            nodes.append(recorder.constant(x, fmt))
        elif x.shape or x.format.is_integer or holds(fmt, x.format):
            nodes.append(x)
        else:  # a wider array of no axes counts as a number
            nodes.append(x.to(fmt, is_number=True))
    result = _ARITHMETIC[name](*(x._replace(format=working) for x in nodes), **options)
    if fmt != working and (roundings := _SLACK.get(result.step.operation)) and result not in nodes:
        result = result.then("loosen", format=fmt, roundings=roundings)
    return result.to(fmt, is_implicit=True)


def as_type(recorder: Recorder, x: Operand, fmt: Format) -> Node:
    return x.to(fmt) if isinstance(x, Node) else recorder.constant(x, fmt, is_rounded=True)


def compare(recorder: Recorder, name: str, fmt: Format, a: Operand, b: Operand) -> Node:
    """`fmt` is the type in which the operands are compared."""
    # A whole number may lie outside the type of the other operand.
    nodes = [
        x if fmt.is_integer and isinstance(x, Node) else as_type(recorder, x, fmt) for x in (a, b)
    ]
    return recorder.add("compare", nodes, U8, function=getattr(np, name))


def where(condition: Node, a: Operand, b: Operand, fmt: Format) -> Node:
    first, second = (as_type(condition.recorder, x, fmt) for x in (a, b))
    return first.then("move", second, condition, data_count=2, function=_choose)


def made_by(function: str, given: Node) -> Node:
    """Most functions that make an array give exact values, but a range of floats is computed."""
    if function not in ("arange", "linspace") or given.format not in (FP32, FP64):
        return given
    values = wide(given.step["values"])
    is_exact = np.unique(np.diff(values, axis=0)).size < 2 and in_fp32(values) is not None
    return given if is_exact else given.then("ramp")


def filled(moved: Node, number: float) -> Node:
    """A move of one operand fills with zeros. This puts another number in their place."""
    recorder, step = moved.recorder, moved.step
    shape = recorder.steps[int(step.inputs[0])].shape
    ones = recorder.given(np.ones((), np.uint8), U8, shape)
    indices = [Node(recorder, x, S64, recorder.steps[int(x)].shape) for x in step.inputs[1:]]
    return where(
        ones.then("move", *indices, shape=moved.shape, **step.settings), moved, number, moved.format
    )


def rank(
    scores: Node,
    axis: int,
    chosen: Values,
    *,
    is_descending: bool,
    is_stable: bool,
    is_sorted: bool = True,
) -> Node:
    """The indices of the best scores. `chosen` has the golden's own, with the axis kept."""
    kinds = {"is_descending": is_descending, "is_stable": is_stable, "is_sorted": is_sorted}
    return scores.recorder.add(
        "rank", (scores,), S64, chosen.shape, axis=axis, chosen=chosen, **kinds
    )


def take_along(x: Node, indices: Node, axis: int) -> Node:
    function = partial(np.take_along_axis, axis=axis)
    return x.then("move", indices, shape=indices.shape, data_count=1, function=function)


def _choose(a: Values, b: Values, condition: Values) -> Values:
    return np.where(condition, a, b)


def _number_of(x: Node) -> float | None:
    return x.step["number"] if x.step.operation == "constant" else None


def _binary(operation: str, a: Operand, b: Operand, **settings: Any) -> Node:
    like = a if isinstance(a, Node) else b
    a, b = (x if isinstance(x, Node) else like.recorder.constant(x, like.format) for x in (a, b))
    return a.then(operation, b, **settings)  # type: ignore[no-any-return]


add, subtract = partial(_binary, "add"), partial(_binary, "subtract")


def multiply(a: Node, b: Operand) -> Node:
    if isinstance(b, Node) and a.name == b.name:
        return a.then("square")
    return a if isinstance(b, Node) and _number_of(b) == 1 else _binary("multiply", a, b)


def divide(a: Node, b: Operand) -> Node:
    divisor = _number_of(b) if isinstance(b, Node) else b
    if divisor and abs(math.frexp(divisor)[0]) == 0.5:
        return multiply(a, 1 / divisor)
    return b.then("reciprocal") if _number_of(a) == 1 else _binary("divide", a, b)


def _power(x: Node, exponent: Node) -> Node:
    number = _number_of(exponent)
    if number in (2, 3, 4):
        square = x.then("square")
        return square if number == 2 else multiply(square, x if number == 3 else square)
    if number in (-1, 0.5, -0.5):
        return x.then({-1: "reciprocal", 0.5: "sqrt", -0.5: "rsqrt"}[number])
    return exponent.then("exp2") if _number_of(x) == 2 else x.then("power", exponent)


def _reduce(operation: str, x: Node, axes: Axes = None) -> Node:
    """The reduced axes stay, with one element each."""
    count = len(x.shape)
    listed = range(count) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    own = tuple(sorted(axis % count for axis in listed)) if count else ()
    shape = tuple(1 if axis in own else size for axis, size in enumerate(x.shape))
    return x.then(operation, shape=shape, axes=own)


total = partial(_reduce, "sum")


def _mean(x: Node, axes: Axes = None, correction: float = 0) -> Node:
    result = total(x, axes)
    return divide(result, math.prod(x.shape[axis] for axis in result.step["axes"]) - correction)


def _variance(x: Node, axes: Axes = None, correction: float = 0) -> Node:
    return _mean(subtract(x, _mean(x, axes)).then("square"), axes, correction)


def _matmul(a: Node, b: Node) -> Node:
    """A vector gets an axis of one element, which the result keeps."""
    a = a.reshape((1, *a.shape)) if len(a.shape) == 1 else a
    b = b.reshape((*b.shape, 1)) if len(b.shape) == 1 else b
    shape: Shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return a.then("matmul", b, shape=shape)


def _softmax(x: Node, axes: Axes) -> Node:
    powers = subtract(x, _reduce("max", x, axes)).then("exp")
    return divide(powers, total(powers, axes))


def _log_softmax(x: Node, axes: Axes) -> Node:
    shifted = subtract(x, _reduce("max", x, axes))
    return subtract(shifted, total(shifted.then("exp"), axes).then("log"))


def _logaddexp(a: Node, b: Node) -> Node:
    top = a.then("maximum", b)
    return add(top, subtract(a.then("minimum", b), top).then("exp").then("log1p"))


def _one_plus_exp_of_minus(x: Node) -> Node:
    return add(x.then("negative").then("exp"), 1)


def _gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "tanh":
        cubic = add(x, multiply(multiply(x.then("square"), x), 0.044715))
        curve = multiply(cubic, math.sqrt(2 / math.pi)).then("tanh")
    else:
        curve = multiply(x, math.sqrt(0.5)).then("erf")
    return multiply(multiply(x, 0.5), add(curve, 1))


def _direct(operation: str, **fixed: Any) -> Callable[..., Node]:
    return lambda x, *others, **settings: x.then(operation, *others, **fixed, **settings)


def _to_whole(function: np.ufunc) -> Callable[[Node], Node]:
    return lambda x: x if x.format.is_integer else x.then("round", function=function)


_ARITHMETIC: dict[str, Callable[..., Node]] = {
    **{x: _direct(x) for x in (*FUNCTIONS, "exp", "reciprocal", "sqrt", "rsqrt", "square")},
    **{x: _direct(x) for x in ("pointwise", "accumulate", "contract")},
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "power": _power,
    "sum": total,
    "prod": partial(_reduce, "prod"),
    "mean": _mean,
    "var": _variance,
    "std": lambda x, **options: _variance(x, **options).then("sqrt"),
    "norm": lambda x, axes: total(x.then("square"), axes).then("sqrt"),
    "matmul": _matmul,
    "matmul_add": lambda a, b, c: add(_matmul(a, b), c),
    "multiply_add": lambda a, b, c: add(multiply(a, b), c),
    "contract_add": lambda a, b, c, **settings: add(a.then("contract", b, **settings), c),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logaddexp": _logaddexp,
    "sigmoid": lambda x: _one_plus_exp_of_minus(x).then("reciprocal"),
    "silu": lambda x: divide(x, _one_plus_exp_of_minus(x)),
    "gelu": _gelu,
}
# The result of each of these is a value of the operands' type, so it is not rounded.
_SELECTIONS: dict[str, Callable[..., Node]] = {
    **{x: _direct(x) for x in ("negative", "absolute", "maximum", "minimum")},
    **{x: _to_whole(getattr(np, x)) for x in ("rint", "floor", "ceil", "trunc")},
    "sign": _direct("round", function=np.sign),
    "max": partial(_reduce, "max"),
    "min": partial(_reduce, "min"),
}
OPERATIONS = frozenset({*_ARITHMETIC, *_SELECTIONS})
INTEGER_OPERATIONS = frozenset({"add", "subtract", "multiply", "sum", "matmul", *_SELECTIONS})
