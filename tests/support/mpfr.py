"""MPFR as the judge of arithmetic in any fixed-field format, and operands that try it hard."""

import itertools
import operator
import random
from functools import cache

import gmpy2
import numpy as np

import tilecast as tc

NX, UF, OF, DZ, NV = tc.Flags.NX, tc.Flags.UF, tc.Flags.OF, tc.Flags.DZ, tc.Flags.NV
_FUNCTIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "fma": gmpy2.fma,
    "sqrt": gmpy2.sqrt,
    "rsqrt": lambda x: 1 / x if x == 0 else gmpy2.rec_sqrt(x),  # MPFR drops the sign of -0
    "reciprocal": lambda x: 1 / x,
    # Further out, the result would leave even MPFR's range.
    "exp": lambda x: gmpy2.exp(gmpy2.mpfr(min(max(x, -2000), 2000)) if gmpy2.is_finite(x) else x),
    "log": gmpy2.log,
}
_TO_WHOLE = {
    "rne": lambda x: x - gmpy2.remainder(x, 1),
    "rna": gmpy2.round_away,
    "rhb": lambda x: gmpy2.floor(x + 0.5),
    "rtz": gmpy2.trunc,
    "rtm": gmpy2.floor,
    "rtp": gmpy2.ceil,
    "rto": lambda x: x if gmpy2.is_integer(x) else 2 * gmpy2.floor(x / 2) + 1,
}
_EXACT = 4400  # bits enough for any a * b + c; a quotient cut there is still no tie


def mpfr(operation, codes, fmt, mode):
    """The code and flags. MPFR decides the value, the special cases and the signs of zeros."""
    values, signals = zip(*(_decode(code, fmt) for code in codes), strict=True)
    direction = gmpy2.RoundDown if mode == "rtm" else gmpy2.RoundToNearest
    with gmpy2.context(precision=_EXACT, round=direction) as context:
        if operation == "round":
            x = _TO_WHOLE[mode](values[0]) if gmpy2.is_finite(values[0]) else values[0]
            x, raised = gmpy2.copy_sign(gmpy2.mpfr(x), values[0]), NX * (x != values[0])
        else:
            x, raised = _FUNCTIONS[operation](*values), 0
        if gmpy2.is_nan(x):
            # MPFR calls every NaN result invalid. PTO does so for 0 * inf + NaN.
            factors = values[:2] if operation == "fma" else values
            given = any(map(gmpy2.is_nan, factors)) or (
                any(map(gmpy2.is_nan, values)) and not gmpy2.is_nan(values[0] * values[1])
            )
            return fmt.canonical_nan, tc.Flags(NV * (any(signals) or not given))
        if gmpy2.is_infinite(x):
            return _encode(fmt.max_rank + 1, x < 0, fmt), tc.Flags(DZ * context.divzero)
        code, flags = _rounded(x, fmt, mode)
        return code, tc.Flags(flags | raised)


@cache
def _decode(code, fmt):
    kind = fmt.classify(code)
    if fmt.is_nan(code):
        return gmpy2.nan(), kind == tc.ValueClass.SIGNALING_NAN
    magnitude = np.inf if fmt.is_infinite(code) else abs(float(fmt.value(code)))
    return gmpy2.mpfr(-magnitude if kind.startswith("-") else magnitude, 53), False


def _rounded(x, fmt, mode):
    negative, bits = gmpy2.is_signed(x), fmt.fraction_bits
    if x == 0:
        return _encode(0, negative, fmt), 0
    exponent = gmpy2.get_exp(x) - 1
    binade = max(exponent, fmt.min_exponent)
    offset = (binade - fmt.min_exponent) << bits
    position = x * gmpy2.exp2(bits - binade) + (-offset if negative else offset)
    rank = abs(int(_TO_WHOLE[mode](position)))
    if rank > fmt.max_rank:
        stops = mode in ("rtz", "rto", "rtp" if negative else "rtm")
        return _encode(fmt.max_rank + (not stops), negative, fmt), OF | NX
    unbounded = abs(_TO_WHOLE[mode](x * gmpy2.exp2(bits - exponent))) * gmpy2.exp2(exponent - bits)
    tiny = bits > 0 and unbounded < gmpy2.exp2(fmt.min_exponent)
    return _encode(rank, negative, fmt), (NX | UF * tiny) * (rank != abs(position))


def _encode(rank, negative, fmt):
    if rank > fmt.max_rank and not fmt.descriptor.has_infinity:
        return fmt.canonical_nan
    signed = negative and (rank > 0 or fmt.descriptor.has_signed_zero)
    return rank << fmt.low_zero_bits | signed << fmt.sign_bit


@cache
def hard_operands(operation, fmt, count=300):
    """One row of codes for each operand: crossed edges, then results that land on an edge."""
    rng = random.Random(f"{operation} {fmt}")
    arity = {"round": 1, "fma": 3}.get(operation, 2)
    bits, top = fmt.fraction_bits, (1 << fmt.exponent_bits) - 1
    normal, sign = 1 << bits, 1 << (bits + fmt.exponent_bits)
    edges = [0, sign, 1, sign | normal, fmt.max_rank, fmt.max_rank + 1, sign - 1]
    edges += [fmt.max_rank + 1 | sign, (fmt.max_rank + 2) % sign][: 6 - 2 * arity]
    cases = list(itertools.product(edges, repeat=arity))

    def near(field):  # random, short (so that results are exact or ties), or nearly all ones
        cut, fraction = rng.randint(0, bits), rng.randrange(normal)
        short = fraction >> cut
        fraction = rng.choice([fraction, short << cut, short << cut, short, normal - 1 - short])
        return min(max(field, 0), top) << bits | fraction | rng.choice([0, sign])

    for _ in range(count):
        first = rng.choice([rng.randint(0, top), fmt.bias + rng.randint(-2, bits + 1)])
        target = rng.choice([rng.randint(-bits - 2, 2), rng.randint(0, top), top - 1, top])
        apart = rng.choice([0, 1, -1, bits + 1, bits + 2, rng.randint(-2 * bits - 5, 2 * bits + 5)])
        second = {
            "multiply": target - first + fmt.bias,
            "fma": target - first + fmt.bias,
            "divide": first - target + fmt.bias,
        }.get(operation, first + apart)
        case = [near(first), near(second), near(target + apart)]
        if operation == "fma" and rng.random() < 0.3:  # leaves only the product's low bits
            codes = [word << fmt.low_zero_bits for word in case[:2]]
            case[2] = mpfr("multiply", codes, fmt, "rne")[0] >> fmt.low_zero_bits ^ sign
        cases.append(case[:arity])
    codes = [[word << fmt.low_zero_bits for word in case] for case in cases]
    return np.array(codes, fmt.code_dtype).T
