"""The two sides of a comparison, and the check that they are not the same data twice."""

import os
from dataclasses import dataclass

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast.array import stored_codes
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FormatLike
from tilecast.golden.operands import PathOrValues, is_path, kind_of_operand
from tilecast.io.options import ReadOptions
from tilecast.ops.creation import asarray


@dataclass(frozen=True)
class Side:
    operand: PathOrValues
    role: str
    options: ReadOptions
    scale_file: PathLike | None = None  # of a block format, if it is not beside the elements
    format: FormatLike = None  # of a golden that is wider than the output
    ends: tuple[PathOrValues, ...] = ()  # of a golden's enclosure


def sides(
    actual: PathOrValues,
    golden: PathOrValues,
    actual_options: ReadOptions,
    golden_options: ReadOptions,
) -> tuple[Side, Side]:
    return Side(actual, "the actual array", actual_options), Side(
        golden, "the golden", golden_options
    )


def refuse_the_same(actual: Side, golden: Side) -> None:
    first, second = actual.operand, golden.operand
    if is_path(first) and is_path(second):
        exist = os.path.exists(first) and os.path.exists(second)
        if exist and os.path.samefile(first, second) and not _are_two_places(actual, golden):
            raise FileError(
                f"{os.fspath(first)} and {os.fspath(second)} are the same file, and a file always "
                "matches itself; to compare two parts of it, give each side its own tensor, "
                "offset or column, named in the same way"
            )
    elif not (is_path(first) or is_path(second)) and _are_the_same_memory(first, second):
        raise ArgumentError(
            "actual and golden are the same memory, and an array always matches itself"
        )


def _are_two_places(actual: Side, golden: Side) -> bool:
    """Of one file. A default, a heading and a number may all name the same place."""
    a, b = actual.options, golden.options
    kinds = {kind_of_operand(side.operand, side.options) for side in (actual, golden)}
    if kinds == {"raw"}:
        return (a.offset or 0) != (b.offset or 0)
    if kinds == {"safetensors"}:
        return None not in (a.tensor, b.tensor) and a.tensor != b.tensor
    if kinds == {"text"} and a.column is not None and b.column is not None:
        is_spelled_alike = a.column.isdecimal() == b.column.isdecimal()
        return is_spelled_alike and a.column.lower().lstrip("0") != b.column.lower().lstrip("0")
    return False


def _are_the_same_memory(first: PathOrValues, second: PathOrValues) -> bool:
    """Whether both walk the same addresses, whatever their shapes."""
    if first is second:
        return not isinstance(first, int | float | np.generic)
    a, b = (stored_codes(asarray(operand)).squeeze() for operand in (first, second))
    in_step = a.strides == b.strides or (a.flags.c_contiguous and b.flags.c_contiguous)
    return in_step and a.ctypes.data == b.ctypes.data and bool(np.may_share_memory(a, b))
