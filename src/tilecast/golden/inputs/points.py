"""From exact points on the number line to the codes on and beside them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format, catalog
from tilecast.golden.inputs.streams import Integers
from tilecast.ops.convert import convert

BESIDE = (0, 1, -1)


def grid_points(fmt: Format, ranks: Integers, eighths: Integers | int) -> tuple[Integers, Integers]:
    """The significands and exponents of the points `eighths` of a step past magnitudes of `fmt`.

    A rank past the largest goes on with the last spacing.
    """
    if fmt.is_integer:
        return 8 * ranks + eighths, np.full_like(ranks, -3)
    inside = np.minimum(ranks, fmt.ordinal(fmt.max_code))
    lowest = int(isinstance(fmt, FloatFormat))  # zero shares the spacing of rank 1
    parts = fmt.decompose(fmt.from_ordinal(np.maximum(inside, lowest)))
    significand = parts.significand * (inside >= lowest) + (ranks - inside)
    return 8 * significand + eighths, parts.exponent - 3


def codes_near(
    fmt: Format,
    negative: NDArray[np.bool_],
    significand: Integers,
    exponent: Integers,
    steps: Sequence[int] = BESIDE,
) -> Codes:
    """For each point ±significand * 2**exponent, a row of the codes so many steps further from
    zero than the point cut to `fmt`. A point out of range gives the end of the range.
    """
    magnitude = significand.astype(np.uint64)
    if fmt.is_integer:
        up, down = (np.maximum(x, 0).astype(np.uint64) for x in (exponent, -exponent))
        whole = magnitude << up >> down
        whole[(magnitude << up >> up != magnitude)] = (1 << 64) - 1
        return _ranks_near(fmt, negative, whole, steps)
    doubles = convert(magnitude, catalog.FP64, rounding="rtz").codes
    doubles = np.where(magnitude == 0, 0, doubles + (exponent << 52).view(np.uint64))
    cut = convert(Array(doubles, catalog.FP64), fmt, rounding="rtz", saturate=True).codes
    cut = np.where(fmt.is_nan(cut), 0, cut)  # a scale type has no zero
    return _ranks_near(fmt, negative, fmt.ordinal(cut).astype(np.uint64), steps)


def _ranks_near(
    fmt: Format, negative: NDArray[np.bool_], rank: NDArray[np.uint64], steps: Sequence[int]
) -> Codes:
    """A rank is a magnitude's place in value order."""
    has_sign = fmt.ordinal(fmt.min_code) < 0
    ends = np.array([fmt.ordinal(fmt.max_code), -fmt.ordinal(fmt.min_code)], np.uint64)
    negative = negative & has_sign
    last = ends[negative.astype(np.intp)]
    rank = np.minimum(rank, last)
    columns = []
    for step in steps:
        room = last - rank if step > 0 else rank
        moved = np.minimum(room, abs(step))
        columns.append(_encode(fmt, negative, rank + moved if step > 0 else rank - moved))
    return np.stack(columns, axis=1)


def _encode(fmt: Format, negative: NDArray[np.bool_], rank: NDArray[np.uint64]) -> Codes:
    if fmt.is_integer:
        return (np.where(negative, -rank, rank) & ((1 << fmt.bits) - 1)).astype(fmt.code_dtype)
    ordinal = rank.astype(np.int64)
    return np.asarray(fmt.from_ordinal(np.where(negative, -ordinal, ordinal)))


def special_codes(fmt: Format) -> tuple[Codes, Codes]:
    """The codes that any kernel must get right, and some more that are nearly as telling."""
    first, last = fmt.ordinals
    top, bottom = fmt.ordinal(fmt.max_code), fmt.ordinal(fmt.min_code)
    main: list[Any] = [fmt.canonical_nan]
    more: list[Any] = []
    ordinals = [last, first, top, 1, 0]
    later = [bottom, -1, top - 1, bottom + 1, 2, -2, 3, -3]
    if isinstance(fmt, FloatFormat):
        sign, normal = 1 << fmt.sign_bit, fmt.normal_rank
        main.append(sign)
        ordinals.insert(3, 1 - normal)
        later += [normal - 1, normal, -normal, normal + 1, normal // 2, -(normal // 2)]
        if isinstance(fmt, BinaryFormat) and fmt.canonical_nan is not None:
            lowest = 1 << fmt.low_zero_bits
            # Cutting the low bits off the first turns it into infinity; rounding wraps the last.
            nans = [fmt.from_ordinal(last) + lowest, fmt.canonical_nan, sign - lowest]
            more += [code | top_bit for top_bit in (0, sign) for code in nans]
    main += [fmt.from_ordinal(ordinal) for ordinal in ordinals if first <= ordinal <= last]
    more += [fmt.from_ordinal(ordinal) for ordinal in later if first <= ordinal <= last]
    return (
        np.array([code for code in main if code is not None], fmt.code_dtype),
        np.array(more, fmt.code_dtype),
    )
