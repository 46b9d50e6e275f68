"""Every variant of the narrowing route between named types, judged by `doubles.rounded`.

A source with 2**20 valid codes or fewer has each of its codes judged. FP32 is cut into groups of
1,024 codes with the same first 13 fraction bits. A destination of precision 12 or less cannot tell
apart the codes after a group's first, so the second and last are judged, and must agree.

FP64 has too many codes. `_chosen_doubles` says which are checked.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

import numpy as np

import tilecast as tc
from proof import doubles
from proof.judge import MODES, Expected, MismatchError, check, check_rearranged
from tilecast.formats.catalog import FP32, FP64, OTHER_FORMATS
from tilecast.kernels.narrowing import narrowing_kernel
from tilecast.plans.conversion import Conversion, resolve_conversion

NAMED_FORMATS = (*tc.FORMATS, *OTHER_FORMATS)
BLOCK = 1 << 24  # FP32 codes that are judged together
BLOCKS = range((1 << 32) // BLOCK)
_GROUP = 1 << 10
_PIECE = 1 << 19  # codes that are converted together
_JUDGED = 1 << 14  # and judged together, so that the judge's temporaries stay in cache
_MOST_RANKS = 1 << 19
_PUT_TO_THE_EXACT_MODEL = 1000


def variants() -> Iterator[Conversion]:
    """All that the route accepts. A profile reaches it only through what saturation does to NaN."""
    for source, fmt, mode in itertools.product(NAMED_FORMATS, NAMED_FORMATS, MODES):
        for saturate, profile in ((False, "pto"), (True, "pto"), (True, "ocp")):
            conversion = resolve_conversion(source, fmt, mode, saturate, profile)
            if (profile == "pto" or fmt.canonical_nan is not None) and narrowing_kernel(conversion):
                yield conversion


def sweep(conversion: Conversion, blocks: Iterable[int] = BLOCKS, stride: int = 1) -> int:
    """Returns how many inputs it checked. `blocks` are for FP32, and `stride` for the others."""
    source = conversion.source
    if source == FP32:
        return _sweep_fp32(conversion, blocks)
    if source == FP64:
        codes = _chosen_doubles(conversion.destination)
    else:
        codes = np.arange(0, 1 << source.bits, 1 << source.low_zero_bits).astype(source.code_dtype)
    codes = codes[::stride]
    _check_rearranged(codes, _judged(codes, conversion), conversion)
    return codes.size


def _sweep_fp32(conversion: Conversion, blocks: Iterable[int]) -> int:
    assert conversion.destination == FP32 or conversion.destination.precision <= 12
    codes = np.arange(_PIECE, dtype=np.uint32)
    operation = partial(tc.convert, tc.from_codes(codes, FP32), **options_of(conversion))
    rng, samples, count = np.random.default_rng(0), [], 0
    for block in blocks:
        starts = np.arange(block * BLOCK, (block + 1) * BLOCK, _GROUP)
        asked = (starts[:, None] + [0, 1, _GROUP - 1]).astype(np.uint32)
        results, flags = (x.reshape(asked.shape) for x in _judged(asked.ravel(), conversion))
        kept = (results == asked).all(axis=1) & (conversion.destination == FP32)
        if np.any((flags[:, 1] != flags[:, 2]) | ((results[:, 1] != results[:, 2]) & ~kept)):
            raise MismatchError(f"the judge changes inside a group after FP32 {starts[0]:#010x}")
        for first in range(0, starts.size, _PIECE // _GROUP):
            groups = slice(first, first + _PIECE // _GROUP)
            np.add(codes, np.uint32((int(asked[first, 0]) - int(codes[0])) % (1 << 32)), out=codes)
            expected = codes if kept[groups].all() else _spread(results[groups])
            check(operation, (expected, _spread(flags[groups])), lambda i: f"FP32 {codes[i]:#010x}")
            count += _PIECE
        picked = rng.integers(asked.size, size=512)
        samples.append([part.ravel()[picked] for part in (asked, results, flags)])
    inputs, results, flags = map(np.concatenate, zip(*samples, strict=True))
    _check_rearranged(inputs, (results, flags), conversion)
    return count


def _spread(answers: np.ndarray) -> np.ndarray:
    """For every code of some groups, from the answers for their first and second."""
    if answers.min() == answers.max():
        return answers[0, :1]
    spread = answers[:, 1].repeat(_GROUP)
    spread[::_GROUP] = answers[:, 0]
    return spread


@lru_cache(maxsize=1)
def _chosen_doubles(fmt: tc.Format) -> np.ndarray:
    """FP64 codes of both signs, for all that the route looks at: exponent, kept bits, lost bits.

    - Every exponent, with each fraction that is one bit, or ones from either end.
    - Every value of `fmt` and midpoint, the FP64 values next to them, and each moved up by one
      random bit. FP32 and FP64 have too many: both ends of their range and a sample stand in.
    """
    rng, ones = np.random.default_rng(0), (1 << 52) - 1
    fractions = [x for n in range(53) for x in (1 << n & ones, (1 << n) - 1, -1 << n & ones)]
    crossed = (np.arange(1 << 11)[:, None] << 52 | np.unique(fractions)).ravel()
    ranks = np.arange(min(fmt.max_rank, _MOST_RANKS))
    if fmt.max_rank > _MOST_RANKS:
        ends = ranks[: 1 << 12]
        sample = rng.integers(fmt.max_rank, size=1 << 16)
        ranks = np.concatenate([ends, fmt.max_rank - 1 - ends, sample])
    lower, upper = (doubles.values_of(fmt.from_ordinal(ranks + n), fmt) for n in (0, 1))
    step = upper - lower
    last = 16384 if fmt.name == "HiF8" else step.max()
    with np.errstate(over="ignore"):
        beyond = fmt.max + last * np.array([0, 0.5, 1])
    below_normal = fmt.smallest_normal - fmt.smallest_positive * np.array([0.25, 0.5])
    points = np.concatenate([lower, lower + step / 2, beyond, below_normal]).view(np.int64)
    moved = points + (1 << rng.integers(0, max(52 - fmt.precision, 1), points.size))
    magnitudes = np.concatenate([crossed, points, np.abs(points - 1), points + 1, moved])
    return np.concatenate([magnitudes, magnitudes | -1 << 63]).view(np.uint64)


def _judged(codes: np.ndarray, conversion: Conversion) -> Expected:
    source, fmt = conversion.source, conversion.destination
    options, cuts = (conversion.rounding.value, conversion.saturate), range(0, codes.size, _JUDGED)
    parts = [doubles.values_of(codes[cut : cut + _JUDGED], source) for cut in cuts]
    rounded = [doubles.rounded(np.where(np.isfinite(x), x, 0), fmt, *options) for x in parts]
    values, results, flags = map(np.concatenate, (parts, *zip(*rounded, strict=True)))
    special = ~np.isfinite(values)
    # What is not finite has a result for each sign, with and without the quiet bit and a payload.
    at = np.flatnonzero(special)
    sign, quiet = source.sign_bit, source.fraction_bits + source.low_zero_bits - 1
    marks = codes[at] & source.code_dtype.type(1 << sign | 1 << quiet)
    _, examples, example_of = np.unique(marks | np.isnan(values[at]), True, True)
    if at.size:
        answers = _exactly(codes[at[examples]], conversion)
        results[at], flags[at] = (part[example_of] for part in answers)
    return results, flags


def _exactly(codes: np.ndarray, conversion: Conversion) -> Expected:
    options = options_of(conversion)
    fmt = options.pop("format")
    answers = (tc.exact.convert(code, conversion.source, fmt, **options) for code in codes.tolist())
    results, flags = zip(*answers, strict=True)
    return np.array(results, fmt.code_dtype), np.array(flags, np.uint8)


def _check_rearranged(codes: np.ndarray, expected: Expected, conversion: Conversion) -> None:
    picked = np.random.default_rng(0).permutation(codes.size)[:_PUT_TO_THE_EXACT_MODEL]
    for ours, exact in zip(expected, _exactly(codes[picked], conversion), strict=True):
        if np.any(differs := ours[picked] != exact):
            raise MismatchError(f"the judges differ on {codes[picked][differs][0]:#x}")
    check_rearranged(tc.from_codes(codes, conversion.source), expected, **options_of(conversion))


def options_of(conversion: Conversion) -> dict:
    return {
        "format": conversion.destination,
        "rounding": conversion.rounding,
        "saturate": conversion.saturate,
        "profile": conversion.profile,
    }
