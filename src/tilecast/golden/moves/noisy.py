"""A dump beside its golden, where values agree if they are within a tolerance.

The tolerance belongs to the golden's element, and goes with it wherever it is moved. The chance of
an agreement is that of falling within it, so a wide tolerance proves little.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.formats import Codes
from tilecast.golden.moves.pair import Bits, DumpAndGolden, SourceCodes
from tilecast.golden.noise import values
from tilecast.golden.sampling import spread_over
from tilecast.program.elements import Indices, Mask
from tilecast.program.products import Floats

_MOST_LABELS = 256
_SAMPLE = 4096
_CELL = 4  # a label covers so many tolerances on each side, so that noise seldom changes it


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyCodes(SourceCodes):
    values: Floats
    tolerance: Floats
    edges: Floats  # the values at which the label changes

    @cached_property
    def labels(self) -> Codes:
        return _labels(self.values, self.edges)

    def moved(self, origins: Indices) -> NoisyCodes:
        codes, numbers, tolerance = (
            x.take(origins, mode="clip") for x in (self.codes, self.values, self.tolerance)
        )
        return replace(self, codes=codes, values=numbers, tolerance=tolerance, origins=origins)

    def _counts(self) -> Indices:
        order = np.argsort(self.values)
        ordered, reach = self.values[order], 2 * self.tolerance[order]
        counts = np.empty_like(order)
        counts[order] = ordered.searchsorted(ordered + reach, "right")
        counts[order] -= ordered.searchsorted(ordered - reach)
        return np.maximum(counts, 1)

    def _is_alike(self, step: int) -> Mask:
        gaps = np.abs(self.values[step:] - self.values[:-step])
        return super()._is_alike(step) | (gaps <= self.tolerance[step:] + self.tolerance[:-step])


@dataclass(frozen=True, eq=False)
class NoisyPair(DumpAndGolden):
    tolerance: Floats = field(kw_only=True)  # for each element of the golden

    @cached_property
    def _values(self) -> Floats:
        return values(self.dump, self.format)

    @cached_property
    def _pool(self) -> NoisyCodes:
        golden = values(self.golden, self.format)
        at = spread_over(golden.size, _SAMPLE)
        at = at[np.argsort(golden[at])][:: max(at.size // _MOST_LABELS, 1)]
        edges = [-np.inf]
        # An edge lies beside a value of the golden and not on it, since values often repeat.
        for value, reach in zip(golden[at].tolist(), self.tolerance[at].tolist(), strict=True):
            if value - 2 * _CELL * reach > edges[-1]:
                edges.append(value + reach)
        return NoisyCodes(
            self.golden, values=golden, tolerance=self.tolerance, edges=np.array(edges[1:])
        )

    def pools(self) -> Iterator[SourceCodes]:
        yield self._pool

    @cached_property
    def labels(self) -> Codes:
        return _labels(self._values, self._pool.edges)

    def agrees(self, at: Indices | slice, pool: SourceCodes, sources: Indices) -> Mask:
        is_same = super().agrees(at, pool, sources)
        if not isinstance(pool, NoisyCodes):  # a fill has no noise
            return is_same
        errors = np.abs(pool.values.take(sources, mode="clip") - self._values[at])
        return is_same | (errors <= pool.tolerance.take(sources, mode="clip"))

    @cached_property
    def wrong(self) -> Mask:
        every = np.arange(self.dump.size)
        wrong = ~self.agrees(slice(None), self._pool, every) | (every >= self.golden.size)
        return wrong if self.valid is None else wrong & self.valid

    @cached_property
    def _error_bits(self) -> Bits:
        """An error that is like the one before it counts only as far as the two differ."""
        size = min(self.dump.size, self.golden.size)
        errors = self._values[:size] - self._pool.values[:size]
        least = np.minimum(np.abs(errors), np.abs(errors - np.roll(errors, 1)))
        bits = super().error_bits(slice(None))
        widths = np.maximum(least / (2 * self.tolerance[:size]), 1)
        bits[:size] = np.fmin(bits[:size], np.log2(widths))
        return bits

    def error_bits(self, at: Indices | slice) -> Bits:
        return self._error_bits[at].copy()

    def _repeating(self) -> Codes:
        """Noise hides that the dump repeats, so it is taken to repeat wherever the golden does."""
        return self.wrong.view(np.uint8)


def _labels(numbers: Floats, edges: Floats) -> Codes:
    return edges.searchsorted(numbers).astype(np.uint16)
