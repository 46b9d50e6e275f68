"""The casebook of an operation that has none of its own: found inputs, and general causes."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import Error
from tilecast.formats import BinaryFormat, Codes, Format
from tilecast.formats.catalog import FP16, FP32, FP64
from tilecast.golden.elements import Mask, differs
from tilecast.golden.job import Casebook, Job, run
from tilecast.golden.memo import convert
from tilecast.golden.operations import causes, shorthands
from tilecast.golden.operations.causes import Cause, causes_for, setting
from tilecast.golden.operations.faults import RNE, RTO, rounded
from tilecast.golden.operations.idioms.fields import CARRIES
from tilecast.golden.operations.idioms.rounding import OTHER_MODES
from tilecast.golden.operations.points import special_codes
from tilecast.golden.operations.shorthands import is_float_arithmetic
from tilecast.golden.operations.streams import BATCH, Dice, Integers, crossed, take
from tilecast.golden.operations.ties import is_tie
from tilecast.ops.operation import Operation

_WITNESSES = 24  # of each cause
_LISTED_BITS = 16  # operands of so few bits in all have every combination listed


def general_casebook(operation: Operation, *more: Cause) -> Casebook:
    names = operation.operands
    roles = ("input",) if len(names) == 1 else tuple(f"operand {name}" for name in names)
    # Of two causes that fit alike the first is reported first, and an option beats a quirk.
    last = (*CARRIES, *OTHER_MODES)
    listed = sorted((*_CAUSES, *more, *last), key=lambda cause: cause.step is not None)
    return Casebook(operation, found_inputs, tuple(listed), _is_tie, roles, exact=_exact)


def found_inputs(job: Job, dice: Dice) -> Codes:
    return take(_rows(job, dice), job.x.size)


def _rows(job: Job, dice: Dice) -> Iterator[Codes]:
    """Operands that show each cause, found by trial, then special values, then likely ones."""
    fmt, count = job.source, len(job.inputs)
    main, more = special_codes(fmt)
    specials = crossed(*[main] * count)
    pool = np.concatenate([_likely(fmt, count, dice, 4 * BATCH), specials])
    results = _under_each_cause(job, pool)
    yield pool[_telling(results)]
    yield specials
    yield from (pool[differs(results[0], other.codes)][:_WITNESSES] for other in results[1:])
    yield _likely(fmt, count, dice, 64)
    if count * fmt.bits <= _LISTED_BITS:
        every = np.arange(1 << fmt.bits).astype(fmt.code_dtype)
        yield dice.shuffled(crossed(*[every[fmt.is_valid(every)]] * count))
    yield dice.shuffled(crossed(*[np.concatenate([main, more])] * count))
    while True:
        yield _likely(fmt, count, dice, BATCH)


def _under_each_cause(job: Job, pool: Codes) -> list[Array]:
    """The right results first. The job's own options play no part."""
    if job.source.is_integer and job.destination.is_integer:
        return []
    options = (*job.book.general_options, *job.operation.options)
    defaults = {x.name: x.parse(x.default) for x in options if x.name != "device"}
    inputs = tuple(Array(column, job.source) for column in pool.T.copy())
    plain = job.select(lambda values: np.resize(values, len(pool))).but(**defaults)
    plain = replace(plain, inputs=inputs, quirks=())
    return [run(plain), *(run(cause.apply(plain)) for cause in causes_for(plain))]


def _telling(results: list[Array]) -> list[int]:
    """A few places that tell apart any two of these results that differ at all."""
    chosen = [0]
    for first, second in itertools.combinations(results, 2):
        if not differs(first[chosen], second.codes[chosen]).any():
            chosen += np.flatnonzero(differs(first, second.codes))[:2].tolist()
    return chosen


