"""Edits of what a step computes: its rounding, its type, its function and its constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tilecast.ascend import vector
from tilecast.formats import BinaryFormat, Format
from tilecast.formats.catalog import BF16, FP16, FP32, FP64, HF32, TF32
from tilecast.golden.expecting.causes.edit import Kind, Patch, Scope, Test
from tilecast.golden.expecting.causes.sums import in_lanes
from tilecast.golden.expecting.causes.values import ROUNDINGS, is_pointwise
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.record import MOVES, SUMS, Record, Recorded
from tilecast.program.recorded.recorder import holds

_MODES = {
    "rne": "to nearest even",
    "rtz": "toward zero",
    "rna": "with ties away from zero",
    "rtm": "down",
    "rtp": "up",
    "rhb": "with ties upward",
    "rto": "to odd",
}
_HOW = {"rounding": {x: _MODES[x] for x in ("rne", "rtz", "rna")}}
_TO_WHOLE: dict[str, Callable[[Values], Values]] = {
    "rne": np.rint,
    "rtz": np.trunc,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x, dtype=np.float64)),
    "rtm": np.floor,
    "rtp": np.ceil,
    "rhb": lambda x: np.floor(np.add(x, 0.5, dtype=np.float64)),
}
_CELLS: dict[str, Callable[[Values], Values]] = {
    "nearest": np.rint,
    "start": np.trunc,
    "middle": lambda x: np.trunc(x) + np.sign(x) / 2,
}
_IN_CELL = {"middle": "", "start": ", which are cut off", "nearest": ", which are rounded"}
_INDICES = {
    "all": "",
    "-1": ", from one bit fewer of its operand",
    "0": ", from as many bits of its operand",
    "1": ", from one bit more of its operand",
}
_MISTAKEN = (
    ("add", "subtract"),
    ("multiply", "divide"),
    ("maximum", "minimum"),
    ("max", "min", "sum"),
    ("sqrt", "rsqrt", "reciprocal"),
    ("exp", "exp2"),
    ("log", "log2"),
    ("sin", "cos"),
)
# For each order of a sum in a narrow type: its lanes, and how those are added in the end.
_NARROW_SUMS = {
    **{f"{n}-lanes": (n, "wide") for n in (64, 128)},
    **{f"{n}-lanes-and-a-tree": (n, "tree") for n in (64, 128)},
    "turn": (1, "wide"),
}
_EXACT = ("add", "subtract", "multiply", "square", *SUMS)  # they are rounded correctly
_NOT_ROUNDED = ("negative", "absolute", "maximum", "minimum", "compare", *ROUNDINGS)


def _is_float(record: Record, x: Recorded) -> bool:
    return not x.destination.is_integer


def _is(*operations: str) -> Test:
    return lambda record, x: x.operation in operations and not x.destination.is_integer


def _rounding(mode: str) -> Kind:
    def when(record: Record, x: Recorded) -> bool:
        if x.operation == "round":
            return x["function"] in _TO_WHOLE.values() and mode in _TO_WHOLE
        if x.operation != "cast" or record[x.inputs[0]].destination.is_integer:
            return x.operation == "cast" and not x.destination.is_integer
        return x.destination not in (FP32, FP64)

    def build(patch: Patch, x: Recorded) -> Recorded:
        if x.operation == "round":
            return patch.again(x, function=_TO_WHOLE[mode])
        return patch.again(x, rounding=mode)

    return Kind(mode, f"{{it}} is rounded {_MODES[mode]}", Scope.STEP, build, when, is_habit=True)


def _is_inner_cast(record: Record, x: Recorded) -> bool:
    return x.operation == "cast" and _is_float(record, x) and bool(record.readers[x.name])


def _cast_to(fmt: Format) -> Kind:
    def build(patch: Patch, x: Recorded) -> Recorded:
        return patch.add("cast", *patch.operands(x), fmt=fmt, **x.settings)

    def when(record: Record, x: Recorded) -> bool:
        return _is_inner_cast(record, x) and x.destination != fmt

    text = f"{{it}} has the type {fmt}"
    return Kind(f"cast-to-{fmt.name.lower()}", text, Scope.STEP, build, when, is_habit=True)


def _through(patch: Patch, x: Recorded, fmt: Format, rounding: str, **settings: Any) -> Recorded:
    settings |= {} if rounding == "rne" else {"rounding": rounding}
    return patch.add("widen", patch.add("cast", x, fmt=fmt, **settings), fmt=x.destination)


def _narrowings(fmt: Format) -> Iterator[Kind]:
    name = fmt.name.lower()
    common: dict[str, Any] = {"options": _HOW, "tried_options": 1}

    def via(patch: Patch, x: Recorded, rounding: str) -> Recorded:
        return _through(patch, x, fmt, rounding)

    def of_operands(patch: Patch, x: Recorded, rounding: str) -> Recorded:
        return patch.again(x, *(via(patch, y, rounding) for y in patch.operands(x)))

    def loses_bits(record: Record, x: Recorded) -> bool:
        readers = record.readers[x.name]
        is_cast_anyway = readers and all(y.destination == fmt for y in readers)
        is_held = x.destination == fmt or holds(fmt, x.destination) or x.destination.bits <= 8
        return not (is_held or is_cast_anyway)

    text = f"is rounded to {fmt}, {{rounding}}"
    if fmt.bits == 16:
        yield Kind(f"via-{name}", f"{{it}} {text}", Scope.VALUE, via, loses_bits, **common)
    yield Kind(
        f"inputs-in-{name}",
        f"each operand of the product {text}",
        Scope.STEP,
        of_operands,
        _is("matmul", "contract"),
        is_habit=True,
        bits=1,
        **common,
    )


def _shortened(patch: Patch, x: Recorded, bits: int, whole: Callable[[Values], Values]) -> Recorded:
    def function(values: Values) -> Values:
        significands, exponents = np.frexp(np.asarray(values, np.float64))
        kept = whole(np.ldexp(significands, bits))
        return np.where(values == 0, values, np.ldexp(kept, exponents - bits))

    return patch.add("round", x, fmt=FP32, function=function)


def _from_table(
    patch: Patch, x: Recorded, bits: int, index: str, rounding: str, cell: str
) -> Recorded:
    """A quotient is a product with such a reciprocal."""
    *first, last = patch.operands(x)
    if index != "all":
        last = _shortened(patch, last, bits + int(index), _CELLS[cell])
    is_quotient = x.operation == "divide"
    exact = patch.add("reciprocal", last, fmt=FP32) if is_quotient else patch.again(x, *first, last)
    entry = _shortened(patch, exact, bits, _TO_WHOLE[rounding])
    return patch.add("multiply", entry, *first) if is_quotient else entry


def _is_function(record: Record, x: Recorded) -> bool:
    is_computed = is_pointwise(x) and x.operation not in (*_EXACT, *_NOT_ROUNDED)
    # No table serves a constant divisor: 1/127 cut to a few bits is simply 1/128.
    is_quotient = x.operation == "divide" and record[x.inputs[1]].operation != "constant"
    return is_computed and _is_float(record, x) and (len(x.inputs) == 1 or is_quotient)


def _all_in(fmt: BinaryFormat) -> Kind:
    def when(record: Record, x: Recorded) -> bool:
        if x.destination not in (FP32, FP64) or x.operation in _NOT_ROUNDED:
            return False
        is_input = x.operation == "view" and record[x.inputs[0]].operation == "given"
        return is_input or not (x.operation in MOVES or x.operation in ("given", "max", "min"))

    def rounded(patch: Patch, x: Recorded) -> Recorded:
        if x.operation not in _EXACT and x.operation not in MOVES:
            x = patch.add("loosen", x, format=fmt, roundings=1 + (x.operation == "divide"))
        return _through(patch, x, fmt, "rne", is_implicit=True)

    def build(patch: Patch, x: Recorded, keeps: str, sums: str, division: str) -> Recorded:
        if x.operation == "constant":
            return x if keeps in ("numbers", "both") else patch.number(x["number"], fmt)
        if x.operation == "view" and keeps in ("inputs", "both"):
            return x
        if x.operation == "sum" and x.shape and sums != "wide":
            size, end = _NARROW_SUMS[sums]
            return rounded(patch, in_lanes(fmt, patch, x, size, "rounded", end))
        if x.operation == "divide" and division == "reciprocal":
            dividend, divisor = patch.operands(x)
            inverse = rounded(patch, patch.add("reciprocal", divisor, fmt=FP32))
            return rounded(patch, patch.add("multiply", inverse, dividend))
        if x.operation not in ("sinh", "cosh"):
            return rounded(patch, x)
        # The vector unit has no such functions, so a kernel builds them from two powers of e.
        (y,) = patch.operands(x)
        powers = (patch.add("exp", z, fmt=FP32) for z in (y, patch.add("negative", y)))
        operation = "subtract" if x.operation == "sinh" else "add"
        twice = rounded(patch, patch.add(operation, *(rounded(patch, z) for z in powers)))
        return rounded(patch, patch.add("multiply", twice, patch.number(0.5, FP32)))

    sums = {x: f", with sums in {x.replace('-', ' ')}" for x in _NARROW_SUMS}
    return Kind(
        f"all-in-{fmt.name.lower()}",
        f"the kernel computes {{it}} in {fmt}{{sums}}{{division}}{{keeps}}",
        Scope.LINES,
        build,
        when,
        options={
            "keeps": {
                "nothing": "",
                "inputs": ", but reads its inputs in FP32",
                "numbers": ", but keeps its constants in FP32",
                "both": ", but reads its inputs and constants in FP32",
            },
            "sums": {"wide": "", **sums},
            "division": {"true": "", "reciprocal": ", and multiplies by reciprocals"},
        },
        tried_options=1,
        is_habit=True,
        bits=2,
    )


def _flushed(patch: Patch, x: Recorded) -> Recorded:
    assert isinstance(x.destination, BinaryFormat)
    least = x.destination.smallest_normal
    return patch.add("round", x, function=lambda v: np.where(np.abs(v) < least, v * 0, v))


def _has_subnormals(record: Record, x: Recorded) -> bool:
    return isinstance(x.destination, BinaryFormat) and x.destination != FP64


def _estimate(function: Any, values: Values) -> Values:
    return function(np.asarray(values, np.float32), estimate=True, device="a2").to_numpy()


def _estimated(patch: Patch, x: Recorded) -> Recorded:
    *first, last = patch.operands(x)
    function = vector.rsqrt if x.operation in ("sqrt", "rsqrt") else vector.reciprocal
    estimate = patch.add("round", last, fmt=x.destination, function=partial(_estimate, function))
    if x.operation == "sqrt":
        return patch.add("reciprocal", estimate)
    return patch.add("multiply", estimate, *first) if first else estimate


def _root_by_estimate(patch: Patch, x: Recorded) -> Recorded:
    (y,) = patch.operands(x)
    estimate = patch.add("round", y, fmt=x.destination, function=partial(_estimate, vector.rsqrt))
    return patch.add("multiply", estimate, y)


def _estimate_of_root(patch: Patch, x: Recorded) -> Recorded:
    root = patch.add("sqrt", *patch.operands(x), fmt=x.destination)
    return patch.add("round", root, function=partial(_estimate, vector.reciprocal))


def _only(at: int, count: int, name: str, text: str) -> Kind:
    """The step gives one of its `count` operands of data, unchanged."""

    def when(record: Record, x: Recorded) -> bool:
        is_choice = x.operation == "move" and len(x.inputs) == 3 and len(x.data) == 2
        is_choice = is_choice and x.shape in (record[y].shape for y in x.data)
        if len(x.data) != count or not (is_choice or is_pointwise(x)):
            return False
        kept = record[x.inputs[at]]
        is_same_kind = kept.destination.is_integer == x.destination.is_integer
        is_work = x.operation not in (*ROUNDINGS, "compare") or x.operation == "round"
        return is_work and is_same_kind and kept.shape == x.shape

    return Kind(name, text, Scope.STEP, lambda patch, x: patch.operands(x)[at], when)


def _instead(operation: str, group: tuple[str, ...]) -> Kind:
    def build(patch: Patch, x: Recorded) -> Recorded:
        operands = patch.operands(x)
        return patch.add(operation, *operands, fmt=x.destination, shape=x.shape, **x.settings)

    others = _is(*(x for x in group if x != operation))
    return Kind(f"as-{operation}", f"{{it}} is that of {operation}", Scope.STEP, build, others)


def _with_number(operation: str, patch: Patch, x: Recorded, amount: float) -> Recorded:
    fmt = FP64 if x.destination == FP64 else FP32
    return patch.add(operation, x, patch.number(amount, fmt), fmt=fmt)


def _is_number(record: Record, x: Recorded) -> bool:
    return _is("constant")(record, x) and math.isfinite(x["number"])


_ESTIMATE = "the 8-bit estimate of A2/A3's"
# fmt: off
KINDS = (
    *map(_rounding, _MODES),
    Kind("saturate", "{it} saturates", Scope.STEP, lambda patch, x: patch.again(x, saturate=True),
         lambda record, x: x.operation == "cast" and x.destination not in (FP32, FP64),
         is_habit=True),
    Kind("no-cast", "{it} is not rounded: the kernel skips that cast", Scope.STEP,
         lambda patch, x: patch.operands(x)[0], _is_inner_cast, is_habit=True),
    *map(_cast_to, (FP16, BF16)),
    *(kind for fmt in (FP16, BF16, TF32, HF32) for kind in _narrowings(fmt)),
    *map(_all_in, (FP16, BF16)),
    Kind("flush", "{it} has zeros in place of subnormals", Scope.VALUE, _flushed, _has_subnormals,
         is_habit=True),
    Kind("estimate", f"{{it}} comes from {_ESTIMATE} Reciprocal or Rsqrt", Scope.STEP, _estimated,
         _is("reciprocal", "rsqrt", "sqrt", "divide"), is_habit=True),
    Kind("table-estimate", "{it} is an estimate of {amount} bits, rounded {rounding}{index}{cell}",
         Scope.STEP, _from_table, _is_function, lambda record, x: range(6, 17), least=3, most=52,
         options={"index": _INDICES, **_HOW, "cell": _IN_CELL}, tried_options=1, is_habit=True),
    Kind("times-estimate", f"{{it}} is its operand times {_ESTIMATE} Rsqrt", Scope.STEP,
         _root_by_estimate, _is("sqrt")),
    Kind("root-then-estimate", f"{{it}} is {_ESTIMATE} Reciprocal, of the root", Scope.STEP,
         _estimate_of_root, _is("rsqrt")),
    _only(0, 1, "skipped", "{it} is its operand: the kernel skips that step"),
    _only(0, 2, "without-second", "{it} is its first operand: the second is left out"),
    _only(1, 2, "without-first", "{it} is its second operand: the first is left out"),
    Kind("swapped-operands", "{it} has its operands the other way round", Scope.STEP,
         lambda patch, x: patch.again(x, *patch.operands(x)[::-1]), _is("subtract", "divide")),
    *(_instead(operation, group) for group in _MISTAKEN for operation in group),
    Kind("constant", "the constant is {amount:.9g}, not {step[number]:.9g}", Scope.STEP,
         lambda patch, x, amount: patch.again(x, number=amount), _is_number,
         neutral=lambda x: float(x["number"])),
    Kind("factor", "{it} is multiplied by {amount:.9g}", Scope.VALUE,
         partial(_with_number, "multiply"), _is_float, neutral=lambda x: 1.0, bits=2),
    Kind("offset", "{amount:.9g} is added to {it}", Scope.VALUE,
         partial(_with_number, "add"), _is_float, neutral=lambda x: 0.0, bits=2),
)
# fmt: on
