"""Operands for matrix products."""

import numpy as np

import tilecast as tc


def scattered(name, shape, seed):
    """Rows of one size each, from subnormal to overflowing, with zeros and a few special values."""
    rng, fmt = np.random.default_rng(seed), tc.get_format(name)
    low, high = np.log2(fmt.smallest_normal), np.log2(fmt.max)
    sizes = 2 ** (
        rng.permutation(np.linspace(low, high, shape[0]))[:, None] - 4 * rng.random(shape)
    )
    values = rng.uniform(-1, 1, shape) * sizes * (rng.random(shape) < 0.8)
    values[0, 1], values[1, 2], values[1, -1], values[2, 3] = np.inf, np.inf, -np.inf, np.nan
    return tc.convert(values, name)
