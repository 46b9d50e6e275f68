"""What a format did to some weights, as sums that can be added up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.guesses import Advising

_PIECE = 1 << 15  # the float64 temporaries stay in cache


@dataclass(frozen=True)
class Statistics(Advising):
    """A weight that was NaN or infinite to begin with is left out of the errors."""

    weights: int = 0
    bits: int = 0  # of elements and scales
    signal: float = 0.0  # the sum of the squared weights
    noise: float = 0.0  # the sum of the squared errors
    max_error: float = 0.0  # infinite if a finite weight became NaN or infinite
    clipped: int = 0
    flushed: int = 0
    non_finite: int = 0

    def __add__(self, other: "Statistics") -> "Statistics":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        sums["max_error"] = max(self.max_error, other.max_error)
        return Statistics(**sums)

    @property
    def snr_db(self) -> float:
        """The signal-to-noise ratio; infinite where nothing was lost."""
        if self.noise == 0:
            return math.inf
        if self.signal == 0 or self.noise == math.inf:
            return -math.inf
        return 10 * (math.log10(self.signal) - math.log10(self.noise))

    @property
    def clipped_share(self) -> float:
        return self.clipped / max(self.weights, 1)

    @property
    def flushed_share(self) -> float:
        return self.flushed / max(self.weights, 1)

    @property
    def bits_per_weight(self) -> float:
        return self.bits / max(self.weights, 1)


class Reference:
    """The original weights, prepared once to be compared with several formats."""

    def __init__(self, weights: NDArray[Any]) -> None:
        weights = weights.reshape(-1)
        finite = np.isfinite(weights)
        self._count = weights.size
        self._finite = slice(None) if finite.all() else finite
        self._weights = weights[self._finite]
        self._nonzero = is_nonzero(self._weights)
        self._signal = _squares_and_peak(self._weights, None)[0]

    def compare(self, values: NDArray[Any], clipped: NDArray[Any]) -> Statistics:
        """`values` is what became of the weights; `clipped` is non-zero where one overflowed."""
        values = values.reshape(-1)[self._finite]
        noise, max_error = _squares_and_peak(self._weights, values)
        return Statistics(
            weights=self._count,
            signal=self._signal,
            noise=noise,
            max_error=max_error,
            clipped=int(np.count_nonzero(clipped.reshape(-1)[self._finite])),
            flushed=int(np.count_nonzero(self._nonzero & ~is_nonzero(values))),
            non_finite=self._count - self._weights.size,
        )


def for_json(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Writes infinite figures as text, since strict JSON has no infinity."""
    return {name: str(x) if x in (math.inf, -math.inf) else x for name, x in facts.items()}


def is_nonzero(values: NDArray[Any]) -> Any:
    if values.dtype.kind != "f":
        return values != 0
    return values.view(f"u{values.itemsize}") << 1 != 0  # the host may take subnormals for zero


def _squares_and_peak(weights: NDArray[Any], values: NDArray[Any] | None) -> tuple[float, float]:
    """The sum of squares and the largest magnitude of `weights - values`.

    BLAS is avoided, since its sums depend on the number of threads.
    """
    total = peak = 0.0
    with np.errstate(all="ignore"):
        for start in range(0, weights.size, _PIECE):
            piece = weights[start : start + _PIECE].astype(np.float64)
            if values is not None:
                piece -= values[start : start + _PIECE]
                peak = max(peak, float(piece.max()), -float(piece.min()))
            total += float(np.square(piece, out=piece).sum())
    return (math.inf, math.inf) if math.isnan(total) else (total, peak)
