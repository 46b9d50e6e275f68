"""A conversion or a quantization, with its names resolved and its defaults filled in."""

from dataclasses import dataclass

from tilecast._support.arguments import get_switch
from tilecast.control import (
    PTO,
    Profile,
    Rounding,
    RoundingLike,
    SpecialRounding,
    get_profile,
    parse_rounding,
)
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, FormatLike, IntegerFormat, ScaleFormat, get_format
from tilecast.formats.catalog import FP16, FP32, FP64, HIF8, S8, U8


@dataclass(frozen=True)
class Conversion:
    source: Format
    destination: Format
    rounding: Rounding | SpecialRounding
    saturate: bool
    profile: Profile


# For decimals that are rounded again later. Rounding to odd first does not change that result.
TEXT_TO_FP64 = Conversion(FP64, FP64, Rounding.RTO, False, PTO)


def resolve_conversion(
    source: FormatLike,
    destination: FormatLike,
    rounding: RoundingLike = None,
    saturate: bool = False,
    profile: Profile | str = "pto",
) -> Conversion:
    source, destination, profile = get_format(source), get_format(destination), get_profile(profile)
    mode = parse_rounding(rounding) or default_rounding(source, destination, profile)
    if mode is SpecialRounding.HYBRID and not (
        profile.offers_hybrid and destination == HIF8 and source in (FP32, FP16)
    ):
        raise ArgumentError(
            "HYBRID rounding converts FP32 or FP16 to HiF8 under the profile ascend, "
            f"not {source} to {destination} under {profile.name}"
        )
    if mode is SpecialRounding.STOCHASTIC and isinstance(destination, ScaleFormat):
        raise ArgumentError(
            f"stochastic rounding gives floats and integers, not the scale type {destination}"
        )
    saturate = get_switch(saturate, "saturate")
    if destination in (FP32, FP64) and not profile.wide_floats_saturate:
        saturate = False
    return Conversion(source, destination, mode, saturate, profile)


def default_rounding(source: Format, destination: Format, profile: Profile) -> Rounding:
    if destination.is_integer and not source.is_integer:
        return profile.float_to_integer_rounding
    return profile.hif8_rounding if destination == HIF8 else Rounding.RNE


# An affine quantization or its inverse, without the multiplier and the zero point.


@dataclass(frozen=True)
class Quantization:
    source: Format
    destination: Format
    quantized: IntegerFormat  # one of those two; the zero point has this type
    rounding: Rounding
    saturate: bool = False


def resolve_quantization(
    source: Format, format: FormatLike, rounding: Rounding, saturate: bool
) -> Quantization:
    fmt = quantized_format(format)
    return Quantization(source, fmt, fmt, rounding, saturate)


def resolve_dequantization(source: Format, rounding: Rounding) -> Quantization:
    if source not in (S8, U8):
        raise ArgumentTypeError(
            f"dequantize takes S8 or U8 elements, not {source}; "
            "pass an int8 or uint8 array, or the result of quantize"
        )
    return Quantization(source, FP32, quantized_format(source), rounding)


def quantized_format(format: FormatLike) -> IntegerFormat:
    fmt = get_format(format)
    if fmt not in (S8, U8):
        raise ArgumentError(f"quantized elements are S8 or U8, not {fmt}")
    return S8 if fmt == S8 else U8
