"""Inputs for arithmetic. Most are found by trial to tell the causes apart."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.golden.causes.catalog import causes_for
from tilecast.golden.inputs.codes import (
    BATCH,
    BESIDE,
    Integers,
    Random,
    crossed,
    interleaved,
    special_codes,
    take,
)
from tilecast.ops.functions import log
from tilecast.program.elements import differs
from tilecast.program.elementwise import Arithmetic, Division

_WITNESSES = 24  # of each cause
# The special values show these causes, so no inputs are sought for them.
_SHOWN_ANYWAY = ("estimate", "high-precision")
_LISTED_BITS = 16  # operands of so few bits in all have every combination listed


def found_inputs(step: Arithmetic, random: Random) -> Codes:
    """A row of operands for each element."""
    return take(_rows(step, random), step.size)


def exp_inputs(step: Arithmetic, random: Random) -> Codes:
    """Most codes give 0, 1 or infinity, so every other input is the logarithm of some result."""
    fmt, count = step.source, step.size
    assert isinstance(fmt, FloatFormat)
    found = found_inputs(step, Random(int(random.words(1)[0])))
    results = np.concatenate([*special_codes(fmt), random.codes(fmt, count)])
    positive = Array(results & ((1 << fmt.sign_bit) - 1), fmt)
    logarithms = log(positive).codes
    places = fmt.ordinal(np.where(fmt.is_nan(logarithms), 0, logarithms))
    near = np.add.outer(places, BESIDE).clip(*fmt.ordinals).reshape(-1, 1)
    return interleaved(found, fmt.from_ordinal(near[:count]))[:count]


def _rows(step: Arithmetic, random: Random) -> Iterator[Codes]:
    """Operands that show each cause, found by trial, then special values, then likely ones."""
    fmt, count = step.source, len(step.inputs)
    main, more = special_codes(fmt)
    specials = crossed(*[main] * count)
    pool = np.concatenate([_likely(fmt, count, random, 4 * BATCH), specials])
    results = _under_each_cause(step, pool)
    yield pool[_telling(results)]
    yield specials
    yield from (pool[differs(results[0], other.codes)][:_WITNESSES] for other in results[1:])
    yield _likely(fmt, count, random, 64)
    if count * fmt.bits <= _LISTED_BITS:
        every = np.arange(1 << fmt.bits).astype(fmt.code_dtype)
        yield random.shuffled(crossed(*[every[fmt.is_valid(every)]] * count))
    yield random.shuffled(crossed(*[np.concatenate([main, more])] * count))
    while True:
        yield _likely(fmt, count, random, BATCH)


def _under_each_cause(step: Arithmetic, pool: Codes) -> list[Array]:
    """The right results, and then those of each cause. The step's own options play no part."""
    if step.source.is_integer and step.destination.is_integer:
        return []
    options = (*step.records.general_options, *step.operation.options)
    defaults = {x.name: x.parse(x.default) for x in options if x.name != "device"}
    inputs = tuple(Array(column, step.source) for column in pool.T.copy())
    plain = step.select(np.arange(len(pool)) % step.size).but(**defaults)
    plain = replace(plain, inputs=inputs, quirks=())
    causes = (cause for cause in causes_for(plain) if cause.name not in _SHOWN_ANYWAY)
    return [plain.result, *(cause.apply(plain).result for cause in causes)]


def _telling(results: list[Array]) -> list[int]:
    """A few places that tell apart any two of these results that differ at all."""
    chosen = [0]
    for first, second in itertools.combinations(results, 2):
        if not differs(first[chosen], second.codes[chosen]).any():
            chosen += np.flatnonzero(differs(first, second.codes))[:2].tolist()
    return chosen


