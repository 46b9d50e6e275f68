"""Every pair of FP16 operands.

A quotient of two 11-bit significands either has at most 13 bits, or differs from all such numbers
by more than 2**-24 of itself. So the host's FP64 quotient has the right first 13 bits, and has
further bits exactly when the true one has. These and the exponent decide result and flags, and the
exact model divides one pair for each combination that occurs.

The kernel has a quick path for vectors of ordinary numbers. So each pair runs twice: in order, and
shuffled with a NaN in every vector, which forces the general path.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

import tilecast as tc
from proof.judge import Expected, check
from tilecast.exact import divide

_DIVISORS = np.arange(1 << 16, dtype=np.uint16)
_DROPPED = 52 - 12
_ORDINARY = 1 << 21  # 7 exponent bits, 12 fraction bits, a sticky bit and the sign
_UNKNOWN = 0xFF
_SHORTEST_VECTOR = 16


def sweep(rounding: str, dividends: Iterable[int] = range(1 << 16), stride: int = 1) -> int:
    """Returns how many pairs it checked."""
    divisors = _DIVISORS[::stride].copy()
    classes = list(tc.ValueClass)
    class_of = np.array([classes.index(name) for name in tc.get_format("fp16").classify(_DIVISORS)])
    with np.errstate(invalid="ignore"):
        doubles = _DIVISORS.view(np.float16).astype(np.float64)
    special = ~np.isfinite(doubles) | (doubles == 0)
    special_b, b_doubles = np.flatnonzero(special[divisors]), doubles[divisors]
    codes = np.zeros(_ORDINARY + len(classes) ** 2, np.uint16)
    flags = np.full(codes.size, _UNKNOWN, np.uint8)
    shuffled = np.random.default_rng(0).permutation(divisors.size)
    gaps = np.arange(0, divisors.size, _SHORTEST_VECTOR - 1)
    among_nans = np.insert(shuffled, gaps, np.argmax(np.isnan(b_doubles)))
    mixed_divisors = divisors[among_nans]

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
        results, raised = codes[keys], flags[keys]
        _check(dividend, divisors, rounding, (results, raised))
        _check(dividend, mixed_divisors, rounding, (results[among_nans], raised[among_nans]))
        count += divisors.size
    return count


def _check(dividend: int, divisors: np.ndarray, rounding: str, expected: Expected) -> None:
    a, b = (tc.from_codes(x, "fp16") for x in (np.full_like(divisors, dividend), divisors))
    check(
        partial(tc.divide, a, b, rounding=rounding),
        expected,
        lambda index: f"FP16 {dividend:#06x} / {divisors[index]:#06x}",
    )


def _key(quotients: np.ndarray) -> np.ndarray:
    bits = quotients.view(np.int64)
    # Exponents run from -40 to 40, so 7 bits tell them apart.
    leading = bits >> _DROPPED & ((1 << 19) - 1)
    return leading << 2 | (bits << (64 - _DROPPED) != 0) << 1 | (bits < 0)
