"""A quicker route for the usual MX blocks: finite, not tiny, and of FP32 or BF16.

Dividing such a block by its scale is one subtraction from each code, and what remains is a cast.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tilecast.control import PTO, Rounding
from tilecast.engine import Kernel, Lanes, Port, Signal
from tilecast.formats import BinaryFormat
from tilecast.formats.blocks import Family
from tilecast.formats.catalog import BF16, FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.blocks.quantize import last_significand_kept
from tilecast.kernels.convert import port
from tilecast.kernels.narrowing import narrowing_kernel
from tilecast.plans.blocks import BlockConversion, ScaleRule
from tilecast.plans.conversion import Conversion

UNUSUAL = 0x80  # raised as a flag when some block needs the general kernel after all

_SIGN = 1 << BF16.sign_bit
# The exponent field that a block's top binade moves to. What would then be subnormal is so far
# below any element that it only counts as more than zero.
_TOP = 40


class MxNarrowing(NamedTuple):
    fused: Kernel  # with the ports of the fused `block_kernel`
    scales: Kernel  # from a block's largest magnitude to its scale, and what to subtract
    elements: Kernel  # from the codes and what to subtract, to the elements


@lru_cache(maxsize=CACHED_KERNELS)
def mx_narrowing(request: BlockConversion) -> MxNarrowing | None:
    """Returns the kernels of this route, or None if it cannot serve the request."""
    element, size = request.format.element, request.block_size
    if not (
        request.format.family is Family.MX
        and request.source in (FP32, BF16)
        and request.device is None
        and request.scale_rule is not ScaleRule.ASCEND
        and isinstance(request.rounding, Rounding)
        and isinstance(element, BinaryFormat)
    ):
        return None
    moved = replace(BF16, name="scaled", bias=_TOP - element.max_exponent)
    cast = narrowing_kernel(Conversion(moved, element, request.rounding, True, PTO))
    if cast is None:
        return None
    carry = (1 << BF16.precision) - 1 - last_significand_kept(request, BF16.precision)

    def scale(largest: Lanes) -> tuple[Lanes, Lanes, list[Signal]]:
        top = (largest + carry) >> BF16.fraction_bits
        tiny = Signal.between(UNUSUAL, largest, 1, (_TOP << BF16.fraction_bits) - 1)
        huge = Signal(UNUSUAL, top, BF16.max_code >> BF16.fraction_bits)
        lowering = top.minus_or_zero(_TOP) << BF16.fraction_bits
        return top.minus_or_zero(element.max_exponent), lowering, [tiny, huge]

    def divide(codes: Lanes, lowering: Lanes) -> tuple[Lanes, list[Signal]]:
        magnitude = codes & (_SIGN - 1)
        elements, signals = cast.body((magnitude - lowering).max(magnitude.min(1)) | codes & _SIGN)
        assert isinstance(elements, Lanes) and isinstance(signals, list)
        return elements, signals

    def fused(whole: Lanes) -> tuple[Lanes, Lanes, list[Signal]]:
        codes = _as_bf16(whole)
        scales, lowering, unusual = scale((codes & (_SIGN - 1)).group_max(size))
        elements, signals = divide(codes, lowering)
        return elements, scales, signals + unusual

    source = port(request.source)
    return MxNarrowing(
        Kernel(fused, [source], [Port(8), Port(8, size)], 16),
        Kernel(lambda largest: scale(_as_bf16(largest)), [source], [Port(8), Port(16)], 16),
        Kernel(lambda x, by: divide(_as_bf16(x), by), [source, Port(16)], [Port(8)], 16),
    )


def _as_bf16(codes: Lanes) -> Lanes:
    """With FP32's lower half as a sticky bit, twice as many lanes fit a register."""
    if codes.bits == 16:
        return codes
    return (codes >> 16).resize(16) | codes.resize(16).unsigned_min(1)
