"""Inputs for quantization, whose x * multiplier + zero_point is on or beside a tie.

Each element may have parameters of its own, so the stream holds aims, which `_solve` turns into
an input for each element.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tilecast._support.floors import bit_lengths
from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP32, S8, S16, U8
from tilecast.golden.inputs.codes import (
    BATCH,
    BESIDE,
    Integers,
    Random,
    codes_near,
    interleaved,
    special_codes,
    take,
    with_repeats,
)
from tilecast.golden.inputs.conversion import conversion_inputs
from tilecast.ops.arithmetic import divide
from tilecast.ops.convert import convert
from tilecast.program.elements import RNE, is_negative
from tilecast.program.fixpipe import ONE, Fixpipe
from tilecast.program.quantization import Quantization
from tilecast.program.steps import Step

# An aim is a row of (way, amount, steps to the side).
_SUM = 0  # the sum is `amount` 256ths
_EXACT = 1  # the product is `amount` halves of the multiplier's odd part, which x can hit exactly
_CODE = 2  # x is this code
_WHOLE, _HALF = 256, 128
_PIECE = 1 << 16


def quantization_inputs(step: Quantization, random: Random) -> Codes:
    aimed = step.with_general_parameters()
    return _inputs(step, aimed["multiplier"].codes, aimed.offsets, random)


def fixpipe_inputs(step: Fixpipe, random: Random) -> Codes:
    """Accumulators whose scaled values lie on and beside the ties of the result."""
    fmt, magnitudes = step.destination, step.scales().codes & 0x7FFFFFFF
    lowered = np.where(magnitudes > 17 << 23, magnitudes - (step.shifts() << 23), ONE)
    factors = np.asarray(lowered, np.uint32)
    if fmt in (S8, U8, S16):
        signs = np.where(is_negative(step.scales()), -1, 1)
        return _inputs(step, factors, signs * step.offsets() * (fmt != S16), random)
    if not step["has_words"]:
        return conversion_inputs(step.source, fmt, random, step.size)
    aims = Array(conversion_inputs(FP32, fmt, random, step.size).reshape(step.shape), FP32)
    return convert(divide(aims, Array(factors, FP32)), step.source, rounding=RNE).codes


def _inputs(step: Step, multipliers: Codes, zero_points: Codes, random: Random) -> Codes:
    source = step.source
    multipliers, zero_points = (
        np.broadcast_to(each, step.x.shape).reshape(-1) for each in (multipliers, zero_points)
    )
    special = _rows(_CODE, special_codes(source)[0], (0,))
    aims = take(with_repeats(_aims(source, step.destination, random), special), multipliers.size)
    pieces = (slice(start, start + _PIECE) for start in range(0, len(aims), _PIECE))
    return np.concatenate(
        [_solve(aims[at], source, multipliers[at], zero_points[at]) for at in pieces]
    )


def _aims(source: Format, destination: Format, random: Random) -> Iterator[Integers]:
    low, high = int(destination.min), int(destination.max)
    middle = (low + high + 1) // 2
    main_specials, more_specials = special_codes(source)
    yield _rows(_EXACT, [1, -1, 3, -3], (0,))
    yield _rows(_SUM, _ties([middle + 100, middle - 101]), BESIDE)
    yield _rows(_SUM, [(high + 2) * _WHOLE, (low - 2) * _WHOLE], (0,))
    yield _rows(_CODE, main_specials, (0,))
    yield _rows(_SUM, _ties([high, low - 1, high - 1, low, 0, -1, 1, -2]), BESIDE)
    yield _rows(_EXACT, [1, -1, 3, -3, 5, -5, 2, -2, 0], BESIDE)
    yield _rows(_CODE, more_specials, (0,))
    far = [sign << power for power in (8, 9, 15, 16, 31, 32) for sign in (1, -1)]
    yield _rows(_SUM, [(whole + 3) * _WHOLE for whole in far], (0,))
    # Here the product and the sum lie in two binades, so it matters which of them a hop rounds.
    yield _rows(_SUM, np.add.outer(_ties([63, 64, -64, -65]), [6, -6, 48, -48]).ravel(), (0,))
    yield _rows(_SUM, random.between(low * _WHOLE, high * _WHOLE, 16), (0,))
    yield _rows(_SUM, random.between(low, high, 24) * _WHOLE, BESIDE)

    wholes = np.arange(low - 1, high + 1)
    yield _rows(_SUM, _ties(random.shuffled(wholes)), BESIDE)
    yield _rows(_SUM, random.shuffled(wholes + 1) * _WHOLE, BESIDE)
    while True:
        span = (low - 32) * _WHOLE, (high + 32) * _WHOLE
        yield interleaved(
            _rows(_SUM, random.between(*span, BATCH), (0,)),
            _rows(_SUM, random.between(*span, BATCH) // _HALF * _HALF, (0,))
            + np.outer(random.between(-1, 1, BATCH), [0, 0, 1]),
            _rows(_SUM, random.between(*span, BATCH), (0,)),
            _rows(_CODE, random.codes(source, BATCH), (0,)),
        )


def _ties(wholes: Sequence[int] | Integers) -> Integers:
    return np.array(wholes, np.int64) * _WHOLE + _HALF


def _rows(way: int, amounts: Sequence[int] | Codes, steps: Sequence[int]) -> Integers:
    each = np.repeat(np.asarray(amounts).astype(np.int64), len(steps))
    return np.stack([np.full_like(each, way), each, np.resize(steps, each.size)], axis=1)


def _solve(aims: Integers, source: Format, multipliers: Codes, zero_points: Codes) -> Codes:
    way, amount, step = aims.T
    _, _, factor, power = FP32.decompose(multipliers)
    odd_part = factor // (factor & -factor)
    product = np.where(
        way == _SUM, amount - zero_points.astype(np.int64) * _WHOLE, amount * odd_part * _HALF
    )
    product[way == _CODE] = 0

    # |product| / factor to 60 bits or more, by long division from a 62-bit and a 24-bit number.
    raised, lifted = 62 - _bit_length(np.abs(product)), 24 - _bit_length(factor)
    quotient, remainder = np.divmod(np.abs(product) << raised, factor << lifted)
    significand = quotient << 23 | (remainder << 23) // (factor << lifted)
    near = codes_near(source, product < 0, significand, lifted - raised - power - 23 - 8, BESIDE)
    solved = near[np.arange(len(aims)), step]  # a step of -1 is the last column
    return np.asarray(np.where(way == _CODE, amount.astype(source.code_dtype), solved))


def _bit_length(numbers: Integers) -> Integers:
    return bit_lengths(numbers.astype(np.uint64)).astype(np.int64)
