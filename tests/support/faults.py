"""Faulty kernels, in NumPy, ml_dtypes, en_dtypes and Fractions. Nothing here uses tilecast.

A kernel takes the names of its faults, and gives codes.
"""

import math
from fractions import Fraction
from functools import cache

import en_dtypes
import ml_dtypes
import numpy as np

from support import idioms

DTYPES = {
    "fp64": np.float64,
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "hif8": en_dtypes.hifloat8,
    "s32": np.int32,
    "s16": np.int16,
    "s8": np.int8,
    "u8": np.uint8,
    "s4": ml_dtypes.int4,
}
MODES = ("rne", "rna", "rhb", "rtz", "rtm", "rtp", "rto")
OTHER_MODES = ("ties-to-zero", "ties-down", "ties-to-odd", "away-from-zero")
HOPS = ("fp32", "fp16", "bf16")
quietly = np.errstate(all="ignore")


def is_integer(name):
    return name[0] in "su"


def _words(name):
    return np.dtype(f"u{np.dtype(DTYPES[name]).itemsize}")


@quietly
def values_of(codes, name):
    array = np.asarray(codes, _words(name)).view(DTYPES[name])
    return (array.astype(np.float32) if name == "hif8" else array).astype(np.float64)


@quietly
def codes_of(values, name):
    """For values that the type has. A NaN becomes the usual positive one."""
    values = np.where(np.isnan(values), np.nan, values)
    if name == "hif8":
        values = values.astype(np.float32)
    return values.astype(DTYPES[name]).view(_words(name))


def smallest_normal(name):
    return 2.0**-15 if name == "hif8" else float(ml_dtypes.finfo(DTYPES[name]).smallest_normal)


@cache
def _ladder(name):
    """The magnitudes in order, and the one that would come next."""
    every = values_of(
        np.arange(
            1 << (6 if name == "e3m2" else 4 if name == "e2m1" else 8 * _words(name).itemsize)
        ),
        name,
    )
    ladder = np.unique(np.abs(every[np.isfinite(every)]))
    return np.append(ladder, 49152 if name == "hif8" else 2 * ladder[-1] - ladder[-2])


def _goes_up(rest, odd, negative, mode):
    """`rest` is the part of a step by which the magnitude exceeds its lower neighbour."""
    tie = rest == 0.5
    return {
        "rne": (rest > 0.5) | tie & odd,
        "rna": rest >= 0.5,
        "rhb": (rest > 0.5) | tie & ~negative,
        "rtz": rest < 0,
        "rtm": (rest > 0) & negative,
        "rtp": (rest > 0) & ~negative,
        "rto": (rest > 0) & ~odd,
        "ties-to-zero": rest > 0.5,
        "ties-down": (rest > 0.5) | tie & negative,
        "ties-to-odd": (rest > 0.5) | tie & ~odd,
        "away-from-zero": rest > 0,
    }[mode]


@quietly
def round_float(x, name, mode="rne", saturate=False, keep_nan=False):
    negative, size = np.signbit(x), np.nan_to_num(np.abs(x), posinf=0)
    if name == "fp32":
        step = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 24, -149))
        rank, largest = np.floor(size / step), float(np.finfo(np.float32).max)
        lower = rank * step
    else:
        ladder = _ladder(name)
        size = np.minimum(size, ladder[-1])
        rank, largest = (
            np.minimum(ladder.searchsorted(size, "right"), ladder.size - 1) - 1,
            ladder[-2],
        )
        lower, step = ladder[rank], ladder[rank + 1] - ladder[rank]
    rounded = lower + step * _goes_up((size - lower) / step, rank % 2 == 1, negative, mode)

    beyond = {"e4m3": np.nan, "e3m2": largest, "e2m1": largest}.get(name, np.inf)
    beyond = np.where(saturate, largest, beyond)
    stops = {"rtz": True, "rto": True, "rtm": ~negative, "rtp": negative}.get(mode, False)
    is_over = (rounded > largest) | (size > lower + step * 0.999) & (lower == largest)
    rounded = np.where(is_over, np.where(stops, largest, beyond), rounded)
    rounded = np.copysign(np.where(np.isinf(x), beyond, rounded), x)
    loses_nan = (saturate & (not keep_nan)) | (name in ("e3m2", "e2m1"))
    return np.where(np.isnan(x), np.where(loses_nan, 0.0, np.nan), rounded)


