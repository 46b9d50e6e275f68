"""TROWSUM and TCOLSUM, in the orders of PTO's tile library."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilecast.array import Array
from tilecast.ops.arithmetic import read_operands
from tilecast.ops.creation import Values
from tilecast.ops.operation import Operation
from tilecast.ops.options import DEVICE, SATURATE, Option, switch
from tilecast.ops.prepared import Call, PreparedCall
from tilecast.ops.sums import bind_sum, compute
from tilecast.plans.ascend.sums import for_tile, resolve_col_sum, resolve_row_sum
from tilecast.plans.sums import Summation

SPECIAL_SHAPES = switch(
    "special_shapes", True, "A2/A3 takes its four special orders.", "special", "no special shape"
)
BINARY = switch("binary", False, "Sum the columns by pairs of rows.", "binary", "not binary")
POST_UPDATE = switch(
    "post_update", True, "The 950 takes its default column order.", "paired", "no post-update"
)


def _compute(plan: Summation, inputs: Sequence[Array], element_flags: bool, out: Any) -> Array:
    return compute(for_tile(plan, inputs[0].shape), inputs, element_flags, out)


def _record(name: str, resolve: Callable[..., Summation], *options: Option) -> Operation:
    return Operation(
        name,
        ("x",),
        (*options, SATURATE, DEVICE),
        resolve,
        None,
        f"tilecast.exact.ascend:{name}",
        compute=_compute,
        result_shape=Summation.result_shape,
    )


ROW_SUM = _record("row_sum", resolve_row_sum, SPECIAL_SHAPES)
COL_SUM = _record("col_sum", resolve_col_sum, BINARY, POST_UPDATE)


def _bind_arguments(operation: Operation, x: Values, *arguments: Any) -> Call | Array:
    """Takes the operation's options, and then `keepdims`, `element_flags` and `out`."""
    (array,) = read_operands(x=x)
    plan = operation.prepare(array.format, None, *arguments[:-3]).plan
    return bind_sum(for_tile(plan, array.shape), array, *arguments[-3:])


_ROWS, _COLUMNS = (PreparedCall(partial(_bind_arguments, x)) for x in (ROW_SUM, COL_SUM))


def row_sum(
    x: Values,
    device: str = "950",
    *,
    special_shapes: bool = True,
    saturate: bool = False,
    keepdims: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """TROWSUM: the sums along the last axis, with every step rounded to the type of x.

    Args:
        x: A tile's valid region, or a stack of them: FP32, FP16, S32 or S16. Integers wrap.
            The 950 also takes S64 and U64, in rows of up to 64 columns.
        device: "950", "a2" or "a3".
        special_shapes: A2/A3 has orders of their own for FP32 tiles of 64x128, 32x256, 16x512 and
            8x1024. Pass False unless the result's tile is column-major, and the source's shape
            is static and wholly valid.
        saturate: Clamp each FP16 step, as in `add`.
        keepdims, element_flags, out: As for `tilecast.sum`.
    """
    return _ROWS.enter(x, special_shapes, saturate, device, keepdims, element_flags, out)


def col_sum(
    x: Values,
    binary: bool = False,
    device: str = "950",
    *,
    post_update: bool = True,
    saturate: bool = False,
    keepdims: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """TCOLSUM: the sums along the last axis but one. Other arguments are as for `row_sum`.

    Args:
        x: As for `row_sum`. On the 950 also BF16, and every integer of 8 bits or more.
        binary: The kernel's isBinary.
        post_update: False for the 950's NO_POST_UPDATE versions, which are sequential from +0.
    """
    return _COLUMNS.enter(x, binary, post_update, saturate, device, keepdims, element_flags, out)
