"""The limit at which an MX quantizer's exponent steps up, found from the scales that it gave.

A quantizer takes the least power of two under which a block's maximum stays below its limit. So
the limit lies between each scaled maximum and twice that.
"""

import math
from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.program.products import Floats, values_of

LEAST_LIMIT, MOST_LIMIT = 2.0**-64, 2.0**64


class Limits(NamedTuple):
    """The range of the limits that give the scales."""

    low: float
    high: float

    @property
    def roundest(self) -> float:
        """The one with the fewest significant bits."""
        unit = 2.0 ** math.frexp(self.high)[1]
        while self.high // unit * unit < self.low:
            unit /= 2
        return self.high // unit * unit

    @property
    def is_above(self) -> bool:
        """Whether a maximum that equals the roundest limit still keeps the lower exponent."""
        return self.roundest == self.low

    def __str__(self) -> str:
        text = describe_limit(self.roundest, self.is_above)
        return f"{text} (the data allows any limit from {self.low:.9g} to {self.high:.9g})"


def describe_limit(limit: float, is_above: bool) -> str:
    verb = "exceeds" if is_above else "reaches"
    return f"the exponent steps up where a block's scaled maximum {verb} {limit:.9g}"


@np.errstate(all="ignore")
def scaled_maxima(maxima: Floats, scales: Array) -> Floats:
    """Each block's largest magnitude over its scale, for the blocks that tell about the limit."""
    scaled = maxima / values_of(scales)
    is_unclamped = (scales.codes > 0) & (scales.codes < 254)
    return scaled[is_unclamped & (scaled > LEAST_LIMIT) & (2 * scaled < MOST_LIMIT)]


def likeliest_limits(scaled: Floats) -> Limits:
    """Those that give the most scales. There must be at least one scaled maximum."""
    scaled = np.sort(scaled)
    too_small = np.searchsorted(2 * scaled, scaled, "right")
    last = int(np.argmax(np.searchsorted(scaled, scaled, "right") - too_small))
    return Limits(float(scaled[last]), float(2 * scaled[too_small[last]]))
