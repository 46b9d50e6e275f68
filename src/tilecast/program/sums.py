"""The step of a sum along one axis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.array import Array
from tilecast.ascend.sums import COL_SUM, ROW_SUM
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike
from tilecast.formats.catalog import FP32, FP64
from tilecast.ops.convert import convert
from tilecast.ops.matmul.api import matmul_enclosure
from tilecast.ops.sums import SUM
from tilecast.placement.shapes import Shape
from tilecast.plans.ascend.sums import for_tile
from tilecast.plans.sums import Order
from tilecast.program.calls import Call
from tilecast.program.devices import RECORDS, Records
from tilecast.program.elements import RTO, Indices, Mask, is_tie, rounded
from tilecast.program.products import Floats, values_of
from tilecast.program.steps import Reduction, following, row_numbers, with_details

_INSTRUCTIONS = {-1: ROW_SUM, -2: COL_SUM}  # by the axis that each sums along


@dataclass(frozen=True, eq=False)
class Sum(Reduction, Call):
    """The summed axis of its input is moved to the end. The result keeps it, with the length 1."""

    rounds_once: ClassVar[bool] = False
    kept_bits: ClassVar[int] = FP32.fraction_bits  # by the adders that an enclosure assumes

    @classmethod
    def of(
        cls, records: Records, x: Array, stored: Array, format: FormatLike, given: Mapping[str, Any]
    ) -> Sum:
        """`stored` is x with its padding.

        A device only supplies the defaults, so that a cause can try any other order.
        """
        axis = summed_axis(records, given, x.shape)
        settings = {o.name: o.parse(given.get(o.name, o.default)) for o in SUM.options}
        if records.implies_device or "device" in given:
            if axis not in _INSTRUCTIONS:
                raise ArgumentError("a device sums along one of the last two axes")
            record = _INSTRUCTIONS[axis]
            options = (given.get(option.name, option.default) for option in record.options)
            on_device = for_tile(record.prepare(x.format, None, *options).plan, x.shape)
            settings["saturate"] = on_device.saturate
            if "order" not in given:
                settings["order"] = on_device.order
        elif "special_shapes" in given:
            raise ArgumentError("special_shapes needs a device (device, or --device)")
        plan = SUM.prepare(x.format, format, *settings.values()).plan
        plan.check_length(x.shape[axis])
        rows, padded = (
            Array(np.expand_dims(each.codes, -1).swapaxes(axis - 1, -1), x.format)
            for each in (x, stored)
        )
        settings["accumulator"] = plan.accumulator
        return cls((rows,), plan.destination, settings, stored=(padded,), records=RECORDS["sum"])

    @property
    def roles(self) -> tuple[str, ...]:
        return ("largest term",)

    @property
    def rounds(self) -> bool:
        return not self.source.is_integer

    def compute(self) -> Array:
        return SUM(self.inputs, self.destination, [self[option.name] for option in SUM.options])

    def select(self, at: Indices | slice) -> Sum:
        return replace(super().select(at), places=self._row_numbers().reshape(-1)[at])

    def _row_numbers(self) -> Indices:
        if self.places is None:
            return row_numbers(self.stored[0].shape, self.x.shape)
        return self.places

    def longer_by(self, count: int) -> Sum:
        """With more terms in each sum, from what follows its row, or with fewer."""
        more = following(self.stored[0].codes, self._row_numbers(), self.length, max(count, 0))
        terms = np.concatenate([self.x.codes[..., : self.length + count], more], -1)
        step = self.but(x=Array(terms, self.source))
        if self["order"] is Order.SPECIAL_A2:  # that order takes only its own lengths
            step = step.but(order=Order.ROW_A2)
        return step

    def reach(self) -> Indices:
        """For each element, how many terms could follow before the input ends."""
        (rows,) = self.stored
        return np.asarray(rows.size - self._row_numbers() * rows.shape[-1] - self.length)

    def terms(self) -> tuple[Floats, Floats]:
        """A row of terms for each element, and the values that the sums start from."""
        return values_of(self.x), np.zeros(self.shape)

    def enclosure(self, bits: int) -> tuple[Array, Array]:
        """The bounds of the result in any order, with adders that keep so many fraction bits."""
        ones = convert(np.ones((self.length, 1)), self.source)
        options = {"rounding": self.rounding, "saturate": bool(self["saturate"])}
        return matmul_enclosure(self.x, ones, None, self.destination, fraction_bits=bits, **options)

    def exact(self) -> Array:
        """What the accumulator holds at the end."""
        return rounded(FP64, self.without_quirks()._accumulated(), RTO)

    def is_tie(self) -> Mask:
        return is_tie(self.exact(), self.destination) if self.rounds else super().is_tie()

    def may_pass_through(self, hop: Format) -> bool:
        return self.rounds and hop != self.destination and hop.bits < self["accumulator"].bits

    def held_in(self, hop: Format) -> Array:
        return rounded(hop, self._accumulated())

    def _accumulated(self) -> Array:
        return self.but(destination=self["accumulator"]).result

    def __str__(self) -> str:
        options = (x for x in SUM.options if x.name != "rounding" and self.needs(x.name))
        words = [option.describe(self[option.name]) for option in options]
        return with_details(str(self.rounding), [*words, *(quirk.name for quirk in self.quirks)])


def summed_axis(records: Records, given: Mapping[str, Any], shape: Shape) -> int:
    """The axis that is summed, counted from the end."""
    own = next((axis for axis, x in _INSTRUCTIONS.items() if x.name == records.name), None)
    count = len(shape)
    if count < -(own or -1):
        raise ArgumentError(f"{records.name} needs a shape with the axis {own or -1} (--shape)")
    axis = get_whole_number(given.get("axis", own or -1), "axis", -count, count - 1) % count - count
    if own not in (None, axis):
        raise ArgumentError(f"{records.name} sums along axis {own}; for another, use sum")
    return axis


def summed_shape(shape: Shape, axis: int) -> Shape:
    return tuple(1 if at == axis else extent for at, extent in enumerate(shape, -len(shape)))
