"""aclnnQuantMatmulV4 and V5: a product of quantized matrices, scaled on its way out.

Source: hicann/ops-nn, matmul/quant_batch_matmul_v3/ and quant_batch_matmul_v4/ (docs/, op_api/).
"""

from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import alternatives, get_switch
from tilecast.array import Array
from tilecast.ascend.matmul import operands, orders
from tilecast.ascend.matmul.combinations import PACKED, Scaling, check_combination, offered
from tilecast.ascend.matmul.operands import Group, Shape, per_block, spread, swapped, with_shape
from tilecast.ascend.matmul.orders import Pipeline
from tilecast.ascend.status import as_status, require
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, E2M1X2, E4M3, E5M2, E8M0, FP16, FP32, HIF8, S4X2, S8, S32
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import is_untyped, typed_operand
from tilecast.plans.accumulation import Accumulation, get_accumulation
from tilecast.plans.ascend.device import Device, get_device

_MAX_AXES = 6
_MATRICES = {
    Device.A2_A3: (S8, S4X2, S32),
    Device.ASCEND_950: (S8, S4X2, E4M3, E5M2, HIF8, E2M1X2),
}
_GROUP_SIZES: dict[Scaling, tuple[Group, ...]] = {
    Scaling.WHOLE_K: ((0, 0, 0),),
    Scaling.BLOCKS: ((1, 128, 128), (128, 128, 128)),
    Scaling.MX: ((1, 1, 32),),
    Scaling.GROUPS: ((1, 1, 256),),
    Scaling.WEIGHT_GROUPS: ((1, 1, 32),),
}


class _Side(NamedTuple):
    """One matrix of the product, with its scales."""

    matrix: Array  # after any transposing
    given_scale: Array | None
    name: str  # of the scale
    transposed: bool

    @property
    def scale(self) -> Array:
        assert self.given_scale is not None  # `check_combination` has refused a missing one
        return self.given_scale

    def scales_of(self, block: tuple[int, int], pairs: bool = False) -> Array:
        return per_block(self.scale, self.name, self.matrix, block, self.transposed, pairs)


