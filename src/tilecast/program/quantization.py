"""The step of a quantization: x * multiplier + zero point, rounded to an 8-bit integer."""

from __future__ import annotations

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP32, FP64
from tilecast.ops.arithmetic import add, fma, multiply
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.program.elements import RNE, RTO, Mask, differs, lowest_bit, rounded
from tilecast.program.elementwise import Elementwise
from tilecast.program.memo import remembered

ONE = Array(np.array(0x3F800000, np.uint32), FP32)
# Quirks that come after a hop, and decide what a kernel has added by the time of the hop.
_ADDED_LATER = {"late-zero-point", "clamp-before-zero-point"}
MISREAD_BITS = {"unsigned-offset": 8, "unsigned-offset-9": 9}


class Quantization(Elementwise):
    @property
    def command(self) -> str | None:
        return "quantize"

    @property
    def offsets(self) -> Codes:
        """The zero points as integers."""
        return np.asarray(self["zero_point"].to_numpy(), np.int16)

    def with_offsets(self, offsets: Codes | int) -> Quantization:
        return self.but(zero_point=Array(np.asarray(offsets).astype(np.uint8), self.destination))

    def misread_offsets(self, bits: int) -> Codes:
        """The zero points, with their field of `bits` read as unsigned for S8, or signed for U8."""
        given = self.offsets
        misread = given % (1 << bits) if self.destination.min else given - 256 * (given > 127)
        return np.asarray(misread, np.int16)

    def with_general_parameters(self) -> Quantization:
        """With the nearest parameters that `quantize` takes. A device takes any FP32 values."""
        if not self.is_on_device:
            return self
        factors = np.clip(self["multiplier"].codes & 0x7FFFFFFF, 1, FP32.max_code)
        offsets = convert(self["zero_point"], self.destination, saturate=True)
        return self.but(multiplier=Array(np.asarray(factors, np.uint32), FP32), zero_point=offsets)

    @property
    def has_general_parameters(self) -> bool:
        return not self.is_on_device or not any(
            differs(rounded(FP32, nearest), rounded(FP32, self[name]).codes).any()
            for name, nearest in self.with_general_parameters().parameters.items()
        )

    def product(self, fmt: Format = FP32, mode: Rounding = RNE) -> Array:
        """x * multiplier, computed in this type."""
        return remembered(
            multiply, rounded(fmt, self.x, mode), rounded(fmt, self["multiplier"]), rounding=mode
        )

    def from_product(self, product: Array) -> Array:
        """The result, if x * multiplier were `product`."""
        return self.but(x=product, multiplier=ONE).result

    def exact(self) -> Array:
        x, k, z = (rounded(FP64, each, RTO) for each in (self.x, *self.parameters.values()))
        return fma(x, k, z, rounding=RTO)

    def is_tie(self) -> Mask:
        possible, power = lowest_bit(self.x)
        return np.asarray(possible & (power + lowest_bit(self["multiplier"])[1] == -1))

    def may_pass_through(self, hop: Format) -> bool:
        return self.has_general_parameters

    def held_in(self, hop: Format, arithmetic: Format = FP32) -> Array:
        """The product and the sum are rounded to `arithmetic`, and then to `hop`."""
        product = self.product(arithmetic)
        if self._adds_later:
            return rounded(hop, product)
        bits = next((MISREAD_BITS[x.name] for x in self.quirks if x.name in MISREAD_BITS), None)
        return rounded(hop, plus(product, self.misread_offsets(bits) if bits else self.offsets))

    def finish(self, value: Array) -> Array:
        return (self if self._adds_later else self.with_offsets(0)).from_product(value)

    @property
    def _adds_later(self) -> bool:
        return any(quirk.name in _ADDED_LATER for quirk in self.quirks)


def plus(values: Array, offsets: Codes, mode: Rounding = RNE) -> Array:
    """Adds whole numbers in the type of `values`."""
    if not offsets.any():
        return values
    return remembered(add, values, rounded(values.format, asarray(offsets)), rounding=mode)