def _likely(fmt: Format, count: int, dice: Dice, size: int) -> Codes:
    """Operands whose results often tie, cancel, or lie near an end of the range."""
    if not isinstance(fmt, BinaryFormat) or fmt.bits <= 8:
        return dice.codes(fmt, size * count).reshape(size, count)
    width, top = fmt.fraction_bits, (1 << fmt.exponent_bits) - 1

    def one_of(*choices: Integers | int) -> Integers:
        return np.asarray(
            np.choose(dice.between(0, len(choices) - 1, size), [*map(np.asarray, choices)])
        )

    def around(middle: Integers | int, reach: int = 2) -> Integers:
        return middle + dice.between(-reach, reach, size)

    columns, exponents = [], [np.full(size, fmt.bias)]
    for _ in range(count):
        previous, product = exponents[-1], sum(exponents) - fmt.bias * (len(exponents) - 1)
        ends = around(one_of(1, top - 1, fmt.bias // 2, (fmt.bias + top) // 2))
        related = around(previous, width + 2), around(previous), around(product, 1)
        exponents.append(np.clip(one_of(ends, around(fmt.bias), *related), 0, top - 1))
        # A short run of random bits, and then zeros or ones: few bits are lost, so ties are common.
        tail = (1 << dice.between(0, width, size)) - 1
        drawn = dice.between(0, (1 << width) - 1, size)
        fraction = one_of(drawn, drawn & ~tail, drawn & ~tail, drawn | tail, drawn & ~tail | 1, 0)
        sign = dice.between(0, 1, size) << fmt.exponent_bits
        columns.append(((sign | exponents[-1]) << width | fraction) << fmt.low_zero_bits)
    return np.stack(columns, axis=1).astype(fmt.code_dtype)


def _is_tie(job: Job) -> Mask:
    """Rounding to odd in a far wider type keeps a tie a tie, and makes no other."""
    plain = replace(job, quirks=()).but(**{x.option.name: None for x in job.book.variants})
    if not is_float_arithmetic(job) or job.source.descriptor.fraction_bits_max > 50:
        even, away = (run(plain.but(rounding=mode)) for mode in (RNE, Rounding.RNA))
        return differs(even, away.codes)
    return is_tie(run(_computed_in(FP64, plain).but(rounding=RTO)), job.destination)


def _exact(job: Job) -> Array:
    plain = job.but(**{x.option.name: None for x in job.book.variants})
    for fmt in () if job.parameters else (FP64, FP32):
        with suppress(Error):  # some functions take no doubles
            wide = _computed_in(fmt, plain).but(rounding=RTO, flush_subnormals=False)
            return rounded(FP64, run(wide))
    return rounded(FP64, run(plain), RTO)


def _computed_in(fmt: Format, job: Job) -> Job:
    return job.with_inputs(lambda x: rounded(fmt, x)).but(destination=fmt)


def _via(hop: Format) -> Cause:
    def step(job: Job) -> Array:
        between = rounded(hop, run(_computed_in(FP32, job).but(rounding=RNE)))
        return convert(between, job.destination, rounding=job.rounding)

    cause = causes.via(hop, lambda job: _is_plain_float(job) and hop != job.source, step)
    return replace(cause, topics="hop -ties -carry")  # its last rounding is its own


def _is_plain_float(job: Job) -> bool:
    return is_float_arithmetic(job) and job.variant is None


def _may_be_in_fp16(job: Job) -> bool:
    """A device's exact variants are for FP32 alone."""
    is_offered = job.variant is None or job.variant.bound(job) > 0
    return is_float_arithmetic(job) and job.source == FP32 and is_offered


# fmt: off
_CAUSES = (
    *causes.MODES,
    setting("flush-subnormals", "subnormal inputs and results are flushed to zero", "in out",
            _is_plain_float, flush_subnormals=True, sums_up=("flush-inputs", "flush-results")),
    setting("keep-subnormals", "subnormals are kept", "in out",
            _is_plain_float, flush_subnormals=False),
    setting("nan-propagate", "a NaN operand gives a NaN", "nan-rule",
            _is_plain_float, nan="propagate"),
    setting("nan-ignore", "a single NaN operand is ignored", "nan-rule",
            _is_plain_float, nan="ignore"),
    shorthands.POSITIVE_ZERO,
    shorthands.SATURATE_RESULT,
    *shorthands.FLUSHES,
    *causes.NARROWED_INPUTS,
    Cause("swapped-operands", "the two operands are swapped", "operands",
          lambda job: len(job.inputs) == 2 and is_float_arithmetic(job),
          lambda job: run(replace(job, inputs=job.inputs[::-1]))),
    *map(_via, causes.HOPS),
    causes.all_in_fp16(_may_be_in_fp16, lambda job: rounded(FP32, run(_computed_in(FP16, job)))),
)
# fmt: on
