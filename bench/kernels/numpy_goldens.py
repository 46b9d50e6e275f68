"""Some of the goldens again in NumPy, with the same variables, so that they share their faults."""

import numpy as np
from ml_dtypes import bfloat16


def softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    e = np.exp(shifted)
    total = e.sum(-1, keepdims=True)
    out = e / total
    return out


def rms_norm(x, gain):
    wide = x.astype(np.float32)
    mean = np.mean(wide**2, axis=-1, keepdims=True)
    inverse = 1 / np.sqrt(mean + 1e-6)
    y = wide * inverse * gain.astype(np.float32)
    out = y.astype(bfloat16)
    return out


def rope(x, angles):
    cos, sin = np.cos(angles), np.sin(angles)
    first, second = np.split(x.astype(np.float32), 2, axis=-1)
    low = first * cos - second * sin
    high = second * cos + first * sin
    out = np.concatenate([low, high], axis=-1).astype(bfloat16)
    return out


def linear(a, b, bias):
    product = np.matmul(a.astype(np.float32), b.astype(np.float32))
    y = product + bias
    out = y.astype(np.float16)
    return out
