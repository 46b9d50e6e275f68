"""The kernel that multiplies elements by their scales."""

from functools import lru_cache, partial

from tilecast.control import Rounding
from tilecast.engine import Kernel, Lanes, Port
from tilecast.formats import FloatFormat
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.catalog import FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.unpack import unpack
from tilecast.kernels.core.unrounded import product
from tilecast.plans.conversion import Conversion


@lru_cache(maxsize=CACHED_KERNELS)
def dequantize_kernel(fmt: BlockFormat, conversion: Conversion, spans: tuple[int, ...]) -> Kernel:
    """Takes the elements, a scale for each of `spans`, and NVFP4's tensor scale."""
    inputs = [Port(8), *(Port(8, span) for span in spans)]
    if fmt.family is Family.NVFP4:
        inputs.append(Port(32))
    body = partial(_dequantize_lanes, fmt=fmt, conversion=conversion)
    return Kernel(body, inputs, [port(conversion.destination)], _lane_bits(conversion))


def _dequantize_lanes(
    elements: Lanes, scales: Lanes, *more: Lanes, fmt: BlockFormat, conversion: Conversion
) -> tuple[Lanes, Lanes]:
    scale = unpack(scales, fmt.scale, 32)
    if fmt.family is Family.NVFP4:
        combined = product(unpack(more[0], FP32, 32), scale)
        scale = unpack(pack_float(combined, FP32, Rounding.RNE)[0], FP32, 32)
    elif fmt.family is Family.HIF4:
        scale = scale.scaled((more[0] + more[1]).resize(32), 0, 2)
    elif power := fmt.element_exponent:
        scale = scale.scaled(scale.exponent.like(power), power, power)
    value = product(unpack(elements, fmt.element, 32), scale).resized(_lane_bits(conversion))
    destination, mode = conversion.destination, conversion.rounding
    assert isinstance(destination, FloatFormat) and isinstance(mode, Rounding)
    return pack_float(value, destination, mode, conversion.saturate, conversion.profile)


def _lane_bits(conversion: Conversion) -> int:
    destination = conversion.destination
    assert isinstance(destination, FloatFormat)
    return 32 if max(destination.bits, destination.precision + 4) <= 32 else 64
