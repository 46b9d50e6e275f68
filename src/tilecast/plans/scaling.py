"""Elements that share a scale, and other tools' presets. docs/quantize.md has the formulas."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from tilecast._support.arguments import alternatives, choose, get_switch, get_whole_number
from tilecast._support.floors import StrEnum
from tilecast.control import Profile, Rounding, RoundingLike, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, Format, FormatLike, get_format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, E4M3, E5M2, FP16, FP32, HIF8, S4X2, S8
from tilecast.plans.blocks import ScaleRule
from tilecast.plans.conversion import Conversion, resolve_conversion


class Preset(StrEnum):
    """Another tool whose way to quantize is followed."""

    TORCHAO = "torchao"
    COMPRESSED_TENSORS = "compressed-tensors"
    MSMODELSLIM = "msmodelslim"


SCALE_FORMATS = (FP32, BF16, FP16)

# HiF8 has its three fraction bits only below 16; at its largest value it has one.
_HIF8_SCALE_TO = 15
_PRESET_FORMATS = {
    Preset.TORCHAO: (S8, S4X2, E4M3, E5M2),
    Preset.COMPRESSED_TENSORS: (S8, S4X2, E4M3),
    Preset.MSMODELSLIM: (S8, S4X2, E4M3),
}
_OCP = ScaleRule.FLOOR, Rounding.RNE
_BLOCK_PRESETS = {
    # torchao/prototype/mx_formats/{mx_tensor,nvfp4_tensor}.py
    Preset.TORCHAO: {
        **dict.fromkeys(("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e3m2", "mxfp6_e2m3", "mxfp4"), _OCP),
        "nvfp4": (ScaleRule.NEAREST, Rounding.RNE),
    },
    # compressed_tensors/quantization/utils/mxfp_utils.py
    Preset.COMPRESSED_TENSORS: {
        "mxfp8_e4m3": (ScaleRule.COMPRESSED_TENSORS, Rounding.RNE),
        "mxfp4": (ScaleRule.EVEN, Rounding.RNE),
    },
    # msmodelslim/ir/api/impl/mx_quantization.py
    Preset.MSMODELSLIM: {
        "mxfp8_e4m3": (ScaleRule.FLOOR, Rounding.RNA),
        "mxfp4": (ScaleRule.EVEN, Rounding.RNA),
    },
}


class Scaling(StrEnum):
    """Which elements share a scale."""

    NONE = "none"
    TENSOR = "tensor"
    CHANNEL = "channel"  # those with the same index along the axis
    TOKEN = "token"  # each vector along the last axis
    GROUP = "group"  # neighbours along the axis
    TILE = "tile"  # a square in the last two axes
    BLOCK = "block"  # like a group, but the format is a block format and has its own scales


def get_scaling(name: object) -> Scaling:
    names = {prefix + scaling: scaling for prefix in ("", "per-") for scaling in Scaling}
    return choose(name, names, "scaling", ", ".join(Scaling))


def describe_scaling(scaling: str, options: Mapping[str, Any]) -> str:
    """Such as "per channel" or "block of 32"."""
    if scaling in (Scaling.BLOCK, Scaling.GROUP):
        return f"{scaling} of {options['block_size']}"
    if scaling == Scaling.TILE:
        width = options["block_size"]
        return f"tile of {options.get('tile_height') or width}x{width}"
    return "none" if scaling == Scaling.NONE else f"per {scaling}"


def get_preset(name: object) -> Preset:
    return choose(name, {preset.value: preset for preset in Preset}, "preset")


def block_preset(preset: Preset, fmt: BlockFormat) -> tuple[ScaleRule, Rounding]:
    if fmt.name not in (known := _BLOCK_PRESETS[preset]):
        raise ArgumentError(f"the preset {preset} covers {alternatives(known)}, not {fmt}")
    return known[fmt.name]


def refuse_beside_preset(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ArgumentError(f"a preset fixes {name}; give one or the other")


def spans_of(scaling: Scaling, shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    """How many neighbours along each axis share a scale. The last group may be short."""
    whole = [max(length, 1) for length in shape]
    spans = whole if scaling in (Scaling.TENSOR, Scaling.CHANNEL) else [1] * len(shape)
    if scaling is Scaling.CHANNEL and len(shape) > 1:  # a vector has a single scale
        spans[axis] = 1
    elif scaling is Scaling.TOKEN:
        spans[-1:] = whole[-1:]
    elif scaling in (Scaling.GROUP, Scaling.BLOCK):
        spans[axis] = get_whole_number(size, "block_size", 1)
    elif scaling is Scaling.TILE:
        spans[-2:] = [get_whole_number(size, "block_size", 1)] * min(len(shape), 2)
    return tuple(spans)


@dataclass(frozen=True)
class ScaledConversion:
    source: BinaryFormat  # what the kernels read; other inputs are rounded to it first
    element: Conversion  # of an FP32 quotient, saturating
    scale_to: float  # what the largest magnitude becomes, or with zero points the whole range
    zero_point: bool
    scale_format: BinaryFormat
    preset: Preset | None

    @property
    def format(self) -> Format:
        return self.element.destination

    def reading(self, source: Format) -> "ScaledConversion":
        """This plan for values of another type. A preset's scales then have that type too."""
        held = next((each for each in SCALE_FORMATS if each == source), FP32)
        return replace(self, source=held, scale_format=held if self.preset else self.scale_format)

    @property
    def step_format(self) -> BinaryFormat:
        """The type that each FP32 step is rounded to. Tools compute in the tensor's own type."""
        return FP32 if self.preset is None else self.source

    @property
    def quotient_format(self) -> BinaryFormat:
        """The type that weight / scale is rounded to. torchao's 8-bit tensors widen to FP32."""
        return FP32 if self.preset is Preset.TORCHAO and self.format.bits == 8 else self.step_format

    @property
    def least_scale(self) -> float:
        is_int8_tensor = self.preset is Preset.TORCHAO and self.format == S8
        if is_int8_tensor or (self.preset is Preset.MSMODELSLIM and self.format.is_integer):
            return 2.0**-23
        has_floor = self.preset is None or (
            self.preset is Preset.TORCHAO and self.format.is_integer
        )
        return 2.0**self.scale_format.min_exponent if has_floor else 0.0

    @property
    def empty_scale(self) -> float:
        """The scale of a group of zeros, and of a group whose scale would round to zero."""
        if self.preset is Preset.COMPRESSED_TENSORS:
            return 2.0**-self.scale_format.fraction_bits
        return (self.preset is not None and self.least_scale) or 1.0


