"""The kernel of a conversion."""

from functools import lru_cache, partial

from tilecast.control import SpecialRounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats import FloatFormat, Format, IntegerFormat, ScaleFormat
from tilecast.formats.catalog import FP64
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.core.floats import pack_e8m0, pack_exponent_field, pack_float, pack_scale
from tilecast.kernels.core.integers import fit_integer, pack_integer
from tilecast.kernels.core.number import unpack, unpack_integer
from tilecast.kernels.core.rounding import (
    RANDOM_PORTS,
    Threshold,
    hybrid_threshold,
    random_threshold,
)
from tilecast.kernels.float_routes import conversion_route
from tilecast.kernels.narrowing import narrowing_kernel
from tilecast.plans.conversion import Conversion


def port(fmt: Format, per: int = 1) -> Port:
    return Port(max(fmt.bits, 8), per)


@lru_cache(maxsize=CACHED_KERNELS)
def conversion_kernel(conversion: Conversion) -> Kernel:
    """With stochastic rounding, the kernel also takes the seed and each element's index."""
    kernel = narrowing_kernel(conversion) or _general_kernel(conversion)
    kernel.float_route = conversion_route(conversion)
    return kernel


def _general_kernel(conversion: Conversion) -> Kernel:
    if conversion.rounding is SpecialRounding.STOCHASTIC:
        return Kernel(
            partial(_convert_stochastically, conversion=conversion),
            [port(conversion.source), *RANDOM_PORTS],
            [port(conversion.destination)],
            lane_bits(conversion),
        )
    return Kernel(
        partial(convert_lanes, conversion=conversion),
        [port(conversion.source)],
        [port(conversion.destination)],
        lane_bits(conversion),
    )


def convert_lanes(codes: Lanes, conversion: Conversion) -> tuple[Lanes, Lanes]:
    """The converted codes and their flags, in the narrowest lanes that will do."""
    source, destination, mode = conversion.source, conversion.destination, conversion.rounding
    saturate, profile, bits = conversion.saturate, conversion.profile, lane_bits(conversion)

    if isinstance(source, IntegerFormat) and isinstance(destination, IntegerFormat):
        value = unpack_integer(codes, source, bits)
        return fit_integer(value, source, destination, saturate), value.like(0)
    number = unpack(codes, source, bits)
    if isinstance(destination, FloatFormat):
        if isinstance(mode, SpecialRounding):
            assert mode is SpecialRounding.HYBRID
            threshold = hybrid_threshold(codes.resize(bits), number, source)
            return pack_float(number, destination, threshold, saturate, profile)
        return pack_float(number, destination, mode, saturate, profile)
    assert not isinstance(mode, SpecialRounding)
    if isinstance(destination, IntegerFormat):
        return pack_integer(number, destination, mode, saturate, profile)
    assert isinstance(destination, ScaleFormat)
    if destination.fraction_bits:
        return pack_scale(number, destination, mode, saturate)
    if profile.e8m0_takes_exponent_field:
        return pack_exponent_field(number)
    return pack_e8m0(number, mode, saturate)


def _convert_stochastically(
    codes: Lanes, seed: Lanes, index: Lanes, conversion: Conversion
) -> tuple[Lanes, Lanes]:
    source, destination, bits = conversion.source, conversion.destination, lane_bits(conversion)
    if source.is_integer and destination.is_integer:
        return convert_lanes(codes, conversion)
    number, threshold = unpack(codes, source, bits), random_threshold(seed, index, bits)
    if isinstance(destination, IntegerFormat):
        return pack_integer(number, destination, threshold, conversion.saturate, conversion.profile)
    assert isinstance(destination, FloatFormat)
    if source.is_integer and source.bits == 64 and destination == FP64:
        # Packing would fold the integer's last bits into a sticky bit, but they affect the odds.
        lost = number.significand << destination.precision
        threshold = Threshold(where(threshold.level.above(lost), lost.like(-1), 1))
    return pack_float(number, destination, threshold, conversion.saturate, conversion.profile)


def lane_bits(conversion: Conversion) -> int:
    source, destination = conversion.source, conversion.destination
    needed = max(source.bits, destination.bits)
    if isinstance(source, FloatFormat):
        needed = max(needed, source.precision + 2)
    if isinstance(destination, FloatFormat):
        needed = max(needed, destination.precision + 4)
    to_integer = destination.is_integer and not source.is_integer
    if to_integer or isinstance(conversion.rounding, SpecialRounding):
        needed = max(needed, 32)
    if conversion.rounding is SpecialRounding.STOCHASTIC and source.is_integer:
        needed = min(max(needed, source.bits + 2), 64)
    return next(bits for bits in (16, 32, 64) if bits >= needed)
