"""The step of a matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import MICRO_SPANS
from tilecast.formats.catalog import FP64
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.matmul.api import MATMUL, matmul, matmul_enclosure
from tilecast.placement.shapes import Shape
from tilecast.plans.accumulation import Ideal
from tilecast.plans.matmul import BlockRule, Matmul, resolve_matmul
from tilecast.program.calls import Call
from tilecast.program.devices import RECORDS
from tilecast.program.elements import RNE, RTO, Indices, Mask, is_tie
from tilecast.program.steps import following, row_numbers, with_details

Matrix = Array | BlockArray  # any blocks lie along K
Floats = NDArray[np.float64]
Change = Callable[[Codes], Codes]


class Product(Call):
    """Its inputs are a (..., m, k), b (..., k, n), and perhaps c, which broadcasts to the result.

    `select` keeps the matrices whole and only notes the places, since a cause may misread them.
    """

    @classmethod
    def of(
        cls, inputs: Sequence[Matrix | None], destination: Format, given: Mapping[str, Any]
    ) -> Product:
        settings = {x.name: x.parse(given.get(x.name, x.default)) for x in MATMUL.options}
        operands = tuple(x for x in inputs if x is not None)
        return cls(operands, destination, settings, records=RECORDS["matmul"])

    @property
    def a(self) -> Matrix:
        return self.x

    @property
    def b(self) -> Matrix:
        b: Matrix = self.inputs[1]
        return b

    @property
    def c(self) -> Array | None:
        return self.inputs[2] if self.inputs[2:] else None

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def length(self) -> int:
        """How many terms each element has."""
        return self.k

    @property
    def whole_shape(self) -> Shape:
        batch = np.broadcast_shapes(self.a.shape[:-2], self.b.shape[:-2])
        return (*batch, self.a.shape[-2], self.b.shape[-1])

    @property
    def shape(self) -> Shape:
        return self.whole_shape if self.places is None else self.places.shape

    @property
    def roles(self) -> tuple[str, ...]:
        return ()

    @property
    def element_inputs(self) -> tuple[Array, ...]:
        return ()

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

    def compute(self) -> Array:
        at = self.places
        if at is not None and 2 * at.size < math.prod(self.whole_shape):
            return self.dots(at).compute().reshape(-1)
        result = matmul(self.a, self.b, self.c, format=self.destination, **self.settings)
        return result if at is None else Array(result.codes.reshape(-1)[at], result.format)

    def select(self, at: Indices | slice) -> Product:
        places = np.arange(self.size) if self.places is None else self.places
        return replace(self, places=places[at])

    def dots(self, at: Indices) -> Product:
        """The elements with these flat indices, as a batch of rows times columns."""
        shape = self.whole_shape
        *batch, i, j = np.unravel_index(at, shape)

        def lines(codes: Codes, index: Indices) -> Codes:
            matrices = np.broadcast_to(codes, shape[:-2] + codes.shape[-2:])
            return np.asarray(matrices[(*batch, index)])

        inputs = [
            rearranged(self.a, lambda codes: lines(codes, i)[:, None]),
            rearranged(self.b, lambda codes: lines(codes.swapaxes(-1, -2), j)[..., None]),
        ]
        if (c := self.c) is not None:
            starts = np.broadcast_to(c.codes, shape)[(*batch, i, j)]
            inputs.append(Array(starts[:, None, None], c.format))
        return replace(self, inputs=tuple(inputs), places=None)

    def with_matrices(self, a: Matrix, b: Matrix) -> Product:
        return replace(self, inputs=(a, b, *self.inputs[2:]))

    def with_operands(self, change: Callable[[Array], Array]) -> Product:
        """Changes the elements of a and b, but not their scales, and not c."""

        def changed(x: Matrix) -> Matrix:
            fmt = x.format if isinstance(x, Array) else x.format.element
            return rearranged(x, lambda codes: change(Array(codes, fmt)).codes, np.asarray)

        return self.with_matrices(changed(self.a), changed(self.b))

    def without_c(self) -> Product:
        return replace(self, inputs=self.inputs[:2])

    def between(self, start: int, stop: int) -> Product:
        """The sums of only these products along K. No block may straddle `start`."""

        def cut(x: Matrix, axis: int) -> Matrix:
            size = x.block_size if isinstance(x, BlockArray) else 1
            terms, blocks = np.arange(start, stop), np.arange(start // size, -(-stop // size))
            return rearranged(x, lambda y: y.take(terms, axis), lambda y: y.take(blocks, axis))

        return self.with_matrices(cut(self.a, -1), cut(self.b, -2))

    def longer_by(self, count: int) -> Product:
        """With more products in each sum, or fewer.

        The further ones come from what follows each row of a, and each column of b if that is
        stored by columns, as the weights of a linear layer are.
        """
        if count <= 0:
            return self.between(0, self.k + count)
        a, b = (
            Array(np.concatenate([own, following(rows, numbers, self.k, count)], -1), x.format)
            for x, own, rows, numbers in self._lines()
        )
        return self.with_matrices(a, Array(b.codes.swapaxes(-1, -2), b.format))

    def reach(self) -> Indices:
        """For each selected element, how many products could follow before an operand ends."""
        a, b = (
            rows.size - numbers * rows.shape[-1] - self.k for *_, rows, numbers in self._lines()
        )
        return np.asarray(np.minimum(a[..., None], b[..., None, :]).reshape(-1)[self.places])

    def _lines(self) -> Iterator[tuple[Array, Codes, Codes, Indices]]:
        """Each operand, its lines along K, those that are stored, and their numbers among those."""
        for x, stored, axis in zip(self.inputs, self.stored or self.inputs, (-1, -2), strict=False):
            own, rows = (np.swapaxes(each.codes, axis, -1) for each in (x, stored))
            yield x, own, rows, row_numbers(rows.shape, own.shape)

    def terms(self) -> tuple[Floats, Floats]:
        """A row of products for each selected element, and the values that the sums start from."""
        assert self.places is not None
        dots = self.dots(self.places)
        a, b = (values_of(x).reshape(self.size, -1) for x in (dots.a, dots.b))
        with np.errstate(all="ignore"):
            return a * b, np.zeros(self.size) if dots.c is None else values_of(dots.c).ravel()

    def summed_exactly(self) -> Product:
        return self.but(accumulation=Ideal.EXACT, accumulator=None)

    def exact(self) -> Array:
        """What the accumulator holds at the end."""
        return self.without_quirks().held_in(FP64, RTO)

    def is_tie(self) -> Mask:
        return is_tie(self.exact(), self.destination)

    def may_pass_through(self, hop: Format) -> bool:
        return hop != self.destination

    def held_in(self, hop: Format, rounding: Any = RNE) -> Array:
        accumulator = None if self.plan.rule is Ideal.EXACT else self.plan.accumulator
        return self.but(
            None, hop, accumulator=accumulator, rounding=rounding, saturate=False
        ).result

    def enclosure(self, bits: int) -> tuple[Array, Array]:
        """The bounds of the result on any unit that keeps so many fraction bits."""
        if (at := self.places) is not None:
            is_few = 2 * at.size < math.prod(self.whole_shape)
            ends = (self.dots(at) if is_few else replace(self, places=None)).enclosure(bits)
            lower, upper = (x.reshape(-1)[slice(None) if is_few else at] for x in ends)
            return lower, upper
        plan, (fmt, mode) = self.plan, (*self.plan.casts, (None, RNE))[0]
        return matmul_enclosure(
            *(self.a, self.b, self.c, self.destination),
            fraction_bits=bits,
            accumulator=plan.accumulator,
            operand_format=fmt,
            operand_rounding=mode,
            rounding=plan.rounding,
            saturate=plan.saturate,
        )

    @property
    def stated(self) -> dict[str, Any]:
        sources = dict.fromkeys(str(x.format).lower() for x in (self.a, self.b))
        return super().stated | {"from": ",".join(sources)}

    def __str__(self) -> str:
        """Such as "the exact product" or "the product by h100 (rounding RTZ, k-tail=3)"."""
        words = [
            f"{x.name.replace('_', ' ')} {self[x.name]}" if x.metavar else x.describe(self[x.name])
            for x in MATMUL.options
            if x.name != "accumulation" and self.needs(x.name)
        ]
        unit = self["accumulation"]
        subject = "the exact product" if unit is Ideal.EXACT else f"the product by {unit}"
        return with_details(subject, [*words, *(quirk.name for quirk in self.quirks)])


def rearranged(x: Matrix, elements: Change, scales: Change | None = None) -> Matrix:
    """Moves the codes. What belongs to a block is moved by `scales`, or else by `elements`."""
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