def _round_whole(number, mode):
    lower, rest = divmod(abs(number), 1)
    half = np.float64(0 if rest == 0 else 0.5 if 2 * rest == 1 else 0.25 if 2 * rest < 1 else 0.75)
    lower = int(lower) + int(_goes_up(half, np.bool_(lower % 2), np.bool_(number < 0), mode))
    return -lower if number < 0 else lower


def _range(name):
    limits = ml_dtypes.iinfo(DTYPES[name])
    return int(limits.min), int(limits.max)


@quietly
def whole_numbers(x, mode):
    size = np.abs(x)
    lower = np.floor(size)
    return np.copysign(lower + _goes_up(size - lower, lower % 2 == 1, x < 0, mode), x)


@quietly
def _to_integer(x, name, mode, saturate, faults):
    (low, high), clamp_specials = _range(name), "profile-ascend" in faults
    x = idioms.through_integer(whole_numbers(idioms.to_whole(x, faults), mode), faults)
    whole = np.nan_to_num(x, posinf=0, neginf=0)
    if {"clamp-to-ones", "unsigned-clamp"} & faults:
        top = high if "clamp-to-ones" in faults else high - low
        whole = np.where(np.isnan(x), low or high, np.where((x < 0) | (x > top), -1, x))
        return (whole % (high - low + 1)).astype(_words(name))
    whole = np.clip(whole, low, high) if saturate else whole
    if saturate or clamp_specials:
        whole = np.select([np.isnan(x), x == np.inf, x == -np.inf], [0, high, low], whole)
    else:
        whole = np.where(np.isfinite(x), whole, low or high)
    return (whole % (high - low + 1)).astype(_words(name))


def _flush(x, name):
    return np.where(np.abs(x) < smallest_normal(name), np.copysign(0, x), x)


def _mode(faults, default):
    return next((mode for mode in (*OTHER_MODES, *MODES) if mode in faults), default)


def _finish(exact, rounded, name, faults):
    if {"lost-carry", "masked-carry"} & faults:
        rounded = idioms.without_carry(exact, rounded, DTYPES[name], faults)
    if {"flush-results", "flush-subnormals"} & faults:
        rounded = _flush(rounded, name)
    if "flush-unrounded" in faults:
        rounded = np.where(np.abs(exact) < smallest_normal(name), np.copysign(0, exact), rounded)
    if "positive-zero" in faults or name == "hif8":
        rounded = np.where(rounded == 0, 0.0, rounded)
    codes = codes_of(rounded, name)
    if "nan=ones" in faults:
        codes = np.where(np.isnan(rounded), np.iinfo(codes.dtype).max >> 1, codes)
    return codes


