"""Steps that compute each element from the elements in the same place of their inputs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import ArgumentError, Error
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import BF16, FP32, FP64
from tilecast.ops.convert import convert
from tilecast.ops.operation import Operation
from tilecast.placement.shapes import Shape
from tilecast.plans.ascend.device import Device
from tilecast.program.calls import Call
from tilecast.program.elements import (
    HOPS,
    RNE,
    RTO,
    Indices,
    Mask,
    differs,
    is_tie,
    rounded,
    shortest_decimal,
)
from tilecast.program.memo import remembered
from tilecast.program.steps import with_details

AnyElementwise = TypeVar("AnyElementwise", bound="Elementwise")


@dataclass(frozen=True, eq=False)
class Elementwise(Call):
    """All inputs have one type and the result's shape. A parameter is 0-d, or has that shape."""

    # The parameters that vary by channel, as they were given, and the shape that they cover.
    channels: Mapping[str, Codes] = field(default_factory=dict, kw_only=True)
    whole_shape: Shape = field(default=(), kw_only=True)

    @property
    def parameters(self) -> dict[str, Array]:
        return {each.name: self[each.name] for each in self.operation.parameters}

    @property
    def roles(self) -> tuple[str, ...]:
        names = self.records.general.operands
        return ("input",) if len(names) == 1 else tuple(f"operand {name}" for name in names)

    @property
    def rounds(self) -> bool:
        is_whole = self.source.is_integer and self.destination.is_integer and not self.parameters
        return "rounding" in self.settings and not is_whole

    def loses_bits_in(self, hop: Format) -> bool:
        """Whether some value of the input's type is not a value of `hop`."""
        return self.source not in (HOPS if hop == FP32 else (hop,)) and self.source.bits > 8

    def compute(self) -> Array:
        # A cause may go through types that the device's instruction lacks, and so by other means.
        is_general = not (self.is_on_device and self.is_offered())
        operation = self.records.general if is_general else self.operation
        options = tuple(self[option.name] for option in operation.options)
        arrays = (*self.inputs, *self.parameters.values())
        return remembered(_call, operation, self.destination, options, *arrays)

    def select(self: AnyElementwise, at: Indices | slice) -> AnyElementwise:
        def pick(x: Array) -> Array:
            return Array(x.codes.reshape(-1)[at], x.format)

        places = self.places
        if self.channels:
            places = (np.arange(self.size) if places is None else places)[at]
        varied = {name: pick(x) for name, x in self.parameters.items() if x.ndim}
        inputs = tuple(map(pick, self.inputs))
        return replace(self, inputs=inputs, settings={**self.settings, **varied}, places=places)

    def __str__(self) -> str:
        """The settings in a few words, such as "RNE (saturating, profile ocp)"."""
        stated = self.stated
        words = [
            option.describe(self[option.name])
            for option in self.records.options
            if option.name in stated and option.name != "rounding" and self.needs(option.name)
        ]
        for name, value in self.given_parameters.items():
            shown = "by channel" if value.ndim else shortest_decimal(value)
            words.append(f"{name.replace('_', ' ')} {shown}")
        if self.settings.get("algo") is None:
            words.insert(0, str(stated.get("rounding", self.records.name)))
        return with_details(words[0], [*words[1:], *(quirk.name for quirk in self.quirks)])


def _call(operation: Operation, fmt: Format, options: tuple[Any, ...], *arrays: Array) -> Array:
    count = len(operation.operands)
    return operation(arrays[:count], fmt, options, arrays[count:])


