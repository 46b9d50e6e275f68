"""The fixpipe's kernel: shift, ReLU, scale, and the cast with its offset.

Source: hicann/asc-devkit, its pages on quantizing on the way out of L0C, and on boundary values.
The two roundings and the two clamps are those of its example fixpipe_l0c2gm.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

from tilecast.control import Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats import BinaryFormat, IntegerFormat
from tilecast.formats.catalog import FP32, HIF8, S8, S16, S32, U8
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.ascend.routine import apply_on_cpu, cast_on_cpu, cpu_route
from tilecast.kernels.convert import convert_lanes, port
from tilecast.kernels.core.arithmetic import multiply
from tilecast.kernels.core.integers import pack_integer
from tilecast.kernels.core.number import OVERFLOW, unpack, unpack_integer
from tilecast.kernels.core.rounding import round_off
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.fixpipe import Fixpipe
from tilecast.plans.ascend.routine import Instruction, device_cast
from tilecast.plans.conversion import Conversion

# Ascend's 64-bit quantization word: its fields, and packing it.


UNUSED_BITS = 13  # below the multiplier, which is FP32 cut to 19 bits
MULTIPLIER_MASK = 0xFFFFE000
SHIFT_POSITION = 32
SHIFT_ENABLE_POSITION = 36
OFFSET_POSITION = 37
OFFSET_FORMAT = IntegerFormat("S9", None, 9, signed=True)
SIGNED_POSITION = 46

_SIGN = 0x80000000
_EXPONENT = 0x7F800000


@cache
def packing_kernel(round_mode: int | None) -> Kernel:
    """From FP32 scales and offsets to words. None is V1, which has no round mode."""

    def body(scale: Lanes, offset: Lanes) -> tuple[Lanes, Lanes]:
        mode = Rounding.RNA if round_mode is None else Rounding.RNE
        field, _ = pack_integer(unpack(offset, FP32, 32), OFFSET_FORMAT, mode, saturate=True)
        if round_mode is not None:
            scale = _rounded(scale) if round_mode else scale & MULTIPLIER_MASK
        word = scale.resize(64) | field.resize(64) << OFFSET_POSITION | 1 << SIGNED_POSITION
        return word, scale.like(0)

    return Kernel(body, [Port(32)] * 2, [Port(64)])


def _rounded(scale: Lanes) -> Lanes:
    kept, lost = (scale & _SIGN - 1).shift_out(UNUSED_BITS)
    exponent = scale & _EXPONENT
    finite = round_off(kept, lost, scale < 0, Rounding.RNE)
    magnitude = where(exponent == 0, 0, where(exponent == _EXPONENT, kept, finite))
    return scale & _SIGN | magnitude << UNUSED_BITS


_INFINITY = FP32.max_code + 1
_MAGNITUDE = 0x7FFFFFFF


class _Steps(NamedTuple):
    cast: Callable[[Lanes, Conversion], tuple[Lanes, Lanes]]
    multiply: Callable[[Lanes, Lanes], tuple[Lanes, Lanes]]


_IN_INTEGERS = _Steps(convert_lanes, lambda a, b: multiply(a, b, FP32))
_ON_CPU = _Steps(cast_on_cpu, partial(apply_on_cpu, Instruction.MULTIPLY))


@lru_cache(maxsize=CACHED_KERNELS)
def fixpipe_kernel(plan: Fixpipe) -> Kernel:
    """Takes accumulators and 64-bit words."""
    source, fmt = plan.source, plan.destination

    def body(acc: Lanes, word: Lanes, steps: _Steps = _IN_INTEGERS) -> tuple[Lanes, Lanes]:
        fields, flags = (word >> SHIFT_POSITION).resize(32), acc.like(0)
        multiplier = word.resize(32) & MULTIPLIER_MASK
        if plan.relu:
            cut = acc < 0 if source == S32 else (acc < 0) & (acc & _MAGNITUDE <= _INFINITY)
            acc, multiplier = where(cut, 0, acc), where(cut, 0, multiplier)
        if fmt == source and not plan.has_words:
            return acc, flags
        if source == S32 and plan.device is Device.A2_A3:
            acc, flags = _shifted(acc, fields, always=fmt == S16)
        if fmt == S16:
            return acc, flags
        if source == S32:
            acc, raised = steps.cast(acc, device_cast(S32, FP32))
            flags |= raised
        if plan.has_words:
            acc, raised = steps.multiply(acc, multiplier)
            flags |= raised
        if fmt.is_integer:
            result, raised = _to_byte(acc, fields, steps)
        else:
            result, raised = _to_float(acc, plan, steps)
        return result, flags | raised

    route = cpu_route(partial(body, steps=_ON_CPU)) if plan.has_words and fmt != S16 else None
    return Kernel(body, [Port(32), Port(64)], [port(fmt)], float_route=route)


def _field(fields: Lanes, position: int) -> Lanes:
    return fields >> position - SHIFT_POSITION


def _shifted(acc: Lanes, fields: Lanes, always: bool) -> tuple[Lanes, Lanes]:
    enabled = (_field(fields, SHIFT_ENABLE_POSITION) | always) & 1 != 0
    shifted = acc.shift_right_signed((fields & 0xF) + 1)
    clamped = shifted.clamp(S16.min, S16.max)
    return where(enabled, clamped, acc), where(enabled & (clamped != shifted), OVERFLOW, 0)


def _to_byte(product: Lanes, fields: Lanes, steps: _Steps) -> tuple[Lanes, Lanes]:
    """Rounds, adds the offset and clamps. The word, not the result's type, chooses S8 or U8."""
    nine_bits = OFFSET_FORMAT
    whole, flags = steps.cast(product, device_cast(FP32, nine_bits))
    offset = _field(fields, OFFSET_POSITION)
    total = unpack_integer(whole, nine_bits, 32) + unpack_integer(offset, nine_bits, 32)
    signed = _field(fields, SIGNED_POSITION) & 1 != 0
    clamped = total.clamp(where(signed, S8.min, U8.min), where(signed, S8.max, U8.max))
    return clamped, flags | where(clamped != total, OVERFLOW, 0)


def _to_float(product: Lanes, plan: Fixpipe, steps: _Steps) -> tuple[Lanes, Lanes]:
    fmt, is_nan = plan.destination, product & _MAGNITUDE > _INFINITY
    result, flags = product, product.like(0)
    if fmt != FP32:  # HiF8 overflows to infinity even when saturating
        cast = device_cast(FP32, fmt, saturate=plan.saturate and fmt != HIF8)
        result, flags = steps.cast(product, cast)
    if plan.saturate and fmt != FP32:
        return where(is_nan, 0, result), flags
    if isinstance(fmt, BinaryFormat):
        return where(is_nan, (1 << fmt.sign_bit) - 1, result), flags
    return result, flags