@quietly
def convert(codes, source, name, faults=frozenset(), saturate=False):
    given = x = values_of(codes, source)
    mode = _mode(faults, "rtz" if is_integer(name) else "rne")
    saturate = bool({"saturate", "saturate-keep-nan"} & faults) or (
        saturate and "no-saturate" not in faults
    )
    if "flush-inputs" in faults:
        x = _flush(x, source)
    if "specials-as-numbers" in faults:
        x = idioms.specials_as_numbers(x, codes, DTYPES[source])
    x = x * (2 if "bias-one-more" in faults else 0.5 if "bias-one-less" in faults else 1)
    for hop in HOPS:
        if f"via-{hop}" in faults:
            x = round_float(x, hop)
        if f"via-{hop}-rtz" in faults:
            x = round_float(x, hop, "rtz")
        if f"via-{hop}-alike" in faults:
            x = round_float(
                x, hop, mode, saturate or ("saturate-finite" in faults and np.isfinite(x))
            )
    if is_integer(name):
        result = _to_integer(x, name, mode, saturate, faults)
        return idioms.stored_integers(result, int(name[1:]), faults)
    if {"via-whole", "via-whole-odd"} & faults:
        x, mode = whole_numbers(x, "ties-to-odd" if "via-whole-odd" in faults else mode), "rtz"
    mode = "rtz" if "unchecked-exponent" in faults else mode
    rounded = round_float(x, name, mode, saturate, "saturate-keep-nan" in faults)
    if "saturate-finite" in faults:
        rounded = np.where(np.isfinite(given), round_float(x, name, mode, True), rounded)
    result = _finish(x, rounded, name, faults)
    if {"unchecked-exponent", "shift-wraps-32", "shift-wraps-64"} & faults:
        result = idioms.packed_by_hand(x, result, DTYPES[name], faults)
    if "nan=signed" in faults:
        result |= (np.isnan(rounded) & np.signbit(x)).astype(
            result.dtype
        ) << 8 * result.itemsize - 1
    if "unchecked-nan" in faults:  # the well-known two lines that round FP32 to BF16
        bias = {"rne": 0x7FFF + (codes >> 16 & 1), "rna": 0x8000, "rtz": 0}[mode]
        result = np.where(np.isnan(x), (codes + bias >> 16).astype(np.uint16), result)
    return result


@quietly
def quantize(codes, source, name, k, z, faults=frozenset()):
    x, k = values_of(codes, source), np.broadcast_to(np.float32(k), codes.shape)
    z = np.broadcast_to(z, codes.shape).astype(np.int64)
    low, high = _range(name)
    mode, late = _mode(faults, "rne"), 0 * z

    if "flush-inputs" in faults:
        x = _flush(x, source)
    for hop in HOPS:
        if f"inputs-in-{hop}" in faults:
            x = round_float(x, hop)
    if {"offset-128", "unsigned-result"} & faults:
        low, high = _range("u8" if name == "s8" else "s8")
        z = (z + 128 * ("offset-128" in faults) - low) % 256 + low
    if "unsigned-offset" in faults:
        z = z.astype(np.uint8 if name == "s8" else np.int8).astype(np.int64)
    z = z & 0x1FF if "unsigned-offset-9" in faults else z
    z = 0 * z if "no-zero-point" in faults else -z if "negated-zero-point" in faults else z
    if "early-zero-point" in faults:
        x, z = x.astype(np.float32) + z.astype(np.float32), 0 * z
    if {"late-zero-point", "clamp-before-zero-point"} & faults:
        z, late = late, z
    words = k.view(np.uint32)
    if "fp19-multiplier-rne" in faults:
        words = words + 0xFFF + (words >> 13 & 1)
    if {"fp19-multiplier", "fp19-multiplier-rne"} & faults:
        k = (words & 0xFFFFE000).view(np.float32)
    if "bf16-multiplier" in faults:
        k = k.astype(ml_dtypes.bfloat16).astype(np.float32)
    if {"inverted-multiplier", "divide-by-reciprocal"} & faults:
        k = 1 / k

    one = np.ones_like(k)
    if {"divide", "divide-by-reciprocal"} & faults:
        x, k = x.astype(np.float32) / k, one
    for hop in HOPS:
        if f"via-{hop}" in faults:
            total = x.astype(np.float32) * k + z.astype(np.float32)
            x, k, z = total.astype(DTYPES[hop]), one, 0 * z
        if f"product-in-{hop}" in faults:
            x, k = (x.astype(np.float32) * k).astype(DTYPES[hop]), one
    if "all-in-fp16" in faults:
        x, k, z = x.astype(np.float16) * k.astype(np.float16) + z.astype(np.float16), one, 0 * z

    low += "narrow-range" in faults

    def element(product, z, late):
        if late and "clamp-before-zero-point" in faults:
            return min(max(element(product, z, 0) + late, low), high)
        if not math.isfinite(product):
            return max(low, 0) if math.isnan(product) else high if product > 0 else low
        total = Fraction(product) + z
        if faults & idioms.TO_WHOLE.keys():
            total = float(idioms.to_whole(float(total), faults))
            if not math.isfinite(total):
                return element(total, 0, 0)
        whole = _round_whole(Fraction(total), mode) + late
        return whole if "no-saturate" in faults else min(max(whole, low), high)

    products = (x.astype(np.float64) * k).ravel().tolist()  # 48 bits at most, so exact
    wholes = map(element, products, z.ravel().tolist(), late.ravel().tolist())
    result = np.array([whole % 256 for whole in wholes], np.uint8).reshape(codes.shape)
    return idioms.stored_integers(result, 8, faults)


