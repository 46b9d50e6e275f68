"""A judge of rounding that is quick enough for millions of inputs.

It works on FP64 values, by steps that are all exact: scaling by a power of two, and splitting off
a fraction. It shares nothing with the kernels, and the sweeps compare it with the exact model.
"""

from functools import cache

import numpy as np

import tilecast as tc
from proof.judge import Expected

NX, UF, OF = int(tc.Flags.NX), int(tc.Flags.UF), int(tc.Flags.OF)


def values_of(codes: np.ndarray, fmt: tc.Format) -> np.ndarray:
    """FP64 values, read from the codes' fields by `Format.decompose`."""
    if fmt.name == "FP64":
        return codes.view(np.float64)
    finite, _, significand, exponent = fmt.decompose(codes)
    magnitude = np.ldexp(significand.astype(np.float64), exponent.astype(np.int32))
    if not finite.all():
        magnitude[fmt.is_infinite(codes)] = np.inf
        magnitude[fmt.is_nan(codes)] = np.nan
    return np.where(codes.astype(np.uint64) >> np.uint64(fmt.sign_bit) != 0, -magnitude, magnitude)


def rounded(values: np.ndarray, fmt: tc.Format, mode: str, saturate: bool = False) -> Expected:
    """The codes and flags of finite values in a float format."""
    negative, magnitude = np.signbit(values), np.abs(values)
    if fmt.name == "HiF8":
        grid = _hif8_grid()
        below = np.minimum(np.searchsorted(grid, magnitude, "right") - 1, fmt.max_rank + 1)
        step = np.append(np.diff(grid), 16384)[below]
        past = np.minimum(magnitude, 49152) - grid[below]
        rank = below + _goes_up(below, 2 * past, step, negative, mode)
        tiny = rank < fmt.normal_rank
    else:
        bits, exponent = fmt.fraction_bits, np.frexp(magnitude)[1] - 1
        binade = np.where(magnitude == 0, fmt.min_exponent, np.maximum(exponent, fmt.min_exponent))
        steps, past = _rounded_steps(np.ldexp(magnitude, bits - binade), negative, mode)
        rank = steps + ((binade.astype(np.int64) - fmt.min_exponent) << bits)
        unbounded, _ = _rounded_steps(np.ldexp(magnitude, bits - exponent), negative, mode)
        tiny = (exponent + (unbounded >> (bits + 1)) < fmt.min_exponent) & fmt.has_subnormal

    overflow = rank > fmt.max_rank
    flags = np.where(overflow, OF | NX, np.where(past != 0, np.where(tiny, UF | NX, NX), 0))
    stops = saturate | {"rtm": ~negative, "rtp": negative}.get(mode, mode in ("rtz", "rto"))
    return encoded(rank, negative, stops, fmt), flags.astype(np.uint8)


def encoded(
    rank: np.ndarray, negative: np.ndarray, stops: np.ndarray | bool, fmt: tc.Format
) -> np.ndarray:
    """The codes of signed ranks. One that is too large `stops` at the largest value, or not."""
    beyond = (rank > fmt.max_rank) & np.logical_not(stops)
    kept = np.minimum(rank, fmt.max_rank) + (beyond & fmt.descriptor.has_infinity)
    signed = negative & ((kept != 0) | fmt.descriptor.has_signed_zero)
    word = fmt.code_dtype.type
    codes = fmt.from_ordinal(kept).astype(word) | signed.astype(word) << word(fmt.sign_bit)
    if fmt.canonical_nan is not None and not fmt.descriptor.has_infinity:
        codes[beyond] = fmt.canonical_nan
    return codes


@cache
def _hif8_grid() -> np.ndarray:
    fmt = tc.get_format("hif8")
    return np.append(values_of(fmt.from_ordinal(np.arange(fmt.max_rank + 1)), fmt), 49152)


def _rounded_steps(steps: np.ndarray, negative: np.ndarray, mode: str) -> Expected:
    """The rounded number of steps, and the fraction of a step that there was."""
    whole = np.floor(steps)
    below, past = whole.astype(np.int64), steps - whole
    return below + _goes_up(below, 2 * past, 1, negative, mode), past


def _goes_up(
    below: np.ndarray, twice_past: np.ndarray, step: object, negative: np.ndarray, mode: str
) -> np.ndarray:
    if mode in ("rne", "rna", "rhb"):
        on_a_tie = below % 2 == 1 if mode == "rne" else True if mode == "rna" else ~negative
        return (twice_past > step) | ((twice_past == step) & on_a_tie)
    away = below % 2 == 0 if mode == "rto" else {"rtm": negative, "rtp": ~negative}.get(mode, False)
    return (twice_past != 0) & away
