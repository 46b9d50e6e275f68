"""The kernels that quantize MX and HiF4 blocks."""

from functools import lru_cache, partial

from tilecast.control import SpecialRounding
from tilecast.engine import Kernel, Lanes, Port, Series, Steps, fold
from tilecast.formats import BinaryFormat
from tilecast.formats.blocks import MICRO_SPANS, BlockFormat, Family
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.blocks.common import Block, mode_of, mode_ports
from tilecast.kernels.blocks.hif4 import quantize_hif4
from tilecast.kernels.blocks.mx import quantize_mx
from tilecast.kernels.convert import port
from tilecast.plans.blocks import BlockConversion, ScaleRule


def spans_of(fmt: BlockFormat, block_size: int) -> tuple[int, ...]:
    """How many elements share each level of scale."""
    return (block_size, *MICRO_SPANS.values()) if fmt.family is Family.HIF4 else (block_size,)


@lru_cache(maxsize=CACHED_KERNELS)
def block_kernel(request: BlockConversion, fused: bool) -> Kernel:
    """Returns the kernel that quantizes blocks.

    If `fused`, it finds each group's largest magnitude itself, and writes one scale for each group.
    Otherwise it takes those magnitudes after the codes, and writes a scale for each element.
    """
    spans = spans_of(request.format, request.block_size)
    inputs = [port(request.source)] * (1 if fused else 1 + len(spans))
    outputs = [Port(8), *(Port(8, span if fused else 1) for span in spans)]
    body = partial(_quantize_lanes, request=request, given=len(inputs) - 1)
    return Kernel(body, [*inputs, *mode_ports(request)], outputs, _lane_bits(request))


@lru_cache(maxsize=CACHED_KERNELS)
def maxima_kernel(source: BinaryFormat, size: int) -> Kernel:
    def body(codes: Lanes) -> tuple[Lanes, Lanes]:
        return _largest(codes, source, size), codes.like(0)

    return Kernel(body, [port(source)], [port(source, size)], source.bits)


@lru_cache(maxsize=CACHED_KERNELS)
def column_maxima_kernel(source: BinaryFormat) -> Kernel:
    """Finds the maxima of blocks that lie side by side. Each lane steps through one block."""

    def body(block: Series, zero: Lanes) -> tuple[Lanes, ...]:
        return *fold(lambda top, x: (top.max(_largest(x, source, 1)),), (zero,), block), zero

    return Kernel(body, [Steps(source.bits), port(source)], [port(source)], source.bits, unroll=4)


def _largest(codes: Lanes, source: BinaryFormat, size: int) -> Lanes:
    """Returns each group's largest magnitude.

    Magnitudes order as their codes do, with infinity and then NaN on top.
    """
    return (codes & ((1 << source.sign_bit) - 1)).group_max(size)


def _quantize_lanes(
    codes: Lanes, *operands: Lanes, request: BlockConversion, given: int
) -> tuple[Lanes, ...]:
    bits = _lane_bits(request)
    largest = operands[:given] or (_largest(codes, request.source, request.block_size),)
    mode = mode_of(request, operands[given:], bits)
    block = Block(codes.resize(bits), tuple(x.resize(bits) for x in largest), mode)
    steps = quantize_hif4 if request.format.family is Family.HIF4 else quantize_mx
    elements, scales, flags = steps(block, request)
    return (elements, *scales, flags)


def _lane_bits(request: BlockConversion) -> int:
    narrow = (
        request.format.family is Family.MX
        and request.scale_rule is not ScaleRule.ASCEND
        and request.rounding is not SpecialRounding.STOCHASTIC
    )
    return max(request.source.bits, 16 if narrow else 32)
