"""NVFP4, step by step in FP32 as torchao and NVIDIA's kernels compute it."""

from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats.catalog import E2M1X2, E4M3, FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.blocks.common import (
    constant,
    finite,
    is_special,
    mode_of,
    mode_ports,
    pack_element,
    rounded,
)
from tilecast.kernels.convert import port
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.unrounded import product, ratio
from tilecast.plans.blocks import BlockConversion, ScaleRule


@lru_cache(maxsize=CACHED_KERNELS)
def scale_kernel(request: BlockConversion) -> Kernel:
    """Has a lane for each block, since its three divisions are too slow for each element.

    Takes its largest magnitude and the tensor scale. Gives its scale, and the FP32 multiplier of
    its elements, which is 0 if the scale is NaN.
    """
    body = partial(_scale_lanes, request=request)
    return Kernel(body, [port(request.source), Port(32)], [Port(8), Port(32)])


@lru_cache(maxsize=CACHED_KERNELS)
def element_kernel(request: BlockConversion, fused: bool) -> Kernel:
    multipliers = Port(32, request.block_size if fused else 1)
    inputs = [port(request.source), multipliers, *mode_ports(request)]
    return Kernel(partial(_element_lanes, request=request), inputs, [Port(8)])


def _scale_lanes(largest: Lanes, tensor_code: Lanes, request: BlockConversion) -> tuple[Lanes, ...]:
    largest, tensor_scale = largest.resize(32), _normal(tensor_code)
    one, six = (constant(Fraction(value), 2, largest) for value in (1, 6))
    wanted = _over(_over(finite(largest, request.source), six), tensor_scale)
    mode = Rounding.RTP if request.scale_rule is ScaleRule.CEIL else Rounding.RNE
    scale = pack_float(wanted, E4M3, mode, saturate=True)[0].max(E4M3.normal_rank)
    multiplier = _over(_over(one, tensor_scale), finite(scale, E4M3))
    is_nan = is_special(largest, request.source)
    return (
        where(is_nan, 0x7F, scale),
        where(is_nan, 0, pack_float(multiplier, FP32, Rounding.RNE)[0]),
        largest.like(0),
    )


def _element_lanes(
    codes: Lanes, multiplier: Lanes, *random: Lanes, request: BlockConversion
) -> tuple[Lanes, Lanes]:
    scaled = product(finite(codes.resize(32), request.source), _normal(multiplier))
    mode = mode_of(request, random, 32)
    elements, flags = pack_element(rounded(scaled, FP32.precision), E2M1X2, mode)
    return where(multiplier == 0, 0, elements), where(multiplier == 0, Flags.NV, flags)


def _over(a: Number, b: Number) -> Number:
    return rounded(ratio(a, b, FP32.precision), FP32.precision)


def _normal(codes: Lanes) -> Number:
    """Unpacks positive FP32 codes, which the allowed range of tensor scales keeps normal."""
    return replace(finite(codes, FP32), negative=codes.never, is_normalized=True)
