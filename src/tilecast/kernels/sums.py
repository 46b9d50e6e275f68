"""The kernels from which every order of a sum is put together."""

from collections.abc import Callable
from functools import lru_cache, partial

from tilecast.engine import FloatRoute, Kernel, Lanes, Series, Steps, floats, fold, where
from tilecast.formats import FloatFormat, Format
from tilecast.formats.catalog import FP16, FP32, FP64
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import convert_lanes, port
from tilecast.kernels.core import arithmetic, unrounded
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import unpack
from tilecast.kernels.core.wide import WideSum
from tilecast.kernels.float_routes import CPU_MODES, IEEE_FLAGS
from tilecast.plans.sums import Adder

# From one operand or two to a result and its flags.
Step = Callable[..., tuple[Lanes, Lanes]]
UNROLLED = 8  # terms; more would take long to compile


def run_shape(run: int) -> tuple[int, ...]:
    """Returns the axes on which a kernel takes a run of `run` terms, a power of two."""
    return (2,) * (run // (2 * UNROLLED)).bit_length() + (min(run, UNROLLED),)


@lru_cache(maxsize=CACHED_KERNELS)
def chain_kernel(source: Format, adder: Adder, run: int, width: int, wide: bool) -> Kernel:
    """Takes runs of terms and a start, to which it adds the tree of each `width` terms in turn.

    It is `wide` where many sums lie side by side, so that each step can read more of them.
    """
    fmt = adder.format
    bits = arithmetic.lane_bits(fmt) if isinstance(fmt, FloatFormat) else max(fmt.bits, 32)

    def body(runs: Series, start: Lanes) -> tuple[Lanes, ...]:
        take, add = partial(_term, source, adder), partial(_add, adder)
        start = start.resize(bits)
        return _chain(take, add, width, runs, start, start.like(adder.identity))

    inputs = [Steps(port(source).bits, lengths=(None, *run_shape(run))), port(fmt)]
    route = _route(source, adder, width)
    return Kernel(
        body, inputs, [port(fmt)], bits, float_route=route, unroll=2 if wide and route else 1
    )


@lru_cache(maxsize=CACHED_KERNELS)
def exact_kernel(source: Format, adder: Adder) -> Kernel:
    """Takes the terms, and rounds their sum once."""
    fmt = adder.format
    assert isinstance(source, FloatFormat) and isinstance(fmt, FloatFormat)
    wide = WideSum(source)

    def add(*carried: Lanes) -> tuple[Lanes, ...]:
        return wide.add(carried[:-1], unpack(carried[-1], source, 64))

    def body(terms: Series, zero: Lanes) -> tuple[Lanes, Lanes]:
        state = fold(add, wide.start(zero), terms)
        return pack_float(wide.total(state, adder.rounding), fmt, adder.rounding, adder.saturate)

    return Kernel(body, [Steps(port(source).bits), port(fmt)], [port(fmt)], 64)


def _chain(
    take: Step, add: Step, width: int, runs: Series, start: Lanes, identity: Lanes
) -> tuple[Lanes, ...]:
    def add_run(total: Lanes, flags: Lanes, run: Series) -> tuple[Lanes, Lanes]:
        def noted(value: Lanes, raised: Lanes) -> Lanes:
            nonlocal flags
            flags |= raised.resize(flags.bits)
            return value.resize(start.bits)

        def tree(first: int, count: int) -> Lanes:
            if count == 1:
                return noted(*take(run[first]))
            return noted(*add(tree(first, count // 2), tree(first + count // 2, count // 2)))

        if len(run.index) + 1 < len(run.fixed):  # a loop over two halves keeps the code short
            halves, flags = fold(add_run, (identity, flags), run)
            return noted(*add(total, halves)), flags
        length = run.fixed[-1] or 0
        for first in range(0, length, width):
            total = noted(*add(total, tree(first, min(width, length))))
        return total, flags

    return fold(add_run, (start, start.like(0)), runs)


def _term(source: Format, adder: Adder, codes: Lanes) -> tuple[Lanes, Lanes]:
    if source == adder.format:
        return codes, codes.like(0)
    return convert_lanes(codes, adder.conversion(source, adder.format))


def _add(adder: Adder, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    fmt = adder.format
    if not isinstance(fmt, FloatFormat):
        return a + b & (1 << fmt.bits) - 1, a.like(0)
    x, y = (arithmetic.operand(codes, fmt, flush=False) for codes in (a, b))
    return pack_float(unrounded.total(x, y, adder.rounding), fmt, adder.rounding, adder.saturate)


def _route(source: Format, adder: Adder, width: int) -> FloatRoute | None:
    """Adds with the CPU's instructions, as `arithmetic_route` does.

    An FP16 sum is held as FP32 between steps.
    """
    fmt, bits = adder.format, max(adder.format.bits, 32)
    served = fmt in (FP16, FP32, FP64) and adder.rounding in CPU_MODES
    if not served or adder.saturate:
        return None

    def take(codes: Lanes) -> tuple[Lanes, Lanes]:
        if (source, fmt) in ((FP16, FP32), (FP32, FP64)):
            return floats.resize(codes, bits), codes.like(0)
        term, flags = _term(source, adder, codes)
        return floats.resize(term.resize(fmt.bits), bits), flags

    def add(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
        return floats.resize(floats.resize(floats.add(a, b), fmt.bits), bits), a.like(0)

    def body(runs: Series, start: Lanes) -> tuple[Lanes, Lanes]:
        ends = (floats.resize(x, bits) for x in (start, start.like(adder.identity)))
        total, flags = _chain(take, add, width, runs, *ends)
        codes = floats.resize(total, fmt.bits)
        return where(floats.is_nan(total), fmt.canonical_nan or 0, codes), flags

    return FloatRoute(body, adder.rounding.value, IEEE_FLAGS, bits)
