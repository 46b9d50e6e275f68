"""The kernels that quantize blocks."""

from functools import lru_cache, partial

from tilecast.block_conversion import BlockConversion, ScaleRule
from tilecast.control import SpecialRounding
from tilecast.engine import Kernel, Lanes, Port
from tilecast.formats.blocks import MICRO_SPANS, BlockFormat, Family
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.blocks.common import Block
from tilecast.kernels.blocks.hif4 import quantize_hif4
from tilecast.kernels.blocks.mx import quantize_mx
from tilecast.kernels.blocks.nvfp4 import quantize_nvfp4
from tilecast.kernels.convert import port
from tilecast.kernels.rounding import Mode
from tilecast.kernels.stochastic import RANDOM_PORTS, random_threshold

_STEPS = {Family.MX: quantize_mx, Family.NVFP4: quantize_nvfp4, Family.HIF4: quantize_hif4}


def spans_of(fmt: BlockFormat, block_size: int) -> tuple[int, ...]:
    """How many elements share each level of scale."""
    return (block_size, *MICRO_SPANS.values()) if fmt.family is Family.HIF4 else (block_size,)


@lru_cache(maxsize=CACHED_KERNELS)
def block_kernel(request: BlockConversion, fused: bool) -> Kernel:
    """A fused kernel finds each group's largest magnitude, and writes a scale for each group.

    The other takes those magnitudes after the codes, and writes a scale for each element. Then
    come the family's constants, and for stochastic rounding the seed and the index.
    """
    spans = spans_of(request.format, request.block_size)
    inputs = [port(request.source)] * (1 if fused else 1 + len(spans))
    inputs += [Port(32)] * 2 * (request.format.family is Family.NVFP4)
    inputs += RANDOM_PORTS * (request.rounding is SpecialRounding.STOCHASTIC)
    outputs = [Port(8), *(Port(8, span if fused else 1) for span in spans)]
    body = partial(_quantize_lanes, request=request, fused=fused)
    return Kernel(body, inputs, outputs, _lane_bits(request))


def _quantize_lanes(
    codes: Lanes, *operands: Lanes, request: BlockConversion, fused: bool
) -> tuple[Lanes, ...]:
    bits, spans = _lane_bits(request), spans_of(request.format, request.block_size)
    if fused:
        magnitude = codes & ((1 << request.source.sign_bit) - 1)
        largest = tuple(magnitude.group_max(span) for span in spans)
    else:
        largest, operands = operands[: len(spans)], operands[len(spans) :]
    mode: Mode
    if isinstance(request.rounding, SpecialRounding):
        mode, operands = random_threshold(operands[-2], operands[-1], bits), operands[:-2]
    else:
        mode = request.rounding
    block = Block(codes.resize(bits), tuple(x.resize(bits) for x in largest), mode, operands)
    elements, scales, flags = _STEPS[request.format.family](block, request)
    return (elements, *scales, flags)


def _lane_bits(request: BlockConversion) -> int:
    narrow = (
        request.format.family is Family.MX
        and request.scale_rule is not ScaleRule.ASCEND
        and request.rounding is not SpecialRounding.STOCHASTIC
    )
    return max(request.source.bits, 16 if narrow else 32)
