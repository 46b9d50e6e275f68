"""Every FP32 code, to a type of 16 bits or fewer.

A float or clamped result can only change at a value of the destination, halfway between two, or
at a point that decides overflow or tininess. Those points cut the codes into runs. The exact model
is asked at both ends of each run and must agree with itself; rounding is monotonic, so that is the
answer for the whole run. A wrapped integer is the low bits of the rounded value instead.

The ends of the runs, and one code from a random place in each chunk, are then checked out of order.
"""

from collections.abc import Iterable
from functools import cache, lru_cache, partial

import numpy as np

import tilecast as tc
from proof.judge import MismatchError, check, check_rearranged, exact_results
from tilecast.exact.values import Value, decode

CHUNK = 1 << 19
CHUNKS = range((1 << 32) // CHUNK)
_SIGN = 1 << 31
_FP32 = tc.get_format("fp32")
# The code of 2**40, from where all 24 significant bits lie above the 16 that are kept.
_ONLY_ZEROS_IN_LOW_BITS = (127 + 40) << 23


def sweep(destination: str, rounding: str, saturate: bool, chunks: Iterable[int] = CHUNKS) -> int:
    """Returns how many inputs it checked."""
    fmt, firsts = tc.get_format(destination), np.unique(list(chunks)).astype(np.int64) * CHUNK
    starts, lasts = _runs(firsts, destination)
    asked, positions = np.unique([starts, lasts], return_inverse=True)
    answers = exact_results(map(_value, asked.tolist()), "fp32", destination, rounding, saturate)
    (results, last_results), (flags, last_flags) = (x[positions.reshape(2, -1)] for x in answers)
    wrapped = (flags & tc.Flags.OF != 0) & (starts % _SIGN < _ONLY_ZEROS_IN_LOW_BITS)
    wrapped &= fmt.is_integer and not saturate
    if np.any(changes := (flags != last_flags) | ((results != last_results) & ~wrapped)):
        raise MismatchError(f"the exact model changes after FP32 {starts[changes][0]:#010x}")

    codes, lengths = np.arange(CHUNK, dtype=np.uint32), lasts - starts + 1
    options = {"format": destination, "rounding": rounding, "saturate": saturate}
    operation = partial(tc.convert, tc.from_codes(codes, "fp32"), **options)
    rng, samples = np.random.default_rng(0), []
    for first, *bounds in zip(
        firsts.tolist(), *starts.searchsorted([firsts, firsts + CHUNK]), strict=True
    ):
        np.add(codes, np.uint32(first - int(codes[0])), out=codes)
        runs = slice(*bounds)
        expected = [_spread(part[runs], lengths[runs]) for part in (results, flags)]
        if wrapped[runs].any():
            expected[0] = _low_bits(codes, fmt, rounding)
            ends = expected[0][starts[runs] - first], expected[0][lasts[runs] - first]
            if not np.array_equal(ends, (results[runs], last_results[runs])):
                raise MismatchError(f"the exact model wraps otherwise after FP32 {first:#010x}")
        check(operation, expected, lambda index: f"FP32 {codes[index]:#010x}")
        picked = rng.integers(CHUNK)
        samples.append([part[picked % part.size] for part in (codes, *expected)])

    inputs, *expected = map(np.append, (asked, *answers), zip(*samples, strict=True))
    check_rearranged(tc.from_codes(inputs, "fp32"), expected, **options)
    return firsts.size * CHUNK


def _runs(firsts: np.ndarray, destination: str) -> tuple[np.ndarray, np.ndarray]:
    """The first and last code of each run in these chunks. No run leaves its chunk."""
    edges = np.union1d(_run_starts(destination), [firsts, firsts + CHUNK])
    inside = np.flatnonzero(np.isin(edges - edges % CHUNK, firsts))
    return edges[inside], edges[inside + 1] - 1


def _spread(answers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return answers[:1] if (answers == answers[0]).all() else answers.repeat(lengths)


def _low_bits(codes: np.ndarray, fmt: tc.Format, rounding: str) -> np.ndarray:
    low = np.empty(codes.size, fmt.code_dtype)
    for part, values in zip(np.split(low, 32), np.split(codes.view(np.float32), 32), strict=True):
        part[:] = _ROUND[rounding](values.astype(np.float64)).astype(np.int64)  # stays in cache
    return low & low.dtype.type((1 << fmt.bits) - 1)


def _round_to_odd(x: np.ndarray) -> np.ndarray:
    return np.where(x == np.floor(x), x, 2 * np.floor(x / 2) + 1)


# Each is exact in doubles for an FP32 value that is large enough to wrap or to be near it.
_ROUND = {
    "rne": np.rint,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rhb": lambda x: np.floor(x + 0.5),
    "rtz": np.trunc,
    "rtm": np.floor,
    "rtp": np.ceil,
    "rto": _round_to_odd,
}


@lru_cache(maxsize=1 << 19)
def _value(code: int) -> Value:
    return decode(code, _FP32)


@cache
def _run_starts(destination: str) -> np.ndarray:
    fmt = tc.get_format(destination)
    ordinals = np.arange(max(fmt.ordinal(fmt.min_code), 0), fmt.ordinal(fmt.max_code) + 1)
    _, _, significand, exponent = fmt.decompose(fmt.from_ordinal(ordinals))
    grid = ordinals if fmt.is_integer else np.ldexp(significand.astype(float), exponent)
    step = 16384 if fmt.name == "HiF8" else grid[-1] - grid[-2]
    values = np.append(grid, [grid[-1] + step, grid[-1] + 2 * step]).astype(float)
    below_normal = fmt.smallest_normal - fmt.smallest_positive * np.array([0.25, 0.5])
    middles = values * np.sqrt(2) if fmt.name == "E8M0" else (values[1:] + values[:-1]) / 2
    with np.errstate(over="ignore"):
        points = np.concatenate([values, middles, below_normal, [0, np.inf]]).astype(np.float32)
    magnitudes = np.append(points.view(np.uint32).astype(np.int64), 0x7FC00000)
    starts = np.concatenate([magnitudes, magnitudes + 1])  # each point is a run of its own
    return np.unique([starts, starts + _SIGN])
