"""The ways in which kernels get a product wrong."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilecast._support.arguments import parse_integer
from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import ArgumentError, Error
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import Family
from tilecast.formats.catalog import BF16, FP16, FP32, HF32, TF32
from tilecast.golden.elements import Sort, counted, place
from tilecast.golden.products.product import Change, Fault, Matrix, Product, rearranged
from tilecast.ops.arithmetic import add
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.plans.accumulation import CHIPS, Ideal

UNIT, OPERAND_FORMAT, PLACE_OF_C = "accumulation", "operand format", "c"

_OUTERMOST_FIRST = ("hop", "halves", PLACE_OF_C)
_SIDES = {"a": "A's", "b": "B's", "ab": "both operands'"}


def faults_of(product: Product) -> list[Fault]:
    """All that apply, but for a dropped tail, which may have any length."""
    found = [*_of_operands(product), *_of_scales(product), *_of_sums(product), *_options(product)]
    return [fault for fault in found if is_possible(product, fault)]


def applied(product: Product, faults: Iterable[Fault]) -> Product:
    for fault in faults:
        if fault.settings:
            product = product.but(**fault.settings)
        else:
            product = replace(product, quirks=tuple(sorted((*product.quirks, fault), key=_depth)))
    return product


def with_quirks(product: Product, names: Sequence[str]) -> Product:
    known = (
        {fault.name: fault for fault in faults_of(product) if not fault.settings} if names else {}
    )
    for name in dict.fromkeys(map(str, names)):
        count = parse_integer(name.removeprefix("k-tail=")) if name.startswith("k-tail=") else None
        fault = dropped_tail(count) if count and 0 < count < product.k else known.get(name)
        if fault is None:
            families = dict.fromkeys(x.partition("=")[0] + "=..." * ("=" in x) for x in known)
            raise ArgumentError(
                f"{name!r} is no quirk of this product; use k-tail=N with N below {product.k}, "
                f"or {', '.join(families)}"
            )
        for rival in (quirk for quirk in product.quirks if quirk.topic == fault.topic):
            raise ArgumentError(f"the quirks {rival.name} and {name} exclude each other")
        product = applied(product, [fault])
    return product


def _depth(quirk: Fault) -> tuple[int, str]:
    """So that the order in which quirks are named does not matter. A tail is cut last."""
    order = (*_OUTERMOST_FIRST, "", "tail")
    return order.index(quirk.topic if quirk.topic in order else ""), quirk.topic


def is_possible(product: Product, fault: Fault) -> bool:
    try:
        return not fault.settings or applied(product, [fault]).plan != product.plan
    except Error:
        return False


def dropped_tail(count: int) -> Fault:
    return Fault(
        f"k-tail={count}",
        f"each sum lacks its last {counted(count, 'product')}",
        "tail",
        misread=lambda product: product.between(0, product.k - count),
    )


def _moving(sides: str, elements: Change | None, scales: Any, product: Product) -> Product:
    """`scales` takes the codes and the axis of K."""
    moved: dict[str, Any] = {}
    for side in sides:
        change = np.asarray if scales is None else partial(scales, axis=-1 - "ab".index(side))
        moved[side] = rearranged(getattr(product, side), elements or np.asarray, change)
    return replace(product, **moved)


def _read_by_columns(codes: Codes, axis: int = 0) -> Codes:
    return codes.reshape(*codes.shape[:-2], *codes.shape[:-3:-1]).swapaxes(-1, -2)


def _read_by_rows(codes: Codes, axis: int = 0) -> Codes:
    return codes.swapaxes(-1, -2).reshape(codes.shape)


def _flushed(product: Product) -> Product:
    def flush(x: Matrix) -> Matrix:
        fmt = x.format if isinstance(x, Array) else x.format.element

        def zeroed(codes: Codes) -> Codes:
            return np.where(place(codes, fmt).sort == Sort.SUBNORMAL, codes & 0, codes)

        return rearranged(x, zeroed, np.asarray)

    return replace(product, a=flush(product.a), b=flush(product.b))


FLUSH = Fault("flush-inputs", "subnormal operands count as zero", "flush", misread=_flushed)


def _of_operands(product: Product) -> Iterator[Fault]:
    yield FLUSH
    for side in "ab":
        x = getattr(product, side)
        parts = {f"{side}": (side.upper() + " is", x.shape)}
        if isinstance(x, BlockArray):
            parts[f"scales-{side}"] = f"{_SIDES[side]} scales are", x.scales.shape
        for part, (subject, shape) in parts.items():
            ways = [("transposed", "stored by rows, but read by columns", _read_by_columns)]
            if shape[-1] != shape[-2]:  # or the two are one
                ways += [("untransposed", "stored by columns, but read by rows", _read_by_rows)]
            for word, text, change in ways if min(shape[-2:]) > 1 else ():
                changes = (change, None) if part == side else (None, change)
                misread = partial(_moving, side, *changes)
                yield Fault(f"{word}-{part}", f"{subject} {text}", part, misread=misread)


def _shifted(by: int, manner: str, codes: Codes, axis: int) -> Codes:
    if manner == "flat":
        return np.roll(codes.reshape(-1), -by).reshape(codes.shape)
    axis = -3 - axis if manner == "across" else axis
    places = np.arange(codes.shape[axis]) + by
    return codes.take(places, axis, mode="clip" if manner == "clamped" else "wrap")


def _first(codes: Codes, axis: int) -> Codes:
    return np.broadcast_to(codes.take([0], axis), codes.shape)


def _raised(by: int, codes: Codes, axis: int) -> Codes:
    return (codes.astype(np.int64) + by).astype(codes.dtype)


_SHIFTS = {
    "": "block along K, wrapping around",
    "clamped": "block along K, with the end repeated",
    "flat": "place in memory, wrapping around",
    "across": "row of A or column of B, wrapping around",
}


def _of_scales(product: Product) -> Iterator[Fault]:
    scaled = {side: x for side in "ab" if isinstance(x := getattr(product, side), BlockArray)}
    for sides in (sides for sides in _SIDES if set(sides) <= scaled.keys()):
        ways: list[tuple[str, str, Any]] = [
            (f"first-scale-{sides}", "of the first block serve all of K", _first)
        ]
        for by in (1, -1, 2, -2):
            for manner, unit in _SHIFTS.items():
                name = f"shifted-scales-{sides}={by:+}{':' * bool(manner)}{manner}"
                ways += [(name, f"are read {by:+} {unit}", partial(_shifted, by, manner))]
            if sides == min(scaled) and scaled[sides].format.family is Family.MX:
                text = f"have codes that are off by {by:+}, or the other operand's have"
                ways += [(f"scale-codes={by:+}", text, partial(_raised, by))]
        for name, text, change in ways:
            misread = partial(_moving, sides, None, change)
            yield Fault(name, f"{_SIDES[sides]} scales {text}", f"scales-{sides}", misread=misread)


def _held_in(fmt: Format, product: Product) -> Array:
    """The sum, rounded to nearest in another type than the result's."""
    accumulator = None if product.plan.rule is Ideal.EXACT else product.plan.accumulator
    plain = product.but(accumulator=accumulator, rounding=None, saturate=None)
    return replace(plain, destination=fmt).run()


