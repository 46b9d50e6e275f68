"""The estimates of A2/A3 against the exact model, for every code of FP16 and FP32.

The model is too slow for 2**32 codes. But by its definition, the result depends only on the cell
that holds the operand, and a cell is a run of consecutive codes. So the model is asked for both
ends of each run, which must agree, and the kernel must give that answer for the whole run.
"""

import itertools
from functools import partial

import numpy as np

import tilecast as tc
from proof.judge import MismatchError, check
from tilecast.exact import ascend as twins

_CELL_BITS = 9  # the leading bits of a significand that choose its cell
_PIECE = 1 << 20


def sweeps(stride: int = 1) -> dict[str, partial]:
    found = {}
    for name, ftz in itertools.product(("reciprocal", "rsqrt"), (False, True)):
        label = f"estimate {name} {'flushing' if ftz else 'gradual'}"
        found[f"{label} fp32"] = partial(_sweep_fp32, name, ftz, stride)
        found[f"{label} fp16"] = partial(_sweep_fp16, name, ftz, False, stride)
        found[f"{label} fp16 saturating"] = partial(_sweep_fp16, name, ftz, True, stride)
    return found


def _sweep_fp16(name: str, ftz: bool, saturate: bool, stride: int) -> int:
    codes = np.random.default_rng(0).permutation(np.arange(0, 1 << 16, stride, dtype=np.uint16))
    options = {"ftz": ftz, "saturate": saturate}
    _check(name, tc.from_codes(codes, "fp16"), _judged(name, codes, "fp16", options), options)
    return codes.size


def _sweep_fp32(name: str, ftz: bool, stride: int) -> int:
    pieces, options = range(0, 1 << 32, _PIECE * stride), {"ftz": ftz}
    for first in pieces:
        starts = np.array(_run_starts(first), np.int64)
        lengths = np.diff(starts, append=first + _PIECE)
        low, high = (_judged(name, x, "fp32", options) for x in (starts, starts + lengths - 1))
        if not np.array_equal(low, high):
            raise MismatchError(f"the exact {name} varies within a cell, after {first:#x}")
        x = tc.from_codes(np.arange(_PIECE, dtype=np.uint32) + np.uint32(first), "fp32")
        _check(name, x, tuple(np.repeat(part, lengths) for part in low), options)
    return len(pieces) * _PIECE


def _run_starts(code: int) -> list[int]:
    """Cuts a piece of FP32's codes into cells. Zero and infinity are runs of their own."""
    starts, stop = [], code + _PIECE
    while code < stop:
        starts.append(code)
        field, fraction = code >> 23 & 0xFF, code & 0x7FFFFF
        # The codes of NaNs are cut as those of subnormals are, which also keeps the quiet apart.
        length = fraction.bit_length() if field in (0, 0xFF) else 24
        code += 1 << max(length - _CELL_BITS, 0)
    return starts


def _judged(name: str, codes: np.ndarray, fmt: str, options: dict) -> tuple[np.ndarray, np.ndarray]:
    twin = partial(getattr(twins, name), format=fmt, estimate=True, device="a2", **options)
    results, flags = zip(*map(twin, codes.tolist()), strict=True)
    return np.array(results, tc.get_format(fmt).code_dtype), np.array(flags, np.uint8)


def _check(name: str, x: tc.Array, expected: tuple, options: dict) -> None:
    operation = partial(getattr(tc.ascend, name), x, estimate=True, device="a2", **options)
    check(operation, expected, lambda index: f"{name} of {x.codes[index]:#x}")
