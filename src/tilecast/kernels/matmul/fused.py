"""PTO's chain: one fused multiply-add for each k, to nearest even.

Source: PTO v0.58.3, spec/hardware-conformance-profile.json, key "matrix". It returns no flags.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tilecast.control import Rounding
from tilecast.engine import FloatRoute, Kernel, Lanes, Series, Steps, floats, fold, where
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import FP32, FP64
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.arithmetic import operand
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.unrounded import product_plus


@lru_cache(maxsize=CACHED_KERNELS)
def chain_kernel(source: BinaryFormat, accumulator: BinaryFormat, rows: int) -> Kernel:
    """Returns PTO's chain: one fused multiply-add for each k, to nearest even, with no flags.

    It takes steps of a and b, and the running sums of `rows` rows, which share each load of b.

    Source: PTO v0.58.3, spec/hardware-conformance-profile.json, key "matrix".
    """

    def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        given = ((a, source), (b, source), (c, accumulator))
        x, y, z = (operand(codes, fmt, False).normalized().resized(64) for codes, fmt in given)
        return pack_float(product_plus(x, y, z), accumulator, Rounding.RNE)[0].resize(c.bits)

    def on_cpu(a: Series, b: Series, *start: Lanes) -> tuple[Lanes, ...]:
        *totals, flags = _chain(floats.fma, a, b, *start)
        nan = accumulator.canonical_nan or 0
        return *(where(floats.is_nan(total), nan, total) for total in totals), flags

    route = None
    if source == accumulator and source in (FP32, FP64):
        route = FloatRoute(on_cpu, "rne", (0, 0, 0, 0, 0), source.bits)
    steps = [Steps(source.bits, lengths=(None, rows)), Steps(source.bits)]
    totals = [port(accumulator)] * rows
    return Kernel(partial(_chain, fma), steps + totals, totals, 64, float_route=route)


def _chain(fma: Callable[..., Lanes], a: Series, b: Series, *start: Lanes) -> tuple[Lanes, ...]:
    def step(*items: Any) -> tuple[Lanes, ...]:
        *totals, column, y = items
        return tuple(fma(column[row], y, total) for row, total in enumerate(totals))

    return *fold(step, start, a, b), start[0].like(0)