def quant_matmul(
    x1: Values,
    x2: Values,
    scale: Values,
    format: FormatLike,
    *,
    bias: Values = None,
    pertoken_scale: Values = None,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    saturate: bool = True,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    group_size: tuple[int, int, int] | int | None = None,
    offset: Values = None,
    y_scale: Values = None,
    accumulation: str | Accumulation = "exact",
) -> Array:
    """`x1 @ x2`, scaled to `format`: S8, FP16, BF16, FP32 or S32. Refusals raise `StatusError`.

    Args:
        x1: Of shape (..., m, k): S8 or S4; on the 950 also E4M3, E5M2, HiF8 or E2M1; on A2/A3
            also S32, each holding eight S4.
        x2: Of shape (..., k, n). The batch axes broadcast.
        scale: The scales of x2. They are 1 or n words from `trans_quant_param`; or 1 or n FP32 or
            BF16 values; or an FP32 value for each block; or E8M0 of shape (k / 64, n, 2). For an
            S32 result it may be None.
        bias: Of shape (n,), or (batch, 1, n) for a 3-D result. It is added before the scaling if
            it is S32 or the scales are packed, and else after it.
        pertoken_scale: The scales of x1. They are an FP32 value for each row, for each block or
            for a whole FP8 matrix; or E8M0 of shape (m, k / 64, 2).
        transpose_x1: x1 has its last two axes swapped, and so have its scales for blocks or MX.
            `transpose_x2` says the same of x2.
        saturate: Clamp float sums and results, as the device does. False gives infinity instead.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
        group_size: The (m, n, k) that one scale covers, or the device's packed form of those.
            By default it follows from the scales.
        offset: For S4 in groups of 256: FP16 to subtract from x2, in the shape of `scale`.
        y_scale: For E4M3 by E2M1 in groups of 32: n words that scale the sums.
        accumulation: How floats are summed, as for `tilecast.matmul`. The device's way is unknown.
    """
    require(x1=x1, x2=x2)
    with as_status():
        fmt, target = get_format(format), get_device(device)
        if fmt != S32:
            require(scale=scale)
        a = operands.read_matrix(x1, "x1", _MATRICES[target], transpose_x1, _MAX_AXES)
        b = operands.read_matrix(x2, "x2", _MATRICES[target], transpose_x2, _MAX_AXES)
        shape = operands.result_shape(a.shape, b.shape, ("x1", "x2"))
        is_mixed = a.format.bits != b.format.bits
        if target is Device.A2_A3 or is_mixed or 0 not in shape[-2:]:
            operands.refuse_empty(x1=a, x2=b)

        types: tuple[Format, ...]
        types = (FP32, BF16, *PACKED) if a.format.is_integer else (FP32, FP16, BF16, E8M0, *PACKED)
        if y_scale is not None and fmt in (FP16, BF16):
            types = (fmt, *(other for other in types if other != fmt))
        s2 = operands.read_scale(1.0 if scale is None else scale, "scale", types)
        s1 = None
        if pertoken_scale is not None:
            alike = (E8M0,) if s2.format == E8M0 else (FP32,)
            s1 = operands.read_scale(pertoken_scale, "pertoken_scale", alike)
        group = operands.read_group_size(group_size)
        scaling = _scaling(s1, s2, group, offset is not None, y_scale is not None)
        rows = offered(scaling, a.format, b.format, fmt, target)
        biases = None if bias is None else _biases(bias, shape, a, rows[0].biases)
        bias_format = None if biases is None else biases.format
        check_combination(rows, s2.format, bias_format, s1 is not None, f"for {fmt} the {target}")

        units = Pipeline(
            fmt,
            get_accumulation(accumulation),
            get_switch(saturate, "saturate"),
            target,
            get_switch(element_flags, "element_flags"),
            out,
        )
        left = _Side(a, s1, "pertoken_scale", bool(transpose_x1))
        right = _Side(b, s2, "scale", bool(transpose_x2))
        group = _group(scaling, group, left)
        if not (a.size and b.size):  # as on the 950, whatever shapes the scales have
            return units.vector(Array(np.zeros(shape, fmt.code_dtype), fmt))
        match scaling:
            case Scaling.WHOLE_K:
                return _over_whole_k(units, left, right, biases)
            case Scaling.BLOCKS:
                return _in_blocks(units, left, right, biases, group)
            case Scaling.MX:
                return _microscaled(units, left, right, biases, group[2])
            case Scaling.GROUPS:
                return _in_groups(units, left, right, offset, group[2])
            case Scaling.WEIGHT_GROUPS:
                return _with_scaled_weights(units, left, right, y_scale, group[2])


def _scaling(s1: Array | None, s2: Array, group: Group, offset: bool, y_scale: bool) -> Scaling:
    """Infers the kind of scaling from the arguments that were given."""
    signs = {Scaling.GROUPS: offset, Scaling.WEIGHT_GROUPS: y_scale, Scaling.MX: s2.format == E8M0}
    found = [scaling for scaling, is_given in signs.items() if is_given]
    if len(found) > 1:
        raise ArgumentError("offset, y_scale and E8M0 scales exclude each other")
    in_blocks = any(group) or (s1 is not None and min(s1.ndim, s2.ndim) > 1)
    return found[0] if found else Scaling.BLOCKS if in_blocks else Scaling.WHOLE_K


