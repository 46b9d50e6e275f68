"""The vector unit's arithmetic instructions: their types, their modes and their error bounds.

Source: hicann/asc-devkit, the instructions' pages, SetCtrlSpr, and the table of Reg precisions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast._support.arguments import alternatives
from tilecast.control import Rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, FP16, FP32, S8, S16, S32, S64, U8, U16, U32, U64
from tilecast.plans.ascend.device import Device

FUNCTIONS = ("sqrt", "rsqrt", "reciprocal", "exp", "log")
ESTIMATED = ("reciprocal", "rsqrt")
_FLOATS = FP32, FP16
_TYPES_A2 = *_FLOATS, S32, S16
_TYPES_950 = *_TYPES_A2, BF16, U32, U16, S8, U8, S64, U64
# For each instruction, on A2/A3 and on the 950.
_TYPES: dict[str, tuple[Sequence[Format], Sequence[Format]]] = {
    **dict.fromkeys(("add", "subtract", "maximum", "minimum"), (_TYPES_A2, _TYPES_950)),
    "multiply": (_TYPES_A2, [fmt for fmt in _TYPES_950 if fmt.bits > 8]),
    "multiply_add": (_FLOATS, (*_FLOATS, BF16)),
    **dict.fromkeys(FUNCTIONS, (_FLOATS, _FLOATS)),
}
INSTRUCTIONS = tuple(_TYPES)


@dataclass(frozen=True)
class VectorInstruction:
    name: str
    source: Format
    device: Device
    saturate: bool  # False for a type that ignores saturation
    ftz: bool
    high_precision: bool = False  # the tile library's algorithm of that name, on the 950
    estimate: bool = False

    @property
    def destination(self) -> Format:
        return self.source

    @property
    def is_wrapped(self) -> bool:
        """Whether software keeps the subnormals that the instruction would flush."""
        return self.name in FUNCTIONS and self.device is Device.ASCEND_950 and not self.ftz

    @property
    def refines_root(self) -> bool:
        """Whether software corrects the square root: pto-isa, a5/custom/TSqrtHp.hpp.

        The root then comes out correctly rounded, even if the Sqrt and the Div that it starts
        from are each 1 ulp off. The division in TRSQRT is corrected too.
        """
        return self.high_precision and self.source == FP32 and self.name in ("sqrt", "rsqrt")

    @property
    def max_ulp(self) -> int | None:
        """How far the device may be from our result, if each instruction is within 1 ulp."""
        if self.name not in FUNCTIONS or self.estimate or self.refines_root:
            return 0
        if self.device is Device.A2_A3:
            return None
        return 3 if self.name == "rsqrt" else 1  # one ulp of a root can be two of its reciprocal


def resolve_instruction(
    name: str,
    source: Format,
    saturate: bool,
    device: Device,
    ftz: bool | None = None,
    high_precision: bool = False,
    estimate: bool = False,
) -> VectorInstruction:
    on_950 = device is Device.ASCEND_950
    check_type(name, source, _TYPES[name][on_950], device)
    if saturate and source.is_integer and not on_950:
        raise ArgumentError(f"integers always wrap on {device}; only the 950 can saturate them")
    if saturate and source.bits == 64:
        raise ArgumentError(f"the 950 computes {source} in two halves, and cannot saturate it")
    if estimate and name not in ESTIMATED:
        raise ArgumentError(f"only reciprocal and rsqrt have an estimate, and {name} does not")
    if estimate and on_950:
        raise ArgumentError(
            f"the 950 computes {name} by a division; for the estimate, choose the device a2 or a3"
        )
    high_precision = high_precision and on_950  # the library ignores it on A2/A3
    if high_precision and ftz:
        raise ArgumentError("high precision keeps subnormals, so it cannot be combined with ftz")
    saturate = saturate and (source == FP16 or source.is_integer)
    flushes = name in FUNCTIONS and (on_950 and not high_precision if ftz is None else ftz)
    return VectorInstruction(name, source, device, saturate, flushes, high_precision, estimate)


def check_type(name: str, source: Format, accepted: Sequence[Format], device: Device) -> None:
    if source not in accepted:
        raise ArgumentTypeError(
            f"on the {device}, {name} takes {alternatives(accepted)}, not {source}; "
            "convert it first, with tilecast.convert"
        )


_TDIV_TYPES: dict[Device, tuple[Format, ...]] = {
    Device.A2_A3: (FP32, FP16),
    Device.ASCEND_950: (FP32, FP16, S64, U64, S32, U32, S16, U16),
}


@dataclass(frozen=True)
class TileDivision:
    """The tile library's TDIV. Source: hw-native-sys/pto-isa, include/pto/npu/*/TDiv.hpp."""

    source: Format
    high_precision: bool
    device: Device

    def __post_init__(self) -> None:
        if self.source not in (offered := _TDIV_TYPES[self.device]):
            raise ArgumentError(
                f"the {self.device} divides {alternatives(offered)}, not {self.source}"
            )

    @property
    def rounding(self) -> Rounding:
        return Rounding.RTZ if self.source.is_integer else Rounding.RNE

    @property
    def destination(self) -> Format:
        return self.source
