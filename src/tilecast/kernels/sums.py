"""The kernels from which every order of a sum is put together."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial, reduce

from tilecast.control import Rounding
from tilecast.engine import (
    FloatRoute,
    Kernel,
    Lanes,
    Mask,
    Port,
    Series,
    Steps,
    fast_path,
    floats,
    fold,
    where,
)
from tilecast.formats import FloatFormat, Format
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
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
def chain_kernel(
    source: Format, adder: Adder, runs: tuple[int, ...], width: int, aside: int, wide: bool
) -> Kernel:
    """Takes a start and runs of terms. It adds the tree of each `width` terms to the start in turn.

    `runs` has the length of the runs in each input. A run shorter than `width` is one tree. The
    last `aside` inputs are summed on their own, and that sum is added last. The kernel is `wide`
    where many sums lie side by side, so that each step can read more of them.
    """
    fmt = adder.format
    bits = arithmetic.lane_bits(fmt) if isinstance(fmt, FloatFormat) else max(fmt.bits, 32)

    def body(start: Lanes, *parts: Series) -> tuple[Lanes, ...]:
        take, add = partial(_term, source, adder), partial(_add, adder)
        start = start.resize(bits)
        return _chain(take, add, width, aside, parts, start, start.like(adder.identity))

    inputs = [port(fmt), *(Steps(port(source).bits, lengths=(None, *run_shape(n))) for n in runs)]
    route = _route(source, adder, width, aside)
    return Kernel(
        body, inputs, [port(fmt)], bits, float_route=route, unroll=2 if wide and route else 1
    )


@lru_cache(maxsize=CACHED_KERNELS)
def copy_kernel(fmt: Format) -> Kernel:
    return Kernel(lambda codes: (codes, codes.like(0)), [port(fmt)], [port(fmt)])


@lru_cache(maxsize=CACHED_KERNELS)
def exact_kernel(source: Format, adder: Adder) -> Kernel:
    """Rounds the sum of the terms once.

    It takes them twice: one by one, and as runs of `UNROLLED` with the rest one by one.
    """
    fmt = adder.format
    assert isinstance(source, FloatFormat) and isinstance(fmt, FloatFormat)
    wide = WideSum(source)

    def add(*carried: Lanes) -> tuple[Lanes, ...]:
        return wide.add(carried[:-1], unpack(carried[-1], source, 64))

    def body(terms: Series, runs: Series, rest: Series, zero: Lanes) -> tuple[Lanes, ...]:
        state = fold(add, wide.start(zero), terms)
        return pack_float(wide.total(state, adder.rounding), fmt, adder.rounding, adder.saturate)

    def in_doubles(terms: Series, runs: Series, rest: Series, zero: Lanes) -> tuple[Lanes, ...]:
        total, is_exact = _sum_in_doubles(source, runs, rest, zero)

        def quickly() -> tuple[Lanes, ...]:
            return pack_float(unpack(total, FP64, 64), fmt, adder.rounding, adder.saturate)

        return fast_path(is_exact, quickly, lambda: body(terms, runs, rest, zero))

    # RTM gives another sign to a sum of zero than the route's RTP does.
    has_route = source in (FP32, FP16, BF16) and adder.rounding is not Rounding.RTM
    route = FloatRoute(in_doubles, "rtp", raises=(0, 0, 0, 0, 0)) if has_route else None
    single, runs = (Steps(port(source).bits, lengths=x) for x in ((None,), (None, UNROLLED)))
    return Kernel(body, [single, runs, single, Port(32)], [port(fmt)], 64, float_route=route)


def _sum_in_doubles(
    source: FloatFormat, runs: Series, rest: Series, zero: Lanes
) -> tuple[Lanes, Mask]:
    """Adds in FP64, rounding upward. Returns the sum, and where no addition can have rounded.

    Every partial sum is a multiple of the smallest term's last place, and is no larger than the
    sum of the magnitudes. So it is exact if those two lie within 53 bits of each other.
    """

    def add(total: Lanes, bound: Lanes, least: Lanes, terms: Iterable[Lanes]) -> tuple[Lanes, ...]:
        values = [x.resize(32) << 16 if source == BF16 else floats.resize(x, 32) for x in terms]
        magnitudes = [x & (1 << FP32.sign_bit) - 1 for x in values]
        return (
            floats.add(total, reduce(floats.add, (floats.resize(x, 64) for x in values))),
            floats.add(bound, reduce(floats.add, magnitudes)),
            reduce(Lanes.unsigned_min, (x - 1 for x in magnitudes), least),  # a zero wraps around
        )

    start = zero.resize(64).like(1 << FP64.sign_bit), zero, zero.like(-1)
    so_far = fold(add, start, runs)
    total, bound, least = fold(lambda a, b, c, term: add(a, b, c, [term]), so_far, rest)
    top, bottom = bound >> FP32.fraction_bits, least >> FP32.fraction_bits
    is_finite = top <= FP32.max_code >> FP32.fraction_bits
    return total, is_finite & (top - bottom <= FP64.precision - source.precision)


def _chain(
    take: Step,
    add: Step,
    width: int,
    aside: int,
    parts: Sequence[Series],
    start: Lanes,
    identity: Lanes,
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

    def add_parts(first: Lanes, flags: Lanes, some: Sequence[Series]) -> tuple[Lanes, ...]:
        so_far: tuple[Lanes, ...] = first, flags
        for runs in some:
            so_far = fold(add_run, so_far, runs)
        return so_far

    total, flags = add_parts(start, start.like(0), parts[: len(parts) - aside])
    if not aside:
        return total, flags
    other, flags = add_parts(identity, flags, parts[-aside:])
    total, raised = add(total, other)
    return total, flags | raised.resize(flags.bits)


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


def _route(source: Format, adder: Adder, width: int, aside: int) -> FloatRoute | None:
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

    def body(start: Lanes, *parts: Series) -> tuple[Lanes, Lanes]:
        ends = (floats.resize(x, bits) for x in (start, start.like(adder.identity)))
        total, flags = _chain(take, add, width, aside, parts, *ends)
        codes = floats.resize(total, fmt.bits)
        return where(floats.is_nan(total), fmt.canonical_nan or 0, codes), flags

    return FloatRoute(body, adder.rounding.value, IEEE_FLAGS, bits)