def _cast(total: Array, product: Product) -> Array:
    plan = product.plan
    return convert(total, plan.destination, rounding=plan.rounding, saturate=plan.saturate)


def _via(fmt: Format, product: Product) -> Array:
    return _cast(_held_in(fmt, product), product)


def _in_halves(fmt: Format, product: Product) -> Array:
    blocks = [x.block_size for x in (product.a, product.b) if isinstance(x, BlockArray)]
    size = int(np.lcm.reduce([1, *blocks]))
    middle = product.k // size // 2 * size
    halves = product.between(0, middle), replace(product.between(middle, product.k), c=None)
    return _cast(add(*(_held_in(fmt, half) for half in halves)), product)


def _with_c_last(product: Product) -> Array:
    if product.c is None:  # the second of two halves
        return product.run()
    fmt = product.plan.accumulator
    return _cast(add(_held_in(fmt, replace(product, c=None)), convert(product.c, fmt)), product)


def _of_sums(product: Product) -> Iterator[Fault]:
    for fmt in (FP16, BF16, FP32):
        name = fmt.name.lower()
        text = f"each half of K is rounded to {fmt}, and the two are added in it"
        yield Fault(f"halves-in-{name}", text, "halves", compute=partial(_in_halves, fmt))
        if fmt != product.destination:
            text = f"the sum is rounded to {fmt} before the final cast"
            yield Fault(f"via-{name}", text, "hop", compute=partial(_via, fmt))
    if product.c is not None:
        text = "c is added after the products, and does not start the sum"
        yield Fault("c-last", text, PLACE_OF_C, compute=_with_c_last)
        yield Fault("no-c", "c is left out", PLACE_OF_C, misread=partial(replace, c=None))


def _options(product: Product) -> Iterator[Fault]:
    """What an option of `matmul` states."""
    for mode in Rounding:
        yield Fault(mode.value, f"the final cast rounds as {mode}", "cast", {"rounding": mode})
    for on, word in ((True, "saturate"), (False, "no-saturate")):
        text = f"the final cast {'saturates' if on else 'does not saturate'}"
        yield Fault(word, text, "saturation", {"saturate": on})

    if FP32 in (product.a.format, product.b.format):
        notes = {HF32: ", as in the HF32 mode of A2/A3", TF32: ", as in the HF32 mode of the 950"}
        for mode in (Rounding.RNE, Rounding.RNA, Rounding.RTZ):
            for fmt in (HF32, TF32, FP16, BF16):
                name = fmt.name.lower() + f"-{mode.value}" * (mode is not Rounding.RNE)
                text = f"the operands are first rounded to {fmt} by {mode}{notes.get(fmt, '')}"
                settings = {"operand_format": fmt, "operand_rounding": mode}
                yield Fault(f"{name}-operands", text, OPERAND_FORMAT, settings)

    units: dict[Any, str] = {chip: f"as on the {chip}" for chip in CHIPS.values()}
    for unit, how in ({Ideal.PTO: "in PTO's chain of fused multiply-adds"} | units).items():
        for fmt in (FP32, FP16):
            # An FP16 result leaves no room for a default.
            stated = None if fmt == FP32 and product.destination != FP16 else fmt
            name, text = (
                f"{unit}{'-in-fp16' * (fmt == FP16)}",
                f"products are added {how}, in {fmt}",
            )
            if fmt == FP32 or unit is Ideal.PTO or product.destination == FP16:
                yield Fault(name, text, UNIT, {"accumulation": unit, "accumulator": stated})
    yield Fault("exact", "the sum is exact, and rounded once", UNIT, {"accumulation": Ideal.EXACT})
