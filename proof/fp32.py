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
from proof.judge import Expected, MismatchError, check, check_rearranged, exact_results
from tilecast.exact.values import Value, decode

CHUNK = 1 << 19
CHUNKS = range((1 << 32) // CHUNK)
_SIGN = 1 << 31
_FP32 = tc.get_format("fp32")
_OFFSETS = np.arange(CHUNK, dtype=np.uint32)
_ONLY_ZEROS_IN_LOW_BITS = 2.0**40  # 24 significant bits lie above the 16 that are kept


def sweep(destination: str, rounding: str, saturate: bool, chunks: Iterable[int] = CHUNKS) -> int:
    """Returns how many inputs it checked."""
    count, codes = 0, np.empty(CHUNK, np.uint32)
    x = tc.from_codes(codes, "fp32")
    operation = partial(tc.convert, x, destination, rounding=rounding, saturate=saturate)
    rng, samples = np.random.default_rng(0), []
    for chunk in chunks:
        np.add(_OFFSETS, chunk * CHUNK, out=codes)
        edges = _edges(chunk * CHUNK, destination)
        expected = _expected(codes, edges, destination, rounding, saturate)
        check(operation, expected, lambda index: f"FP32 {codes[index]:#010x}")
        count += CHUNK
        picked = np.unique([*edges[:-1] % CHUNK, *(edges[1:] - 1) % CHUNK, rng.integers(CHUNK)])
        samples.append([np.broadcast_to(part, CHUNK)[picked] for part in (codes, *expected)])
    inputs, results, flags = map(np.concatenate, zip(*samples, strict=True))
    check_rearranged(
        tc.from_codes(inputs, "fp32"), destination, rounding, saturate, (results, flags)
    )
    return count


def _edges(first: int, destination: str) -> np.ndarray:
    """Where the runs of a chunk start, and where the last one stops."""
    all_starts = _run_starts(destination)
    inside = all_starts[slice(*np.searchsorted(all_starts, [first + 1, first + CHUNK]))]
    return np.array([first, *inside, first + CHUNK])


def _expected(
    codes: np.ndarray, edges: np.ndarray, destination: str, rounding: str, saturate: bool
) -> Expected:
    first, starts, lasts = int(codes[0]), edges[:-1], edges[1:] - 1
    asked, positions = np.unique([starts, lasts], return_inverse=True)
    answers = exact_results(map(_value, asked.tolist()), "fp32", destination, rounding, saturate)
    (results, last_results), (flags, last_flags) = (x[positions.reshape(2, -1)] for x in answers)

    fmt, low_end = tc.get_format(destination), abs(float(codes[:1].view(np.float32)[0]))
    wraps = fmt.is_integer and not saturate and low_end < _ONLY_ZEROS_IN_LOW_BITS
    wrapped = (flags & tc.Flags.OF != 0) & wraps
    if np.any((flags != last_flags) | ((results != last_results) & ~wrapped)):
        raise MismatchError(f"the exact model changes inside a run after FP32 {first:#010x}")
    if len(starts) == 1 and not wrapped.any():
        return results, flags
    lengths = np.diff(edges)
    if not wrapped.any():
        return results.repeat(lengths), flags.repeat(lengths)
    whole = _ROUND[rounding](codes.view(np.float32).astype(np.float64)).astype(np.int64)
    low_bits = (whole & ((1 << fmt.bits) - 1)).astype(fmt.code_dtype)
    ends = low_bits[starts - first], low_bits[lasts - first]
    if not np.array_equal(ends, (results, last_results)):
        raise MismatchError(f"the exact model wraps otherwise after FP32 {first:#010x}")
    return low_bits, flags.repeat(lengths)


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
    ordinals = range(max(fmt.ordinal(fmt.min_code), 0), fmt.ordinal(fmt.max_code) + 1)
    grid = [float(fmt.value(fmt.from_ordinal(ordinal))) for ordinal in ordinals]
    step = 16384 if fmt.name == "HiF8" else grid[-1] - grid[-2]
    values = np.array([*grid, grid[-1] + step, grid[-1] + 2 * step])
    below_normal = fmt.smallest_normal - fmt.smallest_positive * np.array([0.25, 0.5])
    middles = values * np.sqrt(2) if fmt.name == "E8M0" else (values[1:] + values[:-1]) / 2
    with np.errstate(over="ignore"):
        points = np.concatenate([values, middles, below_normal, [0, np.inf]]).astype(np.float32)
    magnitudes = np.append(points.view(np.uint32).astype(np.int64), 0x7FC00000)
    starts = np.concatenate([magnitudes, magnitudes + 1])  # each point is a run of its own
    return np.unique([starts, starts + _SIGN])
