"""One block quantization with its input, settings and quirks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import PTO, SpecialRounding
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.blocks import MICRO_SPANS, BlockFormat, Family
from tilecast.formats.catalog import BF16, E4M3, FP32, FP64
from tilecast.golden.blocks.elements import element_casebook
from tilecast.golden.blocks.scales import scale_casebook
from tilecast.golden.elements import is_nan
from tilecast.golden.job import Job, run
from tilecast.golden.operations.faults import RNE, RTO, flushed, number, rounded
from tilecast.golden.operations.quirks import plain_quirk, with_quirks
from tilecast.golden.request import Request
from tilecast.ops.arithmetic import divide, multiply
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking, get_axis
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.creation import asarray
from tilecast.plans.ascend.blocks import blocks_on_device
from tilecast.plans.blocks import BlockConversion, ScaleRule, resolve_block_conversion

OF_SCALES = "scales:"  # starts the name of a quirk of the scales
FLUSH, STORED_ONLY = "flush-inputs", "stored-scale-only"
# The quirks that lie before both jobs, or between them.
HABITS = {
    FLUSH: "subnormal inputs are flushed to zero",
    STORED_ONLY: "the scales' quirks reach only the stored scales, and not the elements",
    "nan-scale-as-number": "under the scale FF, elements are divided by 2^128",
    "lowest-scale-doubled": "under the scale 00, elements are divided by 2^-126",
    "lowest-scale-zero": "under the scale 00, elements are multiplied by zero",
}
_OPTIONS = ("rounding", "axis", "block_size", "scale_rule", "tensor_scale", "device")
_IMPLIED = (("operation", "convert"), ("saturate", True))


@dataclass(frozen=True, eq=False)
class BlockJob:
    x: Array
    format: BlockFormat
    settings: Mapping[str, Any]  # as they were given
    quirks: tuple[str, ...]

    @classmethod
    def of(cls, x: Array, fmt: BlockFormat, asked: Request, more: Iterable[str] = ()) -> BlockJob:
        """`more` names the settings that the caller takes care of."""
        for name, value in {**asked.settings, "operation": asked.operation or "convert"}.items():
            if name not in (*_OPTIONS, *more) and (name, value) not in _IMPLIED:
                raise ArgumentError(f"{fmt} takes {', '.join(_OPTIONS)}, but not {name}")
        settings = {name: value for name, value in asked.settings.items() if name in _OPTIONS}
        return cls(x, fmt, settings, tuple(map(plain_quirk, asked.quirks)))

    def but(self, *quirks: str, **settings: Any) -> BlockJob:
        return BlockJob(self.x, self.format, {**self.settings, **settings}, (*self.quirks, *quirks))

    @cached_property
    def request(self) -> BlockConversion:
        given = (self.settings.get(name) for name in ("block_size", "scale_rule", "rounding"))
        request = resolve_block_conversion(self.x.format, self.format, *given)
        if request.rounding is SpecialRounding.STOCHASTIC:
            raise ArgumentError("stochastic rounding has no one golden; use another mode")
        return blocks_on_device(request, self.x.format, self.settings.get("device"))

    @cached_property
    def blocking(self) -> Blocking:
        axis = get_axis(self.settings.get("axis", -1), self.x.shape)
        return Blocking(self.x.shape, axis, self.request.block_size)

    @property
    def habits(self) -> list[str]:
        """Those that the format can have."""
        return list(HABITS) if self.format.family is Family.MX else [FLUSH, STORED_ONLY]

    @cached_property
    def sound(self) -> BlockArray:
        """The result with no quirk."""
        scale = self.settings.get("tensor_scale")
        return quantize_blocks(self.x, self.request, self.blocking.axis, None, scale)

    def run(self) -> BlockArray:
        if not self.quirks:
            return self.sound
        scales = run(self.scale_job())
        elements, micro = self.element_job(scales.codes)
        parts = {**self.sound.parts, "elements": run(elements), "scales": scales, **micro}
        axis, size = self.blocking.axis, self.blocking.block_size
        return BlockArray(format=self.format, axis=axis, block_size=size, **parts)

    def scale_job(self) -> Job:
        shared = self.sound.tensor_scale
        book = scale_casebook(self.request, None if shared is None else shared.item())
        job = Job(book, (), self.format.scale, {"scale_rule": self.request.scale_rule})
        rows = self._grouped(self._read.codes, self.blocking.block_size)
        names = [x.removeprefix(OF_SCALES) for x in self.quirks if x.startswith(OF_SCALES)]
        return with_quirks(job.reducing(Array(rows, self._read.format)), names)

    def element_job(self, stored: Codes) -> tuple[Job, dict[str, Array]]:
        """Beside these scales. With it come HiF4's further parts."""
        if STORED_ONLY in self.quirks:
            others = tuple(x for x in self.quirks if not x.startswith(OF_SCALES))
            stored = run(BlockJob(self.x, self.format, self.settings, others).scale_job()).codes
        scaled, micro = self._scaled(Array(stored, self.format.scale))
        request, element = self.request, self.format.element
        void = 0 if request.device is None else 0x7F if element == E4M3 else 7
        settings = {"rounding": request.rounding, "saturate": True, "profile": PTO}
        job = Job(element_casebook(void, request.device is None), (scaled,), element, settings)
        names = [x for x in self.quirks if x not in self.habits and not x.startswith(OF_SCALES)]
        return with_quirks(job, names), micro

    def __str__(self) -> str:
        request = self.request
        words = [f"blocks of {request.block_size}", f"scale rule {request.scale_rule}"]
        words += [*["on the 950"] * bool(request.device), *self.quirks]
        return f"{request.rounding} ({', '.join(words)})"

    @cached_property
    def _read(self) -> Array:
        source = self.request.source
        x = flushed(self.x) if FLUSH in self.quirks else self.x
        return rounded(source, x, RTO if source == FP64 else RNE)

    def _grouped(self, values: Any, span: int) -> Any:
        """With a last axis for the elements of each group. Zeros fill a short one."""
        axis, length = self.blocking.axis, self.x.shape[self.blocking.axis]
        lines, span = np.moveaxis(values, axis, -1), min(span, length)
        lines = np.pad(lines, [(0, 0)] * (lines.ndim - 1) + [(0, -length % span)])
        return np.moveaxis(lines.reshape(*lines.shape[:-1], -1, span), -2, axis)

    def _spread(self, values: Any, span: int) -> Any:
        axis = self.blocking.axis
        return values.take(np.arange(self.x.shape[axis]) // span, axis)

    def _scaled(self, scales: Array) -> tuple[Array, dict[str, Array]]:
        """In FP32. What is inexact there is rounded to odd, and so still rounds as it would."""
        family, rule = self.format.family, self.request.scale_rule
        multipliers = self._spread(self._multipliers(scales).codes, self.blocking.block_size)
        exact = multiply(rounded(FP64, self._read), Array(multipliers, FP64), rounding=RTO)
        odd = rounded(FP32, exact, RTO)
        if family is Family.MX:
            return odd, {}
        near = rounded(FP32, rounded(BF16 if rule is ScaleRule.PTO else FP32, exact)).codes
        # A product does not underflow.
        products = Array(np.where(odd.codes & 0x7F000000, near, odd.codes), FP32)
        return (products, {}) if family is Family.NVFP4 else self._halved(products)

    def _multipliers(self, scales: Array) -> Array:
        fmt, one = self.format, number(1, FP32)
        if fmt.family is Family.HIF4:
            return rounded(FP64, rounded(BF16, divide(one, rounded(FP32, scales))))
        if (shared := self.sound.tensor_scale) is not None:
            return rounded(FP64, divide(divide(one, shared), rounded(FP32, scales)))
        codes = np.maximum(scales.codes.astype(np.intc), "lowest-scale-doubled" in self.quirks)
        powers = np.ldexp(1.0, 127 - codes - fmt.element_exponent)
        if "lowest-scale-zero" in self.quirks:
            powers[scales.codes == 0] = 0
        if "nan-scale-as-number" not in self.quirks:
            powers[is_nan(scales.codes, scales.format)] = np.nan
        return asarray(powers)

    def _halved(self, products: Array) -> tuple[Array, dict[str, Array]]:
        """HiF4 halves each 8 elements of which one reaches 4, and then each 4 that reach 2."""
        values, micro = rounded(FP64, products).to_numpy(), {}
        for name, span in MICRO_SPANS.items():
            bits = np.abs(self._grouped(values, span)).max(-1) >= span // 2
            values = np.ldexp(values, -self._spread(bits, span).astype(np.intc))
            words = self.blocking.pack_bits(bits.astype(np.uint8), span)
            micro[name] = Array(words, self.format.part_formats[name])
        return rounded(FP32, asarray(values), RTO), micro
