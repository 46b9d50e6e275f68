"""The step of the fixpipe, which shifts, scales, rounds and clamps an accumulator."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import FloatFormat, Format
from tilecast.formats.catalog import FP32, FP64, HIF8, S8, S16, S32, U8
from tilecast.kernels.ascend.fixpipe import MULTIPLIER_MASK
from tilecast.ops.arithmetic import add, multiply
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.plans.ascend.device import Device
from tilecast.program.elements import RNE, RTO, Mask, is_nan, is_negative, is_tie, rounded
from tilecast.program.elementwise import Elementwise

ONE = 0x3F800000
# The bit at which each field of a word starts.
SHIFT, SHIFT_ON, OFFSET, SIGNED = 32, 36, 37, 46


class Fixpipe(Elementwise):
    """It has two settings that the hardware lacks, and that only a cause can change.

    `rounding` is the mode of the last rounding, and `variants` names the stages that are done in
    another way. With either, the stages are computed one by one.
    """

    @staticmethod
    def hidden_settings(destination: Format) -> dict[str, Any]:
        return {"rounding": Rounding.RNA if destination == HIF8 else RNE, "variants": frozenset()}

    @property
    def roles(self) -> tuple[str, ...]:
        return ("accumulator",)

    @property
    def is_scaled(self) -> bool:
        """Whether the result goes through floats. An S16 or S32 result is only shifted."""
        return self.destination not in (S16, S32)

    @property
    def gives_bytes(self) -> bool:
        return self.destination in (S8, U8)

    @property
    def rounds(self) -> bool:
        return self.is_scaled and self.destination != FP32

    def offsets(self, bits: int = 9) -> Any:
        half = 1 << bits - 1
        return (self._field(OFFSET, bits) ^ half) - half

    def scales(self, mask: int = MULTIPLIER_MASK) -> Array:
        has_scale = self["has_words"] and self.destination != S16
        return Array(np.asarray(self._field(0, 32) & mask if has_scale else ONE, np.uint32), FP32)

    def shifts(self) -> Any:
        """By how many bits each accumulator is shifted, which may be 0."""
        may_shift = self["has_words"] and self.source == S32 and self["device"] is Device.A2_A3
        is_on = (self._field(SHIFT_ON, 1) | (self.destination == S16)) * may_shift
        return is_on * (self._field(SHIFT, 4) + 1)

    def _field(self, start: int, bits: int) -> Any:
        words = self["words"].codes
        return np.asarray(words >> np.uint64(start)).astype(np.int64) & (1 << bits) - 1

    def compute(self) -> Array:
        if all(self[name] == x for name, x in self.hidden_settings(self.destination).items()):
            return super().compute()
        return self.finish(self._scaled())

    def exact(self) -> Array:
        if not self.gives_bytes:
            return self._scaled()
        return add(self._scaled(), asarray(np.asarray(self.offsets(), np.float64)), rounding=RTO)

    def is_tie(self) -> Mask:
        return is_tie(self._scaled(), self.destination)

    def may_pass_through(self, hop: Format) -> bool:
        return self.is_scaled and hop not in (FP32, self.destination)

    def held_in(self, hop: Format) -> Array:
        return rounded(hop, self._scaled())

    def _scaled(self) -> Array:
        """What is rounded to the result's type, in FP64."""
        x, shifts, variants = self.x, self.shifts(), self["variants"]
        has_relu = self["relu"] and "relu-last" not in variants
        is_cut = is_negative(x) & ~is_nan(x.codes, x.format) & has_relu
        if np.any(shifts):
            counts = shifts - (shifts > 0) * ("shift-one-less" in variants)
            shifted = np.where(shifts, np.clip(x.to_numpy() >> counts, -32768, 32767), x.to_numpy())
            x = asarray(shifted.astype(np.int32))
        if not ("one-rounding" in variants or self.destination == S16):
            x = rounded(FP32, x)
        scales = self.scales(0xFFFFFFFF if "whole-scale" in variants else MULTIPLIER_MASK)
        product = multiply(rounded(FP64, x), rounded(FP64, scales), rounding=RTO)
        if "one-rounding" not in variants:
            product = rounded(FP64, rounded(FP32, product))
        return Array(np.where(is_cut, np.uint64(0), product.codes), FP64)

    def finish(self, value: Array) -> Array:
        value, fmt, variants = rounded(FP64, value), self.destination, self["variants"]
        has_late_relu = self["relu"] and "relu-last" in variants
        if isinstance(fmt, FloatFormat):
            saturates = (self["saturate"] or self.source == S32) and fmt not in (FP32, HIF8)
            codes = convert(value, fmt, rounding=self.rounding, saturate=saturates).codes
            codes = np.where(is_negative(value) & has_late_relu, codes.dtype.type(0), codes)
            return Array(np.where(is_nan(value.codes, FP64), super().compute().codes, codes), fmt)

        offsets = self.offsets(8 if "8-bit-offset" in variants else 9) * (fmt != S16)
        if variants & {"offset-before-rounding", "one-rounding"}:
            total = add(value, asarray(np.asarray(offsets, np.float64)), rounding=RTO)
            total = total if "one-rounding" in variants else rounded(FP32, total)
            whole = np.where(is_nan(total.codes, total.format), offsets, self._whole(total))
        else:
            reach = 128 if "clamp-before-offset" in variants else 256 if fmt != S16 else 32768
            whole = np.clip(self._whole(value), -reach, reach - 1) + offsets
        whole = np.maximum(whole, 0) if has_late_relu else whole
        if fmt != S16 and "wraps" not in variants:
            lowest = -128 * self._field(SIGNED, 1)
            whole = np.clip(whole, lowest, lowest + 255)
        return Array(np.asarray(whole).astype(fmt.code_dtype), fmt)

    def _whole(self, value: Array) -> Any:
        whole = convert(value, S32, rounding=self.rounding, saturate=True)
        return whole.to_numpy().astype(np.int64)
