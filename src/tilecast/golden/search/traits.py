"""What the wrong elements have in common."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP64
from tilecast.golden.causes.regions import TERMS, Facts
from tilecast.golden.causes.rules import split_rules
from tilecast.golden.report import TIES
from tilecast.golden.sampling import spread, spread_over
from tilecast.golden.wording import code_and_value, narrow_slice
from tilecast.placement.shapes import Shape
from tilecast.program.elements import RTO, Indices, Mask, Sort, distance, place, rounded
from tilecast.program.steps import Reduction, Step

_SAMPLE = 512
_CHANCE = 0.02  # a trait is told only if so many elements would rarely all have it by luck
_CHANCE_OF_PLACE = 0.001  # there are more places to choose from


def _has_input(*sorts: Sort) -> Callable[[Step, Codes], Any]:
    return lambda step, _: np.any(
        [np.isin(place(x.codes, x.format).sort, sorts) for x in step.element_inputs], axis=0
    )


def _has_sign(sign: int) -> Callable[[Step, Codes], Any]:
    def test(step: Step, _: Codes) -> Any:
        if len(step.element_inputs) != 1:
            return False
        (x,) = step.element_inputs
        return np.sign(place(x.codes, x.format).ordinal) == sign

    return test


def _is_out_of_range(step: Step, expected: Codes) -> Any:
    fmt = step.destination
    if "saturate" in step.settings and not (isinstance(step, Reduction) and fmt.is_integer):
        expected = step.without_quirks().but(saturate=True).result.codes
    ordinal = place(expected, fmt).ordinal
    return (ordinal >= fmt.ordinal(fmt.max_code)) | (ordinal <= fmt.ordinal(fmt.min_code))


_OF_ELEMENTS: dict[str, Callable[[Step, Codes], Any]] = {
    TIES: lambda step, _: step.is_tie(),
    "from NaN inputs": _has_input(Sort.NAN),
    "from infinite inputs": _has_input(Sort.INFINITE),
    "from NaN or infinite inputs": _has_input(Sort.NAN, Sort.INFINITE),
    "from zero inputs": _has_input(Sort.ZERO),
    "from subnormal inputs": _has_input(Sort.SUBNORMAL),
    "with subnormal results": lambda step, y: place(y, step.destination).sort == Sort.SUBNORMAL,
    "at or past an end of the range": _is_out_of_range,
    "from negative inputs": _has_sign(-1),
    "from positive inputs": _has_sign(1),
}


def shared_traits(
    step: Step, expected: Codes, dump: Codes, wrong: Indices, shape: Shape | None
) -> tuple[str, ...]:
    """Phrases that complete "all of them ...". With a shape, also about where they lie."""
    if not wrong.size:
        return ()
    traits = list(_of_inputs(step, expected, wrong))
    if wrong.size > 1:
        traits += _of_results(expected[wrong], dump[wrong], step.destination)
        traits += _of_places(step, wrong, shape) if shape else ()
    return tuple(traits)


def _of_inputs(step: Step, expected: Codes, wrong: Indices) -> Iterator[str]:
    def holds(name: str, at: Indices) -> Mask:
        return np.asarray(_OF_ELEMENTS[name](step.select(at), expected[at]))

    anywhere, found = spread_over(expected.size, _SAMPLE), ""
    for name in _OF_ELEMENTS:
        is_implied = "NaN or" in name and ("NaN" in found or "infinite" in found)
        if is_implied or not holds(name, spread(wrong, _SAMPLE)).all():
            continue
        usual = np.count_nonzero(holds(name, anywhere)) / anywhere.size
        is_telling = name == TIES or usual ** min(wrong.size, 64) < _CHANCE
        if is_telling and (wrong.size <= _SAMPLE or holds(name, wrong).all()):
            found += name
            yield name


def _of_results(expected: Codes, dump: Codes, fmt: Format) -> Iterator[str]:
    if (dump == dump[0]).all():
        yield f"{code_and_value(int(dump[0]), fmt)} in the dump"
        return
    some = slice(_SAMPLE)
    if _direction(expected[some], dump[some], fmt) and (way := _direction(expected, dump, fmt)):
        yield f"1 ulp {way}"
        return
    flipped = expected ^ dump
    if (flipped == flipped[0]).all():
        yield f"wrong in just the bits {fmt.hex(flipped[0])}"
    elif expected.size > 3 and _is_shuffled(expected, dump):
        yield "right values in the wrong places"


def _is_shuffled(expected: Codes, dump: Codes) -> bool:
    return expected.sum() == dump.sum() and np.array_equal(np.sort(expected), np.sort(dump))


def _direction(expected: Codes, dump: Codes, fmt: Format) -> str:
    wanted, got = place(expected, fmt), place(dump, fmt)
    ordered = (wanted.sort < Sort.NAN) & (got.sort < Sort.NAN)
    if not (ordered & (distance(wanted.ordinal, got.ordinal) == 1)).all():
        return ""
    smaller, lower = np.abs(got.ordinal) < np.abs(wanted.ordinal), got.ordinal < wanted.ordinal
    ways = {
        "toward zero": smaller,
        "away from zero": ~smaller,
        "too low": lower,
        "too high": ~lower,
    }
    return next((way for way, holds in ways.items() if holds.all()), "off")


def _of_places(step: Step, wrong: Indices, shape: Shape) -> Iterator[str]:
    """A place counts only if elements like the wrong ones are right elsewhere."""
    if wrong.size < 4:
        return
    along = np.unravel_index(wrong, shape)
    peers = np.unravel_index(_peers(step, wrong), shape)

    def is_telling(inside: Any) -> bool:
        return bool(np.mean(inside) ** min(wrong.size - 2, 64) < _CHANCE_OF_PLACE)

    bounds = [(int(axis.min()), int(axis.max())) for axis in along]
    within = [(low <= at) & (at <= high) for at, (low, high) in zip(peers, bounds, strict=True)]
    if (where := narrow_slice(bounds, shape)) and is_telling(np.all(within, axis=0)):
        yield f"in {where}"
    columns = along[-1]
    gaps = int(np.bitwise_or.reduce(columns - columns[0]))
    period = gaps & -gaps  # lanes come in powers of two
    if period > 1 and is_telling(peers[-1] % period == columns[0] % period):
        what = "an index" if len(shape) == 1 else "a column"
        yield f"at {what} that is {columns[0] % period} modulo {period}"


def _peers(step: Step, wrong: Indices) -> Indices:
    """A fair sample of the elements that lie in the same regions as some wrong one."""
    anywhere = spread_over(step.size, 8 * _SAMPLE)
    at = np.concatenate([anywhere, spread(wrong, _SAMPLE)])
    facts = Facts(split_rules(step)[0].select(at))
    goes_up = rounded(FP64, Array(facts.result, facts.format), RTO).codes > facts.exact
    kinds = 2 ** np.arange(len(TERMS) + 1) @ np.stack([goes_up, *(facts[x] for x in TERMS)])
    peers = anywhere[np.isin(kinds[: anywhere.size], kinds[anywhere.size :])]
    return peers if peers.size else wrong
