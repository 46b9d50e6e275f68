"""Which order TROWSUM and TCOLSUM take on each device, and which types."""

from dataclasses import replace

from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, FP16, FP32, S8, S16, S32, S64, U8, U16, U32, U64
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.vector import check_type
from tilecast.plans.sums import SPECIAL_SHAPES, Adder, Order, Summation

# The static assertions of pto-isa's TRowReduce.hpp, TColReduceOps.hpp and TColSum.hpp.
_TYPES = FP32, FP16, S32, S16
_ROW_TYPES_950 = *_TYPES, S64, U64
_COLUMN_TYPES_950 = *_TYPES, BF16, S8, U8, U16, U32, S64, U64
_LONGEST_64_BIT_ROW = 64  # Int64RowSum, in a5/Int64Reduce.hpp, loads each row only once


def resolve_row_sum(
    source: Format, special_shapes: bool, saturate: bool, device: Device
) -> Summation:
    """Plans TROWSUM. `for_tile` later drops the special order if the shape has none."""
    check_type("row_sum", source, _TYPES if device is Device.A2_A3 else _ROW_TYPES_950, device)
    on_a2 = Order.SPECIAL_A2 if special_shapes and source == FP32 else Order.ROW_A2
    return _plan(source, -1, on_a2 if device is Device.A2_A3 else Order.ROW_950, saturate)


def resolve_col_sum(
    source: Format, binary: bool, post_update: bool, saturate: bool, device: Device
) -> Summation:
    check_type("col_sum", source, _TYPES if device is Device.A2_A3 else _COLUMN_TYPES_950, device)
    if device is Device.A2_A3:
        order = Order.BINARY_A2 if binary else Order.COLUMN_A2
    elif binary:
        order = Order.BINARY_950
    else:
        order = Order.COLUMN_950 if post_update else Order.SEQUENTIAL
    return _plan(source, -2, order, saturate)


def for_tile(plan: Summation, shape: tuple[int, ...]) -> Summation:
    """Checks the tile's shape, and settles the order of addition for it."""
    if len(shape) < -(plan.axis or 0):
        raise ArgumentError(f"x has the shape {shape}; its last two axes must be rows and columns")
    if 0 in shape[-2:]:
        raise ArgumentError(f"x has the shape {shape}; a tile needs a valid row and a valid column")
    if plan.source.bits == 64 and plan.axis == -1 and shape[-1] > _LONGEST_64_BIT_ROW:
        raise ArgumentError(
            f"the 950's TROWSUM of {plan.source} adds only the first {_LONGEST_64_BIT_ROW} "
            f"columns, and x has {shape[-1]}; pass those columns, or use tilecast.sum for all"
        )
    is_ordinary = plan.order is Order.SPECIAL_A2 and shape[-2:] not in SPECIAL_SHAPES
    return replace(plan, order=Order.ROW_A2) if is_ordinary else plan


def _plan(source: Format, axis: int, order: Order, saturate: bool) -> Summation:
    adder = Adder(source, saturate=saturate and source not in (FP32, BF16))
    return Summation(source, source, axis, order, adder)
