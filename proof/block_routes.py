"""Blocks that run down columns, compiled, against the same blocks along rows, in NumPy.

The two use different kernels. The tests compare those along rows with the exact model.
"""

import itertools
import os
from functools import partial
from unittest import mock

import numpy as np

import tilecast as tc
from proof.judge import MismatchError
from proof.routes import hard_codes

_RULES = ("hif4", "reference"), ("hif4", "pto"), ("mxfp4", "floor"), ("mxfp8", "rceil")
_LENGTH, _FEWEST_COLUMNS = 128, 512  # with fewer columns the engine may choose other loops


def sweeps(size: int = 1 << 14) -> dict[str, partial]:
    return {
        f"route columns {source} to {fmt} {rule}": partial(_columns, source, fmt, rule, size)
        for source, (fmt, rule) in itertools.product(("fp32", "fp16", "bf16"), _RULES)
    }


def _columns(source: str, fmt: str, rule: str, size: int) -> int:
    shape, rng = (max(size, _FEWEST_COLUMNS), _LENGTH), np.random.default_rng(0)
    kind = tc.get_format(source)
    hard = hard_codes(source, shape[0] * _LENGTH).reshape(shape)
    # Hard fractions, with exponents so close together that every level of scale varies.
    tops = rng.integers(max(kind.bias - 60, 0), min(kind.bias + 30, 2 * kind.bias), (shape[0], 1))
    fields = (tops - rng.geometric(0.2, shape) + 1).clip(0).astype(kind.code_dtype)
    others = hard.codes & (1 << kind.sign_bit | (1 << kind.fraction_bits) - 1)
    close = tc.from_codes(others | fields << kind.fraction_bits, kind)
    quantize = partial(tc.block_quantize, format=fmt, scale_rule=rule)
    for x in (close, hard):
        with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"):
            rows = quantize(x, element_flags=True)
        for each in (False, True):
            columns = quantize(x.T.copy(), axis=0, element_flags=each)
            for name, part in rows.parts.items():
                if not np.array_equal(columns.parts[name].codes.T, part.codes):
                    raise MismatchError(f"the {name} differ")
            if columns.flags != rows.flags or (
                each and (rows.elements.element_flags != columns.elements.element_flags.T).any()
            ):
                raise MismatchError("the flags differ")
    return 2 * hard.size