@quietly
def divide(dividends, divisors, name, faults=frozenset()):
    """A double has so many spare bits that rounding its quotient again does no harm."""
    a, b, mode = values_of(dividends, name), values_of(divisors, name), _mode(faults, "rne")
    if {"flush-inputs", "flush-subnormals"} & faults:
        a, b = _flush(a, name), _flush(b, name)
    if "swapped-operands" in faults:
        a, b = b, a
    for hop in ("fp16", "bf16"):
        if {f"inputs-in-{hop}", f"all-in-{hop}"} & faults:
            a, b = round_float(round_float(a, hop), name), round_float(round_float(b, hop), name)
    working = "fp16" if "all-in-fp16" in faults else name
    exact = a * round_float(1 / b, working, mode) if "times-reciprocal" in faults else a / b
    if "times-estimate" in faults:  # the reciprocal of the middle of one of 256 cells, in 9 bits
        fraction, power = np.frexp(abs(b))
        estimate = np.ldexp(np.rint(2**17 / (fraction * 512 // 1 + 0.5)) / 256, -power)
        estimate = np.where(np.isinf(round_float(1 / b, name)) | np.isinf(b), 1 / abs(b), estimate)
        estimate = round_float(np.copysign(estimate, b), name)
        exact = a * (_flush(estimate, name) if "flush-subnormals" in faults else estimate)
    for hop in HOPS:
        if f"via-{hop}" in faults:
            exact = round_float(round_float(exact, "fp32"), hop)
    if "all-in-fp16" in faults:
        exact = round_float(exact, "fp16", mode)
    rounded = round_float(exact, name, mode)
    if "saturate-result" in faults:
        rounded = round_float(rounded, name, saturate=True)
    return _finish(exact, rounded, name, faults)


def stored(codes, bits, faults):
    """The bytes of a matrix."""
    columns = codes.shape[1]
    width = 16 if "layout-nz-16" in faults else 256 // bits
    if "row-stride" in faults:
        codes = np.pad(codes, ((0, 0), (0, -columns % width or width)))
    if {"layout-dn", "layout-nzt"} & faults:
        codes = codes.T
    orders = {"nz": (2, 0, 1, 3), "zn": (0, 2, 3, 1), "zz": (0, 2, 1, 3)}
    for layout, order in (orders | {"nz-16": orders["nz"], "nzt": orders["nz"]}).items():
        if f"layout-{layout}" in faults:
            codes = np.pad(codes, ((0, -len(codes) % 16), (0, -codes.shape[1] % width)))
            codes = codes.reshape(len(codes) // 16, 16, -1, width).transpose(order)
    if bits > 4 or "packing-unpacked" in faults:
        return codes.tobytes()
    if "packing-rows" in faults:
        codes = np.pad(codes, ((0, 0), (0, columns % 2)))
    flat = np.pad(codes.ravel(), (0, codes.size % 2))
    first, second = (
        (flat[1::2], flat[::2]) if "swapped-nibbles" in faults else (flat[::2], flat[1::2])
    )
    return (first | second << 4).tobytes()
