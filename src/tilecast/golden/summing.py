"""The job of a sum: one element for each result, with its terms beside it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.array import Array
from tilecast.ascend.sums import COL_SUM, ROW_SUM
from tilecast.errors import ArgumentError
from tilecast.formats import FormatLike
from tilecast.golden.job import Casebook, Job
from tilecast.golden.operations.sums import CASEBOOK
from tilecast.ops.sums import SUM
from tilecast.placement.shapes import Shape
from tilecast.plans.ascend.sums import for_tile

# Rows and columns that are odd at several levels of a tree, and leave a tail after whole vectors.
DEFAULT_SHAPE = (47, 464)

_ON_DEVICE = {-1: ROW_SUM, -2: COL_SUM}


def summed_axis(book: Casebook, given: Mapping[str, Any], shape: Shape) -> int:
    """Counted from the end."""
    own = next((axis for axis, x in _ON_DEVICE.items() if x.name == book.name), None)
    if len(shape) < -(own or -1):
        raise ArgumentError(f"{book.name} needs a shape with the axis {own or -1} (--shape)")
    count = len(shape)
    axis = get_whole_number(given.get("axis", own or -1), "axis", -count, count - 1) % count - count
    if own not in (None, axis):
        raise ArgumentError(f"{book.name} sums along axis {own}; for another, use sum")
    return axis


def summed_shape(shape: Shape, axis: int) -> Shape:
    """Like a tile, the result keeps the summed axis."""
    return tuple(1 if at == axis else extent for at, extent in enumerate(shape, -len(shape)))


def sum_job(book: Casebook, given: Mapping[str, Any], format: FormatLike, x: Array) -> Job:
    """A device only supplies defaults, so that any order can be laid over it."""
    axis = summed_axis(book, given, x.shape)
    settings = {each.name: each.parse(given.get(each.name, each.default)) for each in SUM.options}
    if book.device_only or "device" in given:
        if axis not in _ON_DEVICE:
            raise ArgumentError("a device sums along one of the last two axes")
        record = _ON_DEVICE[axis]
        options = (given.get(option.name, option.default) for option in record.options)
        on_device = for_tile(record.prepare(x.format, None, *options).plan, x.shape)
        settings["saturate"] = on_device.saturate
        if "order" not in given:
            settings["order"] = on_device.order
    elif "special_shapes" in given:
        raise ArgumentError("special_shapes needs a device (device, or --device)")
    plan = SUM.prepare(x.format, format, *settings.values()).plan
    plan.check_length(x.shape[axis])
    job = Job(CASEBOOK, (), plan.destination, settings | {"accumulator": plan.accumulator})
    rows = np.moveaxis(x.codes, axis, -1).reshape(*summed_shape(x.shape, axis), -1)
    return job.reducing(Array(rows, x.format))


def summed_input(job: Job, axis: int) -> Array:
    """The terms, back where they came from."""
    rows = job.rows
    return Array(np.ascontiguousarray(rows.codes.swapaxes(axis - 1, -1)[..., 0]), rows.format)
