"""Every pair of FP16 operands.

A quotient of two 11-bit significands either has at most 13 bits, or differs from all such numbers
by more than 2**-24 of itself. So the host's FP64 quotient has the right first 13 bits, and has
further bits exactly when the true one has. These and the exponent decide result and flags, and the
exact model divides one pair for each combination that occurs.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

import tilecast as tc
from proof.judge import check
from tilecast.exact import divide

_DIVISORS = np.arange(1 << 16, dtype=np.uint16)
_DROPPED = 52 - 12
_ORDINARY = 1 << 21  # 7 exponent bits, 12 fraction bits, a sticky bit and the sign
_UNKNOWN = 0xFF


def sweep(rounding: str, dividends: Iterable[int] = range(1 << 16), stride: int = 1) -> int:
    """Returns how many pairs it checked."""
    divisors = _DIVISORS[::stride].copy()
    b, a_codes = tc.from_codes(divisors, "fp16"), np.empty_like(divisors)
    classes = list(tc.ValueClass)
    class_of = np.array([classes.index(name) for name in b.format.classify(_DIVISORS)])
    with np.errstate(invalid="ignore"):
        doubles = _DIVISORS.view(np.float16).astype(np.float64)
    special = ~np.isfinite(doubles) | (doubles == 0)
    special_b, b_doubles = np.flatnonzero(special[divisors]), doubles[divisors]
    codes = np.zeros(_ORDINARY + len(classes) ** 2, np.uint16)
    flags = np.full(codes.size, _UNKNOWN, np.uint8)

    count = 0
    for dividend in dividends:
        with np.errstate(all="ignore"):
            keys = _key(doubles[dividend] / b_doubles)
        by_class = slice(None) if special[dividend] else special_b
        keys[by_class] = (
            _ORDINARY + class_of[dividend] * len(classes) + class_of[divisors[by_class]]
        )
        for index in np.flatnonzero(flags[keys] == _UNKNOWN):
            if flags[key := keys[index]] == _UNKNOWN:
                codes[key], flags[key] = divide(
                    dividend, int(divisors[index]), "fp16", rounding=rounding
                )
        a_codes[:] = dividend
        check(
            partial(tc.divide, tc.from_codes(a_codes, "fp16"), b, rounding=rounding),
            (codes[keys], flags[keys]),
            lambda index: f"FP16 {a_codes[index]:#06x} / {divisors[index]:#06x}",
        )
        count += divisors.size
    return count


def _key(quotients: np.ndarray) -> np.ndarray:
    bits = quotients.view(np.int64)
    # Exponents run from -40 to 40, so 7 bits tell them apart.
    leading = bits >> _DROPPED & ((1 << 19) - 1)
    return leading << 2 | (bits << (64 - _DROPPED) != 0) << 1 | (bits < 0)
