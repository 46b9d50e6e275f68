"""The rounding noise between a dump and its golden, found from the two alone."""

from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.golden.sampling import spread, spread_over
from tilecast.program.products import Floats, values_of

FEWEST = 8  # fewer elements show neither noise nor a factor
_SAMPLE = 1024
# The widest noise, relative to each value and to the typical value: that of a few casts to BF16.
_RELATIVE, _ABSOLUTE = 2.0**-9, 2.0**-7
_OUTLIER_BITS = 6  # to say that an element is not noise
_HEADROOM = 4  # the rarest errors lie so far beyond the bulk, to which the noise is fitted


class Noise(NamedTuple):
    """A bound on the error of each value. The absolute part serves sums whose terms cancel."""

    ulps: int
    absolute: float

    def tolerance(self, values: Floats, fmt: Format) -> Floats:
        farthest = np.abs(values) + self.ulps * spacing(values, fmt)  # maybe in the next binade
        return self.ulps * spacing(farthest, fmt) + self.absolute

    def __str__(self) -> str:
        parts = {f"{self.ulps:,} ulp": self.ulps, f"{self.absolute:.2g}": self.absolute}
        return " plus ".join(text for text, amount in parts.items() if amount)


def values(codes: Codes, fmt: Format) -> Floats:
    """As doubles, with NaN for an infinity or an invalid code."""
    numbers = values_of(Array(codes & ~codes.dtype.type(fmt.reserved_bits), fmt))
    return np.where(np.isfinite(numbers) & (codes & fmt.reserved_bits == 0), numbers, np.nan)


def spacing(numbers: Floats, fmt: Format) -> Floats:
    """The size of an ulp at each of these values."""
    if not isinstance(fmt, FloatFormat):
        return np.ones(numbers.shape)
    exponents = np.frexp(np.fmax(np.abs(numbers), 2.0**fmt.min_exponent))[1]
    return np.asarray(np.ldexp(1.0, exponents - fmt.precision))


def is_numeric(fmt: Format) -> bool:
    """Whether it holds data, and is not a type for scales."""
    return isinstance(fmt, FloatFormat) or fmt.is_integer


def may_be_noisy(fmt: Format) -> bool:
    """Wide integers are exact, and in the narrowest types every value is near every other."""
    return fmt.bits >= 8 if isinstance(fmt, FloatFormat) else fmt.is_integer and fmt.bits == 8


def widest_noise(golden: Codes, fmt: Format) -> Noise:
    if not isinstance(fmt, FloatFormat):
        return Noise(1, 0)
    sizes = np.abs(values(golden[spread_over(golden.size, _SAMPLE)], fmt))
    sizes = np.sort(sizes[sizes > 0])
    typical = float(sizes[sizes.size // 2]) if sizes.size else 0
    return Noise(max(2, int(_RELATIVE * 2**fmt.precision)), _ABSOLUTE * typical)


@np.errstate(all="ignore")
def find_noise(dump: Codes, golden: Codes, fmt: Format, widest: Noise) -> Noise | None:
    """The bound under which the differences take the fewest bits to write down.

    It is None unless the differences thin out beyond it, and unrelated elements are seldom so near.
    """
    at = spread(np.flatnonzero(dump != golden), _SAMPLE)
    got, wanted = values(dump[at], fmt), values(golden[at], fmt)
    errors, ulp = np.abs(got - wanted), spacing(wanted, fmt)
    is_near = errors <= widest.tolerance(wanted, fmt)
    if np.count_nonzero(is_near) < FEWEST:
        return None

    counts = np.append(0, 2.0 ** np.arange(widest.ulps.bit_length()))
    floors = np.append(0, widest.absolute / 2.0 ** np.arange(fmt.bits)[::-1])
    bounds = counts[:, None, None] * ulp[is_near] + floors[:, None]
    as_outlier = np.log2(widest.tolerance(wanted[is_near], fmt)) + _OUTLIER_BITS
    bits = np.where(errors[is_near] <= bounds, np.log2(bounds), as_outlier).sum(axis=-1)
    row, column = np.unravel_index(bits.argmin(), bits.shape)
    noise = Noise(int(counts[row]), float(floors[column]))

    bound = noise.tolerance(wanted, fmt)
    unrelated = np.abs(np.roll(got, got.size // 2) - wanted)
    within, nearly = (np.count_nonzero(errors <= x * bound) for x in (1, _HEADROOM))
    if within < 2 * max(np.count_nonzero(unrelated <= bound), nearly - within) + FEWEST:
        return None
    ulps = _HEADROOM * noise.ulps if noise.ulps > 2 else max(noise.ulps, 1 if fmt.bits == 8 else 2)
    return Noise(ulps, _HEADROOM * noise.absolute)
