"""One matrix product with its operands and settings, which a fault can change."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import MICRO_SPANS
from tilecast.formats.catalog import FP64
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.matmul.api import MATMUL, matmul
from tilecast.ops.matmul.enclosure import matmul_enclosure
from tilecast.placement.shapes import Shape
from tilecast.plans.matmul import BlockRule, Matmul, resolve_matmul

Matrix = Array | BlockArray  # with any blocks along K
Indices = NDArray[np.intp]
Floats = NDArray[np.float64]
Change = Callable[[Codes], Codes]


@dataclass(frozen=True)
class Fault:
    """It does one of three things. The last two make it a quirk."""

    name: str
    text: str
    topic: str  # two of one topic exclude each other
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    # The operands as the kernel really reads them.
    misread: Callable[[Product], Product] | None = field(default=None, compare=False)
    # The result, from the product without this fault.
    compute: Callable[[Product], Array] | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Product:
    a: Matrix  # (..., m, k)
    b: Matrix  # (..., k, n)
    c: Array | None  # broadcasts to (..., m, n)
    destination: Format
    settings: Mapping[str, Any]  # the options of `matmul` that were given, parsed
    quirks: tuple[Fault, ...] = ()  # the outermost first

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def shape(self) -> Shape:
        batch = np.broadcast_shapes(self.a.shape[:-2], self.b.shape[:-2])
        return (*batch, self.a.shape[-2], self.b.shape[-1])

    @cached_property
    def plan(self) -> Matmul:
        return resolve_matmul((self.a.format, self.b.format), self.destination, **self.settings)

    @property
    def kept_bits(self) -> int:
        """The fewest fraction bits that a term or a partial sum keeps."""
        rule = self.plan.rule
        if isinstance(rule, BlockRule):
            return min(rule.fraction_bits, rule.sum_format.fraction_bits)
        return self.plan.accumulator.fraction_bits

    def but(self, **settings: Any) -> Product:
        """None takes a setting away."""
        merged = {name: x for name, x in {**self.settings, **settings}.items() if x is not None}
        return replace(self, settings=merged)

    def as_read(self) -> Product:
        """With the quirks that move operands carried out."""
        product = replace(self, quirks=tuple(x for x in self.quirks if x.compute))
        for quirk in self.quirks:
            product = quirk.misread(product) if quirk.misread else product
        return product

    def dots(self, at: Indices) -> Product:
        """The elements of those flat indices, as a batch of rows times columns."""
        product, shape = self.as_read(), self.shape
        *batch, i, j = np.unravel_index(at, shape)

        def lines(codes: Codes, index: Indices) -> Codes:
            return np.asarray(
                np.broadcast_to(codes, shape[:-2] + codes.shape[-2:])[(*batch, index)]
            )

        a = rearranged(product.a, lambda codes: lines(codes, i)[:, None])
        b = rearranged(product.b, lambda codes: lines(codes.swapaxes(-1, -2), j)[..., None])
        if (c := product.c) is not None:
            c = Array(np.broadcast_to(c.codes, shape)[(*batch, i, j)][:, None, None], c.format)
        return replace(product, a=a, b=b, c=c)

    def between(self, start: int, stop: int) -> Product:
        """Of those steps of K. No block may straddle `start`."""

        def cut(x: Matrix, axis: int) -> Matrix:
            size = x.block_size if isinstance(x, BlockArray) else 1
            steps, blocks = np.arange(start, stop), np.arange(start // size, -(-stop // size))
            return rearranged(x, lambda y: y.take(steps, axis), lambda y: y.take(blocks, axis))

        return replace(self, a=cut(self.a, -1), b=cut(self.b, -2))

    def run(self) -> Array:
        product = self.as_read()
        if not product.quirks:
            operands = product.a, product.b, product.c
            return matmul(*operands, format=self.destination, **self.settings)
        outermost, *inner = product.quirks
        assert outermost.compute is not None
        return outermost.compute(replace(product, quirks=tuple(inner)))

    def enclosure(self, bits: int) -> tuple[Array, Array]:
        """For any unit that keeps so many fraction bits. Quirks are of no account."""
        plan, (fmt, mode) = self.plan, (*self.plan.casts, (None, Rounding.RNE))[0]
        return matmul_enclosure(
            *(self.a, self.b, self.c, self.destination),
            fraction_bits=bits,
            accumulator=plan.accumulator,
            operand_format=fmt,
            operand_rounding=mode,
            rounding=plan.rounding,
            saturate=plan.saturate,
        )

    def __str__(self) -> str:
        """Such as "the exact product" or "the product by h100 (rounding RTZ, k-tail=3)"."""
        unit = str(self.settings.get("accumulation", "exact"))
        words = [
            x.describe(value) if x.metavar is None else f"{x.name.replace('_', ' ')} {value}"
            for x in MATMUL.options
            if x.name != "accumulation" and (value := self.settings.get(x.name)) is not None
        ]
        details = ", ".join([*words, *(quirk.name for quirk in self.quirks)])
        first = "the exact product" if unit == "exact" else f"the product by {unit}"
        return f"{first} ({details})" if details else first


def rearranged(x: Matrix, elements: Change, scales: Change | None = None) -> Matrix:
    """Moves the codes. What belongs to a block is moved by `scales`, or else as the elements."""
    if isinstance(x, Array):
        return Array(elements(x.codes), x.format)
    changes = dict.fromkeys(("scales", *MICRO_SPANS), scales or elements) | {"elements": elements}
    parts = {
        name: Array(np.ascontiguousarray(changes[name](y.codes)), y.format) if y.ndim else y
        for name, y in x.parts.items()
    }
    return BlockArray(format=x.format, axis=x.axis - len(x.shape), block_size=x.block_size, **parts)


def values_of(x: Matrix) -> Floats:
    wide = x.dequantize(FP64) if isinstance(x, BlockArray) else convert(x, FP64)
    return wide.codes.view(np.float64)