def can_be_scaled(fmt: Format) -> bool:
    """Whether the type takes a scale without a zero point. Wide types would gain nothing."""
    return fmt.bits <= 16 and fmt.min < 0 and 2**-64 < fmt.smallest_positive <= fmt.max < 2**64


def can_have_zero_point(fmt: Format) -> bool:
    return fmt.is_integer and fmt.bits <= 8


def resolve_scaled_conversion(
    source: Format,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    profile: Profile | str = "pto",
    scale_to: float | None = None,
    zero_point: bool = False,
    scale_format: FormatLike = None,
    preset: str | None = None,
) -> ScaledConversion:
    fmt, zero_point = get_format(format), get_switch(zero_point, "zero_point")
    if zero_point and not can_have_zero_point(fmt):
        raise ArgumentError(f"a zero point goes with integers of 4 or 8 bits, not with {fmt}")
    if not (zero_point or can_be_scaled(fmt)):
        advice = "it needs a zero point" if can_have_zero_point(fmt) else "it is unsigned or wide"
        raise ArgumentError(f"{fmt} cannot be scaled: {advice}")
    tool = None if preset is None else get_preset(preset)
    if tool is not None:
        refuse_beside_preset(rounding=rounding, scale_to=scale_to, scale_format=scale_format)
        if fmt not in (known := _PRESET_FORMATS[tool]):
            raise ArgumentError(f"the preset {tool} scales {alternatives(known)}, not {fmt}")
    mode = parse_rounding(rounding) or (Rounding.RNE if fmt.is_integer else None)
    return ScaledConversion(
        FP32,
        resolve_conversion(FP32, fmt, mode, True, profile),
        _usual_scale_to(fmt, zero_point, tool) if scale_to is None else _get_scale_to(scale_to),
        zero_point,
        _get_scale_format(scale_format),
        tool,
    ).reading(source)


def _usual_scale_to(fmt: Format, zero_point: bool, preset: Preset | None) -> float:
    if zero_point:
        return fmt.max - fmt.min
    if fmt.is_integer and preset in (Preset.TORCHAO, Preset.COMPRESSED_TENSORS):
        return (fmt.max - fmt.min) / 2
    return _HIF8_SCALE_TO if fmt == HIF8 else fmt.max


def _get_scale_to(value: Any) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 2**-64 < (value if isinstance(value, int) else float(value)) < 2**64:
        raise ArgumentError(f"scale_to must be a number between 2**-64 and 2**64, not {value!r}")
    return int(float(value)) if float(value).is_integer() else float(value)


def _get_scale_format(name: FormatLike) -> BinaryFormat:
    fmt = FP32 if name is None else get_format(name)
    for each in SCALE_FORMATS:
        if each == fmt:
            return each
    raise ArgumentError(f"scale_format must be {alternatives(SCALE_FORMATS)}, not {fmt}")
