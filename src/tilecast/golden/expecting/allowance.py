"""What the computed elements of one output may be, and how a dump compares with that."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.formats import Format
from tilecast.formats.catalog import FP32, FP64
from tilecast.program.recorded.estimate import (
    REACH,
    Estimate,
    Values,
    spread_indices,
    squared,
    wide,
)
from tilecast.program.recorded.origins import Positions
from tilecast.program.recorded.pieces import Cut, Estimates, in_pieces
from tilecast.program.recorded.rules.roundings import nearest, spacing

_SAMPLE = 2048
_FEW = 1 / 8  # up to this share of the elements, picking them is cheaper than a pass over all
_UNDERFLOW = 2.0**-100  # smaller elements count as zeros, since a device may flush their terms
_RESOLVED_SHARE = 0.9  # the resolution holds for this share of the elements
# An element that may be off by this share of its size, and of the usual size, shows nothing.
BLIND = 0.25
# The model is worth a second look if it allows more than this many ulp, and this share of a value.
_LOOSE_ULP, _LOOSE_SHARE = 64, 2.0**-13


def _are_telling(sizes: Values) -> Values:
    """Which elements are finite, and have not underflowed beside the others."""
    is_finite = np.isfinite(sizes)
    return is_finite & (sizes > min(_UNDERFLOW, sizes.max(initial=0, where=is_finite) / 2**30))


@dataclass(frozen=True, eq=False)
class Allowance:
    """An element may be whatever a value within reach of its estimate rounds to.

    Indices count the computed elements in the order of `Origins.computed`, and so does a dump.
    """

    estimate: Estimate  # before the last rounding
    format: Format  # that of the last rounding
    options: dict[str, Any] = field(default_factory=dict)  # its options for `convert`

    @property
    def size(self) -> int:
        return int(np.size(self.estimate.value))

    def rounded(self, values: Values) -> Values:
        if self.format.is_integer and not self.options:
            return values
        return nearest(values, self.format, **self.options)

    @cached_property
    def centre(self) -> Values:
        """The most likely values."""
        return self.rounded(self.estimate.value).reshape(-1)

    @cached_property
    def deviation(self) -> Values:
        whole = np.broadcast_to(self.estimate.deviation(), self.estimate.value.shape)
        return np.where(np.isnan(whole), np.inf, whole).reshape(-1)

    def with_deviation(self, deviation: Values) -> Allowance:
        return replace(
            self, estimate=Estimate(self.estimate.value.reshape(-1), 0.0, squared(deviation))
        )

    def ends(self, at: Positions) -> tuple[Values, Values]:
        """The lowest and the highest value of these elements. NaN stands for an overflow too."""
        low, high = self.estimate.at(at).ends()
        return self.rounded(low), self.rounded(high)

    def outside(self, dump: Values) -> Positions:
        """The elements that no legal kernel gives."""
        x = self.estimate
        if self.format in (FP32, FP64) and not (x.is_exact or self.options):
            is_suspect = self._is_beyond_reach(dump)
        else:
            is_suspect = dump != self.centre
            if x.value.dtype.kind == "f" and np.count_nonzero(is_suspect) > _FEW * self.size:
                # An output that is widened after its last rounding can hold other values too.
                is_suspect &= self._is_beyond_reach(dump) | (self.rounded(dump) != dump)
        at = np.flatnonzero(is_suspect)
        if not at.size:
            return at
        x, got = x.at(at), dump[at]
        low, high = map(self.rounded, x.ends())
        is_inside = np.where(
            np.isnan(got),
            np.isnan(low) | np.isnan(high),
            ~((got < low) | (got > high) | (np.isnan(low) & np.isnan(high))),
        )
        is_unbounded = np.isfinite(x.value) & ~np.isfinite(x.variance())
        return at[~(is_inside | is_unbounded)]

    def _is_beyond_reach(self, dump: Values) -> Values:
        """A value of the format that is within reach is legal, since it rounds to itself."""

        def compare(given: Estimates) -> Estimates:
            x = given["allowed"]
            excess = wide(x.value) - given["dump"].value
            excess *= excess
            excess *= REACH**-2
            excess -= x.variance()
            return {"is_beyond": Estimate(~(excess <= 0))}

        shape = self.estimate.value.shape
        given = {"allowed": self.estimate, "dump": Estimate(dump.reshape(shape))}
        cut = Cut.of(shape)
        found = in_pieces(compare, given, cut, self.size) if cut else compare(given)
        return found["is_beyond"].value.reshape(-1)

    def hides_nan(self, dump: Values) -> bool:
        """Whether the dump has a NaN or an infinity that passes only since anything would."""
        x = self.estimate.at(np.flatnonzero(~np.isfinite(dump)))
        return bool(np.any(np.isfinite(x.value) & ~np.isfinite(x.variance())))

    def excess(self, dump: Values, at: Positions) -> Values:
        """How far these elements are from the most likely value, in units of what is allowed."""
        x = self.estimate.at(at)
        centre = wide(self.rounded(x.value))
        distance = np.abs(dump[at] - centre) / (REACH * x.deviation() + self.ulp(centre) / 2)
        is_same = (dump[at] == centre) | (np.isnan(dump[at]) & np.isnan(centre))
        return np.where(is_same, 0, np.where(np.isnan(distance), np.inf, distance))

    def ulp(self, values: Values) -> Values:
        return spacing(values, self.format)

    @cached_property
    def sample(self) -> Positions:
        return spread_indices(self.size, _SAMPLE)

    @cached_property
    def _sizes(self) -> tuple[Values, Values]:
        """The size and the reach of the sample's elements, but for zeros, as in a mask."""
        x = self.estimate.at(self.sample)
        size = np.abs(wide(x.value))
        reach = np.nan_to_num(REACH * np.broadcast_to(x.deviation(), size.shape), nan=np.inf)
        counts = np.isfinite(size) & (_are_telling(size) | (reach > _UNDERFLOW))
        return size[counts], reach[counts]

    @property
    def usual_size(self) -> float:
        size = self._sizes[0]
        return float(size.mean()) if size.size else 0.0

    @property
    def blind_share(self) -> float:
        """The share of the elements that could be nearly anything."""
        size, reach = self._sizes
        return (
            float(np.mean(reach > BLIND * np.maximum(size, self.usual_size))) if size.size else 0.0
        )

    @property
    def is_loose(self) -> bool:
        size, reach = self._sizes
        limit = np.maximum(_LOOSE_ULP * self.ulp(size), _LOOSE_SHARE * size)
        return bool(2 * np.count_nonzero(reach > limit) > size.size)

    @property
    def resolution(self) -> float:
        """The least error in one element, in whole ulp, that would be seen in most elements."""
        centre = wide(self.rounded(self.estimate.at(self.sample).value))
        low, high = self.ends(self.sample)
        counts = _are_telling(np.abs(centre))
        if not counts.any():
            return 1
        allowed = (np.maximum(high - centre, centre - low) / self.ulp(centre))[counts]
        most = np.sort(allowed)[int(_RESOLVED_SHARE * (allowed.size - 1))]
        return math.floor(most) + 1 if np.isfinite(most) else math.inf