def _group(scaling: Scaling, given: Group, left: _Side) -> Group:
    """The group size that fits the given one and the shape of x1's scales."""
    sizes = [size for size in _GROUP_SIZES[scaling] if size[0] < 2 or left.matrix.format != S8]
    fitting = [size for size in sizes if all(x in (0, y) for x, y in zip(given, size, strict=True))]
    if not fitting:
        raise ArgumentError(
            f"for {left.matrix.format} with {scaling.value}, group_size must be "
            f"{alternatives(sizes)}, not {given}"
        )
    if left.given_scale is None or left.scale.ndim < 2:
        return fitting[0]
    rows, m = left.scale.shape[-1 if left.transposed else -2], left.matrix.shape[-2]
    return next((size for size in fitting[1:] if rows == -(-m // size[0])), fitting[0])


def _biases(values: Values, shape: Shape, a: Array, offered_types: tuple[Format, ...]) -> Array:
    accepted: list[Format] = [FP32, FP16, BF16, S32]
    if is_untyped(values) and asarray(values).format.is_integer and S32 in offered_types:
        accepted = [S32]
    elif is_untyped(values) and not a.format.is_integer and offered_types:
        accepted = list(offered_types)
    array, n = typed_operand(values, "bias", accepted), shape[-1]
    if array.shape == (1, n) and len(shape) == 2:
        return array
    return with_shape(array, "bias", (n,), *([(shape[0], 1, n)] if len(shape) == 3 else []))


def _over_whole_k(units: Pipeline, left: _Side, right: _Side, bias: Array | None) -> Array:
    a, s1 = left.matrix, left.given_scale
    s2 = operands.per_column(right.scale, right.name, right.matrix.shape[-1])
    if s1 is not None:
        if a.format.is_integer:
            with_shape(s1, left.name, a.shape[-2:-1])
        elif s1.shape:
            with_shape(s1, left.name, a.shape[-2:-1], (1,))
        s1 = s1.reshape(-1, 1)
    return orders.over_whole_k(units, a, right.matrix, s1, s2, bias)


def _in_blocks(
    units: Pipeline, left: _Side, right: _Side, bias: Array | None, group: Group
) -> Array:
    a, b, (m, n, k) = left.matrix, right.matrix, group
    s1 = spread(left.scales_of((m, k)), m, a.shape[-2], -2)
    s2 = spread(right.scales_of((k, n)), n, b.shape[-1], -1)
    return orders.in_blocks(units, a, b, s1, s2, bias, k)


def _microscaled(units: Pipeline, left: _Side, right: _Side, bias: Array | None, k: int) -> Array:
    a, b = left.matrix, right.matrix
    blocks = -(-a.shape[-1] // k)
    by_row = left.scales_of((1, 2 * k), pairs=True)
    by_column = swapped(right.scales_of((2 * k, 1), pairs=True), -3, -2)
    s1, s2 = (x.reshape(*x.shape[:-2], -1)[..., :blocks] for x in (by_row, by_column))
    return orders.microscaled(units, a, b, s1, swapped(s2), bias)


def _in_groups(units: Pipeline, left: _Side, right: _Side, offset: Values, k: int) -> Array:
    """Unlike the other kinds, these scales have n as their last axis even if x2 is transposed."""
    a, b = left.matrix, right.matrix
    s1 = with_shape(left.scale, left.name, (a.shape[-2], 1), a.shape[-2:-1]).reshape(-1, 1)
    s2 = with_shape(right.scale, right.name, (-(-b.shape[-2] // k), b.shape[-1]))
    offsets = with_shape(typed_operand(offset, "offset", (FP16,)), "offset", s2.shape)
    return orders.in_groups(units, a, b, s1, s2, offsets, k)


def _with_scaled_weights(
    units: Pipeline, left: _Side, right: _Side, y_scale: Values, k: int
) -> Array:
    b, words = right.matrix, operands.read_scale(y_scale, "y_scale", (FP32, *PACKED))
    if words.format not in PACKED:
        raise ArgumentError("y_scale must be packed words; trans_quant_param packs a scale")
    row = operands.per_column(words, "y_scale", b.shape[-1]).codes
    return orders.with_scaled_weights(units, left.matrix, b, right.scales_of((k, 1)), row, k)
