"""What kernels write in place of an instruction, as they write it. Nothing here uses tilecast."""

import ml_dtypes
import numpy as np

quietly = np.errstate(all="ignore")
_HALF, _MAGIC = np.float32(0.5), np.float32(12582912)
TO_WHOLE = {
    "add-half-truncate": lambda x: np.trunc(x + _HALF),
    "add-half-floor": lambda x: np.floor(x + _HALF),
    "add-signed-half": lambda x: np.trunc(x + np.copysign(_HALF, x)),
    "add-signed-half-floor": lambda x: np.floor(x + np.copysign(_HALF, x)),
    "magic-number": lambda x: np.trunc(x + _MAGIC - _MAGIC),
}


@quietly
def to_whole(x, faults):
    for name in faults & TO_WHOLE.keys():
        return TO_WHOLE[name](np.asarray(x).astype(np.float32)).astype(np.float64)
    return x


def through_integer(whole, faults):
    """What a C cast leaves of a rounded value."""
    for bits in (32, 64):
        low, high = -(2.0 ** (bits - 1)), 2.0 ** (bits - 1)
        if f"via-s{bits}" in faults:
            return np.where((whole >= low) & (whole < high), whole, low)
        if f"via-s{bits}-clamped" in faults:  # 2^63 - 1 is no double, but this has its low bits
            top = high - 1 if bits == 32 else 2.0**53 - 1
            return np.where(whole >= high, top, np.maximum(np.nan_to_num(whole), low))
    return whole


def stored_integers(codes, bits, faults):
    top = 1 << bits - 1
    values = (codes.astype(np.int64) ^ top) - top
    if "offset-binary" in faults:
        return (values + top).astype(codes.dtype)
    if "sign-magnitude" in faults:
        return (np.minimum(abs(values), top - 1) + top * (values < 0)).astype(codes.dtype)
    return codes


def specials_as_numbers(x, codes, dtype):
    info = ml_dtypes.finfo(dtype)
    words = codes.astype(np.int64)
    fraction, field = words % (1 << info.nmant), (words >> info.nmant) % (1 << info.nexp)
    number = np.ldexp(1 + fraction / (1 << info.nmant), field + info.minexp - 1)
    return np.where(np.isfinite(x), x, np.where(words >> info.bits - 1, -number, number))


@quietly
def without_carry(x, rounded, dtype, faults):
    info = ml_dtypes.finfo(dtype)
    field = np.frexp(x)[1] - info.minexp
    next_power = np.ldexp(1.0, np.frexp(x)[1])
    at_top = np.isinf(rounded) & (next_power == 2.0**info.maxexp)
    carried = np.isfinite(x) & (field > 0) & ((abs(rounded) == next_power) | at_top)
    lost = carried & (("masked-carry" in faults) | (field % 2 == 1))
    return np.where(lost, np.copysign(next_power / 2, x), rounded)


def packed_by_hand(x, codes, dtype, faults):
    """From the fields of a double."""
    info, words = ml_dtypes.finfo(dtype), x.view(np.int64)
    sign, biased = (words < 0) << info.bits - 1, words >> 52 & 0x7FF
    field, fraction = biased - 1023 + 1 - info.minexp, words & (1 << 52) - 1
    if "unchecked-exponent" in faults:
        plain = sign | (field & (1 << info.nexp) - 1) << info.nmant | fraction >> 52 - info.nmant
        codes = np.where(field >= 0, plain, codes)
    for width, kept in ((32, 23), (64, info.nmant)):
        if f"shift-wraps-{width}" in faults:
            count = kept - info.nmant + 1 - field
            shifted = sign | (fraction | 1 << 52) >> 52 - kept >> (count & width - 1)
            codes = np.where((count >= width) & (biased > 0), shifted, codes)
    return (codes % (1 << info.bits)).astype(f"u{max(info.bits // 8, 1)}")