def _likely(fmt: Format, count: int, random: Random, size: int) -> Codes:
    """Operands whose results often tie, cancel, or lie near an end of the range."""
    if not isinstance(fmt, BinaryFormat) or fmt.bits <= 8:
        return random.codes(fmt, size * count).reshape(size, count)
    width, top = fmt.fraction_bits, (1 << fmt.exponent_bits) - 1

    def one_of(*choices: Integers | int) -> Integers:
        return np.asarray(
            np.choose(random.between(0, len(choices) - 1, size), [*map(np.asarray, choices)])
        )

    def around(middle: Integers | int, reach: int = 2) -> Integers:
        return middle + random.between(-reach, reach, size)

    columns, exponents = [], [np.full(size, fmt.bias)]
    for _ in range(count):
        previous, product = exponents[-1], sum(exponents) - fmt.bias * (len(exponents) - 1)
        ends = around(one_of(1, top - 1, fmt.bias // 2, (fmt.bias + top) // 2))
        related = around(previous, width + 2), around(previous), around(product, 1)
        exponents.append(np.clip(one_of(ends, around(fmt.bias), *related), 0, top - 1))
        # A short run of random bits, and then zeros or ones: few bits are lost, so ties are common.
        tail = (1 << random.between(0, width, size)) - 1
        drawn = random.between(0, (1 << width) - 1, size)
        fraction = one_of(drawn, drawn & ~tail, drawn & ~tail, drawn | tail, drawn & ~tail | 1, 0)
        sign = random.between(0, 1, size) << fmt.exponent_bits
        columns.append(((sign | exponents[-1]) << width | fraction) << fmt.low_zero_bits)
    return np.stack(columns, axis=1).astype(fmt.code_dtype)


# Inputs for a division: special operands, the ends of the range, and the hardest quotients.


def division_inputs(step: Division, random: Random) -> Codes:
    fmt = step.source
    if isinstance(fmt, BinaryFormat) and fmt in (FP32, FP16, BF16):
        return take(_quotient_rows(fmt, random), step.size)
    rows = found_inputs(step, random)
    if fmt.is_integer:  # an integer cannot be divided by zero
        rows[rows[:, 1] == 0, 1] = 3
    return rows


def _quotient_rows(fmt: BinaryFormat, random: Random) -> Iterator[Codes]:
    """Rows of a dividend and a divisor."""
    maker = _Pairs(fmt, random)
    yield maker.listed()
    yield maker.mixed(8)
    main, more = special_codes(fmt)
    main = np.append(main, maker.code(0)).astype(fmt.code_dtype)
    yield crossed(main, main)
    yield maker.mixed(96)
    yield np.concatenate([crossed(main, more), crossed(more, main), crossed(more, more)])
    while True:
        yield maker.mixed(BATCH)


class _Pairs:
    def __init__(self, fmt: BinaryFormat, random: Random) -> None:
        self.fmt, self.random = fmt, random
        self.hidden = 1 << fmt.fraction_bits

    def code(self, exponent: Integers | int, fraction: Integers | int = 0) -> Integers | int:
        return (exponent + self.fmt.bias) * self.hidden + fraction

    def listed(self) -> Codes:
        fmt, code, normal = self.fmt, self.code, self.hidden
        one, two, three, half = code(0), code(1), code(1, normal // 2), code(-1)
        sign, top, infinity = 1 << fmt.sign_bit, fmt.max_code, fmt.max_code + 1
        pairs = [
            # Only a subnormal quotient can be an exact tie.
            *((5, two), (sign | 5, two), (7, two), (sign | 7, two)),
            *((one, three), (sign | one, three), (three, code(2, 3 * normal // 4))),
            *((normal, code(2)), (2 * normal, normal // 2), (normal // 16, code(-10))),
            *((top, half), (sign | top, half), (one, 0), (0, 0), (sign, one), (infinity, infinity)),
            *((fmt.canonical_nan, one), (1, two), (sign | 1, two), (1, two - 1), (1, two + 1)),
            # These round up to the smallest normal, or just fail to.
            *((2 * normal - 1, two), (sign | (2 * normal - 1), two), (normal, one + 1)),
            *((normal - 1, one), (one, normal - 1), (normal + 1, one + 1), (normal - 1, one - 1)),
            *((top, one), (top, one - 1), (top - 1, one - 1), (sign | top, one - 1), (top, top)),
            *((one, top), (two, top), (one, 1), (1, 1), (1, top), (top, 1), (normal, normal - 1)),
        ]
        return np.array(pairs, fmt.code_dtype)

    def mixed(self, count: int) -> Codes:
        """`count` pairs of each sort in turn."""
        fmt, random, code = self.fmt, self.random, self.code

        def fractions() -> Integers:
            return random.between(0, self.hidden - 1, count)

        def scaled(fractions: tuple[Integers, Integers], low: int, high: int) -> Integers:
            """Normal operands whose quotient has an exponent from `low` to `high`."""
            gap = random.between(low, high, count)
            under = np.clip(random.between(-8, 8, count) - gap // 2, fmt.min_exponent, None)
            over = np.clip(under + gap, fmt.min_exponent, fmt.max_exponent)
            return np.stack([code(over, fractions[0]), code(under, fractions[1])], axis=1)

        lowest = fmt.min_exponent
        ordinary = code(random.between(-2, 2, count), fractions())
        sorts = interleaved(
            scaled(self._hard(fmt.precision + 1, count), -4, 4),
            scaled(self._hard(fmt.precision, count), -4, 4),
            scaled((fractions(), fractions()), lowest - 2, lowest),
            scaled((fractions(), fractions()), lowest - fmt.precision - 1, lowest),
            scaled((fractions(), fractions()), fmt.max_exponent, fmt.max_exponent + 1),
            np.stack([fractions() | 1, code(random.between(1, 2, count))], axis=1),
            np.stack([fractions(), np.where(random.coins(count), fractions(), ordinary)], axis=1),
            random.codes(fmt, 2 * count).reshape(-1, 2).astype(np.int64),
        )
        signs = random.between(0, 1, sorts.size).reshape(sorts.shape) << fmt.sign_bit
        return np.asarray((sorts ^ signs).astype(fmt.code_dtype))

    def _hard(self, bits: int, count: int) -> tuple[Integers, Integers]:
        """Fractions whose quotient is as near to an odd number of `bits` bits as one can be.

        If q * b = a * 2**bits ± 1, then a / b misses q / 2**bits by 1 / (b * 2**bits). With one
        bit more than the precision, that is a tie; with just the precision, a value.
        """
        mask = (1 << bits) - 1
        divisor = self.random.between(self.hidden, 2 * self.hidden - 1, 8 * count + 64) | 1
        inverse = divisor  # right in 3 bits, and each step of Newton's doubles that
        for _ in range(4):
            inverse = inverse * ((2 - divisor * inverse) & mask) & mask
        quotient = np.where(self.random.coins(divisor.size), inverse, -inverse & mask)
        dividend = (quotient * divisor + 1) >> bits
        usable = np.resize(np.flatnonzero(dividend >= self.hidden), count)
        return dividend[usable] - self.hidden, divisor[usable] - self.hidden
