"""A matrix unit of the block model in 64-bit integers, sharing nothing with tilecast.

It takes NumPy floats that are finite, and assumes that no sum overflows or is subnormal.
"""

import numpy as np


def _split(x, least_exponent):
    """Whole numbers of 24 bits, their powers of two, and the stored exponents."""
    fraction, exponent = np.frexp(np.asarray(x, np.float64))
    exponent = exponent.astype(np.int64)
    return (
        (fraction * 2**24).astype(np.int64),
        exponent - 24,
        np.maximum(exponent - 1, least_exponent),
    )


def _shifted(n, right, mode):
    """n / 2**right as a whole number."""
    size, count = np.abs(n) << np.clip(-right, 0, 62), np.clip(right, 0, 62)
    kept = size >> count
    lost, whole = size - (kept << count), np.int64(1) << count
    away = {
        "rtz": lambda: 0,
        "rne": lambda: (2 * lost > whole) | (2 * lost == whole) & (kept % 2 == 1),
        "rna": lambda: 2 * lost >= whole,
        "rtm": lambda: (lost > 0) & (n < 0),
    }[mode]()
    return np.sign(n) * (kept + away)


def unit_product(
    a,
    b,
    start=None,
    *,
    block,
    fraction_bits,
    rounding="rtz",
    alignment="rtz",
    c="block",
    sum_bits=23,
    least_exponent=-14,
):
    """`least_exponent` is that of the operands' smallest normal value. The result is FP32."""
    start = np.zeros((len(a), b.shape[1]), np.float32) if start is None else start
    total = np.zeros_like(start) if c == "last" else start
    for k in range(0, len(b), block):
        x = _split(a.T[k : k + block, :, None], least_exponent)
        y = _split(b[k : k + block, None, :], least_exponent)
        own = _split(np.zeros_like(total) if c == "after" else total, -126)
        products = x[0] * y[0], x[1] + y[1], x[2] + y[2]
        n, power, stored = (
            np.concatenate([p, q[None]]) for p, q in zip(products, own, strict=True)
        )
        low = np.where(n == 0, -999, stored).max(0) - fraction_bits
        whole = _shifted(n, low - power, alignment).sum(0)
        excess = np.frexp(whole.astype(np.float64))[1].astype(np.int64) - 1 - sum_bits
        kept = _shifted(whole, excess, rounding).astype(np.float64)
        value = np.ldexp(kept, (low + excess).astype(np.int32)).astype(np.float32)
        total = total + value if c == "after" else value
    return total + start if c == "last" else total
