"""Causes of a matrix product: misread operands and scales, split sums, and other matrix units."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import Family as BlockFamily
from tilecast.formats.catalog import BF16, FP16, FP32, HF32, TF32
from tilecast.golden.causes.cause import Cause, Edit, Test, always, option
from tilecast.ops.arithmetic import add
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.plans.accumulation import CHIPS, Ideal
from tilecast.program.products import Change, Product, rearranged

UNIT, OPERAND_FORMAT = "accumulation", "operand-format"
_SIDES = {"a": "A's", "ab": "both operands'", "b": "B's"}
_SHIFTS = {
    "": "block along K, wrapping around",
    ":clamped": "block along K, with the end repeated",
    ":flat": "place in memory, wrapping around",
    ":across": "row of A or column of B, wrapping around",
}
ChangeOfScales = Callable[[Codes, int], Codes]  # it also gets the axis of K


def _moving(
    sides: str, elements: Change = np.asarray, scales: ChangeOfScales | None = None
) -> Edit:
    def edit(step: Product) -> Product:
        def moved(side: str, axis: int) -> Any:
            x = getattr(step, side)
            if side not in sides:
                return x
            return rearranged(x, elements, lambda y: y if scales is None else scales(y, axis))

        return step.with_matrices(moved("a", -1), moved("b", -2))

    return edit


def _read_by_columns(codes: Codes, axis: int = 0) -> Codes:
    return codes.reshape(*codes.shape[:-2], *codes.shape[:-3:-1]).swapaxes(-1, -2)


def _read_by_rows(codes: Codes, axis: int = 0) -> Codes:
    return codes.swapaxes(-1, -2).reshape(codes.shape)


def _transpositions(side: str, of_scales: bool) -> Iterator[Cause]:
    def sides_of(step: Product) -> tuple[int, ...]:
        x = getattr(step, side)
        if of_scales:
            return x.scales.shape[-2:] if isinstance(x, BlockArray) else (1, 1)
        return tuple(x.shape[-2:])

    def is_matrix(step: Product) -> bool:
        return min(sides_of(step)) > 1

    def is_oblong(step: Product) -> bool:
        """For a square matrix the two ways are the same."""
        return is_matrix(step) and len(set(sides_of(step))) == 2

    part = f"scales-{side}" if of_scales else side
    subject = f"{_SIDES[side]} scales are" if of_scales else f"{side.upper()} is"
    for word, text, change, when in (
        ("transposed", "stored by rows, but read by columns", _read_by_columns, is_matrix),
        ("untransposed", "stored by columns, but read by rows", _read_by_rows, is_oblong),
    ):
        edit = _moving(side, scales=change) if of_scales else _moving(side, change)
        yield Cause(f"{word}-{part}", f"{subject} {text}", part, Product, when, edit=edit)


def _shifted(by: int, manner: str, codes: Codes, axis: int) -> Codes:
    if manner == ":flat":
        return np.roll(codes.reshape(-1), -by).reshape(codes.shape)
    axis = -3 - axis if manner == ":across" else axis
    places = np.arange(codes.shape[axis]) + by
    return codes.take(places, axis, mode="clip" if manner == ":clamped" else "wrap")


def _first(codes: Codes, axis: int) -> Codes:
    return np.broadcast_to(codes.take([0], axis), codes.shape)


def _raised(by: int, codes: Codes, axis: int) -> Codes:
    return (codes.astype(np.int64) + by).astype(codes.dtype)


def _scaled_sides(step: Product) -> str:
    return "".join(side for side in "ab" if isinstance(getattr(step, side), BlockArray))


def _of_scales(sides: str) -> Iterator[Cause]:
    def has_scales(step: Product) -> bool:
        return sides in _scaled_sides(step)

    def is_first_mx(step: Product) -> bool:
        """The codes of either operand's scales have the same effect, so one stands for both."""
        is_first = _scaled_sides(step)[:1] == sides
        return is_first and getattr(step, sides).format.family is BlockFamily.MX

    def cause(name: str, text: str, change: ChangeOfScales, when: Test = has_scales) -> Cause:
        text, edit = f"{_SIDES[sides]} scales {text}", _moving(sides, scales=change)
        return Cause(name, text, f"scales-{sides}", Product, when, edit=edit)

    if sides != "ab":
        yield from _transpositions(sides, of_scales=True)
    yield cause(f"first-scale-{sides}", "of the first block serve all of K", _first)
    for by in (1, -1, 2, -2):
        for manner, unit in _SHIFTS.items():
            name = f"shifted-scales-{sides}={by:+}{manner}"
            yield cause(name, f"are read {by:+} {unit}", partial(_shifted, by, manner))
        if sides != "ab":
            text = f"have codes that are off by {by:+}, or the other operand's have"
            yield cause(f"scale-codes={by:+}", text, partial(_raised, by), is_first_mx)


