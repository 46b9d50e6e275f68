"""The device's casts. Three are not conversions as IEEE 754 has them."""

from collections.abc import Callable

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, where
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import BF16, E8M0, FP32, FP64
from tilecast.kernels.arithmetic import ROUND
from tilecast.kernels.convert import convert_lanes
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW
from tilecast.kernels.core.rounding import shift_and_round
from tilecast.plans.arithmetic import Arithmetic
from tilecast.plans.conversion import Conversion


def cast_lanes(codes: Lanes, cast: Conversion) -> tuple[Lanes, Lanes]:
    return _SPECIAL.get((cast.source, cast.destination), convert_lanes)(codes, cast)


def is_plain(cast: Conversion) -> bool:
    return (cast.source, cast.destination) not in _SPECIAL


def _to_whole_number(codes: Lanes, cast: Conversion) -> tuple[Lanes, Lanes]:
    """-0 gives +0. Source: hicann/asc-devkit, the boundary values of Cast and of Truncate."""
    assert isinstance(cast.rounding, Rounding)
    unsigned_zero = where(codes << 1 == 0, 0, codes)
    return ROUND.on_floats(Arithmetic(FP32, cast.rounding), unsigned_zero)


def _from_e8m0(codes: Lanes, _: Conversion) -> tuple[Lanes, Lanes]:
    """The code is shifted into the exponent field, so the smallest scale becomes zero.

    Source: hicann/asc-devkit, dav_3510/kernel_reg_compute_vec_vconv_impl.h.
    """
    codes = codes.resize(16)
    shifted = where(codes == 0xFF, 0x7FC0, codes << BF16.fraction_bits)
    return shifted, where(codes == 0, UNDERFLOW, 0)


def _from_fp64(codes: Lanes, cast: Conversion) -> tuple[Lanes, Lanes]:
    """Software that rebiases the exponent and rounds the fraction, and knows no subnormals.

    Source: hicann/asc-devkit, dav_3510/kernel_operator_vec_vconv_impl.h.
    """
    fmt, mode = cast.destination, cast.rounding
    assert isinstance(fmt, BinaryFormat) and isinstance(mode, Rounding)
    cut, infinity = FP64.fraction_bits - fmt.fraction_bits, fmt.max_code + 1
    negative, magnitude = codes < 0, codes & (1 << FP64.sign_bit) - 1
    rebiased = magnitude - (FP64.bias - fmt.bias << FP64.fraction_bits)
    rank = shift_and_round(rebiased.clamp(0, infinity << cut), cut, negative, mode)
    flags = where(rank == infinity, OVERFLOW, where(rebiased << 64 - cut != 0, Flags.NX, 0))
    flags = where(rebiased < 1 << FP64.fraction_bits, UNDERFLOW, flags)
    result = where(rebiased < 0, 0, rank | where(negative, 1 << fmt.sign_bit, 0))

    payload = magnitude - (FP64.max_code + 1)  # negative for a finite value
    signaling = (payload > 0) & (payload < 1 << FP64.fraction_bits - 1)
    flags = where((payload >= 0) | (magnitude == 0), where(signaling, Flags.NV, 0), flags)
    # To FP32, only the part of the payload that is kept tells a NaN from infinity.
    is_nan = payload >= (1 << cut if fmt == FP32 else 1)
    return where(is_nan, infinity + 1, result), flags


_SPECIAL: dict[object, Callable[[Lanes, Conversion], tuple[Lanes, Lanes]]] = {
    (FP32, FP32): _to_whole_number,
    (E8M0, BF16): _from_e8m0,
    (FP64, FP32): _from_fp64,
    (FP64, BF16): _from_fp64,
}