class Conversion(Elementwise):
    @property
    def command(self) -> str | None:
        return None if self.records.implies_device else "convert"

    @property
    def has_plain_mode(self) -> bool:
        """Whether the mode is one of the seven, and not HYBRID."""
        return isinstance(self.rounding, Rounding)

    def exact(self) -> Array:
        return rounded(FP64, self.x, RTO)

    def is_tie(self) -> Mask:
        return is_tie(self.x, self.destination)

    def may_pass_through(self, hop: Format) -> bool:
        return hop != self.destination and self.loses_bits_in(hop)

    def held_in(self, hop: Format, rounding: Any = RNE, saturate: bool = False) -> Array:
        options = {"rounding": rounding, "saturate": saturate, "profile": self["profile"]}
        return remembered(convert, self.x, hop, **options)

    def finish(self, value: Array) -> Array:
        if value.format == BF16 and not self.has_plain_mode:  # HYBRID takes no BF16
            value = rounded(FP32, value)
        return self.but(x=value).result


class Arithmetic(Elementwise):
    """Any elementwise operation that has no class of its own."""

    @property
    def algo(self) -> str | None:
        """The DivAlgo of a division that Ascend's Div computes."""
        return self.settings.get("algo")

    @property
    def is_in_floats(self) -> bool:
        """Whether the operands and the result have one float type."""
        return self.source == self.destination and not self.source.is_integer

    @property
    def rounds(self) -> bool:
        return super().rounds and self.algo is None

    @property
    def max_ulp(self) -> int:
        return getattr(self.plan, "max_ulp", None) or 0

    def computed_in(self, fmt: Format) -> Arithmetic:
        return self.with_operands(lambda x: rounded(fmt, x)).but(destination=fmt)

    def _as_mathematics(self) -> Arithmetic:
        """The step with no quirk, algo or device, so that it obeys any rounding mode."""
        settings = {name: x for name, x in self.settings.items() if name != "device"}
        if self.parameters:  # the general record may not take the device's types
            settings = dict(self.settings)
        return replace(self, quirks=(), settings=settings | {"algo": None})

    def exact(self) -> Array:
        plain = self._as_mathematics()
        for fmt in () if self.parameters else (FP64, FP32):
            with suppress(Error):  # some functions take no doubles
                wide = plain.computed_in(fmt).but(rounding=RTO, flush_subnormals=False)
                return rounded(FP64, wide.result)
        return rounded(FP64, plain.result, RTO)

    def is_tie(self) -> Mask:
        if self.records.name in ("exp", "log"):  # an irrational result is never halfway
            return np.zeros(self.shape, bool)
        plain = self._as_mathematics()
        if not self.is_in_floats or self.source.descriptor.fraction_bits_max > 50:
            even, away = (plain.but(rounding=mode).result for mode in (RNE, Rounding.RNA))
            return differs(even, away.codes)
        # Rounding to odd in a far wider type keeps a tie a tie, and makes no other.
        return is_tie(plain.computed_in(FP64).but(rounding=RTO).result, self.destination)

    def may_pass_through(self, hop: Format) -> bool:
        return self.is_in_floats and self.algo is None and hop != self.source

    def held_in(self, hop: Format) -> Array:
        return rounded(hop, self.computed_in(FP32).but(rounding=RNE).result)


class Division(Arithmetic):
    @property
    def command(self) -> str | None:
        return "div"

    @property
    def roles(self) -> tuple[str, ...]:
        return "dividend", "divisor"

    @property
    def max_ulp(self) -> int:
        from tilecast.ascend.division import ONE_ULP, get_algo

        return int(self.algo is not None and get_algo(self.algo) in ONE_ULP)

    def compute(self) -> Array:
        if self.algo is None:
            if self.source.is_integer and self.settings.get("rounding") not in (None, Rounding.RTZ):
                return self.but(rounding=Rounding.RTZ).compute()  # the search tries every mode
            return super().compute()
        from tilecast.ascend.division import div

        if self["flush_subnormals"] or self.rounding is not RNE:
            raise ArgumentError("an algo decides rounding and flushing itself; drop those options")
        if self.settings.get("device") is Device.A2_A3:
            raise ArgumentError("only the 950's Div has algos")
        return div(self.inputs[0], self.inputs[1], algo=self.algo)
