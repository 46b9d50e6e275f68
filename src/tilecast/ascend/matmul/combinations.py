"""The types that aclnnQuantMatmulV5 takes together.

Source: hicann/ops-nn, matmul/quant_batch_matmul_v4/docs/aclnnQuantMatmulV5.md.
"""

import enum
from typing import NamedTuple

from tilecast._support.arguments import alternatives
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format
from tilecast.formats.catalog import (
    BF16,
    E2M1X2,
    E4M3,
    E5M2,
    E8M0,
    FP16,
    FP32,
    HIF8,
    S4X2,
    S8,
    S32,
    S64,
    U64,
)
from tilecast.plans.ascend.device import Device

PACKED = (U64, S64)
Pairs = tuple[tuple[Format, Format], ...]


class Scaling(enum.Enum):
    """What one scale covers."""

    WHOLE_K = "scales for tensors, rows or columns"
    BLOCKS = "scales for blocks"
    MX = "MX scales"
    GROUPS = "scales and offsets for groups of k"
    WEIGHT_GROUPS = "scales for groups of x2, and a y_scale"


class Combination(NamedTuple):
    scaling: Scaling
    operands: Pairs
    results: tuple[Format, ...]
    scales: tuple[Format, ...]
    biases: tuple[Format, ...]
    per_token: tuple[bool, ...] = (True,)
    only_950: bool = True

    def __str__(self) -> str:
        scale = "packed" if self.scales == PACKED else alternatives(self.scales)
        token = "an optional" if len(self.per_token) > 1 else "a" if self.per_token[0] else "no"
        bias = f"any bias in {alternatives(self.biases)}" if self.biases else "no bias"
        return f"{scale} scales, {token} per-token scale and {bias}"


_INTEGERS: Pairs = ((S8, S8), (S4X2, S4X2))
_FP8: Pairs = tuple((a, b) for a in (E4M3, E5M2) for b in (E4M3, E5M2))
_BYTES: Pairs = (*_FP8, (HIF8, HIF8))
_MIXED: Pairs = ((E4M3, E2M1X2),)
_FLOATS = (FP16, BF16, FP32)
_NO, _YES, _EITHER = (False,), (True,), (False, True)

COMBINATIONS = (
    Combination(Scaling.WHOLE_K, _INTEGERS, (S8, FP16), PACKED, (S32,), _NO, False),
    Combination(Scaling.WHOLE_K, _INTEGERS, (BF16,), PACKED, (S32,), _NO),
    Combination(Scaling.WHOLE_K, _INTEGERS, (S32,), (FP32, BF16), (S32,), _NO, False),
    Combination(
        Scaling.WHOLE_K, _INTEGERS, (BF16,), (FP32, BF16), (S32, BF16, FP32), _EITHER, False
    ),
    Combination(Scaling.WHOLE_K, _INTEGERS, (FP16,), (FP32,), (S32, FP16, FP32), _YES, False),
    Combination(Scaling.WHOLE_K, _BYTES, _FLOATS, PACKED, (FP32,), _NO),
    Combination(Scaling.WHOLE_K, _BYTES, _FLOATS, (FP32,), (FP32,)),
    Combination(Scaling.BLOCKS, ((S8, S8),), (BF16,), (FP32,), (FP32,), _YES, False),
    Combination(Scaling.BLOCKS, _BYTES, _FLOATS, (FP32,), ()),
    Combination(Scaling.MX, (*_FP8, (E2M1X2, E2M1X2)), _FLOATS, (E8M0,), (FP32,)),
    Combination(Scaling.MX, _MIXED, (FP16,), (E8M0,), (FP16,)),
    Combination(Scaling.MX, _MIXED, (BF16,), (E8M0,), (BF16,)),
    Combination(Scaling.GROUPS, ((S4X2, S4X2),), (BF16,), (FP32,), (), _YES, False),
    Combination(Scaling.GROUPS, ((S4X2, S4X2),), (FP16,), (FP32,), ()),
    Combination(Scaling.WEIGHT_GROUPS, _MIXED, (FP16,), (FP16,), (), _NO),
    Combination(Scaling.WEIGHT_GROUPS, _MIXED, (BF16,), (BF16,), (), _NO),
)


def offered(
    scaling: Scaling, a: Format, b: Format, fmt: Format, device: Device
) -> list[Combination]:
    """The combinations that have these operands and this result. Raises if there is none."""
    rows = [row for row in COMBINATIONS if device is Device.ASCEND_950 or not row.only_950]
    if not (rows := [row for row in rows if (a, b) in row.operands]):
        raise ArgumentTypeError(
            f"x1 is {a} and x2 is {b}; they must have the same type, except that E4M3 mixes "
            "with E5M2 and takes an x2 of E2M1"
        )
    if not any(row.scaling is scaling for row in rows):
        others = "; or ".join(dict.fromkeys(row.scaling.value for row in rows))
        raise ArgumentError(f"got {scaling.value}; for {a} by {b} the {device} takes {others}")
    rows = [row for row in rows if row.scaling is scaling]
    results = [x for x in (S8, *_FLOATS, S32) if any(x in row.results for row in rows)]
    if fmt not in results:
        raise ArgumentError(
            f"for {a} by {b} with {scaling.value}, the result must be {alternatives(results)}, "
            f"not {fmt}"
        )
    return [row for row in rows if fmt in row.results]


def check_combination(
    rows: list[Combination], scale: Format, bias: Format | None, per_token: bool, purpose: str
) -> None:
    if not any(
        scale in row.scales and bias in (None, *row.biases) and per_token in row.per_token
        for row in rows
    ):
        raise ArgumentError(
            f"got {'packed' if scale in PACKED else scale} scales, {'a' if per_token else 'no'} "
            f"per-token scale and {'no bias' if bias is None else f'a bias in {bias}'}; {purpose} "
            f"takes {'; or '.join(map(str, rows))}. trans_quant_param packs a scale"
        )
