"""Inputs for any arithmetic: those that are found by trial to tell the causes apart."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format
from tilecast.golden.causes.catalog import causes_for
from tilecast.golden.inputs.points import BESIDE, special_codes
from tilecast.golden.inputs.streams import BATCH, Integers, Random, crossed, interleaved, take
from tilecast.ops.functions import log
from tilecast.program.elements import differs
from tilecast.program.elementwise import Arithmetic

_WITNESSES = 24  # of each cause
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
    return [plain.result, *(cause.apply(plain).result for cause in causes_for(plain))]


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