def _in_halves(fmt: Format, step: Product) -> Array:
    blocks = [x.block_size for x in (step.a, step.b) if isinstance(x, BlockArray)]
    size = int(np.lcm.reduce([1, *blocks]))
    middle = step.k // size // 2 * size
    first, second = step.between(0, middle), step.between(middle, step.k).without_c()
    return step.finish(add(first.held_in(fmt), second.held_in(fmt)))


def _with_c_last(step: Product) -> Array:
    if step.c is None:  # the second of two halves
        return step.result
    fmt, c = step.plan.accumulator, step.c
    if step.places is not None:
        c = Array(np.broadcast_to(c.codes, step.whole_shape).flat[step.places], c.format)
    return step.finish(add(step.without_c().held_in(fmt), convert(c, fmt)))


def _has_c(step: Product) -> bool:
    return step.c is not None


def unit_cause(name: str, text: str, unit: Any, accumulator: Format, when: Test = always) -> Cause:
    """The cause that the products are added by this unit, in this accumulator."""

    def edit(step: Product) -> Product:
        # FP32 is the default, except that a unit keeps an FP16 result in FP16.
        is_implied = accumulator == FP32 and step.destination != FP16
        stated = None if is_implied and step["accumulator"] is None else accumulator
        return step.but(accumulation=unit, accumulator=stated)

    def is_new(step: Product) -> bool:
        return when(step) and edit(step).is_offered() and edit(step).plan != step.plan

    return Cause(name, text, UNIT, Product, is_new, edit=edit, has_options=True)


def _options() -> Iterator[Cause]:
    for mode in Rounding:
        text = f"the final cast rounds as {mode}"
        yield option(mode.value, text, "rounding", Product, rounding=mode)
    yield option("saturate", "the final cast saturates", "saturation", Product, saturate=True)
    text = "the final cast does not saturate"
    yield option("no-saturate", text, "saturation", Product, saturate=False)

    notes = {HF32: ", as in the HF32 mode of A2/A3", TF32: ", as in the HF32 mode of the 950"}
    for mode, suffix in ((Rounding.RNE, ""), (Rounding.RNA, "-rna"), (Rounding.RTZ, "-rtz")):
        for fmt in (HF32, TF32, FP16, BF16):
            yield option(
                f"{fmt.name.lower()}{suffix}-operands",
                f"the operands are first rounded to {fmt} by {mode}{notes.get(fmt, '')}",
                OPERAND_FORMAT,
                Product,
                lambda step: FP32 in (step.a.format, step.b.format),
                operand_format=fmt,
                operand_rounding=mode,
            )

    units: dict[Any, str] = {Ideal.PTO: "in PTO's chain of fused multiply-adds"}
    for chip in CHIPS.values():
        of_vendor = f"as in the vendor's model of the Cube of {chip.cube_of}"
        units[chip] = of_vendor if chip.cube_of else f"as on the {chip}"
    for unit, how in units.items():
        text = f"products are added {how}"
        yield unit_cause(str(unit), f"{text}, in {FP32}", unit, FP32)
        when = always if unit is Ideal.PTO else lambda step: step.destination == FP16
        yield unit_cause(f"{unit}-in-fp16", f"{text}, in {FP16}", unit, FP16, when)
    text = "the sum is exact, and rounded once"
    yield option("exact", text, UNIT, Product, accumulation=Ideal.EXACT)


# fmt: off
OF_OPERANDS = (
    *(cause for side in "ab" for cause in _transpositions(side, of_scales=False)),
    *(cause for sides in _SIDES for cause in _of_scales(sides)),
    Cause("no-c", "c is left out", "c", Product, _has_c, edit=Product.without_c),
)
OF_SUMS = (
    *(Cause(f"halves-in-{fmt.name.lower()}",
            f"each half of K is rounded to {fmt}, and the two are added in it", "halves", Product,
            compute=partial(_in_halves, fmt), excludes="ties carry")
      for fmt in (FP16, BF16, FP32)),
    Cause("c-last", "c is added after the products, and does not start the sum", "c", Product,
          _has_c, _with_c_last, excludes="ties carry"),
    *_options(),
)
# fmt: on
